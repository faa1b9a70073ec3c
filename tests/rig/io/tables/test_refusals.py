"""A file that is wrong or ambiguous gets a message that says where and why."""

import numpy as np
import pytest

from psom.errors import InputError
from psom.rig.io.tables import cells, recordings
from psom.rig.io.tables.options import TableOptions
from psom.rig.io.tables.recordings import read_recording

HEAD = "x_mm,y_mm,z_mm,left_u,left_v\n"
SEMI = HEAD.replace(",", ";")
STEREO = {"left": 2, "right": 2}


@pytest.fixture
def read(tmp_path):
    def read_saved(text, cameras=None, **options):
        (tmp_path / "bad.csv").write_text(text)
        return read_recording(tmp_path / "bad.csv", TableOptions(**options), cameras)

    return read_saved


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "bad.csv is empty"),
        (HEAD, "no rows"),
        (HEAD + ",,,,\n", "no rows"),
        ("1,2,3,4,5\n", "has no header"),
        ("a,b,c\n1,2,3\n", "line 1: no column x_mm, y_mm, z_mm. The header has: a, b, c."),
        ("x_mm,y_mm,height\n1,2,3\n", "no column z_mm"),
        ("x_mm,y_mm,pos_z\n1,2,3\n", "no column z_mm"),
        ("u,v\n1,2\n", "give it with --poses"),
        ("tip,u,v\n[1 2 3],4,5\n", "--column 'NAME=x_mm,y_mm,z_mm'"),
        ("x,y,z\n1,2,3\n", "column 'x' has no unit"),
        ("x_in,y_in,z_in\n1,2,3\n", "no column x_mm"),
        ("x_m,y_m,z_m,q1\n1,2,3,4\n", "give --angle-unit rad|deg"),
        ("x_m,y_m,z_m,q1_deg,q3_deg\n1,2,3,4,5\n", "no column q2_deg"),
        ("x_m,y_m,z_m,X_mm\n1,2,3,4\n", "columns 1 ('x_m') and 4 ('X_mm')"),
        ("x_m,y_m,z_m,left_u\n1,2,3,4\n", "'left_u' has no left_v"),
        ("x_m,y_m,z_m,position_u,position_v\n1,2,3,4,5\n", "cannot be called 'position'"),
        ("Title\n\n" + HEAD + "1,2,3,4,5\n\n1,2,3,4,5x\n", "line 6, column 'left_v': '5x' is not"),
        (HEAD + "1,2,3,#DIV/0!,5\n", "'#DIV/0!' is not a number"),
        (HEAD + "#REF!,2,3,4,5\n", "'#REF!' is not a number"),
        (HEAD + "1,2,3,inf,5\n", "line 2, column 'left_u': 'inf' is past the limit"),
        (HEAD + "1,,3,4,5\n", "line 2, column 'y_mm': '' is blank"),
        (HEAD + "1,2,3,4\n", "line 2 has 4 fields where the header has 5"),
        (HEAD + "1,5,2,3,4,5\n", "line 2 has 6 fields"),
        (HEAD + "1,2,3,4,5\nTotal\n", "line 3 has 1 field "),
        (HEAD + '1,2,3,4,5\n1,2,3,4,"5\n1,2,3,4,5\n', 'line 3: a " is never closed'),
        (HEAD + '1,2,3,4,5,"a\n1,2,3,4,5,b"\n', 'line 2: a " is never closed'),
        ("x_m y_m z_m u v time\n1 2 3 5 9\n", "Write nan for a blank"),
        (SEMI + "1,5;2;3;4;5\n1;2;3;1.024;5\n", "line 3, column 'left_u': '1.024' has a decimal"),
        (SEMI + "1;2;3;1.02,5;5\n", "'1.02,5' is not a number"),
        (SEMI + "1;2;3;1.024,5;1.024\n", "'1.024' has a decimal point"),
        (SEMI + "1;2;3;980;5\n1;2;3;1.024;5\n", "'1.024' is ambiguous"),
        (HEAD + '1,2,3,980,5\n1,2,3,"1,024",5\n', "line 3, column 'left_u': '1,024' is ambiguous"),
        ("setup," + HEAD + "a,1,2,3,4,5\n,1,2,3,4,5\n", "line 3, column 'setup': '' is blank"),
        ("setup," + HEAD + "a" * 201 + ",1,2,3,4,5\n", "limit of 200 characters"),
        (HEAD + "1,2,3,4,5\n" + "1," * 60_000, "line 3: the limit is 100,000 characters"),
    ],
    ids=lambda value: value[-30:],
)
def test_message(read, text, message):
    with pytest.raises(InputError) as refusal:
        read(text)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"length_unit": "m"}, "'x_mm' contradicts --length-unit m"),
        ({"length_unit": "inch"}, "Unknown length unit 'inch'"),
        ({"pixel_origin": 2}, "0, 0.5 or 1"),
        ({"columns": {"rigth_*": "right_*"}}, "no column matches --column 'rigth_*'"),
        ({"columns": {"left_u": "*_u"}}, "more *"),
    ],
)
def test_wrong_options(read, options, message):
    with pytest.raises(InputError) as refusal:
        read(HEAD + "1,2,3,4,5\n", **options)
    assert message in str(refusal.value)


def test_a_decimal_mark_holds_across_blocks(read, monkeypatch):
    monkeypatch.setattr(cells, "_BLOCK_CHARACTERS", 40)
    with pytest.raises(InputError, match=r"line 12, .* but line 2, column 'x_mm': '1,5'"):
        read(SEMI + "1,5;2;3;4;5\n" * 10 + "1.500;2;3;4;5\n")


def test_a_camera_that_the_file_lacks_is_blank(read):
    pixels = read(HEAD.title() + "1,2,3,4,5\n", STEREO).pixels
    np.testing.assert_array_equal(pixels["left"], [[4, 5]])
    np.testing.assert_array_equal(pixels["right"], [[np.nan, np.nan]])


def test_a_misspelt_camera_is_not_taken_for_a_blank_one(read):
    with pytest.raises(InputError, match="no column right_u, right_v"):
        read("x_m,y_m,z_m,left_u,left_v,rigth_u,rigth_v\n1,2,3,4,5,6,7\n", STEREO)


def test_a_lone_camera_needs_no_name(read):
    assert read("x_m,y_m,z_m,u,v\n1,2,3,4,5\n", {"top": 2}).pixels["top"].tolist() == [[4, 5]]


def test_a_models_camera_is_found_however_its_name_is_spelt(read):
    pixels = read("x_m,y_m,z_m,top cam_u,Top_Cam_v\n1,2,3,4,5\n", {"Top Cam": 2}).pixels
    assert pixels["Top Cam"].tolist() == [[4, 5]]


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(recordings.MAX_RECORDING_BYTES + 1)
    with pytest.raises(InputError, match="the limit for a recording is 1,000,000,000"):
        read_recording(tmp_path / "huge.csv")


def test_too_many_rows_are_refused(read, monkeypatch):
    monkeypatch.setattr(recordings, "MAX_RECORDING_ROWS", 2)
    with pytest.raises(InputError, match="limit of 2 rows"):
        read(HEAD + "1,2,3,4,5\n" * 3)
