import csv

import numpy as np
import pytest

from psom import rig
from psom.errors import InputError
from psom.experiments.studies import one_look
from psom.experiments.sweep.file import load_sweep
from psom.experiments.sweep.run import run_sweep
from psom.experiments.trials.board_trial import BoardTrial
from psom.experiments.trials.methods import Method
from psom.experiments.trials.scoring import TO_PIXELS, TO_POSITION, summarise
from psom.rig.findings import Code
from psom.rig.recording import Recording
from psom.sim.settings import load_cell

SMALL = {"detection.source": "analytic", "experiment.setups": 2, "experiment.points": 30}
OWN = """
from functools import partial
from types import SimpleNamespace
from psom import rig

class Looks:
    observations = 2

    def __init__(self, investment):
        self.model = rig.fit(investment).model

    def adapt(self, observations):
        model = rig.adapt(self.model, observations)
        return SimpleNamespace(
            locate=lambda pixels: rig.locate(model, pixels).position_mm,
            project=lambda rows: rig.project(model, rows).pixels,
        )
"""


def trial_of(rig, overrides=None):
    return BoardTrial(load_cell().with_overrides(SMALL | {"board.rig": rig} | (overrides or {})))


def mean(trial, name, direction):
    return summarise(trial.scores(Method.named(name), direction)).mean


@pytest.mark.parametrize(("rig", "direction"), [("fixed", TO_POSITION), ("both", TO_PIXELS)])
def test_without_noise_only_the_baseline_that_ignores_the_robots_errors_errs(rig, direction):
    faults = {"detection.noise_px": 0, "robot.zero_error_deg": 0.3, "board.scale": 1.01}
    trial = trial_of(rig, faults | {"board.looks": "random"})
    assert mean(trial, "one_observation_limit", direction) < 1e-3
    assert mean(trial, "noise_floor", direction) < 1e-3
    assert mean(trial, "pnp", direction) > 0.2


def test_a_users_class_gets_the_same_looks_as_ours(tmp_path):
    (tmp_path / "my_looks.py").write_text(OWN)
    trial, own = trial_of("fixed"), Method.named("my_looks:Looks", [tmp_path])
    assert [len(set(rows.frame)) for rows in trial.observations(own)] == [2, 2]
    for direction in (TO_POSITION, TO_PIXELS):
        ours = mean(trial, "hand_eye_2", direction)
        assert summarise(trial.scores(own, direction)).mean == pytest.approx(ours)


@pytest.mark.parametrize("rig", one_look.RIGS)
def test_one_look_is_near_pnp_that_is_told_the_truth(rig):
    found = one_look.outcomes(SMALL | {"board.rig": rig}, seed=0)
    errors = {case: np.mean([each.error_mm for each in own]) for case, own in found.items()}
    assert errors["one advised look"] < 1.25 * errors["one advised look, PnP told all"]
    assert errors["30 poses"] < 1.2 * errors["true cameras"]
    assert all(row[-4:] == ("0", "0", "0", "0") for row in one_look.summary(found))


def test_a_sweep_shows_that_more_looks_help(tmp_path):
    (tmp_path / "sweep.toml").write_text(
        'methods = "hand_eye"\nfixed.board = {rig = "fixed", pattern = "charuco:7x5:20"}\n'
        "grid.experiment.observations = [1, 3]"
    )
    run_sweep(load_sweep(tmp_path / "sweep.toml"), tmp_path, processes=1)
    rows = csv.DictReader((tmp_path / "sweep.csv").read_text().splitlines())
    means = {row["observations"]: float(row["mean"]) for row in rows}
    assert means["3"] < 0.7 * means["1"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('methods = "hand_eye"', "hand_eye needs a board"),
        ('methods = "meta"\nfixed.board.rig = "fixed"', "meta needs a light"),
        ('fixed.board.rig = "wrist"', 'set direction = "position_to_pixels"'),
    ],
)
def test_a_sweep_whose_methods_do_not_suit_its_target_is_refused(tmp_path, text, cause):
    (tmp_path / "sweep.toml").write_text(f"{text}\ngrid.robot.error_mm = [0, 1]")
    with pytest.raises(InputError, match=cause):
        load_sweep(tmp_path / "sweep.toml")


def test_following_the_advice_for_three_looks_shows_a_remount():
    trial = trial_of("wrist", {"board.remount_mm": 5, "board.remount_deg": 2})
    assert mean(trial, "hand_eye", TO_PIXELS) > 3
    assert mean(trial, "hand_eye_3", TO_PIXELS) < 1.3 * mean(trial, "noise_floor", TO_PIXELS)


def test_one_pose_seen_thrice_does_not_count_as_a_check_of_the_mount():
    trial = trial_of("fixed")
    look = trial.observations(Method("hand_eye"))[0]
    thrice = Recording.join([look.replace(frame=frame) for frame in (1, 2, 3)])
    doubts = rig.adapt(trial.learner(Method("hand_eye")).model, thrice).doubts
    assert [doubt.code for doubt in doubts] == [Code.UNCHECKED]


@pytest.mark.usefixtures("with_pybullet")
def test_a_light_a_board_and_the_bare_arm_stand_in_one_sweep(tmp_path):
    pytest.importorskip("cv2")
    (tmp_path / "three.toml").write_text("""
        methods = ["geometric_4", "hand_eye", "arm_3"]
        conditions = ["board.rig"]
        direction = "position_to_pixels"
        grid.board.rig = ["off", "fixed"]
        [fixed]
        experiment = { setups = 1, points = 30 }
        cameras = { count = 1, image_px = [640, 480], focal_px = 450 }
        images = { style = "photo", bare_arm = true }
    """)
    ranking = run_sweep(load_sweep(tmp_path / "three.toml"), tmp_path, processes=1)
    assert list(ranking.observations.values()) == ["4 points", "1 look", "3 photographs"]
    with (tmp_path / "sweep.csv").open() as file:
        means_px = {row["method"]: float(row["mean"]) for row in csv.DictReader(file)}
    assert means_px["arm_3"] < 2 * means_px["hand_eye"]
    with pytest.raises(InputError, match="fixed cameras alone"):
        Method.named("arm").refuse_other_target("both")
