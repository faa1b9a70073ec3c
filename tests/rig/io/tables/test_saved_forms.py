"""A file as people save it gives the same recording as the clean one."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

from psom.rig.io.tables import bulk, cells
from psom.rig.io.tables.options import TableOptions
from psom.rig.io.tables.recordings import read_recording
from psom.rig.io.tables.rows import read_rows
from psom.rig.io.tables.table import open_tables

HEADER = "setup,x_mm,y_mm,z_mm,q1_deg,left_u,left_v,right_u,right_v"
ROWS = [
    "Küche,700,-200.5,420,90,512.25,384,1010.125,20",
    "Küche,725.5,0,572,-45,nan,nan,300,21.5",
    "b,750,200,720.25,180,100,200.75,301,22",
]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"
NUMBERS = np.array([[float(cell) for cell in row.split(",")[1:]] for row in ROWS])


def each_line(change):
    return "".join(change(index, line) + "\n" for index, line in enumerate(CLEAN.splitlines()))


def with_header(header):
    return CLEAN.replace(HEADER, header)


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal comma": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal comma": CLEAN.replace(",", "\t").replace(".", ","),
    "spaces": CLEAN.replace(",", " "),
    "aligned": each_line(lambda _, line: "".join(f"{cell:>10}" for cell in line.split(","))),
    "spaces and quotes": CLEAN.replace(",", "  ").replace("Küche", '"Küche"'),
    "savetxt": "# " + CLEAN.replace(",", " "),
    "space after comma": CLEAN.replace(",", ", "),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "quoted decimal comma": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "thousands with commas": CLEAN.replace("1010.125", '"1,010.125"'),
    "thousands with points": CLEAN.replace(",", ";").replace(".", ",").replace("1010", "1.010"),
    "thousands with spaces": CLEAN.replace("1010", "1\u00a0010"),
    "units in words": with_header(
        HEADER.replace("_mm", " (millimetres)").replace("deg", "Degrees").replace("_v", "_v_pixel")
    ),
    "capitals": with_header(HEADER.upper()),
    "title case": with_header(HEADER.title()),
    "words": with_header("Set-up,X (mm),Y [mm],Z mm,Joint 1 (°),left u,left v,right.u,right.v"),
    "title rows": 'Rig 3, "north"; x y z\nExported,2026-01-01\nRate,30\n\n,,,\n' + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "comments": f"# {HEADER}\n" + each_line(lambda _, line: f'{line}\n# a 5" lens, 1, 2'),
    "code fence": f"```csv\n{CLEAN}```\n",
    "empty rows": each_line(lambda _, line: f"{line}\n\n  \n,,,,,,,,\n,,"),
    "index column": each_line(lambda index, line: f"{index or ''},{line}"),
    "extra columns": each_line(lambda index, line: line + (',"a, b",5" x' if index else ",n,m")),
    "note of two lines": each_line(lambda index, line: line + (',"a\nb"' if index else ",note")),
    "note left off": with_header(HEADER + ",note"),
    "two separators in the header": each_line(
        lambda index, line: line.replace(",", ";") + (";1,5" if index else ";time, s")
    ),
    "trailing separators": each_line(lambda _, line: line + ",,"),
    "trailing separators in rows": each_line(lambda index, line: line + ",," * bool(index)),
    "row of units": with_header(
        "setup,x,y,z,q1,left_u,left_v,right_u,right_v\n,mm,mm,mm,deg,px,px,px,px"
    ),
    "merged cells above": with_header("setup,x_mm,y_mm,z_mm,q1_deg,left,,right,\n,,,,,u,v,u,v"),
    "two levels": with_header(
        "run,arm,arm,arm,arm,left,left,right,right\nsetup,x_mm,y_mm,z_mm,q1_deg,u,v,u,v"
    ),
    "two levels and units": with_header(
        ",Robot,,,,left,,right,\nsetup,x,y,z,q1,u,v,u,v\n,mm,mm,mm,deg,px,px,px,px"
    ),
    "two levels and an index": with_header(
        ",x_mm,y_mm,z_mm,q1_deg,left,left,right,right\n,,,,,u,v,u,v\nsetup,,,,,,,,"
    ),
    "joined files": f"{HEADER}\n{ROWS[0]}\n{HEADER}\n{ROWS[1]}\n{ROWS[2]}",
    "typographic minus": CLEAN.replace("-", "\u2212"),
    **{
        f"blank as {blank!r}": CLEAN.replace("nan", blank)
        for blank in ["", " ", "NA", "N/A", "#N/A", "NaN", "None", "null", "-"]
    },
}


def assert_clean(recording):
    assert recording.cameras == ("left", "right")
    assert list(recording.setup) == ["Küche", "Küche", "b"]
    read = np.hstack([recording.position_mm, recording.joints_deg, *recording.pixels.values()])
    np.testing.assert_allclose(read, NUMBERS, atol=1e-9)


@pytest.fixture
def read(tmp_path):
    def read_saved(text, encoding="utf-8", **options):
        (tmp_path / "saved.csv").write_bytes(text.encode(encoding))
        return read_recording(tmp_path / "saved.csv", TableOptions(**options))

    return read_saved


@pytest.mark.parametrize("form", FORMS)
def test_form(read, form):
    assert_clean(read(FORMS[form]))


@pytest.mark.parametrize("form", FORMS)
def test_the_quick_path_changes_nothing(read, form, monkeypatch):
    monkeypatch.setattr(bulk, "LEAST_CELLS", 0)
    monkeypatch.setattr(cells, "_BLOCK_CHARACTERS", FORMS[form].index("Küche") + 1)
    assert_clean(read(FORMS[form]))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_as_windows_saves_it(read, encoding):
    assert_clean(read(FORMS["decimal comma"].replace("\n", "\r\n"), encoding))


@pytest.mark.parametrize("form", [form for form in FORMS if FORMS[form].count("Küche") == 2])
def test_where_blocks_end_changes_nothing(read, form, monkeypatch):
    lines = read(FORMS[form]).lines
    for size in range(FORMS[form].index("Küche"), len(FORMS[form]), 29):
        monkeypatch.setattr(cells, "_BLOCK_CHARACTERS", size)
        assert_clean(recording := read(FORMS[form]))
        assert list(recording.lines) == list(lines)


@pytest.mark.parametrize(
    ("form", "lines"),
    [("title rows", [7, 8, 9]), ("comments", [4, 6, 8]), ("note of two lines", [2, 4, 6])],
)
def test_rows_know_their_lines(read, form, lines):
    assert list(read(FORMS[form]).lines) == lines


def test_units_come_from_the_header_or_the_options(read):
    named = read("x_m,y_cm,z_mm,q1_rad,u,v,depth_m\n1,2,3,3.141592653589793,5,6,0.5\n")
    np.testing.assert_allclose(named.position_mm, [[1000, 20, 3]])
    np.testing.assert_allclose(named.joints_deg, [[180]])
    np.testing.assert_allclose(named.pixels["camera"], [[5, 6, 500]])
    bare = read("x,y,z,j0,u,v,depth_mm\n1,2,3,1,5,6,7\n", length_unit="m", angle_unit="rad")
    np.testing.assert_allclose(bare.position_mm, [[1000, 2000, 3000]])
    np.testing.assert_allclose(bare.joints_deg, [[57.29578]])
    np.testing.assert_allclose(bare.pixels["camera"], [[5, 6, 7]])


def test_joints_are_ordered_by_number(read):
    order = [10, 2, 1, 3, 4, 5, 6, 7, 8, 9]
    text = "x_m,y_m,z_m," + ",".join(f"q{n}_deg" for n in order) + "\n0,0,0," + str(order)[1:-1]
    assert list(read(text).joints_deg[0]) == sorted(order)


def test_joint_columns_left_empty_are_no_joints(read):
    header = "x_m,y_m,z_m,q1_deg,q2_deg,q3_deg\n"
    assert read(header + "0,0,0,1,2,\n").joints_deg.tolist() == [[1, 2]]
    assert read(header + "0,0,0,,,\n").joints_deg is None


def test_a_ros_export_is_mapped(read):
    text = "%time,field.x,field.y,field.z,field.u,field.v\n1699999999123456789,0.7,0,0.4,5,6\n"
    recording = read(text, columns={"field.*": "*"}, length_unit="m")
    np.testing.assert_allclose(recording.position_mm, [[700, 0, 400]])


def test_a_matlab_export_is_mapped(read):
    text = "x_mm,y_mm,z_mm,pt1_cam1_X,pt1_cam1_Y,pt1_cam2_X,pt1_cam2_Y\n1,2,3,1,1,11,21\n"
    rules = {"pt1_cam*_X": "cam*_u", "pt1_cam*_Y": "cam*_v"}
    pixels = read(text, columns=rules, pixel_origin=1).pixels
    assert {name: list(seen[0]) for name, seen in pixels.items()} == {
        "cam1": [0, 0],
        "cam2": [10, 20],
    }


def test_a_column_can_be_dropped(read):
    text = "x_m,y_m,z_m,u0,v0,battery_v\n1,2,3,4,5,24\n"
    assert read(text, columns={"battery_v": ""}).cameras == ("cam0",)


def test_a_depth_of_zero_is_no_reading(read):
    seen = read("x_m,y_m,z_m,top_u,top_v,depth_mm\n1,2,3,0,5,0\n").pixels["top"]
    np.testing.assert_array_equal(seen, [[0, 5, np.nan]])


def test_a_hash_starts_a_label_or_comments_a_row_out(read):
    assert list(read("setup,x_m,y_m,z_m\n#1,1,2,3\n# 2,1,2,3\n").setup) == ["#1"]
    assert list(read("x_m,y_m,z_m\n#1,2,3\n1,2,3\n").lines) == [3]
    assert list(read("u,v,x_m,y_m,z_m\n#N/A,#N/A,1,2,3\n").lines) == [2]


@pytest.mark.parametrize(
    ("file", "rows", "sizes"),
    [
        ("ptv4cam/ptv4cam.csv", 1805, {"cam0": 2, "cam1": 2, "cam2": 2, "cam3": 2}),
        ("ur5/ur5_handeye.csv", 234, {"camera": 3}),
    ],
)
def test_measured_data_reads_with_default_settings(measured_data, file, rows, sizes):
    recording = read_recording(measured_data / file)
    assert len(recording) == rows
    assert {name: seen.shape[1] for name, seen in recording.pixels.items()} == sizes
    expected = np.loadtxt(measured_data / file, delimiter=",", skiprows=1)
    read = np.hstack([recording.position_mm, *recording.pixels.values()])
    np.testing.assert_array_equal(read, expected)


@pytest.mark.parametrize(("separator", "first"), [(",", 1), (" ", 0)])
def test_row_numbers_that_the_header_lacks(read, separator, first):
    lines = [HEADER, *(f"{number},{row}" for number, row in enumerate(ROWS, first))]
    assert_clean(read("\n".join(lines).replace(",", separator)))


@pytest.mark.parametrize(
    "row",
    [
        "a,[200.0 0.5 0.0],(100, 500)",
        'a,"[200.0, 0.5, 0.0]","(100, 500)"',
        "a,[2.0e+02 5.0e-01 0.0e+00],[100 500]",
        "a,200 0.5 0,100;500",
        'a,"array([200. , 0.5, 0. ], dtype=float32)","(np.int64(100), np.int64(500))"',
        'a,"[[200. ]\n [  0.5]\n [  0. ]]",[[100 500]]',
        'a,"(200,0; 0,5; 0)",{100 500}',
    ],
)
def test_a_vector_in_one_cell(read, row):
    rules = {"tip": "x_mm,y_mm,z_mm", "*_px": "*_u,*_v"}
    rows = read(f"setup,tip,top_px\n{row}\nb,[1 2 3],None\nb,[1 2 3],[]\n", columns=rules)
    assert rows.position_mm.tolist() == [[200, 0.5, 0], [1, 2, 3], [1, 2, 3]]
    np.testing.assert_array_equal(rows.pixels["top"], [[100, 500], [np.nan] * 2, [np.nan] * 2])


@pytest.mark.parametrize(
    ("header", "row", "part"),
    [
        ("bodyparts,wrist,wrist,wrist,tip,tip,tip", "7,1,2,0.9,100,500,0.9", "tip"),
        ("bodyparts,tip,tip,tip", "7,100,500,0.9", "tip"),
        ("individuals,a,a,a,b,b,b\nbodyparts" + ",tip" * 6, "7,1,2,0.9,100,500,0.9", "b_tip"),
    ],
)
def test_deeplabcut(tmp_path, header, row, part):
    parts = row.count(",") // 3
    lines = ["scorer" + ",net" * 3 * parts, header, "coords" + ",x,y,likelihood" * parts, row]
    (tmp_path / "track.csv").write_text("\n".join(lines * 2))
    with open_tables(
        TableOptions({f"{part}_x": "u", f"{part}_y": "v"}), tmp_path / "track.csv"
    ) as (table,):
        assert next(read_rows(table)).pixels["camera"].tolist() == [[100, 500]] * 2


def test_a_plane_needs_no_z_column(read, caplog):
    assert read("x_mm,y_mm,u,v,size\n1,2,3,4,5\n").position_mm.tolist() == [[1, 2, 0]]
    assert "no z column" in caplog.text


def test_imagej_counts_from_the_corner(read):
    rules = {"X": "u", "Y": "v"}
    rows = read("x,y,X,Y\n1,2,0.5,10\n", columns=rules, length_unit="mm", pixel_origin=0.5)
    assert rows.pixels["camera"].tolist() == [[0, 9.5]]


def test_a_live_pipe_gives_each_row_as_it_comes():
    reading, writing = os.pipe()
    os.write(writing, b"# log\nu,v\n1,2\n")
    with open_tables(TableOptions(), f"/dev/fd/{reading}", live=True) as (table,):
        rows = read_rows(table)
        assert next(rows).pixels["camera"].tolist() == [[1, 2]]
        os.write(writing, b"\n3,4\n")
        assert next(rows).lines.tolist() == [5]
    os.close(reading)
    os.close(writing)


def test_a_forked_child_reads_and_writes_after_its_parent(tmp_path):
    script = """
import multiprocessing, sys
import numpy as np
from psom import rig

def copy(path):
    rig.write_recording(rows := rig.read_recording(path), path)
    return len(rows)

rig.write_recording(rig.Recording(np.full((40_000, 3), 0.5), {}), "large.csv")
assert copy("large.csv") == 40_000 and "polars" in sys.modules
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(copy, ["large.csv"]).get(60) == 40_000
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
