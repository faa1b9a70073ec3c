import io
import tracemalloc

import numpy as np
import polars as pl
import pytest
from made_up_rigs import Rig, camera_at, changed, grid_mm, scattered_mm

from psom import InputError, rig
from psom.rig.io.tables import bulk, cells
from psom.rig.tripods.direct import direct

MODEL = rig.as_calibration(direct(Rig(noise_px=0).record(grid_mm())))
HEADER = "left_u,left_v,right_u,right_v\n"


@pytest.fixture
def run(tmp_path):
    def on_text(job, text, model=MODEL, **options):
        (tmp_path / "in.csv").write_text(text)
        summary = job(model, tmp_path / "in.csv", tmp_path / "out.csv", rig.TableOptions(**options))
        return summary, pl.read_csv(tmp_path / "out.csv")

    return on_text


def text_of(recording):
    rig.write_recording(recording, stream := io.StringIO())
    return stream.getvalue()


@pytest.mark.parametrize("block", [300, 1 << 21])
def test_rows_come_back_in_order_whatever_the_blocks(run, monkeypatch, block):
    monkeypatch.setattr(cells, "_BLOCK_CHARACTERS", block)
    rows = Rig(noise_px=0).record(scattered_mm(50))
    summary, table = run(rig.locate_file, text_of(rows))
    joints = [f"q{number}_deg" for number in range(1, 5)]
    assert table.columns == [
        "x_mm",
        "y_mm",
        "z_mm",
        *joints,
        "residual_px",
        "status",
        "expected_mm",
    ]
    np.testing.assert_allclose(table[:, :3], rows.position_mm, atol=1.5)
    np.testing.assert_allclose(table[joints], rows.joints_deg, atol=1)
    assert summary == ({"ok": 50}, ())


def test_doubtful_rows_keep_their_place_and_get_a_status(run):
    rows = ["511.5,383.5,511.5,383.5", ",,,", "511,383,,", "511,383,511,450", "511,100,511,100"]
    summary, table = run(rig.locate_file, HEADER + "\n".join(rows))
    assert list(table["status"]) == ["ok", "missing", "missing", "cameras_disagree", "outside"]
    assert table["x_mm"].is_null().to_list() == [False, True, True, False, False]
    assert not summary.doubts


def test_the_verdict_adds_up_over_blocks(run, monkeypatch):
    monkeypatch.setattr(cells, "_BLOCK_CHARACTERS", 100)
    rows = Rig().record(scattered_mm(20))
    summary, _ = run(rig.locate_file, text_of(changed(rows, left=rows.pixels["left"] + [0, 20])))
    assert "disagree in 20 of 20 rows" in summary.doubts[0]


@pytest.mark.parametrize("origin", [0, 1])
def test_locate_undoes_project(run, origin):
    text = "X (m);Y (m);Z (m)\n0,7;0,05;0,4\n;;\n0,6;0,1;0,3\n"
    _, pixels = run(rig.project_file, text, pixel_origin=origin)
    assert pixels.row(0) == (*[511.5 + origin, 383.5 + origin] * 2, "ok")
    _, table = run(rig.locate_file, pixels.write_csv(), pixel_origin=origin)
    expected_mm = [[700, 50, 400], [np.nan] * 3, [600, 100, 300]]
    np.testing.assert_allclose(table[:, :3], expected_mm, atol=1e-3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER, "no rows"),
        ("left_u,left_v\n1,2\n", "no column right_u, right_v"),
        (HEADER + "1.5,2,3,4\n" * 50 + "1,2,3,x\n", "line 52, column 'right_v': 'x'"),
        (HEADER + "1.5,2,3,4\n" * 50 + "1,2,3,1e12\n", "line 52, column 'right_v'"),
        (HEADER + "1.5,2,3,4\n" * 50 + "1,2,3\n1,2,3,4,5\n", "line 52 has 3 fields"),
        (HEADER + "1.5,2,3,4\n" * 50 + '1,2,"3,4"\n', "line 52 has 3 fields"),
    ],
)
def test_bad_input_leaves_earlier_output_alone(run, tmp_path, monkeypatch, text, message):
    monkeypatch.setattr(cells, "_BLOCK_CHARACTERS", 100)
    monkeypatch.setattr(bulk, "LEAST_CELLS", 0)
    (tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(InputError, match=message):
        run(rig.locate_file, text)
    assert (tmp_path / "out.csv").read_text() == "earlier"


def test_a_lone_depth_camera_needs_its_depth(run):
    model = rig.as_calibration(direct(Rig({"top": camera_at(0)}, depth=True).record(grid_mm())))
    with pytest.raises(InputError, match="no column top_depth_mm"):
        run(rig.locate_file, "u,v\n1,2\n", model)


def test_memory_does_not_grow_with_the_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(cells, "_BLOCK_CHARACTERS", 100_000)
    monkeypatch.setattr(bulk, "LEAST_CELLS", 0)
    peaks = []
    for count in (50_000, 50_000, 300_000):
        (tmp_path / "in.csv").write_text(HEADER + "511.5,383.5,511.5,383.5\n" * count)
        tracemalloc.start()
        rig.locate_file(MODEL, tmp_path / "in.csv", tmp_path / "out.csv")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


@pytest.mark.parametrize("rows", [",,,\n511,383,,\n", "511,383,511,450\n", "511,383,511,450\n,,,"])
def test_a_file_without_one_usable_row_is_doubted(run, rows):
    assert "No row" in run(rig.locate_file, HEADER + rows)[0].doubts[0]
