"""ArUco tags and AprilTags, alone or in a grid, and the boards whose corners they label."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.rig.detection.corners import saddles, shades_at
from psom.rig.detection.frames import Grey
from psom.rig.detection.opencv import opencv, tag_dictionary
from psom.rig.geometry.targets import APRILGRID, APRILTAG, Board

_LEAST_CORNERS = 4  # Fewer fix no pose.
_MOST_STRAY_SHARE = 1 / 3  # With more tags out of place, the board is not the one described.
_ALONG_EDGE = np.linspace(0.12, 0.88, 24)
_ACROSS_EDGE = np.linspace(-1, 1, 17)
_PARTINGS_PX = (1, 2, 3, 5)  # From squares that blur has parted to those that ink has joined.
_KALIBR_ORDER = [1, 0, 3, 2]  # From a quad's corners, which start at the official bottom right.
_DIAGONALS = np.array([[1, 1], [-1, -1], [1, -1], [-1, 1]])


@lru_cache
def tag_detector(dictionary: str, is_thorough: bool, border_bits: int = 1) -> Any:
    aruco = opencv().aruco
    settings = aruco.DetectorParameters()
    settings.markerBorderBits = border_bits
    if is_thorough:
        settings.minMarkerPerimeterRate = 0.015  # A small tag in a large image.
    else:  # One of the three usual thresholds finds most tags.
        settings.adaptiveThreshWinSizeMin = settings.adaptiveThreshWinSizeMax = 13
    return aruco.ArucoDetector(tag_dictionary(dictionary), settings)


def find_tags(grey: Grey, board: Board) -> tuple[Floats, bool]:
    """(points, 2): the four corners of each of the board's tags, or NaN.

    Also whether they are AprilTags that stand as their official images do, which takes two to tell.
    """
    for is_thorough in (False, True):
        ids, quads = decoded(grey, board.dictionary, is_thorough)
        is_official = board.kind == APRILTAG and _stand_turned(ids, quads, board)
        quads = _in_place(ids, np.roll(quads, 2 * is_official, axis=1), board)
        if np.isfinite(quads).all():
            break
    if (is_seen := np.isfinite(quads[:, 0, 0])).any():
        bits = tag_dictionary(board.dictionary).markerSize + 2
        quads[is_seen] = _by_edges(grey, _by_edges(grey, quads[is_seen], bits), bits)
    return quads.reshape(-1, 2), is_official


def find_corners(grey: Grey, board: Board) -> Floats:
    """(points, 2) of a ChArUco board or an AprilGrid: each corner that is where its tags say."""
    points_mm = board.points_mm[:, :2]
    corners = np.full(points_mm.shape, np.nan)
    for quads in _attempts(grey, board):
        if (is_seen := np.isfinite(quads[:, 0, 0])).sum() < 1 + (board.kind != APRILGRID):
            continue  # One ChArUco marker is too easily a stray tag.
        places_mm, quads = board.tag_corners_mm[is_seen], quads[is_seen]
        tags_mm, tags = places_mm.reshape(-1, 2), quads.reshape(-1, 2)
        known_mm, known, count = places_mm.mean(axis=1), quads.mean(axis=1), 0
        board2image = opencv().findHomography(tags_mm, tags)[0]
        while board2image is not None:  # Outwards, as a lens bends what is far from known points.
            apart = np.linalg.norm(points_mm[:, None] - known_mm, axis=2) / board.pitch_mm
            is_next = np.isnan(corners[:, 0]) & (apart.min(axis=1) < 1.6)
            if not is_next.any():
                break
            expected = _expected(board, board2image, known_mm, known, points_mm[is_next])
            corners[is_next] = _corners_near(grey, board, is_next, expected)
            if (is_found := np.isfinite(corners[:, 0])).sum() <= max(count, _LEAST_CORNERS - 1):
                break
            known_mm, known, count = points_mm[is_found], corners[is_found], is_found.sum()
            if count < len(corners):
                both = np.vstack([known_mm, tags_mm]), np.vstack([known, tags])
                board2image = opencv().findHomography(*both)[0]
        if count > len(corners) / 2:
            break
    return corners if np.isfinite(corners[:, 0]).sum() >= _LEAST_CORNERS else corners * np.nan


def _attempts(grey: Grey, board: Board) -> Iterator[Floats]:
    """The board's tags (tags, 4, 2), by ever more costly searches."""
    if board.kind != APRILGRID:
        for is_thorough in (False, True):
            yield _in_place(*decoded(grey, board.dictionary, is_thorough), board)
        return
    for parting_px in _PARTINGS_PX:
        # OpenCV finds a tag by its outline, which must not run on into the small squares.
        parted = opencv().dilate(grey, np.ones((parting_px, parting_px)))
        ids, quads = decoded(parted, board.dictionary, True, board.border_bits)
        yield _in_place(ids, quads[:, _KALIBR_ORDER], board)


def decoded(
    grey: Grey, dictionary: str, is_thorough: bool, border_bits: int = 1
) -> tuple[Integers, Floats]:
    """The ids of all tags in an image, and their corners (tags, 4, 2) to a pixel."""
    quads, ids, _ = tag_detector(dictionary, is_thorough, border_bits).detectMarkers(grey)
    return np.ravel(ids if len(quads) else []).astype(int), np.reshape(quads, (-1, 4, 2))


def _stand_turned(ids: Integers, quads: Floats, board: Board) -> bool:
    """Whether the board's tags mostly lie behind each other where they should lie ahead."""
    is_own = np.isin(ids, board.tag_ids)
    places_mm, quads = board.tag_corners_mm[ids[is_own] - board.first_id, 0], quads[is_own]
    axes = quads[:, [1, 3]] - quads[:, :1]
    expected = (places_mm - places_mm[:, None]) @ axes
    found = quads[:, 0] - quads[:, None, 0]
    return bool(np.sign((expected * found).sum(axis=2)).sum() < 0)


def _in_place(ids: Integers, quads: Floats, board: Board) -> Floats:
    """(tags, 4, 2) of the board. Other tags are left out, and so is one that is there twice."""
    cv2, result = opencv(), np.full((len(board.tag_ids), 4, 2), np.nan)
    is_own = np.isin(ids, board.tag_ids)
    tags, quads = ids[is_own] - board.first_id, quads[is_own]
    if len(set(tags)) > 1:  # A stray tag may have the id of one on the board, but not its place.
        reach_px = np.median(np.linalg.norm(quads[:, 0] - quads[:, 2], axis=1)) / 2
        places_mm, pixels = board.tag_corners_mm[tags], quads.reshape(-1, 2)
        board2image, fits = cv2.findHomography(
            places_mm.reshape(-1, 2), pixels, cv2.RANSAC, reach_px
        )
        is_own = fits.reshape(-1, 4).all(axis=1)
        if is_own.any() and not is_own.all():  # A wide lens moves a tag much as it does the next.
            misses = (quads - _mapped(board2image, places_mm)).mean(axis=1)
            is_next = (
                abs(places_mm[:, None, 0] - places_mm[:, 0]).max(axis=2) < 1.5 * board.pitch_mm
            )
            is_next &= np.linalg.norm(misses[:, None] - misses, axis=2) < 2 * reach_px
            while (grown := is_next[is_own].any(axis=0)).sum() > is_own.sum():
                is_own = grown
        if len(set(tags[is_own])) < (1 - _MOST_STRAY_SHARE) * len(set(tags)):
            return result
        tags, quads = tags[is_own], quads[is_own]
    is_single = (tags[:, None] == tags).sum(axis=1) == 1
    result[tags[is_single]] = quads[is_single]
    return result


def _by_edges(grey: Grey, quads: Floats, bits: int) -> Floats:
    """Where lines through a tag's edges meet. Blur rounds a corner off, but moves no edge."""
    starts = quads @ np.array([1, 1j])
    sides = np.roll(starts, -1, axis=1) - starts
    outward = -1j * sides / abs(sides)
    depth_px = abs((np.roll(sides, 1, axis=1) * outward.conj()).real)
    offsets_px = (0.8 * depth_px / bits).clip(1.5, 5)[..., None, None] * _ACROSS_EDGE
    at = (starts[..., None] + sides[..., None] * _ALONG_EDGE)[..., None]
    at = at + outward[..., None, None] * offsets_px
    rises = np.diff(shades_at(grey, np.stack([at.real, at.imag], axis=-1))).clip(1e-6) ** 2
    weights = rises.sum(axis=-1)
    edges_px = (rises * (offsets_px[..., 1:] + offsets_px[..., :-1]) / 2).sum(axis=-1) / weights
    ends, misses = np.column_stack([1 - _ALONG_EDGE, _ALONG_EDGE]), np.zeros_like(edges_px)
    for _ in range(2):
        weighted = ends.T * (weights / (1 + (misses / 0.3) ** 2))[..., None, :]
        shifts_px = np.linalg.solve(weighted @ ends, weighted @ edges_px[..., None])
        misses = edges_px - (ends @ shifts_px)[..., 0]
    starts = starts + outward * shifts_px[..., 0, 0]
    sides = sides + outward * np.diff(shifts_px[..., 0])[..., 0]
    before, gap = np.roll(sides, 1, axis=1).conj(), np.roll(starts, 1, axis=1) - starts
    corners = starts + sides * (gap * before).imag / (sides * before).imag
    return np.stack([corners.real, corners.imag], axis=-1)


def _expected(
    board: Board, board2image: Floats, known_mm: Floats, known: Floats, points_mm: Floats
) -> Floats:
    """(points, 5, 2): each point's pixel, and those a margin away on the diagonals.

    What the homography misses at the known points nearby is added as a local affine map.
    """
    offsets = np.vstack([[0, 0], _DIAGONALS]) * _margin_mm(board) / board.pitch_mm
    apart = (known_mm - points_mm[:, None]) / board.pitch_mm
    terms = np.dstack([np.ones(apart.shape[:2]), apart])
    weighted = terms.mT * (np.linalg.norm(apart, axis=2)[:, None] + 0.3) ** -4
    misses = known - _mapped(board2image, known_mm)
    bend = np.linalg.solve(weighted @ terms + np.diag([0, 0.02, 0.02]), weighted @ misses)
    flat = _mapped(board2image, points_mm[:, None] + offsets * board.pitch_mm)
    return flat + bend[:, :1] + offsets @ bend[:, 1:]


def _margin_mm(board: Board) -> float:
    """How far the four squares at a corner reach, before a tag's code or another square begins."""
    if board.kind != APRILGRID:
        return (board.pitch_mm - board.tag_mm) / 2
    bits = tag_dictionary(board.dictionary).markerSize + 2 * board.border_bits
    return min(board.pitch_mm - board.tag_mm, board.tag_mm * board.border_bits / bits)


def _corners_near(grey: Grey, board: Board, chosen: Flags, expected: Floats) -> Floats:
    """The corners near where they are expected, if they show two black and two white squares."""
    if board.kind == APRILGRID:
        reach_mm, black_mm = (board.pitch_mm - board.tag_mm) / 2, 0.6 * _margin_mm(board)
        parity = np.flatnonzero(chosen)
    else:
        reach_mm, black_mm = board.pitch_mm / 5, board.pitch_mm / 3
        parity = np.rint(board.points_mm[chosen] / board.pitch_mm).sum(axis=1)
        parity += board.squares(black=True)[0].sum()
    margin_mm, steps = _margin_mm(board), expected[:, 1:] - expected[:, :1]
    margin_px = np.linalg.norm(steps, axis=2).min(axis=1) / 2**0.5
    reach_px = np.median(margin_px) * reach_mm / margin_mm
    corners = saddles(grey, expected[:, 0], 0.4 * margin_px, reach_px)
    # The black squares are looked at from the corner to well inside, the white only in the margin.
    steps = np.where(parity[:, None, None] % 2 == 0, steps, steps[:, [2, 3, 0, 1]])
    near = shades_at(grey, np.nan_to_num(corners[:, None] + 0.6 * steps))
    far = shades_at(grey, np.nan_to_num(corners[:, None] + steps[:, :2] * black_mm / margin_mm))
    contrast = near[:, 2:].mean(axis=1) - near[:, :2].mean(axis=1)
    lead = near[:, 2:].min(axis=1) - np.hstack([near[:, :2], far]).max(axis=1)
    return np.where((lead > 0.6 * contrast + 2)[:, None], corners, np.nan)


def _mapped(homography: Floats, points: Floats) -> Floats:
    return opencv().perspectiveTransform(points.reshape(1, -1, 2), homography).reshape(points.shape)
