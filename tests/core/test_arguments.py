"""Scalar variables, and what a wrong type raises."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from psom import PSOM, Factor, Hierarchy, InputError, Lattice, load, save

SQUARE, LINE = Lattice.regular((3, 3)), Lattice([[0.0, 1, 2]])


def laws(s, gain=1.0):
    return {"x": s[..., 0], "height": gain * (3 + s[..., 0] ** 2 / 4 + s[..., 1]), "place": s}


SKILL = PSOM(SQUARE, laws(SQUARE.grid()))
FACTOR = Factor.invest(LINE, [SKILL.replace(laws(SQUARE.grid(), g)) for g in (1, 2, 3)], "height")
HIERARCHY = Hierarchy(SKILL, {"gain": FACTOR})


@pytest.mark.parametrize("shape", [(), (1,), (2,), (3, 1), (400,), (0,)])
def test_a_scalar_variable_has_no_axis_of_components(shape):
    s = np.random.default_rng(0).uniform(-1, 1, (*shape, 2))
    truth = laws(s)
    assert_allclose(SKILL.evaluate(s)["height"], truth["height"], strict=True)
    slopes = np.stack([s[..., 0] / 2, np.ones(shape)], axis=-1)
    assert_allclose(SKILL.jacobian(s)["height"], slopes, atol=1e-12, strict=True)
    known = {"x": truth["x"], "height": truth["height"]}
    for hit in (
        SKILL.complete(known, sigma={"height": 2}),
        SKILL.complete(known, start=[0, 0]),
        SKILL.complete({"x": truth["x"]}, near={"height": truth["height"]}),
    ):
        for name, values in truth.items():
            assert_allclose(hit[name], values, atol=1e-6, strict=True)


def test_scalars_broadcast_and_list_their_matches():
    assert_allclose(
        SKILL.complete({"x": 0, "height": [3, 3.5]})["place"][:, 1], [0, 0.5], atol=1e-8
    )
    bowl = PSOM(LINE, {"s": LINE.nodes[0], "y": [1, 0, 1]})
    assert_allclose(sorted(bowl.matches({"y": 0.25})["s"]), [0.5, 1.5])


def test_a_curve_is_fitted_and_evaluated_from_flat_lists():
    s = np.linspace(0, 2, 9)
    curve = PSOM.fit(LINE, s, {"y": s**2})
    assert_allclose(curve.weights["y"], [0.0, 1, 4], atol=1e-12, strict=True)
    assert_allclose(curve.evaluate(s)["y"], s**2, atol=1e-12, strict=True)


def test_scalars_survive_a_hierarchy_and_a_file(tmp_path):
    save(HIERARCHY, tmp_path / "model.npz")
    seen = laws(np.array([[0.2, 0.5], [-0.4, 0.1]]), gain=1.7)
    del seen["x"]
    adapted = load(tmp_path / "model.npz").adapt(seen)
    assert_allclose(adapted.weights["height"], laws(SQUARE.grid(), 1.7)["height"], strict=True)
    assert_array_equal(adapted.weights["x"], SKILL.weights["x"], strict=True)


def test_a_completion_shows_its_values_and_flags():
    text = repr(SKILL.complete({"place": [0.5, 2]}, want="height"))
    assert "'height': 5.0625" in text and "converged: True" in text and "inside: False" in text
    assert len(repr(SKILL.complete({"place": np.zeros((10_000, 2))}))) < 1000


CALLS = {
    "weights": lambda wrong: PSOM(SQUARE, wrong),
    "a weight": lambda wrong: PSOM(SQUARE, {"a": wrong}),
    "lattice": lambda wrong: PSOM(wrong, SKILL.weights),
    "replace": lambda wrong: SKILL.replace(wrong),
    "samples": lambda wrong: PSOM.fit(SQUARE, SQUARE.grid(), wrong),
    "a sample": lambda wrong: PSOM.fit(SQUARE, SQUARE.grid(), {"a": wrong}),
    "fitted lattice": lambda wrong: PSOM.fit(wrong, SQUARE.grid(), SKILL.weights),
    "smoothing": lambda wrong: PSOM.fit(SQUARE, SQUARE.grid(), SKILL.weights, wrong),
    "coordinates": lambda wrong: SKILL.evaluate(wrong),
    "basis": lambda wrong: SQUARE.basis(wrong),
    "want": lambda wrong: SKILL.evaluate([0, 0], wrong),
    "known": lambda wrong: SKILL.complete(wrong),
    "an input": lambda wrong: SKILL.complete({"place": wrong}),
    "matches": lambda wrong: SKILL.matches(wrong),
    "sigma": lambda wrong: SKILL.complete({"place": [0, 0]}, sigma=wrong),
    "a sigma": lambda wrong: SKILL.complete({"place": [0, 0]}, sigma={"place": wrong}),
    "near": lambda wrong: SKILL.complete({"x": 0}, near=wrong),
    "a goal's sigma": lambda wrong: SKILL.complete(
        {"x": 0}, None, {"place": wrong}, {"place": [0, 0]}
    ),
    "start": lambda wrong: SKILL.complete({"place": [0, 0]}, start=wrong),
    "nodes": lambda wrong: Lattice(wrong),
    "shape": lambda wrong: Lattice.regular(wrong),
    "window": lambda wrong: Lattice.regular((5, 5), wrong),
    "bounds": lambda wrong: Lattice([[0, 1]], None, wrong),
    "box": lambda wrong: SQUARE.scaled(wrong, 5),
    "meta": lambda wrong: Factor(FACTOR if wrong is SKILL else wrong, ["height"]),
    "contexts": lambda wrong: Factor.invest(wrong, [SKILL] * 3, ["height"]),
    "prototypes": lambda wrong: Factor.invest(LINE, wrong, ["height"]),
    "owns": lambda wrong: Factor.invest(LINE, [SKILL] * 3, wrong),
    "base": lambda wrong: Hierarchy(FACTOR if wrong is SKILL else wrong, {}),
    "factors": lambda wrong: Hierarchy(SKILL, wrong),
    "a factor": lambda wrong: Hierarchy(SKILL, {"gain": wrong}),
    "observations": lambda wrong: HIERARCHY.adapt(wrong),
    "their sigma": lambda wrong: HIERARCHY.adapt({"place": [0, 0], "height": 4}, wrong),
    "reach": lambda wrong: HIERARCHY.adapt({"place": [0, 0], "height": 4}, reach=wrong),
}
WRONG = [np.ones((4, 5)), pl.DataFrame({"place": [0.0] * 4}), "text", [[1], [2, 3]], 1j, SKILL]


@pytest.mark.parametrize("argument", CALLS)
def test_a_wrong_type_is_an_input_error(argument):
    for wrong in WRONG:
        with pytest.raises(InputError):
            CALLS[argument](wrong)
