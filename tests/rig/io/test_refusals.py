"""Files that cannot be used, each with the words that name its cause."""

import io

import numpy as np
import pytest
import recorded_bags as bags
from films import film
from PIL import Image
from recorded_bags import camera_info, compressed, raw, transforms, write_bag

from psom import InputError, rig
from psom.rig.detection import video
from psom.rig.io import documents, meshes, urdf
from psom.rig.io.arm_files import read_arm
from psom.rig.io.tables import pose_files, pose_lists

MATRIX = "1 0 0 5 0 1 0 6 0 0 1 7\n"
IN_MM = rig.TableOptions(length_unit="mm")
GREY = np.zeros((6, 8), np.uint8)
POSES = {
    "holds no poses": {"poses.json": "[]"},
    "has no x, unlike the first": {"poses.json": '[{"x": 1, "y": 2}, {"y": 2}]'},
    "holds several poses": {
        "poses.json": '{"pose": [1, 2, 3, 4, 5, 6], "home_pose": [0, 0, 0, 0, 0, 0]}'
    },
    "is not a matrix of finite numbers": {"poses.json": '[[1, 2, "three"]]'},
    "is no pose. A comment starts with #": {"poses.txt": f"{MATRIX}again\n{MATRIX}"},
    "a folder has a file for each pose": {"poses/1.csv": "x_mm,y_mm,z_mm\n1,2,3\n4,5,6\n"},
}
LIMITS = [
    (pose_files, "MAX_POSES", {"poses/1.txt": MATRIX, "poses/2.txt": MATRIX}),
    (pose_files, "MAX_POSES", {"poses.json": '[{"x": 1, "y": 2}, {"x": 3, "y": 4}]'}),
    (pose_lists, "MAX_POSES", {"poses.txt": MATRIX * 9}),
]


def read_poses(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    (folder / "pixels.csv").write_text("u,v\n1,2\n")
    return rig.read_recording(folder / "pixels.csv", IN_MM, poses=folder / name.split("/")[0])


@pytest.mark.parametrize("cause", POSES)
def test_poses_in_a_wrong_form(tmp_path, cause):
    with pytest.raises(InputError, match=cause):
        read_poses(tmp_path, POSES[cause])


@pytest.mark.parametrize(("module", "limit", "texts"), LIMITS)
def test_too_many_poses(tmp_path, monkeypatch, module, limit, texts):
    monkeypatch.setattr(module, limit, 1)
    with pytest.raises(InputError, match="past the limit of 1 poses"):
        read_poses(tmp_path, texts)


def test_other_files_past_their_limits(tmp_path, monkeypatch):
    np.save(tmp_path / "lens.npy", np.eye(3))
    (tmp_path / "link.stl").write_text("solid\nendsolid")
    (tmp_path / "arm.urdf").write_text(bags.URDF)
    film(tmp_path / "cam.avi", np.zeros((2, 48, 64), np.uint8), "mjpeg")
    for module, limit, read, name in (
        (documents, "MAX_ARRAY_NUMBERS", rig.read_lens, "lens.npy"),
        (meshes, "MAX_MESH_BYTES", meshes.read_mesh, "link.stl"),
        (urdf, "MAX_URDF_BYTES", read_arm, "arm.urdf"),
        (video, "MAX_IMAGE_PIXELS", rig.detect, "cam.avi"),
    ):
        monkeypatch.setattr(module, limit, 5)
        with pytest.raises(InputError, match=f"{name} is past the limit of 5 "):
            read(tmp_path / name)


def test_missing_and_damaged_files(tmp_path):
    (tmp_path / "arm.urdf").write_text("<robot><link></robot>")
    (tmp_path / "tips.csv").write_text('tip,u,v\n"[1, 2]",3,4\n')
    with pytest.raises(InputError, match=r"Cannot read .*lens\.yaml: No such file"):
        rig.read_lens(tmp_path / "lens.yaml")
    with pytest.raises(InputError, match=r"arm\.urdf is not valid XML"):
        read_arm(tmp_path / "arm.urdf")
    with pytest.raises(InputError, match=r"line 2, column 'tip'.* is not the 3 numbers"):
        rig.read_recording(tmp_path / "tips.csv", rig.TableOptions({"tip": "x_mm,y_mm,z_mm"}))


def jpeg():
    Image.fromarray(GREY).save(content := io.BytesIO(), "jpeg")
    return content.getvalue()


IMAGES = {
    "is not JPEG, PNG or TIFF": ("/eye/compressed", compressed(1, b"\0\0\0\1", "h264")),
    "content is damaged": ("/eye/compressed", compressed(1, jpeg()[:9], "jpeg")),
    "does not fit its stated size": (
        "/eye/image_raw",
        ("sensor_msgs/msg/Image", raw(1, GREY, "mono8")[1] | {"height": 60}),
    ),
    "floating-point pixels": ("/eye/image_raw", raw(1, GREY.astype(np.float32), "32FC1")),
    "is for 80 x 60 pixels, not 8 x 6": ("/cam/camera_info", camera_info(np.eye(3), (80, 60))),
}


@pytest.mark.parametrize("cause", IMAGES)
def test_a_message_that_cannot_be_used_is_named(tmp_path, cause):
    bag = write_bag(tmp_path / "a.bag", [("/cam/image_raw", raw(1, GREY, "mono8")), IMAGES[cause]])
    assert cause in " ".join(rig.unpack(bag, tmp_path / "run").notes)
    assert [*(tmp_path / "run" / "cam").iterdir()]


@pytest.mark.parametrize(("base", "cause"), [("room", "leads from 'room'"), ("a", "moves 'b'")])
def test_frames_that_give_no_motion(tmp_path, base, cause):
    still = transforms(0, [("a", "b", np.eye(4))])
    moving = [("/tf", transforms(at, [("room", "door", np.eye(4))])) for at in (1, 2)]
    bag = write_bag(tmp_path / "a.bag", [("/tf_static", still), *moving])
    with pytest.raises(InputError, match=cause):
        rig.unpack(bag, tmp_path / "run", robot_frame=base, flange_frame="b")
