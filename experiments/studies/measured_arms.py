"""Cameras from real photographs of arms, against a board's calibration and the authors' masks."""

import csv
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from psom import rig
from psom.arrays import Floats
from psom.errors import InputError
from psom.rig.calibration import Calibration
from psom.rig.detection.image_files import read_image
from psom.rig.detection.opencv import opencv
from psom.rig.findings import Code
from psom.rig.geometry.camera import Camera
from psom.rig.geometry.poses import Pose, exp, unit
from psom.rig.solver.robust import lengths_of
from psom.rig.thresholds import WRONG

HEADER = ["case", "runs", "accepted", "median, px", "median, mm", "over 2.5 x expected", "seconds"]
CAMERAS = "cam1", "cam2", "cam3"

_DRAWS, _SEED = 12, 100
_FRAMES, _INVESTED = 40, 20
_KNOCK_DEG, _KNOCK_MM = 2.0, 40.0


class Outcome(NamedTuple):
    """NaN for a result that was refused, or doubted for more than drift."""

    px: float = np.nan
    mm: float = np.nan
    is_wrong: bool = False
    seconds: float = np.nan


class Ur3e:
    """One camera of the set, with the reference for each frame."""

    def __init__(self, folder: Path, name: str) -> None:
        self._folder, self._own, self.name = folder, folder / "ur3e_arm", name
        self.poses = rig.read_recording(self._own / "poses.csv")
        self.lens = rig.read_lens(self._own / f"{name}.yaml")
        self.images = [read_image(self._own / name / f"{k}.jpg") for k in range(_FRAMES)]
        self._points_mm = np.loadtxt(self._own / "truth/points.csv", delimiter=",", skiprows=1)
        self.reference = _poses(self._own, name)

    def from_nothing(self, frames: list[int]) -> Outcome:
        def fitted() -> Any:
            images = {self.name: [self.images[k] for k in frames]}
            return self._fit(self.poses[frames], images).model

        return self._judged(fitted, self.reference[frames[-1]], across=False)

    @cached_property
    def board(self) -> rig.Recording:
        rows = rig.read_recording(self._folder / "ur3e/ur3e.csv")
        rows = rows.replace(pixels={self.name: rows.pixels[self.name]})
        return rows[np.isfinite(rows.pixels[self.name][:, 0])]

    def board_in(self, frames: range) -> rig.Recording:
        return self.board[np.isin(self.board.frame.astype(int), frames)]  # type: ignore[union-attr]

    @cached_property
    def invested(self) -> Calibration:
        rows = self.board_in(range(_INVESTED))
        frames = np.unique(rows.frame.astype(int))  # type: ignore[union-attr]
        model = self._fit(rows, {self.name: [self.images[k] for k in frames]}).model
        assert isinstance(model, Calibration)
        return model

    def standing(self, base2cam: Pose, with_room: bool) -> Calibration:
        """The invested model, with the camera believed to be elsewhere."""
        model, known = self.invested.hand_eye, self.invested.arm
        assert model is not None and known is not None
        sensor = model.sensors[self.name]
        moved = model.moved({sensor.names.pose: base2cam @ Pose.shift(sensor.pivot_mm)}, {})
        arm = known if with_room else known._replace(rooms={})
        return self.invested.with_model(moved, model, arm=arm)

    def restored(
        self, model: Calibration, frames: list[int], turn: Floats | None = None
    ) -> Outcome:
        """A camera that turns about its centre would have taken the warped images."""
        images, reference = [self.images[k] for k in frames], self.reference[frames[-1]]
        if turn is not None:
            images = [self._warped(image, turn) for image in images]
            reference = Pose(turn, np.zeros(3)) @ reference
        rows = self.poses[frames]
        return self._judged(lambda: rig.adapt(model, rows, images={self.name: images}), reference)

    def tracked(self) -> Iterator[Outcome]:
        """The board's corners in each later frame, as predicted before that frame was seen."""
        tracker, joints_deg = rig.Tracker(self.invested), self.poses.joints_deg
        assert joints_deg is not None
        for frame in range(_INVESTED - 1, _FRAMES - 1):
            started = time.process_time()
            images = {self.name: self.images[frame]}
            status = tracker.see(None, None, {}, joints_deg=joints_deg[frame], images=images).status
            seconds = time.process_time() - started
            if len(rows := self.board_in(range(frame + 1, frame + 2))):
                predicted = rig.project(tracker.calibration, rows).pixels[self.name]
                px = float(lengths_of(predicted - rows.pixels[self.name]).mean())
                yield Outcome(px if status == "ok" else np.nan, seconds=seconds)

    def _fit(self, rows: rig.Recording, images: Any) -> rig.Fit:
        robot = self._own / "robot/robot.urdf"
        return rig.fit(rows, images=images, robot=robot, lenses={self.name: self.lens})

    def _judged(
        self, make: Callable[[], Calibration], base2cam: Pose, across: bool = True
    ) -> Outcome:
        """A board's fit has its own focal length, so its mm count `across` the line of sight."""
        started = time.process_time()
        try:
            model = make()
        except InputError:
            return Outcome()
        seconds, camera = time.process_time() - started, model.cameras[self.name]
        if any(doubt.code != Code.DRIFT for doubt in model.doubts):
            return Outcome(seconds=seconds)
        true_mm, pixels = base2cam.apply(self._points_mm), camera.project(self._points_mm)
        misses_px = lengths_of(pixels - Camera.at(self.lens, base2cam).project(self._points_mm))
        rays = self.lens.rays(pixels)
        misses_mm = (
            np.cross(true_mm, rays) if across else camera.pose.apply(self._points_mm) - true_mm
        )
        mm = float(lengths_of(misses_mm).mean())
        return Outcome(float(misses_px.mean()), mm, mm > WRONG * model.expected_mm, seconds)

    def _warped(self, image: NDArray[Any], turn: Floats) -> NDArray[Any]:
        rays = self._rays @ turn
        pixels = self.lens.pixels(rays[..., :2] / rays[..., 2:]).astype(np.float32)
        return opencv().remap(image, pixels, None, opencv().INTER_LINEAR)

    @cached_property
    def _rays(self) -> Floats:
        return self.lens.rays(np.indices(self.images[0].shape[:2], float)[::-1].transpose(1, 2, 0))


def rows_of(folder: Path) -> list[list[str]]:
    cases: dict[str, list[Outcome]] = {}
    for name, other in zip(CAMERAS, (*CAMERAS[1:], CAMERAS[0]), strict=True):
        elsewhere = _poses(folder / "ur3e_arm", other)[0]
        for case, outcome in _outcomes(Ur3e(folder, name), elsewhere):
            cases.setdefault(case, []).append(outcome)
    rows = [HEADER]
    for case, outcomes in cases.items():
        px, mm, wrong, seconds = np.array(outcomes).T
        medians = [
            f"{np.nanmedian(each):.2f}" if np.isfinite(each).any() else ""
            for each in (px, mm, seconds)
        ]
        counts = [f"{np.isfinite(px).sum()}", *medians[:2], f"{wrong.sum():.0f}" * bool(medians[1])]
        rows.append([case, str(len(px)), *counts, medians[2]])
    return rows


def _outcomes(camera: Ur3e, elsewhere: Pose) -> Iterator[tuple[str, Outcome]]:
    random = np.random.default_rng(_SEED)

    def drawn(count: int, first: int = 0) -> list[int]:
        return sorted(random.choice(np.arange(first, _FRAMES), count, replace=False).tolist())

    for count in (10, 5, 3):
        for _ in range(_DRAWS):
            yield f"from nothing, {count} images", camera.from_nothing(drawn(count))
    was = camera.invested.cameras[camera.name].pose
    for frame in range(_INVESTED, _FRAMES):
        axis, direction = unit(random.normal(size=(2, 3)))
        turn, shifted = exp(np.radians(_KNOCK_DEG) * axis), Pose.shift(_KNOCK_MM * direction) @ was
        for with_room, case in (
            (True, "one image after a knock"),
            (False, "the same without the room"),
        ):
            yield case, camera.restored(camera.standing(shifted, with_room), [frame], turn)
    for count, case in ((3, "three images after a move"), (1, "one image after a move")):
        for _ in range(_DRAWS):
            yield case, camera.restored(camera.standing(elsewhere, True), drawn(count, _INVESTED))
    for outcome in camera.tracked():
        yield "tracking, each frame from those before", outcome


def rows_of_masks(folder: Path) -> list[list[str]]:
    """For the sets that have no board."""
    rows = [["set", "camera", "accepted", "overlap with the masks", "baseline, mm"]]
    for name, cameras in (("med7", ("left", "right")), ("panda", ("cam",))):
        own = folder / name
        poses, images = (
            rig.read_recording(own / "poses.csv"),
            {each: own / each for each in cameras},
        )
        lenses = {each: own / f"{each}.yaml" for each in cameras}
        try:
            model = rig.fit(
                poses, images=images, robot=own / "robot/robot.urdf", lenses=lenses
            ).model
        except InputError:
            rows += [[name, camera, "no", "", ""] for camera in cameras]
            continue
        assert isinstance(model, Calibration)
        accepted = "no" if any(each.code != Code.DRIFT for each in model.doubts) else "yes"
        for camera in cameras:
            apart_mm = lengths_of(
                model.cameras[camera].centre_mm - model.cameras[cameras[0]].centre_mm
            )
            overlap = _overlap(model, camera, poses, own / f"truth/{camera}_mask")
            rows.append(
                [name, camera, accepted, f"{overlap:.3f}", f"{apart_mm:.1f}" * bool(apart_mm)]
            )
    return rows


def _overlap(model: Calibration, name: str, poses: rig.Recording, masks: Path) -> float:
    """The mean intersection over union of the arm's silhouettes."""
    assert model.arm is not None and poses.joints_deg is not None
    arm, cv2, shares = model.arm.arm, opencv(), []
    for frame, link2base in enumerate(arm.link2base(poses.joints_deg)):
        mask = read_image(next(masks.glob(f"{frame}.*")), needs_colour=False) > 0
        pixels = model.cameras[name].project(arm.posed_vertices_mm(link2base))
        drawn = np.zeros(mask.shape[:2], np.uint8)
        for corners in np.rint(16 * pixels).astype(np.int32)[arm.faces]:
            cv2.fillConvexPoly(drawn, corners, 1, shift=4)
        shares.append((drawn & mask).sum() / (drawn | mask).sum())
    return float(np.mean(shares))


def _poses(folder: Path, camera: str) -> Pose:
    """From the base to the camera, by frame."""
    with (folder / "truth/cameras.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["camera"] == camera]
    keys = "x_mm", "y_mm", "z_mm", "qx", "qy", "qz", "qw"
    values = np.array([[float(row[key]) for key in keys] for row in rows])
    return Pose.from_quaternion(values[:, 3:], values[:, :3]).inverse()
