"""From a fitted model to a PSOM: the smallest lattice that reproduces it."""

from collections.abc import Callable

import numpy as np

from psom.arrays import Floats
from psom.core.lattice import Lattice
from psom.core.psom import PSOM
from psom.rig.geometry.polynomials import Polynomials
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.workspace import RobotGrid, Span, evenly, places_of, span_of
from psom.rig.model.rig_model import RigModel
from psom.rig.recording import POSITION

MOST_NODES = 12  # along an axis
LEAST_LOSS = 3e-5  # of the readings' spread: exact data need no finer lattice

_LOSS_IN_NOISES = 0.12  # what the lattice may add; in quadrature that is under 1% more error
_PROBES = 300
_JUDGED_POINTS = 60
_PADDING = 0.1  # of the box of recorded points; a camera model holds a little beyond them
_THINNEST = 0.25  # of the box's length, as a flat set of poses still calibrates some depth
_DEEPEST_BOX = 3.0  # its farthest corner over its nearest; beyond that, nodes follow the view


def probes_mm(grid: RobotGrid, position_mm: Floats) -> Floats:
    """Points across the workspace. Scattered rows need not fill their box."""
    random = np.random.default_rng(0)
    if grid.regular:
        low, high = grid.lattice.bounds.T
        return grid.span.positions(random.uniform(low, high, (_PROBES, len(low))))
    first, second = random.choice(places_of(position_mm), (2, _PROBES))
    return first + random.beta(0.5, 0.5, (_PROBES, 1)) * (second - first)


def faithful_grid(
    box: RobotGrid, readings: Callable[[Floats], Floats], noise: Floats, at_mm: Floats
) -> RobotGrid:
    """The box with enough nodes for `readings`, which maps positions (n, 3) to (n, components)."""
    wanted, coordinates = readings(at_mm), box.coordinates(at_mm)
    allowed = np.maximum(_LOSS_IN_NOISES * noise, LEAST_LOSS * wanted.std(axis=0))
    for count in range(3, MOST_NODES + 1):
        grid = box.resampled([count] * box.span.ndim)
        at_nodes = readings(grid.positions_mm().reshape(-1, 3))
        lost = _interpolated(grid.lattice, at_nodes, coordinates) - wanted
        if np.mean((lost / allowed) ** 2) <= 1:
            break
    return grid


def _interpolated(lattice: Lattice, at_nodes: Floats, coordinates: Floats) -> Floats:
    """As a PSOM would. Compiling its kernel for so few points would double a first `fit`'s time."""
    values = at_nodes[None]
    for nodes, along, bounds in zip(lattice.nodes, coordinates.T, lattice.bounds, strict=True):
        terms = Polynomials(bounds[None], [len(nodes)])
        factors = terms.at(along[:, None]) @ np.linalg.inv(terms.at(nodes[:, None]))
        values = factors[:, None] @ values.reshape(len(values), len(nodes), -1)
    return values[:, 0]


def sampled_on(base: PSOM, model: RigModel) -> PSOM:
    """With each camera's variable as the model has it at the positions of the base's nodes."""
    nodes_mm, shape = base.weights[POSITION].reshape(-1, 3), base.lattice.shape
    return base.replace({n: model.readings(n, nodes_mm).reshape(*shape, -1) for n in model.sensors})


def sampled(model: RigModel) -> PSOM:
    """Over where the target was seen, by the fixed cameras if there are any."""
    names, points_mm = model.names_on(model.mounts[0]), model.coverage[model.mounts[0]].all_mm
    views = [model.mount2cam(name) for name in names if name in model.cameras]
    box, at = _box(points_mm), points_mm[evenly(len(points_mm), _JUDGED_POINTS)]
    to_mount: Callable[[Floats], Floats] = np.asarray
    depths = [view.apply(box.positions_mm().reshape(-1, 3))[:, 2] for view in views]
    if any(not each.min() * _DEEPEST_BOX > each.max() for each in depths):
        view = views[int(np.argmin([each.min() / each.max() for each in depths]))]
        box, at, to_mount = _frustum(view, points_mm, at)

    def readings(points: Floats) -> Floats:
        return np.hstack([model.readings(name, to_mount(points)) for name in names])

    noise = np.concatenate([model.position_noise(name) for name in names])
    grid = faithful_grid(box, readings, noise, at)
    nodes_mm = to_mount(grid.positions_mm().reshape(-1, 3))
    weights = {POSITION: nodes_mm, **{name: model.readings(name, nodes_mm) for name in names}}
    shape = grid.lattice.shape
    return PSOM(grid.lattice, {name: each.reshape(*shape, -1) for name, each in weights.items()})


def _box(points_mm: Floats) -> RobotGrid:
    """Along the mount's axes or the points' own, whichever box is the smaller."""
    origin_mm, own = points_mm.mean(axis=0), span_of(points_mm).axes
    spans = [Span(origin_mm, axes) for axes in (np.eye(3), own) if len(axes) == 3]
    sizes = [np.ptp(span.coordinates(points_mm), axis=0).prod() for span in spans]
    span = spans[-1] if sizes[-1] < sizes[0] / 2 else spans[0]
    along = span.coordinates(points_mm)
    half = np.ptp(along, axis=0) / 2
    return _around(span, along, np.maximum(half, _THINNEST * half.max()))


def _frustum(
    mount2cam: Pose, points_mm: Floats, at_mm: Floats
) -> tuple[RobotGrid, Floats, Callable[[Floats], Floats]]:
    """A box in (x/z, y/z, z) of one camera, in which position and pixels are both polynomials."""

    def warped(points: Floats) -> Floats:
        local_mm = mount2cam.apply(points)
        return np.column_stack([local_mm[:, :2] / local_mm[:, 2:], local_mm[:, 2]])

    def to_mount(points: Floats) -> Floats:
        return mount2cam.inverse().apply(
            np.column_stack([points[:, :2] * points[:, 2:], points[:, 2]])
        )

    along = warped(points_mm)
    along = (
        along[along[:, 2] > 0.1 * np.abs(along[:, 2]).max()]
        if (along[:, 2] > 0).any()
        else np.abs(along)
    )
    half = np.maximum(np.ptp(along, axis=0) / 2, [0.05, 0.05, 0.1 * along[:, 2].mean()])
    return (
        _around(Span(np.zeros(3), np.eye(3)), along, half),
        along[evenly(len(along), len(at_mm))],
        to_mount,
    )


def _around(span: Span, along: Floats, half: Floats) -> RobotGrid:
    middle, half = (along.min(axis=0) + along.max(axis=0)) / 2, half * (1 + 2 * _PADDING)
    return RobotGrid(
        span, Lattice(list(np.column_stack([middle - half, middle + half]))), regular=False
    )
