"""A light at known positions, freed of its cameras' lag and drift before it is learned from."""

import numpy as np

from psom.rig.bundle.adjustment import Adjustment
from psom.rig.diagnosis.ledger import Ledger
from psom.rig.model import timing
from psom.rig.model.frames import Frames
from psom.rig.model.measurement import Sightings


def steady(ledger: Ledger, fit: Adjustment) -> None:
    """Each row gets the position that its first camera saw, and the others' pixels follow.

    Without stamps a lag is only a doubt, and is left in.
    """
    frames, whole, values = fit.every_frame, ledger.original, fit.shared_values
    lagging = frames.trajectory is not None and whole.time_s is not None
    if not lagging and all(term.drift_basis is None for term in fit.terms.values()):
        return
    rows, every = frames.rows[:, 0], np.arange(len(frames))
    terms = {name: fit.term_at(name, every, errors=False) for name in fit.terms}
    shown_mm = np.array([term.lagged(frames, values).translation_mm for term in terms.values()])
    first = np.argmax([frames.seen(name)[:, 0] for name in terms], axis=0)
    ledger.position_mm = np.array(ledger.position_mm)
    ledger.position_mm[rows] = shown_mm[first, every]
    still = Frames.of_light(ledger.position_mm[rows], {})
    for name, term in terms.items():
        at_the_end = Sightings(term.sensor, still, setups=term.setups).predicted(values)
        ledger.readings[name][rows] += (at_the_end - term.predicted(values))[:, 0]
        if lagging:  # The log may not reach back to what a frame shows.
            unknown = ~(frames.showing(name) & frames.covered(values[term.sensor.names.lag]))
            ledger.readings[name][rows[unknown]] = np.nan
    if lagging and ledger.joints_deg is not None:
        log = (
            whole.robot_log if whole.robot_log and whole.robot_log.joints_deg is not None else None
        )
        lags_s = np.array([values[term.sensor.names.lag][0] for term in terms.values()])
        along = timing.joints_along(log or whole[np.sort(rows)])
        ledger.joints_deg[rows] = along(frames.time_s - lags_s[first])
        ledger.joints_deg[rows[~ledger.seen[rows]]] = np.nan
