"""Scoring one layout: the unit of work that is stored, and sent to other processes or machines."""

import hashlib
import json
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController

from psom.errors import InputError
from psom.experiments.trials.board_trial import BoardTrial
from psom.experiments.trials.methods import Method
from psom.experiments.trials.picks import Picks
from psom.experiments.trials.scoring import Score, Summary, summarise
from psom.experiments.trials.testing_area import AS_TRAINED, cell_and_area
from psom.experiments.trials.trial import Trial
from psom.experiments.trials.user_method import MethodError, naming
from psom.sim.boards import BoardCell
from psom.sim.bullet import NoPyBulletError
from psom.sim.feasibility import blind_spot, inside_reach, tripod_in_reach, unbuildable
from psom.sim.settings import Cell, load_cell
from psom.sim.simulation import Simulation
from psom.sim.urdf import load_urdf

_BLIND_SPOT_SHARE = 1e-8  # Less than one of the most test points that a layout can have.
_UNPICKED_COST, _DROPPED_COST = 1e14, 1e12
_INFEASIBLE_COST = 1e15
_CODE = ("psom.core", "psom.rig", "psom.sim", "psom.experiments.trials")
_ONE_AT_A_TIME = threading.Lock()  # A Dask worker has threads, but only one PyBullet scene.


@cache
def code_digest() -> str:
    """Changes whenever the code that a result depends on does."""
    paths = [Path(__file__)]
    for package in _CODE:
        paths += sorted(Path(import_module(package).__path__[0]).rglob("[!.]*.py"))
    text = "".join(path.read_text(encoding="utf-8") for path in paths)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def robot_digest(settings: Mapping[str, Any]) -> str:
    """Changes with the arm's URDF and meshes; "" if they cannot be read."""
    names = {key: str(settings.get(f"robot.{key}")) for key in ("urdf", "flange")}
    try:
        return load_urdf(load_cell().robot.model_copy(update=names)).digest
    except InputError:
        return ""


class Job(NamedTuple):
    """Everything that an outcome depends on. `settings` is a whole cell, by dotted key.

    A user's method carries the digest of its files. `label` is only for messages.
    `picks` is the number of parts to pick in each set-up.
    """

    settings: Mapping[str, Any]
    methods: tuple[Method, ...]
    direction: str
    seeds: tuple[int, ...]
    code: str
    robot: str = ""
    label: str = ""
    picks: int = 0

    def key(self) -> str:
        # Where a user's module lies does not matter, so a folder can move with its outcomes.
        methods = [(each.name, each.source and each.source.code.digest) for each in self.methods]
        parts = (
            self.settings,
            methods,
            self.direction,
            self.seeds,
            self.code,
            self.robot,
            self.picks,
        )
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Outcome:
    """Per method that applies, a summary and its observations; or why the layout is infeasible.

    Attributes:
        blind_spot: a place in the workspace that too few cameras see, in words, or "".
    """

    reason: str = ""
    summaries: Mapping[str, Summary] = field(default_factory=dict)
    observations: Mapping[str, int] = field(default_factory=dict)
    reference_mm: Mapping[str, list[float]] = field(default_factory=dict)
    blind_spot: str = ""

    def shortfall(self, method: str) -> tuple[float, float]:
        """What ranks before the error: the shares of parts not picked, and of points dropped.

        So seeing or answering less never wins. A blind spot counts even if no test point is in it.
        """
        if (summary := self.summaries.get(method)) is None:
            return 1, 1
        unpicked = 0 if summary.picked is None else round(1 - summary.picked, 9)
        return unpicked, summary.dropped_share + _BLIND_SPOT_SHARE * bool(self.blind_spot)

    def cost(self, method: str) -> float:
        """The mean error; far more with a shortfall, and more again if infeasible."""
        summary = self.summaries.get(method)
        if summary is None or not summary.points:
            return _INFEASIBLE_COST
        unpicked, dropped = self.shortfall(method)
        return summary.mean + _UNPICKED_COST * unpicked + _DROPPED_COST * dropped

    def leaves_out(self, method: str) -> bool:
        return method in self.summaries and self.summaries[method].is_left_out

    def to_json(self) -> str:
        return json.dumps(self, default=vars)

    @staticmethod
    def from_json(text: str) -> "Outcome":
        parts = json.loads(text)
        summaries = {
            name: Summary(**{key: _tupled(value) for key, value in each.items()})
            for name, each in parts.pop("summaries").items()
        }
        return Outcome(summaries=summaries, **parts)


def _tupled(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def run_job(job: Job) -> tuple[str, Outcome]:
    """The job's key and outcome."""
    if job.code != code_digest():
        raise InputError("A worker has another version of psom. Install the same one everywhere.")
    if job.robot != robot_digest(job.settings):
        raise InputError(
            f"A worker lacks {job.settings['robot.urdf']} or has another version of it, or the "
            "file changed during the run. Put the same file at that path on every worker."
        )
    with _ONE_AT_A_TIME, _thread_pools().limit(limits=1):
        try:
            return job.key(), _outcome(job)
        except (MethodError, NoPyBulletError):
            raise
        except InputError as error:
            return job.key(), Outcome(str(error).rstrip("."))


@cache
def _thread_pools() -> Any:
    import_module("scipy.linalg")  # It brings a pool of its own.
    return ThreadpoolController()


def _outcome(job: Job) -> Outcome:
    cell, area = cell_and_area(load_cell(), job.settings, "impossible settings")
    methods = [method for method in job.methods if method.applies_to(cell.board.rig)]
    if not methods:
        job.methods[0].refuse_other_target(cell.board.rig)
    reason, blind = _flaws(cell, job.robot)
    if reason:
        return Outcome(reason)
    scores: dict[str, list[Score]] = {method.name: [] for method in methods}
    references, unseen = {}, None
    for seed in job.seeds:
        trial = (Trial if cell.board.rig == "off" else BoardTrial)(cell, seed, area=area)
        if area != AS_TRAINED and (reason := _tripod_in_the_way(trial)):
            return Outcome(reason)
        picks = Picks(trial.simulation, trial.setups, job.picks) if job.picks else None
        for method in methods:
            with naming(f"the layout {job.label!r}, with seed {seed}"):
                scores[method.name] += _scores(trial, method, job.direction, picks)
            if method.is_learner and method.name not in references:
                points_mm = trial.points_mm(method)
                if not isinstance(points_mm, str) and len(points_mm):
                    references[method.name] = points_mm[0].tolist()
        unseen = unseen or trial.problem
    summaries = {name: summarise(each) for name, each in scores.items()}
    coverage = summaries[methods[0].name].coverage
    blind = blind or (unseen if coverage < 1 else None)
    if blind and not coverage:
        return Outcome(blind)
    counts = {method.name: trial.observation_count(method) for method in methods}
    return Outcome("", summaries, counts, references, blind or "")


@lru_cache(maxsize=16)  # A retest has a job for each seed, and no seed changes these.
def _flaws(cell: Cell, _robot_digest: str) -> tuple[str | None, str | None]:
    """Why nothing can be scored in the cell; or else its blind spot, which is no such reason."""
    simulation = Simulation(cell)
    if cell.board.rig != "off":
        return tripod_in_reach(simulation) if BoardCell(simulation).fixed else None, None
    reason = unbuildable(simulation)
    return reason, None if reason else blind_spot(simulation)


def _scores(trial: Trial, method: Method, direction: str, picks: Picks | None) -> list[Score]:
    if picks is None:
        return trial.scores(method, direction)
    return [
        replace(trial.score(skill, setup, direction), picked=picks.share_picked(skill, setup))
        for setup, skill in enumerate(trial.skills(method))
    ]


def _tripod_in_the_way(trial: Trial) -> str | None:
    """`_flaws` knows only the training areas."""
    reasons = (
        inside_reach(trial.simulation, name, camera.centre_mm)
        for setup in trial.setups
        for name, camera in trial.simulation.cameras(setup).items()
    )
    return next(filter(None, reasons), None)
