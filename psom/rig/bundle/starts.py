"""First guesses in closed form, each from what one sensor saw in one set-up.

Any reading of the robot's poses can be tried on a start, which is how mistakes and lags are found.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.errors import InputError
from psom.rig.geometry.camera import Lens
from psom.rig.geometry.lens_models import BROWN, FISHEYE
from psom.rig.geometry.poses import Pose, unit
from psom.rig.geometry.resection import Dlt, camera_of, fit_dlt, is_seen, robust_dlt, shared_lens
from psom.rig.geometry.workspace import evenly, radius, span_of
from psom.rig.model.frames import Frames
from psom.rig.model.sensors import CameraSensor, Sensor
from psom.rig.solver import hand_eye
from psom.rig.solver.blocks import NONE
from psom.rig.solver.hand_eye import HandEye
from psom.rig.solver.pnp import fixes_a_pose
from psom.rig.solver.robust import lengths_of, median
from psom.rig.thresholds import (
    ASTRAY_MEDIANS,
    CLEARLY_BETTER,
    CLOSE_FIT,
    FRAMES_FOR_A_LENS,
    LAG_STEP_S,
    ROUGH_FIT,
)

LAGS_S = np.arange(-0.25, 0.66, LAG_STEP_S)
_LEAST_MOTION_PX = 50.0
_WIDE_VIEW = 0.38  # rad from the middle; within it a fisheye is just a barrel
_BENT = 0.015  # of the pixels' radius: a DLT that misses by more hints at a wide view
_FISHEYE_FOCALS = 1.2, 1.7, 2.5  # in radii of the pixels
_STEEPEST_PLANE = 5.0  # times foreshortened
_UNPAIRED = 3  # frames that may fit no reading of the rows, as at the ends of a shifted series

# What a sensor would read, (frames, points, size), in any frames.
Predictor = Callable[[Frames], Floats]


@dataclass(frozen=True, eq=False)
class Start(ABC):
    """The frames of one sensor that a first guess is made from.

    Attributes:
        used: their numbers among all frames.
        most: how many it takes at most.
        fewest: how many give a guess.
        fits_within: the score of a right reading of the rows, at worst.
        suspect_from: the score from which the rarer mistakes are tried too.
        surely_within: the score below which no other reading is worth trying.
    """

    most: ClassVar[int]
    fewest: ClassVar[int]
    fits_within: ClassVar[float] = ROUGH_FIT
    suspect_from: ClassVar[float] = ROUGH_FIT
    surely_within: ClassVar[float] = 0.0

    sensor: Sensor
    used: Integers
    points_mm: Floats
    readings: Floats

    @staticmethod
    def of(sensor: Sensor, frames: Frames, among: Flags, most: int | None = None) -> "Start":
        """With the sensor's lens as it is. It must have seen something `among` the frames."""
        seen, points_mm = frames.seen(sensor.name), frames.points_mm - sensor.target.centre_mm
        kind: type[Start] = RayStart if sensor.target.is_placed else DltStart
        usable = among & seen.any(axis=1)
        if sensor.target.shows_its_turn:
            whole = usable & fixes_a_pose(points_mm, seen) if sensor.target.has_points else usable
            kind, usable = (ViewStart, whole) if whole.any() else (kind, usable)
        used = np.flatnonzero(usable & frames.telling_visits)
        used = used[evenly(len(used), min(most or kind.most, kind.most))]
        points_mm, readings = points_mm[used], frames.readings[sensor.name][used]
        if kind is not ViewStart:  # Of too few points for a view, the first stands for the target.
            first = np.arange(len(used)), seen[used].argmax(axis=1), None
            points_mm, readings = 0 * points_mm[first], readings[first]
        return kind(sensor, used, points_mm, readings)

    @classmethod
    @abstractmethod
    def solve(cls, starts: Sequence[Self], flanges: Sequence[Pose]) -> list[HandEye]:
        """For starts of as many frames, each with the flange's poses in those."""

    def guess(self, flange2base: Pose) -> HandEye:
        return self.solve([self], [flange2base])[0]

    @classmethod
    def scores(cls, starts: Sequence[Self], flanges: Sequence[Pose]) -> list[float]:
        """How badly each fits: a share of the motion, or like it."""
        return [median(each.misfits) for each in cls.solve(starts, flanges)]

    def score(self, guess: HandEye, flange2base: Pose) -> float:
        """The same for a guess that was already made."""
        return median(guess.misfits)

    def with_lenses(self, lenses: Sequence[Lens]) -> list[Self]:
        """Those of one kind, with no distortion and one principal point."""
        assert isinstance(self.sensor, CameraSensor)
        nominals = (self.sensor.nominal._replace(lens=lens) for lens in lenses)
        return [replace(self, sensor=replace(self.sensor, nominal=each)) for each in nominals]

    def picked(self, some: Integers) -> Self:
        return replace(
            self, used=self.used[some], points_mm=self.points_mm[some], readings=self.readings[some]
        )

    def predictors(self, subsets: Sequence[Integers], frames: Frames) -> list[Predictor]:
        """From subsets of its frames, of one size."""
        starts = [self.picked(some) for some in subsets]
        guesses = self.solve(starts, [each.flange_at(frames) for each in starts])
        return [self._predictor(guess) for guess in guesses]

    def flange_at(self, frames: Frames, lag_s: float | None = None) -> Pose:
        return frames.lagged_flange(lag_s, self.used)

    def rough_lag_s(self, frames: Frames) -> float:
        """Of equally good lags the shortest, as a robot that rests shows none."""
        guesses = self.solve([self] * len(LAGS_S), [self.flange_at(frames, lag) for lag in LAGS_S])
        scores = np.array([np.sqrt(each.misfits).mean() for each in guesses])
        return float(LAGS_S[np.argmin(scores * (1 + 0.02 * np.abs(LAGS_S) / np.ptp(LAGS_S)))])

    def best_lens(self, frames: Frames) -> Lens:
        """Of several focal lengths, the one that agrees best with the robot."""
        few = self.picked(evenly(len(self.used), FRAMES_FOR_A_LENS))

        def scored(focals: Iterable[float], fisheye: bool = False) -> list[tuple[float, Lens]]:
            lenses = centred_lenses(self.readings, focals, fisheye)
            flanges = [few.flange_at(frames)] * len(lenses)
            return list(zip(few.scores(few.with_lenses(lenses), flanges), lenses, strict=True))

        widest, usual, *_ = tried = scored(BROWN.usual_focals)
        best = min(tried)
        # At one distance any focal length may fit. The score then only follows the noise in the
        # views' angles, which favours a wide lens, and the usual one is the better guess.
        flat = span_of(self.flange_at(frames).translation_mm).ndim < 3
        if flat and usual[0] < 2 * min(best[0], CLOSE_FIT):
            return usual[1]
        # The score falls steadily towards the right focal length, and then rises as steadily.
        at = tried.index(best)
        ends_inside = at > 0 or 2 * usual[0] < tried[2][0]
        if ends_inside and best[0] < ROUGH_FIT * 2 / 3 and at < len(tried) - 1:
            other = min(tried[index] for index in (at - 1, at + 1) if index >= 0)
            zoom = (other[1].fx_px / best[1].fx_px) ** (
                best[0] / (best[0] + other[0]) if best[0] > CLOSE_FIT else 0
            )
            return best[1]._replace(fx_px=zoom * best[1].fx_px, fy_px=zoom * best[1].fy_px)
        if best is widest or best[0] > CLOSE_FIT:  # The view may be wider still.
            best = min(best, *scored(FISHEYE.usual_focals))
            fisheye = min(scored(FISHEYE.usual_focals, fisheye=True))
            best = fisheye if 2 * fisheye[0] < best[0] else best
        return best[1]

    def _holder2mount(self, flange2base: Pose) -> Pose:
        return flange2base.inverse() if self.sensor.on_wrist else flange2base

    def _predictor(self, guess: HandEye) -> Predictor:
        scale, sensor = guess.scale, self.sensor
        values = {sensor.names.shape: np.array([np.log(scale)])}

        def predicted(frames: Frames) -> Floats:
            views = guess.mount2cam @ self._holder2mount(frames.flange2base) @ guess.target2holder
            return sensor.readings(
                values, views, scale * (frames.points_mm - sensor.target.centre_mm)
            )

        return predicted


@dataclass(frozen=True, eq=False)
class ViewStart(Start):
    """Each frame gives the target's whole pose: a board's by perspective-n-point."""

    most = 80
    fewest = 4

    views: Pose | None = None  # (frames, 2), once they are known

    @classmethod
    def solve(cls, starts: Sequence[Self], flanges: Sequence[Pose]) -> list[HandEye]:
        holders = [start._holder2mount(each) for start, each in zip(starts, flanges, strict=True)]
        return hand_eye.from_views(Pose.stack(holders), Pose.stack([s._views() for s in starts]))

    def with_lenses(self, lenses: Sequence[Lens]) -> list[Self]:
        """Another focal length only scales the pixels, so all are resected at once."""
        starts = super().with_lenses(lenses)
        focal_px, _, *centre_px = lenses[len(lenses) // 2][:4]
        zooms = np.array([focal_px / lens.fx_px for lens in lenses])[:, None, None, None]
        pixels = (centre_px + (self.readings[..., :2] - centre_px) * zooms).reshape(
            len(lenses) * len(self.used), -1, 2
        )
        points_mm = np.tile(self.points_mm, (len(lenses), 1, 1))
        views = starts[len(lenses) // 2].sensor.views(NONE, points_mm, pixels)
        own = np.arange(len(views)).reshape(len(lenses), -1)
        return [replace(start, views=views[rows]) for start, rows in zip(starts, own, strict=True)]

    def picked(self, some: Integers) -> Self:
        return replace(super().picked(some), views=self.views and self.views[some])

    def _views(self) -> Pose:
        if self.views is None:
            vars(self)["views"] = self.sensor.views(NONE, self.points_mm, self.readings)
        assert self.views is not None
        return self.views


class RayStart(Start):
    """Each frame gives the direction of one point that lies somewhere on the tool."""

    most = 30
    fewest = 8
    # Its guesses take long. But a long lens on the far side nearly mimics a mirror.
    suspect_from = surely_within = CLOSE_FIT / 3

    @classmethod
    def solve(cls, starts: Sequence[Self], flanges: Sequence[Pose]) -> list[HandEye]:
        return [start._guess(each) for start, each in zip(starts, flanges, strict=True)]

    def _guess(self, flange2base: Pose) -> HandEye:
        optics, pixels = self.sensor.optics(NONE), self.readings[:, 0, :2]
        assert optics is not None
        guess = hand_eye.from_rays(self._holder2mount(flange2base), optics.lens.rays(pixels))
        # As a share of the motion, like a view's. In rad, a long lens would fit anything.
        motion_px = max(float(np.linalg.norm(pixels.std(axis=0))), _LEAST_MOTION_PX)
        return guess._replace(misfits=guess.misfits * abs(optics.lens.fx_px) / motion_px)


class DltStart(Start):
    """Each frame gives the pixel of a known position. The direct linear transform needs no lens."""

    most = 700
    fewest = 7
    fits_within = suspect_from = CLOSE_FIT

    @classmethod
    def solve(cls, starts: Sequence[Self], flanges: Sequence[Pose]) -> list[HandEye]:
        """Only the misfits tell anything: the light is where its positions say."""
        at_rest, guesses = Pose.shift(np.zeros(3)), []
        for start, flange in zip(starts, flanges, strict=True):
            dlt = robust_dlt(flange.translation_mm, start._pixels)
            guesses.append(HandEye(at_rest, at_rest, 1.0, start._misfits(dlt, flange)))
        return guesses

    @classmethod
    def scores(cls, starts: Sequence[Self], flanges: Sequence[Pose]) -> list[float]:
        """Not by a median: on a fine grid, most rows fit even if all are one out of step."""
        return [start._score(each) for start, each in zip(starts, flanges, strict=True)]

    def score(self, guess: HandEye, flange2base: Pose) -> float:
        return self._score(flange2base)

    def predictors(self, subsets: Sequence[Integers], frames: Frames) -> list[Predictor]:
        position_mm, result = self.flange_at(frames).translation_mm, list[Predictor]()
        for some in subsets:
            try:
                dlt = (fit_dlt if len(some) == self.fewest else robust_dlt)(
                    position_mm[some], self._pixels[some]
                )
            except InputError:
                continue
            result.append(lambda at, dlt=dlt: dlt.project(at.flange2base.translation_mm)[:, None])  # type: ignore[misc]
        return result

    def best_lens(self, frames: Frames) -> Lens:
        """That of the DLT, or a fisheye if one fits clearly better."""
        flange = self.flange_at(frames)
        position_mm, pixels = flange.translation_mm, self.readings[:, 0]
        dlt = robust_dlt(position_mm, pixels)
        lens = shared_lens([camera_of(dlt, position_mm, pixels).lens])
        if (bent := median(self._misfits(dlt, flange))) < _BENT:
            return lens
        middle_px, tried = (self._pixels.min(axis=0) + self._pixels.max(axis=0)) / 2, []
        for focal_px in radius(self._pixels) * np.array(_FISHEYE_FOCALS):
            fisheye = Lens(
                focal_px,
                np.copysign(focal_px, lens.fy_px),
                middle_px[0],
                middle_px[1],
                fisheye=True,
            )
            ideal = robust_dlt(position_mm, fisheye.ideal(self._pixels)).project(position_mm)
            tried.append((median(lengths_of(fisheye.pixels(ideal) - self._pixels)), fisheye))
        miss_px, fisheye = min(tried)
        return fisheye if CLEARLY_BETTER * miss_px < bent * radius(self._pixels) else lens

    def may_be_a_fisheye(self, frames: Frames) -> bool:
        flange = self.flange_at(frames)
        dlt = robust_dlt(flange.translation_mm, self._pixels)
        camera = camera_of(dlt, flange.translation_mm, self._pixels)
        wide = is_wide(camera.to_camera_frame(flange.translation_mm))
        return wide or median(self._misfits(dlt, flange)) > _BENT

    @property
    def _pixels(self) -> Floats:
        return self.readings[:, 0, :2]

    def _misfits(self, dlt: Dlt, flange: Pose) -> Floats:
        misses_px = lengths_of(dlt.project(flange.translation_mm)[:, :2] - self._pixels)
        return np.nan_to_num(misses_px / (radius(self._pixels) or np.nan), nan=np.inf)

    def _score(self, flange: Pose) -> float:
        """A DLT absorbs the scale of an axis, but then its pixels are far from square."""
        kept = np.arange(len(self.used))
        if len(kept) > 2 * self.fewest:
            kept = kept[_UNPAIRED:-_UNPAIRED]
        try:
            dlt = fit_dlt(flange.translation_mm[kept], self._pixels[kept])
        except InputError:
            return np.inf
        least = 1.0 if dlt.span.ndim == 3 else _STEEPEST_PLANE
        oblong = np.log(max(dlt.pixel_aspect / least, 1.0))
        return float(np.sqrt(np.mean(self._misfits(dlt, flange)[kept] ** 2)) + oblong)


def first_start(sensor: Sensor, frames: Frames, among: Flags, lens_given: bool) -> Start:
    """With the lens that suits its frames best, unless it has one or needs none."""
    start = Start.of(sensor, frames, among)
    if lens_given or not isinstance(sensor, CameraSensor):
        return start
    nominal = sensor.nominal._replace(lens=start.best_lens(frames))
    return replace(start, sensor=replace(sensor, nominal=nominal))


def astray(misfits: Floats) -> Flags:
    """The frames that a first fit had better leave out."""
    return misfits > max(ASTRAY_MEDIANS * median(misfits), CLOSE_FIT)


def is_wide(local_mm: Floats) -> bool:
    """Whether points (n, 3) in a camera's frame span so wide a view that its kind of lens shows."""
    rays = unit(local_mm)
    return bool((rays @ unit(rays.mean(axis=0))).min() < np.cos(_WIDE_VIEW))


def centred_lenses(readings: Floats, focals: Iterable[float], fisheye: bool = False) -> list[Lens]:
    """With focal lengths in widths of the image, which is taken to be centred on the pixels."""
    ordered = np.sort(readings[is_seen(readings)][:, :2], axis=0)
    rim = len(ordered) // 100
    u_px, v_px = ((ordered[rim] + ordered[-1 - rim]) / 2).tolist()
    width_px = max(2 * abs(u_px), ordered[-1, 0] - ordered[0, 0], 1.0)
    return [Lens(f * width_px, f * width_px, u_px, v_px, fisheye=fisheye) for f in focals]
