"""Recordings that cannot work get their true cause."""

import re

import numpy as np
import pytest
from made_up_rigs import Rig, camera_at, changed, grid_mm, joints_of, moved_rig, nine_setups

from psom.errors import InputError
from psom.rig.diagnosis.blanks import MAX_ROWS
from psom.rig.fitting.screening import screen
from psom.rig.recording import Recording

RIG = moved_rig((0, 100), (200, 0), k1=-0.15, robot_error_mm=1)
ONE = RIG.record(grid_mm())
NINE = nine_setups()
ROWS = np.arange(27)
SOME_ROWS = {
    "a third": ROWS >= 18,
    "half": ROWS >= 13,
    "every other": ROWS % 2 == 1,
    "five": np.isin(ROWS, [1, 8, 12, 19, 24]),
}


def refusal(recording):
    with pytest.raises(InputError) as caught:
        screen(recording)
    return str(caught.value)


def where(rows, these, others):
    return np.where(np.asarray(rows)[:, None], these, others)


@pytest.mark.parametrize(
    ("recording", "cause"),
    [
        (RIG.record(grid_mm((4, 4, 1))), "in one plane"),
        (RIG.record(grid_mm((1, 9, 1))), "on one line"),
        (ONE[[*range(9), 20]], "all positions but that of line 21 lie in one plane"),
        (changed(ONE, right=ONE.pixels["left"]), "hold the same pixels"),
        (ONE[[0, 5, 13, 20, 26]], "too few rows"),
        (NINE[:85], "set-up 's3': too few rows"),
        (Rig({"only": camera_at(0)}).record(grid_mm()), "one camera without depth"),
        (Recording(grid_mm(), {}), "no pixels"),
        (changed(ONE, left=np.full((27, 2), 5.0)), "stay the same"),
        (changed(NINE, setup=""), "`setup` column"),
        (ONE[np.zeros(MAX_ROWS + 1, dtype=int)], "limit of 100,000"),
        (changed(ONE, left=np.random.default_rng(0).uniform(0, 700, (27, 2))), "do not follow"),
    ],
)
def test_the_rows_are_too_few_or_of_no_use(recording, cause):
    assert cause in refusal(recording)


@pytest.mark.parametrize(
    "position_mm",
    [
        *(where(rows, grid_mm() / 1000, grid_mm()) for rows in SOME_ROWS.values()),
        where(ROWS > 0, grid_mm() / 1000, grid_mm()),
        grid_mm() / [1, 1, 1000],
        grid_mm() / [1000, 1000, 1],
        grid_mm() / [1, 10, 1],
        grid_mm() / 1000,
    ],
)
def test_mixed_lengths(position_mm):
    assert "mixed units" in refusal(changed(ONE, position_mm=position_mm))


def test_mixed_units_of_a_setup_a_depth_and_joints():
    in_metres = where(NINE.setup == "s3", NINE.position_mm / 1000, NINE.position_mm)
    assert "set-up 's3'" in refusal(changed(NINE, position_mm=in_metres))
    deep = Rig({"d": camera_at(0)}, depth=True).record(grid_mm())
    assert "mixed units: the depth" in refusal(changed(deep, d=deep.pixels["d"] / [1, 1, 1000]))
    joints = where(ROWS >= 20, np.radians(ONE.joints_deg), ONE.joints_deg)
    assert "lines 21-27 look like radians" in refusal(changed(ONE, joints_deg=joints))


@pytest.mark.parametrize("rows", SOME_ROWS.values(), ids=SOME_ROWS)
def test_swaps_in_some_rows(rows):
    left, right = ONE.pixels.values()
    assert "u and v of camera 'right' are swapped" in refusal(
        changed(ONE, right=where(rows, right[:, ::-1], right))
    )
    assert "cameras 'left' and 'right' are swapped" in refusal(
        changed(ONE, left=where(rows, right, left), right=where(rows, left, right))
    )


@pytest.mark.parametrize("setup", ["s0", "s2", "s4"])
def test_swaps_in_a_whole_setup(setup):
    rows, (left, right) = NINE.setup == setup, NINE.pixels.values()
    assert f"u and v of camera 'left' are swapped in set-up '{setup}'" in refusal(
        changed(NINE, left=where(rows, left[:, ::-1], left))
    )
    assert f"cameras 'left' and 'right' are swapped in set-up '{setup}'" in refusal(
        changed(NINE, left=where(rows, right, left), right=where(rows, left, right))
    )


@pytest.mark.parametrize("recording", [ONE, NINE, RIG.record(grid_mm((3, 3, 19)))])
@pytest.mark.parametrize(("step", "side"), [(1, "before"), (-1, "after")])
@pytest.mark.parametrize("start", [0, 11])
def test_pixels_out_of_step(recording, step, side, start):
    late = np.arange(len(recording)) >= start
    pixels = {n: where(late, np.roll(p, step, axis=0), p) for n, p in recording.pixels.items()}
    cause = f"one row out of step with the poses (each belongs to the row {side})"
    assert cause in refusal(changed(recording, **pixels))


@pytest.mark.parametrize("start", [4, 9, 13, 18, 23])
@pytest.mark.parametrize("move", ["bumped", "carried"])
def test_a_camera_that_moved_part_way(start, move):
    carried = moved_rig((0, 100), (0, 300), k1=-0.15, robot_error_mm=1).record(grid_mm())
    after = carried.pixels["right"] if move == "carried" else ONE.pixels["right"] + [12, -4]
    message = refusal(changed(ONE, right=where(start <= ROWS, after, ONE.pixels["right"])))
    assert "camera 'right' moved part-way" in message
    lines = [int(line) for line in re.search(r"at lines? ([\d-]+)", message)[1].split("-")]
    assert lines[0] <= start + 1 <= lines[-1] < lines[0] + 3


def test_a_move_shows_in_shuffled_rows_and_beside_an_outlier():
    right = where(ROWS >= 13, ONE.pixels["right"] + [25, 0], ONE.pixels["right"])
    shuffled = changed(ONE, right=right)[np.random.default_rng(0).permutation(27)]
    assert "camera 'right' moved" in refusal(shuffled)
    right[4] += 60
    assert "camera 'right' moved" in refusal(changed(ONE, right=right))


@pytest.mark.parametrize("rows", SOME_ROWS.values(), ids=SOME_ROWS)
@pytest.mark.parametrize(
    "other", [joints_of(grid_mm(), elbow=-1), ONE.joints_deg + np.array([0, 0, 0, 180])]
)
def test_a_changed_branch(rows, other):
    assert "changed branch" in refusal(changed(ONE, joints_deg=where(rows, other, ONE.joints_deg)))


def test_a_setup_on_another_branch_is_named_by_its_lines():
    joints = where(NINE.setup == "s1", joints_of(NINE.position_mm, elbow=-1), NINE.joints_deg)
    assert "changed branch: in lines 28-54 " in refusal(changed(NINE, joints_deg=joints))


@pytest.mark.parametrize("setup", ["s0", "s4"])
def test_one_axis_of_one_setup_in_another_unit(setup):
    position_mm = where(NINE.setup == setup, NINE.position_mm / [1, 1, 10], NINE.position_mm)
    message = refusal(changed(NINE, position_mm=position_mm))
    assert f"set-up '{setup}': mixed units: the values of z" in message


@pytest.mark.parametrize("seed", range(8))
def test_half_a_degree_between_two_planes_of_the_grid(seed):
    rows = Rig().record(grid_mm(), seed)
    right = where(ROWS >= 18, rows.pixels["right"] + [0, 6.3], rows.pixels["right"])
    assert "camera 'right' moved part-way" in refusal(changed(rows, right=right))
