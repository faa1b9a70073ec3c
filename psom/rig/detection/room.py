"""The room as a witness: how a fixed camera has turned, from its images alone.

A turn moves every corner of the room alike, whatever its depth. A shift does not, and the room
cannot correct it, as no depth is known. It shows in two ways: the flow bends across the image
otherwise than a turn's, and near corners slide past far ones along their epipolar lines.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from psom.arrays import Flags, Floats
from psom.errors import InputError
from psom.rig.detection.frames import Grey, as_grey
from psom.rig.detection.opencv import opencv
from psom.rig.detection.room_corners import Pyramid, RoomCorners, Watch, blurred, pyramid
from psom.rig.geometry.camera import Image, Lens, Optics
from psom.rig.geometry.poses import Pose, exp, log, nearest_rotation, unit
from psom.rig.solver.robust import chance_limit, loss, median, noise_from_median
from psom.wording import size_text

BARE = "its view has too little texture to tell whether it moved"
COVERED = "too little of the room that it first saw is in view"
SHIFTED = "it has shifted, which the room cannot correct"
UNSETTLED = "it has moved, and its view cannot tell a turn from a shift"

_LARGEST_PX = 2000  # Larger images are halved, and the pixels below are theirs.
_MOVED_PX = 0.5
_TOLERATED_PX = 1.5  # what a shift may cost in the workspace
_STILL_PX, _NEAR_PX = 0.3, 0.7  # from where a corner was; beyond the second it has itself moved
_LASTING_FRAMES = 3  # A blurred frame or two, during a knock, may look shifted.
_FEWEST_CORNERS, _LEAST_SHARE = 20, 0.2
_LEAST_SPREAD = 0.1  # of the corners in their narrowest direction, as a share of the image
_LARGEST_THING = 0.6  # of the image's area, for a tray or a pallet
_RESTING_SHARE, _RESTING_SIGMAS = 0.7, 2.0  # of the corners last found; their median shift
_ROOM_MM, _ROOM_DISTANCES = 4000.0, (2.0, 4.0)  # the room's assumed depth; limits in workspaces
_NEAR_QUANTILE, _RELIEF = 0.85, 0.25  # Near corners are taken to move so much more than the usual.
_ARM_EXTENT = np.array([0.35, 0.8])  # as shares of the image
_PIVOT_MM = 50.0  # from the lens to what a camera turns about
_SHARED_NOISE = 4.0  # of a variance: light and compression bias neighbouring corners alike
# How far a lens may be off in the room, where it saw no target: see `OPTICS_SIZE`.
_LENS_SD = np.array([0.02, 0.002, 0.02, 0.02, 0.03, 0.03, 0.002, 0.002, 0.03])
_RANDOM = np.random.default_rng(0)
_DIRECTIONS, _PAIRS = unit(_RANDOM.normal(size=(40, 3))), _RANDOM.random((200, 2))
_NUDGES = np.vstack([np.zeros(3), _DIRECTIONS[:8], -_DIRECTIONS[:8]])


class RoomView(NamedTuple):
    """What the room says of a camera. While it is bare or covered, the last turn stands.

    Attributes:
        turn: (3, 3), since the first image: the new `world2cam` is `turn @` the first.
        covariance: (3, 3) in rad², in the camera's axes. It includes what an unnoticed shift may
            cost in the workspace.
        moved: whether the camera is known to stand otherwise than in the first image.
        doubt: why the room cannot vouch for the turned camera, or None if it can.
    """

    turn: Floats
    covariance: Floats
    moved: bool
    doubt: str | None


class RoomWitness:
    """Follows a fixed camera from an image that it took while its calibration was right.

    Args:
        image: grey or RGB.
        lens: the camera's.
        distance_mm: from the camera to the workspace.
    """

    def __init__(self, image: NDArray[Any], lens: Lens, distance_mm: float) -> None:
        if not distance_mm > 0:
            raise InputError(f"The workspace's distance must be positive, not {distance_mm} mm.")
        self._shape, self._distance_mm = image.shape[:2], distance_mm
        grey, scale = _reduced(image)
        self._size = np.array(grey.shape[::-1])
        self._lens = Lens._make([*np.divide(lens[:4], scale), *lens[4:]])
        self._corners = RoomCorners(grey)
        self._rays, self._usable = self._rays_of(self._corners.pixels)
        self._first = self._seen(np.eye(3))
        self._to_ideal = np.linalg.pinv(self._first.per_local[..., :2])
        self._view = RoomView(np.eye(3), np.zeros((3, 3)), False, None)
        self._shifted_frames = 0
        self._resting: tuple[Watch, Floats] | None = None
        # Loose corners were seen to move while the camera stood still.
        self._vouched, self._loose = self._view.turn, np.zeros(len(self._rays), dtype=bool)

    def update(self, image: NDArray[Any]) -> RoomView:
        if image.shape[:2] != self._shape:
            now, first = size_text(image.shape), size_text(self._shape)
            raise InputError(f"An image has {now} pixels, but the camera's first had {first}.")
        if not self._suffice(self._usable):
            return self._view._replace(doubt=BARE)
        grey = _reduced(image)[0]
        if self._rests(finest := blurred(grey)):
            return self._view
        levels, turn, self._resting = pyramid(finest), self._view.turn, None
        pixels, sd_px = self._find(levels, turn)
        near = np.linalg.norm(pixels - self._seen(turn).readings, axis=1) < 2 * _NEAR_PX
        if np.sum(near & (sd_px > 0)) < self._usable.sum() / 2:
            # A knock; or a cover, or a pattern that repeats, which the corners alone would misread.
            (before, usable), (after, valid) = map(self._rays_of, self._corners.rough_matches(grey))
            other = self._consensus(before[usable & valid], after[usable & valid], 4.0, turn)
            if self._flow_px(other @ turn.T) > 2:
                again = self._find(levels, other)
                if np.sum(again[1] > 0) > np.sum(sd_px > 0):
                    (pixels, sd_px), turn = again, other
        found = sd_px > 0
        # A camera that moves takes every corner along. If many stand still, the rest are no room.
        off_px = np.linalg.norm(pixels - self._seen(self._vouched).readings, axis=1)
        still = found & (off_px < _STILL_PX)
        if (still.sum() > found.sum() / 3 and self._suffice(still)) or self._surround(
            still, found & (off_px > _NEAR_PX)
        ):
            self._loose = np.where(found, off_px > _NEAR_PX, self._loose)
            found, turn = found & ~self._loose, self._vouched
        elif self._suffice(found := found & ~self._loose):
            turn = self._consensus(self._rays[found], self._rays_of(pixels[found])[0], 1.0, turn)
        else:
            return self._view._replace(doubt=COVERED)
        view = self._judge(turn, found, pixels[found], sd_px[found])
        # A shift that has lasted is not undone when the arm hides the near corners that showed it.
        stays = self._flow_px(view.turn @ self._view.turn.T) < 2 * _MOVED_PX
        lasted = stays and self._shifted_frames >= _LASTING_FRAMES
        if lasted and self._flow_px(view.turn @ self._vouched.T) > _MOVED_PX:
            view = view._replace(moved=True, doubt=SHIFTED)
        self._shifted_frames = (stays * self._shifted_frames + 1) * (view.doubt == SHIFTED)
        self._view = view
        if self._view.doubt is None:
            self._vouched = self._view.turn
            warps = self._warps(turn, self._seen(turn))
            self._resting = self._corners.watching(found, pixels, warps), sd_px[found]
        return self._view

    def _rests(self, finest: NDArray[np.float32]) -> bool:
        """Whether the corners are still where the last full search found them."""
        if self._resting is None:
            return False
        watch, sd_px = self._resting
        shifts = watch.shifts_px(finest) / sd_px
        seen = shifts[np.isfinite(shifts)]
        return len(seen) > _RESTING_SHARE * len(shifts) and median(seen) < _RESTING_SIGMAS

    def _judge(self, turn: Floats, found: Flags, pixels: Floats, sd_px: Floats) -> RoomView:
        """Fit a turn, a shift before a wall at unit distance, and the error of the lens."""
        seen, focal_px = self._seen(turn), abs(self._lens.fx_px)
        per_lens = seen.per_optics - self._warps(turn, seen) @ self._first.per_optics
        per_lens = (per_lens * Optics(self._lens).offset_units)[..., : len(_LENS_SD)] * _LENS_SD
        jacobian = np.concatenate([seen.per_pose, per_lens], axis=2)[found] / sd_px[:, None, None]
        flow = (pixels - seen.readings[found]) / sd_px[:, None]
        unshifted = np.delete(jacobian, [3, 4, 5], axis=2)
        _, _, turned, weights = _fit(unshifted, flow, 3, flow)
        step, normal, residuals, _ = _fit(jacobian, flow, 6, turned)
        shift, covariance = step[3:6], _SHARED_NOISE * np.linalg.inv(normal)[3:6, 3:6]
        # A shift along the view moves the workspace less than one across it.
        reach_px = focal_px * np.array([1, 1, self._size.max() / focal_px / 4])
        surprise = float(shift @ np.linalg.solve(covariance, shift)) + 1e-9
        sd_shift_px = np.linalg.norm(shift * reach_px) / np.sqrt(surprise)
        bent_px, hinted_px = (
            sd_shift_px * _beyond(np.sqrt(surprise), np.sqrt(by_chance))
            for by_chance in (chance_limit(3), len(shift))
        )
        places = self._corners.pixels[found] / self._size
        usual, across = _epipolar(unshifted, jacobian[..., 3:6], flow, residuals)
        relief = _relief(np.linalg.norm(residuals, axis=1), across, places)
        slid_px = max(usual, relief / _RELIEF) * np.median(sd_px)

        per_turn = jacobian[..., :3] * np.sqrt(weights)[:, None, None]
        own = np.linalg.inv(np.einsum("nai,naj->ij", per_turn, per_turn))
        turn = exp(own @ np.einsum("nai,na,n->i", jacobian[..., :3], flow, weights)) @ turn
        flow_px = self._flow_px(turn)
        # The turn takes up the room's share of a shift. The nearer workspace moves so much more.
        excess = np.clip(_ROOM_MM / self._distance_mm, *_ROOM_DISTANCES) - 1
        shifted_px = excess * max(bent_px, slid_px)
        noise_px = reach_px**2 @ np.diag(np.linalg.inv(normal[:6, :6]))[3:]
        hidden_px = excess * min(2 * np.sqrt(noise_px), flow_px)
        pivot_px = flow_px * _PIVOT_MM / self._distance_mm * excess / (1 + excess)
        unseen_px = min(max(pivot_px, excess * hinted_px), _TOLERATED_PX)
        aside = np.diag([0.5, 0.5, 0]) * (max(shifted_px, unseen_px, hidden_px) / focal_px) ** 2
        doubt = UNSETTLED if hidden_px > _TOLERATED_PX else None
        doubt = SHIFTED if shifted_px > _TOLERATED_PX else doubt
        moved = flow_px > _MOVED_PX or doubt is not None
        return RoomView(turn, _SHARED_NOISE * own + aside, moved, doubt)

    def _find(self, levels: Pyramid, turn: Floats) -> tuple[Floats, Floats]:
        seen = self._seen(turn)
        expected = np.where(self._usable[:, None], seen.readings, -1)
        return self._corners.find(levels, expected, self._warps(turn, seen))

    def _seen(self, turn: Floats) -> Image:
        image = Optics(self._lens).image(Pose(turn, np.zeros(3))[None], self._rays, True)
        return Image(*(part[0] for part in image))

    def _warps(self, turn: Floats, seen: Image) -> Floats:
        return seen.per_local @ turn[:, :2] @ self._to_ideal

    def _rays_of(self, pixels: Floats) -> tuple[Floats, Flags]:
        """Points on the plane z = 1, and which are valid: distortion may fold over at the rim."""
        ideal = self._lens.ideal(pixels)
        valid = np.abs(self._lens.pixels(ideal) - pixels).sum(axis=1) < 0.01
        return np.column_stack([ideal * valid[:, None], np.ones(len(ideal))]), valid

    def _flow_px(self, turn: Floats) -> float:
        """About how far a turn moves the image."""
        focal_px = abs(self._lens.fx_px)
        return float(np.linalg.norm(log(turn) * [focal_px, focal_px, self._size.max() / 4]))

    def _suffice(self, corners: Flags) -> bool:
        """Whether they are many, and spread more widely than one thing in the room would be."""
        fewest = max(_FEWEST_CORNERS, _LEAST_SHARE * np.sum(self._usable & ~self._loose))
        return bool(corners.sum() >= fewest and self._spreads(corners)[0] > _LEAST_SPREAD)

    def _surround(self, still: Flags, moved: Flags) -> bool:
        """Whether still corners, however outnumbered, lie around one thing that moved."""
        if min(still.sum(), moved.sum()) < _FEWEST_CORNERS:
            return False
        around, within = self._spreads(still), self._spreads(moved)
        return bool((around > within).all() and 12 * within.prod() < _LARGEST_THING)

    def _spreads(self, corners: Flags) -> Floats:
        """Their standard deviations along their two axes, as shares of the image."""
        spread = np.cov((self._corners.pixels[corners] / self._size).T)
        return np.sqrt(np.abs(np.linalg.eigvalsh(spread)))

    def _consensus(self, before: Floats, after: Floats, within_px: float, last: Floats) -> Floats:
        """The turn that most rays agree on, of the last and those through two rays (RANSAC)."""
        if len(before) < _FEWEST_CORNERS:
            return last
        before, after, pairs = unit(before), unit(after), (_PAIRS * len(before)).astype(int)
        turns = np.concatenate([last[None], nearest_rotation(after[pairs].mT @ before[pairs])])
        cosines = turns.reshape(-1, 9) @ (after[:, :, None] * before[:, None]).reshape(-1, 9).T
        agree = cosines > np.cos(within_px / self._lens.fx_px)
        best = agree[agree.sum(axis=1).argmax()]
        return nearest_rotation(after[best].T @ before[best]) if best.sum() > 2 else last


def _fit(
    jacobian: Floats, flow: Floats, free: int, residuals: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """Reweighted least squares, with unit priors on all but the first `free` unknowns.

    Returns the step, the normal matrix, the residuals and the weights.
    """
    flat = jacobian.reshape(flow.size, -1)
    prior = np.diag(np.where(np.arange(flat.shape[1]) < free, 1e-6, 1))
    for _ in range(5):
        variance = max(noise_from_median(residuals), 0.5) ** 2
        weights = loss(4 * np.sum(residuals**2, axis=1) / variance)[1] / variance
        weighted = flat.T * np.repeat(weights, 2)
        normal = weighted @ flat + prior
        step = np.linalg.solve(normal, weighted @ flow.ravel())
        residuals = flow - jacobian @ step
    return step, normal, residuals, weights


def _epipolar(
    unshifted: Floats, per_shift: Floats, flow: Floats, residuals: Floats
) -> tuple[float, Floats]:
    """How far a shift moved the usual corner, and the residuals across the epipolar lines.

    Whatever the depths, only a turn moves corners across those lines (Bruss and Horn, 1983). So
    search the shift's direction, fit the turn across, and see what flow is left along.
    """
    known = np.concatenate([unshifted, flow[..., None]], axis=2)
    prior = np.diag(np.where(np.arange(unshifted.shape[2]) < 3, 1e-6, 1))
    variance, directions = max(noise_from_median(residuals), 0.5) ** 2, _DIRECTIONS
    for reach in (0.25, 0.06, 0.0):
        along = unit((per_shift @ directions.T).transpose(2, 0, 1))
        rows = along[..., :1] * known[:, 1] - along[..., 1:] * known[:, 0]
        across = along[..., 0] * residuals[:, 1] - along[..., 1] * residuals[:, 0]
        for _ in range(2):
            sums = rows.mT * loss(4 * across**2 / variance)[1][:, None] @ rows / variance
            steps = np.linalg.solve(sums[:, :-1, :-1] + prior, sums[:, :-1, -1:])
            across = rows[..., -1] - (rows[..., :-1] @ steps)[..., 0]
        best = loss(4 * across**2 / variance)[0].sum(axis=1).argmin()
        directions = unit(directions[best] + reach * _NUDGES)
    slid = np.sum(along[best] * (flow - unshifted @ steps[best, :, 0]), axis=1)
    per_step = np.einsum("na,nai->i", along[best], unshifted) / len(flow)
    doubt = _SHARED_NOISE * per_step @ np.linalg.solve(sums[best, :-1, :-1] + prior, per_step)
    return _beyond(np.median(slid), np.sqrt(chance_limit(1) * doubt)), across[best]


def _relief(lengths: Floats, across: Floats, places: Floats) -> float:
    """How far near corners slid past the rest. Where most did is left out: it may be the arm."""
    together = (np.abs(places[:, None] - places) < _ARM_EXTENT / 2).all(axis=2)
    rest = ~together[np.argmax(together @ (lengths > np.quantile(lengths, 0.75)).astype(float))]
    if rest.sum() < _FEWEST_CORNERS / 2:
        return 0.0
    slid, noise = np.quantile([lengths[rest], np.abs(across[rest])], _NEAR_QUANTILE, axis=1)
    return _beyond(slid, noise * (1.4 + 10 / np.sqrt(rest.sum())))


def _beyond(size: Any, chance: Any) -> float:
    return float(np.sqrt(max(size**2 - chance**2, 0)))


def _reduced(image: NDArray[Any]) -> tuple[Grey, int]:
    grey, scale = as_grey(image), 1
    while max(grey.shape) > _LARGEST_PX:
        grey, scale = opencv().pyrDown(grey), 2 * scale
    return grey, scale
