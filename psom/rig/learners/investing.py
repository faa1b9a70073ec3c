"""From a recording of several set-ups to an investment, by the learner that does best."""

from dataclasses import replace

import numpy as np

from psom.core.psom import PSOM
from psom.errors import InputError, unknown_name
from psom.rig.direct import direct, seen_rows
from psom.rig.investment import METHODS, Investment
from psom.rig.joints import joint_map
from psom.rig.learners.accuracy import plan
from psom.rig.learners.bundle import FEWEST_VIEWS
from psom.rig.learners.estimate import Lattices, Learner
from psom.rig.learners.geometric_fit import GeometricFit
from psom.rig.learners.held_out import Without, scored
from psom.rig.learners.keep import Keep
from psom.rig.learners.messages import listed, more_needed
from psom.rig.learners.meta_grid import learn_meta, with_spacing
from psom.rig.learners.sites import Sites
from psom.rig.recording import JOINTS, POSITION, Recording
from psom.rig.resection import is_seen
from psom.rig.robot_grid import RobotGrid, find_grid
from psom.wording import counted

MAX_SETUPS = 2000

_CLEAR_WIN = 0.85
_UNKEPT = 1.5  # times the tolerance


def invested(
    recording: Recording, method: str | None, lattices: Lattices, held_out: bool
) -> Investment:
    if method is not None and method not in METHODS:
        raise unknown_name("method", method, METHODS)
    rows = _checked(recording)
    grid = find_grid(rows.position_mm)
    if grid.span.ndim < 2:
        raise InputError(f"{rows.source}: the positions lie on one line; a camera needs a plane.")
    spacing = lattices.skill_spacing if grid.regular else "even"
    grid = replace(grid, lattice=with_spacing(grid.lattice, spacing, lattices.skill_window))
    sites, robot = Sites.of(grid, rows), _robot(rows, grid)
    denser = len(rows) < len(recording) or not grid.regular
    dense = joint_map(recording) if denser else None

    options = {}
    for each in [method] if method else METHODS if held_out else METHODS[:1]:
        learner, without = _learned(each, rows, grid, robot, sites, lattices)
        options[each] = _described(each, learner, dense, len(np.unique(rows.setup)))
        if held_out:
            options[each] = scored(options[each], rows, without)
    best, *others = options.values()
    for other in others:
        # A few set-ups cannot tell close learners apart, and more observations are no fair lead.
        fair = other.observations_needed <= best.observations_needed
        if fair and other.held_out_mm < _CLEAR_WIN * best.held_out_mm:
            best = other
    return replace(best, scores={k: v for each in options.values() for k, v in each.scores.items()})


def _checked(recording: Recording) -> Recording:
    if not recording.cameras:
        raise InputError(f"{recording.source} has no camera.")
    rows = seen_rows(recording)
    for name, pixels in recording.pixels.items():
        if not is_seen(pixels).any():
            raise InputError(f"{recording.source}: camera {name!r} saw the light in no row.")
    for row in np.flatnonzero(np.isnan(rows.position_mm).any(axis=1)):
        raise InputError(f"{rows.source}, row {rows.lines[row]}: the position is blank.")
    if not 2 <= (count := len(np.unique(rows.setup))) <= MAX_SETUPS:
        raise InputError(
            f"{rows.source} has pixels from {counted(count, 'set-up')}. Learning to "
            f"adapt takes 2 to {MAX_SETUPS:,}; nine are usual."
        )
    return rows


def _robot(rows: Recording, grid: RobotGrid) -> PSOM:
    """The part of the T-PSOM that no camera changes."""
    weights = direct(rows, grid).weights
    return PSOM(grid.lattice, {key: weights[key] for key in (POSITION, JOINTS) if key in weights})


def _learned(
    method: str, rows: Recording, grid: RobotGrid, robot: PSOM, sites: Sites, lattices: Lattices
) -> tuple[Learner, Without]:
    """The learner, and a function that learns it again without one set-up."""

    def meta(some: Recording) -> Learner:
        return learn_meta(some, grid, robot, sites, lattices)

    if method == "meta":
        return meta(rows), lambda label: meta(rows[rows.setup != label])
    fit = GeometricFit.of(rows, grid, robot, sites)
    return fit.learner(), lambda label: fit.without(label).learner()


def _described(method: str, learner: Learner, dense: PSOM | None, setups: int) -> Investment:
    chosen = plan(learner)
    keep, notes = {}, []
    for name in learner.eyes:
        landmark_mm, landmark_px, scatter = learner.landmark(name)
        limits, tolerances = _UNKEPT * chosen.strict[name], chosen.tolerances[name]
        # What was not kept is fitted afresh, but only within about the range that was seen.
        tolerances = np.where(scatter > limits, np.minimum(tolerances, 2 * scatter), tolerances)
        aim, height, twist = tolerances.tolist()
        keep[name] = Keep(landmark_mm, landmark_px, aim, height, twist, scatter)
        if not learner.area(name).ndim:
            notes.append(f"Camera {name!r} never moved in training, so leave it where it is.")
            continue
        if setups < FEWEST_VIEWS or np.isnan(scatter).all():
            notes.append(f"So few set-ups cannot show what stays fixed when camera {name!r} moves.")
            continue
        notes.append(keep[name].text(name))
        if unkept := keep[name].unkept(limits):
            notes.append(f"In training, camera {name!r} varied {listed(unkept)}.")
    if chosen.needed > 1:
        notes.append(more_needed(chosen.needed))
    return Investment(method, learner, chosen.points_mm, chosen.needed, keep, dense, tuple(notes))
