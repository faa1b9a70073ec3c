"""Cells that cannot work, each with the words that name the cause."""

import numpy as np
import pytest

from psom import InputError
from psom.experiments.picking.trials import run_picks
from psom.experiments.table1.reproduce import reproduce
from psom.sim.boards import BoardCell
from psom.sim.recorder import image_paths
from psom.sim.settings import load_cell


def test_settings_that_no_cell_can_follow(simulate):
    with pytest.raises(InputError, match="no ray reaches"):
        simulate({"cameras.k1": -0.9, "cameras.landmark_offset_px": [380, 280]}).investment()
    with pytest.raises(InputError, match="almost none of the poses"):
        BoardCell(simulate({"board.rig": "wrist", "board.wrist_distance_mm": 3000})).random_poses(
            3, "test", True
        )


def test_wrong_arguments(simulate, tmp_path):
    with pytest.raises(InputError, match=r"6 joints, but the angles are \(5,\)"):
        simulate().arm.flange2base(np.zeros(5))
    with pytest.raises(InputError, match="images are past the limit"):
        image_paths(["left"], 10**7, tmp_path)
    with pytest.raises(InputError, match="The seed must be 0 or more"):
        reproduce(seed=-1)


@pytest.mark.usefixtures("with_pybullet")
def test_a_gripper_that_is_too_long_for_the_tool():
    with pytest.raises(InputError, match=r"needs a robot\.tool_mm of over"):
        run_picks(
            load_cell().with_overrides({"robot.tool_mm": 60, "workspace.centre_mm": [650, 0, 572]}),
            1,
        )
