"""A camera's rotation from background features, for when it does not see the target."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from psom.arrays import Floats
from psom.errors import InputError
from psom.rig.detection.photographs import refuse_other_size
from psom.rig.detection.room import SHIFTED, UNSETTLED, RoomWitness
from psom.rig.geometry.poses import Pose, log, transport
from psom.rig.tracking.follower import Follower

_JUMP_PX = 1.8  # a turn from one image to the next that the filters would not follow
_TARGET_LEADS = 3  # frames for which a target that fitted is a better witness than the room


class Room:
    """Keeps the pose that a camera had in the witness's first image, as far as that is known."""

    def __init__(self, follower: Follower) -> None:
        sensor, optics = follower.start.sensor, follower.start.optics
        if optics is None or sensor.on_wrist:
            raise InputError(
                f"Images of the room can follow only a fixed camera, and {sensor.name!r} is not "
                "one."
            )
        self._follower, self._lens = follower, optics.lens
        self._witness: RoomWitness | None = None
        self.vouches = False
        self._turn, self._vouched_s, self._lost = Pose(np.eye(3), np.zeros(3)), -np.inf, False
        self._first, self._covariance = follower.pose, follower.covariance[:6, :6]
        if not follower.followed:  # The first image is of when the model was right.
            self._covariance = follower.start.state["covariances"][0, 0, :6, :6]

    @property
    def covariance(self) -> Floats:
        """Of the camera's pose, with the error of the room's turn."""
        return self._follower.covariance[:6, :6] if self.vouches else self._covariance

    def anchor(
        self, pose: Pose, covariance: Floats, image: NDArray[Any], time_s: float, afresh: bool
    ) -> None:
        """Go on from this pose at this image; `afresh` if the earlier images no longer count."""
        follower = self._follower
        follower.place(pose, covariance)
        follower.mark_as_fitting(time_s)
        if afresh or not self.vouches:
            self._begin(image)
        self._first, self._covariance = self._turn.inverse() @ pose, covariance
        self._vouched_s = time_s

    def _begin(self, image: NDArray[Any]) -> None:
        follower = self._follower
        refuse_other_size(follower.start.sensor.name, image, self._lens)
        distance_mm = float(np.linalg.norm(follower.pose.translation_mm))
        self._witness, self._lost = RoomWitness(image, self._lens, distance_mm), False
        self._turn, self._first = Pose(np.eye(3), np.zeros(3)), follower.pose

    def see(self, image: NDArray[Any], time_s: float) -> None:
        follower = self._follower
        by_target = follower.unseen_frames < _TARGET_LEADS and follower.seen_s > self._vouched_s
        if by_target and not follower.moved:
            self._first = self._turn.inverse() @ follower.pose
            self._covariance = follower.covariance[:6, :6]
        if self._witness is None or (self._lost and by_target and not follower.moved):
            if follower.moved:
                return
            self._begin(image)
        assert self._witness is not None
        view, follower.followed = self._witness.update(image), True
        self.vouches = view.doubt is None
        if view.doubt in (SHIFTED, UNSETTLED):
            jumped = np.linalg.norm(log(view.turn @ self._turn.rotation.T)) * abs(self._lens.fx_px)
            if not self._lost and (not by_target or jumped > _JUMP_PX):
                follower.lose(by_the_room=True)
            self._lost = True
        if view.doubt is not None:
            if not by_target:
                follower.seen_s = -np.inf
            return
        jump_px = np.linalg.norm(log(view.turn @ self._turn.rotation.T)) * abs(self._lens.fx_px)
        self._turn, self._lost = Pose(view.turn, np.zeros(3)), False
        contradicted = follower.misses or (follower.moved and by_target)
        if contradicted or (by_target and jump_px < _JUMP_PX):
            return
        if jump_px > _JUMP_PX and not follower.moved:
            follower.lose(
                by_the_room=True
            )  # It is placed by the next image, as this one may be blurred.
        else:
            pose = self._turn @ self._first
            per_turn = transport(np.eye(3), pose.translation_mm)[:, :3]
            follower.place(pose, self._covariance + per_turn @ view.covariance @ per_turn.T)
            follower.seen_s = self._vouched_s = time_s
            follower.unseen_frames = 0
