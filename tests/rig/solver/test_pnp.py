import numpy as np

from psom.rig.geometry.camera import Lens, Optics
from psom.rig.geometry.poses import Pose, exp, log, unit
from psom.rig.geometry.targets import as_board
from psom.rig.solver.pnp import resect_views


def test_stray_corners_seldom_flip_a_small_board():
    random, optics, views = np.random.default_rng(1), Optics(Lens(720, 720, 512, 384)), 200
    points_mm = as_board("charuco:8x6:25").points_mm
    points_mm = np.tile(points_mm - points_mm.mean(axis=0), (views, 1, 1))
    places_mm = random.uniform((-200, -200, 1000), (200, 200, 1400), (views, 3))
    true = Pose(exp(random.uniform(-0.7, 0.7, (views, 3))), places_mm)
    pixels = optics.readings(true, points_mm) + random.normal(0, 0.4, (views, 35, 2))
    pixels += 30 * unit(random.normal(size=pixels.shape)) * (random.random((views, 35, 1)) < 0.05)
    found = resect_views(optics, points_mm, pixels)[:, 0]
    misses_deg = np.degrees(np.linalg.norm(log(found.rotation @ true.rotation.mT), axis=1))
    assert np.mean(misses_deg > 5) < 0.05
