import sys
from pathlib import Path

import numpy as np
import pytest

from psom.errors import InputError
from psom.experiments.examples import gaussian_process
from psom.experiments.trials.methods import Method
from psom.experiments.trials.scoring import TO_PIXELS, TO_POSITION, UNITS, summarise
from psom.experiments.trials.trial import Trial
from psom.sim.settings import load_cell

# DLT as a user would write it. It returns itself from adapt, and spoils what it is handed.
OWN_DLT = """
import numpy as np

class Own:
    observations = 9

    def __init__(self, investment):
        investment.pixels.clear()

    def adapt(self, seen):
        from psom.experiments.trials.baselines import dlt
        self.skill = dlt(seen)
        seen.pixels.clear()
        return self

    def locate(self, pixels):
        found = self.skill.locate(pixels)
        pixels["left"][:] = 0
        return found.tolist()
"""


@pytest.fixture(scope="module")
def trial():
    small = {"detection.source": "analytic", "experiment.setups": 4, "experiment.points": 30}
    return Trial(load_cell().with_overrides(small), 1000)


@pytest.fixture
def written(tmp_path, request):
    """A module of its own for each test, as the trial keeps its learners by name."""
    module = f"own_{abs(hash(request.node.name))}"

    def write(text, name="Own"):
        (tmp_path / f"{module}.py").write_text(text)
        return Method.named(f"{module}:{name}", [tmp_path])

    return write


def test_a_copy_of_a_baseline_gets_its_very_scores(trial, written):
    path = list(sys.path)
    own = trial.scores_by_direction(written(OWN_DLT), UNITS)
    assert list(own) == [TO_POSITION]
    assert summarise(own[TO_POSITION]) == summarise(trial.scores(Method("dlt", 9)))
    assert sys.path == path


def test_a_psom_is_a_skill_in_every_direction(trial, written):
    method = written("""
from psom.rig.tripods.direct import direct
class Own:
    def __init__(self, investment):
        self.advised_mm = investment.position_mm[:27]
        self.observations = 27
    def adapt(self, seen):
        return direct(seen)
""")
    scores = trial.scores_by_direction(method, UNITS)
    assert (trial.observations(method)[0].position_mm == trial.scans[0].position_mm).all()
    for direction in UNITS:
        ours = summarise(trial.scores(Method("direct"), direction)).mean
        assert summarise(scores[direction]).mean == pytest.approx(ours, rel=0.2)


def test_the_name_may_give_the_number_of_observations(trial, written):
    assert len(trial.observations(written(OWN_DLT, "Own_40"))[0]) == 40
    assert not len(trial.observations(written(OWN_DLT, "Own_0"))[0])


def test_blanks_refusals_and_missing_directions_are_counted(trial, written):
    method = written(OWN_DLT.replace("found.tolist()", "np.vstack([found[1:] , [np.inf] * 3])"))
    assert summarise(trial.scores(method)).unanswered == 4
    assert summarise(trial.scores(written(OWN_DLT, "Own_2"))).refused == 4
    assert summarise(trial.scores(method, TO_PIXELS)).is_left_out


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("import numpy as np", "import nothing_like_it", "on import, at line 2.*nothing_like_it"),
        ("class Own:", "class Own", "on import: SyntaxError"),
        ("class Own:", "class Owl:", "Did you mean 'Owl'"),
        ("investment.pixels.clear()", "1 / 0", "in __init__, at line 8 .*ZeroDivisionError"),
        (
            "seen.pixels.clear()",
            "np.linalg.inv(np.zeros((2, 2)))",
            "in adapt, at line 13.*Singular",
        ),
        ("seen.pixels.clear()", "raise SystemExit(0)", "in adapt.*SystemExit"),
        ("return self", "pass", "returned None from adapt"),
        ("found.tolist()", "found[0]", r"shape \(3,\) from locate, where \(30, 3\)"),
        ("found.tolist()", "'here'", "to return numbers from locate"),
        ("= 9", "= 9.5", "observations = 9.5"),
    ],
)
def test_a_fault_is_reported_under_the_methods_name(trial, written, old, new, cause):
    with pytest.raises(InputError, match=f"The method own_.*:Own.*{cause}"):
        trial.scores(written(OWN_DLT.replace(old, new)))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("mine.py:Own", "MODULE:CLASS"),
        ("nowhere:Own", "no module 'nowhere'"),
        ("json:Own", "Rename"),
    ],
)
def test_a_wrong_name_gets_its_cause(tmp_path, name, cause):
    (tmp_path / "json.py").write_text(OWN_DLT)
    with pytest.raises(InputError, match=cause):
        Method.named(name, [tmp_path])


def test_an_edit_is_seen_at_once_even_in_a_module_beside_it(tmp_path, written):
    methods = []
    for count in (7, 8):
        (tmp_path / "own_helper.py").write_text(f"COUNT = {count}")
        methods.append(written("import own_helper" + OWN_DLT.replace("9", "own_helper.COUNT")))
        assert methods[-1].source.load().observations == count
    assert methods[0].source.code.digest != methods[1].source.code.digest
    with pytest.raises(InputError, match="changed during the run"):
        methods[0].source.load()


def test_the_example_is_short_and_comes_near_the_direct_psom(trial):
    assert len(Path(gaussian_process.__file__).read_text().splitlines()) < 30
    method = Method.named(f"{gaussian_process.__name__}:GaussianProcess")
    means = [summarise(trial.scores(each)).mean for each in (method, Method("direct"))]
    assert np.divide(*means) < 1.5


MARKERLESS = """
import numpy as np

class Own:
    uses_images, observations = True, 1

    def __init__(self, investment, images):
        assert images.urdf.name == "puma560.urdf" and investment.joints_deg.shape == (243, 6)

    def adapt(self, seen, images):
        u, v = np.rint(seen.pixels["left"][0]).astype(int)
        self.brightness = images("left", 0).colours[v, u].min()
        return self

    def locate(self, pixels):
        return np.full((len(pixels["left"]), 3), self.brightness)
"""


@pytest.mark.usefixtures("with_pybullet")
def test_a_method_gets_the_images_of_the_set_up_that_it_adapts_to(written):
    small = {"image_px": [256, 192], "focal_px": 180}
    changes = {"cameras": small, "robot.light_radius_mm": 20, "experiment.setups": 1}
    first = Trial(load_cell().with_overrides(changes | {"detection.source": "analytic"}))
    method = written(MARKERLESS)
    first.learner(method)
    (skill,) = first.varied({"errors.new.aim_deg": 5}).skills(method)
    assert skill.locate({"left": np.zeros((1, 2)), "right": np.zeros((1, 2))}).min() > 230
