"""Grids of dark dots. OpenCV orders them; their centres are those of their darkness."""

from collections.abc import Iterator

import numpy as np

from psom.arrays import Floats, Integers
from psom.rig.detection.frames import Grey
from psom.rig.detection.opencv import opencv
from psom.rig.geometry.targets import STAGGERED, Board

_WINDOW_SHARES = (1 / 12, 1 / 4, 1 / 36)  # Of the image's shorter side.
_DARK_SHARE = 0.8  # Of the mean shade in the window.
_LEAST_AREA_PX = 7
_MOST_ELONGATION = 4.0
_MOST_OFF_ELLIPSE = 0.01  # An ellipse has the least moments for its area; a square has 5% more.
_MOST_OFF_GRID = 0.4  # Of the pitch, between neighbours: room for a wide lens, but no wrong order.


def find_dots(grey: Grey, board: Board) -> Floats | None:
    """(rows, columns, 3): u, v and the radius of each dot, in any of the grid's orders."""
    cv2, size, count = opencv(), (board.columns, board.rows), board.columns * board.rows
    kind = (
        cv2.CALIB_CB_ASYMMETRIC_GRID if board.layout == STAGGERED else cv2.CALIB_CB_SYMMETRIC_GRID
    )
    for dots in _candidates(grey, count):
        centres = dots[:, None, :2].astype(np.float32)
        for flags in (kind | cv2.CALIB_CB_CLUSTERING, kind) if len(dots) >= count else ():
            settings = cv2.CirclesGridFinderParameters()
            is_found, grid = cv2.findCirclesGrid(centres, size, flags, None, settings)
            if not is_found:
                continue
            own = np.linalg.norm(grid.reshape(-1, 1, 2) - dots[:, :2], axis=2).argmin(axis=1)
            if _is_whole_grid(dots, own, board):
                return np.reshape([_centred(grey, dot) for dot in dots[own]], (*size[::-1], 3))
    return None


def _candidates(grey: Grey, count: int) -> Iterator[Floats]:
    """Dots by ever more costly searches. The last is OpenCV's own, so that we never do worse."""
    for share in _WINDOW_SHARES:
        yield _ellipses(grey, round(share * min(grey.shape)) | 1, count)
    blobs = opencv().SimpleBlobDetector.create().detect(grey)
    discs = [(*blob.pt, blob.size / 2, blob.size**2 / 16, 0, blob.size**2 / 16) for blob in blobs]
    yield np.reshape(discs, (-1, 6))


def _ellipses(grey: Grey, window_px: int, count: int) -> Floats:
    """Rows of u, v, the radius and the second moments uu, uv and vv, for dots among their like."""
    cv2 = opencv()
    is_dark = grey < cv2.convertScaleAbs(cv2.blur(grey, (window_px, window_px)), alpha=_DARK_SHARE)
    found = []
    for outline in cv2.findContours(is_dark.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[
        0
    ]:
        if len(outline) < 8 or -cv2.contourArea(outline, True) < _LEAST_AREA_PX:  # Or a hole.
            continue
        moments = cv2.moments(outline)
        area, uu, uv, vv = (moments[key] for key in ("m00", "mu20", "mu11", "mu02"))
        spread = (uu * vv - uv * uv) ** 0.5
        is_round = 4 * np.pi * spread / area**2 < 1 + _MOST_OFF_ELLIPSE + 1.5 / area
        if is_round and uu + vv < spread * (_MOST_ELONGATION + 1 / _MOST_ELONGATION):
            row = moments["m10"], moments["m01"], area * (area / np.pi) ** 0.5, uu, uv, vv
            found.append([value / area for value in row])
    dots = np.reshape(sorted(found, key=lambda dot: -dot[2])[: 200 + 3 * count], (-1, 6))
    radii_px, apart_px = dots[:, 2] + 0.5, np.linalg.norm(dots[:, None, :2] - dots[:, :2], axis=2)
    is_alike = (abs(np.log(radii_px[:, None] / radii_px)) < 1) & (apart_px < 14 * radii_px[:, None])
    return dots[is_alike.sum(axis=1) > 2]


def _is_whole_grid(dots: Floats, own: Integers, board: Board) -> bool:
    """Whether the dots picked lie as the board's do, and no row of a larger grid is beside them."""
    cv2, places = opencv(), board.points_mm[:, :2] / board.pitch_mm
    if (image2board := cv2.findHomography(dots[own, :2], places)[0]) is None:
        return False
    on_board = cv2.perspectiveTransform(dots[None, :, :2], image2board)[0]
    beyond = np.maximum(-on_board, on_board - places.max(axis=0)).max(axis=1)
    is_next = (abs(beyond - 1) < 0.2) & (abs(on_board - on_board.round()).max(axis=1) < 0.2)
    bends = (on_board[own] - places).reshape(board.rows, board.columns, 2)
    is_smooth = all(abs(np.diff(bends, axis=axis)).max() < _MOST_OFF_GRID for axis in (0, 1))
    return is_smooth and bool(is_next.sum() < 3)


def _centred(grey: Grey, dot: Floats) -> tuple[float, float, float]:
    """Shades near the ink's and the paper's count in full, so that uneven light does not pull."""
    u, v, radius, uu, uv, vv = dot.tolist()
    grown = 2.2 + 5 / radius  # The outline is at 2 standard deviations.
    left, top = max(int(u - grown * uu**0.5), 0), max(int(v - grown * vv**0.5), 0)
    patch = grey[top : int(v + grown * vv**0.5) + 2, left : int(u + grown * uu**0.5) + 2]
    dv, du = np.arange(len(patch))[:, None] + (top - v), np.arange(patch.shape[1]) + (left - u)
    is_inside = vv * du**2 - 2 * uv * du * dv + uu * dv**2 < grown**2 * (uu * vv - uv * uv)
    shades = np.sort(patch[is_inside])
    ink, paper = float(shades[len(shades) // 10]), float(shades[-len(shades) // 10])
    weights = (((paper - patch) / max(paper - ink, 1) - 0.2) / 0.6).clip(1e-9, 1) * is_inside
    total = weights.sum()
    return (
        u + (weights * du).sum() / total,
        v + (weights * dv).sum() / total,
        (total / np.pi) ** 0.5,
    )
