"""The room as a witness, in rendered rooms and in photographs."""

import numpy as np
import pytest

cv2 = pytest.importorskip("cv2")

from rendered_rooms import FURNISHED, WALL, WORKSPACE_MM, Room, rotation  # noqa: E402

from psom import InputError  # noqa: E402
from psom.rig.detection.room import BARE, COVERED, SHIFTED, UNSETTLED, RoomWitness  # noqa: E402
from psom.rig.io.lens_files import read_lens  # noqa: E402


@pytest.fixture(scope="module")
def room():
    return Room(seed=5)


def witness_of(room, lens=None, **scene):
    return RoomWitness(room.photo(room.render(**scene)), lens or room.lens, WORKSPACE_MM)


def arm(right_mm):
    """A quarter of the image, in the workspace."""
    return [(2, 1200, (right_mm - 200, right_mm + 200), (-300, 500))]


@pytest.mark.parametrize("turn_deg", [(0.1, 0, 0), (0, 0, 1), (2, -3, 4), (1, 10, 0)])
def test_a_turn_is_noticed_and_corrected(room, turn_deg):
    view = witness_of(room, things=arm(0)).update(room.photo(room.render(turn_deg, things=arm(90))))
    assert (view.moved, view.doubt) == (True, None)
    assert room.error_px(view.turn, turn_deg) < 0.05


def test_a_turn_is_corrected_through_a_lens_that_is_a_little_wrong(room):
    fx, fy, cx, cy, k1 = room.lens[:5]
    lens = room.lens._replace(fx_px=fx * 1.02, fy_px=fy * 1.02, cx_px=cx + 8, k1=k1 + 0.03)
    view = witness_of(room, lens).update(room.photo(room.render((1, 2, 0))))
    centre = lens.pixels((view.turn @ [*lens.ideal(np.array([cx, cy])), 1])[:2] / view.turn[2, 2])
    true = rotation((1, 2, 0))[:, 2]
    assert view.doubt is None
    assert np.linalg.norm(centre - room.lens.pixels(true[:2] / true[2])) < 0.5


@pytest.mark.parametrize("planes", [FURNISHED, WALL])
@pytest.mark.parametrize("shift_mm", [(20, 0, 0), (0, 15, 0), (0, 0, 30), (200, 0, 50)])
def test_a_shift_is_not_taken_for_a_turn(planes, shift_mm):
    room = Room(planes, seed=6)
    witness = witness_of(room)
    for _ in range(2):
        view = witness.update(room.photo(room.render((1, 1, 0), shift_mm)))
        assert (view.moved, view.doubt) == (True, SHIFTED)
    assert witness.update(room.photo(room.render()))[2:] == (False, None)


def test_a_creeping_shift_adds_up(room):
    witness = witness_of(room)
    views = [witness.update(room.photo(room.render(shift_mm=(x, 0, 0)))) for x in range(16)]
    assert views[1].doubt is None
    assert views[-1].doubt == SHIFTED


def test_a_long_lens_on_a_wall_cannot_tell_a_turn_from_a_shift():
    room = Room(WALL, focal=2.5, k1=0)
    witness = witness_of(room)
    assert witness.update(room.photo(room.render()))[2:] == (False, None)
    assert witness.update(room.photo(room.render((0, 0.3, 0))))[2:] == (True, UNSETTLED)


def test_the_arm_people_and_light_are_no_move(room):
    witness = witness_of(room, things=arm(0))
    v, u = np.mgrid[:360, :640]
    for step, right_mm in enumerate([0.3, 0.7, 1.2, 2, 4, 10, 30, 200]):
        person = (2, 2000, (300 * step - 1400, 300 * step - 900), (-700, 900))
        image = room.render(things=[*arm(right_mm), person])
        shadow = 1 - 0.5 / (1 + np.exp((u + v - 120 * step) / 15))
        light = (0.4 + 0.12 * step) * shadow
        view = witness.update(room.photo(255 * (image / 255) ** (0.8 + step / 15) * light))
        assert (view.moved, view.doubt) == (False, None)
        assert room.error_px(view.turn) < 0.1


def test_a_knock_under_cover_is_found_when_the_cover_goes(room):
    witness = witness_of(room)
    for cover in (np.zeros((360, 640)), room.render(things=[(2, 300, (-400, 400), (-300, 300))])):
        assert witness.update(room.photo(cover))[2:] == (False, COVERED)
    view = witness.update(room.photo(room.render((3, 2, 0))))
    assert view.doubt is None
    assert room.error_px(view.turn, (3, 2, 0)) < 0.05


@pytest.mark.parametrize("noise", [0, 2, 8])
def test_a_bare_wall_is_no_witness_even_with_an_arm_before_it(room, noise):
    image = np.full((360, 640), 120.0)
    for _ in range(2):
        photo = room.photo(image, noise)
        assert RoomWitness(photo, room.lens, WORKSPACE_MM).update(photo)[2:] == (False, BARE)
        image[100:, 250:400] = room.render()[100:, 250:400]


def test_large_colour_images_work_and_another_size_is_refused(room):
    def large(turn_deg):
        return cv2.resize(room.photo(room.render(turn_deg)), None, fx=4, fy=4)[..., None].repeat(
            3, 2
        )

    fx, fy, cx, cy = np.multiply(room.lens[:4], 4)
    lens = room.lens._replace(fx_px=fx, fy_px=fy, cx_px=cx + 1.5, cy_px=cy + 1.5)
    witness = RoomWitness(large((0, 0, 0)), lens, WORKSPACE_MM)
    assert room.error_px(witness.update(large((1, 2, 0))).turn, (1, 2, 0)) < 0.05
    with pytest.raises(
        InputError, match="640 x 360 pixels, but the camera's first had 2560 x 1440"
    ):
        witness.update(room.photo(room.render()))


def test_photographs_alone_follow_a_creeping_camera(measured_data):
    folder = measured_data / "ur3e"
    lens = read_lens(folder / "cam3.yaml")
    images = [cv2.imread(str(path), 0) for path in sorted((folder / "cam3").glob("*.jpg"))]
    witness = RoomWitness(images[0], lens, 1400)
    views = [witness.update(image) for image in images]
    assert [view.doubt for view in views] == [None] * 40
    assert views[-1].moved
    assert np.degrees(np.linalg.norm(cv2.Rodrigues(views[-1].turn)[0])) == pytest.approx(
        0.63, abs=0.07
    )


def test_the_covariance_covers_shifts_that_pass_for_turns(room):
    for shift_mm in [(2, 0, 0), (0, 3, 0), (-3, 2, 2)]:
        view = witness_of(room).update(room.photo(room.render((1, 1, 0), shift_mm)))
        sd_px = room.lens.fx_px * np.sqrt(view.covariance.trace())
        assert sd_px / 4 < room.error_px(view.turn, (1, 1, 0), shift_mm) < 2.5 * sd_px


@pytest.mark.parametrize(("frames", "doubt"), [(1, None), (3, SHIFTED)])
def test_a_lasting_shift_stands_when_its_parallax_is_no_longer_seen(room, frames, doubt):
    witness, scene = witness_of(room), room.render((1, 1, 0), (20, 0, 0))
    for _ in range(frames):
        view = witness.update(room.photo(scene))
        assert view.doubt == SHIFTED
    only_turned = room.render(np.degrees(cv2.Rodrigues(view.turn)[0][:, 0]))
    assert witness.update(room.photo(only_turned)).doubt == doubt
    assert witness.update(room.photo(room.render())).doubt is None
