import numpy as np
import photographed_arms as arms
import pytest
from photographed_arms import LENS, Tripod, joints_alone, matrix, poses, some_joints

from psom import load, rig, save
from psom.errors import InputError
from psom.rig.findings import Code, RefusalError

JOINTS = some_joints(5)


@pytest.fixture(scope="module")
def images():
    return Tripod().photographs(JOINTS)


def fitted(rows, images, robot):
    return rig.fit(rows, images={"cam": images}, robot=robot, lenses={"cam": LENS})


def test_two_cameras_are_found_and_locate_within_their_expected_error(robot, images, tmp_path):
    tripods = {"cam": Tripod(), "side": Tripod(20)}
    taken = {"cam": images, "side": tripods["side"].photographs(JOINTS)}
    result = rig.fit(
        joints_alone(JOINTS), images=taken, robot=robot, lenses=dict.fromkeys(taken, LENS)
    )
    save(result.model, tmp_path / "rig.npz")
    model = load(tmp_path / "rig.npz")
    found = rig.locate(model, {n: each.pixels(arms.WORKSPACE_MM) for n, each in tripods.items()})
    real_mm = np.linalg.norm(found.position_mm - arms.WORKSPACE_MM, axis=1).mean()
    assert not result.doubts and set(found.status) == {"ok"}
    assert real_mm < min(2.0, model.expected_mm) and model.expected_mm < 5
    np.testing.assert_array_equal(model.arm.arm.vertices_mm, result.model.arm.arm.vertices_mm)


@pytest.mark.parametrize("base", [matrix([0, 0, np.pi]), matrix([0.3, 0, 1], [500, -200, 30])])
def test_the_base_frame_is_that_of_the_flange_poses(robot, images, base):
    result = fitted(poses(JOINTS, base, tool=matrix([0, 0.5, 0], [0, 20, 130])), images, robot)
    assert not result.doubts and Tripod().miss_px(result.model, base=base) < 1


def test_a_hidden_image_is_set_aside_and_a_hidden_last_one_is_a_doubt(robot, images):
    cover = np.full_like(images[0], 90)
    result = fitted(poses(JOINTS), [images[0], cover, *images[2:]], robot)
    assert not result.doubts and Tripod().miss_px(result.model) < 1
    assert [note.code for note in result.notes] == [Code.OUTLIERS] and "image 1" in result.notes[0]
    late = Tripod(shift_mm=(90, 0, 60)).photograph(JOINTS[-1])
    assert Code.MOVED_LATE in [
        each.code for each in fitted(poses(JOINTS), [*images[:-1], late], robot).doubts
    ]


def test_a_camera_that_turns_among_its_images_is_given_as_it_stood_last(robot):
    tripods = [Tripod(turn_deg=(0.1 * step, 0.15 * step, 0)) for step in range(len(JOINTS))]
    result = fitted(poses(JOINTS), list(map(Tripod.photograph, tripods, JOINTS)), robot)
    assert tripods[-1].miss_px(result.model) < 1 and result.drift_deg["cam"] == pytest.approx(
        0.72, abs=0.05
    )
    assert [doubt.code for doubt in result.doubts] == [Code.DRIFT]


def test_wrong_zeros_of_the_joints_are_named_and_counted(robot, images):
    recorded_deg = JOINTS - [0, 1.0, -1.5, 0, 0, 0]
    result = fitted(joints_alone(recorded_deg), images, robot)
    (note,) = (note for note in result.notes if note.code == Code.JOINTS)
    assert "+1.0° at joint 2" in note and "-1.5° at joint 3" in note
    sent_mm, real_mm = (
        poses(some_joints(50, 1) + zeros).position_mm for zeros in (0, JOINTS[0] - recorded_deg[0])
    )
    miss_px = np.linalg.norm(
        rig.project(result.model, sent_mm).pixels["cam"] - Tripod().pixels(real_mm), axis=1
    )
    assert miss_px.mean() * 1450 / LENS.fx_px < result.model.expected_mm


@pytest.mark.parametrize(
    ("written_deg", "cause"),
    [
        (np.radians(JOINTS), "in radians"),
        (JOINTS[:, [2, 1, 0, 3, 4, 5]], "joints 1 and 3 are swapped"),
        (JOINTS * [-1, 1, 1, 1, 1, 1], "sign of joint 1"),
        (JOINTS * [1, 1, -1, 1, 1, 1], "sign of joint 3"),
    ],
)
@pytest.mark.parametrize("has_flange", [True, False])
def test_misread_joints_are_named(robot, images, written_deg, cause, has_flange):
    rows = (
        poses(JOINTS).replace(joints_deg=written_deg) if has_flange else joints_alone(written_deg)
    )
    with pytest.raises(RefusalError, match=cause):
        fitted(rows, images, robot)


def test_a_joint_that_is_far_off_is_a_doubt(robot, images):
    result = fitted(joints_alone(JOINTS + np.array([0, 0, 10, 0, 0, 0])), images, robot)
    assert any("only up to joint 3" in doubt for doubt in result.doubts)


def test_frames_out_of_step_are_named(robot, images):
    with pytest.raises(RefusalError, match="one row later") as refusal:
        fitted(poses(np.vstack([some_joints(1, 7), JOINTS[:-1]])), images, robot)
    assert refusal.value.code == Code.OUT_OF_STEP


def test_another_robots_urdf_is_refused(images, tmp_path):
    (other := tmp_path / "longer.urdf").write_text(arms.urdf(scale=1.5))
    with pytest.raises(RefusalError, match="another robot's URDF"):
        fitted(poses(JOINTS), images, other)
    with pytest.raises(RefusalError, match="5 joints"):
        fitted(joints_alone(JOINTS[:, :5]), images, other)


def test_a_list_of_file_names_is_refused_as_no_images(robot):
    with pytest.raises(InputError, match="An image is rows by columns"):
        fitted(joints_alone(JOINTS), [f"{number}.png" for number in range(5)], robot)


def test_images_without_an_arm_or_without_motion_give_no_camera(robot, images):
    for taken, rows in (
        ([np.full_like(images[0], 90)] * 3, JOINTS[:3]),
        (images[:1] * 3, JOINTS[[0, 0, 0]]),
    ):
        with pytest.raises(RefusalError) as refusal:
            fitted(poses(rows), taken, robot)
        assert refusal.value.code in (Code.ARM_NOT_FOUND, Code.TOO_FEW_POSES)


def test_what_is_missing_is_asked_for(robot, images):
    rows, taken = poses(JOINTS), {"cam": images}
    for arguments, cause in (
        ({"images": taken, "robot": robot}, "--lens cam=FILE"),
        ({"images": taken, "lenses": {"cam": LENS}}, "--robot"),
        ({"images": {"cam": images[:4]}, "robot": robot, "lenses": {"cam": LENS}}, "4 images"),
        ({"images": taken, "robot": robot, "lenses": {"cam": LENS._replace(cx_px=960)}}, "size"),
    ):
        with pytest.raises(InputError, match=cause):
            rig.fit(rows, **arguments)
