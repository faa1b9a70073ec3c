import csv
import json

import pytest

from psom.experiments.picking.report import summary
from psom.experiments.picking.trials import run_picks
from psom.sim.settings import load_cell

pytestmark = pytest.mark.usefixtures("with_pybullet")


def test_a_knock_costs_picks_and_one_look_wins_them_back(tmp_path, run_psom):
    result = run_psom("pick", "--trials", 6, "--json", "-o", tmp_path)
    picked = json.loads(result.stdout)["picked"]
    assert result.returncode == 0
    assert picked["calibrated"] == picked["restored"] == 1 > picked["knocked"]
    with (tmp_path / "picks.csv").open() as file:
        knocked = [row["result"] for row in csv.DictReader(file) if row["state"] == "knocked"]
    assert knocked.count("picked") / 6 == picked["knocked"]
    assert "parts picked" in (tmp_path / "figures" / "success.svg").read_text("utf-8")


def test_another_arm_picks():
    figures = summary(run_picks(load_cell("panda"), trials=1))
    assert figures["picked"]["calibrated"] == figures["picked"]["restored"] == 1


def test_no_trials_exit_with_2(tmp_path, run_psom):
    result = run_psom("pick", "--trials", 0, "-o", tmp_path)
    assert result.returncode == 2 and "from 1 to" in result.stderr


@pytest.mark.parametrize("depth", [False, True])
def test_a_lone_camera_picks(depth):
    cell = load_cell().with_overrides({"cameras.count": 1, "cameras.depth": depth})
    picked = summary(run_picks(cell, trials=1))["picked"]
    assert picked["calibrated"] == picked["restored"] == 1


def test_a_photograph_of_the_arm_wins_a_pick_back(tmp_path, run_psom):
    pytest.importorskip("cv2")
    cell = tmp_path / "cell.toml"
    cell.write_text("cameras = { image_px = [640, 480], focal_px = 450 }")
    ran = run_psom("pick", "--by-arm", "--config", cell, "--trials", 1, "--json", "-o", tmp_path)
    figures = json.loads(ran.stdout)
    assert figures["picked"]["restored"] == 1
    assert figures["error_mm"]["restored"] < 6 < figures["error_mm"]["knocked"]
