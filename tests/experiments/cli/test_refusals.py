"""Wrong command lines. Each ends with exit code 2 and one message that names its cause."""

import shlex
import sys

import numpy as np
import pytest
from films import film
from PIL import Image
from working_rigs import calibrated

from psom import rig, save

BOARD = "--board charuco:7x5:30"
LINES = {
    "detect shots --poses points.csv": "--poses needs --cameras",
    "detect shots --depth left=": "--depth takes NAME=FOLDER",
    "detect shots --depth depths": "no folder depths",
    f"detect shots {BOARD} --board aruco:40": "A camera follows one board",
    "detect shots --cameras left,Left": "need different names",
    "detect shots --cameras cam --depth cam=shots": "All images are among those of --depth",
    f"detect shots {BOARD} --look-for ball": "not for a board",
    "detect a.avi --cameras cam --depth cam=shots": "these are videos",
    "detect twice/right_1.png --cameras left,right --board left=aruco:40": "right has no board",
    "detect shots --every 2": "are for videos",
    "detect a.avi --start-s 1 --start-s 2": "one for each camera",
    "detect shots --dark small.png": "differs from the dark image",
    "detect twice/left_1.png twice/LEFT_1.png --cameras left,right": "are the same pose and camera",
    "detect shots --cameras cam --depth cam=twice": "several depth images of one name",
    "export light.npz -o out --camera-size left": "--camera-size takes a value such as",
    "export light.npz -o out --tf-static tf.yaml --driver-frame left=root": "needs the --optical",
    "export light.npz -o out --tf-static tf.yaml --optical-frame left=eye --driver-frame left=x "
    "--robot-frame base": "'x' is not above 'eye'",
    "fit points.csv -o out.npz --lens left.yaml": "--lens takes NAME=FILE",
    "fit points.csv -o out.npz --images shots": "--images takes NAME=FOLDER_OR_VIDEO",
    "fit points.csv -o out.npz --rotation abc": "The rotation is rotvec or an Euler order",
    "fit - --poses - -o out.npz": "Only one table can come from standard input",
    "plan --around points.csv --centre-mm 1 2 3": "Give one",
    "plan --around points.csv": "must start with a flange pose",
    f"plan {BOARD} --tilt-deg 5": "from 10° to 60°",
    f"plan {BOARD} --distance-mm 500": "from a wrist camera",
    f"plan {BOARD} --tool-mm 0 nan 0": "three finite numbers",
    "plan --centre-mm 1e9 0 0": "must be within",
    "record --setup 1 --bump left": "--bump takes CAMERA=DEG",
    "record --rig fixed --dense-joints": "is for the light",
    "record --rig fixed --setup 0 --advised light.npz": "advises no flange pose",
    "record --rig fixed --poses points.csv": "holds no orientations",
    "record --rig fixed --setup 0 --random 900000": "rows of points are past the limit",
    "record --rig fixed --config blind.toml": "No camera saw the board",
    "record --config deep.toml": "nests its values too deeply",
    "reproduce --table 8.2 --seeds 2": "apply to Table 1 only",
    "reproduce --out points.csv": "it is a file, not a folder",
    "reproduce --out taken": "is not a regular file",
    "reproduce --method mine:Own_999999": "takes at most",
    "study faults --seed 1": "are for the study 'shift'",
    "sweep sweep.toml --example x": "not both",
    "sweep sweep.toml --jobs 2 --dask cluster": "the cluster decides",
    "track light.npz points.csv -o same --report same": "both the model and the report",
    "track light.npz points.csv -o shots": "is not a regular file",
    "track light.npz points.csv -o points.csv/new.npz": "Not a directory",
    "track light.npz header.csv": "has a header but no rows",
    "track light.npz joints.csv --images left=shots": "does not know the arm",
    "unpack run.bag -o points.csv/run": "is not a folder",
}
SWEEPS = {
    "fixed.obstacles = []\n[[obstacles]]": "obstacles both in [fixed] and in",
    "search.budget = 1.5": "must be a whole number",
    "[grid]\n'cameras.k1' = [0]\ncameras.k1 = [0]": "cameras.k1 appears twice",
    "picks = 5\ndirection = 'position_to_pixels'": "picks needs direction",
    f"grid.cameras.k1 = {[0] * 100_001}": "values; the limit is",
    "grid.cameras.k1 = {from = 0, step = 1}": "needs both from and to",
    "grid.cameras.k1 = {from = 0, to = 1, count = 1}": "cannot span 0 to 1",
    "search.workspace.size_mm = [[1, 2], [3, 4, 5]]": "different numbers of axes",
    "search.workspace.nodes = [2.5, 4]": "whole numbers only",
}
WITHOUT = {
    "pick --by-arm": ("cv2", "OpenCV is needed for restoring by the arm"),
    "study one-look": ("cv2", "OpenCV is needed for this study"),
    "reproduce --method pnp_4": ("cv2", "OpenCV is needed for the method pnp_4"),
    "sweep sweep.toml --dask cluster": ("distributed", "--dask needs Dask"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("refusals")
    mount = "{translation: {x: 0, y: 0, z: 0}, rotation: {x: 0, y: 0, z: 0, w: 1}}"
    texts = {
        "points.csv": "x_mm,y_mm,z_mm,left_u,left_v\n1,2,3,4,5\n",
        "header.csv": "x_mm,y_mm,z_mm,left_u,left_v\n",
        "joints.csv": "q1_deg,q2_deg\n10,20\n",
        "tf.yaml": "transforms:\n- header: {frame_id: root}\n  child_frame_id: eye\n"
        f"  transform: {mount}",
        "blind.toml": "detection = {source = 'analytic', lost_rate = 1}",
        "deep.toml": f"a = {'[' * 5000}{']' * 5000}",
        "sweep.toml": "grid.cameras.k1 = [0, 0.1]",
        "mine.py": "class Own: pass",
        "taken/table1.csv/note.txt": "",
    }
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    for name in "shots/1.png", "twice/left_1.png", "twice/LEFT_1.png", "twice/right_1.png":
        (folder / name).parent.mkdir(exist_ok=True)
        Image.new("L", (64, 48)).save(folder / name)
    Image.new("L", (64, 48)).save(folder / "twice/left_1.tif")
    Image.new("L", (32, 24)).save(folder / "small.png")
    film(folder / "a.avi", np.zeros((2, 48, 64), np.uint8), "mjpeg")
    save(rig.as_calibration(calibrated("light")[1]), folder / "light.npz")
    return folder


def assert_refused(ran, cause):
    assert (ran.returncode, ran.stdout) == (2, "")
    assert cause in ran.stderr.splitlines()[-1] and "Traceback" not in ran.stderr


@pytest.mark.parametrize("line", LINES)
def test_a_wrong_line(run_psom, folder, line):
    assert_refused(run_psom(*shlex.split(line), cwd=folder), LINES[line])


@pytest.mark.parametrize("text", SWEEPS, ids=SWEEPS.values())
def test_a_wrong_sweep_file(run_psom, tmp_path, text):
    (tmp_path / "sweep.toml").write_text(text)
    assert_refused(run_psom("sweep", "sweep.toml", cwd=tmp_path), SWEEPS[text])


@pytest.mark.parametrize("line", WITHOUT)
def test_a_missing_extra(run_psom, folder, monkeypatch, line):
    package, cause = WITHOUT[line]
    monkeypatch.setitem(sys.modules, package, None)
    assert_refused(run_psom(*line.split(), cwd=folder), cause)


def test_the_measured_study_asks_for_its_data(run_psom, tmp_path, monkeypatch):
    monkeypatch.delenv("PSOM_DATA", raising=False)
    assert_refused(run_psom("study", "measured", cwd=tmp_path), "Set PSOM_DATA")
