"""The rigs of the fault study, each worked as the guide says."""

import zlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.random import Generator

from psom import rig
from psom.arrays import Floats
from psom.core.metrics import distances
from psom.experiments.studies.faults_list import FAULTS, Fault, careful, one_of
from psom.experiments.studies.faults_world import Cameras, Robot, bought
from psom.rig import Calibration, Investment, Recording

_CENTRE_MM = np.array([600.0, 100.0, 400.0])
_TEST_POINTS = 100
_ROUGH_PLACE_MM = 30.0  # how far from its planned place a tripod stands, on the floor
# A lens outside the model is a wide one, used from near by: its focal length, and box diagonals.
NARROW, WIDE = (900.0, 1.95), (450.0, 1.2)


def stream(*key: object) -> Generator:
    """Draws that depend on the key alone, so that a cell repeats whichever others are run."""
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


class Bench(Protocol):
    """One rig, built and recorded. A new kind of rig implements this and `Rig`."""

    recording: Recording

    @property
    def wrist(self) -> Sequence[str]:
        """The cameras that `fit` is told are on the wrist."""

    def stand(self, model: Calibration | Investment, fault: Any, random: Generator) -> "Use":
        """Set the cameras up for use, and observe what the model asks for."""


class Scored(NamedTuple):
    """The error at each test point, NaN where there was no answer, and what was said of them."""

    errors_mm: Floats
    expected_mm: float
    doubt: str | None

    @property
    def error_mm(self) -> float:
        answered = self.errors_mm[np.isfinite(self.errors_mm)]
        return float(answered.mean()) if len(answered) else np.inf


class Use(NamedTuple):
    """Observations for `adapt`, or None if it is not needed; the test; and `target_untouched`."""

    observations: Recording | None
    score: Callable[[Calibration], Scored]
    vouched: bool


class Rig(Protocol):
    @property
    def faults(self) -> Mapping[str, Any]:
        """Those that can befall it. Each says whether it is `harmless`."""

    def adapts(self, fault: Any) -> bool:
        """Whether a run adapts, so that many runs can share one fit."""

    def recording_key(self, fault: Any) -> Hashable:
        """Equal for faults that share a recording."""

    def record(self, fault: Any, random: Generator) -> Bench: ...


@dataclass(frozen=True)
class LightRig:
    """Fixed cameras that see one light."""

    cameras: tuple[str, ...]
    several_setups: bool = False
    size_mm: tuple[float, float, float] = (300, 400, 400)
    depth: bool = False

    @property
    def faults(self) -> Mapping[str, Fault]:
        has = {"pixels", *["two cameras", "handedness"] * (len(self.cameras) > 1)}
        return {label: fault for label, fault in FAULTS.items() if {*fault.needs} <= has}

    def adapts(self, fault: Fault) -> bool:
        return self.several_setups or fault.after_recording

    def recording_key(self, fault: Fault) -> Hashable:
        return fault.lens, fault.training_slip, fault.recording

    def record(self, fault: Fault, random: Generator) -> "LightBench":
        return LightBench(self, fault, random)


class LightBench:
    wrist = ()

    def __init__(self, kind: LightRig, fault: Fault, random: Generator) -> None:
        focal_px, diagonals = NARROW if fault.lens == "ordinary" else WIDE
        self._kind, self._robot = kind, Robot(random)
        self._units = {
            name: bought(fault.lens, focal_px, kind.depth, random) for name in kind.cameras
        }
        self._plan = rig.plan(
            _CENTRE_MM,
            kind.size_mm,
            kind.cameras,
            tripod_nodes=3 if kind.several_setups else 1,
            distance_mm=diagonals * float(np.linalg.norm(kind.size_mm)),
            depth=kind.depth,
        )
        spoilt, parts = random.integers(len(self._plan.setups)), []
        for index, label in enumerate(self._plan.setups):
            cameras = {}
            for name, places_mm in self._plan.places_mm.items():
                place_mm = places_mm[index] + random.normal(0, _ROUGH_PLACE_MM, 3) * [1, 1, 0]
                aimed = self._units[name].aimed(place_mm, self._plan.landmark_mm)
                cameras[name] = fault.training_slip(aimed, self._plan.landmark_mm, random)
            session = fault.recording if index == spoilt else careful
            rows, self._cameras = session(
                lambda now, at_mm: self._look(now, at_mm, random),
                cameras,
                self._plan.poses_mm,
                random,
            )
            parts.append(rows.replace(setup=label))
        self.recording = Recording.join(parts)

    def stand(self, model: Calibration | Investment, fault: Fault, random: Generator) -> Use:
        cameras, observations = self._cameras, None
        if self._kind.adapts(fault):
            if isinstance(model, Investment):
                cameras = self._anywhere_in_their_areas(random)
                points_mm = model.points_mm[: model.observations_needed]
            else:
                points_mm = _four_corners(np.array(self._kind.size_mm))
            slipped = list(cameras) if fault.every_camera else [one_of(cameras, random)]
            cameras = dict(cameras) | {
                name: fault.new_slip(cameras[name], self._plan.landmark_mm, random)
                for name in slipped
            }
            observations, cameras = fault.observing(
                lambda now, at_mm: self._look(now, at_mm, random), cameras, points_mm, random
            )
        test_mm = _CENTRE_MM + random.uniform(-0.5, 0.5, (_TEST_POINTS, 3)) * self._kind.size_mm
        return Use(
            observations, partial(_located, self._look(cameras, test_mm, random)), fault.vouched
        )

    def _anywhere_in_their_areas(self, random: Generator) -> Cameras:
        cameras = {}
        for name, places_mm in self._plan.places_mm.items():
            middle_mm = places_mm.mean(axis=0)
            # The four places nearest to the middle one end the half axes of the square area.
            nearest = places_mm[np.argsort(distances(places_mm, middle_mm))[1:5]] - middle_mm
            across = nearest[np.argmin(np.abs(nearest @ nearest[0]))]
            place_mm = middle_mm + random.uniform(-1, 1, 2) @ np.array([nearest[0], across])
            cameras[name] = self._units[name].aimed(place_mm, self._plan.landmark_mm)
        return cameras

    def _look(self, cameras: Cameras, commanded_mm: Floats, random: Generator) -> Recording:
        real_mm = self._robot.reached_mm(commanded_mm)
        pixels = {name: camera.detect(real_mm, random) for name, camera in cameras.items()}
        return Recording(commanded_mm, pixels)


def _located(test: Recording, model: Calibration) -> Scored:
    test = test[np.flatnonzero(np.isfinite(np.hstack(list(test.pixels.values()))).all(axis=1))]
    found = rig.locate(model, test.pixels)
    errors_mm = distances(found.position_mm, test.position_mm)
    return Scored(errors_mm, model.expected_mm, found.verdict.doubt)


def _four_corners(size_mm: Floats) -> Floats:
    """Spread as someone would pick them: a plane's corners, or every other corner of a box."""
    return _CENTRE_MM + size_mm / 2 * [[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]


RIGS: dict[str, Rig] = {
    f"{name}, {'several' if several else 'one'}": replace(kind, several_setups=several)
    for name, kind in {
        "two": LightRig(("left", "right")),
        "three": LightRig(("left", "middle", "right")),
        "depth": LightRig(("rgbd",), depth=True),
        "plane": LightRig(("top",), size_mm=(400, 400, 0)),
    }.items()
    for several in (False, True)
}
