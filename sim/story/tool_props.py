"""What the arm holds and works on, drawn into a scene: its light, a board, or a gripper."""

from dataclasses import replace

import numpy as np

from psom.rig.detection.drawing import black_shapes
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.targets import as_board
from psom.sim.bullet import Client
from psom.sim.gripper import Gripper
from psom.sim.obstacles import obstacles_from
from psom.sim.picking.table import table_boxes
from psom.sim.scene import Scene
from psom.sim.shapes import Prop, block, circle, hull, polygon, rod
from psom.sim.simulation import Simulation
from psom.sim.story import palette
from psom.sim.story.terms import Tableau

_PLATE_MM, _INK_MM = 8.0, 0.5


class ToolProps:
    def __init__(self, scene: Scene, simulation: Simulation) -> None:
        client, cell, self._scene = scene.client, simulation.cell, scene
        self._board = _board_props(client, simulation)
        gripper = Gripper(cell.pick.opening_mm, cell.robot.tool_mm, np.eye(3))
        self._blocks = [
            (
                each.side,
                Prop(
                    client,
                    [hull(each.corners_mm(0))],
                    palette.TRUE if each.side else palette.GRIPPER,
                ),
            )
            for each in gripper.blocks
        ]
        boxes = obstacles_from(table_boxes(cell))
        self._table = Prop(client, (hull(box.corners_mm) for box in boxes), palette.TABLE)
        radius_mm, half_mm = np.divide(cell.pick.part_mm, 2)
        self._part = Prop(
            client, [rod((0, 0, -half_mm), (0, 0, half_mm), radius_mm, 16)], palette.PART
        )

    def show(self, tableau: Tableau) -> None:
        grasp = tableau.grasp
        self._scene.show_tool(grasp is None)
        for prop in self._board:
            prop.pose(tableau.board2base)
        for side, prop in self._blocks:
            prop.pose(
                grasp and grasp.gripper2base @ Pose.shift(np.array([0, side * grasp.gap_mm / 2, 0]))
            )
        self._part.pose(tableau.part2base)
        self._table.put(None if tableau.part2base is None else (0, 0, 0))


def _board_props(client: Client, simulation: Simulation) -> list[Prop]:
    """A marker is a grey square, as its bits would only slow the renderer."""
    settings = simulation.cell.board
    board = as_board(settings.pattern)
    on_print = [
        ([block((0, 0, 0), (*board.size_mm, _PLATE_MM * simulation.cell.scale))], palette.PAPER)
    ]
    unit_square = np.array([(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)])
    if not board.is_tags:
        squares, discs = black_shapes(replace(board, tag_mm=0.0))
        outlines = [size * unit_square + (x, y, -_INK_MM) for x, y, size in squares]
        outlines += [circle(radius, 8) + np.array([x, y, -_INK_MM]) for x, y, radius in discs]
        on_print.append(([polygon(outline[::-1]) for outline in outlines], palette.INK))
    if board.tag_mm:
        tags_mm = board.board2print.apply(np.insert(board.tag_corners_mm, 2, -_INK_MM, axis=2))
        on_print.append(([polygon(outline[::-1]) for outline in tags_mm], palette.MARKER))
    print2board = board.board2print.inverse()
    return [
        Prop(client, (settings.scale * print2board.apply(part) for part in parts), colour)
        for parts, colour in on_print
    ]
