"""A model from the state of a version 2 file.

Only flange poses had their fitted model stored. That of a light is made from its cameras and its
PSOM, so that within the workspace it answers as the PSOM did.
"""

from typing import Any

import numpy as np

from psom.rig.calibration import Calibration, Investment
from psom.rig.learners.restoring import Nudged
from psom.rig.model.lights import model_of_a_psom, with_cameras_at
from psom.rig.model.rig_model import RigModel
from psom.rig.storage.schema import KINDS


def read(kind: str, state: dict[str, Any]) -> Calibration | Investment:
    if kind != "calibration":
        return KINDS[kind].read(state)
    if model := state["hand_eye"]:
        robot = model["robot"] | {"degrees": [1, 3]}
        if chain := robot["chain"]:
            robot["chain"] = chain | {"coupling": np.zeros(len(chain["rotations"]) - 1)}
        model = model | {"robot": robot, "remeasured": {}}
    renamed = {"rig_model": model, "wrist_accuracy": state["wrist_part"], "creeps": {}}
    stored = KINDS[kind].read(state | renamed)
    return stored if model else stored.amended(rig_model=_of_a_light(stored))


def _of_a_light(stored: Calibration) -> RigModel | None:
    if stored.method not in ("regularised", "geometric"):
        return None
    nudged = Nudged.of(stored)
    noise = {name: camera.noise for name, camera in nudged.cameras.items()}
    model_error = {name: camera.model_error for name, camera in nudged.cameras.items()}
    model = model_of_a_psom(stored, stored.cameras, noise, model_error)
    known = {name: placement.covariance for name, placement in stored.placements.items()}
    return model and with_cameras_at(model, stored.cameras, known, nudged.workspace.probes_mm)
