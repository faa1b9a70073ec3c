"""The cell with printed boards in place of the light: one on the tool, one in the room, or both.

Rendered pixels come from the detector of `psom detect`. Only a camera's own board is drawn, and the
geometry says which way round a symmetric one is. Analytic pixels are those of each point that is in
frame, not hidden, and seen within 70° of square.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from psom.arrays import Flags, Floats
from psom.errors import InputError, unknown_name
from psom.rig.detection.sighting import Sighting
from psom.rig.geometry.camera import Camera
from psom.rig.geometry.poses import Pose, exp, unit
from psom.rig.geometry.resection import is_seen
from psom.rig.geometry.targets import as_board
from psom.rig.planning import FLANGE_POSES, plan_poses
from psom.rig.recording import Recording
from psom.sim.chain import broadcast, flattened
from psom.sim.convex import CUBE_CORNERS, Convex
from psom.sim.imaging import Colours
from psom.sim.kinematics import UnreachableError, refuse_poses
from psom.sim.observed import DRAWS_PER_DETECTION, with_faults
from psom.sim.sections import WRIST
from psom.sim.settings import MAX_ROWS
from psom.sim.simulation import Simulation
from psom.sim.tripods import Setup, Tripod, TripodGrid

if TYPE_CHECKING:
    from psom.sim.photo.photographer import Photo

# Rotations into the base, of a print that faces +x, and of a camera that looks down or its board.
_UPRIGHT = np.array([[0, 0, -1.0], [1, 0, 0], [0, -1, 0]])
_DOWNWARD = np.array([[0, -1.0, 0], [-1, 0, 0], [0, 0, -1]])
_TOOL_DOWN = np.array([[0, 0, 1.0], [0, 1, 0], [-1, 0, 0]])  # a quarter turn about y

_THICKNESS_MM = 10.0
_BRACKET_MM = 50.0  # From the wrist camera to the tool, or to the edge of the board on it.
_ASKEW = (3.0, 4.0)  # Degrees and mm by which things are mounted off the drawing.
_STEEPEST_VIEW = np.cos(np.radians(70))
_ROLL_PER_TILT = 1.6
_WRIST_BOX = np.array([0.3, 0.2, 0.4])  # Of the wrist camera's distance.
_TRIES = 20

# A camera that is set down anywhere is off by up to this.
_ANY_HEIGHT_MM, _ANY_TWIST_DEG, _ANY_AIM_DEG = 250.0, 20.0, 8.0
_ANY_BRACKET = (8.0, 25.0)  # Degrees and mm by which the wrist camera is refitted.


@dataclass(frozen=True, eq=False)
class BoardSetup:
    """The truth about one set-up. It is for scoring and drawing, never for a learner.

    Attributes:
        label: names it in recordings, and picks its random draws.
        cameras: each in the frame that it is fixed in: the base, or for `wrist` the flange.
        board2flange, board2base: the board that fixed cameras see, and the wrist camera's.
    """

    label: str
    cameras: Mapping[str, Camera]
    board2flange: Pose
    board2base: Pose

    def with_camera(self, name: str, camera: Camera) -> "BoardSetup":
        return replace(self, cameras={**self.cameras, name: camera})

    def knocked(self, name: str, turn_deg: Floats, shift_mm: Floats) -> "BoardSetup":
        """With one camera turned by a rotation vector and shifted, both (3,) in its own axes."""
        if name not in self.cameras:
            raise unknown_name("camera", name, self.cameras)
        camera, knock = self.cameras[name], Pose(exp(np.radians(turn_deg)), np.asarray(shift_mm))
        return self.with_camera(name, Camera.at(camera.lens, knock.inverse() @ camera.pose))


class BoardCell:
    """A simulation's arm and cameras, with the boards of its `[board]` settings.

    Poses are the flange's, as the controller reports them. A rig that is "off" counts as "fixed".

    Attributes:
        fixed, wrist: the names of the cameras of either kind.
        points_mm: (points, 3), the board's points at its real size.
    """

    def __init__(self, simulation: Simulation) -> None:
        self.simulation, self.arm, cell = simulation, simulation.arm, simulation.cell
        self.settings, self.board = cell.board, as_board(cell.board.pattern)
        self.fixed = () if cell.board.rig == "wrist" else simulation.camera_names
        self.wrist = (WRIST,) if cell.board.rig in ("wrist", "both") else ()
        self.camera_names = (*self.fixed, *self.wrist)
        self.points_mm = cell.board.scale * self.board.points_mm
        self.middle_mm = self.points_mm.mean(axis=0)
        self.size_mm = cell.board.scale * self.board.size_mm
        self._grids = {name: simulation.grids[name] for name in self.fixed}
        for name in self.wrist:  # Only its lens and its image count.
            self._grids[name] = TripodGrid(cell.cameras.wrist or cell.cameras, np.zeros(3), "even")
        self._centring = Pose(self.board.board2print.rotation, np.zeros(3)) @ Pose.shift(
            -self.middle_mm
        )

    def home_setup(self, tripods: Setup | None = None) -> BoardSetup:
        """The set-up of the investment; or the same mounts, with fixed cameras on these tripods."""
        tripods = tripods or self.simulation.home_setup()
        cameras = {name: self._grids[name].camera(tripods.tripods[name]) for name in self.fixed}
        random = self.simulation.stream("mounts")
        on_tool = self._print2flange @ _slip(random, *_ASKEW)
        in_room = self._print2base @ _slip(random, *_ASKEW, level=True)
        for name in self.wrist:
            cam2flange = self._cam2flange @ _slip(random, *_ASKEW)
            cameras[name] = Camera.at(self._grids[name].lens, cam2flange.inverse())
        return BoardSetup(
            tripods.label, cameras, on_tool @ self._centring, in_room @ self._centring
        )

    def anywhere(self, number: int) -> BoardSetup:
        """New set-up `number`, from 1: on `tripods_anywhere`, and `refitted`."""
        return self.refitted(self.home_setup(self.tripods_anywhere(number)))

    def refitted(self, setup: BoardSetup) -> BoardSetup:
        """With the wrist camera taken off and put back, and the boards slipped as is set."""
        for name in self.wrist:
            slip = _slip(self.simulation.stream("anywhere", setup.label, name), *_ANY_BRACKET)
            camera = setup.cameras[name]
            setup = setup.with_camera(name, Camera.at(camera.lens, slip @ camera.pose))
        return self.remounted(setup, self.settings.remount_deg, self.settings.remount_mm)

    def tripods_anywhere(self, number: int) -> Setup:
        """Each at any place in its area, at any height and twist, turned roughly to the box."""
        label, tripods = f"new{number}", {}
        for name, grid in self.simulation.grids.items():
            random = self.simulation.stream("anywhere", label, name)
            outward, sideways, height, twist, aim = random.uniform(-1, 1, 5).tolist()
            height *= min(_ANY_HEIGHT_MM, grid.centre_mm([0, 0])[2] / 2)
            tripod = Tripod((outward, sideways), height, twist * _ANY_TWIST_DEG)
            tripods[name] = tripod.bumped(_ANY_AIM_DEG * abs(aim) ** 0.5, random.uniform(0, 360))
        return Setup(label, tripods)

    def remounted(self, setup: BoardSetup, angle_deg: float, distance_mm: float) -> BoardSetup:
        """With the boards turned and slid this far, at random. A lying one stays level."""
        random, centring = self.simulation.stream("remount", setup.label), self._centring
        on_tool, in_room = (
            centring.inverse() @ _slip(random, angle_deg, distance_mm, level) @ centring
            for level in (False, True)
        )
        return replace(
            setup, board2flange=setup.board2flange @ on_tool, board2base=setup.board2base @ in_room
        )

    def investment(self) -> Recording:
        """The home set-up at `board.poses` poses."""
        return self.observe(self.home_setup(), self.planned_poses(), "investment")

    def planned_poses(self) -> Pose:
        """Those of `psom plan`, half for each kind of camera. Random ones replace the unfit."""
        settings, parts = self.settings, []
        count = max(settings.poses // (bool(self.fixed) + bool(self.wrist)), FLANGE_POSES[0])
        plan = partial(plan_poses, count=count, tilt_deg=settings.tilt_deg)
        for held, for_wrist in ((self._print2flange, False), (self._cam2flange, True)):
            if not (self.wrist if for_wrist else self.fixed):
                continue
            if for_wrist:
                first = self._print2base
                poses = plan(
                    first.translation_mm, wrist=self.wrist, distance_mm=settings.wrist_distance_mm
                )
            else:
                first = Pose(_UPRIGHT, self.simulation.from_unit([0, 0, 0]))
                poses = plan(first.translation_mm, self.simulation.cell.workspace.size_mm)
            upright = Pose(poses.flange2base.rotation[0].T @ first.rotation, np.zeros(3))
            planned = poses.flange2base @ upright @ held.inverse()
            spare, possible = self.random_poses(count, "spare", for_wrist), self.can_take(planned)
            parts += [(planned if possible[at] else spare)[at] for at in range(count)]
        return Pose.stack(parts)

    def pose_at(self, position_mm: Floats) -> Pose:
        """The flange's pose that holds the board's middle upright at (..., 3).

        With a wrist camera alone, it is the one in which that camera looks down from there.
        """
        rotation, held = (
            (_UPRIGHT, self._print2flange) if self.fixed else (_DOWNWARD, self._cam2flange)
        )
        return broadcast(Pose(rotation, position_mm)) @ held.inverse()

    def random_poses(
        self, count: int, purpose: str = "test", for_wrist: bool | None = None
    ) -> Pose:
        """Poses (count,) that the arm can take, and that show the board as a person would by eye.

        They are meant `for_wrist` or for the fixed cameras; by default, for each kind in turn.
        """
        random, kept = self.simulation.stream("poses", purpose), []
        for _ in range(_TRIES):
            draws = random.uniform(-1, 1, (2 * count + 8, 6))
            turns = np.radians(self.settings.tilt_deg) * draws[:, 3:]
            turns = exp(turns * (1, 1, 0)) @ exp(turns * (0, 0, _ROLL_PER_TILT))
            middles_mm = self.simulation.from_unit(draws[:, :3])
            shown = Pose(_UPRIGHT @ turns, middles_mm) @ self._print2flange.inverse()
            offsets_mm = self.settings.wrist_distance_mm * (
                _WRIST_BOX * draws[:, :3] / 2 - (0, 0, 1)
            )
            looking = self._print2base @ Pose(turns, np.zeros(3)) @ Pose.shift(offsets_mm)
            kinds = np.resize([False] * bool(self.fixed) + [True] * bool(self.wrist), len(draws))
            kinds = kinds if for_wrist is None else np.full(len(draws), for_wrist)
            poses = Pose.stack([shown, looking @ self._cam2flange.inverse()])
            poses = poses[kinds.astype(int), np.arange(len(draws))]
            kept += [poses[at] for at in np.flatnonzero(self.can_take(poses))]
            if len(kept) >= count:
                return Pose.stack(kept[:count])
        raise UnreachableError(
            "The arm can take almost none of the poses that show the board. Move the [workspace], "
            "or lower board.tilt_deg or board.wrist_distance_mm."
        )

    def can_take(self, flange2base: Pose) -> Flags:
        """Which poses (N,) are in reach, within limits and free, for the board on the tool too."""
        free = self.arm.can_take(flange2base)
        for hit in self._board_hits(flange2base).values():
            free &= ~hit
        return free

    def joints_deg(self, flange2base: Pose) -> Floats:
        """(N, J). Raises UnreachableError, which names the pose and the cause."""
        for cause, hit in self._board_hits(flange2base).items():
            refuse_poses(flange2base.translation_mm, hit, cause)
        return self.arm.joints_for_flange_deg(flange2base)

    def observe(
        self, setup: BoardSetup, flange2base: Pose, purpose: str = "test", faults: bool = True
    ) -> Recording:
        """A row for each point that a camera saw, at one pose or at (N,). Frames count from 1.

        `purpose` names the stream of the detection noise, and `faults=False` leaves out outliers
        and lost detections. Raises UnreachableError.
        """
        poses = flattened(flange2base)
        self.refuse_too_many(len(poses))
        joints_deg = self.joints_deg(poses)
        rendered = self.simulation.cell.detection.source == "rendered"
        found = self.detected(setup, joints_deg) if rendered else self.project(setup, joints_deg)
        pixels = self.with_noise(found, setup.label, purpose, faults)
        frame, point = np.nonzero(np.isfinite([at[..., 0] for at in pixels.values()]).any(axis=0))
        rows = self.robot_log(poses, joints_deg)[frame].replace(
            pixels={name: at[frame, point] for name, at in pixels.items()},
            setup=setup.label,
            lines=None,
            point=point,
            point_mm=self.board.points_mm[point],
        )
        names = [name for name, grid in self._grids.items() if grid.settings.depth]
        return self.with_depths(rows, setup, names, purpose) if names else rows

    def with_depths(
        self, rows: Recording, setup: BoardSetup, names: Sequence[str] = (), purpose: str = "test"
    ) -> Recording:
        """Rows without depths, as these cameras would give them with; by default all."""
        assert rows.joints_deg is not None and rows.point_mm is not None
        flange2base, pixels = self.arm.true_flange2base(rows.joints_deg), dict(rows.pixels)
        for name in names or rows.cameras:
            seen = rows.pixels[name]
            board2mount = flange2base @ setup.board2flange
            if name in self.wrist:
                board2mount = flange2base.inverse() @ setup.board2base
            points_mm = board2mount.apply(self.settings.scale * rows.point_mm)
            depth_mm = setup.cameras[name].to_camera_frame(points_mm)[:, 2]
            noise = self.simulation.stream("depth", purpose, setup.label, name).normal(
                1, self.simulation.cell.detection.depth_noise, len(rows)
            )
            pixels[name] = np.column_stack(
                [seen, np.where(is_seen(seen), depth_mm * noise, np.nan)]
            )
        return rows.replace(pixels=pixels)

    def robot_log(self, flange2base: Pose, joints_deg: Floats | None = None) -> Recording:
        """A row for each of the poses (N,), without pixels. Known joints save their search."""
        joints_deg = self.joints_deg(flange2base) if joints_deg is None else joints_deg
        if self.arm.chain.has_free_yaw:
            flange2base = self.arm.flange2base(joints_deg)
        return Recording(
            flange2base.translation_mm,
            {},
            joints_deg,
            source="the simulated recording",
            orientation=flange2base.quaternion,
            frame=np.arange(len(flange2base)) + 1,
        )

    def first_problem(self, rows: Recording, poses: int) -> str | None:
        """The first of so many poses at which a camera saw nothing of its board, in words."""
        assert rows.frame is not None
        for name, pixels in rows.pixels.items():
            seen = rows.frame[np.isfinite(pixels[:, 0])].astype(int)
            for frame in np.setdiff1d(np.arange(poses) + 1, seen):
                return f"board not found: camera {name}, in frame {frame}"
        return None

    def refuse_too_many(self, poses: int) -> None:
        if (rows := poses * len(self.points_mm)) > MAX_ROWS:
            raise InputError(
                f"{rows:,} rows of points are past the limit of {MAX_ROWS:,}. Take fewer poses."
            )

    def with_noise(
        self, pixels: Mapping[str, Floats], label: str, purpose: str, faults: bool = True
    ) -> dict[str, Floats]:
        """Pixels (..., 2) with the noise and the faults of `[detection]`."""
        detection, noisy = self.simulation.cell.detection, {}
        if not faults:
            detection = detection.model_copy(update={"outlier_rate": 0.0, "lost_rate": 0.0})
        for name, exact in pixels.items():
            flat = exact.reshape(-1, 2)
            codes = np.where(np.isnan(flat[:, 0]), Sighting.HIDDEN, Sighting.SEEN)
            random = self.simulation.stream("noise", purpose, label, name)
            draws = random.random((len(flat), DRAWS_PER_DETECTION))
            noisy[name] = with_faults(flat, codes, draws, detection)[0].reshape(exact.shape)
        return noisy

    def project(
        self, setup: BoardSetup, joints_deg: Floats, points_mm: Floats | None = None
    ) -> dict[str, Floats]:
        """Exact pixels (N, points, 2) of the board's points, or of others in its frame.

        A point is NaN if it is out of frame or hidden, or if it is seen at over 70° from square.
        """
        points_mm = self.points_mm if points_mm is None else points_mm
        flange2base, pixels = self.arm.true_flange2base(joints_deg)[:, None], {}
        inward = self.board.board2print.rotation[2]
        for name, camera in setup.cameras.items():
            base2cam, board2base = camera.pose, flange2base @ setup.board2flange
            if name in self.wrist:
                base2cam, board2base = camera.pose @ flange2base.inverse(), setup.board2base
            board2cam = base2cam @ board2base
            local_mm = board2cam.apply(points_mm)
            seen = self._grids[name].in_frame(local_mm)
            seen &= np.sum(unit(local_mm) * (board2cam.rotation @ inward), -1) > _STEEPEST_VIEW
            at_mm = np.broadcast_to(board2base.apply(points_mm), local_mm.shape)
            covers = self.arm.covers(joints_deg[:, None], at_mm, base2cam.origin_mm - at_mm)
            seen &= ~np.any(list(covers.values()), axis=0)
            depth_mm = np.where(seen, local_mm[..., 2], np.nan)[..., None]
            pixels[name] = camera.lens.pixels(local_mm[..., :2] / depth_mm)
        return pixels

    def detected(self, setup: BoardSetup, joints_deg: Floats) -> dict[str, Floats]:
        """Pixels (N, points, 2) that the detector of `psom detect` finds in photographs."""
        from psom.rig.detection.boards import find_board  # Only this source needs OpenCV.

        found = {
            name: np.array(
                [find_board(self.image(setup, name, at), self.board) for at in joints_deg]
            )
            for name in setup.cameras
        }
        if len(orders := np.array(self.board.symmetries)) > 1:
            # No image says which way round such a board is; the geometry supplies that word.
            for name, exact in self.project(setup, joints_deg).items():
                turned = found[name][:, orders]
                best = np.nansum(np.abs(turned - exact[:, None]), axis=(2, 3)).argmin(axis=1)
                found[name] = turned[np.arange(len(best)), best]
                found[name][np.isnan(exact).all(axis=(1, 2))] = np.nan
        return found

    def image(self, setup: BoardSetup, name: str, joints_deg: Floats) -> Colours:
        """One camera's plain image (rows, columns, 3) at joints (J,). Needs PyBullet and OpenCV."""
        from psom.sim.board_images import board_image
        from psom.sim.rendered import lit_scene

        scene, (drawn_deg, miss_mm) = lit_scene(self.simulation.cell), self.arm.as_drawn(joints_deg)
        scene.shift(miss_mm)
        scene.pose(drawn_deg)
        camera, board2base = self._view(setup, name, joints_deg)
        image_px = self._grids[name].settings.image_px
        return board_image(scene, camera, image_px, self.board, board2base, self.settings.scale)

    def photograph(self, setup: BoardSetup, name: str, joints_deg: Floats) -> "Photo":
        """As `image`, but like a photograph."""
        camera, board2base = self._view(setup, name, joints_deg)
        photographer = self.simulation.photographer
        return photographer.photograph(camera, self._grids[name].settings, joints_deg, board2base)

    def _view(self, setup: BoardSetup, name: str, joints_deg: Floats) -> tuple[Camera, Pose]:
        """The camera in the base frame, and its board. The other is not drawn."""
        flange2base, camera = self.arm.true_flange2base(joints_deg), setup.cameras[name]
        if name in self.wrist:
            return Camera.at(camera.lens, camera.pose @ flange2base.inverse()), setup.board2base
        return camera, flange2base @ setup.board2flange

    def _board_hits(self, flange2base: Pose) -> dict[str, Flags]:
        plate = Convex(CUBE_CORNERS * (*self.size_mm, _THICKNESS_MM))
        return {
            f"makes the board hit {box.name}": plate.touches(
                box.solid, flange2base @ self._print2flange
            )
            for box in (self.arm.obstacles if self.fixed else ())
        }

    # The mounts as drawn. A print's frame is at its middle, with x right, y down and z into it.

    @cached_property
    def _print2flange(self) -> Pose:
        """Just in front of the light."""
        robot = self.arm.settings
        ahead_mm = robot.tool_mm + robot.light_radius_mm + _THICKNESS_MM
        return Pose(self.arm.home_rotation.T @ _UPRIGHT, np.array([0, 0, ahead_mm]))

    @cached_property
    def _print2base(self) -> Pose:
        """A tool's length short of the workspace's centre, on the floor or on what stands there."""
        centre_mm = self.simulation.from_unit([0, 0, 0]) - (self.arm.settings.tool_mm, 0, 0)
        floor_mm = centre_mm * (1, 1, 0)
        tops_mm = [
            box.corners_mm[:, 2].max()
            for box in self.arm.obstacles
            if box.blocks(centre_mm, floor_mm)
        ]
        rise_mm = max(tops_mm, default=0) + self.arm.body.sight_margin_mm + 1
        return Pose(_DOWNWARD, np.append(floor_mm[:2], rise_mm))

    @cached_property
    def _cam2flange(self) -> Pose:
        """Beside the tool's tip, looking along it; or below a board there, looking down."""
        base2flange = (_TOOL_DOWN @ self.arm.home_rotation).T
        offset_mm = np.array([_BRACKET_MM, 0, -self.arm.settings.tool_mm])
        if self.fixed:
            base2flange = self.arm.home_rotation.T
            offset_mm = np.array([0, 0, -self.size_mm[1] / 2 - _BRACKET_MM])
        return Pose(base2flange @ _DOWNWARD, base2flange @ offset_mm)


def _slip(
    random: np.random.Generator, angle_deg: float, distance_mm: float, level: bool = False
) -> Pose:
    """A turn and a shift of these sizes in random directions; if `level`, in the plane z = 0."""
    axis, direction = random.normal(size=(2, 3)) * ([[0, 0, 1], [1, 1, 0]] if level else 1)
    return Pose(exp(np.radians(angle_deg) * unit(axis)), distance_mm * unit(direction))
