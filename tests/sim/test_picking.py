import numpy as np
import pytest

from psom.errors import InputError
from psom.sim.kinematics import UnreachableError
from psom.sim.picking.physics import Result
from psom.sim.picking.station import Station

pytestmark = pytest.mark.usefixtures("with_pybullet")

TOP_MM = np.array([760.0, 90, 432])


def rise_mm(station):
    return station.world.part2base.translation_mm[2] - (TOP_MM[2] - 30)


def test_a_part_is_picked_where_it_stands_and_left_where_it_does_not(simulate):
    station = Station(simulate())
    assert station.pick(TOP_MM, TOP_MM + np.array([3, -4, 0])) == (Result.PICKED, pytest.approx(5))
    assert rise_mm(station) == pytest.approx(60, abs=2)
    assert station.world.gap_mm == pytest.approx(30, abs=1)
    assert station.world.scene.client.getNumConstraints() == 0
    results = {
        (-50, 0, 0): Result.MISSED,
        (0, -29, 0): Result.JAMMED,  # A finger lands on it.
        (0, 0, -40): Result.NO_PATH,  # The fingers would hit the table.
        (np.nan, 0, 0): Result.NOT_LOCATED,
    }
    for error_mm, result in results.items():
        assert station.pick(TOP_MM, TOP_MM + error_mm).result == result
        assert abs(rise_mm(station)) < 2


@pytest.mark.parametrize(("friction", "is_held"), [(0.2, False), (0.3, True)])
def test_friction_decides_as_coulomb_says(simulate, friction, is_held):
    # Two fingers of 20 N hold 1 kg from a coefficient of 0.245 on.
    station = Station(simulate({"pick.friction": friction, "pick.part_kg": 1}))
    assert (station.pick(TOP_MM, TOP_MM).result == Result.PICKED) == is_held


def test_the_path_goes_around_an_obstacle(simulate):
    free = Station(simulate())
    straight_deg = free.planner.plan(TOP_MM).transfer_deg
    tips_mm = free.simulation.arm.reached_mm(straight_deg)
    pole = {"centre_mm": [742, 40, 460], "size_mm": [10, 4, 160]}
    station = Station(simulate({"obstacles": [pole]}))
    assert np.abs(tips_mm - (742, 40, 530)).max(axis=1).min() < 10
    path, world = station.planner.plan(TOP_MM), station.world
    assert len(path.transfer_deg) > len(straight_deg)
    world.reset(station.planner.rest_deg, TOP_MM)
    for _ in world.pick(path):
        assert not world.scene.client.getContactPoints(world.scene.robot, world.scene.obstacles[0])
    assert rise_mm(station) > 50


def test_the_robots_own_errors_make_it_miss(simulate):
    station = Station(simulate({"robot.zero_error_deg": 4}))
    assert station.pick(TOP_MM, TOP_MM).result != Result.PICKED


def test_what_cannot_be_picked_from_is_refused(simulate):
    with pytest.raises(InputError, match=r"needs a robot\.tool_mm of over 180"):
        Station(simulate({"pick.opening_mm": 120}))
    lid = {"centre_mm": [725, 0, 400], "size_mm": [300, 400, 20]}
    with pytest.raises(UnreachableError, match=r"cannot pick .* An obstacle stands there"):
        Station(simulate({"obstacles": [lid]})).part_mm("first")
