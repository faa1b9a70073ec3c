"""Files of format version 2 must open in every later release. Never remake them.

Beside each model, `NAME_answers.npz` holds rows with what the release that wrote it gave for them:
as stored, and after adapting it to some looks.
"""

from pathlib import Path

import numpy as np
import pytest

from psom import load, rig, save

FOLDER = Path(__file__).with_name("models_v2")
NAMES = sorted(path.stem.removesuffix("_answers") for path in FOLDER.glob("*_answers.npz"))
SAME_MM, SAME_PX, SAME_DEG = 0.1, 0.1, 0.02


def stored(name, prefix):
    with np.load(FOLDER / f"{name}_answers.npz") as arrays:
        return within(arrays, prefix)


def within(arrays, prefix):
    return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}


def recording(columns):
    return rig.Recording(
        pixels=within(columns, "pixels/"),
        target_poses=within(columns, "target_poses/"),
        **{key: column for key, column in columns.items() if "/" not in key},
    )


def median_distance(ours, theirs):
    answered = np.isfinite(theirs).all(axis=1)
    return np.median(np.linalg.norm(ours - theirs, axis=1)[answered])


def located(model, name, part):
    rows, answers = recording(stored(name, f"{part}/rows/")), stored(name, f"{part}/answers/")
    if name == "board_wrist":
        flange = np.hstack([rows.position_mm, rows.orientation])
        found = rig.locate(model, rows.pixels, flange=flange)
    else:
        found = rig.locate(model, {n: seen for n, seen in rows.readings.items() if n != "hand"})
    assert model.doubts == ()
    assert set(found.status[np.isfinite(answers["position_mm"][:, 0])]) == {"ok"}
    return rows, answers, found


def assert_as_good_as_released(model, name):
    """Where the release placed cameras by another estimator, the true positions decide."""
    rows, answers, found = located(model, name, "adapted")
    ours, theirs = (
        np.nanmean(np.linalg.norm(each - rows.position_mm, axis=1))
        for each in (found.position_mm, answers["position_mm"])
    )
    assert ours < 1.1 * theirs and 0.75 < model.expected_mm / ours < 1.33


def assert_answers_as_released(model, name, part):
    rows, answers, found = located(model, name, part)
    assert median_distance(found.position_mm, answers["position_mm"]) < SAME_MM
    assert model.expected_mm == pytest.approx(answers["expected_mm"], rel=0.05)
    assert (found.joints_deg is not None) == ("joints_deg" in answers)
    if "joints_deg" in answers:
        assert median_distance(found.joints_deg, answers["joints_deg"]) < SAME_DEG
    for camera, pixels in rig.project(model, rows).pixels.items():
        assert median_distance(pixels, answers[f"pixels/{camera}"]) < SAME_PX


def test_there_is_a_model_of_each_kind():
    assert len(NAMES) == 16


@pytest.mark.parametrize("name", NAMES)
def test_a_model_answers_as_before_and_adapts_again_in_either_version(name, tmp_path):
    save(load(FOLDER / f"{name}.npz"), tmp_path / "again.npz")
    for model in map(load, (FOLDER / f"{name}.npz", tmp_path / "again.npz")):
        assert_answers_as_released(model, name, "stored")
        adapted = rig.adapt(model, recording(stored(name, "looks/")), target_untouched=True)
        if name in ("light_direct", "light_tracked"):
            assert_as_good_as_released(adapted, name)
        else:
            assert_answers_as_released(adapted, name, "adapted")
