"""The model file's keys. They are listed here, so that renaming an attribute cannot change a file.

A record lists its keys, each of which fills the attribute of that name. A change to any
of them needs a new format version, and a migration.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from psom.core.hierarchy import Hierarchy
from psom.core.lattice import Lattice
from psom.core.psom import PSOM
from psom.rig.calibration import Calibration, Investment
from psom.rig.findings import Finding
from psom.rig.geometry.area import Area
from psom.rig.geometry.arm import Arm
from psom.rig.geometry.camera import Camera, Lens, Optics
from psom.rig.geometry.chain import Chain
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.workspace import RobotGrid, Span, Workspace
from psom.rig.learner import Keep
from psom.rig.model.correction import Box
from psom.rig.model.coverage import CorrectionSizes, Coverage
from psom.rig.model.expected_error import Accuracy
from psom.rig.model.frames import Frames
from psom.rig.model.known_arm import KnownArm, Landmarks
from psom.rig.model.measurement import ROBOT_ERROR
from psom.rig.model.rig_model import RigModel
from psom.rig.model.robot_errors import RobotErrors
from psom.rig.model.sensors import CameraSensor, PoseSensor, Sensor
from psom.rig.model.targets import Board, Flange, KnownLight, Light, Marker
from psom.rig.recording import Recording
from psom.rig.solver.blocks import Gaussian, Noises
from psom.rig.tripods.constraints import Constraints
from psom.rig.tripods.geometric import Geometric, Tripod
from psom.rig.tripods.meta import Meta, MetaCamera


class Codec(NamedTuple):
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


def record(make: Callable[..., Any], plain: str, **coded: Codec) -> Codec:
    """An object as a JSON object. `plain` lists the keys that hold numbers, text or arrays."""
    codecs = dict.fromkeys(plain.split(), _AS_IS) | coded
    return Codec(
        lambda value: {key: codec.write(getattr(value, key)) for key, codec in codecs.items()},
        lambda state: make(**{key: codec.read(state[key]) for key, codec in codecs.items()}),
    )


def optional(codec: Codec) -> Codec:
    return Codec(
        lambda value: None if value is None else codec.write(value),
        lambda state: None if state is None else codec.read(state),
    )


def by_name(codec: Codec) -> Codec:
    return Codec(
        lambda values: {name: codec.write(value) for name, value in values.items()},
        lambda states: {name: codec.read(state) for name, state in states.items()},
    )


def tuple_of(codec: Codec) -> Codec:
    return Codec(
        lambda values: [codec.write(value) for value in values],
        lambda states: tuple(map(codec.read, states)),
    )


def by_mount(codec: Codec) -> Codec:
    """For a mapping by whether cameras are on the wrist."""
    keys = "fixed", "wrist"
    return Codec(
        lambda values: {keys[on_wrist]: codec.write(value) for on_wrist, value in values.items()},
        lambda states: {bool(keys.index(key)): codec.read(state) for key, state in states.items()},
    )


def one_of(kinds: Mapping[str, tuple[type, Codec]]) -> Codec:
    """Adds the key "kind"."""

    def write(value: Any) -> dict[str, Any]:
        kind = next(kind for kind, (made, _) in kinds.items() if isinstance(value, made))
        return {"kind": kind, **kinds[kind][1].write(value)}

    return Codec(write, lambda state: kinds[state["kind"]][1].read(state))


_AS_IS = Codec(lambda value: value, lambda state: state)
_TUPLE = Codec(list, tuple)
_NAMED = by_name(_AS_IS)
_FINDINGS = tuple_of(record(Finding, "code text cameras lines"))
_PSOM = Codec(PSOM.state, PSOM.from_state)
_LATTICE = Codec(Lattice.state, Lattice.from_state)
_POSE = record(Pose, "rotation translation_mm")
_LENS = record(Lens, "fx_px fy_px cx_px cy_px k1 k2 p1 p2 k3 k4 k5 k6 fisheye")
_OPTICS = record(Optics, "", lens=_LENS, depth=_TUPLE)
_CAMERA = record(Camera, "world2cam centre_mm", lens=_LENS)
_AREA = record(Area, "middle_mm axes half_mm ndim distance_mm margin_mm")
_SPAN = record(Span, "origin_mm axes")
_WORKSPACE = record(Workspace, "bounds candidates_mm", span=_SPAN)

_COLUMNS = "position_mm joints_deg setup lines source orientation point point_mm frame time_s"
_LOG = record(Recording, _COLUMNS, pixels=_NAMED, target_poses=_NAMED)
_RECORDING = optional(
    record(Recording, _COLUMNS, pixels=_NAMED, target_poses=_NAMED, robot_log=optional(_LOG))
)

_TRIPOD = record(
    Tripod,
    "noise model_error visited_error scatter start_covariance tested",
    optics=_OPTICS,
    constraints=record(Constraints, "tilt_frame values", area=_AREA),
    starts=_POSE,
    typical=_POSE,
)
_META_CAMERA = record(
    MetaCamera,
    "noise model_error landmark_mm landmark_px scatter_px places local_error between_nodes_px",
    area=_AREA,
    sensitivities=_PSOM,
)
_GEOMETRIC = record(
    Geometric, "", base=_PSOM, robot=_PSOM, workspace=_WORKSPACE, cameras=by_name(_TRIPOD)
)
_META = record(
    Meta,
    "",
    hierarchy=Codec(Hierarchy.state, Hierarchy.from_state),
    workspace=_WORKSPACE,
    cameras=by_name(_META_CAMERA),
)
INVESTMENT = record(
    Investment,
    "method points_mm observations_needed observations_if_aimed joint_error_mm",
    learner=one_of({"geometric": (Geometric, _GEOMETRIC), "meta": (Meta, _META)}),
    keep=by_name(
        record(Keep, "landmark_mm landmark_px tolerance_px tolerance_mm tolerance_deg scatter")
    ),
    joint_map=optional(_PSOM),
    notes=_FINDINGS,
    scores=_NAMED,
    doubts=_FINDINGS,
    recording=_RECORDING,
)
_VALUE = Codec(
    lambda value: _POSE.write(value) if isinstance(value, Pose) else value,
    lambda state: _POSE.read(state) if isinstance(state, dict) else state,
)
_TARGET = one_of(
    {
        "none": (Flange, record(Flange, "points_mm centre_mm radius_mm")),
        "board": (Board, record(Board, "points_mm centre_mm radius_mm", labels=_TUPLE)),
        "light": (Light, record(Light, "")),
        "known light": (KnownLight, record(KnownLight, "")),
        "marker": (Marker, record(Marker, "")),
    }
)
_MOUNTED = "name pivot_mm on_wrist"
_CAMERA_SENSOR = record(CameraSensor, f"{_MOUNTED} reach_px", target=_TARGET, nominal=_OPTICS)
_POSE_SENSOR = record(PoseSensor, _MOUNTED, target=_TARGET)
SENSORS = by_name(
    one_of({"camera": (CameraSensor, _CAMERA_SENSOR), "pose": (PoseSensor, _POSE_SENSOR)})
)
ROBOT = record(
    RobotErrors,
    "anchor_mm usual links_without_joints room_target_mm",
    grid=record(RobotGrid, "regular", span=_SPAN, lattice=_LATTICE),
    chain=optional(record(Chain, "rotations translations_mm coupling")),
    degrees=_TUPLE,
)
BELIEF = record(Gaussian, "covariance", means=by_name(_VALUE))
FRAMES = record(Frames, "points_mm rows joints_deg", flange2base=_POSE, readings=_NAMED)
_BOX = record(Box, "middle_mm axes half_mm")
_RIG_MODEL = record(
    RigModel,
    "pose_error_sd offset_mm2",
    sensors=SENSORS,
    robot=ROBOT,
    belief=BELIEF,
    noises=_NAMED,
    poses=FRAMES,
    coverage=by_mount(record(Coverage, "poses probes_mm all_mm per_robot own_mm2", box=_BOX)),
    correction_sizes=record(CorrectionSizes, "twist twist_with_joints tool_mm2", image=_NAMED),
    remeasured=_NAMED,
    absorbed=_NAMED,
    trusted=by_name(_POSE),
)


def _keys_of_values(sensors: Mapping[str, Sensor]) -> dict[str, str]:
    """The file's key for each fitted value and noise, by the name that the code has for it."""
    keys = {ROBOT_ERROR: "robot error"}
    for name, sensor in sensors.items():
        names, target = sensor.names, "room target" if sensor.on_wrist else "tool target"
        keys |= {
            names.pose: f"{name}.pose",
            names.optics: f"{name}.optics",
            names.lag: f"{name}.lag",
            names.image_error: f"{name}.image error",
            names.noise: f"{name}.noise",
            names.second_noise: f"{name}.second noise",
            names.target: target,
            names.shape: f"{target} shape",
        }
    return keys


def named_values(
    sensors: Mapping[str, Sensor], belief: Gaussian, noises: Noises, stored: bool
) -> tuple[Gaussian, Noises]:
    """By the file's keys if they are to be `stored`, and else from those by the code's names.

    A value with no key is an error, so that none is ever lost in silence.
    """
    keys = _keys_of_values(sensors)
    names = keys if stored else {key: name for name, key in keys.items()}
    means, noises = ({names[k]: v for k, v in each.items()} for each in (belief.means, noises))
    return Gaussian(means, belief.covariance), noises


def _renamed(model: RigModel, stored: bool) -> RigModel:
    belief, noises = named_values(model.sensors, model.belief, model.noises, stored)
    return replace(model, belief=belief, noises=noises)


_STORED_RIG_MODEL = Codec(
    lambda model: _RIG_MODEL.write(_renamed(model, stored=True)),
    lambda state: _renamed(_RIG_MODEL.read(state), stored=False),
)
_ARM = record(
    Arm,
    "axes slides vertices_mm links faces thickness_mm urdf",
    joint2parent=_POSE,
    flange2link=_POSE,
    root2base=_POSE,
)
_ROOM = record(Landmarks, "centre_mm directions descriptors")
CALIBRATION = record(
    Calibration,
    "method expected_mm noise_px model_px joint_error_mm next_mm next_pose by_psom",
    lattice=_LATTICE,
    weights=_NAMED,
    sigma=_NAMED,
    joint_map=optional(_PSOM),
    cameras=by_name(_CAMERA),
    investment=optional(INVESTMENT),
    placements=_NAMED,
    doubts=_FINDINGS,
    notes=_FINDINGS,
    recording=_RECORDING,
    observations=_RECORDING,
    rig_model=optional(_STORED_RIG_MODEL),
    wrist_accuracy=optional(record(Accuracy, "expected_mm noise_px model_px", sigma=_NAMED)),
    lag_ms=_NAMED,
    unsettled_mm=_NAMED,
    arm=optional(record(KnownArm, "", arm=_ARM, cam2seen=by_name(_POSE), rooms=by_name(_ROOM))),
)
KINDS = {Calibration.KIND: CALIBRATION, Investment.KIND: INVESTMENT}
