import json

import numpy as np
import pytest
from made_up_rigs import Rig, changed, grid_mm, nine_setups

from psom import load
from psom.rig.io.tables.recordings import write_recording
from psom.rig.recording import Recording

ONE = Rig().record(grid_mm())


@pytest.fixture
def fit(run_psom, tmp_path):
    def run(recording, *arguments):
        write_recording(recording, tmp_path / "rows.csv")
        return run_psom("fit", "rows.csv", *arguments, cwd=tmp_path)

    return run


def test_one_setup_as_json_with_a_report_in_which_labels_stay_text(fit, tmp_path):
    left = ONE.pixels["left"].copy()
    left[3] += 40
    spoilt = changed(ONE, left=left, setup="<script>alert(1)</script>")
    done = fit(spoilt, "-o", "model.npz", "--json", "--report", "fit.html")
    result = json.loads(done.stdout)
    assert done.returncode == 0
    assert 0.5 < result["held_out_mm"] < 2
    assert result["expected_mm"] == load(tmp_path / "model.npz").expected_mm
    assert [(entry["line"], entry["camera"]) for entry in result["set_aside"]] == [(5, "left")]
    assert "Set aside line 5, left: outlier" in done.stderr
    page = (tmp_path / "fit.html").read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert page.count("data:image/svg+xml") == 4


def test_several_setups_tell_where_to_observe_and_what_to_keep(fit):
    result = json.loads(fit(nine_setups(), "-o", "m.npz", "--json", "--method", "meta").stdout)
    assert result["method"] == "meta"
    assert np.abs(grid_mm() - result["reference_mm"]).max(axis=1).min() < 1
    np.testing.assert_allclose(result["keep"]["left"]["landmark_px"], [511.5, 383.5], atol=3)
    text = fit(nine_setups(), "-o", "m.npz").stdout
    assert "put the light at (" in text
    assert "landmark" in text


def test_a_doubt_gives_exit_1_and_still_the_model(fit, tmp_path):
    done = fit(changed(ONE, left=ONE.pixels["left"][:, ::-1]), "-o", "model.npz")
    assert (done.returncode, "u and v of camera 'left'" in done.stderr) == (1, True)
    assert load(tmp_path / "model.npz").camera_names == ("left", "right")


@pytest.mark.parametrize(
    ("recording", "arguments", "cause"),
    [
        (ONE[:9], ["-o", "old.npz", "--report", "old.html"], "in one plane"),
        (ONE, ["-o", "rows.csv"], "also an input"),
        (ONE, ["-o", "old.npz", "--report", "old.npz"], "both the model and the report"),
        (ONE, ["-o", "old.npz", "--report", "."], "not a regular file"),
        (ONE, ["-o", ".", "--report", "old.html"], "not a regular file"),
        (Recording(grid_mm(), {}), ["-o", "old.npz"], "rows.csv"),
    ],
)
def test_bad_input_gives_one_message_and_touches_nothing(
    fit, tmp_path, recording, arguments, cause
):
    for name in ("old.npz", "old.html"):
        (tmp_path / name).write_text("old")
    done = fit(recording, *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["old.html", "old.npz", "rows.csv"]
    assert {(tmp_path / name).read_text() for name in ("old.npz", "old.html")} == {"old"}
