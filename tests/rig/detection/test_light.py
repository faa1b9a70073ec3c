import io

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from psom.errors import InputError
from psom.rig.detection import bright_spots
from psom.rig.detection.light import find_light
from psom.rig.detection.sighting import Sighting

ROWS, COLUMNS = np.mgrid[:240, :320]


def glow(u, v, sigma=2.0, peak=200.0):
    return peak * np.exp(-((COLUMNS - u) ** 2 + (ROWS - v) ** 2) / (2 * sigma**2))


def disc(u, v, radius, peak=200.0):
    return peak * np.clip(radius + 0.5 - np.hypot(COLUMNS - u, ROWS - v), 0, 1)


def photo(scene, random, noise=3.0):
    return (scene + random.normal(0, noise, scene.shape)).round().clip(0, 255).astype(np.uint8)


def jpeg(image, quality=70):
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def clutter(random):
    scene = np.full(ROWS.shape, 30.0)
    for row, column, height, width in random.integers([0, 0, 8, 8], [220, 300, 90, 90], (12, 4)):
        scene[row : row + height, column : column + width] = random.uniform(15, 100)
    return ndimage.gaussian_filter(scene, 1)


def hot(image, random, value=255):
    image[random.integers(0, 240, 8), random.integers(0, 320, 8)] = value
    return image


def lamps():
    scene = np.full(ROWS.shape, 25.0)
    scene[:55, 250:] = 255  # a window
    scene[222:228, 30:200] = 255  # a tube
    return scene


# Each gives an image with its light at (u, v), and the tolerance of the mean error in px.
PICTURES = {
    "tiny": (lambda u, v, r: photo(10 + glow(u, v, 0.7, 230), r, 1), 0.1),
    "small disc": (lambda u, v, r: photo(20 + disc(u, v, 2), r), 0.06),
    "large disc": (lambda u, v, r: photo(20 + disc(u, v, 18), r), 0.03),
    "saturated": (lambda u, v, r: photo(20 + glow(u, v, 4, 3000), r), 0.03),
    "dim and noisy": (lambda u, v, r: photo(60 + glow(u, v, 3, 70), r, 8), 0.3),
    "slope": (lambda u, v, r: photo(10 + COLUMNS * 0.6 + glow(u, v, 2, 70), r), 0.15),
    "vignette": (lambda u, v, r: photo(glow(160, 120, 110, 140) + glow(u, v, 2, 110), r), 0.1),
    "clutter": (lambda u, v, r: photo(clutter(r) + glow(u, v, 2.5, 500), r), 0.1),
    "lamps": (lambda u, v, r: photo(lamps() + glow(u, v, 2.5, 400), r), 0.05),
    "hot pixels": (lambda u, v, r: hot(photo(20 + glow(u, v, 2, 70), r, 2), r), 0.1),
    "streak": (
        lambda u, v, r: photo(20 + sum(glow(u + d, v, 3, 25) for d in range(-7, 8)), r),
        0.1,
    ),
    "reflection": (lambda u, v, r: photo(20 + glow(u, v) + glow(u + 30, v, 2, 60), r), 0.06),
    "jpeg": (lambda u, v, r: jpeg(photo(40 + glow(u, v, 2.5), r)), 0.1),
    "red jpeg": (
        lambda u, v, r: jpeg(photo(70 + glow(u, v, 3, 180)[..., None] * [1, -0.3, -0.3], r)),
        0.25,
    ),
    "blue": (lambda u, v, r: photo(50 + glow(u, v)[..., None] * [0, 0, 1], r), 0.06),
    "12 bits in 16": (
        lambda u, v, r: hot(r.poisson(300 + glow(u, v, 2, 2500)).astype(np.uint16), r, 65535),
        0.05,
    ),
    "floats": (lambda u, v, r: glow(u, v, 2, 0.8) + r.normal(0.1, 0.005, ROWS.shape), 0.03),
}


def ball(u, v, colour, wall, gloss=0.0, ambient=0.3, radius=16):
    """A sphere that is lit from the upper left."""
    x, y = (COLUMNS - u) / radius, (ROWS - v) / radius
    normals = np.dstack([x, y, np.sqrt(np.clip(1 - x * x - y * y, 0, 1))])
    shade = ambient + (1 - ambient) * np.clip(normals @ [-0.48, -0.6, 0.64], 0, 1)
    shine = gloss * np.clip(normals @ [-0.265, -0.331, 0.906], 0, 1) ** 80
    cover = disc(u, v, radius, 1)[..., None]
    return cover * (shade[..., None] * colour + shine[..., None]) + (1 - cover) * wall


def stalk(u, v):
    return 45 + 25 * ((abs(COLUMNS - u) < 4) & (v < ROWS))


def tinted(u, v, wall, change):
    return wall + glow(u, v, 3, 1)[..., None] * change


def stamped(image, rows):
    image[:rows, :12] = [40, 250, 251, 7, 180, 180, 180, 0, 90, 255, 255, 30]
    return image


def laser(u, v, random):
    speckle = ndimage.gaussian_filter(random.normal(0, 4, ROWS.shape), 1) ** 2
    halo = glow(u + 3, v, 14, 500) * (0.5 + speckle / 2)
    return glow(u, v, 4, 1000)[..., None] + halo[..., None] * [0, 1, 0]


PICTURES |= {
    "a counter": (lambda u, v, r: stamped(photo(5 + glow(u, v, 3, 110), r, 1), 1), 0.05),
    "a counter of two rows": (lambda u, v, r: stamped(photo(5 + glow(u, v), r, 1), 2), 0.05),
    "speckled halo": (lambda u, v, r: photo(10 + laser(u, v, r), r), 0.05),
    "red on green": (lambda u, v, r: photo(tinted(u, v, [60, 235, 90], [160, 0, 0]), r), 0.15),
    "red on white": (lambda u, v, r: jpeg(photo(tinted(u, v, 245, [10, -170, -170]), r)), 0.25),
    "shaded ball": (lambda u, v, r: photo(ball(u, v, [245, 110, 20], 55), r), 0.1),
    "white ball": (lambda u, v, r: photo(ball(u, v, [240] * 3, 20), r), 0.3),
    "glossy ball": (lambda u, v, r: jpeg(photo(ball(u, v, [30, 60, 170], 120, 250), r)), 0.25),
    "ball on a stalk": (
        lambda u, v, r: photo(ball(u, v, [20, 230, 50], stalk(u, v)[..., None], 250, 0.2), r),
        0.25,
    ),
    "dark ball": (lambda u, v, r: photo(ball(u, v, [40] * 3, 200), r)[..., 0], 0.1),
}


@pytest.mark.parametrize("name", PICTURES)
def test_the_centre_is_found_to_a_fraction_of_a_pixel(name):
    picture, tolerance_px = PICTURES[name]
    random = np.random.default_rng(0)
    truth = random.uniform([40, 70], [230, 190], (20, 2))
    found = [find_light(picture(u, v, random)) for u, v in truth]
    assert [each.sighting.text for each in found] == ["ok"] * 20
    errors_px = np.hypot(*(np.array(found)[:, 1:3] - truth).T)
    assert errors_px.mean() < tolerance_px
    assert errors_px.max() < 4 * tolerance_px


BLANKS = {
    "black": (lambda r: np.zeros((50, 60), np.uint8), Sighting.NO_LIGHT),
    "white": (lambda r: np.full((50, 60, 3), 255, np.uint8), Sighting.NO_LIGHT),
    "noise": (lambda r: photo(ROWS * 0 + 60.0, r, 15), Sighting.NO_LIGHT),
    "dark noise": (lambda r: photo(ROWS * 0 - 2.0, r, 6), Sighting.NO_LIGHT),
    "slope": (lambda r: photo(10 + COLUMNS * 0.5 + ROWS * 0.3, r), Sighting.NO_LIGHT),
    "vignette": (lambda r: photo(glow(160, 120, 80, 200), r), Sighting.NO_LIGHT),
    "jpeg": (lambda r: jpeg(photo(30 + COLUMNS * 0.2, r), 30), Sighting.NO_LIGHT),
    "hot pixels": (lambda r: hot(photo(ROWS * 0 + 20.0, r, 2), r), Sighting.NO_LIGHT),
    "lamps": (lambda r: photo(lamps(), r), Sighting.NO_LIGHT),
    "two": (lambda r: photo(20 + glow(80, 90) + glow(200, 99, 2, 140), r), Sighting.SEVERAL_LIGHTS),
    "two sizes": (
        lambda r: photo(20 + disc(80, 90, 9) + glow(200, 99, 1.2), r),
        Sighting.SEVERAL_LIGHTS,
    ),
    "two close": (lambda r: photo(20 + glow(80, 90) + glow(87, 90), r), Sighting.SEVERAL_LIGHTS),
    "two touching": (
        lambda r: photo(20 + np.maximum(disc(80, 90, 6), disc(88, 97, 6)), r),
        Sighting.SEVERAL_LIGHTS,
    ),
    "left edge": (lambda r: photo(20 + glow(1.5, 90), r), Sighting.CLIPPED),
    "bottom edge": (lambda r: photo(20 + disc(100, 234, 7), r), Sighting.CLIPPED),
    "sliver": (lambda r: photo(20 + disc(100, -8, 10), r), Sighting.CLIPPED),
    "corner": (lambda r: photo(20 + glow(319, 0, 3), r), Sighting.CLIPPED),
    "highlight": (lambda r: photo(ball(90, 90, [40] * 3, 160, 250), r), Sighting.UNCLEAR),
    "red and white": (
        lambda r: photo(tinted(80, 90, 20, [200, 0, 0]) + glow(200, 99)[..., None], r),
        Sighting.SEVERAL_LIGHTS,
    ),
    "half": (lambda r: photo(20 + disc(90, 90, 12) * (COLUMNS < 91), r), Sighting.PARTLY_HIDDEN),
}


@pytest.mark.parametrize("name", BLANKS)
def test_a_blank_comes_with_its_reason(name):
    picture, reason = BLANKS[name]
    random = np.random.default_rng(0)
    for _ in range(4):
        found = find_light(picture(random))
        assert found.sighting == reason
        assert np.isnan([found.u_px, found.v_px]).all()


def test_scenery_alone_is_rarely_taken_for_a_light():
    random = np.random.default_rng(0)
    found = [find_light(photo(clutter(random), random)).sighting for _ in range(100)]
    assert found.count(Sighting.SEEN) <= 2


def test_the_first_pixel_is_zero_and_u_runs_along_rows():
    image = np.zeros((40, 60), np.uint8)
    image[10:13, 30:34] = 255
    assert find_light(image)[:3] == (Sighting.SEEN, pytest.approx(31.5), pytest.approx(11))


@pytest.mark.parametrize("image", [np.zeros(9), np.zeros((9, 9, 5)), np.full((9, 9), np.nan)])
def test_what_is_no_image_is_refused(image):
    with pytest.raises(InputError, match="image"):
        find_light(image)


def test_a_ball_that_is_half_in_the_dark_is_placed_rightly_or_not_at_all():
    found = find_light(photo(ball(96.3, 71.6, [240] * 3, 0, ambient=0), np.random.default_rng(0)))
    assert not np.hypot(found.u_px - 96.3, found.v_px - 71.6) > 1


@pytest.mark.parametrize(("target", "expected"), [("ball", (90, 90)), ("light", (85.8, 84.7))])
def test_the_user_settles_whether_a_highlight_is_the_target(target, expected):
    image = photo(ball(90, 90, [40] * 3, 160, 250), np.random.default_rng(0))
    np.testing.assert_allclose(find_light(image, look_for=target)[1:3], expected, atol=0.3)


@pytest.mark.parametrize("name", ["tiny", "large disc", "hot pixels", "a counter", "red on green"])
def test_pooling_a_large_image_loses_nothing(name, monkeypatch):
    monkeypatch.setattr(bright_spots, "_MOST_PIXELS", ROWS.size // 8)
    picture, tolerance_px = PICTURES[name]
    found = find_light(picture(140.3, 191.6, np.random.default_rng(0)))
    np.testing.assert_allclose(found[1:3], (140.3, 191.6), atol=3 * tolerance_px)
