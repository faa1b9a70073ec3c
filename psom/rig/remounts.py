"""Was the target remounted? From one pose, that looks just like cameras that moved."""

from collections.abc import Collection, Mapping

import numpy as np

from psom.rig.geometry.poses import Pose
from psom.rig.geometry.workspace import evenly
from psom.rig.looks import Evidence, Fitted, Looks, Shift
from psom.rig.solver.robust import chance_limit

LOOKS_AFTER_A_REMOUNT = 3

# A target that was knocked, put back with care, or put back without, in rad and mm.
_REMOUNTS_SD = np.repeat([[0.015, 3.0], [0.05, 8.0], [0.1, 30.0]], 3, axis=1)
_CHANCES = np.array([0.025, 0.02, 0.003])
_FARTHEST = 4.0  # standard deviations
# A camera that is carried and pointed at the workspace again swings about the target too.
_AIMED_AGAIN = np.diag([0.15, 0.15, 0.1, 50, 50, 150])[None]
_FEWEST_RAYS, _MOST_SPLITS = 8, 5
_CLEARLY = float(chance_limit(4))  # A gain in squares that freeing a target never gives by chance.
_SLOW_SHARE = 0.5  # Along a path, a sensor's slow errors can give up so much of the squares.
_HARMLESS = 2.5  # times the expected error: the robot itself misses by so much now and then
_CREEP_MM = 3.0  # A warming arm and its table creep by so much, before all cameras alike.
_LEVER_MM = 200.0  # from the target to a usual point of the workspace


def suspects(seen: Looks, moved: Collection[str]) -> list[list[str]]:
    """For each target, its cameras, unless one of them still sees it where it should."""
    on_wrist = {name: seen.model.sensors[name].on_wrist for name in seen.names}
    groups = ([name for name in seen.names if on_wrist[name] == side] for side in (False, True))
    return [
        names for names in groups if names and set(names) <= set(moved) and seen.model.is_oriented
    ]


def refitted(
    seen: Looks, evidence: Evidence, groups: list[list[str]], moved: Collection[str]
) -> tuple[Fitted, list[str]] | None:
    """The fit with a target free too, and its cameras, if several looks clearly call for that."""
    held = evidence.updated(dict.fromkeys(map(seen.pose_of, moved)))
    choices = [[names] for names in groups] + [groups] * (len(groups) > 1)
    found = [
        (fit.squares + len(each) * _CLEARLY, fit, [name for names in each for name in names])
        for each in choices
        if (fit := _with_targets_free(seen, evidence, each, moved, held))
    ]
    return min(found, key=lambda each: each[0])[1:] if found else None


def _with_targets_free(
    seen: Looks, evidence: Evidence, groups: list[list[str]], moved: Collection[str], held: Fitted
) -> Fitted | None:
    targets = [seen.model.sensors[names[0]].names.target for names in groups]
    free = [*map(seen.pose_of, moved), *targets]
    best = evidence.updated(dict.fromkeys(free))
    clearly = max(_CLEARLY, _SLOW_SHARE * held.freedom * bool(seen.lags))
    if not held.misfit and held.squares - best.squares < clearly:
        return None
    near = {name: best.belief.means[name] for name in free}
    anew = dict(near)
    for names, target in zip(groups, targets, strict=True):
        witness = seen.witness(names[0])
        if len(witness.used) >= (LOOKS_AFTER_A_REMOUNT if witness.views else _FEWEST_RAYS):
            guess = {target: witness.guess(witness.flange_at(seen.frames, None)).target2holder}
            anew |= guess | {seen.pose_of(name): seen.start(name, guess) for name in names}
    best = min(_fitted(seen, near), _fitted(seen, anew), key=lambda each: each.squares)
    if best.misfit or best.freedom < 2 or held.squares - best.squares < clearly:
        return None
    for names in groups:  # Cameras that stayed tell the mount best.
        for kept in (names, *([name] for name in names)):
            others = [name for name in free if name not in map(seen.pose_of, kept)]
            fewer = _fitted(seen, {name: best.belief.means[name] for name in others})
            if fewer.squares - best.squares < chance_limit(3 * len(kept)):
                best, free = fewer, others
                break
    return best


def _fitted(seen: Looks, starts: Mapping[str, Pose]) -> Fitted:
    return seen.evidence(starts).updated(dict.fromkeys(starts))


def barely_moved(shifts: Mapping[str, Shift], names: list[str]) -> list[list[str]]:
    """Of several cameras, choices that may have stayed. One remount is simpler than their moves."""
    near = [name for name in names if (np.abs(shifts[name].twist) < _REMOUNTS_SD[-1]).all()]
    if not near or len(names) == 1:
        return []
    return [near, *([name] for name in near if near != [name])]


def could_have_stayed(
    seen: Looks, evidence: Evidence, moved: Collection[str], choices: list[list[str]], held: Fitted
) -> list[str]:
    """The first choice of cameras in whose place a free target fits the looks about as well."""
    for kept in choices:
        target = seen.model.sensors[kept[0]].names.target
        free = [target, *(seen.pose_of(name) for name in moved if name not in kept)]
        fit = _fitted(seen, {name: evidence.values[name] for name in free})
        if fit.squares - held.squares < chance_limit(3 * len(kept)) / 2:
            return kept
    return []


def could_be_a_bump(seen: Looks, evidence: Evidence, remounted: Fitted) -> bool:
    """Whether cameras that moved between two looks explain them about as well."""

    def squares(frames: slice) -> float:
        part = Looks(seen.model, seen.frames[frames])
        starts = {part.pose_of(name): part.start(name, evidence.values) for name in part.names}
        return _fitted(part, starts).squares if starts else 0.0

    firsts = 1 + evenly(len(seen.frames) - 1, _MOST_SPLITS)
    best = min(squares(slice(first)) + squares(slice(first, None)) for first in firsts)
    # Each further camera brings six more unknowns, which take up some noise.
    return best + 6 * (len(seen.names) - 1) < remounted.squares + _CLEARLY / 4


def witnesses(
    seen: Looks, shifts: Mapping[str, Shift], names: list[str], expected_mm: float
) -> list[str]:
    """The cameras that would not have moved at all, if a remount is the likelier explanation.

    A camera turns about its own centre. A remount makes it seem to swing about the target.
    """
    model = seen.model
    steps = {}
    for name in names:  # How a remount shows as a step of this camera's pose, if one could.
        if np.abs(shifts[name].twist[:3]).max() < _FARTHEST * _REMOUNTS_SD[-1, 0]:
            own, term = seen.pose_of(name), seen.terms[name]
            twists = term.views(model.values, [own, term.sensor.names.target])[1]
            frame = seen.frames.showing(name).argmax()
            as_step = np.linalg.solve(twists[own][frame], twists[term.sensor.names.target][frame])
            remount = np.linalg.solve(as_step, shifts[name].twist)
            if term.sensor.optics and not seen.frames.points_mm.any():  # A light has no turn.
                as_step[:, :3] = remount[:3] = 0
            size_mm = np.linalg.norm(remount * np.repeat([_LEVER_MM, 1], 3))
            harmful = size_mm > max(_HARMLESS * expected_mm, _CREEP_MM)
            if harmful and np.linalg.norm(remount / _REMOUNTS_SD[-1]) < _FARTHEST:
                steps[name] = as_step
    if not steps:
        return []
    old = {name: model.values[seen.pose_of(name)] for name in names}
    new = {name: old[name].stepped(shifts[name].twist) for name in names}
    pivots = {name: Pose.shift(model.sensors[name].pivot_mm) for name in names}

    def mixed(densities: np.ndarray) -> float:
        return float(np.logaddexp.reduce(densities) - np.log(len(densities)))

    def as_a_move(name: str, twist: np.ndarray | None = None) -> float:
        return mixed(
            shifts[name].log_densities(np.vstack([shifts[name].moves, _AIMED_AGAIN]), twist)
        )

    # Either way, each camera is as likely to have been moved as not.
    best: tuple[float, list[str]] = sum(map(as_a_move, names)) - (len(names) - 1) * np.log(2), []
    for witness, as_step in steps.items():
        densities = shifts[witness].log_densities(as_step * _REMOUNTS_SD[:, None])
        total = np.logaddexp.reduce(densities + np.log(_CHANCES))
        stayed = [witness]
        undone = pivots[witness] @ new[witness].inverse() @ old[witness] @ pivots[witness].inverse()
        for other in (name for name in names if name != witness):
            twist = (new[other] @ pivots[other].inverse() @ undone @ pivots[other]).twist_from(
                old[other]
            )
            both = shifts[other]._replace(
                covariance=shifts[other].covariance
                + _turned(shifts[witness], old[other].rotation @ old[witness].rotation.T)
            )
            densities = np.array(
                [both.log_densities(np.zeros((1, 6, 6)), twist)[0], as_a_move(other, twist)]
            )
            total, stayed = (
                total + mixed(densities),
                stayed + [other] * int(densities[0] > densities[1]),
            )
        best = max(best, (total, stayed))
    return best[1] if steps.keys() >= set(best[1]) else []


def _turned(shift: Shift, rotation: np.ndarray) -> np.ndarray:
    """A step's covariance in another camera's axes."""
    both = np.kron(np.eye(2), rotation)
    return both @ shift.covariance @ both.T
