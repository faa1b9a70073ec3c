"""A camera that drifted during its recording will go on drifting."""

from collections.abc import Mapping

import numpy as np

from psom.rig.calibration import Calibration, Creep
from psom.rig.learners.hand_eye_fit import Drift
from psom.rig.learners.messages import listed
from psom.wording import length_text

_CULPRIT = 0.5  # of the error that the worst camera adds


def with_drift_to_come(calibration: Calibration, drifts: Mapping[str, Drift]) -> Calibration:
    """With as much drift again in its expected error, and a doubt if that dominates."""
    model, creeps = calibration.hand_eye, dict[str, Creep]()
    for on_wrist in model.mounts if model else [False]:
        names = model.names_on(on_wrist) if model else calibration.camera_names
        own_mm = {name: drifts[name].error_mm for name in names if name in drifts}
        total_mm, worst_mm = np.linalg.norm([*own_mm.values()]), max(own_mm.values(), default=0.0)
        rest_mm = calibration.accuracy(on_wrist).expected_mm
        culprits = [name for name, mm in own_mm.items() if mm >= _CULPRIT * worst_mm]
        doubt = _doubt(culprits, float(total_mm), rest_mm) if total_mm > rest_mm else None
        creeps |= {n: Creep(mm, doubt if n in culprits else None) for n, mm in own_mm.items() if mm}
    return calibration.with_creeps(creeps)


def _doubt(names: list[str], drift_mm: float, rest_mm: float) -> str:
    return (
        f"Drift is the largest error. If {listed(list(map(repr, names)))} should go on drifting "
        f"for as long as the recording took, that costs {length_text(drift_mm)}, and all else only "
        f"{length_text(rest_mm)}. Fix the mount and record again, or let `psom track` follow it. "
        "`psom adapt` measures the cameras anew, for the moment."
    )
