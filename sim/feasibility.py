"""Why a layout cannot be built or used, found without rendering."""

import numpy as np

from psom.arrays import Floats
from psom.errors import InputError
from psom.rig.detection.sighting import Sighting
from psom.sim.kinematics import UnreachableError
from psom.sim.observed import unseen_text
from psom.sim.simulation import Simulation
from psom.sim.siting import shift_to_serve_mm
from psom.sim.tripods import Setup, Tripod, unit_nodes

_PROBE_NODES, _PROBE_NODES_AMONG_OBSTACLES = 3, 7
_SIZE_SHARES = (1.0, 0.7, 0.4)


def infeasibility(simulation: Simulation) -> str | None:
    """The first reason why the cell cannot be built, or why some camera misses the light."""
    return unbuildable(simulation) or blind_spot(simulation, any_camera=True)


def unbuildable(simulation: Simulation) -> str | None:
    """The first pose that the arm cannot take, or a tripod that it could hit."""
    try:
        simulation.arm.joints_deg(_probes_mm(simulation))
    except UnreachableError as error:
        return f"pose unreachable: {str(error).removeprefix('Unreachable pose: ').rstrip('.')}"
    return tripod_in_reach(simulation)


def blind_spot(simulation: Simulation, any_camera: bool = False) -> str | None:
    """The first place at which too few cameras see the light, or else `any_camera` misses it.

    The corners, edges and middles of the workspace are tried from those of each tripod's area, so
    the answer does not depend on the seed or on where the nodes lie. An obstacle can be small, so
    with any there are more points between those.
    """
    commanded_mm = _probes_mm(simulation)
    joints_deg = simulation.arm.joints_deg(commanded_mm)
    setups = [
        Setup("probe", dict.fromkeys(simulation.grids, Tripod((outward, sideways))))
        for outward, sideways in unit_nodes((_probe_nodes(simulation),) * 2).reshape(-1, 2)
    ]
    light_mm = simulation.arm.light_mm(commanded_mm, joints_deg)
    _, sightings, covers = simulation.project(setups, light_mm, joints_deg)
    worth = {name: 1 + grid.settings.depth for name, grid in simulation.grids.items()}
    views = sum(worth[name] * (codes == Sighting.SEEN) for name, codes in sightings.items())
    blind = any_camera | (views < 2)
    for name, codes in sightings.items():
        for row in np.flatnonzero(blind & (codes != Sighting.SEEN)):
            position_mm = commanded_mm[row % len(commanded_mm)]
            return unseen_text(codes[row], name, position_mm, covers[name][row])
    return None


def _probe_nodes(simulation: Simulation) -> int:
    return _PROBE_NODES_AMONG_OBSTACLES if simulation.arm.obstacles else _PROBE_NODES


def _probes_mm(simulation: Simulation) -> Floats:
    """A lattice over the workspace, its point nearest to each obstacle, and the reference."""
    points_mm = [simulation.from_unit(unit_nodes((_probe_nodes(simulation),) * 3)).reshape(-1, 3)]
    points_mm += [
        np.clip(box.centre_mm, *simulation.workspace_mm) for box in simulation.cell.obstacles
    ]
    reference_mm = simulation.cell.reference_mm
    return np.vstack(points_mm if reference_mm is None else [*points_mm, reference_mm])


def refuse_infeasible(simulation: Simulation) -> None:
    if reason := infeasibility(simulation):
        raise InputError(f"This cell is not feasible: {reason}.{_advice(simulation)}")


def refuse_unbuildable(simulation: Simulation) -> None:
    if unbuildable(simulation):
        refuse_infeasible(simulation)


def refuse_unreachable_workspace(simulation: Simulation) -> None:
    """Raises UnreachableError before any work, and says where the workspace would fit."""
    try:
        simulation.arm.joints_deg(_probes_mm(simulation))
    except UnreachableError as error:
        raise UnreachableError(f"{error}{_advice(simulation)}") from None


def _is_reachable(simulation: Simulation) -> bool:
    try:
        simulation.arm.joints_deg(_probes_mm(simulation))
    except UnreachableError:
        return False
    return True


def _advice(simulation: Simulation) -> str:
    """If the arm cannot serve the workspace, one nearby that it can."""
    if _is_reachable(simulation):
        return ""
    cell = simulation.cell
    for share in _SIZE_SHARES:
        size_mm = np.ceil(share * np.array(cell.workspace.size_mm))
        shift_mm = shift_to_serve_mm(
            cell.robot, cell.workspace.centre_mm, tuple(size_mm), cell.obstacles
        )
        if shift_mm is not None:
            centre_mm = [round(each) for each in np.add(cell.workspace.centre_mm, shift_mm)]
            keys = f"centre_mm = {centre_mm} and size_mm = {size_mm.astype(int).tolist()}"
            return f" The arm can serve a [workspace] with {keys}."
    return " Move or shrink the [workspace], over which the tool is held along +x."


def tripod_in_reach(simulation: Simulation) -> str | None:
    """As `inside_reach`, for every place in the tripods' areas."""
    for name, grid in simulation.grids.items():
        if reason := inside_reach(simulation, name, grid.nearest_to_robot_mm()):
            return reason
    return None


def inside_reach(simulation: Simulation, camera: str, centre_mm: Floats) -> str | None:
    """The reason if the outstretched arm could come too near a tripod that stands here."""
    needed_mm = simulation.arm.reach_mm + simulation.cell.robot.clearance_mm
    distance_mm = np.hypot(*centre_mm[:2])
    if distance_mm >= needed_mm:
        return None
    return (
        f"tripod inside the robot's reach: camera {camera} comes within {distance_mm:.0f} mm "
        f"of the robot's axis and needs {needed_mm:.0f} mm"
    )
