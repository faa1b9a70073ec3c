"""The board's story, with picking: a knock, a miss, and a recovery from the robot's own arm."""

from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache, partial
from importlib.util import find_spec

import numpy as np

from psom.arrays import Floats
from psom.errors import InputError
from psom.rig.calibration import Calibration
from psom.sim.boards import BoardCell
from psom.sim.imaging import Colours
from psom.sim.picking.physics import Result
from psom.sim.picking.station import Attempt, Station
from psom.sim.settings import Cell
from psom.sim.simulation import Simulation
from psom.sim.story.board_story import BoardStep, BoardStory
from psom.sim.story.stage import Script
from psom.sim.story.target import Target
from psom.sim.story.terms import Action, Grasp, Tableau
from psom.sim.tripods import Setup

_READING_S, _PHOTOGRAPH_S = 1.1, 1.6
_CAPTIONS = {
    Result.PICKED: "Picked. Only friction holds the part.",
    Result.MISSED: "Missed: the fingers closed where the cameras said, and the part was not there.",
    Result.TOPPLED: "The gripper came down beside the part, and knocked it over.",
    Result.JAMMED: "A finger landed on the part, and the arm stopped.",
    Result.NO_PATH: "The cameras put the part where the gripper cannot go, so the arm stays.",
    Result.NOT_LOCATED: "The cameras cannot locate the part, so the arm stays.",
}


class PickStory(BoardStory):
    """At the table the tool is a gripper, unless the board is shown, and the target is a part.

    The station's own world does the physics. This story's scene only follows it.
    """

    def __init__(self, simulation: Simulation) -> None:
        self._parts = 0
        self._attempt: Attempt | None = None
        self._is_photographing = False
        super().__init__(simulation)
        self._open_boards = self.boards

    def steps(self, camera: str) -> list[Action]:
        earlier = [
            step._replace(
                run=partial(self._off_table, step.run), lit=step.lit and not self.is_at_table
            )
            for step in super().steps(camera)
        ]
        return [*earlier, Action("Pick parts", partial(self.play_picks, camera), self.is_at_table)]

    def actions(self, camera: str) -> dict[str, Action]:
        return super().actions(camera) | {"p": Action("Pick", self.pick)}

    def caption(self) -> str:
        if not self.is_at_table or self.observing_mm is not None:
            return super().caption()
        if self._is_photographing:
            return "No board, no special pose: one photograph of the arm places each camera."
        if self.is_picking:
            return "The cameras locate the part, and the arm goes there by their pixels alone."
        if self._attempt:
            is_picked = self._attempt.result == Result.PICKED
            advice = "Knock a camera: B." if is_picked else "Press O to look at the board."
            return self._prompting(_CAPTIONS[self._attempt.result], advice)
        if self.step == BoardStep.SET_DOWN:
            return self._prompting(
                "A camera has been moved, and nobody tells the robot.", "Press P to pick."
            )
        if self.step == BoardStep.LOOK:
            return self._prompting("The cameras are placed again.", "Press P to pick.")
        return "The arm takes a gripper in place of the board."

    @property
    def is_reaching(self) -> bool:
        return super().is_reaching and not self.is_at_table

    def tableau(self) -> Tableau:
        tableau = super().tableau()
        if not self.is_at_table:
            return tableau
        world, grasp = self._station.world, None
        if self.observing_mm is None:
            flange2base = self.simulation.arm.flange2base(tableau.joints_deg)
            grasp = Grasp(flange2base @ self._station.gripper.gripper2flange, world.gap_mm)
        board2base = None if grasp else tableau.board2base
        return tableau._replace(
            target_mm=None, board2base=board2base, part2base=world.part2base, grasp=grasp
        )

    def pick(self) -> None:
        """Stand a new part on the table, and pick it."""
        if self._go_to_table():
            self._script = self._pick()

    def play_picks(self, camera: str) -> None:
        """Pick; knock this camera, and pick; photograph the arm, and pick."""
        if self._go_to_table():
            self._script = self._picks_around_a_knock(camera)

    def look(self) -> None:
        self._stand_part_again()
        super().look()

    def work(self, on: bool) -> None:
        if on:
            self._leave_table()
        super().work(on)

    def replay_investment(self) -> None:
        self._leave_table()
        super().replay_investment()

    def aim_at(self, target_mm: Floats, pixels: Mapping[str, Floats] | None = None) -> None:
        self._leave_table()
        super().aim_at(target_mm, pixels)

    @cached_property
    def _station(self) -> Station:
        return Station(self._open_boards.simulation)

    def _go_to_table(self) -> bool:
        """Unless this cell has no way to pick, which the panel then says."""
        self.skip_investment()
        try:
            self._new_part()
        except InputError as error:
            self.refusal = f"Refused: {error}"
            return False
        self.work(False)
        self.is_at_table, self.boards = True, BoardCell(self._station.simulation)
        self._reach("")
        return True

    def _leave_table(self) -> None:
        if self.is_at_table:
            self.is_at_table, self.boards = False, self._open_boards
            self.random_target()

    def _off_table(self, step: Callable[[], None]) -> None:
        self._leave_table()
        step()

    def _new_part(self) -> None:
        self._parts += 1
        top_mm = self._station.part_mm(f"story {self._parts}")
        self._target, self._attempt = Target(self.simulation, top_mm, self._random), None
        self._station.world.reset(self._station.planner.rest_deg, top_mm)

    def _stand_part_again(self) -> None:
        if self.is_at_table:
            self._attempt, self._goal_deg = None, self._station.planner.rest_deg
            self._station.world.reset(self._goal_deg, self.target_mm)

    def _picks_around_a_knock(self, camera: str) -> Script:
        yield from self._pick()
        yield from self._pause(_READING_S)
        # Sideways, as a part stands too tall for a knock upwards to be sure of a miss.
        self._disturb(self.setup.bumped(camera, self.simulation.cell.pick.knock_deg), "knocked")
        self._report(self._event)
        yield from self._pause(_READING_S)
        yield from self._pick()
        yield from self._pause(_READING_S)
        self._stand_part_again()
        self.step = BoardStep.LOOK
        yield from self._photograph_the_arm() if find_spec("cv2") else self._look()
        self._report(self._event)
        yield from self._pick()

    def _photograph_the_arm(self) -> Script:
        self._is_photographing = True
        while not self._has_arrived():
            yield
        simulation, before = self._open_boards.simulation, self.learner.calibration
        work = partial(_by_the_arm, simulation.cell, simulation.seed, self.setup, before)
        try:
            self.photographs, restored = yield from self._awaited(work)
        except InputError as error:
            self._reach("unseen")
            self.step, self.refusal = BoardStep.SET_DOWN, f"Nothing learned: {error}"
        else:
            yield from self._pause(_PHOTOGRAPH_S)
            self.learner.take(restored)
            self._known = self._known if restored.doubts else self.setup
            self._reach("photographed")
        self._is_photographing, self.photographs = False, {}

    def _pick(self) -> Script:
        station, world = self._station, self._station.world
        self._stand_part_again()
        self._event = ""
        while not self._has_arrived():
            yield
        ticks = station.picking(self.target_mm, self._located_mm())
        self.is_picking, ahead_s = True, world.elapsed_s - self._now_s
        while self._attempt is None:
            try:
                while world.elapsed_s - ahead_s < self._now_s:
                    next(ticks)
            except StopIteration as end:
                self._attempt, self.is_picking = end.value, False
            self._goal_deg = world.scene.joints_deg()
            self.scene.pose(self._goal_deg)
            yield
        self._report(str(self._attempt.result))

    def _located_mm(self) -> Floats:
        return self.learner.locate(self._target.pixels(self.setup)).position_mm

    def _reach(self, event: str, pixels: Mapping[str, Floats] | None = None) -> None:
        """At the table the arm waits above it, and the cameras only locate the part."""
        if not self.is_at_table:
            super()._reach(event, pixels)
            return
        self._stand_part_again()
        self._event, self.refusal = event, ""
        self._status = str(self.learner.locate(self._target.pixels(self.setup)).status)

    def _miss_at_mm(self, joints_deg: Floats) -> float:
        if self.is_at_table:
            return float(np.linalg.norm(self._located_mm() - self.target_mm))
        return super()._miss_at_mm(joints_deg)


def _by_the_arm(
    cell: Cell, seed: int, setup: Setup, calibration: Calibration
) -> tuple[dict[str, Colours], Calibration]:
    """It may run in another process, which builds a station of its own."""
    station = _station_of(cell, seed)
    photographs = station.photographs(setup)
    return photographs, station.restored(calibration, photographs)


@lru_cache(maxsize=1)
def _station_of(cell: Cell, seed: int) -> Station:
    return Station(Simulation(cell, seed))
