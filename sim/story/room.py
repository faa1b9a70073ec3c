"""The room in 3-D. The same bodies stand in PyBullet's window and in rendered pictures."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import ConvexHull

from psom.arrays import Floats
from psom.rig.geometry.camera import Camera, Lens
from psom.sim.bullet import Client
from psom.sim.imaging import Colour, Colours, Viewpoint, field_of_view
from psom.sim.scene import Scene
from psom.sim.shapes import Prop, ball, block, circle, loop, pedestal, rod
from psom.sim.simulation import Simulation
from psom.sim.story import palette
from psom.sim.story.terms import Tableau
from psom.sim.story.tool_props import ToolProps
from psom.sim.tripods import Tripod, TripodGrid, level_aim

_FRAMING_STEPS = 40
_FILL = 0.94
_TILE_MM = 500.0
_FRUSTUM_MM = 330.0
_COLUMN_MM = 260.0  # How far a tripod's column can be drawn out.
_DARKEST_LINK = 0.45  # A darker arm would be lost against the dark room.
_GLOW_MM = 13.0  # At its true size the light would be one pixel in a view of the whole room.


class Orbit(NamedTuple):
    """A view of the room: what it looks at, from how far, which side and how high."""

    focus_mm: Floats
    distance_mm: float
    bearing_deg: float
    elevation_deg: float

    def camera(self, image_px: tuple[int, int], focal_px: float) -> Camera:
        bearing, elevation = math.radians(self.bearing_deg), math.radians(self.elevation_deg)
        back = np.array([math.cos(bearing), math.sin(bearing), math.tan(elevation)])
        lens = Lens(focal_px, focal_px, (image_px[0] - 1) / 2, (image_px[1] - 1) / 2)
        centre_mm = self.focus_mm + self.distance_mm * math.cos(elevation) * back
        return Camera(lens, level_aim(-back, np.array([0.0, 0, 1])), centre_mm)


def overview(
    simulation: Simulation,
    image_px: tuple[int, int],
    focal_px: float,
    angles_deg: tuple[float, float],
    drop: float = 0.0,
) -> Orbit:
    """The view from a bearing and elevation that the robot and the tripods' grids just fill.

    They lie `drop` image heights below the middle. As with a shift lens, the eye can then be high
    while it looks nearly level, so that upright things stay upright in a wide view.
    """
    middle_px = np.multiply(image_px, (0.5, 0.5 + drop))
    free_px = np.multiply(image_px, (1, 1 - 2 * drop))
    heads_mm = np.vstack([grid.outline_mm() for grid in simulation.grids.values()])
    points_mm = np.vstack([heads_mm, heads_mm * (1, 1, 0), _robot_outline_mm(simulation)])
    low_mm, high_mm = points_mm.min(axis=0), points_mm.max(axis=0)
    orbit = Orbit((low_mm + high_mm) / 2, 2 * float(np.linalg.norm(high_mm - low_mm)), *angles_deg)
    for _ in range(_FRAMING_STEPS):
        camera = orbit.camera(image_px, focal_px)
        pixels = camera.project(points_mm)
        off_px = (pixels.min(axis=0) + pixels.max(axis=0)) / 2 - middle_px
        shift_mm = off_px * orbit.distance_mm / focal_px @ camera.world2cam[:2]
        fill = (np.ptp(pixels, axis=0) / free_px).max() / _FILL
        orbit = Orbit(orbit.focus_mm + shift_mm / 4, orbit.distance_mm * fill**0.25, *angles_deg)
    return orbit


def _robot_outline_mm(simulation: Simulation) -> Floats:
    """The corners of the arm's links, wherever it goes in the workspace."""
    arm = simulation.arm
    frames = arm.chain.frames(arm.joints_deg(simulation.grid_mm.reshape(-1, 3)))
    parts = [frames[link, :, None].apply(solid.vertices_mm) for _, link, solid in arm.urdf.parts]
    points_mm = np.vstack([simulation.workspace_mm, *(part.reshape(-1, 3) for part in parts)])
    return points_mm[ConvexHull(points_mm).vertices]


def lay_floor(
    client: Client, simulation: Simulation, colours: Sequence[Colour] = palette.FLOOR
) -> None:
    corners_mm = np.vstack(
        [np.zeros(3), *(grid.outline_mm() for grid in simulation.grids.values())]
    )
    tile_mm = _TILE_MM * simulation.cell.scale
    tile_mm *= math.ceil(np.ptp(corners_mm, axis=0).max() / (12 * tile_mm))
    x0, y0, _ = (np.floor(corners_mm.min(axis=0) / tile_mm) - 2) * tile_mm
    x1, y1, _ = (np.ceil(corners_mm.max(axis=0) / tile_mm) + 2) * tile_mm
    for parity, colour in enumerate(colours):
        square_mm = tile_mm * np.array(
            [[(0, 0, 0), (1, 0, 0), (1, 1, 0)], [(0, 0, 0), (1, 1, 0), (0, 1, 0)]]
        )
        tiles = [
            square_mm + np.array([x, y, 0])
            for x in np.arange(x0, x1, tile_mm)
            for y in np.arange(y0, y1, tile_mm)
            if round((x + y) / tile_mm) % 2 == parity
        ]
        Prop(client, tiles, colour)
    for stand in pedestal(simulation.cell.robot.base_mm, simulation.cell.scale):
        Prop(client, [stand], palette.DISABLED)


class Room:
    """The arm, obstacles and workspace, and each tripod with its field of view and its grid."""

    def __init__(self, simulation: Simulation, client: Client) -> None:
        self._client, robot, scale = client, simulation.cell.robot, simulation.cell.scale
        self._scene = Scene(robot, simulation.cell.obstacles, client, scale * _GLOW_MM)
        self._scene.lighten(_DARKEST_LINK)
        glow = [*np.divide(palette.LIGHT, 255), 1]
        client.changeVisualShape(self._scene.robot, self._scene.light_link, rgbaColor=glow)
        lay_floor(client, simulation)
        edges = (rod(start, end, 3 * scale) for start, end in box_edges(simulation.workspace_mm, 2))
        Prop(client, edges, palette.TRUE)
        self._nodes = [
            Prop(
                client,
                (ball(11 * scale, 12) + node for node in row_mm.reshape(-1, 3)),
                palette.TRUE,
            )
            for row_mm in simulation.grid_mm
        ]
        self._tripods = {
            name: _TripodProps(client, grid, palette.CAMERAS[name], scale)
            for name, grid in simulation.grids.items()
        }
        rings = [scale * loop(np.roll(circle(42, 14), turn, axis=1), 4.5) for turn in range(3)]
        self._target = Prop(client, rings, palette.TARGET)
        self._observing = Prop(client, rings, palette.LEARNED)
        self._tools = ToolProps(self._scene, simulation)

    def show(self, tableau: Tableau) -> None:
        self._scene.pose(tableau.joints_deg)
        self._tools.show(tableau)
        for nodes in self._nodes:  # They would hide the part.
            nodes.put((0, 0, 0) if tableau.part2base is None else None)
        self._target.put(tableau.target_mm)
        self._observing.put(tableau.observing_mm)
        for name, props in self._tripods.items():
            props.show(tableau.setup.tripods[name], tableau.believed_places.get(name))

    def picture(self, camera: Camera, image_px: tuple[int, int]) -> Colours:
        return Viewpoint(self._client, camera, palette.DAYLIGHT).image(image_px)


def box_edges(box_mm: Floats, points: int, lines: int = 2) -> Floats:
    """(N, points, 3): lines along each axis of a box, `lines` by `lines` of them."""
    along, across = np.linspace(0, 1, points), np.linspace(0, 1, lines)
    shares = np.stack(np.meshgrid(across, across, along, indexing="ij"), -1).reshape(-1, points, 3)
    shares = np.vstack([np.roll(shares, turn, axis=-1) for turn in range(3)])
    return box_mm[0] + shares * (box_mm[1] - box_mm[0])


class _TripodProps:
    def __init__(self, client: Client, grid: TripodGrid, colour: Colour, scale: float) -> None:
        self._grid = grid
        on_floor = np.array([1, 1, 0])
        Prop(client, [loop(grid.outline_mm() * on_floor, 6 * scale)], colour)
        disc = scale * rod((0, 0, 0), (0, 0, 8), 32, 10)
        Prop(client, (disc + at for at in grid.centre_mm(grid.node_places()) * on_floor), colour)

        height_mm = grid.centre_mm((0, 0))[2]
        hub_mm = (0, 0, 0.72 * height_mm)
        legs = [rod(foot, hub_mm, 11 * scale, 6) for foot in circle(0.26 * height_mm, 3)]
        self._legs = Prop(client, legs, palette.FAINT)
        column = rod((0, 0, hub_mm[2] - height_mm - scale * _COLUMN_MM), (0, 0, 0), 14 * scale, 6)
        self._column = Prop(client, [column], palette.FAINT)

        (left, top), (right, bottom) = field_of_view(grid.lens, grid.settings.image_px)
        corners = np.array([(left, top, 1), (right, top, 1), (right, bottom, 1), (left, bottom, 1)])
        corners_mm = corners * _FRUSTUM_MM / np.linalg.norm(corners, axis=1, keepdims=True)
        frustum = [loop(corners_mm, 3), *(rod((0, 0, 0), corner, 3) for corner in corners_mm)]
        body = [block((-48, -45, -125), (48, 40, 10)), rod((0, 0, 10), (0, 0, 60), 30, 10)]
        self._head = Prop(client, (scale * part for part in body + frustum), colour)
        self._mark = Prop(client, [scale * loop(circle(110, 20), 9)], palette.LEARNED)

    def show(self, tripod: Tripod, believed: Floats | None) -> None:
        camera = self._grid.camera(tripod)
        self._legs.put((*camera.centre_mm[:2], min(tripod.raise_mm, 0)))
        self._column.put(camera.centre_mm)
        self._head.put(camera.centre_mm, camera.world2cam.T)
        self._mark.put(None if believed is None else (*self._grid.centre_mm(believed)[:2], 8))
