"""First guesses for a fit of flange poses: each sensor by itself, in closed form."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.rig.geometry.camera import Lens, Optics
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.resection import is_seen, resect, shared_lens
from psom.rig.geometry.workspace import evenly, span_of
from psom.rig.solver.frames import Frames
from psom.rig.solver.starts import (
    HandEyeGuess,
    fixes_a_pose,
    hand_eye_from_rays,
    hand_eye_from_views,
    rays_of,
    resect_views,
)

LAGS_S = np.arange(-0.25, 0.66, 0.05)  # near enough to each other for a fit to go on from

_FOCALS = 0.55, 0.9, 1.5, 2.6, 5.0  # in widths of the image
_USUAL = 1  # the index of the commonest
_CLEARLY = 2.0  # times less misfit
_WIDE_FOCALS = 0.27, 0.38
_MOST_FRAMES, _MOST_RAYS, _FRAMES_FOR_A_LENS = 80, 30, 10
_LEAST_MOTION_PX = 50.0
_ASTRAY_MEDIANS, _LEAST_ASTRAY = 5.0, 0.05


@dataclass(frozen=True, eq=False)
class Witness:
    """What one sensor saw in one set-up, on which any reading of the robot's poses can be tried.

    Attributes:
        used: the frames that it speaks of.
        views: in each of them, the target's pose in the camera's frame and a rival.
            A light has none.
        oriented: False for a light at known positions.
    """

    name: str
    optics: Optics | None
    on_wrist: bool
    oriented: bool
    used: Integers
    readings: Floats
    views: Pose | None

    @classmethod
    def of(
        cls,
        frames: Frames,
        among: Flags,
        optics: Optics | None,
        name: str,
        on_wrist: bool,
        oriented: bool,
        centre_mm: Floats,
        most: int = _MOST_FRAMES,
    ) -> "Witness":
        seen, points_mm = frames.seen(name), frames.points_mm - centre_mm
        whole = fixes_a_pose(points_mm, seen) & among
        boards = optics is not None and whole.any()
        used = np.flatnonzero(whole if boards else among & seen.any(axis=1))
        used = used[
            evenly(len(used), most if boards or optics is None or not oriented else _MOST_RAYS)
        ]
        readings, views = frames.readings[name][used], None
        if optics is None:
            views = Pose.from_quaternion(readings[:, [0, 0], 3:], readings[:, [0, 0], :3])
        elif boards:
            views = resect_views(optics, points_mm[used], readings)
        if not boards:  # Of too few points for a view, the first stands for the target.
            readings = readings[np.arange(len(used)), seen[used].argmax(axis=1), None]
        return cls(name, optics, on_wrist, oriented, used, readings, views)

    def guess(self, flange2base: Pose) -> HandEyeGuess:
        """For the flange's poses in the used frames."""
        holder2mount = flange2base.inverse() if self.on_wrist else flange2base
        if self.views is not None:
            return hand_eye_from_views(holder2mount, self.views)
        assert self.optics is not None
        if self.oriented:
            # As a share of the motion, like a view's. In rad, a long lens would fit anything.
            pixels = self.readings[:, 0, :2]
            guess = hand_eye_from_rays(holder2mount, rays_of(self.optics, pixels))
            motion_px = max(float(np.linalg.norm(pixels.std(axis=0))), _LEAST_MOTION_PX)
            return guess._replace(misfits=guess.misfits * abs(self.optics.lens.fx_px) / motion_px)
        position_mm, pixels = flange2base.translation_mm, self.readings[:, 0]
        camera = resect(position_mm, pixels)
        residuals_px = np.linalg.norm(camera.project(position_mm) - pixels[:, :2], axis=1)
        return HandEyeGuess(
            camera.pose, Pose.shift(np.zeros(3)), 1.0, residuals_px / self.optics.lens.fx_px
        )

    def misfit(self, flange2base: Pose) -> float:
        return float(np.median(self.guess(flange2base).misfits))

    def with_other_lenses(self, frames: Frames, centre_mm: Floats) -> Iterator["Witness"]:
        """For when its own was chosen by poses that may be misread."""
        among, own = np.isin(np.arange(len(frames)), self.used), (self.name, self.on_wrist, True)
        for lens in _lenses(self.readings, _FOCALS[:-1]) if self.optics else ():
            optics = self.optics and self.optics._replace(lens=lens)
            yield Witness.of(frames, among, optics, *own, centre_mm, _FRAMES_FOR_A_LENS)

    def flange_at(self, frames: Frames, lag_s: float | None) -> Pose:
        return frames[self.used].lagged_flange(lag_s)

    def rough_lag_s(self, frames: Frames, lags_s: Floats = LAGS_S) -> float:
        """Of equally good lags the shortest, as a robot that rests shows none."""
        misfits = np.array([self.guess(self.flange_at(frames, lag)).misfits for lag in lags_s])
        scores = np.sqrt(misfits).mean(axis=1) * (1 + 0.02 * np.abs(lags_s) / np.ptp(lags_s))
        return float(lags_s[scores.argmin()])


def astray(misfits: Floats) -> Flags:
    """The frames that a first fit had better leave out."""
    return misfits > max(_ASTRAY_MEDIANS * np.median(misfits), _LEAST_ASTRAY)


def first_witness(
    frames: Frames,
    among: Flags,
    lenses: Mapping[str, Lens],
    name: str,
    on_wrist: bool,
    oriented: bool,
    centre_mm: Floats,
) -> Witness:
    """With the given lens or, of several focal lengths, the one that agrees best with the robot."""
    readings = frames.readings[name]

    def witness(lens: Lens | None, most: int = _MOST_FRAMES) -> Witness:
        optics = lens and Optics(lens, (1.0, 0.0) if readings.shape[-1] == 3 else ())
        return Witness.of(frames, among, optics, name, on_wrist, oriented, centre_mm, most)

    if readings.shape[-1] == 7 or name in lenses:
        return witness(lenses.get(name))
    seen = frames.seen(name) & among[:, None]
    if not oriented:
        position_mm = frames.flange2base.translation_mm[seen[:, 0]]
        return witness(shared_lens([resect(position_mm, readings[seen]).lens]))

    def misfit(lens: Lens) -> float:
        few = witness(lens, _FRAMES_FOR_A_LENS)
        return few.misfit(frames.flange2base[few.used])

    lenses_tried = _lenses(readings[seen], _FOCALS)
    misfits = [misfit(lens) for lens in lenses_tried]
    best = min(zip(misfits, lenses_tried, strict=True))
    # At one distance any focal length may fit. The misfit then only follows the noise in the views'
    # angles, which favours a wide lens, and the usual one is the better guess.
    flat = span_of(frames.flange2base.translation_mm[among]).ndim < 3
    if flat and misfits[_USUAL] < _CLEARLY * min(best[0], _LEAST_ASTRAY):
        return witness(lenses_tried[_USUAL])
    if best[1] is lenses_tried[0] or best[0] > _LEAST_ASTRAY:  # The view may be wider still.
        wide = _lenses(readings[seen], _WIDE_FOCALS)
        best = min(best, *((misfit(lens), lens) for lens in wide))
        fisheye = min(
            (misfit(each), each) for each in (lens._replace(fisheye=True) for lens in wide)
        )
        best = fisheye if _CLEARLY * fisheye[0] < best[0] else best
    return witness(best[1])


def _lenses(readings: Floats, focals: Iterable[float]) -> list[Lens]:
    """Centred on the pixels."""
    pixels = readings[is_seen(readings)][:, :2]
    middle_px = np.quantile(pixels, [0.01, 0.99], axis=0).mean(axis=0)
    width_px = max(2 * abs(middle_px[0]), np.ptp(pixels[:, 0]), 1.0)
    return [Lens(f * width_px, f * width_px, *middle_px.tolist()) for f in focals]
