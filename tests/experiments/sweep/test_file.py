import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from psom.errors import InputError
from psom.experiments.sweep.file import examples, load_sweep
from psom.experiments.sweep.values import Bounds, listed


@pytest.fixture
def load(tmp_path):
    def loaded(text, encoding="utf-8"):
        (tmp_path / "sweep.toml").write_bytes(text.encode(encoding))
        return load_sweep(tmp_path / "sweep.toml")

    return loaded


def test_the_examples_load():
    assert load_sweep().count >= 9
    counts = {name: load_sweep(path).count for name, path in examples().items()}
    assert counts["thousand"] == 1000


def test_the_help_names_every_example(run_psom):
    text = "".join(run_psom("sweep", "--help").stdout.split())
    assert [name for name in examples() if name not in text] == []


def test_listed_and_single_changes_are_crossed_with_the_grid(load):
    sweep = load("""
        [grid]
        cameras.count = [2, 3]
        [one_at_a_time]
        cameras.focal_px = [720, 800]
        [[layouts]]
        label = "wide"
        cameras.left.bearing_deg = -60
    """)
    starts = [{}, {"cameras.left.bearing_deg": -60}, {"cameras.focal_px": 800}]
    expected = [start | {"cameras.count": count} for start in starts for count in (2, 3)]
    assert [layout.settings for layout in sweep.layouts()] == expected
    assert sweep.count == 6
    assert list(sweep.layouts())[3].label == "wide, cameras count 3"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ('title = "Größe"\n[grid]\n"cameras.bearing_deg" = [30, 40.0, 50]', "cp1252"),
        ('TITLE = "Größe"\r\n[Grid.Cameras]\r\nBearing_deg = [30, 40, 50]', "utf-16"),
        (
            'title = "Größe"\ngrid.cameras.bearing_deg = {from = 30, to = 55, step = 10}',
            "utf-8-sig",
        ),
        ('title = "Größe"\n[grid.cameras.bearing_deg]\nfrom = 30\nto = 50\ncount = 3', "utf-8"),
    ],
)
def test_saved_and_typed_forms_give_the_same_sweep(load, text, encoding):
    sweep = load(text, encoding)
    assert (sweep.title, sweep.grid) == ("Größe", {"cameras.bearing_deg": (30, 40, 50)})


def test_a_cell_file_is_found_beside_the_sweep(load, tmp_path):
    (tmp_path / "mine.toml").write_text("cameras.focal_px = 600")
    sweep = load('cell = "mine.toml"\ngrid.cameras.k1 = [0, 0.1]')
    assert (sweep.cell.cameras.focal_px, sweep.cell.detection.source) == (600, "analytic")


def test_a_value_may_need_another_varied_one(load):
    assert load("[grid]\nworkspace.nodes = [3, 5]\nlearning.skill_window = [0, 4]").count == 4


HUGE = "".join(
    f"cameras.{key} = {{from = 100, to = 300, count = 100}}\n"
    for key in ("bearing_deg", "distance_mm", "height_mm")
)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "varies nothing"),
        ("[gird]\ncameras.k1 = [0]", "Did you mean 'grid'"),
        ("grid.cameras.baering_deg = [30]", "Did you mean 'bearing_deg'"),
        ("search.cameras.baering_deg = [30, 40]", "Did you mean 'bearing_deg'"),
        ("[[layouts]]\ncameras.focal = 3", "layout 1.*'focal'"),
        ("grid.cameras.focal_px = [700, -1]", "focal_px cannot be -1"),
        ("grid.cameras.k1 = []", "cameras.k1 is an empty list"),
        ("grid.cameras.k1 = {from = 1, to = 0, step = 0.1}", "empty range"),
        ("grid.cameras.k1 = {from = 0, to = 1, step = 0}", "empty range"),
        ("grid.cameras.k1 = {from = 0, to = 1, count = 0}", "empty range"),
        ("grid.cameras.k1 = {from = 0, to = 1}", "step or a count"),
        ("grid.cameras.k1 = {from = 0, to = inf, count = 3}", "must be a number"),
        ("grid.cameras.k1 = {start = 0, stop = 1, step = 1}", "'start'.*from, to"),
        ("grid.cameras.k1 = {from = 0, to = 1, step = 1e-300}", "the limit is 1,000"),
        ("grid.workspace.size_mm = [300, 400, 400]", "brackets of its own"),
        (f"[grid]\n{HUGE}", "1,000,000 layouts; the limit is 100,000"),
        ("search.cameras.k1 = [0.1, 0]", "empty range"),
        ("search.cameras.k1 = [0, 0.1, 0.2]", "two bounds"),
        ("search.cameras.focal_px = [10, 900]", "focal_px cannot be 10"),
        ("[search]\nbudget = 200000\ncameras.k1 = [0, 1]", "the limit is 100,000"),
        ("[grid]\ncameras.k1 = [0]\nmethod = ['meta']", "methods = ...` at the top"),
        ("methods = ['metta']\ngrid.cameras.k1 = [0]", "Did you mean 'meta'"),
        ("search.detection.noise_px = [0, 1]", "is a condition"),
        ("conditions = ['cameras.k3']\ngrid.cameras.k1 = [0]", "Did you mean 'cameras.k1'"),
        ("grid.test.tripod_scal = [1, 2]", "Did you mean 'tripod_scale'"),
        ("methods = ['nowhere:Own']\ngrid.cameras.k1 = [0]", "no module 'nowhere'"),
        ("rank_by = 'dlt'\ngrid.cameras.k1 = [0]", "not among the methods"),
        ("direction = 'up'\ngrid.cameras.k1 = [0]", "pixels_to_joints"),
        ("grid.cameras.k1 = [0]\none_at_a_time.cameras.k1 = [1]", "in another table too"),
        ('[[layouts]]\nlabel = "\\u001b[2J"', "plain text"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(load, text, cause):
    with pytest.raises(InputError, match=f"sweep.toml.*{cause}"):
        load(text)


@given(st.integers(-50, 50), st.integers(1, 30), st.integers(0, 40))
def test_decimal_steps_reach_their_end_exactly(first, step, steps):
    written = {"from": first / 10, "to": (first + steps * step) / 10, "step": step / 10}
    assert listed(written, "") == tuple((first + n * step) / 10 for n in range(steps + 1))


@given(st.floats(0, 1), st.booleans())
def test_searched_values_stay_within_their_bounds(share, whole):
    low, high = ([2, 5], [4, 5]) if whole else ([0.12345, -3], [0.98765, 700.0004])
    value = Bounds.of([low, high], whole, "").value(np.full(2, share))
    assert all(
        a <= x <= b and isinstance(x, int) == whole
        for a, x, b in zip(low, value, high, strict=True)
    )
