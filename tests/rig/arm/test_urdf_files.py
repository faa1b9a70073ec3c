import numpy as np
import photographed_arms as arms
import pytest
import trimesh
from photographed_arms import link2base, some_joints

from psom.errors import InputError
from psom.rig.geometry.arm import thinned
from psom.rig.io.arm_files import corrected_urdf, read_arm


def one_joint(*meshes, more=""):
    visuals = "".join(
        f"<visual><geometry><mesh filename='{m}'/></geometry></visual>" for m in meshes
    )
    return (
        f"<robot name='r'><link name='a'/><link name='b'>{visuals}</link><joint name='j' "
        f"type='continuous'><parent link='a'/><child link='b'/></joint>{more}</robot>"
    )


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    else:
        trimesh.creation.box(content).export(path)
    return path


def size_mm(path):
    return np.ptp(read_arm(path).vertices_mm, axis=0).round(3).tolist()


def test_the_links_move_as_plain_matrices_say(robot):
    joints_deg = some_joints(4)
    poses, wanted = read_arm(robot).link2base(joints_deg), np.array([*map(link2base, joints_deg)])
    np.testing.assert_allclose(poses.rotation, wanted[..., :3, :3], atol=1e-9)
    np.testing.assert_allclose(poses.translation_mm, wanted[..., :3, 3], atol=1e-6)


@pytest.mark.parametrize("name", ["box.stl", "BOX.STL", "box.obj", "box.dae"])
def test_each_kind_of_mesh_has_its_size(tmp_path, name):
    write(tmp_path / name, [0.1, 0.2, 0.3])
    assert size_mm(write(tmp_path / "r.urdf", one_joint(name))) == [100, 200, 300]


def test_a_collada_file_counts_in_its_own_unit(tmp_path):
    text = write(tmp_path / "box.dae", [100, 200, 300]).read_text()
    write(
        tmp_path / "box.dae", text.replace("<up_axis>", '<unit name="mm" meter="0.001"/><up_axis>')
    )
    assert size_mm(write(tmp_path / "r.urdf", one_joint("box.dae"))) == [100, 200, 300]


def test_another_packages_mesh_of_the_same_name_is_never_taken(tmp_path, monkeypatch):
    write(tmp_path / "arm/meshes/base.stl", [0.1, 0.1, 0.1])
    both = one_joint("package://arm/meshes/base.stl", "package://gripper/meshes/base.stl")
    path = write(tmp_path / "arm/urdf/r.urdf", both)
    with pytest.raises(InputError, match=r"package://gripper.*ROS_PACKAGE_PATH"):
        read_arm(path)
    write(tmp_path / "far/away/gripper/meshes/base.stl", [0.1, 0.1, 0.4])
    monkeypatch.setenv("ROS_PACKAGE_PATH", str(tmp_path / "far/away"))
    assert size_mm(path) == [100, 100, 400]


def test_a_package_in_a_renamed_folder_is_known_by_its_manifest(tmp_path):
    write(tmp_path / "arm-main/meshes/base.stl", [0.1, 0.2, 0.3])
    write(tmp_path / "arm-main/package.xml", "<package><name>arm</name></package>")
    path = write(tmp_path / "arm-main/r.urdf", one_joint("package://arm/meshes/base.stl"))
    assert size_mm(path) == [100, 200, 300]
    with pytest.raises(InputError, match="not found"):
        read_arm(write(path, one_joint("package://gripper/meshes/base.stl")))


def test_fingers_are_no_joints_of_the_arm_and_are_not_looked_for(tmp_path):
    write(tmp_path / "box.stl", [0.1, 0.1, 0.1])
    fingers = "".join(
        f"<link name='{n}'><visual><geometry><box size='1 1 1'/></geometry></visual></link>"
        f"<joint name='{n}' type='prismatic'><parent link='b'/><child link='{n}'/></joint>"
        for n in ("left", "right")
    )
    path = write(tmp_path / "r.urdf", one_joint("box.stl", more=fingers))
    assert read_arm(path).joint_count == 1 and size_mm(path) == [100, 100, 100]


def test_what_is_no_arm_is_refused_with_its_cause(tmp_path):
    write(tmp_path / "broken.stl", "solid nothing")
    for text, cause in (
        (one_joint(), "no shapes"),
        (one_joint("broken.stl"), "no mesh that can be read"),
        ("<robot xmlns:xacro='http://ros.org/wiki/xacro'><xacro:arm/></robot>", "xacro FILE"),
    ):
        with pytest.raises(InputError, match=cause):
            read_arm(write(tmp_path / "r.urdf", text))


def test_a_fine_mesh_is_thinned_and_keeps_its_surface():
    ball = trimesh.creation.icosphere(6, radius=60)
    vertices_mm, faces = thinned(np.array(ball.vertices), np.array(ball.faces), 6000)
    assert 2000 < len(faces) <= 6000 < len(ball.faces) / 10
    assert np.abs(np.linalg.norm(vertices_mm[faces].mean(axis=1), axis=1) - 60).max() < 0.2


def test_an_arm_that_learned_nothing_is_written_as_it_was_read(robot, tmp_path):
    text, root = corrected_urdf(read_arm(robot))
    again, joints_deg = read_arm(write(tmp_path / "again.urdf", text)), some_joints(4)
    wanted_mm = arms.poses(joints_deg).position_mm
    np.testing.assert_allclose(again.flange2base(joints_deg).translation_mm, wanted_mm, atol=1e-4)
    assert root == "l0"
