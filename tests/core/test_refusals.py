"""Wrong arguments to the core, each with the words that name its cause."""

import numpy as np
import pytest

from psom import PSOM, Factor, Hierarchy, InputError, Lattice, load, save
from psom.core import storage

LINE, SQUARE = Lattice.regular((3,)), Lattice.regular((3, 3))
SKILL = PSOM(SQUARE, {"x": SQUARE.grid(), "y": SQUARE.grid()})
FACTOR = Factor.invest(LINE, [SKILL] * 3, "y")
NARROW = PSOM(SQUARE, {"x": SQUARE.grid(), "y": SQUARE.grid()[..., :1]})
PLACES = np.zeros((4, 2))

CASES = {
    r"'x' has shape \(3,\), not \(\.\.\., 2\)": lambda: SKILL.complete({"x": [1, 2, 3]}),
    r"batches do not match: 'x' \(4, 2\), 'y' \(3, 2\)": lambda: SKILL.complete(
        {"x": PLACES, "y": PLACES[:3]}
    ),
    "one query, not a batch": lambda: SKILL.matches({"x": PLACES}),
    "at least one variable": lambda: PSOM(SQUARE, {}),
    r"'x' has shape \(4, 2\), not": lambda: PSOM(SQUARE, {"x": PLACES}),
    r"not finite at node \(1,\)": lambda: PSOM(LINE, {"x": [0, np.nan, 1]}),
    "nodes for each axis": lambda: Lattice(3),
    "axis 0 must be finite and increasing": lambda: Lattice([[0, 2, 1]]),
    "Bounds must be": lambda: Lattice([[0, 1]], bounds=[[1, 0]]),
    "past the limit of": lambda: PSOM.fit(Lattice.regular((9,) * 6), np.zeros((1, 6)), {"x": [1]}),
    "samples must be finite": lambda: PSOM.fit(SQUARE, PLACES * np.nan, {"x": PLACES}),
    "'x' hold an infinite value": lambda: PSOM.fit(SQUARE, PLACES, {"x": PLACES + np.inf}),
    "must own at least one variable": lambda: Factor(FACTOR.meta, ()),
    "share one lattice": lambda: Factor.invest(
        LINE, [SKILL, SKILL, PSOM(LINE, {"y": LINE.grid()})], "y"
    ),
    "'y' must have one size": lambda: Factor.invest(LINE, [SKILL, SKILL, NARROW], "y"),
    "'a' and 'b' both own 'y'": lambda: Hierarchy(SKILL, {"a": FACTOR, "b": FACTOR}),
    "does not fit the base's 'y'": lambda: Hierarchy(NARROW, {"a": FACTOR}),
}


@pytest.mark.parametrize("cause", CASES)
def test_the_cause_is_named(cause):
    with pytest.raises(InputError, match=cause):
        CASES[cause]()


def test_a_model_past_the_size_limit_is_not_opened(tmp_path, monkeypatch):
    save(SKILL, tmp_path / "model.npz")
    monkeypatch.setattr(storage, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(InputError, match=r"model\.npz is past the limit"):
        load(tmp_path / "model.npz")
