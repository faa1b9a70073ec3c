from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from psom import rig
from psom.errors import InputError
from psom.experiments.cli.app import app
from psom.experiments.studies.shift import frames_until_moved, run, summary, work, written
from psom.models import load
from psom.sim import bullet
from psom.sim.settings import load_cell
from psom.sim.shift import Shift
from psom.sim.simulation import Simulation


@pytest.fixture(scope="module")
def short():
    """Too short for repairs between the knocks, but long enough to notice the first."""
    shift = Shift(Simulation(load_cell(), 1), seconds=6)
    return shift, work(shift)


@pytest.mark.parametrize("cell", [None, "panda"])
def test_the_arm_trails_its_set_point_overshoots_and_settles(cell):
    shift = Shift(Simulation(load_cell(cell)), seconds=4)
    steps_mm = np.diff(shift.commanded_mm, axis=0)
    resting = np.linalg.norm(steps_mm, axis=1) < 1e-3
    stop = np.flatnonzero(resting[1:] & ~resting[:-1])[0] + 1
    forward = steps_mm[stop - 3] / np.linalg.norm(steps_mm[stop - 3])
    ahead_mm = (shift.robot_log.position_mm - shift.commanded_mm) @ forward
    assert ahead_mm[stop - 3] < -5
    assert ahead_mm[stop : stop + 40].max() > 1
    assert abs(ahead_mm[stop + 44]) < 0.5


def test_an_image_shows_the_robots_log_at_its_stamp_less_the_lag():
    shift = Shift(Simulation(load_cell(), 2), seconds=20)
    log, images = shift.robot_log, shift.camera_log
    for name, camera in shift.simulation.cameras(shift.simulation.home_setup()).items():
        rows = images[(shift.sources == name) & (images.time_s < shift.knocks[0].time_s)]

        def miss_px(lag_s, rows=rows, name=name, camera=camera):
            at_mm = [np.interp(rows.time_s - lag_s, log.time_s, x) for x in log.position_mm.T]
            local_mm = camera.pose.apply(np.transpose(at_mm))
            expected = camera.lens.pixels(local_mm[:, :2] / local_mm[:, 2:])
            return np.nanmedian(np.linalg.norm(expected - rows.pixels[name], axis=1))

        assert miss_px(shift.lag_s[name]) < 1 < 2 < miss_px(0)


def test_each_knock_turns_its_camera_by_the_stated_angle():
    shift = Shift(Simulation(load_cell()), seconds=2)
    for knock in shift.knocks:
        poses = shift.world2cam(knock.camera, knock.time_s + np.array([-1e-6, 1e-6]))
        turn = poses[1].twist_from(poses[0])[:3]
        assert np.degrees(np.linalg.norm(turn)) == pytest.approx(knock.deg, abs=1e-4)
        assert np.linalg.norm(np.diff(poses.origin_mm, axis=0)) == pytest.approx(knock.mm, abs=1e-3)


def test_tracking_notices_a_knock_and_misses_less(short):
    shift, worked = short
    assert frames_until_moved(shift, worked, shift.knocks[0]) <= 5
    assert worked.tracked_mm[-20:].mean() < worked.untracked_mm[-20:].mean() / 3


def test_the_summary_exposes_a_tracker_that_is_always_ok(short):
    shift, worked = short
    frames = len(worked.time_s)
    blind = replace(
        worked,
        status=np.full(frames, "ok"),
        moved=[("right",)] + [()] * (frames - 1),
        expected_mm=np.full(frames, worked.model.expected_mm),
        tracked_mm=worked.untracked_mm,
    )
    figures = dict(summary(shift, blind))
    assert int(figures["of these, over 2.5 times the expected error"].split()[0]) > frames / 3
    assert figures["false alarms of a move"] == "1"
    assert list(figures.values()).count("never") == 3


def test_the_printed_command_tracks_the_written_logs(short, tmp_path, monkeypatch):
    command = written(*short, tmp_path).splitlines()[-1].split()
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(app, command[1:]).exit_code in (0, 1)
    tracked = rig.as_calibration(load(tmp_path / "tracked.npz"))
    assert tracked.lag_ms == pytest.approx(short[1].lag_ms, abs=2)
    assert (tmp_path / "shift.png").read_bytes().startswith(b"\x89PNG")


def test_without_pybullet_it_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setattr(bullet, "has_pybullet", lambda: False)
    with pytest.raises(InputError, match=r"motors needs PyBullet.*conda install"):
        run(tmp_path)
