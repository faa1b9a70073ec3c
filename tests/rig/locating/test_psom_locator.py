import numpy as np
import pytest
from made_up_rigs import CENTRE_MM, Rig, camera_at, grid_mm, scattered_mm

from psom import InputError
from psom.rig.calibration import Calibration
from psom.rig.fitting.pipeline import fit
from psom.rig.locating import locate, project
from psom.rig.locating.psom_locator import PsomLocator
from psom.rig.locating.statuses import Verdict
from psom.rig.tripods.direct import direct


@pytest.fixture(scope="module")
def calibration():
    skill = direct(Rig(noise_px=0).record(grid_mm((5, 5, 5))))
    return Calibration(skill.lattice, skill.weights, noise_px=0.46)


def test_locate_and_project_agree_with_the_true_cameras(calibration):
    rows = Rig(noise_px=0).record(scattered_mm(200))
    found, seen = locate(calibration, rows.pixels), project(calibration, rows.position_mm)
    np.testing.assert_allclose(found.position_mm, rows.position_mm, atol=0.05)
    np.testing.assert_allclose(found.joints_deg, rows.joints_deg, atol=0.05)
    np.testing.assert_allclose(seen.pixels["left"], rows.pixels["left"], atol=0.02)
    assert {*found.status, *seen.status} == {"ok"}


def test_one_query_has_no_batch_axis(calibration):
    seen = project(calibration, CENTRE_MM)
    found = locate(calibration, seen.pixels)
    np.testing.assert_allclose(found.position_mm, CENTRE_MM, atol=1e-6)
    assert (found.status, seen.status) == ("ok", "ok")


def test_each_doubtful_row_gets_its_reason_and_the_whole_passes(calibration):
    points_mm = scattered_mm(40)
    points_mm[0] = np.add(CENTRE_MM, [0, 0, 300])
    pixels = {name: seen.copy() for name, seen in Rig().record(points_mm).pixels.items()}
    pixels["left"][1, 1] += 30
    pixels["right"][2] = np.nan
    found = locate(calibration, pixels)
    assert found.status.tolist() == ["outside", "cameras_disagree", "missing"] + ["ok"] * 37
    assert np.isnan(found.position_mm[2]).all()
    assert found.verdict.doubt is None


@pytest.mark.parametrize("raised_mm", [3, 30])
def test_a_moved_camera_fails_the_whole(calibration, raised_mm):
    left = camera_at(-45)
    moved = type(left)(left.lens, left.world2cam, np.add(left.centre_mm, [0, 0, raised_mm]))
    rows = Rig({"left": moved, "right": camera_at(45)}).record(scattered_mm(100))
    assert "disagree" in locate(calibration, rows.pixels).verdict.doubt


def test_verdicts_of_chunks_add_up(calibration):
    rows = Rig(noise_px=1).record(scattered_mm(300))
    whole = locate(calibration, rows.pixels).verdict
    parts = (locate(calibration, rows[start : start + 7].pixels) for start in range(0, 300, 7))
    total = sum((part.verdict for part in parts), Verdict())
    assert (total.checked, total.disagreeing) == (300, whole.disagreeing)
    assert total.strain == pytest.approx(whole.strain)


def test_project_gives_no_pixel_for_a_partly_blank_position(calibration):
    seen = project(calibration, [[700, np.nan, 400], [700, 50, 900]])
    assert seen.status.tolist() == ["missing", "outside"]
    assert np.isnan(seen.pixels["left"][0]).all()


@pytest.mark.parametrize(
    ("pixels", "cause"), [({"lefty": [1, 2]}, "mean 'left'"), ({"left": [1, 2]}, "cannot fix")]
)
def test_unusable_cameras_are_named(calibration, pixels, cause):
    with pytest.raises(InputError, match=cause):
        locate(calibration, pixels)


@pytest.mark.parametrize(
    ("rig", "shape"),
    [
        (Rig({"a": camera_at(-40, k1=-0.25), "b": camera_at(30, k1=-0.25)}), (3, 3, 3)),
        (Rig({name: camera_at(50 * index) for index, name in enumerate("abc")}), (4, 3, 3)),
        (Rig({"deep": camera_at(0)}, depth=True), (3, 3, 3)),
        (Rig({"top": camera_at(0, height_mm=900)}), (4, 4, 1)),
    ],
    ids=["two", "three", "depth", "plane"],
)
def test_the_compiled_path_agrees_with_the_general_search(rig, shape, monkeypatch):
    model = fit(rig.record(grid_mm(shape))).model.amended(by_psom=True)
    points_mm = CENTRE_MM + 1.2 * (scattered_mm(99) - CENTRE_MM) * (np.array(shape) > 1)
    pixels, locator = rig.record(points_mm, 1).pixels, PsomLocator.of(model, model.camera_names)
    general, searched, search = locator.search(pixels), [], locator.search
    monkeypatch.setattr(locator, "search", lambda rows: searched.append(rows) or search(rows))
    quick = locate(model, pixels)
    assert len(next(iter(searched[0].values()))) == (quick.status != "ok").sum() < 40
    assert quick.status.tolist() == general.status.tolist()
    for field in ("position_mm", "joints_deg", "residual_px", "expected_mm"):
        np.testing.assert_allclose(getattr(quick, field), getattr(general, field), atol=2e-3)
    assert quick.verdict.strain == pytest.approx(general.verdict.strain, rel=1e-3)
    completed = model.complete({"position": points_mm})
    for name, seen in project(model, points_mm).pixels.items():
        np.testing.assert_allclose(seen, completed[name], atol=1e-4)


def test_pixels_may_be_lists_integers_strided_or_of_any_batch_shape(calibration):
    pixels = {name: seen.round() for name, seen in Rig().record(scattered_mm(6)).pixels.items()}
    expected_mm = locate(calibration, pixels).position_mm
    forms = np.ndarray.tolist, np.int32, np.asfortranarray, lambda seen: seen.reshape(2, 3, 2)
    for form in forms:
        found = locate(calibration, {name: form(seen) for name, seen in pixels.items()})
        np.testing.assert_allclose(found.position_mm.reshape(-1, 3), expected_mm)
    for left in (pixels["left"][:4], pixels["left"][:, :1], [["a", "b"]] * 6):
        with pytest.raises(InputError):
            locate(calibration, pixels | {"left": left})
