"""`psom fit` on real cameras, beside the usual methods. PSOM_DATA names the folder.

It holds each set of docs/measured-data.md, with psom's columns:

    SET/SET.csv, SET/CAMERA.yaml   the sets of flange poses, with any given lens. A wrist camera is
                                   called `wrist`; the tracker's places are the set-ups A to D.
    ur3e/ur3e_as_published.csv     the same rows, before two faults were repaired
    stream/camera.csv, robot.csv   the target's stamped poses in the camera `wrist`; the robot's
    ptv4cam/ptv4cam.csv            x_mm,y_mm,z_mm,u0,v0,u1,v1,u2,v2,u3,v3
    ur5/ur5_handeye.csv            x_mm,y_mm,z_mm,u,v,depth_mm
    SET/CAMERA/FRAME.jpg           the arms, with CAMERA.yaml, poses.csv and robot/robot.urdf
    ur3e_arm/truth/                cameras.csv, each reference pose by frame; points.csv, to test at
    med7/truth/CAMERA_mask/        the masks
"""

import os
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats
from psom.core.metrics import distances
from psom.errors import InputError
from psom.experiments.studies import measured_arms
from psom.experiments.studies.output import published
from psom.rig.calibration import Calibration, as_calibration
from psom.rig.detection.opencv import opencv
from psom.rig.fitting.pipeline import fit
from psom.rig.geometry.resection import fit_dlt, triangulate
from psom.rig.io.tables.recordings import read_recording
from psom.rig.locating import locate
from psom.rig.recording import POSITION, Recording
from psom.rig.tripods.direct import direct

PLATE, UR5 = "ptv4cam/ptv4cam.csv", "ur5/ur5_handeye.csv"


class Split(NamedTuple):
    name: str
    training: Recording
    test: Recording


class Errors(NamedTuple):
    """Means in mm: three on the test rows, and two that `fit` gave without seeing those."""

    fitted: float
    direct: float
    dlt: float
    held_out: float
    expected: float


def run(out: Path) -> str:
    if "PSOM_DATA" not in os.environ:
        raise InputError("Set PSOM_DATA to the folder of the sets in docs/measured-data.md.")
    opencv(needed_for="this study's baselines")
    folder = Path(os.environ["PSOM_DATA"])
    tables = {
        "measured.csv": _of_positions(folder),
        "measured_beyond.csv": _beyond_the_data(folder),
        "measured_poses.csv": _of_poses(folder),
        "measured_arms.csv": measured_arms.rows_of(folder),
        "measured_masks.csv": measured_arms.rows_of_masks(folder),
    }
    return "\n\n".join(published(rows, out / name) for name, rows in tables.items())


def _of_positions(folder: Path) -> list[list[str]]:
    header = ["split", "training rows", "test rows", "fit, mm", "direct, mm", "DLT, mm"]
    rows = [[*header, "fit / better", "held_out_mm", "expected_mm"]]
    for split in splits(folder):
        found = errors(split)
        figures = [*found[:3], found.fitted / min(found.direct, found.dlt), *found[3:]]
        sizes = [str(len(split.training)), str(len(split.test))]
        rows.append([split.name, *sizes, *(f"{figure:.3f}" for figure in figures)])
    return rows


def _beyond_the_data(folder: Path) -> list[list[str]]:
    """Each half of a set, along each axis, from a fit to the other half."""
    header = ["set", "fitted to", "real, mm", "expected / real", "rows ok"]
    rows = [[*header, "ok, and off by 2.5 times the expected"]]
    for path, axis, side in product((PLATE, UR5), "xyz", (-1, 1)):
        whole = read_recording(folder / path)
        along_mm = side * whole.position_mm[:, "xyz".index(axis)]
        known = along_mm >= np.median(along_mm)
        found = locate(as_calibration(fit(whole[known]).model), whole[~known].pixels)
        real_mm = distances(found.position_mm, whole[~known].position_mm)
        is_ok = found.status == "ok"
        figures = [real_mm.mean(), found.expected_mm.mean() / real_mm.mean(), is_ok.mean()]
        figures.append(np.mean(is_ok & (real_mm > 2.5 * found.expected_mm)))
        half = f"{'upper' if side > 0 else 'lower'} half in {axis}"
        rows.append([Path(path).parent.name, half, *(f"{figure:.2f}" for figure in figures)])
    return rows


def _of_poses(folder: Path) -> list[list[str]]:
    from psom.experiments.studies.measured_poses import CASES, load, ours, theirs

    header = ["set", "unit", "psom", "OpenCV", "bundle", "held-out / real px", "locate, mm"]
    rows = [[*header, "rows located", "expected / real mm", "set aside", "doubts"]]
    for name in CASES:
        case = load(folder, name)
        own = ours(case)
        figures = [own.error, *theirs(case), own.held_out_px / own.error]
        figures += [own.real_mm, own.located, own.expected_mm / own.real_mm]
        cells = ["" if np.isnan(figure) else f"{figure:.3f}" for figure in figures]
        unit = "px" if case.test.pixels else "mm"
        rows.append([name, unit, *cells, str(own.set_aside), str(own.doubts)])
    return rows


def splits(folder: Path) -> Iterator[Split]:
    plate = read_recording(folder / PLATE)
    nodes = _at(plate, [15, 150, 285], [15, 150, 285], [26, 150, 274])
    between = np.isin(plate.position_mm[:, 2], [88, 212])
    yield Split("plate, between the training planes", plate[nodes], plate[between])
    yield Split("plate, in the training planes", plate[nodes], plate[~between & ~nodes])
    arm = read_recording(folder / UR5)
    three = _at(arm, [-829, -605, -381], [-300, -76, 92])
    four = _at(arm, [-829, -661, -549, -381], [-300, -188, -20, 92])
    rest = (arm.position_mm[:, 1] <= 92) & ~three & ~four
    yield Split("UR5, 3 x 3 x 3", arm[three], arm[rest])
    yield Split("UR5, 4 x 4 x 3", arm[four], arm[rest])


def errors(split: Split) -> Errors:
    """A test row that is not located makes its method's mean NaN."""
    training, test = split.training, split.test

    def mean_mm(position_mm: Floats) -> float:
        return float(distances(position_mm, test.position_mm).mean())

    result = fit(training)
    assert isinstance(result.model, Calibration)
    dlts = [fit_dlt(training.position_mm, pixels) for pixels in training.pixels.values()]
    return Errors(
        mean_mm(locate(result.model, test.pixels).position_mm),
        mean_mm(direct(training).complete(test.pixels)[POSITION]),
        mean_mm(triangulate(dlts, list(test.pixels.values()))),
        result.held_out_mm,
        result.model.expected_mm,
    )


def _at(recording: Recording, *levels: Sequence[float]) -> Flags:
    """The rows whose x, y and perhaps z are each among these levels."""
    along = zip(recording.position_mm.T, levels, strict=False)
    return np.sum([~np.isin(values, wanted) for values, wanted in along], axis=0) == 0
