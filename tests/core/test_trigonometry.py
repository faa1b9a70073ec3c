import numpy as np

from psom.core.kernel.jit import entry_point
from psom.core.kernel.lanes import LANES, as_rows, load, store
from psom.core.kernel.trigonometry import atan, sin_cos


@entry_point
def evaluate(values, in_lanes, singly):
    for block in range(len(values)):
        given, out = load(as_rows(values, block * LANES), 0), as_rows(in_lanes, 3 * block * LANES)
        sine, cosine = sin_cos(given)
        store(out, 0, sine)
        store(out, 1, cosine)
        store(out, 2, atan(given))
        for lane in range(LANES):
            singly[block, 0, lane], singly[block, 1, lane] = sin_cos(values[block, lane])
            singly[block, 2, lane] = atan(values[block, lane])


def test_numbers_and_lanes_agree_with_the_c_library():
    values = np.sinh(np.linspace(-4.5, 4.5, 100 * LANES)).reshape(-1, LANES)
    results = np.empty((2, len(values), 3, LANES))
    evaluate(values, *results)
    exact = np.stack([np.sin(values), np.cos(values), np.arctan(values)], axis=1)
    np.testing.assert_allclose(results, [exact, exact], rtol=0, atol=2e-14)
