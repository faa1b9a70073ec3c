"""Cameras that see a light at known positions, with as much model error as the rows support.

    reading(p) = camera(p + robot error(p)) + image error(p)

Both errors are polynomials of the commanded position. The robot's is shared by all cameras, and
the image error takes up glass, water and whatever else no lens model has.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from math import comb

import numpy as np

from psom.arrays import Floats
from psom.errors import InputError
from psom.rig.geometry.camera import Camera, Lens, Optics
from psom.rig.geometry.polynomials import Monomials
from psom.rig.geometry.poses import Pose, unit
from psom.rig.geometry.resection import is_seen, poses_under, resect, robust_dlt, shared_lens
from psom.rig.geometry.workspace import RobotGrid, evenly, find_grid, radius, span_of
from psom.rig.solver.blocks import NONE, Block, Scale
from psom.rig.solver.frames import Frames
from psom.rig.solver.least_squares import Posterior, solve
from psom.rig.solver.measurement import ROBOT_ERROR, Sensor, Sightings
from psom.rig.solver.priors import (
    MOVES_SD,
    WIDE_START,
    decaying,
    held_if_head_on,
    noise_priors,
    optics_prior,
)
from psom.rig.solver.starts import resect_views
from psom.rig.solver.validation import LeftOut, chunks, left_out, unseen

DEGREE = 4

_RICH_DEGREE = 6
FEW_POSITIONS = 16  # They cannot tell a rough error from noise, and would take all for the error.
_POSITIONS_PER_RICH_TERM = 4
_MOST_RICH_COMPONENTS = 8  # The work grows with their cube.
_MOST_VALUES = 8000  # that are fitted; by then the model's error is far below the noise
_USUAL_ERROR_PX, _ERROR_LOG_SD = 0.4, 2.0
_USUAL_SKEW_PX, _SKEW_LOG_SD = 0.2, 1.5  # Only glass or water in the way skews an image by more.
_WIDE_VIEW = 0.38  # rad from the middle; within it a fisheye is just a barrel
_BENT = 0.015  # of the pixels' radius: a DLT that misses by more hints at a wide view
_FISHEYE_FOCALS = (1.2, 2.5)  # in radii of the pixels
FISHEYE_MARGIN = 8.0  # of cost. Other tools take an ordinary lens more readily.

Start = tuple[Sensor, Pose]


@dataclass(frozen=True, eq=False)
class Regularised:
    """A fit. Readings are joined over its cameras, in order: (n, components)."""

    posterior: Posterior
    sensors: tuple[Sensor, ...]
    terms: Monomials | None

    @classmethod
    def of(
        cls,
        position_mm: Floats,
        pixels: Mapping[str, Floats],
        grid: RobotGrid,
        degree: int | None = None,
        settled: float = 0.05,
        lenses: Mapping[str, Lens] = NONE,
    ) -> "Regularised":
        """Degree 0 fits plain cameras, and None as many terms as the rows can use."""
        components = sum(seen.shape[1] for seen in pixels.values())
        if degree is None:
            rich = _POSITIONS_PER_RICH_TERM * comb(_RICH_DEGREE + grid.span.ndim, grid.span.ndim)
            enough = len(position_mm) >= rich and components <= _MOST_RICH_COMPONENTS
            degree = _RICH_DEGREE if enough else DEGREE
        starts = [
            best_start(n, position_mm, seen, grid, lenses.get(n)) for n, seen in pixels.items()
        ]
        terms = Monomials(grid, 1, degree) if degree else None
        fit = cls.started(starts, position_mm, pixels, terms, given=lenses)
        return fit.refitted(position_mm, pixels, settled)

    @classmethod
    def started(
        cls,
        starts: list[Start],
        position_mm: Floats,
        pixels: Mapping[str, Floats],
        terms: Monomials | None,
        wide: bool = True,
        given: Collection[str] = (),
    ) -> "Regularised":
        """Ready to be `refitted`. The lenses of the `given` cameras were calibrated before."""
        blocks: dict[str, Block] = {}
        scales: dict[str, Scale] = {}
        span = span_of(position_mm)
        for sensor, pose in starts:
            blocks[sensor.names.pose] = Block(pose)
            lens, lens_scales = optics_prior(sensor, sensor.name in given)
            blocks[sensor.names.optics] = held_if_head_on(lens, sensor, span, pose)
            scales |= lens_scales
        if terms is not None:
            _add_model_errors(starts, terms, blocks, scales)
            if len(position_mm) <= FEW_POSITIONS:
                for name in decaying(ROBOT_ERROR, terms.degrees)[1]:
                    usual = scales[name].usual
                    scales[name] = scales[name]._replace(value=usual, high=usual)
        fit = cls(Posterior(blocks, [], scales, NONE), tuple(start[0] for start in starts), terms)
        for term in fit.sightings(position_mm, pixels):
            scales |= noise_priors(term, fit.posterior.values)
        # What the start misses may all be model error, so the priors begin wider than that.
        start_px = max(scale.value for scale in scales.values() if scale.pool)
        for name in scales.keys() & {"image skew", "image error"}:
            wide_px = WIDE_START * max(start_px, _USUAL_ERROR_PX)
            scales[name] = scales[name]._replace(value=wide_px if wide else scales[name].usual)
        return fit

    @property
    def starts(self) -> list[Start]:
        """Its cameras without their distortion, for a fit that starts afresh."""
        values, starts = self.posterior.values, []
        for sensor in self.sensors:
            lens, depth = sensor.fitted_optics(values)
            optics = Optics(Lens(*lens[:4], fisheye=lens.fisheye), depth and (1.0, 0.0))
            starts.append((replace(sensor, optics=optics), values[sensor.names.pose]))
        return starts

    def refitted(
        self,
        position_mm: Floats,
        pixels: Mapping[str, Floats],
        settled: float = 0.05,
        moved_at: int | None = None,
        least_px: float = 0.0,
    ) -> "Regularised":
        """From this fit as a start. With `moved_at`, the rows before that one had another pose."""
        rows = self._fitted_rows(len(position_mm))
        terms = self.sightings(position_mm[rows], {name: at[rows] for name, at in pixels.items()})
        blocks, scales = dict(self.posterior.blocks), dict(self.posterior.scales)
        for name in (sensor.names.noise for sensor in self.sensors):
            own = scales[name]
            scales[name] = own._replace(value=max(own.value, least_px), low=max(own.low, least_px))
        if moved_at is not None:
            terms = [
                replace(t, drift_basis=np.eye(6) * (rows < moved_at)[:, None, None]) for t in terms
            ]
            for sensor in self.sensors:
                distance_mm = np.linalg.norm(blocks[sensor.names.pose].value.translation_mm)
                powers = {"turn": np.repeat([1, 0], 3), "slide": np.repeat([0, 1], 3)}
                sd = MOVES_SD[1] * np.repeat([1, distance_mm], 3)
                blocks[sensor.names.drift] = Block.zero(sd, powers)
            scales |= dict.fromkeys(powers, Scale(2.0, 1.0, 1.5))
        return replace(self, posterior=solve(blocks, terms, scales, settled=settled))

    def sightings(
        self, position_mm: Floats, pixels: Mapping[str, Floats] | None = None
    ) -> list[Sightings]:
        frames = Frames.of_light(position_mm, pixels or {})
        basis = robot = None
        if self.terms is not None:
            basis = self.terms.at(position_mm)
            if ROBOT_ERROR in self.posterior.blocks:
                robot = shift_basis(basis, self.terms.grid.span.axes)
        return [Sightings(s, frames, robot, image_basis=basis, robust=False) for s in self.sensors]

    @property
    def noise(self) -> Floats:
        noises = self.posterior.predictive_noises
        return np.concatenate([sensor.noise(noises) for sensor in self.sensors])

    @property
    def cameras(self) -> dict[str, Camera]:
        return {sensor.name: sensor.camera(self.posterior.values) for sensor in self.sensors}

    def readings(self, position_mm: Floats) -> Floats:
        values = self.posterior.values
        parts = (self.sightings(position_mm[some]) for some in self._chunks(len(position_mm)))
        return np.vstack([np.hstack([t.predicted(values)[:, 0] for t in each]) for each in parts])

    def per_mm(self, position_mm: Floats) -> Floats:
        """The cameras' Jacobian (n, components, 3)."""
        values, parts = self.posterior.values, []
        for sensor in self.sensors:
            pose = sensor.mount2cam(values)
            image = sensor.fitted_optics(values).image(pose[None], position_mm)
            parts.append(image.per_local[0] @ pose.rotation)
        return np.concatenate(parts, axis=1)

    def spread(self, position_mm: Floats) -> Floats:
        """(n, components, k); times its transpose, the covariance of `readings`."""
        fit = self.posterior
        terms = [term.everywhere(fit.values) for term in self.sightings(position_mm)]
        parts = [fit.spread(term.linearise(fit.values, fit.noises, fit.blocks)) for term in terms]
        return np.concatenate(parts, axis=1) * self.noise[:, None]

    def left_out(self, position_mm: Floats, pixels: Mapping[str, Floats]) -> LeftOut:
        """(n, components) for the positions that were fitted, with any readings."""
        result = np.empty((2, len(position_mm), len(self.noise)))
        fitted = self._fitted_rows(len(position_mm))
        others = np.setdiff1d(np.arange(len(position_mm)), fitted)
        for rows in [fitted, *(others[some] for some in self._chunks(len(others)))]:
            terms = self.sightings(position_mm[rows], {n: at[rows] for n, at in pixels.items()})
            if rows is fitted:
                parts = left_out(self.posterior, terms)
            else:
                parts = [unseen(self.posterior, term) for term in terms]
            result[:, rows] = np.concatenate(parts, axis=-1)[:, :, 0]
        return LeftOut(*result)

    def _fitted_rows(self, count: int) -> np.typing.NDArray[np.int64]:
        components = sum(sensor.optics.size for sensor in self.sensors if sensor.optics)
        # Not every k-th row, which on a grid could all lie in one plane.
        rows = np.random.default_rng(0).permutation(count)[: _MOST_VALUES // components]
        return np.sort(rows)

    def _chunks(self, count: int) -> list[slice]:
        return chunks(count, 6 * sum(len(block.sd) for block in self.posterior.blocks.values()))


def fit_camera(
    position_mm: Floats, pixels: Floats, given: Lens | None = None
) -> tuple[Camera, Optics]:
    """One camera with lens distortion, and no other error, from readings at known points."""
    lenses = {"": given} if given else {}
    fit = Regularised.of(position_mm, {"": pixels}, find_grid(position_mm), 0, lenses=lenses)
    return fit.cameras[""], fit.sensors[0].fitted_optics(fit.posterior.values)


def shift_basis(terms: Floats, axes: Floats) -> Floats:
    """Twists (n, 6, axes * terms) that shift along each of the axes by each of the terms."""
    twists = np.hstack([np.zeros_like(axes), axes]).T
    return (twists[:, :, None] * terms[:, None, None]).reshape(len(terms), 6, -1)


def robot_error_prior(
    degrees: np.ndarray, axes: int, mm_per_px: float
) -> tuple[Block, dict[str, Scale]]:
    """For the coefficients of `shift_basis`. Linear terms are axes that are not quite square."""
    degrees = np.tile(degrees, axes)
    powers, scales = decaying("robot error", degrees)
    powers |= {"robot skew": degrees == 1, ROBOT_ERROR: degrees > 1}
    scales |= dict.fromkeys(("robot skew", ROBOT_ERROR), _error_scale())
    return Block.zero(np.full(len(degrees), mm_per_px), powers), scales


def is_wide(local_mm: Floats) -> bool:
    """Whether points (n, 3) in a camera's frame span so wide a view that its kind of lens shows."""
    rays = unit(local_mm)
    return bool((rays @ unit(rays.mean(axis=0))).min() < np.cos(_WIDE_VIEW))


def mm_per_px(sensor: Sensor, pose: Pose) -> float:
    assert sensor.optics is not None
    return float(np.linalg.norm(pose.translation_mm, axis=-1).mean() / sensor.optics.lens.fx_px)


def _error_scale() -> Scale:
    return Scale(WIDE_START * _USUAL_ERROR_PX, _USUAL_ERROR_PX, _ERROR_LOG_SD, 1e-4, 1e4)


def _add_model_errors(
    starts: list[Start], terms: Monomials, blocks: dict[str, Block], scales: dict[str, Scale]
) -> None:
    shared = len(starts) > 1  # One camera's image error does as well.
    if shared:
        usual = float(np.mean([mm_per_px(*start) for start in starts]))
        blocks[ROBOT_ERROR], own = robot_error_prior(terms.degrees, terms.grid.span.ndim, usual)
        scales |= own
    for sensor, _ in starts:
        assert sensor.optics is not None
        degrees = np.tile(terms.degrees, sensor.optics.size)
        of_depth = np.arange(len(degrees)) >= 2 * len(terms.degrees)
        powers, own = decaying("robot error", degrees)
        kinds = {"image skew": ~of_depth & (degrees == 1), "image error": ~of_depth & (degrees > 1)}
        kinds |= {"depth error": of_depth} if of_depth.any() else {}
        blocks[sensor.names.image_error] = Block.zero(np.ones(len(degrees)), powers | kinds)
        scales |= own | dict.fromkeys(kinds, _error_scale())
    scales["image skew"] = _error_scale()._replace(usual=_USUAL_SKEW_PX, log_sd=_SKEW_LOG_SD)


def best_start(
    name: str, position_mm: Floats, pixels: Floats, grid: RobotGrid, given: Lens | None = None
) -> Start:
    """The given lens, an ordinary one, or a fisheye if the view is wide and clearly prefers it."""
    rows = np.flatnonzero(is_seen(pixels))
    rows = rows[np.random.default_rng(0).permutation(len(rows))[evenly(len(rows), 500)]]
    position_mm, pixels, span = position_mm[rows], pixels[rows], grid.span
    camera, depth = resect(position_mm, pixels), (1.0, 0.0) if pixels.shape[1] == 3 else ()
    sensor = Sensor(name, Optics(given or shared_lens([camera.lens]), depth), span.origin_mm)
    if given:
        points_mm = position_mm - span.origin_mm
        return sensor, resect_views(Optics(given), points_mm[None], pixels[None])[0, 0]
    starts = [(sensor, camera.pose @ Pose.shift(span.origin_mm))]
    wide, size_px = is_wide(camera.to_camera_frame(position_mm)), radius(pixels[:, :2])
    residuals_px = np.linalg.norm(camera.project(position_mm) - pixels[:, :2], axis=1)
    if not wide and np.median(residuals_px) < _BENT * size_px:
        return starts[0]
    lenses = [camera.lens._replace(fy_px=camera.lens.fx_px)] if span.ndim == 3 else []
    middle_px = (pixels[:, :2].min(axis=0) + pixels[:, :2].max(axis=0)) / 2
    lenses += [Lens(f * size_px, f * size_px, *middle_px) for f in _FISHEYE_FOCALS[len(lenses) :]]
    for lens in lenses:
        lens = lens._replace(fy_px=np.copysign(lens.fy_px, camera.lens.fy_px), fisheye=True)
        with suppress(InputError):
            pose = poses_under(
                np.eye(3), [robust_dlt(position_mm, lens.ideal(pixels[:, :2]))], span
            )
            starts.append((replace(sensor, optics=Optics(lens, depth)), pose[0]))

    def judged(start: Start) -> tuple[float, Start]:
        fit = Regularised.started([start], position_mm, {name: pixels}, None)
        fit = fit.refitted(position_mm, {name: pixels}, settled=0.5)
        margin = 0.0
        if fit.cameras[name].lens.fisheye:
            wide = is_wide(fit.cameras[name].to_camera_frame(position_mm))
            margin = FISHEYE_MARGIN if wide else np.inf
        return fit.posterior.surprise + margin, fit.starts[0]

    return min(map(judged, starts), key=lambda pair: pair[0])[1]
