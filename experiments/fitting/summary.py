"""A fit in words and as plain data."""

import math
from collections import defaultdict
from typing import Any

from psom.arrays import Floats
from psom.rig.calibration import Calibration
from psom.rig.fitting.pipeline import Fit
from psom.rig.model.coverage import TOOL_LEVER_MM
from psom.rig.model.frames import Frames
from psom.rig.model.targets import Flange
from psom.rig.updating.messages import look_advice, photograph_advice
from psom.wording import counted, length_text, line_ranges, point_text

_NOTABLE = 1.2  # times the expected error without a tool
_SEEN_FROM = (
    "In the base frame, the target was seen",
    "In the flange's frame, the target in the room was seen",
)


def headline(result: Fit) -> str:
    rows = result.residuals.rows
    setups = counted(len(set(rows.setup.tolist())), "set-up")
    joints_deg = result.recording.joints_deg
    joints = counted(0 if joints_deg is None else joints_deg.shape[1], "joint")
    if (hand_eye := getattr(result.model, "hand_eye", None)) is not None:
        links = "" if hand_eye.robot.chain is None else ", with an error for each link"
        cameras = [name + " (on the wrist)" * (name in hand_eye.wrist) for name in rows.cameras]
        frames = counted(len(Frames.of(rows)), "frame")
        if _is_by_the_arm(result):
            poses = counted(len(rows), "pose")
            return f"Fitted the arm's outline at {poses}, seen by {', '.join(cameras)}."
        return f"Fitted {frames} of {setups}, seen by {', '.join(cameras)}{links}."
    return (
        f"Fitted {len(rows):,} rows of {setups}, seen by {', '.join(rows.cameras)}, "
        f"with the {result.method} method. Learned {joints}."
    )


def _is_by_the_arm(result: Fit) -> bool:
    hand_eye = getattr(result.model, "hand_eye", None)
    return hand_eye is not None and isinstance(hand_eye.target(hand_eye.mounts[0]), Flange)


def accuracy(result: Fit) -> list[str]:
    """Sentences on the held-out error and, for one set-up, on whether more poses would help."""
    model = result.model
    held_out = length_text(result.held_out_mm)
    if not isinstance(model, Calibration):
        count = model.observations_needed
        for method, score in result.scores.items():
            if method != result.method:
                held_out += f" ({method}: {length_text(score)})"
        observations = counted(count, "observation")
        points = " and ".join(map(point_text, model.points_mm[:count]))
        return [
            f"Held-out error, from {observations} in a set-up left out: {held_out}.",
            f"After moving a tripod, put the light at {points}, and run `psom adapt`. With "
            f"--aimed, {counted(model.observations_if_aimed, 'point')} will do.",
            *_about_joints(model.joint_error_mm, result.held_out_mm),
            _region("The light was seen", model.region_mm),
        ]
    pixels = ", ".join(f"{name} {each:.2f} px" for name, each in result.held_out_px.items())
    advice: list[str] = []
    if model.rig_model is not None and model.next_pose is not None:
        advise = photograph_advice if _is_by_the_arm(result) else look_advice
        advice.append(advise(model.rig_model, model.next_pose, "after a move"))
    if result.arm_views:
        shares = (f"{name} {each.support.share:.0%}" for name, each in result.arm_views.items())
        advice.insert(0, f"Support of the arm's outline by the images' edges: {', '.join(shares)}.")
    if _is_by_the_arm(result):
        return [
            f"Expected error: {length_text(model.expected_mm)}. It counts the errors of a usual "
            f"lens calibration and URDF, which the images cannot show.{about_the_tool(model)}",
            f"Held-out error of the outline, in images left out: {held_out} ({pixels}).",
            _region("In the base frame, the flange was seen", model.region_mm),
            *advice,
        ]
    floor = f"detection noise alone leaves {length_text(result.floor_mm)}"
    return [
        f"Held-out error, on poses left out: {held_out}" + (f" ({pixels})." if pixels else "."),
        *_regions(model),
        f"Expected error there: {length_text(model.expected_mm)}.{about_the_tool(model)}",
        *_about_joints(model.joint_error_mm, model.expected_mm),
        f"More poses would help: {floor}."
        if result.more_poses_help
        else f"More poses would gain little: {floor}.",
        *advice,
    ]


def about_the_tool(model: Calibration) -> str:
    """A sentence to append, if a tool makes the expected error notably larger."""
    if not model.expected_with_tool_mm > _NOTABLE * model.expected_mm:
        return ""
    return (
        f" A tool {TOOL_LEVER_MM:.0f} mm from where the target sits, sent to a located point, "
        f"should miss by {length_text(model.expected_with_tool_mm)}."
    )


def _regions(model: Calibration) -> list[str]:
    beyond = "Beyond that, `locate` gives each row its own, larger error."
    if model.rig_model is None:
        beyond = "Beyond that, `locate` gives the status `outside`."
    if model.hand_eye is None:
        return [f"{_region('The light was seen', model.region_mm)} {beyond}"]
    return [
        f"{_region(_SEEN_FROM[on_wrist], model.hand_eye.region_mm(on_wrist))} {beyond}"
        for on_wrist in model.hand_eye.mounts
    ]


def _region(seen: str, region_mm: Floats) -> str:
    x, y, z = (f"{round(low)} to {round(high)}" for low, high in region_mm.T)
    return f"{seen} at x = {x}, y = {y} and z = {z} mm."


def _about_joints(joint_error_mm: float, position_mm: float) -> list[str]:
    if math.isnan(joint_error_mm):
        return []
    text = "Expected error when the arm is sent to the located joints: "
    text += f"{length_text(math.hypot(joint_error_mm, position_mm))}."
    if joint_error_mm > position_mm / 2:
        text += " Joints on a denser lattice would lower it: see `psom plan --joint-nodes`."
    return [text]


def set_aside_groups(result: Fit) -> list[tuple[str, str, str]]:
    """The lines, the camera and the reason, with the lines of one camera and reason together."""
    groups = defaultdict(list)
    for line, camera, reason in result.set_aside:
        groups[camera or "", reason].append(line)
    return [
        (line_ranges(lines, None), camera, reason) for (camera, reason), lines in groups.items()
    ]


def as_data(result: Fit) -> dict[str, Any]:
    """What `psom fit --json` prints."""
    model, rows = result.model, result.residuals.rows
    if isinstance(model, Calibration):
        own: dict[str, Any] = {
            "expected_mm": model.expected_mm,
            "expected_with_tool_mm": model.expected_with_tool_mm,
            "expected_joints_mm": model.expected_joints_mm,
            "next_pose": model.next_pose,
            "floor_mm": result.floor_mm,
            "more_poses_help": result.more_poses_help,
        }
    else:
        own = {
            "reference_mm": model.reference_mm,
            "observations_needed": model.observations_needed,
            "observations_if_aimed": model.observations_if_aimed,
            "points_mm": model.points_mm,
            "keep": {camera: keep._asdict() for camera, keep in model.keep.items()},
        }
    return {
        "method": result.method,
        "held_out_mm": result.held_out_mm,
        **own,
        "region_mm": model.region_mm,
        "held_out_px": result.held_out_px,
        "arm_support": {name: each.support.share for name, each in result.arm_views.items()},
        "lag_ms": dict(result.lag_ms),
        "drift_deg": result.drift_deg,
        "drift_mm": {name: drift.mm for name, drift in result.drifts.items()},
        "joint_error_mm": model.joint_error_mm,
        "scores_mm": dict(result.scores),
        "rows": len(rows),
        "setups": len(set(rows.setup.tolist())),
        "cameras": rows.cameras,
        "worst_rows": [row._asdict() for row in result.worst_rows],
        "set_aside": [entry._asdict() for entry in result.set_aside],
        "notes": [*result.notes, *model.notes],
        "doubts": result.doubts,
    }
