"""The cameras and the recorded poses of a fit, from above and from the side."""

from contextlib import suppress
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from psom.arrays import Floats
from psom.errors import InputError
from psom.experiments.report.page import Picture
from psom.experiments.report.style import BLACK, COLOURS, GREY, drawing, figure_bytes
from psom.rig.calibration import Calibration
from psom.rig.fitting.pipeline import Fit
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.resection import resect
from psom.rig.geometry.workspace import evenly, span_of
from psom.rig.model.frames import Frames

MARKERS = "os^vD"

_MOST_POSES, _MOST_ON_THE_WRIST, _MOST_POINTS = 300, 20, 1500
_CAMERA_SHARE, _AXIS_SHARE = 0.07, 0.04  # of the scene's size
_CORNERS = np.array([[-0.4, -0.3, 1], [0.4, -0.3, 1], [0.4, 0.3, 1], [-0.4, 0.3, 1]])
_PYRAMID = np.vstack([np.stack([e, _CORNERS], 1) for e in (0 * _CORNERS, np.roll(_CORNERS, 1, 0))])
_TARGET = "#B8B8B8"


def scene(result: Fit) -> Picture:
    frames = Frames.of(result.residuals.rows)
    frames = frames[evenly(len(frames), _MOST_POSES)]
    flange, cameras = frames.flange2base, _cam2base(result, frames)
    targets_mm = _targets_mm(result, frames)
    places_mm = [flange.translation_mm, targets_mm, *(c.translation_mm for c in cameras.values())]
    extent_mm = np.ptp(np.vstack(places_mm), axis=0)
    size_mm = extent_mm.max()
    pyramids = {
        name: poses[:, None, None].apply(_CAMERA_SHARE * size_mm * _PYRAMID).reshape(-1, 2, 3)
        for name, poses in cameras.items()
    }
    z_axes = flange[:, None].apply(np.array([[0, 0, 0], [0, 0, _AXIS_SHARE * size_mm]]))
    across = int(extent_mm[1] > extent_mm[0])
    with drawing(height_in=3.3) as figure:
        views = {"from above": [0, 1], "from the side": [across, 2]}
        for axes, (title, pair) in zip(figure.subplots(1, 2), views.items(), strict=True):
            keys = {}
            if len(targets_mm):
                size = 2 if len(targets_mm) > len(_CORNERS) else 7
                keys["target"] = _dots(axes, targets_mm[:, pair], _TARGET, ".", size)
                axes.add_collection(LineCollection(list(z_axes[..., pair]), colors=GREY, lw=0.5))
            held = "flange" if len(targets_mm) else "light"
            keys[held] = _dots(axes, flange.translation_mm[:, pair], BLACK, ".", 2.5)
            cameras_keys = []
            for name, colour, marker in zip(cameras, cycle(COLOURS), cycle(MARKERS)):
                lines = list(pyramids[name][..., pair])
                axes.add_collection(LineCollection(lines, colors=colour, lw=0.6))
                centres_mm = cameras[name].translation_mm[:, pair]
                cameras_keys.append(_dots(axes, centres_mm, colour, marker, 3))
            axes.set(title=title, xlabel=f"{'xy'[pair[0]]} (mm)", ylabel=f"{'xyz'[pair[1]]} (mm)")
            axes.set_aspect("equal", adjustable="datalim")
            axes.locator_params(nbins=4)
        handles, labels = [*cameras_keys, *keys.values()], [*cameras, *keys]
        figure.legend(handles, labels, loc="outside lower center", ncols=4, markerscale=1.8)
        return Picture(figure_bytes(figure), _caption(result, frames))


def _dots(axes: Axes, points: Floats, colour: str, marker: str, size: float) -> Line2D:
    return axes.plot(*points.T, linestyle="", color=colour, marker=marker, markersize=size)[0]


def _cam2base(result: Fit, frames: Frames) -> dict[str, Pose]:
    """Each camera's pose, or its poses in each set-up, or on the wrist in some frames."""
    model, rows = result.model, result.residuals.rows
    if isinstance(model, Calibration) and (hand_eye := model.hand_eye) is not None:
        flange = frames.flange2base[evenly(len(frames), _MOST_ON_THE_WRIST)]
        mounted = {name: hand_eye.mount2cam(name).inverse()[None] for name in hand_eye.sensors}
        return {n: flange @ pose if n in hand_eye.wrist else pose for n, pose in mounted.items()}
    if isinstance(model, Calibration) and model.cameras:
        return {name: camera.pose.inverse()[None] for name, camera in model.cameras.items()}
    poses = {}
    for name in rows.pixels:
        found = []
        for setup in rows.by_setup().values():
            with suppress(InputError):  # The camera saw too little of this set-up.
                found.append(resect(setup.position_mm, setup.pixels[name][:, :2]).pose.inverse())
        poses[name] = Pose.stack(found) if found else Pose.shift(np.empty((0, 3)))
    return poses


def _targets_mm(result: Fit, frames: Frames) -> Floats:
    """The target's points in the base frame, (n, 3). A light at a recorded position has none."""
    model, points_mm = result.model, [np.empty((0, 3))]
    if isinstance(model, Calibration) and model.hand_eye and model.hand_eye.is_oriented:
        for name, sensor in model.hand_eye.sensors.items():
            mounted_mm = model.hand_eye.points_on_mount_mm(frames, sensor.on_wrist)
            in_base_mm = (
                frames.flange2base[:, None].apply(mounted_mm) if sensor.on_wrist else mounted_mm
            )
            points_mm.append(in_base_mm[frames.seen(name)])
    distinct = np.unique(np.vstack(points_mm).round(), axis=0)
    return np.random.default_rng(0).permutation(distinct)[:_MOST_POINTS]


def _caption(result: Fit, frames: Frames) -> str:
    model, text = result.model, "The cameras and the recorded poses, in the robot's frame."
    if not isinstance(model, Calibration):
        text += " Each camera is drawn in every set-up, roughly, from that set-up's rows alone."
    elif model.hand_eye and model.hand_eye.is_oriented:
        text += " A short line is the flange's z axis."
        if model.hand_eye.wrist:
            return text + " A wrist camera is drawn at several of its poses."
        return text + " Each camera stands where it last stood."
    if span_of(frames.flange2base.translation_mm).ndim < 3:
        text += " One plane does not fix a camera's distance, so that is a guess."
    return text
