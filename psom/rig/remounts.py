"""Was the target remounted? From one pose, that looks just like cameras that moved."""

from collections.abc import Collection, Mapping

import numpy as np

from psom.rig.estimation.robust import chance_limit
from psom.rig.geometry.poses import Pose
from psom.rig.looks import Evidence, Fitted, Looks, Shift

LOOKS_AFTER_A_REMOUNT = 3

# A target that was knocked, put back with care, or put back without, in rad and mm.
_REMOUNTS_SD = np.repeat([[0.015, 3.0], [0.05, 8.0], [0.1, 30.0]], 3, axis=1)
_CHANCE = 0.05
_FARTHEST = 4.0  # standard deviations
# A camera that is carried and pointed at the workspace again swings about the target too.
_AIMED_AGAIN = np.diag([0.15, 0.15, 0.1, 50, 50, 150])[None]
_FEWEST_RAYS = 8
_HARMLESS = 2.5  # times the expected error: the robot itself misses by so much now and then
_LEVER_MM = 200.0  # from the target to a usual point of the workspace


def suspects(seen: Looks, moved: Collection[str]) -> list[list[str]]:
    """For each target, its cameras, unless one of them still sees it where it should."""
    on_wrist = {name: seen.model.sensors[name].on_wrist for name in seen.names}
    groups = ([name for name in seen.names if on_wrist[name] == side] for side in (False, True))
    return [
        names for names in groups if names and set(names) <= set(moved) and seen.model.is_oriented
    ]


def refitted(
    seen: Looks, evidence: Evidence, names: list[str], moved: Collection[str]
) -> Fitted | None:
    """The fit with these cameras' target free too, if several looks clearly call for that."""
    target, free = seen.model.sensors[names[0]].names.target, [seen.pose_of(name) for name in moved]
    held, best = (evidence.updated(dict.fromkeys(each)) for each in (free, [*free, target]))
    if not held.misfit and held.squares - best.squares < chance_limit(4):
        return None
    tries = [{name: best.belief.means[name] for name in [*free, target]}]
    witness = seen.witness(names[0])
    if len(witness.used) >= (LOOKS_AFTER_A_REMOUNT if witness.views else _FEWEST_RAYS):
        guess = {target: witness.guess(witness.flange_at(seen.frames, None)).target2holder}
        tries.append(
            tries[0] | guess | {seen.pose_of(name): seen.start(name, guess) for name in names}
        )

    def fitted(starts: Mapping[str, Pose]) -> Fitted:
        return seen.evidence(starts).updated(dict.fromkeys(starts))

    best = min(map(fitted, tries), key=lambda each: each.squares)
    if best.misfit or best.freedom < 2 or held.squares - best.squares < chance_limit(4):
        return None
    for kept in (names, *([name] for name in names)):  # Cameras that stayed tell the mount best.
        still = [seen.pose_of(name) for name in kept]
        fewer = fitted({name: best.belief.means[name] for name in tries[0] if name not in still})
        if fewer.squares - best.squares < chance_limit(3 * len(kept)):
            return fewer
    return best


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
            harmful = (
                np.linalg.norm(remount * np.repeat([_LEVER_MM, 1], 3)) > _HARMLESS * expected_mm
            )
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

    best: tuple[float, list[str]] = sum(map(as_a_move, names)), []
    for witness, as_step in steps.items():
        total = mixed(shifts[witness].log_densities(as_step * _REMOUNTS_SD[:, None]))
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
        best = max(best, (total + np.log(_CHANCE / len(names)), stayed))
    return best[1]


def _turned(shift: Shift, rotation: np.ndarray) -> np.ndarray:
    """A step's covariance in another camera's axes."""
    both = np.kron(np.eye(2), rotation)
    return both @ shift.covariance @ both.T
