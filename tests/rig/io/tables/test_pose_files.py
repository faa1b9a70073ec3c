"""Every form of a list of poses gives the poses that SciPy wrote it from."""

import json

import cv2
import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation

from psom import InputError, rig
from psom.rig import TableOptions
from psom.rig.io.tables.writing import write_table

TURNS = Rotation.random(12, rng=1)
XYZ_M = np.random.default_rng(1).uniform(-0.7, 0.7, (12, 3)).round(6)
MATRICES = np.tile(np.eye(4), (12, 1, 1))
MATRICES[:, :3, :3], MATRICES[:, :3, 3] = TURNS.as_matrix(), XYZ_M
IN_M = {"length_unit": "m"}
IN_DEGREES = IN_M | {"angle_unit": "deg"}


def read(path, **options):
    return rig.read_recording(path, TableOptions(**options), {})


def assert_are_the_poses(rows):
    np.testing.assert_allclose(rows.position_mm, 1000 * XYZ_M, atol=1e-3)
    assert (Rotation.from_quat(rows.orientation) * TURNS.inv()).magnitude().max() < 1e-6


def lines(rows, separator=" "):
    return "".join(separator.join(f"{x:.9f}" for x in np.ravel(row)) + "\n" for row in rows)


def named(keys, values):
    return dict(zip(keys, values.tolist(), strict=True))


def euler(order):
    return TURNS.as_euler(order, degrees=True)


LISTS = {
    "16": lines(MATRICES, ","),
    "12": lines(MATRICES[:, :3], "\t"),
    "by columns": lines(MATRICES.mT, ", "),
    "decimal commas": lines(MATRICES, ";").replace(".", ","),
    "titled": "Poses of run 3\n\n# flange in base\n" + lines(MATRICES) + "\n",
    "stacked": "\n".join(lines(matrix) for matrix in MATRICES),
    "stacked without the last row": lines(MATRICES[:, :3].reshape(-1, 4)),
    "printed": str(MATRICES),
}


@pytest.mark.parametrize("form", LISTS)
def test_lists_without_a_header(tmp_path, form):
    (tmp_path / "poses.txt").write_text(LISTS[form], "utf-8-sig")
    assert_are_the_poses(read(tmp_path / "poses.txt", **IN_M))


def as_visp(matrix, xyz, turn):
    return yaml.dump({"rows": 6, "cols": 1, "data": np.c_[[*xyz, *turn.as_rotvec()]].tolist()})


def as_ros(matrix, xyz, turn):
    pose = {"position": named("xyz", xyz), "orientation": named("xyzw", turn.as_quat())}
    return yaml.dump({"header": {"frame_id": "base"}, "pose": pose}) + "---\n"


def as_opencv(matrix, xyz, turn):
    storage = cv2.FileStorage(".xml", cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    storage.write("R", turn.as_matrix())
    storage.write("t", xyz)
    return storage.releaseAndGetString()


@pytest.mark.parametrize(
    ("suffix", "text_of", "options"),
    [
        ("txt", lambda matrix, *_: lines(matrix), IN_M),
        (
            "csv",
            lambda _, xyz, turn: "x,y,z,qx,qy,qz,qw\n" + lines([[*xyz, *turn.as_quat()]], ","),
            IN_M,
        ),
        ("json", lambda matrix, *_: json.dumps({"frame": "base", "T": matrix.tolist()}), IN_M),
        (
            "json",
            lambda _, xyz, turn: json.dumps({"position": [*xyz], "q": [*turn.as_quat()]}),
            IN_M | {"columns": {"q": "qx,qy,qz,qw"}},
        ),
        ("yaml", as_visp, {}),
        ("txt", as_ros, IN_M),
        ("xml", as_opencv, IN_M),
    ],
)
def test_a_folder_with_a_file_for_each_frame(tmp_path, suffix, text_of, options):
    for number, pose in enumerate(zip(MATRICES, XYZ_M, TURNS, strict=True), start=1):
        (tmp_path / f"ur5_pose_{number}.{suffix}").write_text(text_of(*pose))
    (tmp_path / "camera.xml").write_text("<root/>")
    assert_are_the_poses(rows := read(tmp_path, **options))
    assert rows.frame.tolist() == [str(number) for number in range(1, 13)]


def test_one_series_of_a_folder_is_chosen_by_a_pattern(tmp_path):
    for number, matrix in enumerate(MATRICES):
        np.save(tmp_path / f"flange_{1700000000 + number}.5.npy", matrix)
        np.save(tmp_path / f"tag_{number}.npy", np.eye(4))
    with pytest.raises(InputError, match=r"several series .*flange_\*.npy'"):
        read(tmp_path, **IN_M)
    assert_are_the_poses(rows := read(tmp_path / "flange_*.npy", **IN_M))
    assert rows.time_s.tolist() == [1700000000.5 + number for number in range(12)]


def test_all_poses_in_one_document(tmp_path):
    np.save(tmp_path / "a.npy", MATRICES)
    np.savez(tmp_path / "a.npz", poses=MATRICES.reshape(12, 16))
    (tmp_path / "a.json").write_text(json.dumps({"poses": MATRICES.tolist()}))
    for path in tmp_path.iterdir():
        assert_are_the_poses(read(path, **IN_M))


@pytest.mark.parametrize(
    ("rotation", "header", "values"),
    [
        ("KUKA", "A,B,C", euler("ZYX")),
        ("kuka", None, euler("ZYX")),
        ("xyz", "A,B,C", euler("ZYX")),
        ("fanuc", "W,P,R", euler("xyz")),
        ("yaskawa", "Rx,Ry,Rz", euler("xyz")),
        ("mitsubishi", "A,B,C", euler("xyz")),
        ("mitsubishi", None, euler("xyz")),
        ("kawasaki", "O,A,T", euler("ZYZ")),
        ("doosan", "A,B,C", euler("ZYZ")),
        ("ZYZ", "A,B,C", euler("ZYZ")),
        ("abb", "q1,q2,q3,q4", TURNS.as_quat(scalar_first=True)),
        ("abb", "EZ,EY,EX", euler("ZYX")),
        ("ur", "Rx,Ry,Rz", TURNS.as_rotvec(degrees=True)),
    ],
)
def test_each_makers_angles(tmp_path, rotation, header, values):
    text = f"X,Y,Z,{header}\n" * bool(header) + lines(np.hstack([XYZ_M, values]), ",")
    (tmp_path / "poses.csv").write_text(text)
    assert_are_the_poses(read(tmp_path / "poses.csv", rotation=rotation, **IN_DEGREES))


@pytest.mark.parametrize(
    "parts",
    [
        ("pose.position", "pose.orientation"),
        ("field.transform.translation", "field.transform.rotation"),
    ],
)
def test_the_columns_of_a_ros_message(tmp_path, parts):
    names = [
        f"{part}.{axis}" for part, axes in zip(parts, ("xyz", "xyzw"), strict=True) for axis in axes
    ]
    (tmp_path / "a.csv").write_text(
        ",".join(names) + "\n" + lines(np.c_[XYZ_M, TURNS.as_quat()], ",")
    )
    assert_are_the_poses(read(tmp_path / "a.csv", **IN_M))


@pytest.mark.parametrize(
    ("files", "options", "cause"),
    [
        ({"a.txt": LISTS["16"]}, {}, r"a.txt: its x has no unit. Give --length-unit"),
        ({"a.txt": "1 2 3 4 5 6\n1 2 3 4 5 7"}, IN_DEGREES, "line 2, .* Give --rotation"),
        ({"a.txt": "1 2 3 0 0 0 1"}, IN_M, "7 numbers .* x,y,z,qx,qy,qz,qw"),
        ({"a.txt": "1 2 3 4 5 6\n\n1 2 3 4 5"}, IN_M, "line 3 has 5 numbers"),
        ({"a.txt": "1,2,3,4,5,6\n1,2,oops,4,5,6"}, IN_M, "line 2, .* not a number"),
        ({"a.txt": "1 (2.5) 3 4 5 6"}, IN_M, "line 1, .* not a number"),
        ({"a.txt": "a1 a2 a3 a4 a5 a6\n1 2 3 4 5 6"}, IN_M, "no column x_mm"),
        ({"a.txt": lines(MATRICES[0, :2])}, IN_M, "whole matrices"),
        ({"a.txt": lines(2 * MATRICES)}, IN_M, "line 1: the matrix does not end in"),
        ({"1.txt": lines(np.eye(4)), "2.txt": lines(2 * np.eye(3, 4))}, IN_M, "2.txt, .* no rot"),
        ({"1.txt": lines(np.eye(4)), "2.txt": ""}, IN_M, "2.txt"),
        ({"1.txt": lines(np.eye(4)), "01.txt": lines(np.eye(4))}, IN_M, "order .* unclear"),
        ({"1.json": '{"x": 1, "y": 2, "z": 3, "q": [0, 0, 0, 1]}'}, IN_M, "'q=qx,qy,qz,qw'"),
        ({"1.yaml": as_visp(0, XYZ_M[0], TURNS[0])}, {"length_unit": "mm"}, "contradicts"),
        ({"1.yaml": as_visp(0, XYZ_M[0], TURNS[0])}, {"rotation": "xyz"}, "has --rotation rotvec"),
        ({"a.yaml": "- effector_wrt_world: [1, 2]"}, {}, "pose 1, effector_wrt_world has 2"),
        ({"1.png": ""}, {}, "holds no pose files"),
    ],
)
def test_refusals_name_the_cause(tmp_path, files, options, cause):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        read(tmp_path / name if name.startswith("a") else tmp_path, **options)


@pytest.mark.parametrize("name", ["a_bare6.txt", "a_rows16.txt", "a_matrices", "a_yaml"])
def test_other_programs_poses_pair_with_the_pixels(samples, name):
    options = TableOptions(length_unit="m", angle_unit="rad", rotation="xyz")
    folder = samples / "pose-files"
    rows = rig.read_recording(folder / "a_pixels.csv", options, poses=folder / name)
    true = rig.read_recording(samples / "sample-files/a_as_table.csv")[rows.frame.astype(int)]
    np.testing.assert_allclose(rows.position_mm, true.position_mm, atol=1e-3)
    np.testing.assert_allclose(abs((rows.orientation * true.orientation).sum(axis=1)), 1, atol=1e-9)


@pytest.mark.parametrize(("name", "options"), [("a_moveit.yaml", {}), ("a_pairs.yml", IN_M)])
def test_samples_of_other_calibration_programs(samples, name, options):
    rows = rig.read_recording(samples / "sample-files" / name, TableOptions(**options))
    true = rig.read_recording(samples / "sample-files/a_as_table.csv")
    for found, given in (
        (np.c_[rows.position_mm, rows.orientation], np.c_[true.position_mm, true.orientation]),
        (rows.target_poses["cam"], true.target_poses["cam"]),
    ):
        np.testing.assert_allclose(found[:, :3], given[:, :3], atol=1e-3)
        np.testing.assert_allclose(abs((found[:, 3:] * given[:, 3:]).sum(axis=1)), 1, atol=1e-9)


def test_opencvs_pairs_do_not_fix_their_unit(samples):
    with pytest.raises(InputError, match="Give --length-unit"):
        rig.read_recording(samples / "sample-files/a_pairs.yml")


@pytest.fixture(scope="module")
def detected(samples):
    folder = samples / "euler-through-detect"
    options = TableOptions(rotation="XYZ")
    return rig.detect(
        [folder / "a"],
        ["cam"],
        board="chessboard:7x4:25",
        poses=folder / "a_poses.csv",
        options=options,
    )


def test_a_wrong_rotation_is_named_after_detect(detected, tmp_path):
    write_table(detected.columns(), path := tmp_path / "recording.csv")
    with pytest.raises(InputError, match="--rotation xyz"):
        rig.fit(rig.read_recording(path), wrist=["cam"])
    with pytest.raises(InputError, match="Run `detect` again with --rotation xyz"):
        rig.read_recording(path, TableOptions(rotation="xyz"))
    assert len(rig.read_recording(path, TableOptions(rotation="XYZ"))) == 12 * 28


@pytest.mark.parametrize(
    ("order", "given", "advice"),
    [("ZYZ", "kuka", "ZYZ"), ("xyz", "kuka", "mitsubishi"), ("ZYX", "doosan", "xyz")],
)
def test_the_advice_for_another_makers_a_b_c_works(samples, tmp_path, order, given, advice):
    true = rig.read_recording(samples / "sample-files/a_as_table.csv")
    angles_deg = Rotation.from_quat(true.orientation).as_euler(order, degrees=True)
    text = "X,Y,Z,A,B,C\n" + lines(np.c_[true.position_mm / 1000, angles_deg], ",")
    (tmp_path / "poses.csv").write_text(text)

    def rows(rotation):
        options = TableOptions(rotation=rotation, **IN_DEGREES)
        pixels = samples / "pose-files/a_pixels.csv"
        return rig.read_recording(pixels, options, poses=tmp_path / "poses.csv")

    with pytest.raises(InputError, match=f"--rotation {advice}"):
        rig.fit(rows(given), wrist=["cam"])
    found = rows(advice)
    cosines = (found.orientation * true.orientation[found.frame.astype(int)]).sum(axis=1)
    np.testing.assert_allclose(abs(cosines), 1, atol=1e-9)
