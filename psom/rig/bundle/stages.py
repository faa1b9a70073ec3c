"""The bundle adjustment of every rig, in stages that each add what the data support.

Plain cameras and their lags come first, as along one path a smooth error could absorb a lag. Then
come the errors of the robot and of the images, and last any motion of the cameras.
"""

from collections.abc import Collection
from dataclasses import replace
from math import comb

import numpy as np

from psom.arrays import Floats, Integers
from psom.rig.bundle.adjustment import ROUGH, Adjustment
from psom.rig.bundle.camera_motion import with_camera_motion
from psom.rig.bundle.starts import DltStart, Start, first_start
from psom.rig.bundle.unknowns import Guessed, Problem, unsolved
from psom.rig.geometry.camera import Camera, Lens, Optics
from psom.rig.geometry.chain import fit_chain
from psom.rig.geometry.polynomials import Monomials
from psom.rig.geometry.workspace import RobotGrid, evenly, find_grid, places_of, radius
from psom.rig.model import priors
from psom.rig.model.frames import Frames
from psom.rig.model.measurement import ROBOT_ERROR
from psom.rig.model.robot_errors import RobotErrors
from psom.rig.model.sensors import CameraSensor, Sensor
from psom.rig.solver.blocks import Block, Unknowns
from psom.rig.solver.robust import lengths_of, median
from psom.rig.thresholds import (
    FEW_POSITIONS,
    FEWEST_ON_A_PATH,
    FISHEYE_MARGIN,
    MOST_POINTS,
    MOST_VIEWS,
)

LIGHT_DEGREE, _RICH_DEGREE = 4, 6
_POSITIONS_PER_RICH_TERM = 4
_MOST_RICH_COMPONENTS = 8  # The work grows with their cube.
_DETERMINED = 0.25  # of their prior variance: terms that the data fix so well call for higher ones
_FISHEYE_VIEW, _FISHEYE_K1 = 0.55, -0.12  # rad off the axis; nearer, Brown's model does as well
_TIME_PARTS = 3
_CORRELATED = 0.2  # the signs of residuals that share an error
_SCREENINGS = 4


def adjusted(problem: Problem, may_creep: bool = True) -> Adjustment:
    """The whole fit. A camera can be seen to move only within one set-up."""
    boards = problem.frames.points_mm.shape[1] > 1
    most = MOST_VIEWS if boards else MOST_POINTS
    fit = _staged(problem, _thinned(problem.frames, most), may_creep)
    if problem.lags_s:
        # Frames that share their errors would count many times, and the fit would follow those.
        most = min(most, len(fit.fitted))
        if (fewer := max(most // _frames_alike(fit), FEWEST_ON_A_PATH)) <= 0.6 * most:
            return _staged(problem, _thinned(problem.frames, fewer), may_creep)
    return fit


def without_errors(fit: Adjustment) -> Adjustment:
    """Plain cameras, fitted to the same views. They take up what they can of the errors."""
    assert fit.plain is not None
    motion = {sensor.names.drift for sensor in fit.sensors.values()}
    blocks = {name: block for name, block in fit.posterior.blocks.items() if name in motion}
    scales = {name: fit.posterior.scales[name] for each in blocks.values() for name in each.powers}
    return fit.solved(
        None, Unknowns(fit.plain.blocks, fit.plain.scales) | Unknowns(blocks, scales), robust=False
    )


def plain_fit(sensor: Sensor, frames: Frames, lens_given: bool) -> Adjustment:
    """The first stage for one sensor in one set-up, with no view set aside."""
    name, frames = sensor.name, frames.of_sensors([sensor.name])
    start = first_start(sensor, frames, frames.showing(name), lens_given)
    guesses = {name: [Guessed(start, start.guess(start.flange_at(frames)))]}
    problem = Problem(
        frames, np.zeros(len(frames), np.int64), guesses, [name] * lens_given, {}, None
    )
    fit = replace(unsolved(problem, start.used), used={name: np.ones(len(start.used), bool)})
    return fit.solved(ROUGH)


def fit_camera(position_mm: Floats, pixels: Floats) -> tuple[Camera, Optics]:
    """One camera with lens distortion, and no other error, from readings at known points."""
    frames, blank = _lone_camera(position_mm, pixels)
    fit = _with_best_lenses(plain_fit(blank, frames, lens_given=False), ()).solved()
    sensor, values = fit.sensors[""], fit.posterior.values
    assert isinstance(sensor, CameraSensor)
    return sensor.camera(values), sensor.optics(values)


def fisheye_of(position_mm: Floats, pixels: Floats) -> Lens | None:
    """The lens of `fit_camera`, without its distortion, if that is a fisheye."""
    frames, blank = _lone_camera(position_mm, pixels)
    start = Start.of(blank, frames, frames.showing(""))
    if not (isinstance(start, DltStart) and start.may_be_a_fisheye(frames)):
        return None
    lens = fit_camera(position_mm, pixels)[0].lens
    return Lens(*lens[:4], fisheye=True) if lens.fisheye else None


def _lone_camera(position_mm: Floats, pixels: Floats) -> tuple[Frames, CameraSensor]:
    sensor = CameraSensor(name="", nominal=Optics.unknown(pixels.shape[1]))
    return Frames.of_light(position_mm, {"": pixels}), sensor


def _staged(problem: Problem, fitted: Integers, may_creep: bool) -> Adjustment:
    plain = _with_best_lenses(unsolved(problem, fitted).solved(ROUGH), problem.given)
    plain = replace(plain, plain=plain.posterior)
    fit = _screened(_with_arm_errors(plain) if plain.is_oriented else _with_light_errors(plain))
    if not problem.setups.any() and (moving := with_camera_motion(fit, may_creep)) is not fit:
        return moving if moving.posterior is fit.posterior else _screened(moving.solved())
    return fit


def _screened(fit: Adjustment) -> Adjustment:
    """Refitted until it has just the views that the others predict."""
    for _ in range(_SCREENINGS):
        if (screened := fit.screened()) is fit:
            break
        fit = screened.solved()
    return fit


def _thinned(frames: Frames, most: int) -> Integers:
    """So many frames, spread over time and shared out among cameras that see different ones."""
    showing = [frames.showing(name) & frames.telling_visits for name in frames.readings]
    picked = [np.flatnonzero(each) for each in showing]
    together = np.flatnonzero(np.any(showing, 0))
    if sum(map(len, picked)) > 1.5 * len(together):
        picked = [together]
    stops = frames.trajectory is None
    return np.unique(
        np.concatenate([each[_spread(len(each), most // len(picked), stops)] for each in picked])
    )


def _spread(count: int, most: int, unevenly: bool) -> Integers:
    """Every k-th frame of a grid could lie in one plane, so stops are picked `unevenly`."""
    picked = evenly(count, most)
    if unevenly and count > most:
        picked[1:-1] = np.random.default_rng(0).integers(picked[:-2] + 1, picked[1:-1] + 1)
    return picked


def _frames_alike(fit: Adjustment) -> int:
    """How many frames in a row share their errors, as those of a moving robot may."""
    longest = 1
    for name, term in fit.terms.items():
        residuals = term.residuals(fit.shared_values)[fit.used[name]][..., :2]
        signs = np.sign(np.nan_to_num(residuals).mean(axis=1))
        while (
            longest < len(signs) // 4 and np.mean(signs[longest:] * signs[:-longest]) > _CORRELATED
        ):
            longest += 1
    return longest


def _with_best_lenses(best: Adjustment, given: Collection[str]) -> Adjustment:
    """Where a view is wide and bent, the kind of lens that the frames prefer."""
    for name, term in best.terms.items():
        if not isinstance(term.sensor, CameraSensor) or name in given:
            continue
        (lens, depth), names = term.sensor.optics(best.posterior.values), term.sensor.names
        reach_px = best.reach_px(name, lens)
        if not lens.fisheye and (lens.k1 > _FISHEYE_K1 or reach_px < _FISHEYE_VIEW * lens.fx_px):
            continue
        sensor = replace(
            term.sensor, nominal=Optics(Lens(*lens[:4], fisheye=not lens.fisheye), depth)
        )
        other = replace(best, terms={**best.terms, name: replace(term, sensor=sensor)})
        unknowns = priors.started_at(best.unknowns, [names.noise], 0.02 * reach_px)
        other, best = other.solved(None, unknowns | priors.optics_prior(sensor)), best.solved()
        margin = -FISHEYE_MARGIN if lens.fisheye else FISHEYE_MARGIN
        if other.posterior.neg2_log_evidence + margin < best.posterior.neg2_log_evidence:
            best = other
    return best


def _with_errors(plain: Adjustment, robot: RobotErrors, errors: Unknowns) -> Adjustment:
    fit = replace(plain, robot=robot)
    terms = {name: fit.with_error_bases(term) for name, term in fit.terms.items()}
    fit = replace(fit, terms=terms).solved(None, plain.unknowns | errors)
    if fit.frames.trajectory is None:
        return fit
    # Along one path, a sensor's slow error looks like the robot's, but does not carry over.
    held = {name: Block.zero(0 * block.sd) for name, block in errors.blocks.items()}
    return min(fit, fit.solved(None, plain.unknowns | Unknowns(held)), key=_carried_over_mm)


def _with_arm_errors(plain: Adjustment) -> Adjustment:
    frames, first = plain.frames, next(iter(plain.terms.values()))
    shown = np.any(list(plain.used.values()), axis=0)
    anchors_mm = first.flange2base(plain.shared_values)[0][shown].apply(plain.robot.anchor_mm)
    robot = replace(plain.robot, grid=RobotGrid.around(anchors_mm))
    if (joints_deg := frames.joints_deg) is not None:
        known = shown & np.isfinite(joints_deg).all(axis=1)
        poses = frames.flange2base[known], joints_deg[known]
        if known.sum() > joints_deg.shape[1] + 1 and (chain := fit_chain(*poses)):
            robot = robot.with_chain(chain, *poses)
    return _with_errors(plain, robot, priors.arm_prior(robot))


def _with_light_errors(plain: Adjustment) -> Adjustment:
    """Polynomials of the commanded position, with as many terms as the rows can use."""
    position_mm = _believable_positions(plain)
    grid, places = find_grid(position_mm).covering(position_mm), len(places_of(position_mm))
    sensors, values = plain.sensors.values(), plain.posterior.values
    # What plain cameras miss may all be model error, so the priors begin wider than that.
    start_px = priors.WIDE_START * max(map(plain.noise, plain.terms))

    def of_degree(degree: int) -> Adjustment:
        terms, errors = Monomials(grid, 1, degree), Unknowns()
        if len(sensors) > 1:  # One camera's image error does as well.
            mm_per_px = float(np.mean([sensor.mm_per_unit(values) for sensor in sensors]))
            errors = priors.light_shift_prior(terms.degrees, mm_per_px)
        for sensor in sensors:
            errors |= priors.image_error_prior(sensor, terms.degrees)
        errors = priors.started_at(errors, ["image skew", "image curve"], start_px)
        errors = priors.without_rough_errors(errors) if places <= FEW_POSITIONS else errors
        return _with_errors(plain, RobotErrors.of_a_light(terms), errors)

    fit, ndim = of_degree(LIGHT_DEGREE), grid.span.ndim
    enough = places >= _POSITIONS_PER_RICH_TERM * comb(_RICH_DEGREE + ndim, ndim)
    if enough and sum(sensor.size for sensor in sensors) <= _MOST_RICH_COMPONENTS:
        highest = fit.robot.terms.degrees == LIGHT_DEGREE
        blocks = {
            ROBOT_ERROR,
            *(s.names.image_error for s in sensors),
        } & fit.posterior.blocks.keys()
        shares = [fit.posterior.determined(name).reshape(-1, len(highest)) for name in blocks]
        if max(each[:, highest].mean() for each in shares) > _DETERMINED:
            return of_degree(_RICH_DEGREE)
    return fit


def _believable_positions(plain: Adjustment) -> Floats:
    """Without any that is so far off for all cameras that it must be mistyped."""
    frames, near = plain.every_frame, np.zeros(len(plain.every_frame), bool)
    for name, read in frames.readings.items():
        term = plain.term_at(name, np.arange(len(frames)), errors=False)
        misses_px = lengths_of(term.residuals(plain.shared_values)[:, 0, :2])
        usual_px = 20 * median(misses_px[frames.showing(name)])
        near |= misses_px < max(radius(read[frames.showing(name), 0, :2]) / 2, usual_px)
    return frames.flange2base.translation_mm[near]


def _carried_over_mm(fit: Adjustment) -> float:
    """How well each large part of a motion is predicted from the rest."""
    misses_mm = []
    for name, each in fit.held_out_in_time(_TIME_PARTS).items():
        first = each.residuals[fit.used[name]][..., fit.terms[name].sensor.parts[0][1]]
        misses_mm.append(np.nanmean(lengths_of(first)) * fit.noise_mm(name) / fit.noise(name))
    return float(np.mean(misses_mm))
