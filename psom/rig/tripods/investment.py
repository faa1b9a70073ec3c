"""Learning once from several set-ups, so that a new one takes few observations."""

from dataclasses import replace

import numpy as np

from psom.core.psom import PSOM
from psom.errors import InputError, unknown_name
from psom.rig.calibration import Investment
from psom.rig.findings import Code, Finding
from psom.rig.geometry.resection import is_seen
from psom.rig.geometry.workspace import RobotGrid, Workspace, find_grid
from psom.rig.learner import Keep, Lattices, Learner
from psom.rig.model.joint_map import joint_error_mm, joint_map
from psom.rig.recording import JOINTS, POSITION, Recording, as_recording
from psom.rig.thresholds import FEWEST_SETUPS
from psom.rig.tripods import messages
from psom.rig.tripods.advice import advise
from psom.rig.tripods.direct import direct, seen_rows
from psom.rig.tripods.geometric_training import Bundle
from psom.rig.tripods.held_out import Without, scored
from psom.rig.tripods.meta_training import Prototypes, learn_meta, with_spacing
from psom.wording import counted

METHODS = ("geometric", "meta")
MAX_SETUPS = 2000

_AS_PUBLISHED = Lattices()
_CLEAR_WIN = 0.85  # A few set-ups cannot tell closer learners apart.
_UNKEPT = 1.5  # times the tolerance


def invest(
    recording: Recording,
    method: str | None = None,
    *,
    lattices: Lattices = _AS_PUBLISHED,
    held_out: bool = True,
) -> Investment:
    """Learn from a recording of a light in several set-ups. `psom.rig.fit` screens it first.

    Args:
        method: one of METHODS, or None for the one that does best on held-out set-ups.
        lattices: Chebyshev and Local PSOMs for `meta`.
        held_out: False skips that scoring, which takes most of the time, and that of the joints.
            None is then "geometric".
    """
    if method is not None and method not in METHODS:
        raise unknown_name("method", method, METHODS)
    rows = _checked(as_recording(recording))
    grid = find_grid(rows.position_mm)
    if grid.span.ndim < 2:
        raise InputError(f"{rows.source}: the positions lie on one line; a camera needs a plane.")
    spacing = lattices.skill_spacing if grid.regular else "even"
    grid = replace(grid, lattice=with_spacing(grid.lattice, spacing, lattices.skill_window))
    seen = np.column_stack([is_seen(pixels) for pixels in rows.pixels.values()])
    workspace, weights = Workspace.of(grid, rows.position_mm, seen), direct(rows, grid).weights
    robot = PSOM(grid.lattice, {key: weights[key] for key in (POSITION, JOINTS) if key in weights})

    options = {}
    for each in [method] if method else METHODS if held_out else METHODS[:1]:
        learner, without = _learned(each, rows, grid, robot, workspace, lattices)
        options[each] = _described(each, learner, len(np.unique(rows.setup)))
        if held_out:
            options[each] = scored(options[each], rows, without)
    best, *others = options.values()
    for other in others:
        fair = other.observations_needed <= best.observations_needed
        if fair and other.held_out_mm < _CLEAR_WIN * best.held_out_mm:
            best = other
    joints = joint_map(recording)
    return replace(
        best,
        scores={k: v for each in options.values() for k, v in each.scores.items()},
        joint_map=joints if len(rows) < len(recording) or not grid.regular else None,
        joint_error_mm=joint_error_mm(recording, joints) if held_out else np.nan,
        recording=recording,
    )


def _checked(recording: Recording) -> Recording:
    if not recording.pixels:
        raise InputError(f"{recording.source} has no camera.")
    rows = seen_rows(recording)
    for name, pixels in recording.pixels.items():
        if not is_seen(pixels).any():
            raise InputError(f"{recording.source}: camera {name!r} saw the light in no row.")
    for row in np.flatnonzero(np.isnan(rows.position_mm).any(axis=1)):
        raise InputError(f"{rows.source}, line {rows.lines[row]}: the position is blank.")
    if not 2 <= (count := len(np.unique(rows.setup))) <= MAX_SETUPS:
        raise InputError(
            f"{rows.source} has pixels from {counted(count, 'set-up')}. Learning to "
            f"adapt takes 2 to {MAX_SETUPS:,}; nine are usual."
        )
    return rows


def _learned(
    method: str,
    rows: Recording,
    grid: RobotGrid,
    robot: PSOM,
    workspace: Workspace,
    lattices: Lattices,
) -> tuple[Learner, Without]:
    """The learner, and a function that learns it again without one set-up.

    `robot` is the part of the T-PSOM that no camera changes.
    """

    def meta(seen: list[Prototypes]) -> Learner:
        return learn_meta(seen, grid, robot, workspace, lattices)

    if method == "meta":
        seen = [Prototypes.of(rows, name, grid) for name in rows.cameras]
        return meta(seen), lambda label: meta([each.without(label) for each in seen])
    bundle = Bundle.of(rows, grid, robot, workspace)
    return bundle.learner(), lambda label: bundle.without(label).learner()


def _described(method: str, learner: Learner, setups: int) -> Investment:
    advice, keep, notes = advise(learner), {}, []
    for name in learner.cameras:
        landmark_mm, landmark_px, scatter = learner.landmark(name)
        limits, tolerances = _UNKEPT * advice.strict[name], advice.tolerances[name]
        # What was not kept is fitted afresh, but only within about the range that was seen.
        tolerances = np.where(scatter > limits, np.minimum(tolerances, 2 * scatter), tolerances)
        keep[name] = Keep._make([landmark_mm, landmark_px, *tolerances.tolist(), scatter])
        if not learner.area(name).ndim:
            text = f"Camera {name!r} never moved in training, so leave it where it is."
            notes.append(Finding(Code.ADVICE, text, [name]))
        elif setups < FEWEST_SETUPS or np.isnan(scatter).all():
            text = (
                f"So few set-ups cannot show what stays fixed when camera {name!r} moves. Record "
                "more; nine are usual."
            )
            notes.append(Finding(Code.TOO_FEW_POSES, text, [name]))
        else:
            notes.append(messages.what_to_keep(name, keep[name]))
            notes += messages.unkept(name, keep[name], limits)
    if advice.needed_if_aimed > 1:
        notes.append(messages.more_needed(advice.needed_if_aimed))
    counts = advice.needed, advice.needed_if_aimed
    return Investment(method, learner, advice.points_mm, *counts, keep, notes=tuple(notes))
