"""`locate` and `project` from file to file, a block at a time, so that memory stays bounded."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from psom.arrays import Floats
from psom.errors import InputError
from psom.files import PathLike
from psom.rig.calibration import Calibration, as_calibration, camera_sizes
from psom.rig.io.tables.bulk import Coded
from psom.rig.io.tables.names import ORIENTATION, POINT
from psom.rig.io.tables.options import DEFAULT_OPTIONS, TableOptions
from psom.rig.io.tables.rows import POSE_IN, ROBOT, read_rows
from psom.rig.io.tables.table import open_tables
from psom.rig.io.tables.writing import (
    Destination,
    append_rows,
    joint_columns,
    orientation_columns,
    pixel_columns,
    position_columns,
    whole_output,
)
from psom.rig.locating.calls import locate, project
from psom.rig.locating.statuses import STATUSES, Located, Verdict
from psom.rig.recording import POSE_SIZE, POSITION, Recording

_UNANSWERED = {"cameras_disagree", "no_solution", "missing", "uncertain"}


class Summary(NamedTuple):
    """How many rows got each status, and why the rows as a whole must not be trusted."""

    counts: dict[str, int]
    doubts: tuple[str, ...]


class _Rows(NamedTuple):
    columns: Mapping[str, Floats]
    code: NDArray[np.uint8]
    verdict: Verdict = Verdict()
    after_status: Mapping[str, Floats] = MappingProxyType({})


def locate_file(
    calibration: Calibration,
    path: PathLike,
    destination: Destination = None,
    options: TableOptions = DEFAULT_OPTIONS,
    z_mm: float | None = None,
) -> Summary:
    """Write what `locate` gives for each row of a file of pixels, in order.

    `destination` is a path, an open text stream, or by default stdout. It gets all rows or none.
    `z_mm` is as for `locate`. Rows of a wrist camera carry the flange's pose.
    """
    calibration = as_calibration(calibration)
    sizes, model = camera_sizes(calibration), calibration.hand_eye
    with open_tables(options, path) as (table,):
        on_wrist = (
            model
            and model.wrist
            and (table.columns.has(POSITION) or len(model.wrist) == len(sizes))
        )
        in_a_volume = model is not None or calibration.lattice.ndim == 3
        needed = 3 if in_a_volume and z_mm is None and list(sizes.values()) != [2] else 2
        posed = table.columns.sensors([name for name in sizes if sizes[name] != POSE_SIZE])

        def rows() -> Iterator[_Rows]:
            for block in read_rows(table, ROBOT if on_wrist else (), sizes, needed, posed=posed):
                hit = _located(calibration, block, posed, z_mm)
                columns = position_columns(hit.position_mm) | orientation_columns(hit.orientation)
                columns |= joint_columns(hit.joints_deg) | {"residual_px": hit.residual_px}
                yield _Rows(columns, hit.code, hit.verdict, {"expected_mm": hit.expected_mm})

        return _write(calibration, rows(), table.source, destination)


def _located(
    calibration: Calibration, rows: Recording, posed: Collection[str], z_mm: float | None
) -> Located:
    """In a row that has both pixels and an object's pose, the pixels give the position."""
    flange = None if rows.orientation is None else np.hstack([rows.position_mm, rows.orientation])
    located = partial(locate, calibration, flange=flange, joints_deg=rows.joints_deg, z_mm=z_mm)
    readings = rows.readings
    if not posed:
        return located(readings)
    by_pose = located({name: readings.pop(POSE_IN + name) for name in posed})
    if all(np.isnan(seen).all() for seen in readings.values()):
        return by_pose
    return located(readings).or_else(by_pose)._replace(orientation=by_pose.orientation)


def project_file(
    calibration: Calibration,
    path: PathLike,
    destination: Destination = None,
    options: TableOptions = DEFAULT_OPTIONS,
) -> Summary:
    """Write each camera's pixels and a status for each row of a file of positions, in order.

    The pixels count from `options.pixel_origin`. `destination` is as for `locate_file`.
    Rows with an orientation are flange poses, as for `project`.
    """
    calibration = as_calibration(calibration)
    model = calibration.hand_eye
    wanted = {POSITION, ORIENTATION} if model is None else {*ROBOT, POINT}
    sensors = [name for name, size in camera_sizes(calibration).items() if size > 3]
    with open_tables(options, path) as (table,):

        def rows() -> Iterator[_Rows]:
            for block in read_rows(table, wanted, cameras={}):
                hit = project(calibration, block)
                for name in sensors if block.orientation is None else ():  # A point has no turn.
                    hit.pixels[name] = np.pad(
                        hit.pixels[name], [(0, 0), (0, 4)], constant_values=np.nan
                    )
                origin = np.array([options.pixel_origin, options.pixel_origin, 0])
                pixels = {
                    name: at if name in sensors else at + origin[: at.shape[1]]
                    for name, at in hit.pixels.items()
                }
                yield _Rows(pixel_columns(pixels), hit.code)

        return _write(calibration, rows(), table.source, destination)


def _write(
    calibration: Calibration, blocks: Iterable[_Rows], source: str, destination: Destination
) -> Summary:
    counts, verdict = np.zeros(len(STATUSES), dtype=np.int64), Verdict()
    # One block is written while the next is read and solved.
    with whole_output(destination) as file, ThreadPoolExecutor(1) as writer:
        writing: Future[None] | None = None
        for rows in blocks:
            columns: dict[str, Any] = {**rows.columns, "status": Coded(STATUSES, rows.code)}
            columns |= rows.after_status
            if writing is not None:
                writing.result()
            writing = writer.submit(append_rows, file, columns)
            counts += np.bincount(rows.code, minlength=len(STATUSES))
            verdict += rows.verdict
        if writing is None:
            raise InputError(f"{source} has a header but no rows.")
        writing.result()
    found = {status: int(count) for status, count in zip(STATUSES, counts, strict=True) if count}
    doubts = verdict._replace(model_doubts=calibration.doubts).doubts
    if not doubts and found.keys() <= _UNANSWERED:
        doubts = (f"No row of {source} has a usable answer.",)
    return Summary(found, doubts)
