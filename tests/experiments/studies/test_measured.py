import numpy as np
import pytest

from psom import rig
from psom.experiments.studies.measured import PLATE, UR5, errors, splits
from psom.rig.fitting.screening import screen
from psom.rig.io.tables.recordings import read_recording


# The baselines' figures are those of a separate script.
@pytest.mark.parametrize(
    ("index", "direct_mm", "dlt_mm", "most"),
    [(0, 0.589, 0.859, 1), (1, 0.163, 0.848, 1.1), (2, 2.53, 2.19, 1), (3, 1.93, 1.95, 1)],
)
def test_fit_beside_the_plain_psom_and_the_dlt(measured_data, index, direct_mm, dlt_mm, most):
    found = errors(list(splits(measured_data))[index])
    assert (found.direct, found.dlt) == pytest.approx((direct_mm, dlt_mm), rel=0.01)
    assert found.fitted < most * min(found.direct, found.dlt)


def test_the_plates_error_is_foreseen_but_for_the_shift_of_each_test_plane(measured_data):
    _, training, test = next(splits(measured_data))
    model = rig.fit(training).model
    misses_mm = rig.locate(model, test.pixels).position_mm - test.position_mm
    for z_mm in np.unique(test.position_mm[:, 2]):
        plane = test.position_mm[:, 2] == z_mm
        misses_mm[plane] -= misses_mm[plane].mean(axis=0)
    assert 0.67 < model.expected_mm / np.linalg.norm(misses_mm, axis=1).mean() < 1.5


@pytest.mark.parametrize("name", [PLATE, UR5])
def test_the_whole_sets_raise_no_alarm(measured_data, name):
    screened = screen(read_recording(measured_data / name))
    assert (screened.set_aside, screened.notes, screened.mirrored) == ((), (), ())
