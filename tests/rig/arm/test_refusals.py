"""Images of the arm that cannot be used, each with the words that name the cause."""

import io

import numpy as np
import pytest
from made_up_rigs import Rig, grid_mm
from photographed_arms import LENS, Tripod, joints_alone, poses, some_joints
from PIL import Image
from working_rigs import calibrated

from psom import InputError, rig

JOINTS = some_joints(2)
IMAGE = np.zeros((450, 800), np.uint8)
TWO = {"cam": [IMAGE] * 2}


def test_a_fit_names_what_it_cannot_use(robot):
    def fit(rows, images=TWO, **options):
        rig.fit(rows, images=images, robot=robot, lenses={"cam": LENS}, **options)

    with pytest.raises(InputError, match="the cameras must be fixed"):
        fit(joints_alone(JOINTS), wrist=["cam"])
    with pytest.raises(InputError, match="neither joints nor flange poses"):
        fit(rig.Recording(np.zeros((2, 3)), {}))
    with pytest.raises(InputError, match="no pose for any image"):
        fit(joints_alone(JOINTS * np.nan))
    with pytest.raises(InputError, match="differ in size"):
        fit(joints_alone(JOINTS), {"cam": [IMAGE, IMAGE[1:]]})
    with pytest.raises(InputError, match="places no arm"):
        rig.fit(Rig().record(grid_mm()), robot=robot)


def test_later_commands_do_too(robot, invested, tmp_path):
    for name in "1.png", "2.png":
        Image.fromarray(IMAGE).save(tmp_path / name)

    def track(log):
        (path := tmp_path / "log" / "log.csv").parent.mkdir(exist_ok=True)
        rig.write_recording(log, path)
        rig.track(rig.Tracker(invested), path, io.BytesIO(), images={"cam": tmp_path})

    board = calibrated("board")[1]
    with pytest.raises(InputError, match="holds no recording"):
        rig.adapt(board.amended(recording=None), joints_alone(JOINTS), robot=robot)
    with pytest.raises(InputError, match="only a fixed camera"):
        wrist = calibrated("wrist")[1].amended(arm=invested.arm)
        rig.adapt(wrist, joints_alone(JOINTS), images=dict.fromkeys(wrist.cameras, TWO["cam"]))
    with pytest.raises(InputError, match="neither pixels nor joints"):
        track(poses(JOINTS).replace(joints_deg=None))
    with pytest.raises(InputError, match=r"give the flange poses only if .*swapped"):
        track(poses(some_joints(6)).replace(joints_deg=some_joints(6)[:, [2, 1, 0, 3, 4, 5]]))
    with pytest.raises(InputError, match="has 6 joints, not 5"):
        rig.Tracker(invested).see(0.0, None, {}, joints_deg=JOINTS[0, :5], images={"cam": IMAGE})


def test_a_check_says_if_its_tolerance_is_too_tight(invested):
    images = {"cam": Tripod().photographs(JOINTS[:1])}
    result = rig.check(invested, joints_alone(JOINTS[:1]), 0.01, images=images)
    assert not result.passed and any("too tight" in note for note in result.notes)
