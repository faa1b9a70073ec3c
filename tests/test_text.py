import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from psom import text
from psom.errors import InputError
from psom.text import open_text, plain_text, read_text, spreadsheet_text

SAMPLE = "# Küche, 20 °C – 5 µm €\nfocal_px = 720\n"


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_every_saved_form_reads_the_same(tmp_path, encoding, line_end):
    path = tmp_path / "cell.toml"
    path.write_bytes(SAMPLE.replace("\n", line_end).encode(encoding))
    assert read_text(path) == SAMPLE


def test_an_empty_file_is_empty_text(tmp_path):
    (tmp_path / "empty").touch()
    assert read_text(tmp_path / "empty") == ""


def test_a_workbook_is_refused(tmp_path):
    (tmp_path / "a.xlsx").write_bytes(b"PK\x03\x04\x14\0\0\0" + bytes(range(256)))
    with pytest.raises(InputError, match=r"a\.xlsx is not a text file"):
        read_text(tmp_path / "a.xlsx")


def test_a_pipe_may_send_its_header_first():
    reading, writing = os.pipe()
    os.write(writing, b"setup,x_mm\n")
    with open_text(f"/dev/fd/{reading}") as stream:
        os.write(writing, "Küche,1\n".encode("cp1252"))
        os.close(writing)
        assert stream.read() == "setup,x_mm\nKüche,1\n"
    os.close(reading)


def test_windows_letters_may_come_late(tmp_path):
    (tmp_path / "long").write_bytes(b"1,2\n" * 300_000 + "ä\nö\nü\n".encode("cp1252"))
    with open_text(tmp_path / "long") as stream:
        assert set(stream) == {"1,2\n", "ä\n", "ö\n", "ü\n"}


def test_text_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_TEXT_CHARACTERS", 10)
    (tmp_path / "long").write_text("x = 1\n" * 2)
    with pytest.raises(InputError, match="limit of 10 "):
        read_text(tmp_path / "long")


@pytest.mark.parametrize("label", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "#1"])
def test_formulas_become_text(label):
    assert spreadsheet_text(label) == "'" + label


@pytest.mark.parametrize("label", ["left", "-45", "+1.5", "a=b", "'tis", ""])
def test_harmless_labels_are_left_alone(label):
    assert spreadsheet_text(label) == label


@given(st.text("'=+-@#1.a ", max_size=5))
def test_plain_text_undoes_spreadsheet_text(label):
    assert plain_text(spreadsheet_text(label)) == label
