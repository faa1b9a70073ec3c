"""Picks when calibrated, after a camera is knocked, and once one look or photograph restores it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from psom import rig
from psom.errors import InputError
from psom.experiments.report.terminal import Reporter, quiet
from psom.experiments.trials.board_methods import HandEye
from psom.experiments.trials.board_trial import advised_pose, best_look
from psom.rig.calibration import Calibration
from psom.rig.detection.opencv import opencv
from psom.sim.boards import BoardCell
from psom.sim.feasibility import refuse_unbuildable
from psom.sim.picking.physics import Result
from psom.sim.picking.station import Station
from psom.sim.settings import Cell
from psom.sim.simulation import Simulation
from psom.sim.tripods import Setup

STATES = ("calibrated", "knocked", "restored")
NUDGED = "nudged"  # By a part of the knock, for the errors that lie between those of the states.
MAX_TRIALS = 10_000


class Pick(NamedTuple):
    """`error_mm` is from where the cameras located the part to where it stood."""

    trial: int
    state: str
    result: Result
    error_mm: float


def run_picks(
    cell: Cell, trials: int = 40, seed: int = 0, progress: Reporter = quiet, by_arm: bool = False
) -> list[Pick]:
    """Each trial has its own part and knock, and picks that part in each state and `NUDGED`.

    The cameras are fitted once, to the cell's board on the tool, with analytic pixels. They are
    restored by a look at that board or, `by_arm`, by a photograph from each of the arm at rest.
    """
    if not 1 <= trials <= MAX_TRIALS:
        raise InputError(f"The number of trials must be from 1 to {MAX_TRIALS:,}, not {trials}.")
    if by_arm:
        opencv(needed_for="restoring by the arm")
    simulation = Simulation(cell.with_projected_board(), seed)
    refuse_unbuildable(simulation)
    station = Station(simulation)
    boards = BoardCell(station.simulation)
    model, picks = HandEye(boards.investment()).model, []
    restore = partial(_by_the_arm, station) if by_arm else partial(_by_the_board, boards)
    for trial in range(1, trials + 1):
        label = f"pick{trial}"
        top_mm = station.part_mm(label)
        for state, setup, calibration in _states(station.simulation, model, label, restore):
            located_mm = station.locate(calibration, station.pixels(setup, top_mm, label))
            picks.append(Pick(trial, state, *station.pick(top_mm, located_mm)))
        progress("Trials", trial, trials)
    return picks


def _states(
    simulation: Simulation,
    model: Calibration,
    label: str,
    restore: Callable[[Calibration, Setup], Calibration],
) -> Iterator[tuple[str, Setup, Calibration]]:
    home, random = simulation.home_setup().labelled(label), simulation.stream("knock", label)
    camera, share = str(random.choice(simulation.camera_names)), random.uniform()
    size = simulation.cell.pick.knock_deg, simulation.cell.pick.knock_mm
    knocked = simulation.knocked(home, camera, *size, random)
    yield "calibrated", home, model
    yield "knocked", knocked, model
    try:
        restored = restore(model, knocked)
    except InputError:  # The robot goes on with what it had, and the picks show it.
        restored = model
    yield "restored", knocked, restored
    yield NUDGED, simulation.knocked(home, camera, share * size[0], share * size[1], random), model


def _by_the_board(boards: BoardCell, model: Calibration, setup: Setup) -> Calibration:
    look = best_look(boards, boards.home_setup(setup), advised_pose(model), "look 1")
    return rig.adapt(model, look, target_untouched=True)


def _by_the_arm(station: Station, model: Calibration, setup: Setup) -> Calibration:
    return station.restored(model, station.photographs(setup))
