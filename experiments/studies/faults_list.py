"""The faults that people make. Each changes some steps of a run, and leaves the others right."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from psom.arrays import Floats
from psom.experiments.studies.faults_world import Camera, Cameras, directions
from psom.experiments.studies.faults_written import WRITTEN, Written
from psom.rig.recording import Recording

# What the cameras see when the robot is sent to these positions, in this order.
Look = Callable[[Cameras, Floats], Recording]
# The rows as they were written down, and the cameras as they stand afterwards.
Session = Callable[[Look, Cameras, Floats, Generator], tuple[Recording, Cameras]]
# From a camera that is aimed at the landmark to the camera as someone really left it.
Slip = Callable[[Camera, Floats, Generator], Camera]

_BUMP_DEG = 1.0
_LIGHT_OFF_MM = 10.0
_BLANK_SHARE = 0.05


def careful(
    look: Look, cameras: Cameras, poses_mm: Floats, random: Generator
) -> tuple[Recording, Cameras]:
    return look(cameras, poses_mm), cameras


def exact(camera: Camera, landmark_mm: Floats, random: Generator) -> Camera:
    return camera


@dataclass(frozen=True)
class Fault:
    """What differs from a careful run.

    Attributes:
        lens: one of LENSES.
        training_slip: of every tripod in every recorded set-up.
        recording: the session of one recorded set-up; the others are careful.
        new_slip: of one camera, or with `every_camera` of all, in the set-up that is adapted to.
        observing: the session in which the observations for `adapt` are made.
        harmless: nothing is wrong, so even a refusal is a false alarm.
        needs: as in `Written`.
        vouched: whether `adapt` is told that the light was not touched, as it was not.
    """

    lens: str = "ordinary"
    training_slip: Slip = exact
    recording: Session = careful
    new_slip: Slip = exact
    every_camera: bool = False
    observing: Session = careful
    harmless: bool = False
    needs: tuple[str, ...] = ()
    vouched: bool = True

    @property
    def after_recording(self) -> bool:
        return self.new_slip is not exact or self.observing is not careful


def one_of(cameras: Cameras, random: Generator) -> str:
    return list(cameras)[random.integers(len(cameras))]


def _off_aim(angle_deg: float) -> Slip:
    return lambda camera, _, random: camera.turned(angle_deg * directions(random, 1, 2)[0])


def _twisted(angle_deg: float) -> Slip:
    return lambda camera, _, random: camera.turned(np.array([0, 0, _signed(angle_deg, random)]))


def _raised(by_mm: float) -> Slip:
    return lambda camera, landmark_mm, random: camera.aimed(
        camera.centre_mm + np.array([0, 0, _signed(by_mm, random)]), landmark_mm
    )


def _zoomed(share: float) -> Slip:
    return lambda camera, _, random: replace(
        camera, focal_px=camera.focal_px * (1 + _signed(share, random))
    )


def _by_eye(camera: Camera, landmark_mm: Floats, random: Generator) -> Camera:
    """Standard deviations of 10 mm in height, 0.5° in pan and tilt, and 1° in twist."""
    centre_mm = camera.centre_mm + random.normal(0, [0, 0, 10])
    return camera.aimed(centre_mm, landmark_mm).turned(random.normal(0, [0.5, 0.5, 1]))


def _signed(size: float, random: Generator) -> float:
    return size * float(random.choice([-1, 1]))


def _bumped(latest: int | None = None) -> Session:
    """One camera is turned before a row: any but the first, or one of the `latest`."""

    def session(
        look: Look, cameras: Cameras, poses_mm: Floats, random: Generator
    ) -> tuple[Recording, Cameras]:
        rows = len(poses_mm)
        # A bump after the only row is one that the next use of the cameras meets.
        first_moved = random.integers(max(1, rows - (latest or rows)), max(rows, 2))
        name = one_of(cameras, random)
        after = {**cameras, name: cameras[name].turned(_BUMP_DEG * directions(random, 1, 2)[0])}
        parts = look(cameras, poses_mm)[:first_moved], look(after, poses_mm)[first_moved:]
        return Recording.join(parts), after

    return session


def _light_off(every_row: bool) -> Session:
    """The light is not where the row says: in one row, or by the same vector in all."""

    def session(
        look: Look, cameras: Cameras, poses_mm: Floats, random: Generator
    ) -> tuple[Recording, Cameras]:
        real_mm = poses_mm.copy()
        rows = slice(None) if every_row else random.integers(len(poses_mm))
        real_mm[rows] += _LIGHT_OFF_MM * directions(random, 1)[0]
        return look(cameras, real_mm).replace(position_mm=poses_mm), cameras

    return session


def _written(mistake: Written) -> Fault:
    def session(
        look: Look, cameras: Cameras, poses_mm: Floats, random: Generator
    ) -> tuple[Recording, Cameras]:
        return mistake.spoil(look(cameras, poses_mm), 1, random), cameras

    return Fault(recording=session, needs=mistake.needs)


def _blanks(
    look: Look, cameras: Cameras, poses_mm: Floats, random: Generator
) -> tuple[Recording, Cameras]:
    rows = look(cameras, poses_mm)
    pixels = {
        name: np.where(random.random((len(seen), 1)) < _BLANK_SHARE, np.nan, seen)
        for name, seen in rows.pixels.items()
    }
    return rows.replace(pixels=pixels), cameras


FAULTS = {
    "none": Fault(harmless=True),
    "aim 0.1°": Fault(new_slip=_off_aim(0.1)),
    "aim 0.3°": Fault(new_slip=_off_aim(0.3)),
    "aim 1°": Fault(new_slip=_off_aim(1.0)),
    "height 30 mm": Fault(new_slip=_raised(30)),
    "twist 2°": Fault(new_slip=_twisted(2)),
    "zoom 3%": Fault(new_slip=_zoomed(0.03)),
    "by eye": Fault(new_slip=_by_eye, every_camera=True),
    "always by eye": Fault(
        training_slip=_by_eye, new_slip=_by_eye, every_camera=True, harmless=True
    ),
    "light off once": Fault(observing=_light_off(every_row=False), vouched=False),
    "light off throughout": Fault(observing=_light_off(every_row=True), vouched=False),
    "bump while observing": Fault(observing=_bumped()),
    "light off in recording": Fault(recording=_light_off(every_row=False)),
    "bump while recording": Fault(recording=_bumped()),
    "bump late in recording": Fault(recording=_bumped(latest=3)),
    **{
        label: _written(each)
        for label, each in WRITTEN.items()
        if not {"poses", "board"} & {*each.needs}
    },
    "blanks": Fault(recording=_blanks, harmless=True),
    "fisheye lens": Fault(lens="fisheye", harmless=True),
    "division lens": Fault(lens="division", harmless=True),
    "rational lens": Fault(lens="rational", harmless=True),
}
