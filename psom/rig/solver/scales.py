"""Moving noises and the sizes of priors to where the evidence is largest (MacKay, 1992).

For a lone scale that is

    variance = sum of squares / degrees of freedom that the data determine.

Whatever the data do not need shrinks away, and costs no accuracy.
"""

import numpy as np

from psom.arrays import Floats
from psom.rig.solver.blocks import Scale

_LARGEST_RESCALING = 1.0  # of a log, in one step
_PACES = 0.5, 3.0


def likeliest_scales(
    scales: list[Scale], powers: Floats, squares: Floats, freedom: Floats
) -> tuple[list[Scale], Floats]:
    """Newton's method on sum(2 freedom x + squares exp(-2 x)), with x = powers @ log changes.

    Returns the scales after one such step, and about how much evidence each gains.
    """
    value, usual, log_sd, low, high, pace = np.array([[*s[:5], s.pace] for s in scales]).T
    weights = (1 + 1e-6) / log_sd**2
    for pool in {scale.pool for scale in scales} - {""}:
        members = [index for index, scale in enumerate(scales) if scale.pool == pool]
        usual[members] = np.exp(np.log(value[members]).mean())
        # A pool of one has nothing to lean on, and its prior would only slow it down.
        weights[members] *= 1 if len(members) > 1 else 1e-6
    offsets, freedom, change = np.log(value / usual), np.maximum(freedom, 0), np.zeros(len(scales))
    pulls = []
    for _ in range(3):
        scaled = squares * np.exp(-2 * (powers @ change))
        pulls.append((scaled - freedom) @ powers - weights * (offsets + change))
        curvature = powers.T * (scaled + np.maximum(scaled, freedom)) @ powers + np.diag(weights)
        change += np.linalg.solve(curvature, pulls[-1])
        change = change.clip(-_LARGEST_RESCALING, _LARGEST_RESCALING)
    # The fixed point creeps where the evidence is flat, and swings where a prior rules it.
    pace = (np.where(pace * change < 0, 0.4, 1.5) * np.abs(pace)).clip(*_PACES) + (pace == 0) / 2
    change = (pace * change).clip(-_LARGEST_RESCALING, _LARGEST_RESCALING)
    changed = (value * np.exp(change)).clip(low, high)
    gains = np.abs(pulls[0] * np.log(changed / value))
    fields = zip(changed.tolist(), usual.tolist(), np.copysign(pace, change).tolist(), strict=True)
    pairs = zip(scales, fields, strict=True)
    return [Scale(new, middle, *old[2:6], signed) for old, (new, middle, signed) in pairs], gains
