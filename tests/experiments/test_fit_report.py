import base64
import re

import mounted_rigs as mounted
import numpy as np
import pytest
from made_up_rigs import Rig, camera_at, grid_mm, nine_setups
from matplotlib.collections import PathCollection

from psom.experiments.fitting import report, scene, values
from psom.rig import fit

FITS = {
    "light": lambda: fit(Rig().record(grid_mm())),
    "direct": lambda: fit(Rig().record(grid_mm()), "direct"),
    "plane": lambda: fit(Rig({"top": camera_at(0, height_mm=900)}).record(grid_mm((4, 4, 1)))),
    "set-ups": lambda: fit(nine_setups(), "geometric"),
    "boards": lambda: fit(mounted.record(["fixed", "wrist"]), wrist=["wrist"]),
    "sensor": lambda: fit(mounted.record(["tracker"])),
}


@pytest.fixture
def figures(monkeypatch):
    """The figures of a page, in order."""
    drawn, save = [], report.figure_bytes
    for module in (report, scene):
        monkeypatch.setattr(module, "figure_bytes", lambda f: drawn.append(f) or save(f))
    return drawn


@pytest.mark.parametrize("kind", FITS)
def test_every_kind_of_fit_shows_its_cameras_and_its_frames(kind, tmp_path, figures):
    result = FITS[kind]()
    report.write_report(result, tmp_path / "fit.html")
    page = (tmp_path / "fit.html").read_text()
    for svg in re.findall(r"base64,([^\"]+)", page)[:2]:
        assert all(
            f">{name}<" in base64.b64decode(svg).decode() for name in result.recording.cameras
        )
    dots = figures[1].axes[0].findobj(PathCollection)[0].get_offsets()
    assert len(dots) == (20 if kind in ("boards", "sensor") else len(result.residuals.rows))
    assert not re.search(r"\bnan\b", re.sub(r"base64,[^\"]+", "", page))


@pytest.mark.parametrize(
    ("kind", "camera"),
    [("light", camera_at(-45)), ("direct", camera_at(-45)), ("boards", mounted.FIXED)],
)
def test_a_camera_is_drawn_where_it_stands(kind, camera, figures):
    scene.scene(FITS[kind]())
    from_above = next(line for line in figures[0].axes[0].lines if line.get_marker() == "o")
    np.testing.assert_allclose(from_above.get_xydata()[0], camera.centre_mm[:2], atol=30)


@pytest.mark.parametrize("kind", ["light", "boards"])
def test_the_fitted_values_are_as_far_from_the_truth_as_they_say(kind):
    """Over many noisy recordings, errors in units of the printed deviation have a size of one."""
    camera = camera_at(-45) if kind == "light" else mounted.FIXED
    errors = []
    for seed in range(12):
        if kind == "light":
            rows = Rig().record(grid_mm((4, 4, 4)), seed)
        else:
            rows = mounted.record(["fixed"], seed=seed)
        _, intrinsics, extrinsics, *_ = values.fitted_values(fit(rows).model)
        cells = [row[1] for row in (intrinsics.rows[0], *extrinsics.rows[:3])]
        value, sd = np.float64([cell.split(" ± ") for cell in cells]).T
        errors.append((value - [camera.lens.fx_px, *camera.centre_mm]) / sd)
    assert 0.4 < np.sqrt(np.mean(np.square(errors))) < 1.6
