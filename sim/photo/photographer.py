"""Photographs of the cell. PyBullet gives only each sample's colour, depth and body."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from psom.arrays import Flags, Floats
from psom.rig.geometry.camera import Camera
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.targets import as_board
from psom.sim.board_images import print_shades
from psom.sim.bullet import need_pybullet
from psom.sim.gripper import Gripper
from psom.sim.imaging import Colours, Shot, Viewpoint, warp
from psom.sim.photo import textures
from psom.sim.photo.shading import UNLIT, Lamp, lamp_at, normals, shade
from psom.sim.photo.workshop import Workshop
from psom.sim.scene import Scene
from psom.sim.sections import CameraSettings
from psom.sim.shapes import Prop, block
from psom.sim.simulation import Simulation

ARM, TOOL = 255, 128  # In a mask. All else is 0.

_OVERSAMPLING = 2
_GAMMA = 2.2
_READ_NOISE = 0.3  # Of the noise at mid-grey; the rest is the photons'.
_PLATE_MM = 3.0


class Photo(NamedTuple):
    """All are aligned, and have the lens's distortion.

    Attributes:
        colours: (rows, columns, 3) of RGB.
        depth_mm: along the optical axis, from a depth camera; NaN for no reading.
        mask: `ARM`, `TOOL` or 0, if `images.masks` is set.
    """

    colours: Colours
    depth_mm: Floats | None = None
    mask: NDArray[np.uint8] | None = None


class Photographer:
    """The arm with its visual meshes, in a generated workshop, as `[images]` describes it."""

    def __init__(self, simulation: Simulation, gripper: Gripper | None = None) -> None:
        need_pybullet("A photograph")
        self._simulation, cell = simulation, simulation.cell
        self._scene = Scene(
            cell.robot, cell.obstacles, detailed=True, gripper=gripper, bare=cell.images.bare_arm
        )
        self._workshop = Workshop(simulation, self._scene.client)
        self._board = as_board(cell.board.pattern)
        plate = self._board.board2print.inverse().apply(
            block((0, 0, 0), (*self._board.size_mm, _PLATE_MM))
        )
        self._plate = Prop(self._scene.client, [cell.board.scale * plate], (255, 255, 255))
        self._lit_pose: list[float] | None = None
        self._lamps: list[Lamp] = []

    def photograph(
        self,
        camera: Camera,
        settings: CameraSettings,
        joints_deg: Floats,
        board2base: Pose | None = None,
    ) -> Photo:
        """With the arm where it really is when its joints read (J,). The view picks the noise."""
        simulation, cell = self._simulation, self._simulation.cell
        true_deg, miss_mm = simulation.arm.as_drawn(joints_deg)
        self._scene.shift(miss_mm)
        self._scene.pose(true_deg)
        board2base = None if cell.images.bare_arm else board2base
        self._plate.pose(board2base)
        board = () if board2base is None else (*board2base.translation_mm, *board2base.quaternion)
        self._light([*true_deg, *miss_mm, *board])
        random = simulation.stream("photo", camera.centre_mm.tolist(), true_deg.tolist())

        grid, samples = warp(camera.lens, settings.image_px, _OVERSAMPLING)
        shot = Viewpoint(self._scene.client, camera, UNLIT).shoot(*grid, labelled=True)
        radiance = self._radiance(
            shot, _points_mm(shot, camera, grid[0]), camera, board2base, random
        )
        # A pixel's own width adds to the lens's blur.
        sigma = _OVERSAMPLING * np.sqrt(cell.images.blur_px**2 + 1 / 12)
        channels = (ndimage.gaussian_filter(each, sigma) for each in np.moveaxis(radiance, -1, 0))
        exposed = np.dstack([ndimage.map_coordinates(each, samples, order=1) for each in channels])
        depth_mm = mask = None
        if settings.depth:
            exact_mm = np.where(shot.is_empty(), np.nan, shot.depth_mm())
            depth_mm = ndimage.map_coordinates(exact_mm, samples, order=0, cval=np.nan)
            depth_mm *= random.normal(1, cell.detection.depth_noise, depth_mm.shape)
        if cell.images.masks:
            mask = ndimage.map_coordinates(self._mask(shot), samples, order=0)
        return Photo(_sensed(exposed, cell.images.noise, random), depth_mm, mask)

    def _light(self, pose: list[float]) -> None:
        """The cameras that photograph one pose of the arm and the board share its shadows."""
        if pose != self._lit_pose:
            client, workshop = self._scene.client, self._workshop
            self._lamps = [lamp_at(client, at, workshop.middle_mm) for at in workshop.lamps_mm]
            self._lit_pose = pose

    def _radiance(
        self,
        shot: Shot,
        points_mm: Floats,
        camera: Camera,
        board2base: Pose | None,
        random: np.random.Generator,
    ) -> Floats:
        """(rows, columns, 3), linear, with white at 1."""
        outward = normals(points_mm)
        colours = shot.colours(UNLIT) / np.float32(255)
        self._texture(colours, shot, points_mm, outward)
        if board2base is not None:
            on_plate = shot.bodies == self._plate.body
            on_board_mm = board2base.inverse().apply(points_mm[on_plate].astype(float))
            print_mm = self._board.board2print.apply(
                on_board_mm / self._simulation.cell.board.scale
            )
            shades = print_shades(self._board, print_mm[:, :2])
            colours[on_plate] = np.where(print_mm[:, 2] < _PLATE_MM / 2, shades, 0.7)[:, None]
        falling, highlight = shade(self._lamps, camera.centre_mm, points_mm, outward, random)
        radiance = colours**_GAMMA * falling[..., None] + highlight[..., None]
        if self._scene.light_link is not None:
            radiance[self._shows(shot, [self._scene.light_link])] = 1
        return radiance

    def _texture(self, colours: Floats, shot: Shot, points_mm: Floats, outward: Floats) -> None:
        """Each surface takes its texture along the axis that it faces most."""
        workshop = self._workshop
        finish_of = np.full(max(self._plate.body, *workshop.finishes) + 2, -1)
        finish_of[list(workshop.finishes)] = list(workshop.finishes.values())
        finishes = finish_of[shot.bodies]
        x, y, z = np.moveaxis(np.floor(points_mm / workshop.texel_mm).astype(np.int32), -1, 0)
        facing = np.abs(outward).argmax(axis=-1)
        rows, columns = np.where(facing == 2, x, z), np.where(facing == 1, x, y)
        texels = workshop.textures[finishes, rows % textures.SIZE, columns % textures.SIZE]
        np.multiply(colours, texels, out=colours, where=finishes[..., None] >= 0)

    def _mask(self, shot: Shot) -> NDArray[np.uint8]:
        is_tool = self._shows(shot, self._scene.tool_links) | (shot.bodies == self._plate.body)
        return np.select([is_tool, shot.bodies == self._scene.robot], [TOOL, ARM]).astype(np.uint8)

    def _shows(self, shot: Shot, links: list[int]) -> Flags:
        return (shot.bodies == self._scene.robot) & np.isin(shot.links, links)


def _points_mm(shot: Shot, camera: Camera, ideal2sample: Floats) -> Floats:
    """(rows, columns, 3): what each sample sees, in the robot's frame."""
    rows, columns = shot.depth.shape
    sample2world = camera.world2cam.T @ np.linalg.inv(np.vstack([ideal2sample, (0, 0, 1)]))
    across, down, origin = sample2world.T
    rays = np.arange(rows)[:, None, None] * down + (np.arange(columns)[:, None] * across + origin)
    return (rays * shot.depth_mm()[..., None] + camera.centre_mm).astype(np.float32)


def _sensed(radiance: Floats, noise: float, random: np.random.Generator) -> Colours:
    """With photon and read noise, which come to `noise` grey levels at mid-grey."""
    grey = 0.5**_GAMMA
    at_grey = noise / 255 * _GAMMA * grey / 0.5
    sigma = at_grey * np.sqrt(_READ_NOISE**2 + (1 - _READ_NOISE**2) * radiance.clip(0) / grey)
    noisy = (radiance + sigma * random.standard_normal(radiance.shape, np.float32)).clip(0, 1)
    return np.rint(255 * noisy ** (1 / _GAMMA)).astype(np.uint8)
