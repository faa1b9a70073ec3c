"""A fixed camera followed by its images of the working arm.

The room gives its turn from image to image. The arm is measured whenever it has moved on, and gives
the shift that the room cannot, the pose after a knock, and the lag of the images.
"""

from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psom.arrays import Floats
from psom.rig.arm.inputs import fixed_camera
from psom.rig.arm.remeasuring import Measured, measured
from psom.rig.arm.search import Found, found_near
from psom.rig.arm.support import Support
from psom.rig.arm.views import ArmViews
from psom.rig.detection.photographs import Photographs
from psom.rig.geometry.poses import Pose
from psom.rig.model.changes import SLID, STILL, TOUCHED, Change, per_move_of
from psom.rig.model.known_arm import KnownArm
from psom.rig.model.priors import ARM_LAG_SD_S
from psom.rig.model.rig_model import RigModel
from psom.rig.solver.robust import lengths_of
from psom.rig.thresholds import CERTAIN, VIEW_SUPPORTED
from psom.rig.tracking.follower import Follower
from psom.rig.tracking.room import Room

_EVERY_S, _MOVED_ON_MM = 0.5, 30.0  # between two measurements, which else share their errors
_CREEP = 0.03  # of a touch, between two measurements
_LOST_VIEWS = 3  # that are kept of a camera that was not found near its place
_MOST_MISSES = 5  # measurements in a row that do not find the arm, while the room is as it was


class ArmWatch:
    """Tells the follower where the camera is, in place of a target."""

    def __init__(self, follower: Follower, known: KnownArm, model: RigModel, lag_s: float) -> None:
        self._follower, self._known, self._model = follower, known, model
        self._sensor, self._lens = fixed_camera(model, follower.start.sensor.name)
        self._room, self._from_pivot = Room(follower), Pose.shift(-self._sensor.pivot_mm)
        self.lag_s, self.lag_sd_s = lag_s, ARM_LAG_SD_S
        self._measured_s, self._places_mm = -np.inf, np.full((1, 3), np.inf)
        self._lost = deque[tuple[NDArray[Any], Floats]](maxlen=_LOST_VIEWS)
        self._is_placed, self._is_suspect, self._misses = False, False, 0

    def see(
        self, image: NDArray[Any], time_s: float, joints: tuple[Floats, Floats | None] | None
    ) -> None:
        """`joints` are those of `time_s - lag_s`, with their rates."""
        follower, room = self._follower, self._room
        was_moved = follower.moved
        if self._is_placed:
            room.see(image, time_s)
        if joints is None:
            return
        arm = self._known.arm
        if follower.moved and not was_moved:
            # A knock blurs its image, so it is measured in the next. But the room may be wrong.
            views = self._views([image], joints[0][None], joints[1])
            if not Support.of(arm, views, self._base2cam).is_found:
                return
        places_mm = arm.link2base(joints[0][None])[0].apply(arm.centres_mm)
        has_moved_on = lengths_of(places_mm - self._places_mm).max() > _MOVED_ON_MM
        is_sure = self._is_placed and room.vouches and not (follower.moved or self._is_suspect)
        is_late = not 0 <= time_s - self._measured_s < _EVERY_S or joints[1] is None
        if (has_moved_on and is_late) or (not is_sure and (is_late or not self._misses)):
            views = self._views([image], joints[0][None], joints[1])
            if has_moved_on or is_late or not self._still_fits(views, time_s):
                self._measure(views, image, time_s, has_moved_on)
                self._measured_s = time_s
                self._places_mm = places_mm if has_moved_on else self._places_mm
        if self._misses > (_MOST_MISSES if room.vouches else 0):
            follower.seen_s = -np.inf

    def _views(
        self, images: list[NDArray[Any]], joints_deg: Floats, rates: Floats | None
    ) -> ArmViews:
        flanges, labels = self._known.arm.flange2base(joints_deg), [""] * len(images)
        rates = None if rates is None else rates[None]
        return ArmViews(Photographs.of(images, self._lens), flanges, joints_deg, labels, rates)

    @property
    def _base2cam(self) -> Pose:
        return self._known.as_seen(self._sensor.name, self._follower.pose @ self._from_pivot)

    def _still_fits(self, views: ArmViews, time_s: float) -> bool:
        """The quick test for each image, where the room cannot vouch."""
        follower = self._follower
        if follower.moved or self._is_suspect or not self._is_placed:
            return False
        if fits := Support.of(self._known.arm, views, self._base2cam).share > 2 * VIEW_SUPPORTED:
            follower.mark_as_fitting(time_s)
        return bool(fits)

    def _measure(self, views: ArmViews, image: NDArray[Any], time_s: float, is_new: bool) -> None:
        follower, arm, room = self._follower, self._known.arm, self._room
        found = Found(self._base2cam, Support.of(arm, views, self._base2cam), 0.0)
        if not found.support.is_found:
            found = found_near(arm, views, self._base2cam, far=False)
        is_lost = follower.moved or not (self._is_placed and room.vouches)
        if not found.support.is_found and is_lost and is_new and views.joints_deg is not None:
            self._lost.append((image, views.joints_deg[0]))
            if len(self._lost) == _LOST_VIEWS:
                images, joints_deg = zip(*self._lost, strict=True)
                views = self._views([*images], np.array(joints_deg), None)
                found = found_near(arm, views, self._base2cam)
                self._lost.clear()
        follower.followed, self._misses = True, (self._misses + 1) * (not found.support.is_found)
        if self._misses:
            return
        # While the room is followed from image to image, its landmarks would count twice.
        known = self._known if is_lost else self._known._replace(rooms={})
        own = measured(known, self._model, self._sensor.name, views, found, self.lag_sd_s)
        creep = per_move_of(follower.pose) * TOUCHED.sd * _CREEP
        before = follower.pose, room.covariance + creep @ creep.T
        change = own.change_from(*before, odds=1.0 if is_lost else 1 / (1 - CERTAIN))
        if change.turn_rad > SLID.turn_rad and views.size == 1 and not own.room_agrees:
            self._misses = 1
        elif change is not STILL and not is_lost and not (self._is_suspect and is_new):
            self._is_suspect = True  # Against the room, it takes the arm at two poses.
        elif is_new or change is not STILL or follower.moved or not self._is_placed:
            self._adopt(own, before, change, image, time_s)
        else:
            self._is_suspect = False
            follower.mark_as_fitting(time_s)

    def _adopt(
        self,
        own: Measured,
        before: tuple[Pose, Floats],
        change: Change,
        image: NDArray[Any],
        time_s: float,
    ) -> None:
        if change is not STILL:
            self._follower.lose(by_the_room=True)
        pose, covariance, *_ = own.after(*before, change)
        if own.lag_s is not None:
            self.lag_s, self.lag_sd_s = self.lag_s + own.lag_s, own.lag_sd_s
        self._room.anchor(pose, covariance, image, time_s, afresh=change is not STILL)
        self._is_placed, self._is_suspect = True, False
        self._lost.clear()
