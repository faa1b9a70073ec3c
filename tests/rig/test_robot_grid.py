import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_rigs import grid_mm, scattered_mm
from scipy.spatial.transform import Rotation

from psom.errors import InputError
from psom.rig.geometry.workspace import find_grid, span_of

SHAPES = st.sampled_from([(3, 3, 3), (2, 3, 4), (5, 4, 3), (3, 3, 1), (1, 4, 5), (9, 9, 3)])


@given(SHAPES, st.integers(0, 10**6), st.sampled_from([0.0, 0.01, 2.0]), st.integers(1, 3))
def test_a_grid_is_found_in_any_frame_and_order(shape, seed, jitter_mm, visits):
    random = np.random.default_rng(seed)
    nominal = Rotation.random(rng=random).apply(grid_mm(shape))
    nominal = random.permutation(np.tile(nominal, (visits, 1)))
    jitter = random.uniform(-jitter_mm, jitter_mm, nominal.shape)
    grid = find_grid(nominal + jitter)
    assert grid.regular
    assert sorted(grid.lattice.shape) == sorted(count for count in shape if count > 1)
    found = grid.positions_mm().reshape(-1, 3)[grid.node_of(nominal)]
    np.testing.assert_allclose(found, nominal, atol=3 * jitter_mm + 1e-6)


@given(st.integers(0, 10**6))
def test_the_order_of_rows_does_not_change_the_grid(seed):
    random = np.random.default_rng(seed)
    positions = Rotation.random(rng=random).apply(grid_mm((3, 4, 5)))
    np.testing.assert_allclose(
        find_grid(random.permutation(positions)).positions_mm(),
        find_grid(positions).positions_mm(),
        atol=1e-6,
    )


def test_uneven_levels_survive_missing_nodes_and_a_stray_row():
    levels = ([0.0, 30.0, 200.0, 400.0], [-100.0, 50.0, 80.0], [10.0, 110.0, 300.0])
    full = np.stack(np.meshgrid(*levels, indexing="ij"), -1)
    grid = find_grid(np.vstack([full.reshape(-1, 3)[4:], [[120.0, -20.0, 200.0]]]))
    np.testing.assert_allclose(grid.positions_mm(), full, atol=1e-9)
    assert grid.node_of(np.array([[120.0, -20.0, 200.0]])) == -1


@pytest.mark.parametrize("count", [8, 30, 1000])
def test_scattered_points_get_a_box_that_holds_them(count):
    positions = scattered_mm(count)
    grid = find_grid(positions)
    low, high = grid.lattice.bounds.T
    assert not grid.regular
    assert np.all((grid.coordinates(positions) >= low) & (grid.coordinates(positions) <= high))


@pytest.mark.parametrize(("shape", "ndim"), [((3, 3, 3), 3), ((3, 1, 3), 2), ((1, 5, 1), 1)])
def test_the_span_counts_directions(shape, ndim):
    assert span_of(grid_mm(shape)).ndim == ndim


def test_one_position_is_refused():
    with pytest.raises(InputError, match="same position"):
        find_grid(np.ones((5, 3)))
