"""The fault study's rigs with flange poses, and what goes wrong with them."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.random import Generator

from psom import rig
from psom.arrays import Floats
from psom.core.metrics import distances
from psom.experiments.studies.faults_list import one_of
from psom.experiments.studies.faults_rigs import NARROW, WIDE, Scored, Use
from psom.experiments.studies.faults_world import Camera, Cameras, Robot, bought, directions
from psom.experiments.studies.faults_written import WRITTEN, with_readings
from psom.rig import Calibration, Investment, Recording
from psom.rig.geometry.poses import Pose, exp

_WRIST = "wrist"
_CENTRE_MM, _SIZE_MM = np.array([600.0, 0, 400]), np.array([300.0, 400, 300])
_TOOL_MM = np.array([0.0, 0, 120])
_BOARD_MM = 35.0 * (np.indices((7, 5, 1)).reshape(3, -1).T - [3, 2, 0])  # 210 x 140 mm
_TAG_MM = 80.0 * (np.indices((2, 2, 1)).reshape(3, -1).T - [0.5, 0.5, 0])
_FIXED_DISTANCE, _WRIST_DISTANCE = 1.3, 0.6  # in mm for each pixel of focal length
_SENSOR_NOISE_MM, _SENSOR_NOISE_DEG = 0.3, 0.05
_POSE_NOISE_MM, _POSE_NOISE_DEG = 0.05, 0.01  # by which the robot misses afresh at each pose
_TEST_POSES = 60


@dataclass(frozen=True)
class Scene:
    """The truth. The wrist camera's world is the flange, and it sees the target in the room."""

    cameras: Cameras
    target2flange: Pose
    target2base: Pose
    tag2board: Pose | None = None  # if a tag has taken the board's place


# The rows as they were written down, and the scene as it is afterwards.
Session = Callable[["FlangeBench", Scene, Pose, Generator], tuple[Recording, Scene]]
Change = Callable[[Scene, Generator], Scene]


def _careful(
    bench: "FlangeBench", scene: Scene, poses: Pose, random: Generator
) -> tuple[Recording, Scene]:
    return bench.look(scene, poses, random), scene


@dataclass(frozen=True)
class FlangeFault:
    """What differs from a careful run.

    Attributes:
        changes: what happens after the recording. `adapt` then gets so many `looks`.
        mounts_swapped: `fit` is told that fixed cameras are on the wrist, and the reverse.
        needs: as in `Written`.
        vouched: whether `adapt` is told that the target was not touched.
    """

    lens: str = "ordinary"
    recording: Session = _careful
    mounts_swapped: bool = False
    changes: tuple[Change, ...] = ()
    looks: int = 0
    observing: Session = _careful
    harmless: bool = False
    needs: tuple[str, ...] = ()
    vouched: bool = False


@dataclass(frozen=True)
class FlangeRig:
    """`target` is "board", "light", or "pose" for what a pose sensor reports."""

    cameras: tuple[str, ...]
    target: str = "board"
    depth: bool = False

    @property
    def faults(self) -> Mapping[str, FlangeFault]:
        has = {"poses", "handedness", self.target, *["pixels"] * (self.target != "pose")}
        has |= {"two cameras"} if len(self.cameras) > 1 else set()
        faults = {
            label: fault
            for label, fault in FLANGE_FAULTS.items()
            if {*fault.needs} <= has
            and (self.target != "pose" or fault.lens == "ordinary")
            and (len(self.cameras) > 1 or not {_one_anywhere, _one_knocked} & {*fault.changes})
        }
        if self.target == "pose":  # One pose has no residual, so the doubt is due.
            return {k: replace(f, harmless=f.harmless and f.looks != 1) for k, f in faults.items()}
        return faults

    def adapts(self, fault: FlangeFault) -> bool:
        return fault.looks > 0

    def recording_key(self, fault: FlangeFault) -> Hashable:
        return fault.lens, fault.recording, fault.mounts_swapped

    def record(self, fault: FlangeFault, random: Generator) -> "FlangeBench":
        return FlangeBench(self, fault, random)


class FlangeBench:
    def __init__(self, kind: FlangeRig, fault: FlangeFault, random: Generator) -> None:
        self._kind, self._robot = kind, Robot(random)
        self.points_mm = _BOARD_MM if kind.target == "board" else np.zeros((1, 3))
        self.wrist = [name for name in kind.cameras if (name == _WRIST) != fault.mounts_swapped]
        focal_px = (NARROW if fault.lens == "ordinary" else WIDE)[0]
        fixed, reach_mm = [n for n in kind.cameras if n != _WRIST], _WRIST_DISTANCE * focal_px
        self._plan = (
            rig.plan_poses(_CENTRE_MM, _SIZE_MM, tool_mm=_TOOL_MM)
            if fixed
            else rig.plan_poses(_CENTRE_MM * [1, 1, 0], wrist=[_WRIST], distance_mm=reach_mm)
        ).flange2base
        cameras = {name: bought(fault.lens, focal_px, kind.depth, random) for name in kind.cameras}
        for index, name in enumerate(fixed):
            azimuth = np.radians(50) * (index - (len(fixed) - 1) / 2)
            outward = np.array([np.cos(azimuth), np.sin(azimuth), 0.3])
            place_mm = _CENTRE_MM + _FIXED_DISTANCE * focal_px * outward
            cameras[name] = cameras[name].aimed(place_mm, _CENTRE_MM)
        if _WRIST in cameras:
            beside = cameras[_WRIST].shifted(random.normal(0, 30, 3))
            cameras[_WRIST] = beside.turned(random.normal(0, [3, 3, 60]))
        ahead = self._plan[0] @ Pose.shift(np.array([0, 0, reach_mm * (1.5 if fixed else 1)]))
        scene = Scene(
            cameras, Pose.shift(_TOOL_MM) @ _slip(random, 8, 40), ahead @ _slip(random, 8, 20)
        )
        self.recording, self.scene = fault.recording(self, scene, self._plan, random)

    def stand(self, model: Calibration | Investment, fault: FlangeFault, random: Generator) -> Use:
        scene, observations = self.scene, None
        for change in fault.changes:
            scene = change(scene, random)
        if fault.looks:
            assert isinstance(model, Calibration) and model.next_pose is not None
            # A light shows one point, so a look at it takes several poses.
            others = self.any_poses(
                fault.looks * (5 if self._kind.target == "light" else 1), random
            )
            advised = Pose.from_quaternion(model.next_pose[3:], model.next_pose[:3])
            poses = Pose.stack([advised, *(others[at] for at in range(1, len(others)))])
            observations, scene = fault.observing(self, scene, poses, random)
        return Use(observations, self.test_of(scene, random), fault.vouched)

    def test_of(self, scene: Scene, random: Generator) -> Callable[[Calibration], Scored]:
        """Scores a model on one point of the target at each of some fresh poses."""
        points_mm = self.points_mm if scene.tag2board is None else scene.tag2board.apply(_TAG_MM)
        test = self.look(scene, self.any_poses(_TEST_POSES, random), random, points_mm)
        count = len(points_mm)
        test = test[count * np.arange(_TEST_POSES) + random.integers(count, size=_TEST_POSES)]
        return partial(_scored, scene, test)

    def look(
        self, scene: Scene, poses: Pose, random: Generator, points_mm: Floats | None = None
    ) -> Recording:
        """A row for each point at each pose: of the target, or of these in its frame."""
        points_mm = self.points_mm if points_mm is None else points_mm
        tool_mm, count = poses.apply(_TOOL_MM), len(points_mm)
        twists = random.normal(
            0, np.repeat([np.radians(_POSE_NOISE_DEG), _POSE_NOISE_MM], 3), (len(poses), 6)
        )
        twists[:, 3:] += self._robot.reached_mm(tool_mm) - tool_mm
        real, read = poses.stepped(twists), {}
        for name, camera in scene.cameras.items():
            target2world = _target2world(scene, name, real)
            if self._kind.target == "pose":
                read[name] = _sensed(camera, target2world, random)
            else:
                world_mm = target2world[:, None].apply(points_mm).reshape(-1, 3)
                read[name] = camera.detect(world_mm, random)
        return Recording(
            poses.translation_mm.repeat(count, axis=0),
            {} if self._kind.target == "pose" else read,
            orientation=poses.quaternion.repeat(count, axis=0),
            point_mm=np.tile(points_mm, (len(poses), 1)) if count > 1 else None,
            frame=np.arange(len(poses)).repeat(count),
            target_poses=read if self._kind.target == "pose" else None,
        )

    def any_poses(self, count: int, random: Generator) -> Pose:
        """Near planned ones, and each near another for as long as they last."""
        near = self._plan[np.resize(random.permutation(len(self._plan)), count)]
        return near.stepped(random.normal(0, np.repeat([np.radians(2), 15], 3), (count, 6)))


def _target2world(scene: Scene, camera: str, flange2base: Pose) -> Pose:
    if camera == _WRIST:
        return flange2base.inverse() @ scene.target2base
    return flange2base @ scene.target2flange


def _sensed(sensor: Camera, target2world: Pose, random: Generator) -> Floats:
    view = Pose(sensor.cam2world.as_matrix(), sensor.centre_mm).inverse() @ target2world
    sd = np.repeat([np.radians(_SENSOR_NOISE_DEG), _SENSOR_NOISE_MM], 3)
    view = view.stepped(random.normal(0, sd, (len(view), 6)))
    return np.hstack([view.translation_mm, view.quaternion])


def _scored(scene: Scene, test: Recording, model: Calibration) -> Scored:
    """Of the fixed cameras or the wrist's, whichever keep their promise worse."""
    scores = []
    for on_wrist in {name == _WRIST for name in scene.cameras}:
        names = [name for name in scene.cameras if (name == _WRIST) == on_wrist]
        readings = np.hstack([test.readings[name] for name in names])
        rows = test[np.flatnonzero(np.isfinite(readings).all(axis=1))]
        assert rows.orientation is not None
        flange2base = Pose.from_quaternion(rows.orientation, rows.position_mm)
        points_mm = np.zeros(3) if rows.point_mm is None else rows.point_mm
        stated_mm = _target2world(scene, names[0], flange2base).apply(points_mm)
        expected_mm = model.accuracy(on_wrist).expected_mm
        if readings.shape[1] > 2:
            found = rig.locate(model, {name: rows.readings[name] for name in names})
            errors_mm, doubt = distances(found.position_mm, stated_mm), found.verdict.doubt
        else:  # A lone camera knows a ray, so its error is that across the ray.
            camera, seen = scene.cameras[names[0]], rows.readings[names[0]][:, :2]
            if (
                scene.tag2board
                and model.hand_eye
                and len(model.hand_eye.target(on_wrist).points_mm) == 4
            ):
                rows = rows.replace(point_mm=scene.tag2board.inverse().apply(points_mm))
            errors_px = distances(rig.project(model, rows).pixels[names[0]][:, :2], seen)
            errors_mm = errors_px * distances(stated_mm, camera.centre_mm) / camera.focal_px
            doubt = None
        scores.append(Scored(errors_mm, expected_mm, doubt))
    return max(scores, key=lambda score: score.error_mm / score.expected_mm)


def _slip(random: Generator, angle_deg: float, distance_mm: float) -> Pose:
    axis, direction = directions(random, 2)
    return Pose(exp(np.radians(angle_deg) * axis), distance_mm * direction)


def _set_down(scene: Scene, name: str, random: Generator) -> Scene:
    """A fixed camera is carried off and turned roughly to the box; the wrist's is refitted."""
    camera = scene.cameras[name]
    if name == _WRIST:
        camera = camera.shifted(random.uniform(-20, 20, 3))
    else:
        camera = camera.aimed(camera.centre_mm + random.uniform(-250, 250, 3), _CENTRE_MM)
    turned = camera.turned(random.uniform(-1, 1, 3) * [5, 5, 20])
    return replace(scene, cameras={**scene.cameras, name: turned})


def _one_anywhere(scene: Scene, random: Generator) -> Scene:
    return _set_down(scene, one_of(scene.cameras, random), random)


def _all_anywhere(scene: Scene, random: Generator) -> Scene:
    for name in scene.cameras:
        scene = _set_down(scene, name, random)
    return scene


def knock(scene: Scene, name: str, random: Generator) -> Scene:
    """By 0.2° to 2°, and by up to 10 mm."""
    axis, direction = directions(random, 2)
    camera = scene.cameras[name].turned(0.2 * 10 ** random.random() * axis)
    knocked = camera.shifted(random.uniform(0, 10) * direction)
    return replace(scene, cameras={**scene.cameras, name: knocked})


def _one_knocked(scene: Scene, random: Generator) -> Scene:
    """A fixed one, so that another sees the same target."""
    fixed = {name: camera for name, camera in scene.cameras.items() if name != _WRIST}
    return knock(scene, one_of(fixed, random), random)


def _all_knocked(scene: Scene, random: Generator) -> Scene:
    for name in scene.cameras:
        scene = knock(scene, name, random)
    return scene


def _target_moved(scene: Scene, slip: Callable[[], Pose]) -> Scene:
    return replace(
        scene, target2flange=scene.target2flange @ slip(), target2base=scene.target2base @ slip()
    )


def _remounted(scene: Scene, random: Generator) -> Scene:
    return _target_moved(scene, partial(_slip, random, 2, 5))


def slipped(scene: Scene, random: Generator) -> Scene:
    """By 2 to 6 mm with no turn, which is the hardest to see."""
    return _target_moved(scene, lambda: _slip(random, 0, random.uniform(2, 6)))


def _put_elsewhere(scene: Scene, random: Generator) -> Scene:
    return _target_moved(scene, partial(_slip, random, 10, 80))


def _turned_round(scene: Scene, random: Generator) -> Scene:
    return _target_moved(scene, lambda: Pose(exp(np.array([0, 0, np.pi])), random.normal(0, 5, 3)))


def _refocused(scene: Scene, random: Generator) -> Scene:
    camera = scene.cameras[name := one_of(scene.cameras, random)]
    zoomed = replace(camera, focal_px=camera.focal_px * 1.002)
    return replace(scene, cameras={**scene.cameras, name: zoomed})


def _bumped(latest: int | None = None) -> Session:
    """One camera is turned by 1° before a pose: any but the first, or one of the `latest`."""

    def session(
        bench: FlangeBench, scene: Scene, poses: Pose, random: Generator
    ) -> tuple[Recording, Scene]:
        name = one_of(scene.cameras, random)
        turned = scene.cameras[name].turned(directions(random, 1, 2)[0])
        after = replace(scene, cameras={**scene.cameras, name: turned})
        row = len(bench.points_mm) * random.integers(
            len(poses) - latest if latest else 1, len(poses)
        )
        parts = bench.look(scene, poses, random)[:row], bench.look(after, poses, random)[row:]
        return Recording.join(parts), after

    return session


def _one_axis(
    bench: FlangeBench, scene: Scene, poses: Pose, random: Generator
) -> tuple[Recording, Scene]:
    """The flange turns about its z axis only, though later use tilts it."""
    turns = exp(random.uniform(-0.7, 0.7, (len(poses), 1)) * [0, 0, 1])
    return bench.look(scene, Pose(poses.rotation[0] @ turns, poses.translation_mm), random), scene


def _unsettled(
    bench: FlangeBench, scene: Scene, poses: Pose, random: Generator
) -> tuple[Recording, Scene]:
    """In one image, the arm is still 1 to 3 mm from the pose that is logged."""
    twists = np.zeros((len(poses), 6))
    twists[random.integers(len(poses)), 3:] = random.uniform(1, 3) * directions(random, 1)[0]
    logged_mm = poses.translation_mm.repeat(len(bench.points_mm), axis=0)
    return bench.look(scene, poses.stepped(twists), random).replace(position_mm=logged_mm), scene


def _hardly_tilted(
    bench: FlangeBench, scene: Scene, poses: Pose, random: Generator
) -> tuple[Recording, Scene]:
    """The arm is jogged to each look, and turns by up to 4° about each axis."""
    turns = exp(np.radians(random.uniform(-4, 4, (len(poses), 3))))
    moved_mm = poses.translation_mm[0] + random.uniform(-40, 40, (len(poses), 3))
    return bench.look(scene, Pose(poses.rotation[0] @ turns, moved_mm), random), scene


def _reprinted(
    bench: FlangeBench, scene: Scene, poses: Pose, random: Generator
) -> tuple[Recording, Scene]:
    """The board is a new print, 0.2% to 1% too small. Its points are stated as before."""
    rows = bench.look(scene, poses, random, bench.points_mm * random.uniform(0.99, 0.998))
    return rows.replace(point_mm=np.tile(bench.points_mm, (len(poses), 1))), scene


def _written(mistake: Callable[[Recording, int, Generator], Recording]) -> Session:
    """A careful session, spoilt on its way to the file. The number is that of rows in a frame."""
    return lambda bench, scene, poses, random: (
        mistake(bench.look(scene, poses, random), len(bench.points_mm), random),
        scene,
    )


@_written
def _half_hidden(rows: Recording, points: int, random: Generator) -> Recording:
    assert rows.point_mm is not None
    covered = {}
    for name, seen in rows.pixels.items():
        sides = directions(random, len(rows) // points, 2).repeat(points, axis=0)
        covered[name] = np.where(np.sum(rows.point_mm * sides, 1, keepdims=True) > 0, np.nan, seen)
    return with_readings(rows, covered)


def _with_a_tag(
    bench: FlangeBench, scene: Scene, poses: Pose, random: Generator
) -> tuple[Recording, Scene]:
    """A tag has taken the board's place, 60 mm from its middle, and has points of its own."""
    where = _slip(random, 10, 60)
    rows = bench.look(scene, poses, random, where.apply(_TAG_MM))
    return rows.replace(point_mm=np.tile(_TAG_MM, (len(poses), 1))), replace(scene, tag2board=where)


_LOOKS = {"one look": 1, "three looks": 3}
FLANGE_FAULTS = {
    "none": FlangeFault(harmless=True),
    **{
        f"{label}, {looks}": FlangeFault(
            changes=changes,
            looks=count,
            harmless=untouched,
            vouched=untouched and count == 1 and bool(changes),
        )
        for label, untouched, changes in (
            ("unmoved", True, ()),
            ("anywhere", True, (_all_anywhere,)),
            ("all knocked", True, (_all_knocked,)),
            ("slipped", False, (slipped,)),
            ("slipped, one knocked", False, (slipped, _one_knocked)),
            ("slipped, all knocked", False, (slipped, _all_knocked)),
            ("remounted", False, (_remounted,)),
            ("remounted, one moved", False, (_remounted, _one_anywhere)),
            ("remounted, all moved", False, (_remounted, _all_anywhere)),
            ("target elsewhere", False, (_put_elsewhere,)),
            ("target turned round, all moved", False, (_turned_round, _all_anywhere)),
        )
        for looks, count in _LOOKS.items()
    },
    **{
        f"a tag{label}, {looks}": FlangeFault(
            changes=changes, looks=count, observing=_with_a_tag, needs=("board",)
        )
        for label, changes in (("", ()), (", one knocked", (_one_knocked,)))
        for looks, count in _LOOKS.items()
    },
    "slipped, all knocked, two looks": FlangeFault(changes=(slipped, _all_knocked), looks=2),
    "slipped, all knocked, three looks hardly tilted": FlangeFault(
        changes=(slipped, _all_knocked), looks=3, observing=_hardly_tilted
    ),
    "all knocked, three looks, one unsettled": FlangeFault(
        changes=(_all_knocked,), looks=3, observing=_unsettled
    ),
    "reprinted, all knocked, three looks": FlangeFault(
        changes=(_remounted, _all_knocked), looks=3, observing=_reprinted, needs=("board",)
    ),
    "one knocked, one look": FlangeFault(changes=(_one_knocked,), looks=1, harmless=True),
    "refocused 0.2%, three looks": FlangeFault(
        changes=(_refocused,), looks=3, harmless=True, needs=("pixels",)
    ),
    "half-hidden look": FlangeFault(
        changes=(_all_anywhere,),
        looks=1,
        observing=_half_hidden,
        harmless=True,
        needs=("board",),
        vouched=True,
    ),
    "bump between looks": FlangeFault(changes=(_all_anywhere,), looks=3, observing=_bumped()),
    "bump while recording": FlangeFault(recording=_bumped()),
    "bump late in recording": FlangeFault(recording=_bumped(latest=3)),
    "half-hidden board": FlangeFault(recording=_half_hidden, harmless=True, needs=("board",)),
    **{f"{n} lens": FlangeFault(n, harmless=True) for n in ("fisheye", "division", "rational")},
    "fixed and wrist swapped": FlangeFault(mounts_swapped=True),
    "one axis": FlangeFault(recording=_one_axis),
    **{
        label: FlangeFault(recording=_written(m.spoil), needs=m.needs)
        for label, m in WRITTEN.items()
    },
}

FLANGE_RIGS = {
    "board, two": FlangeRig(("left", "right")),
    "board, lone": FlangeRig(("front",)),
    "board, wrist": FlangeRig((_WRIST,)),
    "board, mixed": FlangeRig(("left", "right", _WRIST)),
    "board, depth": FlangeRig(("rgbd",), depth=True),
    "light on flange": FlangeRig(("left", "right"), "light"),
    "pose sensor": FlangeRig(("sensor",), "pose"),
}
