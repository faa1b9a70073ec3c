"""Parts on a table below the board's poses, judged by where the arm's tool really arrives."""

from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pytest
from board_rigs import apply, flange_of
from made_up_rigs import CENTRE_MM, Rig, camera_at, grid_mm, scattered_mm
from picking_cells import FACTORY_CALIBRATED_MM, KINDS, STOCK_URDF_MM, PickingCell
from scipy.optimize import least_squares
from tripod_rigs import Studio

from psom import load, rig

BELOW = Path(__file__).parents[1] / "faults/below-the-board"
STORED = Path(__file__).parents[2] / "models_v2"
SEEDS = range(100, 104)


@cache
def calibrated(kind, link_error_mm, seed):
    cell = PickingCell(kind, link_error_mm, seed)
    return cell, cell.fit(given_lens=seed % 2 == 0)


def by_the_exported_cameras(model, parts):
    """What OpenCV makes of the cameras alone, with the flange's pose as recorded."""
    rays = []
    for name, seen in parts.pixels.items():
        camera = model.cameras[name]
        ideal = cv2.undistortPoints(seen[:, None, :2], camera.lens.matrix, camera.lens.distortion)
        rays.append((camera, np.column_stack([ideal[:, 0], np.ones(len(seen))]) @ camera.world2cam))
    if len(rays) > 1:
        across = [
            np.eye(3) - r[:, None] * r[..., None] / np.sum(r * r, 1)[:, None, None] for _, r in rays
        ]
        pulls = sum(each @ camera.centre_mm for each, (camera, _) in zip(across, rays, strict=True))
        return np.linalg.solve(sum(across), pulls[..., None])[..., 0]
    ((camera, ray),), origin_mm = rays, camera.centre_mm
    if "flange" in parts.seen:
        flanges = np.concatenate([flange_of(each) for each in parts.seen["flange"]])
        origin_mm, ray = (
            apply(flanges, origin_mm[None])[:, 0],
            (flanges[:, :3, :3] @ ray[..., None])[..., 0],
        )
    if "z_mm" in parts.seen:
        return origin_mm + ray * (parts.seen["z_mm"] - origin_mm[..., 2:]) / ray[:, 2:]
    gain, offset_mm = model.hand_eye.optics(name).depth
    return origin_mm + ray * (seen[:, 2:] - offset_mm) / gain


def mean_mm(found_mm, wanted_mm):
    return np.linalg.norm(found_mm - wanted_mm, axis=1).mean()


@pytest.mark.parametrize("link_error_mm", [FACTORY_CALIBRATED_MM, STOCK_URDF_MM])
@pytest.mark.parametrize("kind", KINDS)
def test_parts_on_the_table_are_found_as_well_as_by_the_exported_camera(kind, link_error_mm):
    ours, exported, expected, usable = [], [], [], []
    for seed in SEEDS:
        cell, model = calibrated(kind, link_error_mm, seed)
        parts = cell.parts()
        found = rig.locate(model, parts.pixels, **parts.seen)
        # From the wrist, a part is found where it is, and the way there is not corrected.
        wanted_mm = parts.true_mm if cell.wrist else parts.goal_mm
        ours.append(mean_mm(found.position_mm, wanted_mm))
        exported.append(mean_mm(by_the_exported_cameras(model, parts), wanted_mm))
        expected.append((found.expected_mm.mean(), mean_mm(found.position_mm, parts.goal_mm)))
        usable.append(np.mean(found.status == "ok"))
    assert np.mean(ours) < 1.1 * np.mean(exported)
    assert 0.67 < np.divide(*np.mean(expected, axis=0)) < 2
    # On a loose arm, the error that is left so far from the board can be `uncertain` by right.
    assert (np.median if link_error_mm == STOCK_URDF_MM else np.min)(usable) > 0.9


def test_the_expected_error_counts_a_tool_that_is_not_where_the_board_was():
    misses_mm, of_rows_mm, of_the_target_mm = [], [], []
    for seed in SEEDS:
        cell, model = calibrated("stereo", STOCK_URDF_MM, seed)
        parts = cell.parts(height_mm=420)
        found = rig.locate(model, parts.pixels)
        misses_mm.append(mean_mm(found.position_mm, parts.goal_mm))
        of_rows_mm.append(found.expected_mm.mean())
        of_the_target_mm.append(model.expected_mm)
        assert of_rows_mm[-1] == pytest.approx(model.expected_with_tool_mm, rel=0.15)
    assert (np.array(misses_mm) < 2.5 * np.array(of_rows_mm)).all()
    assert np.mean(of_rows_mm) > 1.3 * np.mean(of_the_target_mm)


def test_the_command_finds_parts_below_the_board_and_fit_names_its_region(run_psom, tmp_path):
    lens = f"cam={BELOW / 'lens.yaml'}"
    fitted = run_psom("fit", BELOW / "recording.csv", "--lens", lens, "-o", "m.npz", cwd=tmp_path)
    low_mm, high_mm = load(tmp_path / "m.npz").region_mm
    assert f"z = {round(low_mm[2])} to {round(high_mm[2])} mm" in fitted.stdout
    assert 250 < low_mm[2] < 330
    located = run_psom("locate", "m.npz", BELOW / "objects.csv", cwd=tmp_path)
    table = np.genfromtxt(located.stdout.splitlines(), delimiter=",", names=True, dtype=None)
    true_mm = np.loadtxt(BELOW / "objects.csv", delimiter=",", skiprows=1)[:, 3:]
    miss_mm = mean_mm(np.column_stack([table[f"{axis}_mm"] for axis in "xyz"]), true_mm)
    assert (located.returncode, set(table["status"])) == (0, {"ok"})
    assert miss_mm < 1
    assert 0.67 < table["expected_mm"].mean() / miss_mm < 2


def a_light(method):
    if method == "stored":  # Its PSOM and its cameras are all that the file has.
        cameras = {"left": camera_at(-45, k1=-0.2), "right": camera_at(45, k1=-0.2)}
        return Rig(cameras, 0.2), load(STORED / "light.npz")
    if method == "regularised":
        bench = Rig(noise_px=0.2, robot_error_mm=1.0)
        return Rig(noise_px=0.2), rig.fit(bench.record(grid_mm((4, 4, 4)))).model
    studio = Studio(noise_px=0.2)
    investment, cameras = rig.invest(studio.training(), held_out=False), studio.anywhere()
    return Rig(cameras, 0.2), rig.adapt(investment, studio.record(cameras, investment.points_mm))


@pytest.mark.parametrize("method", ["regularised", "geometric", "stored"])
def test_a_lights_model_reaches_beyond_its_box_and_knows_how_far(method):
    bench, model = a_light(method)
    expected_mm = []
    for below_mm in (0, 300, 500, 1500):
        points_mm = CENTRE_MM + (scattered_mm(50) - CENTRE_MM) * [1, 1, 0] - [0, 0, below_mm]
        with np.errstate(invalid="ignore"):  # The deepest is beyond this arm's reach.
            found = rig.locate(model, bench.record(points_mm, 1).pixels)
        assert "outside" not in found.status
        ok = found.status == "ok"
        assert ok.all() or below_mm > 0
        if below_mm > 1000:
            assert not ok.any()
        else:
            expected_mm.append(found.expected_mm.mean())
            assert mean_mm(found.position_mm, points_mm) < max(2 * expected_mm[-1], 3)
            # Joints are a polynomial of the position, and cannot reach beyond their box.
            assert np.isnan(found.joints_deg).all() == (below_mm > 0)
    assert expected_mm == sorted(expected_mm)


def test_a_light_under_water_is_found_beyond_its_levels():
    """A surface of water shortens every depth by a quarter, which no one camera of air explains."""
    cameras = {f"cam{n}": camera_at(90 * n, 400, height_mm=1100) for n in range(4)}
    random = np.random.default_rng(0)

    def record(points_mm):
        seen, depth_mm = {}, 700 - points_mm[:, 2]
        for name, camera in cameras.items():
            aside_mm, above_mm = points_mm[:, :2] - camera.centre_mm[:2], camera.centre_mm[2] - 700
            reach_mm = np.linalg.norm(aside_mm, axis=1)
            slope = reach_mm / (above_mm + depth_mm)
            for _ in range(30):  # Snell's law: the ray's slope in air
                slope = reach_mm / (
                    above_mm + depth_mm / np.sqrt(1.33**2 + (1.33**2 - 1) * slope**2)
                )
            entry_mm = camera.centre_mm[:2] + aside_mm * (slope * above_mm / reach_mm)[:, None]
            surface_mm = np.column_stack([entry_mm, np.full(len(slope), 700)])
            seen[name] = random.normal(camera.project(surface_mm), 0.05)
        return rig.Recording(points_mm, seen)

    grid = grid_mm((7, 7, 4))
    model = rig.fit(record(grid)).model
    deeper_mm = grid[grid[:, 2] == grid[:, 2].min()] - [0, 0, 80]
    found = rig.locate(model, record(deeper_mm).pixels)
    assert "outside" not in found.status
    assert mean_mm(found.position_mm, deeper_mm) < min(2 * found.expected_mm.mean(), 1.5)


def test_a_correction_fades_to_nothing_and_the_camera_is_left():
    _, model = calibrated("stereo", STOCK_URDF_MM, SEEDS[0])
    middle_mm = model.region_mm.mean(axis=0)
    points_mm = middle_mm - np.outer([0, 300, 900], [0, 0, 1])
    seen = rig.project(model, points_mm).pixels["left"]
    apart_px = np.linalg.norm(seen - model.cameras["left"].project(points_mm), axis=1)
    assert apart_px[1] < apart_px[0] / 3 and apart_px[2] < apart_px[0] / 100


def test_a_position_is_the_least_squares_one():
    cell, model = calibrated("four", STOCK_URDF_MM, SEEDS[0])
    parts = cell.parts(5, height_mm=250)
    parts.pixels["cam1"][1:3] = np.nan
    parts.pixels["cam2"][2:4, 0] = np.nan
    found = rig.locate(model, parts.pixels)
    for row, start_mm in enumerate(parts.goal_mm):

        def residuals(position_mm, row=row):
            each = [
                (model.hand_eye.readings(name, position_mm[None])[0] - seen[row])
                / model.sigma.get(name, 1)
                for name, seen in parts.pixels.items()
            ]
            return np.nan_to_num(np.concatenate(each))

        best = least_squares(residuals, start_mm)
        np.testing.assert_allclose(found.position_mm[row], best.x, atol=0.01)
        assert found.residual_px[row] == pytest.approx(np.linalg.norm(best.fun), abs=0.01)
