import numpy as np
import pytest
from made_up_rigs import grid_mm
from scipy.interpolate import BarycentricInterpolator
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation
from tripod_rigs import Studio, grid_places

from psom.rig.learner import Lattices
from psom.rig.recording import Recording
from psom.rig.tripods.investment import invest
from psom.rig.updating.adapting import adapt


def learned(studio, lattices=Lattices(), **training):  # noqa: B008
    return invest(studio.training(**training), "meta", lattices=lattices, held_out=False)


def test_one_observation_gives_the_published_interpolation():
    studio = Studio()
    setups = [
        studio.record(
            {name: studio.camera(name, place) for name in ("left", "right")}, grid_mm(), label
        )
        for place, label in zip(grid_places(3, 3), "qwertyuio", strict=True)
    ]
    model = invest(Recording.join(setups), "meta", held_out=False)
    observed = studio.record(studio.anywhere(), model.reference_mm)

    prototypes = np.reshape([each.pixels["left"] for each in setups], (3, 3, 27, 2))
    lagrange = BarycentricInterpolator([-1, 0, 1], np.eye(3))
    node = np.linalg.norm(grid_mm() - model.reference_mm, axis=1).argmin()

    def weights(place):
        return np.einsum("i,j,ijnc->nc", *lagrange(place), prototypes)

    place = least_squares(lambda at: weights(at)[node] - observed.pixels["left"][0], [0, 0]).x
    result = adapt(model, observed).complete({"position": grid_mm()})["left"]
    np.testing.assert_allclose(result, weights(place), atol=1e-4)


@pytest.mark.parametrize("counts", [(3, 3), (2, 3), (4, 5)])
def test_each_cameras_grid_is_found_in_any_frame_and_order(counts):
    studio = Studio(frame=Rotation.random(random_state=1))
    model = learned(studio, places={"left": grid_places(*counts), "right": grid_places(3, 3)})
    assert sorted(model.learner.hierarchy.factors["left"].meta.lattice.shape) == list(counts)
    assert studio.trials(model)[0] < (3 if min(counts) > 2 else 6)


@pytest.mark.parametrize("jitter", [0.05, 0.2])
def test_rough_places_are_as_good_as_exact_ones(jitter):
    studio = Studio()
    places = 1.1 * grid_places(3, 3) + studio.random.normal(0, jitter, (9, 2))
    assert studio.trials(learned(studio, places=places))[0] < 3


@pytest.mark.parametrize(
    "settings",
    [
        {"bearings_deg": {"top": 0}, "shape": (3, 3, 1), "height_mm": 800},
        {"bearings_deg": {"depth": 0}, "depth": True},
    ],
)
def test_one_camera_serves_over_a_plane_or_with_depth(settings):
    studio = Studio(**settings)
    assert studio.trials(learned(studio), observations=1)[0] < 4.4


def test_local_and_chebyshev_lattices_take_effect():
    studio, nodes = Studio(shape=(4, 4, 4)), np.polynomial.chebyshev.chebpts1(4)
    places = np.stack(np.meshgrid(nodes, nodes), axis=-1).reshape(-1, 2)
    model = learned(studio, Lattices("even", 3, "chebyshev", 3), places=places)
    contexts = model.learner.hierarchy.factors["left"].meta.lattice
    assert (model.learner.base.lattice.window, contexts.window) == ((3, 3, 3), (3, 3))
    np.testing.assert_allclose(np.abs(contexts.bounds), 500, rtol=0.05)
    assert studio.trials(model, observations=1)[0] < 3


def test_fine_tuning_on_the_whole_grid_reaches_the_direct_psom():
    studio = Studio()
    model, errors_mm = learned(studio), []
    for _ in range(12):
        cameras = studio.anywhere()
        errors_mm.append(studio.error_mm(adapt(model, studio.record(cameras, grid_mm())), cameras))
    assert np.mean(errors_mm) < 1.9
