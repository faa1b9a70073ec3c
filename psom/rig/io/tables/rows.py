"""A table's rows as recordings, a block at a time. Every command reads through this."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from psom.arrays import Flags, Floats
from psom.errors import InputError, note
from psom.rig.geometry.poses import from_angles
from psom.rig.io.tables.bad_rows import without_bad_rows
from psom.rig.io.tables.columns import Column
from psom.rig.io.tables.names import FRAME, GIVEN_ANGLES, ORIENTATION, POINT, SETUP, TIME
from psom.rig.io.tables.orientations import NEEDS_CONVENTION, quaternions
from psom.rig.io.tables.table import Block, Table
from psom.rig.recording import JOINTS, POSE_SIZE, POSITION, Recording
from psom.text import plain_text

ROBOT = frozenset({POSITION, ORIENTATION, JOINTS})
LABELS = frozenset({SETUP, FRAME, TIME})
EVERYTHING = ROBOT | LABELS | {POINT}
MAX_LABEL_CHARACTERS = 200
POSE_IN = "pose in "

_CONSTANT_DEG = 0.05  # A controller's jitter; 0.2 mm at the end of a 200 mm tool.
_SAME_TURN = 0.996  # cos(10° / 2); a robot turns less than that between two stamps of its log.
_CAMERA = "camera "  # Keeps a camera's name apart from those of the other variables.


def read_rows(
    table: Table,
    wanted: Collection[str] = (),
    cameras: Mapping[str, int] | None = None,
    needed: int = 0,
    complete: bool = False,
    posed: Collection[str] = (),
    of_a_log: bool = False,
) -> Iterator[Recording]:
    """Every row of the table in order, blank ones too, as one recording per block.

    Args:
        table: an open table.
        wanted: what to read besides the cameras, out of `EVERYTHING`. A wanted position must be
            there, and is otherwise NaN. The rest is None where the table lacks it. Columns that
            are not wanted may hold anything.
        cameras: a model's cameras, each with its size: 2, 3 with depth, or 7 for a pose sensor.
            The rows have just these, blank where the table lacks them. By default, all it has.
        needed: how many values of `cameras` the table must have columns for.
        complete: refuse a row that holds a number but lacks its pose, its point or its set-up.
        posed: those of the `cameras` for which the table has the columns of an object's pose. The
            rows have each as a pose sensor whose name starts with POSE_IN.
        of_a_log: set a few bad rows aside, and leave out the `cameras` that have no columns.
    """
    if _has_joints_alone(table, wanted, cameras):
        wanted = {*wanted} - {POSITION}
    if complete and cameras != {} and POSITION in wanted and not table.columns.has(POSITION):
        advice = " If the robot's log is a file of its own, give it with --poses."
        raise table.columns.lacking(["x_mm", "y_mm", "z_mm"], advice)
    variables = _variables(table, wanted, cameras, needed, posed)
    sizes = cameras or {
        name.removeprefix(_CAMERA): len(columns) if len(columns) <= 3 else POSE_SIZE
        for name, columns in variables.items()
        if name.startswith(_CAMERA)
    }
    sizes = {
        name: size for name, size in sizes.items() if not of_a_log or _CAMERA + name in variables
    }
    sizes = {**sizes, **{POSE_IN + name: POSE_SIZE for name in posed}}
    for reserved in {POSITION, JOINTS} & set(sizes):
        raise InputError(f"{table.source}: a camera cannot be called {reserved!r}.")
    # A light at one orientation needs no convention, as the orientation is then of no use.
    in_angles, convention = len(variables.get(ORIENTATION, ())) == 3, table.options.convention
    unnamed = in_angles and not convention
    unused = unnamed and POINT not in variables and POSE_SIZE not in sizes.values()
    order = table.columns.angle_order() if in_angles else slice(None)
    first_deg = np.empty((0, 3))

    def rows_of(text: str, line: int) -> Recording | None:
        nonlocal first_deg
        if (block := table.block(text, line, variables)) is None:
            return None
        values = block.values
        readings = {name: _reading(table, block, variables, name, sizes[name]) for name in sizes}
        seen = _any_number(readings.values(), len(block.lines))
        if complete:
            _refuse_blanks(block, variables, seen)
        orientation = values.get(ORIENTATION)
        if orientation is not None:
            place = variables[ORIENTATION][0].place
            if unused:
                first_deg = np.vstack([first_deg, orientation[~np.isnan(orientation).any(1)]])[:1]
                turn_deg = (orientation[:, None] - first_deg + 180) % 360 - 180
                turned = np.asarray((abs(turn_deg) > _CONSTANT_DEG).any((1, 2)))
                block.refuse(turned, place, NEEDS_CONVENTION)
                orientation = None
            else:
                orientation = quaternions(orientation[:, order], convention, block, place)
        angles_deg = values[ORIENTATION] if convention and in_angles else values.get(GIVEN_ANGLES)
        if convention and GIVEN_ANGLES in values and POSE_SIZE not in sizes.values():
            _refuse_second_reading(table, values[GIVEN_ANGLES], values[ORIENTATION])
        labels = {
            name: _labels(block, at, seen & (complete and name == SETUP))
            for name in (SETUP, FRAME, POINT)
            if name in wanted and (at := table.columns.label(name)) is not None
        }
        return Recording(
            _in_space(values.get(POSITION, np.full((len(seen), 3), np.nan))),
            {name: read for name, read in readings.items() if sizes[name] != POSE_SIZE},
            values.get(JOINTS),
            labels.get(SETUP, ""),
            block.lines,
            table.source,
            orientation=orientation,
            angles_deg=angles_deg,
            point=labels.get(POINT),
            point_mm=_in_space(values[POINT]) if POINT in values else None,
            frame=labels.get(FRAME),
            time_s=values[TIME][:, 0] if TIME in values else None,
            target_poses={name: read for name, read in readings.items() if sizes[name] > 3},
        )

    if of_a_log:
        yield from without_bad_rows(table.texts(), rows_of)
    else:
        yield from (rows for each in table.texts() if (rows := rows_of(*each)) is not None)


def has_readings(table: Table) -> bool:
    return table.columns.has_pixels() or bool(table.columns.sensors())


def _has_joints_alone(
    table: Table, wanted: Collection[str], cameras: Mapping[str, int] | None
) -> bool:
    """Photographs of the arm need no flange poses, as its URDF gives those."""
    columns = table.columns
    if JOINTS not in wanted or columns.has(POSITION) or not columns.has(JOINTS):
        return False
    return cameras is None and not has_readings(table)


def _variables(
    table: Table,
    wanted: Collection[str],
    cameras: Mapping[str, int] | None,
    needed: int,
    posed: Collection[str],
) -> dict[str, list[Column]]:
    columns = table.columns
    lookups = {
        POSITION: columns.position,
        ORIENTATION: columns.orientation,
        POINT: columns.point,
        TIME: columns.time,
    }
    variables = {name: lookup() for name, lookup in lookups.items() if name in wanted}
    if len(variables.get(ORIENTATION, ())) == 4:
        variables[GIVEN_ANGLES] = columns.given_angles()
    if cameras is None:
        found = columns.pixels() | columns.sensors()
    else:
        found = columns.sensors([name for name in cameras if cameras[name] == POSE_SIZE])
        found |= {POSE_IN + name: part for name, part in columns.sensors(posed).items()}
        imaging = {name: size for name, size in cameras.items() if size != POSE_SIZE}
        found |= columns.pixels(imaging, 0 if found else needed) if imaging else {}
        if cameras and not found:
            raise columns.lacking([f"{name}_{part}" for name in cameras for part in ("x_mm", "qx")])
    if JOINTS in wanted:
        # Most models need no joints to be adapted or checked, and the others ask for them.
        with suppress(*([InputError] if cameras else [])):
            variables[JOINTS] = columns.joints()
    if len(variables.get(POSITION, ())) == 2:
        note(f"{table.source} has no z column, so its positions are in the plane z = 0.")
    variables |= {_CAMERA + name: part for name, part in found.items()}
    return {name: part for name, part in variables.items() if part}


def _reading(
    table: Table, block: Block, variables: Mapping[str, list[Column]], name: str, size: int
) -> Floats:
    """A camera's values at their full size. Zeros are how depth and pose sensors report nothing."""
    read = block.values.get(_CAMERA + name, np.empty((len(block.lines), 0)))
    if size == POSE_SIZE and read.size:
        read[np.isnan(read).any(axis=1) | ~read[:, :3].any(axis=1)] = np.nan
        place = variables[_CAMERA + name][3].place
        turns = quaternions(read[:, 3:], table.options.convention, block, place)
        return np.hstack([read[:, :3], turns])
    if read.shape[1] < size:
        read = np.pad(read, [(0, 0), (0, size - read.shape[1])], constant_values=np.nan)
    depth = read[:, 2:]
    depth[depth == 0] = np.nan
    return read


def _refuse_second_reading(table: Table, given_deg: Floats, xyzw: Floats) -> None:
    """`detect` interpolates poses and labels points by them, so the angles alone cannot mend it."""
    known = ~np.isnan(given_deg).any(axis=1)
    for angles_deg in (given_deg[known], given_deg[known, ::-1]):
        cosines = (from_angles(angles_deg, table.options.convention) * xyzw[known]).sum(axis=1)
        if (abs(cosines) > _SAME_TURN).all():
            return
    raise InputError(
        f"{table.source} holds the quaternions that `detect` made with another --rotation. Run "
        f"`detect` again with --rotation {table.options.rotation}."
    )


def _in_space(places: Floats) -> Floats:
    """Places on a plane get z = 0."""
    return places if places.shape[1] == 3 else np.column_stack([places, 0 * places[:, 0]])


def _any_number(tables: Collection[Floats], rows: int) -> Flags:
    found = np.zeros(rows, dtype=bool)
    for values in tables:
        for column in values.T:
            found |= ~np.isnan(column)
    return found


def _refuse_blanks(block: Block, variables: Mapping[str, list[Column]], seen: Flags) -> None:
    robot = [values for name, values in block.values.items() if name in ROBOT]
    filled = seen | _any_number(robot, len(seen))
    for name, rows in ((POSITION, filled), (ORIENTATION, seen), (POINT, seen)):
        if name in variables and (name == POSITION or not np.isnan(block.values[name]).all()):
            for column, values in zip(variables[name], block.values[name].T, strict=True):
                cause = f"is blank, but a row needs its {name}"
                block.refuse(rows & np.isnan(values), column.place, cause)


def _labels(block: Block, place: int, all_or_none: Flags) -> NDArray[np.str_]:
    cells = block.labels(place)
    too_long = np.array([len(cell) > MAX_LABEL_CHARACTERS for cell in cells])
    block.refuse(too_long, place, f"is past the limit of {MAX_LABEL_CHARACTERS} characters")
    labels = np.array([plain_text(cell) for cell in cells])
    if (labels[all_or_none] != "").any():
        cause = "is blank, but other rows name their set-up"
        block.refuse(all_or_none & (labels == ""), place, cause)
    return labels
