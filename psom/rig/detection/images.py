"""From a user's images or video to a table of the target's pixels, or to a whole recording."""

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from psom.arrays import Floats
from psom.errors import InputError, note, unknown_name
from psom.files import PathLike
from psom.rig.detection import frames, symmetry
from psom.rig.detection.boards import sighted
from psom.rig.detection.depth import depth_files, depths_mm
from psom.rig.detection.image_files import channels_of, image_files
from psom.rig.detection.image_order import image_rows
from psom.rig.detection.lookalikes import lookalikes, other_chessboard, without
from psom.rig.detection.video import Frame, Video, is_video
from psom.rig.geometry.targets import APRILTAG, CHESSBOARD, Board, as_board
from psom.rig.io.file_names import frame_numbers, stamp_s
from psom.rig.io.tables.names import GIVEN_ANGLES, LONE_CAMERA
from psom.rig.io.tables.options import DEFAULT_OPTIONS, TableOptions
from psom.rig.io.tables.pairing import frame_keys, is_path, pair
from psom.rig.io.tables.recordings import MAX_RECORDING_ROWS, read_recording, recording_columns
from psom.rig.recording import Recording
from psom.wording import counted, size_text

OK, NO_IMAGE, NO_BOARD, UNSETTLED = "ok", "no image", "no board", "symmetry unsettled"

_Look = tuple[Floats, str]  # The pixels and the status.


class _Row(NamedTuple):
    """What the cameras took at one moment."""

    name: str
    time_s: float | None
    frames: dict[str, Frame]


@dataclass(frozen=True, eq=False)
class Detected:
    """What the cameras saw in each frame.

    Attributes:
        names: each frame's path, with * for the camera and, in a video, # and its number.
        pixels: per camera, (frames, 2) of a light or (frames, points, 2) of a board; NaN if blank.
            With depth images, the depth in mm is a third value.
        statuses: per camera and frame, "ok" or why it is blank.
        labelled: a row per frame with its label, its time if known, and the robot's pose or NaN.
        boards: each camera's board, or none for a light.
        doubts: why the points' labels or a video must not be trusted.
    """

    names: list[str]
    pixels: dict[str, Floats]
    statuses: dict[str, list[str]]
    labelled: Recording
    boards: dict[str, Board] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)

    @property
    def recording(self) -> Recording:
        """What `rig.fit` takes, if poses were given: a row for each point that a camera saw."""
        rows = self._rows()[1]
        return rows.replace(pixels={name or LONE_CAMERA: at for name, at in rows.pixels.items()})

    def columns(self) -> dict[str, Any]:
        """The table that the command writes."""
        frame, rows = self._rows()
        columns = recording_columns(rows.replace(pixels={}))
        if np.isnan(rows.position_mm).all():
            columns = {key: at for key, at in columns.items() if not re.fullmatch("[xyz]_mm", key)}
        columns["image"] = [self.names[index] for index in frame]
        for camera, pixels in rows.pixels.items():
            own: dict[str, Any] = dict(zip(("u", "v", "depth_mm"), pixels.T, strict=False))
            own |= {} if self.boards else {"status": self.statuses[camera]}
            columns |= {f"{camera}_{key}" if camera else key: each for key, each in own.items()}
        if not self.boards and "time_s" in columns:
            columns["time_s"] = columns.pop("time_s")
        for number, angle_deg in enumerate(() if rows.angles_deg is None else rows.angles_deg.T, 1):
            columns[f"{GIVEN_ANGLES}{number}_deg"] = angle_deg
        return columns

    def _rows(self) -> tuple[Sequence[int], Recording]:
        """Each row's frame, and the rows. A second board's labels go on from those of the first."""
        if not self.boards:
            return range(len(self.names)), self.labelled.replace(pixels=self.pixels)
        boards = list(dict.fromkeys(self.boards.values()))
        owner = np.concatenate([[at] * len(board.points_mm) for at, board in enumerate(boards)])
        pixels = {}
        for name, seen in self.pixels.items():
            pixels[name] = np.full((len(seen), len(owner), seen.shape[2]), np.nan)
            pixels[name][:, owner == boards.index(self.boards[name])] = seen
        is_kept = np.sum([np.isfinite(seen[..., 0]) for seen in pixels.values()], axis=0) > 0
        # A frame without a board holds its place, for pairing in order with the robot's poses.
        is_kept[:, 0] |= ~is_kept.any(axis=1) & np.isnan(self.labelled.position_mm[:, 0])
        frame, point = is_kept.nonzero()
        return frame.tolist(), self.labelled[frame].replace(
            pixels={name: seen[is_kept] for name, seen in pixels.items()},
            point=point,
            point_mm=np.vstack([board.points_mm for board in boards])[point],
            lines=None,
        )


def detect(
    images: Iterable[PathLike],
    cameras: Sequence[str] = (),
    dark: Iterable[PathLike] = (),
    look_for: str | None = None,
    strict_order: bool = False,
    *,
    board: str | Board | Mapping[str, str | Board] | None = None,
    poses: PathLike | Recording | None = None,
    options: TableOptions = DEFAULT_OPTIONS,
    every: int = 1,
    start_s: Sequence[float] = (),
    depth: Mapping[str, PathLike] | None = None,
) -> Detected:
    """Find a board, a light or a ball in image files, in folders of them, or in videos.

    Args:
        images: rows come in this order, and within a folder by number, so 9.png is before 10.png.
        cameras: with two or more, each path must hold one of these names, and images whose paths
            differ only in that name share a row. With none, the one camera is called "".
        dark: for each camera, an image without the light, which is subtracted from its images.
        look_for: "light" or "ball". By default, whichever moves about in a camera's images.
        strict_order: refuse an unclear order, as the rows are to be paired with poses.
        board: a description such as "charuco:7x5:30", or one by camera, with "" for all others.
        poses, options: the robot's poses, and how to read their file. They are paired by time,
            else by the numbers in the images' names, else in order.
        every: take only every n-th frame of a video.
        start_s: the time of a video's first frame, for all cameras or for each. By default the
            Unix time in its name, or 0.
        depth: by camera, a folder of 16-bit depth images in mm, named like its colour images.
    """
    cameras = list(cameras) or [""]
    if len({name.lower() for name in cameras}) < len(cameras):
        raise InputError(f"The cameras {', '.join(cameras)} need different names.")
    if isinstance(images, str | Path):
        images = [images]
    folders = _depth_folders(depth or {}, cameras)
    deep = {file.resolve() for file in image_files(folders.values())}
    files = image_rows(list(images), cameras, strict_order or poses is not None, deep)
    if deep and not files:
        raise InputError("All images are among those of --depth. Give these a folder of their own.")
    darks = {key: at for row in image_rows(list(dark), cameras).values() for key, at in row.items()}
    boards = _boards(board, cameras)
    if boards and (darks or look_for):
        raise InputError("--dark and --look-for are for a light or a ball, not for a board.")
    own = {name: [row[name] for row in files.values() if name in row] for name in cameras}
    is_film = _is_film(own, every, start_s)
    videos = {name: Video(own[name][0], every) for name in cameras if is_film}
    sources: dict[str, frames.Source] = {**own, **videos}
    log = poses if isinstance(poses, Recording | None) else read_recording(poses, options, {})
    if log is not None and np.isnan(log.position_mm).all():
        raise InputError(
            f"{log.source} has no flange poses, in columns such as x_mm, y_mm and z_mm."
        )
    if folders and is_film:
        raise InputError("--depth is for images, as it goes by their names, and these are videos.")
    depths = {name: depth_files(own[name], folder) for name, folder in folders.items()}

    doubts: list[str] = []

    def rows_of(taken: Mapping[str, Iterable[Frame]]) -> tuple[list[_Row], Recording]:
        doubts.extend(doubt for video in videos.values() for doubt in video.report())
        rows = _film_rows(videos, taken, start_s) if is_film else _image_rows(files)
        return rows, _labelled(rows, log, bool(boards), is_film)

    # Poses are paired before the long search, except by time with a video's frames.
    paired = None
    if not is_film or (log is not None and log.time_s is None):
        paired = rows_of({name: frames.listed(video) for name, video in videos.items()})
    looks: dict[str, dict[Frame, _Look]] = {}
    sizes_px: dict[str, tuple[int, ...]] = {}
    # Pillow warns of odd metadata and of sizes that are refused here anyway.
    with warnings.catch_warnings(action="ignore"):
        for name in cameras:
            if boards:
                looks[name], sizes_px[name] = _board_looks(sources[name], boards[name])
            else:
                looks[name] = _light_looks(sources[name], darks.get(name), look_for)
    rows, labelled = paired or rows_of(looks)
    kept = [rows[line - 1] for line in labelled.lines]
    found = Detected([row.name for row in kept], {}, {}, labelled, boards, doubts)
    for name in cameras:
        blank = np.full((len(boards[name].points_mm), 2) if boards else 2, np.nan)
        column = [
            looks[name][row.frames[name]] if name in row.frames else (blank, NO_IMAGE)
            for row in kept
        ]
        found.pixels[name] = np.array([pixels for pixels, _ in column])
        found.statuses[name] = [status for _, status in column]
    if boards:
        _report_absent(found, sources)
        _settle(found, sizes_px)
        _doubt_lone_tags(found)
    for name, of_colour in depths.items():
        colour = [Path(row.frames[name].name) if name in row.frames else None for row in kept]
        found.pixels[name] = _with_depth(found.pixels[name], colour, of_colour)
    return found


def posed_frames(source: PathLike, log: Recording) -> tuple[list[Frame], Recording]:
    """One camera's frames that have a pose, without their images, and a row for each."""
    if is_film := is_video(source):
        video = Video(source)
        rows = _film_rows({"": video}, {"": frames.listed(video)}, ())
        for doubt in video.report():
            raise InputError(doubt)
    else:
        rows = _image_rows(image_rows([source], [""], strict=True))
    posed = _labelled(rows, log, True, is_film)
    return [rows[line - 1].frames[""] for line in posed.lines], posed


def _depth_folders(given: Mapping[str, PathLike], cameras: list[str]) -> dict[str, PathLike]:
    """A lone camera's folder needs no name."""
    if "" in given and len(cameras) == len(given) == 1:
        return {cameras[0]: given[""]}
    for name in given.keys() - cameras:
        raise InputError(f"--depth takes NAME=FOLDER with one of the --cameras, not {name!r}.")
    return dict(given)


def _with_depth(pixels: Floats, colour: list[Path | None], files: dict[Path, Path]) -> Floats:
    depth_mm = np.full((*pixels.shape[:-1], 1), np.nan)
    for row, file in enumerate(colour):
        if file and file in files and np.isfinite(pixels[row]).any():
            depth_mm[row] = depths_mm(files[file], file, pixels[row])
    return np.concatenate([pixels, depth_mm], axis=-1)


def _boards(
    given: str | Board | Mapping[str, str | Board] | None, cameras: list[str]
) -> dict[str, Board]:
    if not given:
        return {}
    by_camera = given if isinstance(given, Mapping) else {"": given}
    for name in by_camera.keys() - {"", *cameras}:
        raise unknown_name("camera", name, cameras)
    for name in set(cameras) - by_camera.keys() if "" not in by_camera else ():
        raise InputError(f"The camera {name} has no board. Add one, as in --board {name}=BOARD.")
    return {name: as_board(by_camera.get(name) or by_camera[""]) for name in cameras}


def _is_film(files: dict[str, list[Path]], every: int, start_s: Sequence[float]) -> bool:
    are_videos = [is_video(file) for own in files.values() for file in own]
    if not are_videos:
        raise InputError("No images were given.")
    if not any(are_videos):
        if every != 1 or start_s:
            raise InputError("--every and --start-s are for videos, and these are images.")
    elif not all(are_videos) or any(len(own) != 1 for own in files.values()):
        raise InputError("Give one video for each of the --cameras, and no images beside them.")
    if every < 1:
        raise InputError(f"--every must be 1 or more, not {every}.")
    if len(start_s) not in (0, 1, len(files)) or not np.isfinite(start_s).all():
        raise InputError("Give one finite --start-s, or one for each camera.")
    return any(are_videos)


def _light_looks(
    source: frames.Source, dark: Path | None, look_for: str | None
) -> dict[Frame, _Look]:
    from psom.rig.detection.light import follow  # SciPy takes longer to import than boards to find.

    found = follow(source, dark, look_for)
    return {frame: (np.array(each[1:3]), each.sighting.text) for frame, each in found}


def _board_looks(source: frames.Source, board: Board) -> tuple[dict[Frame, _Look], tuple[int, ...]]:
    """The looks of one camera, and the rows and columns of its images."""
    other = None
    if board.kind == CHESSBOARD and source:
        grey = frames.sample(source)[1]
        other = other_chessboard(grey, board) if np.isnan(sighted(grey, board)[0]).all() else None

    def look(image: NDArray[Any]) -> tuple[Floats, bool, tuple[int, ...]]:
        searched = without(frames.as_grey(channels_of(image)), other) if other else image
        return *sighted(searched, board), image.shape[:2]

    found = frames.each_frame(look, source, needs_colour=False)
    sizes_px = [size_px for _, (*_, size_px) in found] or [()]
    for frame, (*_, size_px) in found:
        if size_px != sizes_px[0]:
            sizes = map(size_text, (size_px, sizes_px[0]))
            raise InputError(
                f"{frame.name} and {found[0][0].name} are of {' and '.join(sizes)} pixels, so they "
                "do not share a lens. Name each camera with --cameras, and turn off the rotation "
                "of photographs."
            )
    if any(is_official for _, (_, is_official, _) in found):
        # One tag alone cannot show which way round it is printed.
        for pixels in (pixels for _, (pixels, is_official, _) in found if not is_official):
            if len(own := np.flatnonzero(np.isfinite(pixels[:, 0]))) == 4:
                pixels[own] = np.roll(pixels[own], 2, axis=0)
    looks = {frame: (at, NO_BOARD if np.isnan(at).all() else OK) for frame, (at, *_) in found}
    return looks, sizes_px[0]


def _image_rows(files: dict[str, dict[str, Path]]) -> list[_Row]:
    taken = (dict(zip(row, frames.listed([*row.values()]), strict=True)) for row in files.values())
    return [
        _Row(name, next(iter(own.values())).time_s, own)
        for name, own in zip(files, taken, strict=True)
    ]


def _film_rows(
    videos: dict[str, Video], taken: Mapping[str, Iterable[Frame]], start_s: Sequence[float]
) -> list[_Row]:
    """Frames of several videos share a row if they share a time."""
    rows: dict[float, _Row] = {}
    for place, (camera, video) in enumerate(videos.items()):
        first_s = start_s[place % len(start_s)] if start_s else stamp_s(video.path) or 0.0
        for frame in taken[camera]:
            time_s = round(first_s + (frame.time_s or 0), 4)
            row = rows.setdefault(time_s, _Row(frame.name, time_s, {}))
            if row.frames.setdefault(camera, frame) != frame:
                raise InputError(
                    f"{video.path} has two frames at {frame.time_s} s. Save it as images."
                )
    return [rows[time_s] for time_s in sorted(rows)]


def _labelled(rows: list[_Row], log: Recording | None, has_board: bool, is_film: bool) -> Recording:
    """A row for each frame that has a pose, or for all if there is no log."""
    times_s: list[Any] = [row.time_s for row in rows]
    numbers = None
    if has_board and (is_film or times_s[0] is None):
        numbers = frame_numbers([row.name if is_film else Path(row.name).stem for row in rows])
    seen = Recording(
        np.full((len(rows), 3), np.nan),
        {},
        source="the list of images",
        frame=numbers or (range(len(rows)) if has_board else None),
        time_s=None if None in times_s else times_s,
    )
    return seen if log is None else _posed(seen, log, numbers is not None, is_film)


def _posed(seen: Recording, log: Recording, is_numbered: bool, is_film: bool) -> Recording:
    """The frames that have a pose, with it. Their `lines` say which they are."""
    log, labels = log.replace(pixels={}, target_poses={}, point=None, point_mm=None), []
    if (
        seen.frame is not None and log.frame is not None
    ):  # A recording repeats a pose for each point.
        first = {key: row for row, key in reversed(list(enumerate(frame_keys(log))))}
        log, labels = log[sorted(first.values())], [label for _, label in first]
    is_timed = seen.time_s is not None and log.time_s is not None
    if is_timed and (is_film or is_path(log) or len(log) != len(seen)):
        # As readings, the frames are all accounted for.
        rows = seen.replace(pixels={LONE_CAMERA: np.zeros((len(seen), 2))})
        return pair(rows, log.replace(frame=None))
    if (
        is_numbered
        and len({*labels}) == len(log)
        and {*labels} >= {at for _, at in frame_keys(seen)}
    ):
        return pair(seen, log)
    if len(log) != len(seen):
        hint = " A video is paired by time: give the poses a time_s column." if is_film else ""
        raise InputError(
            f"{log.source} has {counted(len(log), 'pose')}, but the images make "
            f"{counted(len(seen), 'row')}.{hint}"
        )
    time_s = log.time_s if seen.time_s is None else seen.time_s
    frame = log.frame if seen.frame is None else seen.frame
    return log.replace(lines=seen.lines, frame=frame, time_s=time_s)


def _report_absent(found: Detected, sources: dict[str, frames.Source]) -> None:
    absent = [name for name, own in found.statuses.items() if OK not in own and sources[name]]
    for name in absent:
        shown, grey = frames.sample(sources[name])
        other = lookalikes(grey, found.boards[name])
        problem = f"No image{name and f' of {name}'} shows the board {found.boards[name]}."
        problem += f" {shown} shows {other}." if other else ""
        if not any(OK in own for own in found.statuses.values()):
            raise InputError(problem)
        note(problem)
    if (rows := len(found.recording)) > MAX_RECORDING_ROWS:
        note(f"These are {rows:,} rows, and `fit` takes {MAX_RECORDING_ROWS:,}. See --every.")


def _settle(found: Detected, sizes_px: dict[str, tuple[int, ...]]) -> None:
    """Bring the points of a symmetric board into one order, or doubt them."""
    robot, x_axes, unsettled = found.labelled, dict[Board, Floats](), dict[str, Board]()
    for name, board in found.boards.items():
        pixels = found.pixels[name]
        for setup in dict.fromkeys(robot.setup) if len(board.symmetries) > 1 else ():
            rows = np.flatnonzero((robot.setup == setup) & np.isfinite(pixels[:, 0, 0]))
            x_axis = None
            if robot.orientation is not None and len(rows) > 1:
                wanted = x_axes.get(board, symmetry.SKEW_AXIS)
                settle = partial(
                    symmetry.settle, board, pixels[rows], sizes_px[name], x_axis=wanted
                )
                pixels[rows], x_axis = settle(robot.orientation[rows])
                if x_axis is None and robot.angles_deg is not None:
                    # With the right labels, `fit` can name a wrong --rotation. The doubt stays.
                    tried = map(settle, symmetry.other_readings(robot.angles_deg[rows]))
                    pixels[rows] = next(
                        (at for at, axis in tried if axis is not None), pixels[rows]
                    )
                for row in rows[np.isnan(pixels[rows, 0, 0])]:
                    found.statuses[name][row] = UNSETTLED
            if x_axis is not None:
                x_axes.setdefault(board, x_axis)
            elif len(rows):
                unsettled[name] = board
    for board in dict.fromkeys(unsettled.values()):
        whose = ", ".join(name for name, own in unsettled.items() if own == board)
        cause = "no --poses with orientations were given"
        if robot.orientation is not None:
            cause = "the poses do not turn about two axes as the board does"
            cause += " (`fit` tells whether --rotation is wrong)" * (robot.angles_deg is not None)
        found.doubts.append(
            f"The board {board} looks the same when turned round, and {cause}, so the labels of "
            f"its points{whose and f' in {whose}'} may differ between frames, cameras or "
            "recordings. Give three poses or more that turn about two axes, or use a ChArUco board."
        )


def _doubt_lone_tags(found: Detected) -> None:
    for name, board in found.boards.items():
        most = np.isfinite(found.pixels[name][..., 0]).sum(axis=1).max()
        if board.kind == APRILTAG and most == 4 < len(board.points_mm):
            found.doubts.append(
                f"No image{name and f' of {name}'} shows two tags of {board}, so its tags are "
                "taken to stand as `psom board` prints them, half a turn from the official images."
            )
