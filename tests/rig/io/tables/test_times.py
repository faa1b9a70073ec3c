"""Pairing the cameras' rows with the robot's log by their stamps."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from psom import InputError, rig
from psom.rig.io.tables import cells
from psom.rig.io.tables.recordings import read_blocks

LOG_S = np.arange(500) / 50
SEEN_S = 0.007 + np.arange(290) / 30


def robot(time_s):
    """Position, quaternion and two joints. The flange turns through several half turns."""
    turn = Rotation.from_rotvec(np.outer(time_s, [0.3, 0.6, 1.0])).as_quat(canonical=True)
    position = 300 * np.sin(np.outer(time_s, [1.0, 1.7, 2.3]))
    return np.hstack([position, turn, np.outer(time_s, [5, -9])])


@pytest.fixture
def files(tmp_path):
    def save(seen_s=SEEN_S, log_s=LOG_S, stamps=None, unit="s"):
        seen, log = tmp_path / "seen.csv", tmp_path / "log.csv"
        rows = np.column_stack([seen_s, np.ones((len(seen_s), 2))])
        np.savetxt(seen, rows, "%.6f", ",", header="time_s,left_u,left_v", comments="")
        rows = np.column_stack([log_s if stamps is None else stamps, robot(log_s)])
        header = f"time_{unit},x_mm,y_mm,z_mm,qx,qy,qz,qw,q1_deg,q2_deg"
        np.savetxt(log, rows, "%.7f", ",", header=header, comments="")
        return {"path": seen, "poses": log}

    return save


def assert_poses_at(rows, time_s):
    read = np.hstack([rows.position_mm, 100 * rows.orientation, rows.joints_deg])
    np.testing.assert_allclose(read, robot(time_s) * np.repeat([1, 100, 1], [3, 4, 2]), atol=0.1)


@pytest.mark.parametrize(("unit", "per_s"), [("s", 1), ("ms", 1e3), ("ns", 1e9)])
def test_rows_get_the_pose_at_their_unix_stamps(files, unit, per_s):
    rows = rig.read_recording(**files(SEEN_S + 1.7e9, stamps=(LOG_S + 1.7e9) * per_s, unit=unit))
    assert_poses_at(rows, SEEN_S)
    np.testing.assert_allclose(rows.robot_log.time_s - 1.7e9, LOG_S, atol=1e-5)


def test_unordered_and_repeated_stamps_change_nothing(files):
    shuffled = np.random.default_rng(0).permutation(np.append(LOG_S, LOG_S[::3]))
    rows = rig.read_recording(**files(log_s=shuffled))
    assert_poses_at(rows, SEEN_S)
    np.testing.assert_allclose(rows.robot_log.time_s, LOG_S)


def test_a_stamp_with_two_poses_is_left_out(files):
    rows = rig.read_recording(**files(stamps=np.where(LOG_S == 2, 2.02, LOG_S)))
    assert_poses_at(rows, SEEN_S)
    assert len(rows.robot_log) == len(LOG_S) - 2


def test_rows_far_from_any_pose_are_counted_and_left_out(files, caplog):
    log_s = LOG_S[(LOG_S >= 1) & ((LOG_S <= 4) | (LOG_S >= 7))]
    rows = rig.read_recording(**files(log_s=log_s))
    near = (SEEN_S > 0.5) & ((SEEN_S < 4.5) | (SEEN_S > 6.5))
    np.testing.assert_allclose(rows.time_s, SEEN_S[near], atol=1e-6)
    assert_poses_at(rows[:10], np.ones(10))
    assert f"{(~near).sum()} of 290 rows are left out" in caplog.text


@pytest.mark.parametrize(("delay_s", "looks"), [(0.3, slice(1, None, 2)), (3, slice(None))])
def test_stops_are_not_interpolated(files, delay_s, looks):
    stops_s = 5.0 * np.arange(12)
    rows = rig.read_recording(**files(stops_s[looks] + delay_s, stops_s))
    assert_poses_at(rows, stops_s[looks])
    assert rows.robot_log is None


@pytest.mark.parametrize(
    ("clocks", "cause"),
    [
        ({"stamps": LOG_S + 1.7e9}, "one clock"),
        ({"seen_s": SEEN_S + 9.5}, "one clock"),
        ({"stamps": LOG_S * 1000}, "different units"),
        ({"seen_s": SEEN_S * 1000}, "different units"),
        ({"seen_s": SEEN_S / 1000}, "different units"),
        ({"stamps": LOG_S % 6}, "line 302: the time goes back"),
        ({"stamps": LOG_S.round(1)}, "more digits"),
        ({"stamps": LOG_S.round()}, "several poses for one stamp"),
        ({"log_s": LOG_S[::50]}, "too far to interpolate"),
    ],
)
def test_a_wrong_clock_is_named(files, clocks, cause):
    with pytest.raises(InputError, match=cause):
        rig.read_recording(**files(**clocks))


@pytest.mark.parametrize("live", [False, True])
def test_blocks_keep_every_row_and_little_of_the_log(files, live, monkeypatch):
    monkeypatch.setattr(cells, "arrivals", iter)  # as from a pipe that sends a line at a time
    seen_s = np.arange(-2.05, 12, 0.3)
    blocks = list(read_blocks(**files(seen_s), live=live))
    rows = rig.Recording.join(blocks)
    inside = (seen_s > 0) & (seen_s < 9.9)
    assert_poses_at(rows[inside], seen_s[inside])
    np.testing.assert_array_equal(np.isnan(rows.position_mm[:, 0]), abs(seen_s - 5) > 5.5)
    assert not live or max(len(block.robot_log or ()) for block in blocks) < 150


@pytest.mark.parametrize("offset_s", [1.7e9, -1.7e9])
def test_blocks_name_another_clock(files, offset_s):
    with pytest.raises(InputError, match="one clock"):
        list(read_blocks(**files(SEEN_S + offset_s)))


def test_a_measured_stream_pairs(measured_data):
    folder = measured_data / "stream"
    rows = rig.read_recording(folder / "camera.csv", poses=folder / "robot.csv")
    log = rows.robot_log
    straight_mm = np.interp(rows.time_s, log.time_s, log.position_mm[:, 0])
    assert len(rows) > 1600
    np.testing.assert_allclose(rows.position_mm[:, 0], straight_mm, atol=0.5)
