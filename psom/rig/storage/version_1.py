"""The state of a version 1 model, in the keys of version 2."""

from typing import Any

import numpy as np

State = dict[str, Any]

_LENS_KEYS = "fx_px", "fy_px", "cx_px", "cy_px", "k1", "k2", "p1", "p2"
_NOT_STORED = {"joint_error_mm": np.nan, "recording": None}


def migrated(kind: str, state: State) -> State:
    return _calibration(state) if kind == "calibration" else _investment(state)


def _calibration(state: State) -> State:
    cameras = {
        name: each | {"lens": _lens(each["lens"])} for name, each in state["cameras"].items()
    }
    return (
        state
        | _NOT_STORED
        | {
            "cameras": cameras,
            "investment": state["investment"] and _investment(state["investment"]),
            "placements": state["standings"],
            "lag_ms": {},
            **dict.fromkeys(("observations", "hand_eye", "wrist_part", "next_pose")),
        }
    )


def _investment(state: State) -> State:
    learner, method, needed = state["learner"], state["method"], state["observations_needed"]
    migrate = _tripod if method == "geometric" else _meta_camera
    cameras = {
        name: _widened(migrate(eye), state["optimism"]) for name, eye in learner["eyes"].items()
    }
    learner = learner | {"kind": method, "workspace": learner["sites"], "cameras": cameras}
    if method == "geometric":
        robot = learner["robot"]
        learner["robot"] = robot | {"weights": {"error": robot["weights"]["miss"]}}
    # Version 1 counted the points that place a camera. One more checks them.
    checked = min(needed + 1, len(state["points_mm"]))
    counts = {"observations_needed": checked, "observations_if_aimed": needed}
    return state | _NOT_STORED | counts | {"learner": learner}


def _tripod(eye: State) -> State:
    poses = {
        key: {"rotation": eye[key]["rotation"], "translation_mm": eye[key]["shift_mm"]}
        for key in ("starts", "typical")
    }
    return eye | poses | {"optics": {"lens": _lens(eye["lens"]), "depth": eye["depth"]}}


def _meta_camera(eye: State) -> State:
    return eye | {"sensitivities": eye["slips"]}


def _widened(eye: State, optimism: float) -> State:
    """Version 1 scaled `expected_mm` by a factor, which is now model error of the same effect."""
    added = (optimism**2 - 1) * (eye["noise"] ** 2 + eye["model_error"] ** 2)
    errors = eye.keys() & {"model_error", "visited_error", "local_error"}
    return eye | {key: np.sqrt(eye[key] ** 2 + added) for key in errors}


def _lens(values: Any) -> State:
    given = dict(zip(_LENS_KEYS, map(float, values), strict=True))
    return given | dict.fromkeys(("k3", "k4", "k5", "k6"), 0.0) | {"fisheye": False}
