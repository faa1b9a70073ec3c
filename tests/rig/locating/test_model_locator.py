"""The compiled `locate` and `project` of a camera model, against NumPy, SciPy and OpenCV."""

import io
from functools import cache, partial

import cv2
import numpy as np
import pytest
from board_rigs import (
    DISTORTION,
    MATRIX,
    RIGS,
    apply,
    board_mm,
    flange_of,
    on_the_wrist,
    pose,
    seven,
)
from hypothesis import given
from hypothesis import strategies as st
from made_up_rigs import CENTRE_MM, Rig, camera_at, grid_mm, scattered_mm
from picking_cells import STOCK_URDF_MM, PickingCell
from scipy.spatial.transform import Rotation

from psom import InputError, load, rig, save
from psom.core.kernel.jit import short_job
from psom.rig.geometry.camera import widest_radius
from psom.rig.locating.mount import Mount
from psom.rig.model.frames import Frames
from psom.rig.solver.uncertainty import mean_length, mm_per_reading

CELLS = RIGS | {
    "fisheye": partial(RIGS["stereo"], kind="fisheye"),
    "wrist depth": partial(on_the_wrist, kind="depth"),
    "mixed depth": partial(RIGS["mixed"], kind="depth"),
}


@cache
def fitted(name):
    cell = CELLS[name](seed=21)
    return cell, rig.fit(cell.record(cell.poses(30)), wrist=list(cell.wrist)).model


@cache
def with_links(kind):
    cell = PickingCell(kind, STOCK_URDF_MM, seed=21)
    return cell, cell.fit()


def assert_projects_as_the_fit_does(model, rows):
    frames = Frames.of(rows)
    order = np.argsort(frames.rows.ravel())
    projected = rig.project(model, rows).pixels
    for name, term in model.hand_eye.sightings(frames).items():
        predicted = term.predicted(model.hand_eye.values).reshape(len(rows), -1)[order]
        answered = np.isfinite(projected[name]).all(axis=1)
        assert answered[np.isfinite(rows.readings[name]).all(axis=1)].all()
        np.testing.assert_allclose(projected[name][answered], predicted[answered], atol=1e-6)


@pytest.mark.parametrize("name", CELLS)
def test_flange_poses_are_projected_as_the_fit_does_near_and_far(name):
    cell, model = fitted(name)
    flanges = cell.poses(19)
    flanges[10:, 2, 3] -= 230
    assert_projects_as_the_fit_does(model, cell.record(flanges))


@pytest.mark.parametrize("kind", ["stereo", "wrist depth"])
def test_so_are_rows_with_joints_without_them_and_with_some_blank(kind):
    cell, model = with_links(kind)
    rows = cell.record(5)
    blanked = np.where((rows.frame == "2")[:, None], np.nan, rows.joints_deg)
    assert model.hand_eye.robot.chain is not None
    for joints_deg in (rows.joints_deg, blanked, None):
        assert_projects_as_the_fit_does(model, rows.replace(joints_deg=joints_deg))


@pytest.mark.parametrize("name", ["stereo", "fisheye", "depth", "pose", "lone"])
@given(offset_mm=st.tuples(*[st.floats(-380, 380)] * 3))
def test_locate_undoes_project(name, offset_mm):
    _, model = fitted(name)
    point_mm = model.region_mm.mean(axis=0) + np.multiply(offset_mm, [0.5, 0.8, 0.8])
    point_mm[2] = min(point_mm[2], 500) if name == "lone" else point_mm[2]
    level = {"z_mm": point_mm[2]} if name == "lone" else {}
    found = rig.locate(model, rig.project(model, point_mm).pixels, **level)
    np.testing.assert_allclose(found.position_mm, point_mm, atol=0.03)


@pytest.mark.parametrize("name", ["stereo", "depth", "pose"])
def test_a_far_rows_error_is_that_of_the_covariance_and_of_sampled_cameras(name):
    """With nothing else uncertain, and far enough that no correction is left."""
    model, random = fitted(name)[1], np.random.default_rng(0)
    fit, point_mm = model.hand_eye, np.array([[100.0, 50, -450]])
    found = rig.locate(model, rig.project(model, point_mm).pixels)
    jacobian = np.concatenate([fit.per_mm(each, point_mm) for each in fit.sensors], axis=1)[0]
    noise = np.concatenate([sensor.noise(fit.noises)[:3] for sensor in fit.sensors.values()])
    gains, errors_mm = mm_per_reading(jacobian, noise), []
    exact = np.hstack([fit.bare_readings(each, point_mm)[0] for each in fit.sensors])
    belief = fit.belief
    for step in random.multivariate_normal(
        np.zeros(len(belief.covariance)), belief.covariance, 400
    ):
        values = {
            key: value.stepped(step[at]) if hasattr(value, "stepped") else value + step[at]
            for (key, value), at in zip(fit.values.items(), belief.columns.values(), strict=True)
        }
        other = fit.moved(values, {})
        read = np.hstack([other.bare_readings(each, point_mm)[0] for each in fit.sensors])
        errors_mm.append(gains @ (random.normal(read, noise) - exact))
    _, share, beyond_mm2 = fit.robot.terms.faded(point_mm)
    size = fit.correction_sizes.twist[:, 3:].sum(axis=1)
    robot_mm2 = (size[0] * (1 - share) ** 2 + size[1] * beyond_mm2) / 3 + fit.tool_variance_mm2(
        False
    )
    total = np.cov(np.transpose(errors_mm)) + robot_mm2 * np.eye(3)
    assert found.expected_mm[0] == pytest.approx(mean_length(total), rel=0.12)


@pytest.mark.parametrize("name", ["stereo", "depth", "pose", "light"])
def test_the_rows_errors_average_the_models_and_do_not_jump_at_the_edge_of_its_region(name):
    cell, model = fitted(name)
    rows = cell.record(cell.poses(40))
    expected_mm = np.nanmean(rig.locate(model, rows.readings).expected_mm)
    assert expected_mm == pytest.approx(model.expected_with_tool_mm, rel=0.1)
    line_mm = model.region_mm.mean(axis=0) - np.outer(np.arange(0, 600, 2), [0, 0, 1])
    along_mm = rig.locate(model, rig.project(model, line_mm).pixels).expected_mm
    assert np.abs(np.diff(np.log(along_mm))).max() < 0.1
    assert along_mm[-1] > 1.5 * along_mm[0]


@pytest.mark.parametrize("kind", ["stereo", "level", "wrist level"])
def test_a_row_gets_the_same_answer_alone_in_a_batch_and_among_threads(kind):
    cell, model = with_links(kind)
    parts = cell.parts(37, height_mm=200)
    for seen in parts.pixels.values():
        seen[5], seen[6] = np.nan, seen[6] + 1e5

    def located(rows):
        robot = {k: v if k == "z_mm" else v[rows] for k, v in parts.seen.items()}
        return rig.locate(model, {n: seen[rows] for n, seen in parts.pixels.items()}, **robot)

    whole, many = located(slice(None)), np.resize(np.arange(37), 40_000)
    assert whole.status.tolist()[4:8] == ["ok", "missing", "no_solution", "ok"]
    for rows in (many, many[:12].reshape(3, 4), *range(37)):
        found = located(rows)
        np.testing.assert_array_equal(found.status, whole.status[rows])
        np.testing.assert_allclose(found.position_mm, whole.position_mm[rows], atol=1e-4)
        np.testing.assert_allclose(found.expected_mm, whole.expected_mm[rows], rtol=1e-5)
    assert located(many).verdict.checked == whole.verdict.checked * 1081 + 3 * (kind == "stereo")
    assert located(slice(0)).position_mm.shape == (0, 3)


@pytest.mark.parametrize("kind", ["stereo", "level", "wrist depth", "wrist level"])
def test_a_short_job_in_plain_python_gives_what_the_machine_code_does(kind):
    cell, model = with_links(kind)
    parts, poses = cell.parts(19, height_mm=200), cell.record(1)
    for seen in parts.pixels.values():
        seen[5], seen[6], seen[7, 0] = np.nan, seen[6] + 1e5, np.inf

    def answers():
        found, seen = rig.locate(model, parts.pixels, **parts.seen), rig.project(model, poses)
        return found.code, found.position_mm, found.expected_mm, seen.code, *seen.pixels.values()

    compiled = answers()
    with short_job():
        interpreted = answers()
    for one, other in zip(compiled, interpreted, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-7)


def test_a_wrist_cameras_errors_are_tabled_over_its_frustum_and_near_the_exact_ones():
    cell, model = with_links("wrist depth")
    rows, exact = cell.record(10), model.amended()
    robot = {
        "flange": np.hstack([rows.position_mm, rows.orientation]),
        "joints_deg": rows.joints_deg,
    }
    Mount.of(exact, on_wrist=True).packed.mount["tabled_readings"] = 0
    tabled_mm, exact_mm = (rig.locate(m, rows.pixels, **robot).expected_mm for m in (model, exact))
    assert np.mean(tabled_mm != exact_mm) > 0.5
    np.testing.assert_allclose(tabled_mm, exact_mm, rtol=0.1)


def test_one_flange_pose_serves_many_rows_and_a_blank_one_is_missing():
    cell, model = fitted("wrist depth")
    flanges = cell.poses(1)
    pixels, true_mm = cell.record(flanges).pixels, apply(cell.room, cell.points_mm)
    found = rig.locate(model, pixels, flange=seven(flanges)[0])
    assert np.nanmean(np.linalg.norm(found.position_mm - true_mm, axis=1)) < 3
    each = rig.locate(model, pixels, flange=seven(flanges).repeat(len(true_mm), axis=0))
    np.testing.assert_array_equal(found.position_mm, each.position_mm)
    assert set(rig.locate(model, pixels, flange=np.full(7, np.nan)).status) == {"missing"}
    with pytest.raises(InputError, match="batches do not match"):
        rig.locate(model, pixels, flange=seven(flanges).repeat(2, axis=0))


def test_a_row_of_a_mixed_rig_is_the_fixed_cameras_if_they_saw_it():
    cell, model = fitted("mixed depth")
    flanges = pose((0, 90, 0), CENTRE_MM)[None]
    pixels = {name: np.array(seen[[17, 17]]) for name, seen in cell.record(flanges).pixels.items()}
    pixels["left"][1] = pixels["right"][1] = np.nan
    found = rig.locate(model, pixels, flange=seven(flanges)[0])
    true_mm = [cell.stated_mm(flanges)[17], apply(cell.room, cell.points_mm)[17]]
    np.testing.assert_allclose(found.position_mm, true_mm, atol=4)


def test_a_depth_of_zero_is_none_and_a_point_behind_a_camera_has_no_answer():
    _, model = fitted("depth")
    assert rig.locate(model, {"cam": [640, 360, 0]}).status == "missing"
    found = rig.locate(model, {"cam": [640, 360]}, z_mm=5000)
    assert found.status == "no_solution" and np.isnan(found.position_mm).all()
    seen = rig.project(model, [[3000, -300, 700], [700, np.nan, 0]])
    assert seen.status.tolist() == ["no_solution", "missing"]
    assert np.isnan(seen.pixels["cam"]).all()


@pytest.mark.parametrize(
    ("name", "in_mm"), [("depth", [640, 360, 1100]), ("pose", [10, 20, 1100, 0, 0, 0, 1])]
)
@pytest.mark.parametrize("factor", [10, 1000])
def test_a_distance_in_another_unit_has_no_answer(name, in_mm, factor):
    _, model = fitted(name)
    too_small = np.array(in_mm, float)
    too_small[2 if name == "depth" else slice(3)] /= factor
    found = rig.locate(model, {model.camera_names[0]: [in_mm, too_small]})
    assert found.status.tolist() == ["ok", "no_solution"]


def test_a_level_is_one_number_of_any_type():
    _, model = fitted("lone")
    at = partial(rig.locate, model, {model.camera_names[0]: [640, 360]})
    for level in (400, np.float32(400), np.array(400.0), np.array([400])):
        np.testing.assert_array_equal(at(z_mm=level).position_mm, at(z_mm=400.0).position_mm)
    for level in (np.nan, np.array([400, 410]), "high"):
        with pytest.raises(InputError, match="z_mm"):
            at(z_mm=level)


def test_coupled_joints_do_as_well_as_plain_ones_and_are_stored(tmp_path):
    cell = PickingCell("depth", STOCK_URDF_MM, seed=22)
    fitted_to, tested = cell.record(20), cell.record(10)

    def coupled(rows):
        return rows.replace(
            joints_deg=rows.joints_deg + np.outer(rows.joints_deg[:, 1], np.eye(6)[2])
        )

    save(rig.fit(coupled(fitted_to)).model, tmp_path / "model.npz")
    model = load(tmp_path / "model.npz")
    assert_projects_as_the_fit_does(model, coupled(tested))
    plain = rig.project(rig.fit(fitted_to).model, tested).pixels["cam"]
    np.testing.assert_allclose(rig.project(model, coupled(tested)).pixels["cam"], plain, atol=0.02)


def test_another_number_of_joints_than_was_learned_is_refused():
    cell, model = with_links("depth")
    rows = cell.record(3)
    with pytest.raises(InputError, match="arm of 6 joints, but the rows have 5"):
        rig.project(model, rows.replace(joints_deg=rows.joints_deg[:, :5]))


def test_a_point_beyond_a_lenss_reach_is_not_folded_back_into_the_image():
    bench = Rig({"deep": camera_at(0, k1=-0.3)}, noise_px=0.05, depth=True)
    model = rig.fit(
        bench.record(grid_mm((4, 4, 4))), lenses={"deep": bench.cameras["deep"].lens}
    ).model
    camera = model.rig_model.cameras["deep"]
    aside_mm = camera.pose.inverse().apply(np.array([1700.0, 0, 1000]))
    assert 0 < bench.cameras["deep"].project(aside_mm)[0] < 1024
    assert widest_radius(bench.cameras["deep"].lens) == pytest.approx((3 * 0.3) ** -0.5, rel=0.03)
    assert rig.project(model, aside_mm).status == "no_solution"


def test_a_plane_is_kept_unless_another_level_is_given_and_then_the_error_says_so():
    bench = Rig({"top": camera_at(0, distance_mm=30, height_mm=900)}, noise_px=0.2)
    model = rig.fit(bench.record(grid_mm((4, 4, 1)))).model
    on_plane_mm = CENTRE_MM + (scattered_mm(30) - CENTRE_MM) * [1, 1, 0]
    found = rig.locate(model, bench.record(on_plane_mm, 1).pixels)
    np.testing.assert_allclose(found.position_mm, on_plane_mm, atol=1.5)
    assert set(found.status) == {"ok"}
    # Seen from straight above, one plane does not tell the focal length from the distance.
    raised_mm = on_plane_mm + np.array([0, 0, 150])
    found = rig.locate(model, bench.record(raised_mm, 1).pixels, z_mm=raised_mm[0, 2])
    misses_mm = np.linalg.norm(found.position_mm - raised_mm, axis=1)
    assert np.allclose(found.position_mm[:, 2], raised_mm[:, 2])
    assert misses_mm.mean() < 2.5 * found.expected_mm.mean()
    assert np.mean(found.status == "uncertain") > 0.5
    assert 0.3 < model.cameras["top"].lens.fx_px / bench.cameras["top"].lens.fx_px < 3
    with pytest.raises(InputError, match="how far away 'top' stands only to"):
        rig.point_cloud(model, "top", np.full((2, 2), 900))


@pytest.mark.parametrize("mirrored", [False, True])
def test_a_mirrored_view_of_one_plane_holds_on_that_plane_alone(mirrored):
    bench = Rig({"cam": camera_at(20)}, noise_px=0.05)

    def seen(points_mm):
        pixels = bench.record(points_mm).pixels["cam"]
        return {"cam": [1024, 0] + pixels * [-1, 1] if mirrored else pixels}

    plane_mm = grid_mm((6, 6, 1))
    model = rig.fit(rig.Recording(plane_mm, seen(plane_mm))).model
    assert set(rig.locate(model, seen(plane_mm)).status) == {"ok"}
    lower_mm = plane_mm - [0, 0, 10]
    found = rig.locate(model, seen(lower_mm), z_mm=lower_mm[0, 2])
    assert set(found.status) == {"uncertain" if mirrored else "ok"}
    assert (
        np.linalg.norm(found.position_mm - lower_mm, axis=1).mean() < 2 * found.expected_mm.mean()
    )
    if mirrored:
        with pytest.raises(InputError, match="its image is mirrored"):
            rig.point_cloud(model, "cam", np.full((2, 2), 900))


@pytest.mark.parametrize("name", ["depth", "lone", "wrist depth"])
def test_a_point_cloud_lies_where_opencv_and_the_true_camera_put_it(name):
    cell, model = fitted(name)
    camera, flanges = next(iter(model.cameras)), cell.poses(1)
    cam2base = flanges[0] @ cell.wrist[camera] if cell.wrist else cell.fixed[camera]
    z_mm = np.add.outer(np.linspace(0, 60, 450), np.linspace(0, 90, 800)) + (
        600 if cell.wrist else 1000
    )
    read_mm = (1.01 * z_mm - 4 if "depth" in name else z_mm).round().astype(np.uint16)
    read_mm[3, 5] = 0
    robot = {"flange": seven(flanges)[0]} if cell.wrist else {}
    cloud_mm = rig.point_cloud(model, camera, read_mm, **robot)
    assert cloud_mm.shape == (450, 800, 3) and np.isnan(cloud_mm[3, 5]).all()
    v, u = np.mgrid[250:450:20, 500:800:20]
    uv = np.stack([u, v], axis=-1).reshape(-1, 1, 2).astype(float)
    ideal = cv2.undistortPoints(uv, MATRIX, DISTORTION)[:, 0]
    true_mm = apply(
        cam2base, np.column_stack([ideal, np.ones(len(ideal))]) * z_mm[v, u].reshape(-1, 1)
    )
    assert np.linalg.norm(cloud_mm[v, u].reshape(-1, 3) - true_mm, axis=1).mean() < (
        3 if "depth" in name else 10
    )
    if "depth" in name:
        found = rig.locate(model, {camera: np.stack([u, v, read_mm[v, u]], axis=-1)}, **robot)
        np.testing.assert_allclose(cloud_mm[v, u], found.position_mm, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("depth", ("can", np.ones((2, 2))), "mean 'cam'"),
        ("depth", ("cam", np.ones((2, 2, 3))), r"\(height, width\)"),
        ("wrist", ("hand", np.ones((2, 2))), "need the flange's pose"),
        ("depth", ("cam", [[0, np.inf], [np.nan, 1.2]]), "No depth exceeds 1.2 mm.*not in metres"),
    ],
)
def test_a_point_cloud_names_what_is_wrong(name, arguments, cause):
    with pytest.raises(InputError, match=cause):
        rig.point_cloud(fitted(name)[1], *arguments)


def test_a_bare_psom_says_that_it_has_no_camera_model():
    model = rig.fit(Rig().record(grid_mm()), "direct").model
    for job in (
        partial(rig.point_cloud, model, "left", np.ones((2, 2))),
        partial(rig.locate, model, {"left": [0, 0, 900, 0, 0, 0, 1]}),
    ):
        with pytest.raises(InputError, match="no camera model"):
            job()


def objects_in_a_camera(name):
    """Poses (n, 4, 4) in the base, the same in the exported camera's frame, and the flange's."""
    if name == "regularised":
        cell, model = None, rig.fit(Rig(noise_px=0.1).record(grid_mm())).model
    else:
        cell, model = fitted(name)
    camera, flange = next(iter(model.rig_model.sensors)), np.eye(4)
    places_mm = scattered_mm(9) if not (cell and cell.wrist) else apply(cell.room, board_mm(3, 3))
    objects = np.array(
        [pose(turn, at) for turn, at in zip(scattered_mm(9, 1), places_mm, strict=True)]
    )
    exported = model.cameras[camera].pose if model.cameras else model.hand_eye.mount2cam(camera)
    mount2cam = pose(shift_mm=exported.translation_mm)
    mount2cam[:3, :3], robot = exported.rotation, {}
    if cell and cell.wrist:
        flange = cell.poses(1)[0]
        robot = {"flange": seven(flange[None])[0]}
    return model, camera, objects, seven(mount2cam @ np.linalg.inv(flange) @ objects), robot


@pytest.mark.parametrize("name", ["stereo", "depth", "pose", "wrist", "wrist pose", "regularised"])
def test_an_objects_pose_goes_from_the_camera_to_the_base(name):
    model, camera, objects, in_camera, robot = objects_in_a_camera(name)
    in_camera[4, 3 * ("pose" not in name) :] = np.nan  # A tracker may give a position alone.
    found = rig.locate(model, {camera: in_camera}, **robot)
    assert found.status[4] == "missing" and np.isnan(found.orientation[4]).all()
    kept = np.arange(9) != 4
    # They differ by the robot's error, of which this cell has a millimetre.
    np.testing.assert_allclose(found.position_mm[kept], objects[kept, :3, 3], atol=2.5)
    turned = (
        Rotation.from_quat(found.orientation[kept])
        * Rotation.from_matrix(objects[kept, :3, :3]).inv()
    )
    assert np.degrees(turned.magnitude()).max() < 0.1
    one = rig.locate(model, {camera: in_camera[0]}, **robot)
    np.testing.assert_allclose(
        flange_of([*one.position_mm, *one.orientation])[0], objects[0], atol=2.5
    )


def test_an_object_found_through_the_exported_lens_shares_its_error_of_focal_length():
    cell, model = fitted("lone")
    ((name, camera),), points_mm, zero = model.cameras.items(), board_mm(6, 4), np.zeros(3)
    places_mm, poses = scattered_mm(30), []
    for place_mm in places_mm:
        local_mm = apply(np.linalg.inv(cell.fixed[name]), points_mm + place_mm)
        pixels = cv2.projectPoints(local_mm, zero, zero, MATRIX, DISTORTION)[0]
        _, turn, shift = cv2.solvePnP(points_mm, pixels, camera.lens.matrix, camera.lens.distortion)
        poses.append([*shift.ravel(), *Rotation.from_rotvec(turn.ravel()).as_quat()])
    found = rig.locate(model, {name: poses})
    assert set(found.status) == {"ok"}
    assert found.expected_mm.mean() < 2 * model.expected_with_tool_mm


def test_a_file_may_hold_an_objects_pose_in_some_rows_and_pixels_in_others(tmp_path):
    model, _, objects, in_camera, _ = objects_in_a_camera("depth")
    seen = rig.project(model, objects[1, :3, 3]).pixels["cam"]
    header = "cam_x_mm,cam_y_mm,cam_z_mm,cam_qx,cam_qy,cam_qz,cam_qw"
    poses, pixels = ",".join(map(str, in_camera[0])), ",".join(map(str, seen))
    texts = (
        f"{header}\n{poses}\n",
        f"{header},cam_u,cam_v,cam_depth_mm\n{poses},,,\n,,,,,,,{pixels}\n",
    )
    for text in texts:
        (tmp_path / "rows.csv").write_text(text)
        rig.locate_file(model, tmp_path / "rows.csv", out := io.StringIO())
        assert out.getvalue().startswith(
            "x_mm,y_mm,z_mm,qx,qy,qz,qw,residual_px,status,expected_mm\n"
        )
        table = np.genfromtxt(out.getvalue().splitlines()[1:], delimiter=",", ndmin=2)
        np.testing.assert_allclose(flange_of(table[0, :7])[0], objects[0], atol=2.5)
    np.testing.assert_allclose(table[1, :3], objects[1, :3, 3], atol=0.02)
    assert np.isnan(table[1, 3:7]).all()
