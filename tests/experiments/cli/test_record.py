import io

import numpy as np
import pytest

from psom.models import load
from psom.rig.io.tables.recordings import read_recording
from psom.sim.boards import BoardCell
from psom.sim.settings import load_cell
from psom.sim.simulation import Simulation


@pytest.fixture
def analytic(tmp_path):
    path = tmp_path / "cell.toml"
    path.write_text('[detection]\nsource = "analytic"\n')
    return path


@pytest.mark.usefixtures("with_pybullet")
def test_by_default_the_investment_goes_to_stdout_and_nothing_else(run_psom):
    ran = run_psom("record", fresh=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert ran.stdout.splitlines()[0] == (
        "setup,x_mm,y_mm,z_mm,q1_deg,q2_deg,q3_deg,q4_deg,q5_deg,q6_deg,left_u,left_v,right_u,right_v"
    )
    rows = np.loadtxt(io.StringIO(ran.stdout), str, delimiter=",", skiprows=1)
    assert list(np.unique(rows[:, 0], return_counts=True)[1]) == [27] * 9
    assert np.isfinite(rows[:, 1:].astype(float)).all()


def test_rows_of_a_new_setup_come_from_its_cameras(run_psom, analytic, tmp_path):
    out = tmp_path / "new.csv"
    options = ("--seed", 4, "--setup", 3, "--at", "875, 0, 372", "--random", 5, "--bump", "left=1")
    assert run_psom("record", "--config", analytic, "-o", out, *options).returncode == 0
    recording, simulation = read_recording(out), Simulation(load_cell(analytic), 4)
    assert len(recording) == 6
    assert list(recording.position_mm[0]) == [875, 0, 372]
    for name, camera in simulation.cameras(
        simulation.random_setups(3)[2].bumped("left", 1)
    ).items():
        assert np.abs(camera.project(recording.position_mm) - recording.pixels[name]).max() < 0.801


@pytest.mark.usefixtures("with_pybullet")
def test_its_images_give_the_recording_back_through_detect(run_psom, tmp_path):
    made, images, found = tmp_path / "made.csv", tmp_path / "images", tmp_path / "found.csv"
    assert run_psom("record", "--random", 3, "--images", images, "-o", made).returncode == 0
    ran = run_psom("detect", images, "--cameras", "left,right", "--poses", made, "-o", found)
    assert (ran.returncode, ran.stderr) == (0, "")
    made, found = read_recording(made), read_recording(found)
    np.testing.assert_allclose(found.position_mm, made.position_mm, atol=1e-3)
    for name in ("left", "right"):
        np.testing.assert_allclose(found.pixels[name], made.pixels[name], atol=1.2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--at", "1,2"), "--at takes X,Y,Z"),
        (("--at", "3000,0,0"), "out of the arm's reach"),
        (("--bump", "middle=1"), "Unknown camera 'middle'"),
        (("--images", "."), "not empty"),
        (("--rig", "fixed", "--at", "700,0,500,0,0,0,0"), "quaternion"),
        (("--remount", "1,2"), "need a board"),
        (("-o", "cell.toml"), "also an input"),
    ],
)
@pytest.mark.usefixtures("with_pybullet")
def test_bad_input_touches_nothing(run_psom, analytic, tmp_path, options, cause):
    before = analytic.read_text()
    ran = run_psom("record", "--config", analytic, "-o", "out.csv", *options, cwd=tmp_path)
    assert (ran.returncode, ran.stdout) == (2, "")
    assert cause in ran.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == [before]


def test_one_look_at_the_advised_pose_restores_cameras_set_down_anywhere(
    run_psom, analytic, tmp_path
):
    record = f"record --config {analytic.name} --rig fixed"
    for command in (
        f"{record} -o investment.csv",
        "fit investment.csv -o model.npz",
        f"{record} --setup 2 --advised model.npz -o look.csv",
        "adapt model.npz look.csv -o adapted.npz --target-untouched",
    ):
        assert (ran := run_psom(*command.split(), cwd=tmp_path)).returncode == 0, ran.stderr
    assert set(read_recording(tmp_path / "look.csv").frame) == {"1"}
    true = BoardCell(Simulation(load_cell(analytic))).anywhere(2).cameras
    for name, camera in load(tmp_path / "adapted.npz").cameras.items():
        assert np.linalg.norm(camera.centre_mm - true[name].centre_mm) < 40


@pytest.mark.usefixtures("with_pybullet")
def test_photographs_of_a_board_give_the_recording_back_through_detect(run_psom, tmp_path):
    for command in (
        "record --rig wrist --board charuco:6x5:40 --at 575,0,500 --images shots -o made.csv",
        "detect shots --board charuco:6x5:40 --cameras wrist --poses shots/poses.csv -o found.csv",
    ):
        assert (ran := run_psom(*command.split(), cwd=tmp_path)).returncode == 0, ran.stderr
    made, found = (read_recording(tmp_path / name) for name in ("made.csv", "found.csv"))
    assert len(made) == 20
    np.testing.assert_allclose(found.orientation, made.orientation, atol=1e-5)
    np.testing.assert_allclose(found.pixels["wrist"], made.pixels["wrist"], atol=0.81)
