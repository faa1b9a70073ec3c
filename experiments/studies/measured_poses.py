"""`psom fit` on real flange poses, beside OpenCV's hand-eye methods and a plain bundle.

Every choice within a baseline is made on the test rows, in its favour.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from psom import rig
from psom.arrays import Floats
from psom.core.metrics import distances
from psom.experiments.studies import measured_baselines as baselines
from psom.experiments.studies.measured_baselines import Solution
from psom.rig.calibration import Calibration
from psom.rig.geometry.camera import Lens
from psom.rig.geometry.resection import is_seen
from psom.rig.geometry.workspace import evenly
from psom.rig.io.tables.pairing import interpolated
from psom.rig.locating.statuses import DOUBTED, OK
from psom.rig.model.expected_error import AtPoints
from psom.rig.model.frames import Frames, flange_poses
from psom.rig.recording import Recording

BOARDS = ("charuco", "dots", "franka_fixed", "franka_wrist")
MOVES = ("A to C", "C to A", "C to D")
CASES = (
    *BOARDS,
    *("ur3e", "ur3e, as published", "ur3e, first half", "ur3e, one look"),
    *(f"tracker, {move}" for move in MOVES),
    "stream",
)
IMAGE_PX = {"charuco": (1600, 1200), "dots": (640, 480), "ur3e": (1280, 720)}

_LOOKS = 25
_MARGIN_S = 0.1  # at the ends of the robot's log, so that no lag leaves a row without a pose
_SQUARE_MM = 330.0 * np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]])


@dataclass(frozen=True, eq=False)
class Case:
    """If it has `moved`, a pose sensor is restored from each of some test rows for all the others,
    and cameras from each test frame for the next.

    A sensed pose is judged at `probes_mm` on the target.
    """

    training: Recording
    test: Recording
    lenses: Mapping[str, Lens] = field(default_factory=dict)
    image_px: tuple[int, int] | None = None
    moved: bool = False
    probes_mm: Floats = field(default_factory=lambda: _SQUARE_MM[:1])

    @property
    def wrist(self) -> list[str]:
        return [name for name in self.training.cameras if name == "wrist"]

    @cached_property
    def trials(self) -> list[tuple[Recording | None, Recording]]:
        """The look, if any, and the rows that are then predicted."""
        test = self.test
        if not self.moved:
            return [(None, test)]
        frames = Frames.of(test)
        if test.point_mm is None:
            rows = np.arange(len(test))
            return [(test[[row]], test[rows != row]) for row in evenly(len(test), _LOOKS)]
        in_all = np.all([frames.seen(name).all(axis=1) for name in test.cameras], axis=0)
        return list(pairwise(test[rows] for rows in frames.rows[in_all]))

    def error(self, rows: Recording, predicted: Mapping[str, Floats]) -> float:
        """The mean over all that these cameras saw, in px or mm. A missing answer makes it NaN."""
        errors = []
        for name, answer in predicted.items():
            seen = is_seen(rows.readings[name])
            pair = [answer[seen], rows.readings[name][seen]]
            if name in rows.target_poses:
                pair = [baselines.sensed(each)[:, None].apply(self.probes_mm) for each in pair]
            errors.append(np.linalg.norm(pair[0] - pair[1], axis=-1).ravel())
        return float(np.concatenate(errors).mean())


class Ours(NamedTuple):
    """On the test rows, beside what `fit` or `adapt` said without seeing those."""

    error: float
    held_out_px: float
    real_mm: float
    located: float
    expected_mm: float
    set_aside: int
    doubts: int


def load(folder: Path, name: str) -> Case:
    source, _, variant = name.partition(", ")
    folder = folder / source
    if source == "stream":
        rows = rig.read_recording(folder / "camera.csv", poses=folder / "robot.csv")
        assert rows.time_s is not None and rows.robot_log and rows.robot_log.time_s is not None
        first_s, last_s = rows.robot_log.time_s[[0, -1]]
        rows = rows[(rows.time_s > first_s + _MARGIN_S) & (rows.time_s < last_s - _MARGIN_S)]
        return Case(rows[: len(rows) // 2], rows[len(rows) // 2 :], probes_mm=_SQUARE_MM)
    rows = rig.read_recording(folder / f"{source}.csv")
    if source == "tracker":
        before, after = (rows[rows.setup == place] for place in variant.split(" to "))
        return Case(before, after, moved=True)
    training = rows
    if variant == "as published":
        training = rig.read_recording(folder / "ur3e_as_published.csv")
    numbers = np.asarray(rows.frame).astype(int)
    tested = (
        numbers > numbers.max() / 2 if variant in ("first half", "one look") else numbers % 2 == 1
    )
    lenses = {path.stem: rig.read_lens(path) for path in sorted(folder.glob("*.yaml"))}
    return Case(
        training[~tested], rows[tested], lenses, IMAGE_PX.get(source), variant == "one look"
    )


def ours(case: Case) -> Ours:
    """With default settings. After a move, each figure is the median over the looks."""
    result = rig.fit(case.training, wrist=case.wrist, lenses=case.lenses)
    assert isinstance(result.model, Calibration)
    figures = []
    for look, rows in case.trials:
        model = (
            result.model if look is None else rig.adapt(result.model, look, target_untouched=True)
        )
        timed = _without_lag(rows, model)
        predicted = rig.project(model, timed).pixels
        real = _real_mm(model, timed, predicted)
        figures.append([case.error(timed, predicted), *real, model.expected_mm])
    errors, *others = np.transpose(figures)
    error = float(np.median(errors))
    real_mm, located, expected_mm = map(_median_of_known, others)
    held_out_px = float(np.mean([*result.held_out_px.values()] or np.nan))
    return Ours(
        error, held_out_px, real_mm, located, expected_mm, len(result.set_aside), len(result.doubts)
    )


def theirs(case: Case) -> tuple[float, float]:
    """The error of OpenCV's best method for each camera, and of the better bundle."""
    frames, on_wrist = Frames.of(case.training), bool(case.wrist)
    best, starts, trained = {}, {}, replace(case, test=case.training, moved=False)
    for name in case.training.cameras:
        lenses: list[Lens | None] = [case.lenses[name]] if name in case.lenses else []
        if case.image_px:
            lenses.append(baselines.calibrate_camera(frames, name, case.image_px))
        found = [
            each
            for lens in lenses or [None]
            for each in baselines.hand_eye_methods(frames, name, lens, on_wrist)
        ]
        best[name] = min(found, key=lambda each: _error(case, {name: each}))
        starts[name] = min(found, key=lambda each: _error(trained, {name: each}))
    choices = (False, True) if case.training.pixels else (False,)
    bundles = [baselines.bundle(frames, starts, on_wrist, free) for free in choices]
    return _error(case, best), min(_error(case, each) for each in bundles)


def _error(case: Case, solutions: Mapping[str, Solution]) -> float:
    on_wrist, errors = bool(case.wrist), []
    for look, rows in case.trials:
        predicted, frames, seen = {}, _singly(rows), look and Frames.of(look)
        for name, solution in solutions.items():
            placed = solution if not seen else solution.restored(seen, name, on_wrist)
            predicted[name] = placed.readings(frames, on_wrist)[:, 0]
        errors.append(case.error(rows, predicted))
    return float(np.nan_to_num(np.median(errors), nan=np.inf))


def _median_of_known(values: Floats) -> float:
    return float(np.nanmedian(values)) if np.isfinite(values).any() else np.nan


def _without_lag(rows: Recording, model: Calibration) -> Recording:
    """A stream's rows with the poses that they show, by the lag of its one sensor."""
    if not model.lag_ms or rows.robot_log is None or rows.time_s is None:
        return rows
    (lag_ms,) = model.lag_ms.values()
    return interpolated(rows.replace(time_s=rows.time_s - lag_ms / 1000), rows.robot_log)


def _singly(rows: Recording) -> Frames:
    """Each row as a frame of its own."""
    frames = replace(
        Frames.of_light(rows.position_mm, rows.readings), flange2base=flange_poses(rows)
    )
    return frames if rows.point_mm is None else replace(frames, points_mm=rows.point_mm[:, None])


def _real_mm(
    model: Calibration, rows: Recording, predicted: Mapping[str, Floats]
) -> tuple[float, float]:
    """The error of `locate` on the rows that it accepts, and their share.

    For a lone camera it is what all its misses come to at the target, across the line of sight.
    """
    assert model.hand_eye is not None
    frames, on_wrist = _singly(rows), bool(model.hand_eye.wrist)
    stated_mm = model.hand_eye.points_on_mount_mm(frames, on_wrist)[:, 0]
    if len(rows.pixels) == 1:
        seen = predicted if on_wrist else rig.project(model, stated_mm).pixels
        misses = {name: (rows.pixels[name] - each)[:, None] for name, each in seen.items()}
        errors_mm = AtPoints(model.hand_eye, frames, misses).errors_mm()
        return float(np.nanmean(np.linalg.norm(errors_mm, axis=-1))), 1.0
    flange = None
    if on_wrist:
        flange = np.hstack([rows.position_mm, frames.flange2base.quaternion])
        stated_mm = frames.flange2base.apply(stated_mm)
    located = rig.locate(model, rows.readings, flange=flange)
    accepted = np.isin(located.code, (OK, DOUBTED))
    errors_mm = distances(located.position_mm, stated_mm)[accepted]
    return float(errors_mm.mean()) if accepted.any() else np.nan, float(accepted.mean())
