import csv
import io

import numpy as np
import pytest

from psom.rig.io.tables import bulk
from psom.rig.io.tables.recordings import read_recording, write_recording
from psom.rig.io.tables.writing import whole_output, write_table
from psom.rig.recording import Recording

LABELS = [
    "=1+1",
    "<script>",
    "007",
    "7",
    "1e3",
    "NA",
    "#1",
    "'=x",
    'a "b", c',
    "a\nb",
    "位置",
    "-1",
]


def test_a_recording_survives_a_round_trip(tmp_path):
    draw = np.random.default_rng(0).uniform
    rows = len(LABELS)
    pixels = {"camA": draw(0, 999, (rows, 2)), "=top-1": draw(1, 999, (rows, 3))}
    pixels["camA"][3] = np.nan
    written = Recording(draw(-999, 999, (rows, 3)), pixels, draw(-180, 180, (rows, 7)), LABELS)
    write_recording(written, tmp_path / "out.csv")
    read = read_recording(tmp_path / "out.csv")
    assert list(read.setup) == LABELS
    assert read.cameras == written.cameras
    np.testing.assert_allclose(read.position_mm, written.position_mm, atol=1e-6)
    np.testing.assert_allclose(read.joints_deg, written.joints_deg, atol=1e-6)
    for name in pixels:
        np.testing.assert_allclose(read.pixels[name], pixels[name], atol=1e-6)


def test_cells_are_safe_and_plain():
    stream = io.StringIO()
    columns = {"=name": ["=1+1", "", None], "mm": [1.23456, np.nan, -1e-9], "n": np.arange(3)}
    write_table(columns, stream)
    assert list(csv.reader(io.StringIO(stream.getvalue()))) == [
        ["'=name", "mm", "n"],
        ["'=1+1", "1.2346", "0"],
        ["", "", "1"],
        ["", "0.0", "2"],
    ]


def test_a_failure_leaves_file_and_stream_untouched(tmp_path):
    path, stream = tmp_path / "out.csv", io.StringIO()
    path.write_text("earlier")
    for destination in (path, stream):
        with pytest.raises(ZeroDivisionError), whole_output(destination) as file:
            file.write(b"half")
            raise ZeroDivisionError
    assert (path.read_text(), stream.getvalue()) == ("earlier", "")
    assert list(tmp_path.iterdir()) == [path]


def test_the_quick_path_writes_the_same(monkeypatch):
    columns = {
        "=mm": np.array([1.23456, np.nan, -1e-9]),
        "why": bulk.Coded(["a", "b"], np.arange(3) % 2),
    }
    for least in (0, 100):
        monkeypatch.setattr(bulk, "LEAST_CELLS", least)
        write_table(columns, stream := io.StringIO())
        assert stream.getvalue() == "'=mm,why\n1.2346,a\n,b\n0.0,a\n"
