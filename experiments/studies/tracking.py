"""Does the tracker ever say "ok" when it is wrong? The fault study's rigs, at pick and place.

The cameras run at 30 Hz with a lag, and 1% of their detections are wrong. A run is scored every
half second, as the fault study scores `adapt`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed
from numpy.random import Generator

from psom import rig
from psom.arrays import Floats
from psom.experiments.studies.faults import WRONG_FACTOR
from psom.experiments.studies.faults_flange import (
    FLANGE_RIGS,
    FlangeBench,
    FlangeFault,
    Scene,
    knock,
    slipped,
)
from psom.experiments.studies.faults_list import one_of
from psom.experiments.studies.faults_rigs import stream
from psom.experiments.studies.faults_world import directions
from psom.experiments.studies.output import published
from psom.rig.geometry.poses import Pose
from psom.sim.scene import eased

RIGS = "light on flange", "board, two", "board, lone", "board, wrist", "pose sensor"
SEEDS = range(20, 30)

_RATE_HZ, _SCORED_EVERY = 30, 15
_MOVE_S, _REST_S = 1.0, 0.3
_EVENT_S = 15.0
_LONGEST_LAG_S = 0.3
_WRONG_SHARE, _WRONG_PX = 0.01, 30.0
_DRIFT_DEG_S, _CREEP_MM_S = 0.01, 0.2
_HEADER = [
    *("rig", "case", "runs", "moves reported", "frames ok, %", "ok frames scored", "wrong"),
    *("end ok", "end ok and wrong", "frames to notice", "s to repair", "lag error, ms"),
    "expected / real",
]


@dataclass(frozen=True)
class Work:
    """What happens during a run. `events` come once, after 15 s."""

    seconds: float = 30.0
    jitter_s: float = 0.0
    cameras_drift: bool = False
    target_creeps: bool = False
    events: tuple[Callable[[Scene, Generator], Scene], ...] = ()


def _knocked(scene: Scene, random: Generator) -> Scene:
    return knock(scene, one_of(scene.cameras, random), random)


CASES = {
    "nothing": Work(),
    "8 ms of jitter": Work(jitter_s=0.008),
    "the cameras drift": Work(cameras_drift=True),
    "a knock": Work(events=(_knocked,)),
    "the target slips": Work(events=(slipped,)),
    "both at once": Work(events=(slipped, _knocked)),
    "the target creeps": Work(target_creeps=True),
}
_AN_HOUR = Work(seconds=3600.0, jitter_s=0.008)


class Run(NamedTuple):
    """`noticed_frames` and `repaired_s` count from the event. NaN means never."""

    moves: int
    ok_share: float
    scored: int
    wrong: int
    ends_ok: bool
    ends_wrong: bool
    noticed_frames: float
    repaired_s: float
    lag_error_ms: float
    expected_over_real: float


def run(out: Path) -> str:
    cells = [(name, case, work, SEEDS) for name in RIGS for case, work in CASES.items()]
    cells += [(name, "an hour with 8 ms of jitter", _AN_HOUR, SEEDS[:1]) for name in RIGS[:2]]
    results = Parallel(-1)(delayed(_runs)(name, work, seeds) for name, _, work, seeds in cells)
    rows = [_HEADER]
    for (name, case, *_), runs in zip(cells, results, strict=True):
        moves, ok, *counts, noticed, repaired, lag, ratio = np.array(runs, float).T
        totals = [len(runs), moves.sum(), round(100 * ok.mean(), 1), *np.sum(counts, axis=1)]
        medians = [each[np.isfinite(each)] for each in (noticed, repaired, lag, ratio)]
        figures = [f"{np.median(each):.3g}" if len(each) else "" for each in medians]
        rows.append([name, case, *(f"{total:g}" for total in totals), *figures])
    return published(rows, out / "tracking.csv")


def _runs(name: str, work: Work, seeds: range) -> list[Run]:
    return [tracked(name, work, seed) for seed in seeds]


def tracked(name: str, work: Work, seed: int) -> Run:
    (bench, model), random = _fitted(name, seed), stream(name, seed, "work")
    tracker, lag_s = rig.Tracker(model), random.uniform(0, _LONGEST_LAG_S)
    statuses, ratios = list[str](), list[float]()
    for scene, rows in _log(bench, work, lag_s, random):
        statuses += [tracker.see(*frame[1:]).status for frame in tracker.frames_of(rows)]
        if statuses[-1] == "ok":
            score = bench.test_of(scene, stream(seed, "test"))(tracker.calibration)
            ratios.append(score.expected_mm / score.error_mm)
    wrong = [not WRONG_FACTOR * ratio >= 1 for ratio in ratios]
    is_ok, is_moved = np.equal(statuses, "ok"), np.equal(statuses, "moved")
    since = 1 + np.flatnonzero(~is_ok[round(_EVENT_S * _RATE_HZ) :] & bool(work.events))
    return Run(
        moves=int(np.sum(is_moved[1:] & ~is_moved[:-1])),
        ok_share=float(is_ok.mean()),
        scored=len(wrong),
        wrong=sum(wrong),
        ends_ok=bool(is_ok[-1]),
        ends_wrong=bool(is_ok[-1] and wrong[-1]),
        noticed_frames=since[0] if len(since) else np.nan,
        repaired_s=since[-1] / _RATE_HZ if len(since) and is_ok[-1] else np.nan,
        lag_error_ms=max((abs(ms - 1e3 * lag_s) for ms in tracker.lag_ms.values()), default=np.nan),
        expected_over_real=float(np.median(ratios)),
    )


@cache
def _fitted(name: str, seed: int) -> tuple[FlangeBench, rig.Calibration]:
    bench = FLANGE_RIGS[name].record(FlangeFault(), stream(name, seed))
    return bench, rig.as_calibration(rig.fit(bench.recording, wrist=bench.wrist).model)


def _log(
    bench: FlangeBench, work: Work, lag_s: float, random: Generator
) -> Iterator[tuple[Scene, rig.Recording]]:
    """Half a second at a time, with the scene as it then is."""
    stops = bench.any_poses(round(work.seconds / (_MOVE_S + _REST_S)) + 5, random)
    scene, after = bench.scene, bench.scene
    for event in work.events:
        after = event(after, random)
    axis, direction = directions(random, 2)
    for first in range(0, round(work.seconds * _RATE_HZ), _SCORED_EVERY):
        time_s = (first + np.arange(_SCORED_EVERY)) / _RATE_HZ
        now = after if time_s[0] >= _EVENT_S else scene
        if work.cameras_drift:
            turn_deg = _DRIFT_DEG_S * time_s[0] * axis
            now = replace(now, cameras={n: c.turned(turn_deg) for n, c in now.cameras.items()})
        if work.target_creeps:
            crept = Pose.shift(_CREEP_MM_S * time_s[0] * direction)
            now = Scene(now.cameras, now.target2flange @ crept, now.target2base @ crept)
        shown_s = time_s - lag_s + random.normal(0, work.jitter_s, len(time_s))
        rows = bench.look(now, _flange2base(stops, shown_s), random)
        stamps_s = time_s.repeat(len(bench.points_mm))
        stated = _flange2base(stops, stamps_s)
        rows = rows.replace(
            position_mm=stated.translation_mm,
            orientation=stated.quaternion,
            pixels={name: _with_outliers(seen, random) for name, seen in rows.pixels.items()},
            time_s=stamps_s,
            frame=None,
        )
        yield now, rows


def _flange2base(stops: Pose, time_s: Floats) -> Pose:
    legs, into_s = np.divmod(time_s + _MOVE_S + _REST_S, _MOVE_S + _REST_S)
    start, end = stops[legs.astype(int)], stops[legs.astype(int) + 1]
    return start.stepped(eased(np.minimum(into_s / _MOVE_S, 1))[:, None] * end.twist_from(start))


def _with_outliers(pixels: Floats, random: Generator) -> Floats:
    is_wrong = random.random((len(pixels), 1)) < _WRONG_SHARE
    return pixels + is_wrong * random.normal(0, _WRONG_PX, pixels.shape)
