"""The tracker, on logs that it had no part in making."""

import threading
import tracemalloc
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("cv2")

from board_rigs import Cell
from rendered_rooms import Room, rotation
from working_rigs import LIGHT, RATE_HZ, Shift, calibrated, followed

from psom import PSOM, InputError, load, rig, save
from psom.rig.detection.frames import frames_of
from psom.rig.geometry.camera import Camera

KNOCK = (1.5, -2, 1), (8, 5, -6)


def statuses(tracker, log):
    return np.array([each.status for each in followed(tracker, log)])


def miss_px(model, rows):
    predicted = rig.project(model, rows).pixels
    return {n: np.linalg.norm(predicted[n] - seen, axis=1) for n, seen in rows.pixels.items()}


@pytest.mark.parametrize("lag_ms", [0, 12, 130, 500])
def test_the_lag_is_learned_and_is_no_move(lag_ms):
    cell, model = calibrated()
    tracker = rig.Tracker(model)
    found = statuses(tracker, Shift(cell, 12, lag_ms / 1e3, faults=0.01, seed=lag_ms).log())
    assert "moved" not in found and (found[RATE_HZ:] == "ok").mean() > 0.98
    assert tracker.lag_ms == pytest.approx({"left": lag_ms, "right": lag_ms}, abs=1)
    assert tracker.calibration.lag_ms == tracker.lag_ms


@pytest.mark.parametrize(
    ("lag_s", "move_s"), [(0.44, 2.19), (0.48, 1.99), (0.49, 1.4), (0.43, 1.45)]
)
def test_a_log_that_begins_as_the_robot_stops_shows_no_move(lag_s, move_s):
    cell, model = calibrated()
    found = statuses(rig.Tracker(model), Shift(cell, 4, lag_s, move_s=move_s).log())
    assert "moved" not in found and found[-1] == "ok"


def test_a_camera_that_moved_before_the_log_is_never_ok_until_repaired():
    cell, model = calibrated()
    shift, tracker = Shift(cell, 8, 0.2, [(0, "left", *KNOCK)]), rig.Tracker(model)
    found = statuses(tracker, shift.log())
    assert "ok" not in found[:40] and "moved" in found[:35] and found[-1] == "ok"
    assert shift.error_mm(tracker.calibration, 8) < 1.25 * shift.error_mm(model, -1)


@pytest.mark.parametrize(("lag_ms", "rate_hz"), [(-200, 50), (-30, 1000), (300, 20)])
def test_the_robot_may_have_a_log_of_its_own(lag_ms, rate_hz):
    cell, model = calibrated()
    shift, tracker = Shift(cell, 10, lag_ms / 1e3, faults=0.01), rig.Tracker(model)
    log = shift.log().replace(robot_log=shift.robot_log(np.arange(-0.01, 10.3, 1 / rate_hz)))
    assert "moved" not in statuses(tracker, log)
    assert tracker.lag_ms["left"] == pytest.approx(lag_ms, abs=1)


@pytest.mark.parametrize("seed", range(6))
def test_two_pixels_are_noticed_within_three_frames(seed):
    cell, model = calibrated()
    turn_deg = np.degrees(2 / 915) * np.array([np.cos(seed), np.sin(seed), 0])
    first = 100 + 7 * seed
    log = Shift(cell, 6, 0.03, [((first - 0.5) / RATE_HZ, "right", turn_deg)], seed=seed).log()
    moved = [each.moved for each in followed(rig.Tracker(model), log)]
    assert not any(moved[:first]) and moved[first + 2] == ("right",)


@pytest.mark.parametrize("kind", ["light", "depth", "board"])
def test_a_knock_is_repaired_by_ordinary_work(kind):
    cell, model = calibrated(kind)
    shift, tracker = Shift(cell, 9, 0.05, [(4, "left", *KNOCK)], faults=0.01), rig.Tracker(model)
    found = statuses(tracker, shift.log())
    assert "moved" in found[120:124] and found[-1] == "ok"
    error_mm = shift.error_mm(tracker.calibration, 9)
    assert error_mm < 1.25 * shift.error_mm(model, 0) < shift.error_mm(model, 9) / 20
    assert 0.6 < error_mm / tracker.calibration.expected_mm < 1.6
    assert tracker.drift["left"].deg == pytest.approx(np.linalg.norm(KNOCK[0]), abs=0.15)


@pytest.mark.parametrize("kind", ["wrist", "pose"])
def test_wrist_cameras_and_pose_sensors_are_repaired(kind):
    cell, model = calibrated(kind)
    name = next(iter(cell.wrist or cell.fixed))
    shift, tracker = Shift(cell, 7, 0.1, [(4, name, *KNOCK)]), rig.Tracker(model)
    found = statuses(tracker, shift.log())
    assert found[122] == "moved" and found[-1] == "ok"
    rows = shift.cell_at(7).record(cell.poses(20), noisy=False)
    errors = rig.project(tracker.calibration, rows).pixels[name] - rows.readings[name]
    assert np.nanmean(np.linalg.norm(errors[:, :3], axis=1)) < 0.7
    assert tracker.lag_ms[name] == pytest.approx(100, abs=1)


def test_a_camera_that_was_carried_elsewhere_is_found_again():
    cell, model = calibrated("board")
    shift = Shift(cell, 5, knocks=[(2, "left", (2, -8, 40), (200, 50, -150))])
    assert statuses(tracker := rig.Tracker(model), shift.log())[-1] == "ok"
    assert shift.error_mm(tracker.calibration, 5) < 2 * shift.error_mm(model, 0)


def test_a_light_in_one_set_up_finds_a_camera_that_went_far():
    cell, model = calibrated()
    shift = Shift(cell, 8, knocks=[(2, "left", (3, -6, 20), (100, 50, -80))])
    assert statuses(tracker := rig.Tracker(model), shift.log())[-1] == "ok"
    assert shift.error_mm(tracker.calibration, 8) < 2 * shift.error_mm(model, 0)


@pytest.mark.parametrize("stops", [1, 2])
def test_a_rest_or_one_straight_move_repairs_nothing(stops):
    cell, model = calibrated()
    places = replace(cell).poses(stops)
    log = Shift(cell, 30, 0.02, [(3, "left", *KNOCK)], stops=places).log()
    found = statuses(tracker := rig.Tracker(model), log)
    assert set(found[60:90]) == {"ok"} and set(found[92:]) == {"moved"}
    assert "'left' has moved" in tracker.calibration.doubts[0]


def test_what_is_ok_is_as_good_as_expected_under_creep_and_knocks():
    cell, model = calibrated()
    knocks = [(6, "left", *KNOCK), (6.5, "left", (-1, 0, 0)), (14, "right", (0, 0.3, 0))]
    shift = Shift(cell, 20, 0.08, knocks, creep_deg_s=(0.02, -0.01, 0.01), faults=0.01)
    tracker = rig.Tracker(model)
    ratios = [
        shift.error_mm(tracker.calibration, frame / RATE_HZ) / each.expected_mm
        for frame, each in enumerate(followed(tracker, shift.log()))
        if frame % 10 == 5 and each.status == "ok"
    ]
    assert len(ratios) > 35 and max(ratios) < 2.5 and np.median(ratios) > 0.7


def test_wrong_detections_and_gaps_are_no_knock_and_memory_is_flat():
    cell, model = calibrated()
    shift = Shift(cell, 300, 0.05, faults=0.01, seed=3)
    log = shift.log()
    log = log[(shift.random.random(len(log)) > 0.02) & (np.abs(log.time_s - 100) > 5)]
    results = followed(rig.Tracker(model), log)
    assert not any(each.moved for each in islice(results, 4000))
    tracemalloc.start()
    assert not any(each.moved for each in islice(results, 4000))
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert grown < 300_000


def test_a_hidden_target_is_unseen_and_not_moved():
    cell, model = calibrated()
    log = Shift(cell, 9).log()
    hidden = np.where((np.abs(log.time_s - 5) < 2)[:, None], np.nan, log.pixels["left"])
    found = statuses(rig.Tracker(model), log.replace(pixels={**log.pixels, "left": hidden}))
    assert list(found[[120, 200, 215]]) == ["ok", "unseen", "ok"] and "moved" not in found


def test_a_reflection_that_passed_for_a_knock_is_taken_back():
    cell, model = calibrated()
    log = Shift(cell, 6, stops=replace(cell).poses(1)).log()
    left = log.pixels["left"] + 30 * (np.abs(log.time_s - 3) < 0.5)[:, None]
    found = statuses(tracker := rig.Tracker(model), log.replace(pixels={"left": left}))
    assert found[90] == "moved" and found[-1] == "ok" and tracker.drift["left"].deg < 0.03


def test_no_later_frame_is_used_and_both_forms_agree():
    cell, model = calibrated()
    log = Shift(cell, 4, 0.05, [(2, "left", *KNOCK)]).log()
    tracker = rig.Tracker(model)
    one_by_one = [tracker.update(log[[row]]) for row in range(len(log))]
    assert one_by_one == list(followed(rig.Tracker(model), log))


def test_another_thread_reads_whole_calibrations():
    cell, model = calibrated()
    shift, tracker = Shift(cell, 12, knocks=[(4, "left", *KNOCK)]), rig.Tracker(model)
    read, log = [], shift.log()
    feeder = threading.Thread(target=lambda: [tracker.update(log[[n]]) for n in range(len(log))])
    feeder.start()
    while feeder.is_alive():
        read.append(tracker.calibration)
    trusted = [each for each in read[:: 1 + len(read) // 20] if not each.doubts]
    for each in [*trusted, tracker.calibration]:
        assert min(shift.error_mm(each, 0), shift.error_mm(each, 12)) < 3
    assert tracker.calibration is tracker.calibration


@pytest.mark.parametrize("kind", ["light", "board"])
def test_a_doubted_result_is_saved_and_then_mended(kind, tmp_path):
    cell, model = calibrated(kind)
    shift, tracker = Shift(cell, 8, knocks=[(2, "left", *KNOCK)]), rig.Tracker(model)
    log = shift.log()
    assert tracker.update(log[log.time_s < 2.08]).status == "moved"
    save(tracker.calibration, tmp_path / "new.npz")
    stopped = load(tmp_path / "new.npz")
    assert stopped.doubts
    again = rig.Tracker(stopped)
    assert again.update(log[log.time_s > 2.08]).status == "ok"
    looks = shift.cell_at(8).record(replace(cell).poses(12))
    adapted = rig.adapt(stopped, looks if kind == "board" else looks.replace(orientation=None))
    for mended in (again.calibration, adapted):
        assert not mended.doubts and shift.error_mm(mended, 8) < 1.5


def test_other_doubts_stay():
    cell, model = calibrated()
    tracker = rig.Tracker(model.amended(doubts=["Too few poses."]))
    assert tracker.update(Shift(cell, 2).log()).status == "doubted"
    assert tracker.calibration.doubts == ("Too few poses.",)


def test_a_lone_camera_over_a_table_is_tracked():
    cell = Cell(**LIGHT)
    cell.fixed = {"left": cell.fixed["left"]}
    places = cell.poses(90)
    places[:, 2, 3] = 300
    model = rig.fit(cell.record(places[:60]).replace(orientation=None)).model
    shift = Shift(cell, 12, 0.04, [(4, "left", *KNOCK)], stops=places[60:])
    found = statuses(tracker := rig.Tracker(model), shift.log())
    assert found[122] == "moved" and found[-1] == "ok"
    rows = shift.cell_at(12).record(places).replace(orientation=None)
    assert miss_px(tracker.calibration, rows)["left"].mean() < 0.7


def test_a_plain_psom_is_tracked():
    cell, model = calibrated()
    shift = Shift(cell, 12, 0.04, [(5, "left", *KNOCK)])
    tracker = rig.Tracker(PSOM(model.lattice, model.weights))
    found = statuses(tracker, shift.log())
    assert found[152] == "moved" and found[-1] == "ok"
    assert shift.error_mm(tracker.calibration, 12) < 1.25 * shift.error_mm(model, 0)


@pytest.mark.parametrize("name", ["calibration_single", "calibration_adapted"])
def test_a_model_of_version_1_is_tracked(name):
    folder = Path(__file__).parents[2] / "models_v1"
    model, rows = load(folder / f"{name}.npz"), rig.read_recording(folder / "test_points.csv")
    camera = rows.cameras[0]
    knocked = rows.replace(pixels={**rows.pixels, camera: rows.pixels[camera] + [12, -7]})
    tracker = rig.Tracker(model)
    assert "moved" not in statuses(tracker, rows)
    found = statuses(tracker, rig.Recording.join([knocked] * 3))
    assert "moved" in found[:4] and found[-1] == "ok"
    assert (
        miss_px(tracker.calibration, knocked)[camera].mean()
        < 1.5 * miss_px(model, rows)[camera].mean()
    )


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        ((9, [1, 2], {}), "must be a position"),
        ((9, [1, 2, 3], {"lift": (1, 2)}), "left"),
        ((9, [1, 2, 3], {"left": (1, 2, 3, 4)}), "shape"),
        ((2, [1, 2, 3], {}), "goes back"),
    ],
)
def test_a_bad_frame_names_its_cause_and_changes_nothing(frame, cause):
    tracker = rig.Tracker(calibrated()[1])
    before = tracker.see(8, [600, 0, 400], {"left": None})
    with pytest.raises(InputError, match=cause):
        tracker.see(*frame)
    assert tracker.last == before


@pytest.fixture(scope="module")
def in_a_room():
    """The model of a camera at the origin of a rendered room."""
    room, random = Room(seed=5), np.random.default_rng(0)
    points_mm = random.uniform([-300, -200, 1100], [300, 200, 1500], (80, 3))

    def pixels(turn_deg=(0, 0, 0), shift_mm=(0, 0, 0)):
        camera = Camera(room.lens, rotation(turn_deg), np.array(shift_mm, float))
        return random.normal(camera.project(points_mm), 0.1)

    return room, points_mm, pixels, rig.fit(rig.Recording(points_mm, {"eye": pixels()})).model


def test_the_room_corrects_a_turn_and_refuses_a_shift(in_a_room):
    room, points_mm, pixels, model = in_a_room
    tracker, turn_deg, shift_mm = rig.Tracker(model), (0.5, -1, 0.5), (40, 0, 0)

    def show(*move, count=2):
        image = room.render(*move)
        return [
            tracker.see(None, None, {}, images={"eye": room.photo(image)}).status
            for _ in range(count)
        ]

    assert show() == ["ok", "ok"] and show(turn_deg) == ["moved", "ok"]
    rows = rig.Recording(points_mm, {"eye": pixels(turn_deg)})
    assert miss_px(tracker.calibration, rows)["eye"].mean() < 0.4
    assert (
        tracker.see(None, None, {}, images={"eye": np.zeros((360, 640), np.uint8)}).status
        == "unseen"
    )
    assert show(turn_deg) == ["ok", "ok"] and set(show(turn_deg, shift_mm, count=4)) == {"moved"}

    # The light places it again, and the room then takes over from there.
    image, seen = room.render(turn_deg, shift_mm), pixels(turn_deg, shift_mm)
    for at_mm, pixel in zip(points_mm[:25], seen, strict=False):
        tracker.see(None, at_mm, {"eye": pixel}, images={"eye": room.photo(image)})
    assert tracker.last.status == "ok" and show((0, 0, 0), shift_mm, count=5)[-1] == "ok"
    rows = rig.Recording(points_mm, {"eye": pixels(shift_mm=shift_mm)})
    assert miss_px(tracker.calibration, rows)["eye"].mean() < 0.6


@pytest.fixture(scope="module")
def ur3e(measured_data):
    rows = rig.read_recording(measured_data / "ur3e" / "ur3e.csv")
    frames = [rows[rows.frame == str(number)] for number in range(40)]
    return rig.fit(rig.Recording.join(frames[:20])).model, frames


def test_real_cameras_that_drift_are_followed(ur3e):
    model, frames = ur3e
    tracker, misses = rig.Tracker(model), []
    for frame in frames[20:]:
        misses.append(miss_px(tracker.calibration, frame))
        tracker.update(frame)
    for name in model.camera_names:
        assert np.nanmean([each[name] for each in misses]) < 0.8


def test_photographs_alone_follow_a_real_camera(ur3e, measured_data):
    model, frames = ur3e
    tracker, misses = rig.Tracker(model), []
    for frame, photo in islice(
        zip(frames, frames_of(measured_data / "ur3e/cam3"), strict=True), 19, None
    ):
        assert tracker.see(None, None, {}, images={"cam3": photo.image}).status == "ok"
        misses.append([miss_px(each, frame)["cam3"] for each in (tracker.calibration, model)])
    tracked_px, untracked_px = np.nanmean(misses[1:], axis=(0, 2))
    assert tracked_px < untracked_px / 3


def test_a_real_stream_has_its_lag_and_no_knock(measured_data):
    rows = rig.read_recording(
        measured_data / "stream/camera.csv", poses=measured_data / "stream/robot.csv"
    )
    model = rig.fit(rows[: len(rows) // 2], wrist="wrist").model
    found = statuses(tracker := rig.Tracker(model.amended(lag_ms={})), rows[len(rows) // 2 :])
    assert "moved" not in found and (found == "ok").mean() > 0.98
    assert tracker.lag_ms["wrist"] == pytest.approx(16, abs=3)
