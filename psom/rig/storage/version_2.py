"""A model from the state of a version 2 file.

Its doubts and notes were text alone. Only flange poses had their fitted model stored; that of a
light is made from its cameras and its PSOM, so that within the workspace it answers as the PSOM
did.
"""

from typing import Any

import numpy as np

from psom.rig.bundle.conversion import rig_model_of
from psom.rig.calibration import Calibration, Investment
from psom.rig.findings import Code
from psom.rig.model.frames import Frames
from psom.rig.model.lights import is_camera_like
from psom.rig.model.rig_model import RigModel
from psom.rig.model.targets import Board
from psom.rig.storage import schema

State = dict[str, Any]


def read(kind: str, state: State) -> Calibration | Investment:
    if kind != "calibration":
        return schema.INVESTMENT.read(_with_findings(state, {}))
    placements, investment = state["placements"], state["investment"]
    changed = {
        "placements": {n: p["covariance"] for n, p in placements.items() if not state["hand_eye"]},
        "investment": investment and _with_findings(investment, {}),
        "wrist_accuracy": state["wrist_part"],
        "rig_model": None,
        "by_psom": True,
        "unsettled_mm": {},
        "arm": None,
    }
    stored = schema.CALIBRATION.read(_with_findings(state, placements) | changed)
    if state["hand_eye"]:
        return stored.amended(rig_model=_of_flange_poses(state["hand_eye"]), by_psom=False)
    if stored.method in ("regularised", "geometric") and is_camera_like(
        model := rig_model_of(stored)
    ):
        return stored.amended(rig_model=model, by_psom=False)
    return stored


def _with_findings(state: State, placements: State) -> State:
    """A doubt about a camera's pose was also listed in that camera's placement."""

    def finding(text: str) -> State:
        cameras = [name for name, placement in placements.items() if text in placement["doubts"]]
        return {"code": Code.STORED, "text": text, "cameras": cameras, "lines": []}

    return state | {key: list(map(finding, state[key])) for key in ("doubts", "notes")}


def _of_flange_poses(state: State) -> RigModel:
    robot, frames = state["robot"] | {"degrees": [1, 3]}, schema.FRAMES.read(state["looks"])
    if chain := robot["chain"]:
        robot["chain"] = chain | {"coupling": np.zeros(len(chain["rotations"]) - 1)}
    sensors = schema.SENSORS.read({name: _sensor(name, state, frames) for name in state["sensors"]})
    belief, noises = schema.named_values(
        sensors, schema.BELIEF.read(state["belief"]), state["noises"], False
    )
    return RigModel.of(
        sensors, schema.ROBOT.read(robot), belief, noises, state["pose_error_sd"], frames
    )


def _sensor(name: str, state: State, frames: Frames) -> State:
    """Its kind, its target and its field of view are read off the frames that the model kept."""
    sensor = state["sensors"][name]
    peers = [n for n, other in state["sensors"].items() if other["on_wrist"] == sensor["on_wrist"]]
    if any(state["sensors"][peer]["optics"] is None for peer in peers):
        target: State = {"kind": "marker"}
    elif frames.points_mm.shape[1] > 1:
        board = Board.of(frames.points_mm[np.any([frames.seen(peer) for peer in peers], axis=0)])
        target = sensor | {"kind": "board", "points_mm": board.points_mm, "labels": []}
    else:
        placed = state["belief"]["means"].keys() & {"tool target", "room target"}
        target = {"kind": "light" if placed else "known light"}
    if (optics := sensor["optics"]) is None:
        return sensor | {"kind": "pose", "target": target}
    pixels, lens = frames.readings[name][frames.seen(name), :2], optics["lens"]
    reach_px = np.abs(pixels - (lens["cx_px"], lens["cy_px"])).max(axis=0, initial=0)
    return sensor | {"kind": "camera", "target": target, "nominal": optics, "reach_px": reach_px}
