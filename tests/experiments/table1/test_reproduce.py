import csv
import shutil
from unittest.mock import patch

import pytest

from psom.errors import InputError
from psom.experiments.examples import gaussian_process
from psom.experiments.report import exhibit
from psom.experiments.table1.reproduce import reproduce
from psom.sim.settings import cell_toml, load_cell

DIRECTIONS = ("pixels_to_position", "position_to_pixels", "pixels_to_joints")
SMALL = {"detection.source": "analytic", "experiment.setups": 3, "experiment.points": 20}

# Only `default_run` looks at them, and embedding their font takes longer than drawing them.
without_pdfs = patch.object(exhibit, "KINDS", ("svg",))


def small(overrides=None):
    return load_cell().with_overrides(SMALL | (overrides or {}))


@pytest.fixture(scope="module")
def default_run(run_psom, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reproduce")
    result = run_psom("reproduce", cwd=folder)
    assert result.returncode == 0, result.stderr
    with (folder / "psom-out" / "table1.csv").open() as file:
        return result, folder / "psom-out", list(csv.DictReader(file))


def test_the_csv_has_the_agreed_columns_and_a_row_per_method_and_direction(default_run):
    rows = default_run[2]
    assert ",".join(rows[0]).startswith(
        "method,direction,mean,unit,nrms,ci_low,ci_high,points,dropped"
    )
    keys = [(row["method"], row["direction"]) for row in rows]
    assert len(set(keys)) == len(keys)
    for method in ("direct", "meta", "geometric", "geometric_4", "noise_floor", "dlt"):
        assert {(method, direction) for direction in DIRECTIONS} <= set(keys)
    for row in rows:
        assert (row["points"], row["dropped"]) == ("1000", "0")
        assert float(row["ci_low"]) < float(row["mean"]) < float(row["ci_high"])
        assert row["unit"] == ("px" if row["direction"] == "position_to_pixels" else "mm")


def test_one_observation_is_within_the_papers_errors_and_above_the_floor(default_run):
    mean = {(row["method"], row["direction"]): float(row["mean"]) for row in default_run[2]}
    for direction, published in zip(DIRECTIONS, (4.4, 3.3, 5.4), strict=True):
        assert mean["noise_floor", direction] < mean["geometric", direction]
        assert mean["geometric", direction] < mean["meta", direction] <= published


@pytest.mark.usefixtures("with_pybullet")
def test_stdout_has_the_table_and_stderr_the_progress(default_run):
    result, _, rows = default_run
    assert result.stdout.startswith("Table 1")
    assert "rendered pixels" in result.stdout
    line = next(line for line in result.stdout.splitlines() if "4.4 mm (0.025)" in line)
    ours = next(row for row in rows if row["method"] == "meta")
    assert f"{float(ours['mean']):.2f} mm" in line
    assert "Learning" in result.stderr and "Learning" not in result.stdout


def test_the_report_holds_its_figures_and_they_are_files_too(default_run):
    out = default_run[1]
    page = (out / "report.html").read_text(encoding="utf-8")
    names = {"table1", "error-arrows", "observations", "aim-error", "reference-points"}
    names.add("plan-view")
    assert page.count('<img src="data:') == len(names)
    assert "http" not in page.replace("http-equiv", "")
    for kind in ("svg", "pdf"):
        assert {path.stem for path in out.glob(f"figures/*.{kind}")} == names


def test_seeds_repeat_and_pool():
    first, second, both = (
        reproduce(small(), seed=seed, seeds=n) for seed, n in ((5, 1), (6, 1), (5, 2))
    )
    for key, pooled in both.rows.items():
        assert pooled.setup_means == first.rows[key].setup_means + second.rows[key].setup_means
        assert pooled.points == 120
    assert first.text() != second.text()


def test_plain_names_keep_one_observation():
    table = reproduce(small({"experiment.observations": 3}))
    assert (table.observations["meta"], table.observations["meta_3"]) == (1, 3)


def test_points_out_of_frame_are_counted_and_cast_doubt():
    table = reproduce(small({"cameras.focal_px": 2200}))
    row = table.rows["noise_floor", "pixels_to_position"]
    assert row.dropped > 0 and row.points + row.dropped == 60
    assert "out of frame" in table.doubts[-1]


@without_pdfs
def test_a_cell_in_which_nothing_is_seen_still_gets_its_report(tmp_path):
    table = reproduce(small({"detection.lost_rate": 1}), tmp_path)
    assert "3 of 3 set-ups were refused by meta" in table.text()
    assert "meta answered no test point." in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"seeds": 0}, "number of seeds"),
        ({"seeds": 500, "cell": small({"experiment.points": 5000})}, "limit"),
        ({"cell": small({"workspace.centre_mm": [2000, 0, 500]})}, "Unreachable"),
        ({"cell": small({"experiment.reference_offset_mm": [900, 0, 0]})}, "Unreachable"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, arguments, cause):
    with pytest.raises(InputError, match=cause):
        reproduce(out=tmp_path / "out", **arguments)
    assert not (tmp_path / "out").exists()


def test_the_command_keeps_its_own_input_and_names_a_wrong_table(run_psom, tmp_path):
    config = tmp_path / "table1.csv"
    config.write_text("cameras.k1 = 0.1")
    result = run_psom("reproduce", "--config", config, "--out", tmp_path)
    assert (result.returncode, config.read_text()) == (2, "cameras.k1 = 0.1")
    result = run_psom("reproduce", "--table", "8.4")
    assert result.returncode == 2 and "8.2" in result.stderr


@without_pdfs
def test_a_users_method_joins_every_table_in_the_directions_that_it_has(run_psom, tmp_path):
    shutil.copy(gaussian_process.__file__, tmp_path / "mine.py")
    (tmp_path / "cell.toml").write_text(cell_toml(small({"experiment.setups": 2})))
    options = "--config", "cell.toml", "--seeds", 2, "--method", "mine:GaussianProcess"
    result = run_psom("reproduce", *options, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    with (tmp_path / "psom-out" / "table1.csv").open() as file:
        (row,) = [row for row in csv.DictReader(file) if row["method"] == "mine:GaussianProcess"]
    assert (row["direction"], row["setups"], row["observations"]) == (DIRECTIONS[0], "4", "27")
    assert result.stdout.count("mine:GaussianProcess") == 2
    for name in ("table1", "observations", "aim-error", "error-arrows-2"):
        assert "mine:Gauss" in (tmp_path / "psom-out" / "figures" / f"{name}.svg").read_text(
            "utf-8"
        )
