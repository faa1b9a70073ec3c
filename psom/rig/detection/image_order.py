"""Which images show one pose, and in which order the poses come."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from psom.errors import InputError, note
from psom.files import PathLike
from psom.rig.detection.image_files import image_files
from psom.rig.io.file_names import by_number, unclear_names


def image_rows(
    paths: Sequence[PathLike],
    cameras: Sequence[str],
    strict: bool = False,
    without: Collection[Path] = (),
) -> dict[str, dict[str, Path]]:
    """Per pose, each camera's file. A row is named by its path, with * for the camera.

    Rows come in the order of `paths`, and within a folder by the numbers in the names. Where that
    order is unclear the numbers decide, with a note; or if `strict`, it is refused. The
    files `without`, as resolved paths, are left out.
    """
    rows: dict[str, dict[str, Path]] = {}
    given: dict[str, dict[str, str]] = {camera: {} for camera in cameras}
    doubts = []
    for path in paths:
        named = {
            file: (str(file), cameras[0]) if len(cameras) == 1 else _split(file, cameras)
            for file in image_files([path])
            if not without or file.resolve() not in without
        }
        doubts += unclear_names(list(dict.fromkeys(name for name, _ in named.values())))
        for file, (name, camera) in sorted(named.items(), key=lambda item: by_number(item[1][0])):
            if rows.setdefault(name, {}).setdefault(camera, file) != file:
                raise InputError(f"{file} and {rows[name][camera]} are the same pose and camera.")
            given[camera].setdefault(name, str(Path(path)))

    order = sorted(rows, key=by_number)
    if any(list(names) != sorted(names, key=by_number) for names in given.values()):
        longest = max(given.values(), key=len)
        if any(list(own) != [name for name in longest if name in own] for own in given.values()):
            doubts.append("the cameras' files come in different orders")
        elif _is_a_shells_order(list(dict.fromkeys(longest.values()))):
            doubts.append("they come as a * lists them, with 10 before 9, but may be meant so")
        else:
            order = list(longest)
    for doubt in doubts[:1]:
        problem = f"The order of the images is unclear: {doubt}."
        if strict:
            raise InputError(f"{problem} Name their folder, with the files numbered 1, 2, 3, ...")
        note(f"{problem} The rows follow the numbers in the names.")
    return {name: rows[name] for name in order}


def _split(file: Path, cameras: Sequence[str]) -> tuple[str, str]:
    """The row's name and the camera. Of the path's parts, the last that names a camera counts.

    Beside a camera `left`, the name `left_rect` is that of another.
    """
    words = {
        camera: re.compile(rf"(?<![a-z]){re.escape(camera)}(?![a-z]|(?<=\d)\d)", re.IGNORECASE)
        for camera in cameras
    }
    for part in reversed(file.parts):
        named = [camera for camera, word in words.items() if word.search(part)]
        named = [
            name for name in named if not any(words[name].search(at) for at in {*named} - {name})
        ]
        if len(named) == 1:
            any_camera = "|".join(words[name].pattern for name in sorted(cameras, key=len)[::-1])
            return re.sub(any_camera, "*", str(file), flags=re.IGNORECASE), named[0]
        if named:
            break
    file.stat()  # A mistyped folder is better named as missing.
    raise InputError(f"The path {file} should name just one of the cameras {', '.join(cameras)}.")


def _is_a_shells_order(paths: list[str]) -> bool:
    """Whether they are sorted as text, and not by number. Some locales skip the punctuation."""
    texts = (paths, [re.sub(r"[\W_]", "", path).lower() for path in paths])
    return any(text == sorted(text) for text in texts) and paths != sorted(paths, key=by_number)
