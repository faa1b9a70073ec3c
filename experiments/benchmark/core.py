"""The core on the default cell's own maps, beside OpenCV and SciPy."""

import tracemalloc
from collections.abc import Iterator

import cv2
import numpy as np

from psom.arrays import Floats
from psom.core.hierarchy import Factor, Hierarchy
from psom.core.lattice import Lattice
from psom.core.psom import PSOM
from psom.experiments.benchmark.peers import least_squares_match, spline_through
from psom.experiments.benchmark.timing import Measurement, speed_up, threads
from psom.rig.geometry.camera import Camera
from psom.rig.recording import POSITION
from psom.rig.tripods.direct import direct
from psom.sim.settings import load_cell
from psom.sim.simulation import Simulation

_BATCH = 20_000
_PEER_QUERIES = 10


def measure() -> Iterator[Measurement]:
    simulation = Simulation(load_cell().with_overrides({"detection.source": "analytic"}))
    setup = simulation.random_setups(1)[0]
    skill = direct(simulation.observe(setup, simulation.grid_mm.reshape(-1, 3)).recording)
    pixels = simulation.observe(setup, simulation.random_points(setup, _BATCH)).recording.pixels
    cv2.setNumThreads(1)
    with threads(1):
        matrices = [c.lens.matrix @ _world2cam(c) for c in simulation.cameras(setup).values()]
        columns = [np.ascontiguousarray(seen.T) for seen in pixels.values()]
        yield speed_up(
            "pixels to position, batch, over cv2.triangulatePoints",
            lambda: skill.complete(pixels, want=POSITION),
            lambda: cv2.triangulatePoints(*matrices, *columns),
            at_least=3,
            queries=(_BATCH, _BATCH),
        )
        yield from _beside_scipy(skill, dict(pixels))
        yield _adaptation(simulation)
    yield from _large_batches(skill, dict(pixels))


def _beside_scipy(skill: PSOM, pixels: dict[str, Floats]) -> Iterator[Measurement]:
    weights = np.concatenate([skill.weights[name] for name in pixels], axis=-1)
    spline, points = spline_through(skill.lattice, weights), skill.complete(pixels).coordinates
    yield speed_up(
        "evaluation, batch, over NdBSpline",
        lambda: skill.evaluate(points, want=pixels),
        lambda: spline(points),
        at_least=3,
        queries=(_BATCH, _BATCH),
    )
    singles = [{name: pixels[name][row] for name in pixels} for row in range(_PEER_QUERIES)]
    joined = np.hstack(list(pixels.values()))[:_PEER_QUERIES]
    yield speed_up(
        "one query, over least_squares",
        lambda: [skill.complete(query)[POSITION] for query in singles],
        lambda: [least_squares_match(spline, skill.lattice, weights, query) for query in joined],
        at_least=50,
        queries=(_PEER_QUERIES, _PEER_QUERIES),
    )


def _adaptation(simulation: Simulation) -> Measurement:
    grid_mm, setup = simulation.grid_mm.reshape(-1, 3), simulation.random_setups(1)[0]
    setups = simulation.training_setups()
    skills = [direct(simulation.observe(each, grid_mm).recording) for each in setups]
    contexts, cameras = Lattice.regular((3, 3)), simulation.cameras(setup)
    hierarchy = Hierarchy(skills[0], {n: Factor.invest(contexts, skills, [n]) for n in cameras})
    scan = simulation.observe(setup, grid_mm).recording
    corner = int(np.argmax(grid_mm @ [1, 0, -1] - np.abs(grid_mm[:, 1])))
    observed = {POSITION: grid_mm[corner]} | {name: scan.pixels[name][corner] for name in cameras}
    problems = [(grid_mm, scan.pixels[name], cameras[name].lens.matrix, None) for name in cameras]
    return speed_up(
        "Hierarchy.adapt, both cameras, over two cv2.solvePnP",
        lambda: hierarchy.adapt(observed),
        lambda: [cv2.solvePnP(*problem) for problem in problems],
        at_least=1,
    )


def _large_batches(skill: PSOM, pixels: dict[str, Floats]) -> Iterator[Measurement]:
    def repeated(rows: int) -> dict[str, Floats]:
        return {name: np.tile(seen, (rows // _BATCH, 1)) for name, seen in pixels.items()}

    def on_threads(count: int) -> None:
        with threads(count):
            skill.complete(queries, want=POSITION)

    queries, rows = repeated(1_000_000), (1_000_000, 1_000_000)
    yield speed_up("two cores over one", lambda: on_threads(2), lambda: on_threads(1), 1.7, rows)

    tracemalloc.start()
    queries = repeated(10_000_000)
    hit = skill.complete(queries, want=POSITION)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    flags = hit.converged, hit.inside, hit.ambiguous
    held = (*queries.values(), hit[POSITION], hit.coordinates, hit.residual, *flags)
    needed = sum(array.nbytes for array in held)
    what, detail = "memory of ten million queries over inputs and outputs", f"{peak / 1e6:.0f} MB"
    yield Measurement(what, peak / needed, "x", detail, at_most=1.1)


def _world2cam(camera: Camera) -> Floats:
    return np.column_stack([camera.world2cam, -camera.world2cam @ camera.centre_mm])
