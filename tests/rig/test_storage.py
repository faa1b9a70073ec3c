"""Models of a light in format version 3."""

import json

import numpy as np
import pytest
from made_up_rigs import Rig, camera_at, grid_mm
from tripod_rigs import Studio

from psom import load, rig, save
from psom.rig.findings import Code, Finding


def assert_same(one, other):
    if isinstance(one, dict):
        assert one.keys() == other.keys()
        for key in one:
            assert_same(one[key], other[key])
    else:
        np.testing.assert_array_equal(one, other)


def adapted(method):
    studio = Studio(depth=True, bearings_deg={"deep": 0})
    rows = studio.training()
    seen = studio.record(studio.anywhere(), grid_mm()[[0, 8, 20, 24]])
    return rig.adapt(rig.invest(rows, method, held_out=False), seen), rows, seen


def fitted(method):
    plane = Rig({"top": camera_at(0, height_mm=900)})
    rows = plane.record(grid_mm((4, 4, 1)))
    return rig.fit(rows, method).model, rows, plane.record(grid_mm((2, 2, 1)), 1)


@pytest.mark.parametrize(
    ("make", "method"), [(adapted, "geometric"), (adapted, "meta"), (fitted, "regularised")]
)
def test_a_model_comes_back_whole_with_its_rows(make, method, tmp_path):
    model, rows, seen = make(method)
    save(model, tmp_path / "first.npz")
    copy = load(tmp_path / "first.npz")
    save(copy, tmp_path / "second.npz")
    first, second = (dict(np.load(tmp_path / f"{name}.npz")) for name in ("first", "second"))
    assert json.loads(str(first["metadata"]))["version"] == 3
    assert_same(first, second)
    assert_same(dict((copy.investment or copy).recording.pixels), dict(rows.pixels))
    assert_same(*(rig.locate(each, seen.pixels).expected_mm for each in (model, copy)))
    before, after = (rig.adapt(each, seen) for each in (model, copy))
    assert_same(dict(before.weights), dict(after.weights))
    assert (before.expected_mm, before.notes) == (after.expected_mm, after.notes)


def test_a_doubt_comes_back_with_its_code_cameras_and_lines(tmp_path):
    doubt = Finding(Code.MOVED_LATE, "It moved.", ["top"], [7, 9])
    save(fitted("regularised")[0].amended(doubts=[doubt]), tmp_path / "model.npz")
    (stored,) = load(tmp_path / "model.npz").doubts
    assert (stored, stored.code, stored.cameras, stored.lines) == (
        "It moved.", Code.MOVED_LATE, ("top",), (7, 9)
    )  # fmt: skip
