"""What people really do to a rig gives the right result or a doubt, and never a wrong `ok`."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from made_up_rigs import CENTRE_MM, Rig, camera_at, changed, grid_mm, joints_of, scattered_mm
from scipy.spatial.transform import Rotation
from tripod_rigs import Studio

from psom import InputError, rig
from psom.experiments.cli.app import main

FAULTS = Path(__file__).with_name("faults")
CORNERS_MM = grid_mm()[[0, 8, 20, 24]]


def read(name):
    return rig.read_recording(FAULTS / f"{name}.csv")


def errors_mm(model, rows):
    return np.linalg.norm(rig.locate(model, rows.pixels).position_mm - rows.position_mm, axis=1)


def turned(camera, rotvec_deg):
    turn = Rotation.from_rotvec(rotvec_deg, degrees=True).as_matrix()
    return replace(camera, world2cam=turn @ camera.world2cam)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """The exit code and all output of a command, in which @ stands for the folder of faults."""

    def command(line):
        monkeypatch.chdir(tmp_path)
        words = [word.replace("@", f"{FAULTS}/") for word in line.split()]
        monkeypatch.setattr(sys, "argv", ["psom", *words])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, "".join(capsys.readouterr())

    return command


@pytest.fixture(scope="module", params=["geometric", "meta"])
def investment(request):
    return rig.invest(Studio().training(), request.param, held_out=False)


@pytest.fixture(scope="module")
def single():
    return rig.fit(Rig().record(grid_mm())).model


def test_a_late_bump_fails_the_check_and_adapt_follows_it_or_doubts(run):
    assert run("fit @late-bump/rec.csv -o m.npz")[0] == 0
    code, said = run("check m.npz @late-bump/log.csv --tolerance 3")
    assert (code, "Moved: left" in said, "Moved: right" in said) == (1, True, False)
    assert run("adapt m.npz @late-bump/log.csv -o new.npz")[0] == 1
    model, test = rig.fit(read("late-bump/rec")).model, read("late-bump/test")
    assert "moved at line 19" in rig.adapt(model, read("late-bump/log")).doubts[0]
    restored = rig.adapt(model, rig.Recording.join([read("late-bump/log"), test[:3]]))
    assert not restored.doubts
    assert errors_mm(restored, test[3:]).mean() < 2 * restored.expected_mm < 3


@pytest.mark.parametrize(
    ("name", "cause"), [("plane-bump", "moved part-way"), ("dropped-frames", "out of step")]
)
def test_a_spoilt_plane_is_refused(run, name, cause):
    code, said = run(f"fit @{name}/rec.csv -o m.npz")
    assert (code, cause in said) == (2, True)


def test_a_fisheye_keeps_its_corners():
    result = rig.fit(read("fisheye-corners/train"))
    assert (result.set_aside, result.doubts) == ((), ())
    assert errors_mm(result.model, read("fisheye-corners/test")).mean() < 0.6


@pytest.mark.parametrize("last", [1, 2, 3, 5])
def test_the_latest_rows_describe_the_camera(investment, last):
    studio = Studio(seed=last)
    before = studio.anywhere()
    after = before | {"left": turned(before["left"], (0.7, 0.7, 0))}
    model = rig.adapt(investment, studio.record(before, investment.points_mm[:4]))
    latest = studio.record(after, np.vstack([CORNERS_MM, CENTRE_MM])[:last])
    log = rig.Recording.join([studio.record(before, studio.points_mm(20)), latest])
    checked = rig.check(model, log, 5)
    assert (checked.passed, checked.moved) == (False, ("left",) if last > 1 else ())
    for start in (investment, model):
        result = rig.adapt(start, log, target_untouched=True)
        assert bool(result.doubts) == (last < 4)
        assert result.doubts or studio.error_mm(result, after) < 2 * result.expected_mm


def test_time_stamps_overrule_the_order_of_the_file():
    model, log = rig.fit(read("late-bump/rec")).model, read("late-bump/log")
    shuffled = log.replace(time_s=np.arange(20.0))[np.random.default_rng(0).permutation(20)]
    assert rig.check(model, shuffled, 3).moved == ("left",)


def test_one_point_is_a_doubt_in_every_row_until_the_named_point_checks_it(investment):
    studio = Studio(seed=1)
    cameras = studio.anywhere()
    one, rows = studio.record(cameras, investment.reference_mm), studio.points_mm()
    first, pixels = rig.adapt(investment, one), studio.record(cameras, rows).pixels
    assert "ok" not in rig.locate(first, pixels).status
    assert rig.locate(first, pixels).verdict.doubt == first.doubts[0]
    assert not rig.adapt(investment, one, aimed=True).doubts
    both = rig.Recording.join([one, studio.record(cameras, first.next_mm)])
    assert (rig.locate(rig.adapt(investment, both), pixels).status == "ok").mean() > 0.95


@pytest.mark.parametrize("offset_mm", [(10, 0, 0), (0, 7, -7), (0, 0, 40)])
def test_a_light_off_its_stated_place_is_no_move_of_the_cameras(investment, single, offset_mm):
    studio = Studio(seed=2)
    for model, cameras in ((investment, studio.anywhere()), (single, Rig().cameras)):
        rows = studio.record(cameras, CORNERS_MM + offset_mm).replace(position_mm=CORNERS_MM)
        (doubt,) = rig.adapt(model, rows).doubts
        assert "off its stated place" in doubt
        assert float(doubt.split()[5]) == pytest.approx(np.linalg.norm(offset_mm), rel=0.35)


def test_cameras_that_were_all_bumped_are_not_taken_for_a_misplaced_light(investment):
    bumped = Studio(sloppy=(0.5, 10, 1), seed=3)
    assert bumped.trials(investment, 20, observations=4)[2] <= 0.05


def test_a_row_with_half_a_pixel_is_ok_only_if_its_own_error_is_small(single):
    rows = Rig().record(scattered_mm(300), seed=5)
    found = {}
    for blank in (None, 0, 1):
        left = np.where(np.arange(2) == blank, np.nan, rows.pixels["left"])
        found[blank] = hit = rig.locate(single, changed(rows, left=left).pixels)
        misses_mm = np.linalg.norm(hit.position_mm - rows.position_mm, axis=1)
        assert not (misses_mm[hit.status == "ok"] > 6 * single.expected_mm).any()
        assert np.nanmedian(misses_mm / hit.expected_mm) == pytest.approx(1, abs=0.35)
    # Without u, only the cameras' slight difference in v tells the depth.
    assert (found[0].status == "ok").mean() < 0.1 < 0.9 < (found[1].status == "ok").mean()


def test_locate_exits_with_1_if_no_row_has_an_answer(run, tmp_path):
    run("fit @late-bump/rec.csv -o m.npz")
    rows = read("late-bump/rec")
    for left in (rows.pixels["left"] + [0, 60], rows.pixels["left"] * np.nan):
        rig.write_recording(changed(rows, left=left)[:2], tmp_path / "rows.csv")
        assert run("locate m.npz rows.csv")[0] == 1


@pytest.mark.parametrize("reach", [1.1, 1.2, 1.35])
def test_a_camera_just_outside_its_area_is_doubted_or_foreseen(investment, reach):
    studio = Studio(seed=4)
    for place in reach * np.array([(-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0)]):
        cameras = studio.anywhere() | {"left": studio.camera("left", place)}
        for count in (1, 2, 4):
            rows = studio.record(cameras, investment.points_mm[:count])
            result = rig.adapt(investment, rows, aimed=count == 1)
            assert result.doubts or studio.error_mm(result, cameras) < 2.5 * result.expected_mm


def test_a_point_that_was_hidden_is_not_advised_and_a_hidden_one_names_the_next(investment):
    studio = Studio()
    rows = studio.training()
    hidden = (rows.position_mm == investment.reference_mm).all(axis=1)
    hidden &= np.isin(rows.setup, np.unique(rows.setup)[:2])
    rows = changed(rows, left=np.where(hidden[:, None], np.nan, rows.pixels["left"]))
    advised_mm = rig.invest(rows, investment.method, held_out=False).points_mm
    assert np.linalg.norm(advised_mm - investment.reference_mm, axis=1).min() > 100

    seen = studio.record(studio.anywhere(), investment.points_mm[:2])
    left = np.where([[True], [False]], np.nan, seen.pixels["left"])
    second = ", ".join(f"{value:.0f}" for value in investment.points_mm[1])
    with pytest.raises(InputError, match=rf"observe \({second}\) mm next"):
        rig.adapt(investment, changed(seen, left=left)[:1])
    result = rig.adapt(investment, changed(seen, left=left))
    assert result.doubts
    assert np.linalg.norm(result.next_mm - investment.points_mm[:2], axis=1).min() > 100


@pytest.mark.parametrize("first", range(1, 9))
def test_a_bump_among_nine_points_of_a_plane_is_refused_doubted_or_foreseen(first):
    camera, plane_mm = camera_at(0, height_mm=1000), grid_mm((3, 3, 1))
    after = Rig({"top": turned(camera, (np.cos(first), np.sin(first), 0))})
    parts = Rig({"top": camera}).record(plane_mm[:first]), after.record(plane_mm[first:], 1)
    try:
        model = rig.fit(rig.Recording.join(parts)).model
    except InputError as refusal:
        assert "moved part-way" in str(refusal)
    else:
        error_mm = errors_mm(model, after.record(grid_mm((6, 6, 1)), 2)).mean()
        assert model.doubts or error_mm < 2.5 * model.expected_mm


def test_the_error_of_the_joints_is_foreseen_and_checked():
    def reached_mm(joints_deg):
        base, upper, bend, _ = np.radians(joints_deg).T
        out, up = (600 * (f(upper) + f(upper + bend)) for f in (np.cos, np.sin))
        return np.column_stack([out * np.cos(base), out * np.sin(base), up])

    def bent(rows):  # The arm stands nearer, where its joints are far from linear.
        position_mm = rows.position_mm - [420, 0, 200]
        return changed(rows, position_mm=position_mm, joints_deg=joints_of(position_mm))

    precise = Rig(noise_px=0.2)
    result, fresh = rig.fit(bent(precise.record(grid_mm()))), bent(precise.record(scattered_mm(99)))
    joints_deg = rig.locate(result.model, fresh.pixels).joints_deg
    miss_mm = np.linalg.norm(reached_mm(joints_deg) - fresh.position_mm, axis=1).mean()
    assert miss_mm > 3 * result.model.expected_mm
    assert result.model.expected_joints_mm == pytest.approx(miss_mm, rel=0.25)
    assert result.more_poses_help
    checked = rig.check(result.model, fresh, miss_mm / 2)
    assert (checked.passed, checked.mean_mm < miss_mm / 2) == (False, True)
    assert checked.joints_mm == pytest.approx(miss_mm, rel=0.25)
