import csv
import shutil
from unittest.mock import patch
from xml.etree import ElementTree

import numpy as np
import pytest

from psom.errors import InputError
from psom.experiments.report import exhibit
from psom.experiments.sweep import jobs, retest, scorer
from psom.experiments.sweep.answer import ranking_text
from psom.experiments.sweep.file import load_sweep
from psom.experiments.sweep.run import run_sweep
from psom.experiments.trials.methods import Method
from psom.experiments.trials.scoring import summarise
from psom.experiments.trials.testing_area import TestArea
from psom.experiments.trials.trial import Trial
from psom.sim.settings import load_cell
from psom.sim.urdf import PUMA_FOLDER

SMALL = "\n[fixed]\nexperiment.setups = 3\nexperiment.points = 20\n"
GRID = "grid.cameras.bearing_deg = [30, 45]\ngrid.cameras.distance_mm = [700, 1250, 1600]"


def short_retests():
    """Scoring the winner on fresh draws is most of a small sweep, and few tests read the result."""
    return patch.multiple(retest, _MOST_SEEDS=1, _RENDERED_SETUPS=3)


def run_in_full(folder, text, **options):
    folder.mkdir(exist_ok=True)
    (folder / "sweep.toml").write_text(text + SMALL, encoding="utf-8")
    return run_sweep(load_sweep(folder / "sweep.toml"), folder, **{"processes": 1} | options)


# Only `grid` looks at a PDF, and embedding its font takes longer than drawing it.
run = patch.object(exhibit, "KINDS", ("svg",))(short_retests()(run_in_full))


def rows(folder, method="meta"):
    with (folder / "sweep.csv").open(encoding="utf-8") as file:
        return [row for row in csv.DictReader(file) if row["method"] == method]


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grid")
    return folder, run_in_full(folder, GRID)


def test_rows_are_ranked_and_match_a_trial_of_their_own(grid):
    folder, ranking = grid
    ranked = [row for row in rows(folder) if row["rank"]]
    assert [row["rank"] for row in ranked] == ["1", "2", "3", "4"]
    assert sorted(ranked, key=lambda row: float(row["mean"])) == ranked
    default = Trial(ranking.sweep.cell).scores(Method("meta"))
    for row in ranked:
        settings = {key: float(row[key]) for key in ranking.sweep.keys}
        own = summarise(Trial(ranking.sweep.cell.with_overrides(settings)).scores(Method("meta")))
        assert float(row["mean"]) == pytest.approx(own.mean, abs=1e-4)
        assert float(row["change"]) == pytest.approx(own.mean - summarise(default).mean, abs=1e-4)


@pytest.mark.usefixtures("with_pybullet")
def test_the_winner_is_a_cell_file_and_is_scored_on_other_draws(grid):
    folder, ranking = grid
    best, first = load_cell(folder / "best-cell.toml"), rows(folder)[0]
    assert best.cameras.distance_mm == float(first["cameras.distance_mm"])
    assert best.detection.source == "rendered"
    (fresh,) = ranking.retests
    assert fresh.setups == 60
    assert fresh.winner.mean != pytest.approx(float(first["mean"]), abs=1e-3)


def test_the_report_starts_with_the_answer(grid):
    page = (grid[0] / "report.html").read_text(encoding="utf-8")
    parts = ["Best for meta", "Ranking", "Plan view", "Error over the", "Settings", "Made by psom"]
    places = [page.index(part) for part in parts]
    assert places == sorted(places)
    assert (grid[0] / "figures" / "heat-map-1.pdf").exists()


def test_each_infeasible_layout_is_a_row_with_its_reason(tmp_path):
    causes = {
        "cameras.focal_px = 90000": "light out of frame",
        "cameras.distance_mm = 700": "tripod inside the robot's reach",
        "workspace.centre_mm = [1500, 0, 572]": "pose unreachable",
        "obstacles = [{centre_mm = [1250, 500, 700], size_mm = [20, 3000, 1400]}]\n"
        "cameras.distance_mm = 2500": "light hidden",
    }
    layouts = "".join(f"[[layouts]]\n{settings}\n" for settings in causes)
    (tmp_path / "best-cell.toml").write_text("# of an earlier sweep")
    ranking = run(tmp_path, layouts)
    for row, cause in zip(
        [r for r in rows(tmp_path) if r["origin"] == "listed"], causes.values(), strict=True
    ):
        assert (row["status"], row["rank"], row["mean"]) == ("infeasible", "", "")
        assert row["reason"].startswith(cause)
    assert ranking.winner is None and ranking.doubts
    assert not (tmp_path / "best-cell.toml").exists()


def test_leaving_points_unanswered_does_not_win(tmp_path):
    text = "[[layouts]]\ndetection.noise_px = 0.1\ndetection.lost_rate = 0.2\n[[layouts]]\n"
    run(tmp_path, "seeds = 3\nconditions = []\n" + text)
    complete, partial = rows(tmp_path)
    assert (complete["status"], partial["status"]) == ("ok", "incomplete")
    assert float(partial["mean"]) < float(complete["mean"])


def test_a_third_camera_buys_coverage_behind_a_pillar(tmp_path):
    pillar = "obstacles = [{centre_mm = [1150, -400, 750], size_mm = [120, 120, 1500]}]\n"
    ranking = run(tmp_path, pillar + "grid.cameras.count = [2, 3]")
    three, two = rows(tmp_path)
    assert ranking.winner.layout.settings == {"cameras.count": 3}
    assert 0 < float(two["coverage"]) < 0.9 < float(three["coverage"])
    assert "behind obstacle 1" in rows(tmp_path, "direct")[1]["reason"]
    # The left camera misses the one observation, and the other two stand in for it.
    assert int(two["refused_setups"]) > int(three["refused_setups"]) == 0
    assert float(three["mean"]) < float(three["p95"]) < 10
    assert "points scored (%)" in figure_text(tmp_path, "coverage")


def test_seeing_less_does_not_win(tmp_path):
    run(tmp_path, "methods = 'noise_floor'\ngrid.cameras.focal_px = [720, 3000]")
    whole, zoomed = rows(tmp_path, "noise_floor")
    assert (whole["coverage"], whole["status"], zoomed["status"]) == ("1.0", "ok", "partial")
    assert float(zoomed["mean"]) < float(whole["mean"]) / 2


def test_each_setup_has_its_errors(grid):
    folder, ranking = grid
    with (folder / "setups.csv").open(encoding="utf-8") as file:
        own = [
            row for row in csv.DictReader(file) if (row["layout"], row["method"]) == ("5", "meta")
        ]
    errors = [each.errors for each in Trial(ranking.sweep.cell).scores(Method("meta"))]
    assert [row["setup"] for row in own] == ["1", "2", "3"]
    assert [float(row["mean"]) for row in own] == pytest.approx(np.mean(errors, axis=1), abs=1e-4)
    p95s = [float(row["p95"]) for row in own]
    assert p95s == pytest.approx(np.percentile(errors, 95, axis=1), abs=1e-4)
    (pooled,) = (row for row in rows(folder) if row["layout"] == "5")
    assert float(pooled["p95"]) == pytest.approx(np.percentile(errors, 95), abs=1e-4)


def test_a_light_and_a_board_stand_in_one_sweep_along_the_chosen_axis(tmp_path):
    text = "methods = ['meta', 'hand_eye']\nx_axis = 'board.rig'\n"
    ranking = run(
        tmp_path, text + "grid = {board.rig = ['off', 'fixed'], detection.noise_px = [0.4, 0.8]}"
    )
    for method, rig in (("meta", "off"), ("hand_eye", "fixed")):
        assert [(row["board.rig"], row["status"]) for row in rows(tmp_path, method)] == [
            (rig, "ok")
        ] * 2
    assert "hand_eye (1 look)" in ranking_text(ranking) and not ranking.failed
    assert {"board rig", "1 point", "1 look"} <= figure_text(tmp_path, "curves")
    with pytest.raises(InputError, match=r"x_axis is board\.rig, but .*: cameras\.k1"):
        run(tmp_path, text + "grid.cameras.k1 = [0, 0.1]")


@pytest.mark.usefixtures("with_pybullet")
def test_the_share_picked_ranks_before_the_error(tmp_path):
    text = "methods = 'noise_floor'\npicks = 1\nconditions = []\n"
    text += "layouts = [{pick.friction = 0, detection.noise_px = 0.1}, {}]"
    ranking = run(tmp_path, text)
    gripping, slippery = rows(tmp_path, "noise_floor")
    assert (float(gripping["picked"]), float(slippery["picked"])) == (1, 0)
    assert float(slippery["mean"]) < float(gripping["mean"])
    assert "it picks 100% of the parts" in ranking_text(ranking)


def test_labels_stay_text(tmp_path):
    labels = ["=1+1", "<script>alert(1)</script>", "$x^$"]
    layouts = "".join(
        f"[[layouts]]\nlabel = '{x}'\ncameras.k2 = 0.0{n}\n" for n, x in enumerate(labels)
    )
    run(tmp_path, "title = '<script>'\n" + layouts)
    assert {row["label"] for row in rows(tmp_path)} == {"'=1+1", *labels[1:]}
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page and "&lt;script&gt;alert(1)" in page


def test_an_interrupted_sweep_resumes_to_the_same_file(grid, tmp_path):
    def interrupt(stage, done, total):
        if done == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, GRID, progress=interrupt)
    assert not (tmp_path / "sweep.csv").exists()
    assert run(tmp_path, GRID).resumed == 4
    assert (tmp_path / "sweep.csv").read_bytes() == (grid[0] / "sweep.csv").read_bytes()


def test_only_outcomes_that_still_hold_are_reused(tmp_path, monkeypatch):
    monkeypatch.setattr(exhibit, "figure_bytes", lambda *_: b"")  # Only their names count here.
    base = "methods = 'direct'\ngrid.cameras.k1 = "
    assert run(tmp_path, base + "[0, 0.1, 0.2]").resumed == 0
    assert run(tmp_path, base + "[0, 0.1, 0.3]").resumed == 2
    assert {row["cameras.k1"] for row in rows(tmp_path, "direct")} == {"0", "0.1", "0.3"}
    (tmp_path / "cell.toml").write_text("detection.noise_px = 0.3")
    for change in ("seed = 1", "cell = 'cell.toml'", "direction = 'pixels_to_joints'"):
        assert run(tmp_path, f"{change}\n{base}[0]").resumed == 0
    for module in (jobs, scorer):
        monkeypatch.setattr(module, "code_digest", lambda: "newer")
    assert run(tmp_path, base + "[0]").resumed == 0
    assert not (tmp_path / "figures" / "curves.svg").exists()


def test_processes_give_the_same_numbers(grid, tmp_path, run_psom):
    result = run_psom("sweep", grid[0] / "sweep.toml", "--out", tmp_path, "--jobs", 2)
    assert (result.returncode, result.stdout) == (0, ranking_text(grid[1]) + "\n")
    assert "Layouts: 6/6" in result.stderr
    assert (tmp_path / "sweep.csv").read_bytes() == (grid[0] / "sweep.csv").read_bytes()


def test_a_dask_cluster_gives_the_same_numbers(grid, tmp_path, run_psom):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1"}
    with distributed.LocalCluster(**options, dashboard_address="127.0.0.1:0") as cluster:
        address = cluster.scheduler_address
        with short_retests():
            result = run_psom("sweep", grid[0] / "sweep.toml", "--out", tmp_path, "--dask", address)
        assert result.returncode == 0, result.stderr
        assert cluster.scheduler.n_tasks >= 6
    assert (tmp_path / "sweep.csv").read_bytes() == (grid[0] / "sweep.csv").read_bytes()


def test_a_worker_with_other_code_is_refused():
    with pytest.raises(InputError, match="another version"):
        jobs.run_job(jobs.Job({}, (Method("direct"),), "pixels_to_position", (0,), "older"))


@pytest.mark.usefixtures("with_pybullet")
def test_the_search_finds_a_known_optimum_at_the_edge_of_the_feasible(tmp_path):
    # The noise floor falls with the focal length, until the light leaves the frame.
    text = "methods = 'noise_floor'\nsearch.budget = 60\nsearch.cameras.focal_px = [400, 1400]"
    with patch.object(retest, "_RENDERED_SETUPS", 8):
        ranking = run_in_full(tmp_path, text)
    tried = [row for row in rows(tmp_path, "noise_floor") if row["origin"] == "search"]
    focal_px = np.array([float(row["cameras.focal_px"]) for row in tried])
    feasible = np.array([row["status"] == "ok" for row in tried])
    assert len(tried) <= 60 and focal_px.min() >= 400 and focal_px.max() <= 1400
    assert 0 < focal_px[~feasible].min() - ranking.winner.layout.settings["cameras.focal_px"] < 40
    assert [each.source for each in ranking.retests] == ["analytic", "rendered"]
    assert all(each.change.high < 0 and not each.failure for each in ranking.retests)
    assert run(tmp_path, text).resumed == len(tried) + 1


def test_a_sweep_keeps_its_inputs_and_names_a_damaged_store(tmp_path):
    (tmp_path / "best-cell.toml").write_text("cameras.k2 = 0.01")
    with pytest.raises(InputError, match="also an input"):
        run(tmp_path, "cell = 'best-cell.toml'\n" + GRID)
    (tmp_path / "outcomes.sqlite").write_text("not a database, but long enough to look like one")
    with pytest.raises(InputError, match=r"outcomes\.sqlite.*delete it"):
        run(tmp_path, GRID)


def test_a_bad_file_exits_with_2_and_writes_nothing(tmp_path, run_psom):
    (tmp_path / "sweep.toml").write_text("grid.cameras.baering_deg = [30]")
    result = run_psom("sweep", "sweep.toml", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert "baering_deg" in result.stderr and "Traceback" not in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["sweep.toml"]


def figure_text(folder, name):
    return set(ElementTree.parse(folder / "figures" / f"{name}.svg").getroot().itertext())


def test_no_winner_is_named_over_noise(tmp_path):
    ranking = run(tmp_path, "methods = 'direct'\ngrid.detection.noise_px = [2, 0.1, 0.8]")
    assert (ranking.winner, ranking.doubts) == (None, [])
    assert {row["rank"] for row in rows(tmp_path, "direct")} == {""}
    assert "Best" not in ranking_text(ranking) and not (tmp_path / "best-cell.toml").exists()
    assert "detection noise (px)" in figure_text(tmp_path, "curves")


def test_ranks_and_panels_hide_no_setting(tmp_path):
    ranking = run(
        tmp_path,
        "methods = 'direct'\n[grid]\nlearning.skill_window = [0, 2]\n"
        "detection.noise_px = [0.1, 0.8, 2]\ncameras.focal_px = [500, 600, 720]",
    )
    found = rows(tmp_path, "direct")
    for noise in ("0.1", "0.8", "2"):
        alike = [row for row in found if row["detection.noise_px"] == noise]
        assert [row["rank"] for row in alike] == list("123456")
        assert sorted(alike, key=lambda row: float(row["mean"])) == alike
    assert ranking.winner.layout.settings["detection.noise_px"] == 0.8
    assert [row.layout.settings["detection.noise_px"] for row in ranking.by_conditions] == [0.1, 2]
    means = [float(row["mean"]) for row in found]
    assert {f"{mean:.{2 if mean < 10 else 1}f}" for mean in means} <= figure_text(
        tmp_path, "heat-map-1"
    )


def test_a_test_area_moves_the_tests_and_leaves_the_training(tmp_path):
    area = TestArea(tripod_scale=0, tripod_outward_mm=750, workspace_offset_mm=(0, 0, -60))
    cell = load_cell().with_overrides({"detection.source": "analytic"})
    inside, outside = Trial(cell), Trial(cell, area=area)
    assert (inside.training.pixels["left"] == outside.training.pixels["left"]).all()
    shift_mm = outside.tests[0].position_mm - inside.tests[0].position_mm
    assert shift_mm == pytest.approx(np.tile([0, 0, -60], (100, 1)))
    centre_mm = outside.simulation.cameras(outside.setups[3])["left"].centre_mm
    assert np.hypot(*(centre_mm - cell.workspace.centre_mm)[:2]) == pytest.approx(1250 + 750)

    run(tmp_path, "grid.test.tripod_outward_mm = [0, 1500, -900]")
    trained, far, near = rows(tmp_path)
    assert float(far["mean"]) > 1.5 * float(trained["mean"])
    assert near["reason"].startswith("tripod inside the robot's reach")


def test_a_changed_method_file_reruns_its_outcomes(tmp_path):
    text = "methods = ['direct', 'centre:Centre']\ngrid.detection.noise_px = [0.5, 0.8]"
    method = """
class Centre:
    observations = 0
    def __init__(self, investment): self.at = investment.position_mm.mean(axis=0) + SHIFT
    def adapt(self, observations): return self
    def locate(self, pixels): return [self.at] * len(pixels["left"])
"""
    resumed, means = [], []
    for shift in ("000", "000", "900"):
        (tmp_path / "centre.py").write_text(method.replace("SHIFT", shift))
        resumed.append(run(tmp_path, text).resumed)
        means.append(float(rows(tmp_path, "centre:Centre")[0]["mean"]))
    assert resumed == [0, 2, 0]
    assert means[0] == means[1] < 300 < means[2]
    assert "centre:Centre" in figure_text(tmp_path, "curves")

    text += "\ndirection = 'position_to_pixels'"
    with pytest.raises(InputError, match="centre:Centre has no `project`"):
        run(tmp_path, text)
    run(tmp_path, text + "\nrank_by = 'direct'")
    assert (len(rows(tmp_path, "direct")), rows(tmp_path, "centre:Centre")) == (2, [])


def test_the_search_works_around_an_obstacle(tmp_path):
    # The wall stands between the workspace and the right camera, unless that looks over it.
    text = """methods = 'noise_floor'
        search = { budget = 20, cameras.right.height_mm = [0, 1500] }
        fixed.cameras.distance_mm = 1600
        [[obstacles]]
        centre_mm = [1200, 500, 280]
        size_mm = [20, 500, 560]"""
    (tmp_path / "sweep.toml").write_text(text)
    with short_retests():
        ranking = run_sweep(load_sweep(tmp_path / "sweep.toml"), tmp_path, processes=1)
    assert "obstacle 1" in ranking.default.blind_spot and not ranking.winner.outcome.blind_spot
    assert not ranking.doubts and ranking.winner.layout.settings["cameras.right.height_mm"] > 400
    assert len(load_cell(tmp_path / "best-cell.toml").obstacles) == 1
    assert "obstacles" in figure_text(tmp_path, "plan-view")


def test_a_urdf_is_found_beside_the_sweep_and_keys_its_outcomes(tmp_path):
    shutil.copytree(PUMA_FOLDER, tmp_path / "arm")
    (tmp_path / "arm" / ".DS_Store").write_bytes(b"\0\0\0\1Bud1\xff\xfe")
    (tmp_path / "sweep.toml").write_text("grid.robot.urdf = ['puma560', 'arm/puma560.urdf']")

    def key():
        sweep = load_sweep(tmp_path / "sweep.toml")
        job = scorer.Scorer(sweep, None, None).job(list(sweep.layouts())[1])
        assert job.robot
        return job.key()

    before, urdf = key(), tmp_path / "arm" / "puma560.urdf"
    assert key() == before
    urdf.write_text(urdf.read_text().replace('<robot name="', '<robot name="other '))
    assert key() != before
