"""The mistakes that a recording of a light is refused for, on every rig of flange poses."""

import numpy as np
import pytest
from board_rigs import DISTORTION, MATRIX, RIGS, miss_mm

from psom import InputError, rig

POSES = 20
WITH_CAMERAS = "stereo", "lone", "depth", "wrist", "light", "tag"


def recorded(name):
    cell = RIGS[name](seed=41)
    return cell, cell.record(cell.poses(POSES))


def with_last_camera(rows, change):
    """`change` takes and gives its readings as (frames, points, size)."""
    name, read = [*rows.readings.items()][-1]
    changed = {name: change(read.reshape(POSES, -1, read.shape[1]).copy()).reshape(read.shape)}
    if rows.target_poses:
        return rows.replace(target_poses=changed)
    return rows.replace(pixels=rows.pixels | changed)


def swapped(read):
    read[..., :2] = read[..., [1, 0]]
    return read


def upwards(read):
    read[..., 1] = 720 - read[..., 1]
    return read


def frozen_from(frame):
    return lambda read: read[np.minimum(np.arange(POSES), frame - 1)]


@pytest.mark.parametrize("name", WITH_CAMERAS)
@pytest.mark.parametrize(
    ("change", "cause"),
    [(swapped, "is mirrored"), (upwards, "is mirrored"), (frozen_from(10), "may be frozen")],
)
def test_a_mistake_in_one_cameras_columns_is_named(name, change, cause):
    cell, rows = recorded(name)
    with pytest.raises(InputError, match=f"{rows.cameras[-1]!r}.*{cause}"):
        rig.fit(with_last_camera(rows, change), wrist=list(cell.wrist))


@pytest.mark.parametrize("name", [*WITH_CAMERAS, "pose"])
@pytest.mark.parametrize(
    ("misread", "cause"),
    [
        (np.diag([1, 1, 0.1]), "z is in centimetres"),
        (np.diag([1, -1, 1]), "y is reversed"),
        (np.eye(3)[[1, 0, 2]], "x and y are swapped"),
    ],
)
def test_a_mistake_in_the_axes_is_named(name, misread, cause):
    cell, rows = recorded(name)
    with pytest.raises(InputError, match=cause):
        rig.fit(rows.replace(position_mm=rows.position_mm @ misread), wrist=list(cell.wrist))


@pytest.mark.parametrize("name", ["lone", "wrist", "wrist pose"])
@pytest.mark.parametrize("shorter", [3, 10])
def test_a_short_axis_in_centimetres_is_not_learned_as_the_robots_error(name, shorter):
    cell = RIGS[name](seed=41)
    flanges = cell.poses(POSES)
    flanges[:, 2, 3] = 400 + (flanges[:, 2, 3] - 400) / shorter
    rows = cell.record(flanges)
    with pytest.raises(InputError, match="z is in centimetres"):
        rig.fit(rows.replace(position_mm=rows.position_mm * [1, 1, 0.1]), wrist=list(cell.wrist))


def test_an_axis_whose_scale_is_no_units_gets_a_note():
    _, rows = recorded("pose")
    notes = rig.fit(rows.replace(position_mm=rows.position_mm * [1, 0.8, 1])).notes
    assert [each for each in notes if "Check the scale of each axis" in each]
    assert not [each for each in rig.fit(rows).notes if "Check the scale" in each]


def test_a_lights_positions_in_metres_are_doubted():
    _, rows = recorded("light")
    (doubt,) = rig.fit(rows.replace(position_mm=rows.position_mm / 1000)).doubts
    assert "x_m, y_m and z_m" in doubt


@pytest.mark.parametrize("name", ["stereo", "light", "tag"])
def test_copied_columns_are_refused_by_fit_and_adapt(name):
    _, rows = recorded(name)
    copied = rows.replace(pixels=dict.fromkeys(rows.pixels, rows.pixels["left"]))
    with pytest.raises(InputError, match="'left' and 'right' hold the same pixels"):
        rig.fit(copied)
    with pytest.raises(InputError, match="hold the same pixels"):
        rig.adapt(rig.fit(rows).model, copied)


def test_depths_in_metres_are_refused():
    _, rows = recorded("depth")
    with pytest.raises(InputError, match=r"depth of camera 'cam' changes by 0\.001"):
        rig.fit(with_last_camera(rows, lambda read: read / [1, 1, 1000]))


@pytest.mark.parametrize("name", [*WITH_CAMERAS, "pose"])
def test_a_few_frozen_views_are_set_aside_and_cost_little(name):
    cell, rows = recorded(name)
    fit = rig.fit(with_last_camera(rows, frozen_from(17)), wrist=list(cell.wrist))
    frozen = [each.line for each in fit.set_aside if each.reason == "the image is frozen"]
    assert frozen == rows.lines[17 * len(cell.points_mm) :].tolist()
    assert fit.doubts == () and miss_mm(fit.model, cell) < 2 * fit.model.expected_mm < 3


@pytest.mark.parametrize("name", ["stereo", "light"])
def test_a_wrong_given_lens_is_not_taken_for_a_mirror(name):
    cell, rows = recorded(name)
    lens = rig.Lens(*MATRIX[[0, 1, 0, 1], [0, 1, 2, 2]] * [1.5, 1.5, 1, 1], *DISTORTION)
    fit = rig.fit(rows, lenses={"right": lens})
    assert miss_mm(fit.model, cell) < 2 * fit.model.expected_mm


def test_a_given_lens_with_which_nothing_fits_is_named():
    _, rows = recorded("lone")
    with pytest.raises(InputError, match="not with the given lens"):
        rig.fit(rows, lenses={"cam": rig.Lens(*MATRIX[[0, 1, 0, 1], [0, 1, 2, 2]] / 3)})
