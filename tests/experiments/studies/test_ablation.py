import pytest

from psom.experiments.studies.ablation import VARIANTS, scores
from psom.experiments.trials.methods import Method
from psom.experiments.trials.scoring import summarise
from psom.experiments.trials.trial import Trial
from psom.sim.settings import load_cell


@pytest.fixture(scope="module")
def trial():
    small = {"detection.source": "analytic", "experiment.setups": 4, "experiment.points": 30}
    return Trial(load_cell().with_overrides(small), 1000)


def test_without_a_change_it_is_the_published_method(trial):
    unchanged = summarise(scores(trial, VARIANTS["As published"])).setup_means
    assert unchanged == pytest.approx(summarise(trial.scores(Method("meta"))).setup_means, rel=0.02)


@pytest.mark.parametrize("name", [name for name in VARIANTS if name.startswith("The ")])
def test_disorder_at_least_doubles_the_error(trial, name):
    found = summarise(scores(trial, VARIANTS[name]))
    assert not found.mean < 2 * summarise(trial.scores(Method("meta"))).mean
