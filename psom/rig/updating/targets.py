"""A target that is elsewhere, or is another one: recognising it, and guessing its pose."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from psom.rig.bundle.starts import Start
from psom.rig.calibration import Displacement
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.workspace import evenly
from psom.rig.model.rig_model import RigModel
from psom.rig.model.targets import Board
from psom.rig.recording import Recording
from psom.rig.solver.blocks import Values
from psom.rig.solver.robust import lengths_of
from psom.rig.updating.evidence import FREE_SD
from psom.rig.updating.looks import Looks

# Of another target's shape. A few looks cannot size these, so they are a careless print's.
_SHAPE_SD = np.array([0.01, 0.002, 0.002, 0.003, 0.003, 0.003])
_CAMERAS_TRIED, _VIEWS_TRIED = 3, 3  # as starts for the pose of a moved target
ORIENTATIONS_FOR_A_MOUNT = 3


def with_other_targets(looks: Looks, observations: Recording) -> tuple[Looks, list[bool]]:
    """If the points are not those of a mount's target, the model gets theirs, with no known pose.

    Returns those mounts too.
    """
    model, frames, renewed = looks.model, looks.frames, []
    for on_wrist in model.mounts if model.has_points else ():
        if not (names := looks.names_on(on_wrist)):
            continue
        seen = np.logical_or.reduce([frames.seen(name) for name in names])
        points_mm, known = frames.points_mm[seen], model.target(on_wrist)
        labels = None if observations.point is None else observations.point[frames.rows[seen]]
        assert isinstance(known, Board)
        if known.has(points_mm, labels):
            continue
        board, own = Board.of(points_mm, labels), model.sensors[names[0]].names
        sensors = {
            n: replace(s, target=board) if s.on_wrist == on_wrist else s
            for n, s in model.sensors.items()
        }
        unknown = {
            own.target: (model.values[own.target], FREE_SD),
            own.shape: (0 * _SHAPE_SD, _SHAPE_SD),
        }
        model = replace(model, sensors=sensors, belief=model.belief.forgetting(unknown))
        renewed.append(on_wrist)
    return Looks(model, frames) if renewed else looks, renewed


def target_move(model: RigModel, on_wrist: bool, values: Values) -> Displacement:
    """From where the model has that target to where these values put it."""
    block = model.target_block(on_wrist)
    return Displacement.of_target(model.values[block], values[block])


def target_if_still(looks: Looks, name: str, placed: Pose) -> Pose:
    """The target's pose if this camera has not moved, from the camera's if the target has not.

    That holds for the first frame in which it saw anything.
    """
    term, values = looks.terms[name], looks.model.values
    frame, target = looks.frames.showing(name).argmax(), term.sensor.names.target
    view = term.views({**values, looks.pose_of(name): placed})[0][frame]
    return values[target] @ term.views(values)[0][frame].inverse() @ view


def with_moved_target(looks: Looks, on_wrist: bool, held: Values) -> Iterator[Values]:
    """Poses that fit the looks with this mount's target elsewhere, for the others' `held` poses.

    Each camera in turn is taken to be still. With enough orientations, none need be.
    """
    names = looks.names_on(on_wrist)
    target = looks.model.target_block(on_wrist)

    def with_cameras(pose: Pose, still: str | None) -> Values:
        starts = {looks.pose_of(n): looks.placed(n, {target: pose})[0] for n in names if n != still}
        kept = (
            {}
            if still is None
            else {looks.pose_of(still): looks.model.values[looks.pose_of(still)]}
        )
        if len(looks.frames) == 1:
            return {**held, **starts, **kept, target: pose}
        others = {name: value for name, value in held.items() if name not in kept}
        solved = looks.solved({**others, **starts, target: pose})
        return {name: solved[name] for name in {*held, *starts, *kept, target}}

    for name in [name for name in names if looks.can_place(name)][:_CAMERAS_TRIED]:
        alone = looks.alone(name)
        yield with_cameras(alone.solved({target: _seen_by(alone, name)})[target], name)
    sensor = looks.model.sensors[names[0]].as_fitted(looks.model.values)
    start = Start.of(sensor, looks.frames, np.ones(len(looks.frames), bool))
    fewest = ORIENTATIONS_FOR_A_MOUNT if sensor.target.shows_its_turn else start.fewest
    if len(start.used) >= fewest and looks.has_orientations(ORIENTATIONS_FOR_A_MOUNT):
        flange = looks.terms[names[0]].lagged(looks.frames[start.used], looks.model.values)
        yield with_cameras(start.guess(flange).target2holder, None)


def _seen_by(looks: Looks, name: str) -> Pose:
    """Of the target's poses by single views of a still camera, the one that suits all best."""
    term, values = looks.terms[name], looks.model.values
    target, candidates = term.sensor.names.target, []
    shown = np.flatnonzero(looks.frames.showing(name))
    for frame in (
        shown[evenly(len(shown), _VIEWS_TRIED)] if term.sensor.target.shows_its_turn else ()
    ):
        one = looks.picked([frame])
        placed = one.placed(name)
        candidates += [target_if_still(one, name, placed[index]) for index in (0, 1)]

    def misfit(pose: Pose) -> float:
        return float(
            np.nanmean(np.sqrt(lengths_of(term.residuals({**values, target: pose})[..., :2])))
        )

    return min([values[target], *candidates], key=misfit)
