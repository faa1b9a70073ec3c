"""A nominal camera: closed-form guesses of a lens and of where it stood in each set-up."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from psom.arrays import Floats
from psom.errors import InputError
from psom.rig.geometry.area import Area
from psom.rig.geometry.camera import Optics
from psom.rig.geometry.polynomials import Polynomials
from psom.rig.geometry.poses import Pose, nearest_rotation, unit
from psom.rig.geometry.resection import (
    Dlt,
    is_seen,
    points_needed,
    poses_under,
    resect,
    shared_lens,
)
from psom.rig.geometry.workspace import Span, span_of
from psom.rig.recording import Recording
from psom.rig.thresholds import LEAST_NOISE

_LENS_VIEWS = 3
_OVERHEAD = np.cos(np.radians(15))
_SPARE_SHARE = 0.1
_CLEARLY_LESS = 0.85


@dataclass(frozen=True, eq=False)
class Nominal:
    """The set-ups in which a camera saw enough points to be placed: their rows and DLTs."""

    name: str
    span: Span
    rows: list[Recording]
    dlts: list[Dlt]

    @classmethod
    def of(
        cls, recording: Recording, name: str, span: Span, fit: Callable[[Floats, Floats], Dlt]
    ) -> "Nominal":
        pixels, rows = recording.pixels[name], []
        seen = np.flatnonzero(is_seen(pixels))
        seen = seen[np.argsort(recording.setup[seen], kind="stable")]
        labels, firsts = np.unique(recording.setup[seen], return_index=True)
        for label, mine in zip(labels, np.split(seen, firsts[1:]), strict=False):
            position_mm = recording.position_mm[mine]
            if len(mine) >= points_needed(span.ndim) and span_of(position_mm).ndim == span.ndim:
                rows.append(Recording(position_mm, {name: pixels[mine]}, setup=label))
        if len(rows) < 2:
            raise InputError(
                f"{recording.source}: camera {name!r} saw {points_needed(span.ndim)} or more "
                f"well-spread positions in {len(rows)} of the set-ups. It needs at least two."
            )
        return cls(name, span, rows, [fit(each.position_mm, each.pixels[name]) for each in rows])

    @cached_property
    def optics(self) -> Optics:
        """Without distortion."""
        some = self.rows[:: max(len(self.rows) // _LENS_VIEWS, 1)]
        lenses = [resect(each.position_mm, each.pixels[self.name]).lens for each in some]
        return Optics(shared_lens(lenses), () if self.dlts[0].depth is None else (1.0, 0.0))

    @cached_property
    def poses(self) -> Pose:
        """Each DLT's pose under the shared lens, which makes their distances comparable."""
        return poses_under(self.optics.lens.matrix, self.dlts, self.span)

    @cached_property
    def area(self) -> Area:
        return Area.around(self.poses)

    def standing_at(self, centres_mm: Floats, landmark_mm: Floats) -> Pose:
        """Roughly the poses that this camera would have at other places, facing the landmark."""
        up, stood_mm = self.area.axes[2], self.poses.origin_mm - landmark_mm
        if np.abs(unit(stood_mm) @ up).max() > _OVERHEAD:
            up = self.poses.rotation[:, 1].mean(axis=0)
        offsets = self.poses.rotation @ _facing(stood_mm, up).mT
        rotation = nearest_rotation(offsets.mean(axis=0)) @ _facing(centres_mm - landmark_mm, up)
        return Pose(rotation, -(rotation @ centres_mm[..., None])[..., 0])

    def noise(self, bounds: Floats) -> Floats:
        """Per component, the scatter that no DLT, smooth error or lens explains."""
        position_mm = np.vstack([each.position_mm for each in self.rows])
        terms = Polynomials(bounds, [4] * self.span.ndim)
        ends = np.cumsum([len(each) for each in self.rows])[:-1]
        designs = np.split(terms.at(self.span.coordinates(position_mm)), ends)
        kept = [terms.degrees <= degree for degree in (3, 2, 1)]
        lens, variances = self.optics.lens, []
        for rows, dlt, design in zip(self.rows, self.dlts, designs, strict=True):
            predicted = dlt.project(rows.position_mm)
            residuals = np.nan_to_num(rows.pixels[self.name] - predicted)
            ideal = (predicted[:, :2] - lens[2:4]) / lens[:2]
            radial = ideal * np.sum(ideal**2, axis=1, keepdims=True)
            smooth = (design[:, columns] for columns in kept)
            bent = (np.hstack([design[:, columns], radial]) for columns in kept)
            variances.append([_unexplained(residuals, smooth), _unexplained(residuals, bent)])
        both = np.mean(variances, axis=0)
        both[:, :2] = both[:, :2].mean(axis=1, keepdims=True)
        # The lens's terms use up scarce spare values, so they count only where they clearly help.
        variance = both[1] if both[1, 0] < _CLEARLY_LESS * both[0, 0] else both[0]
        return np.maximum(np.sqrt(variance), LEAST_NOISE)


def _unexplained(residuals: Floats, designs: Iterable[Floats]) -> Floats:
    """The variance of each column about the first of the designs that leaves rows to spare."""
    for design in designs:
        fitted, _, rank, _ = np.linalg.lstsq(design, residuals, 1e-6)
        if len(residuals) - rank >= _SPARE_SHARE * len(residuals):
            break
    freedom = len(residuals) - rank
    if not freedom:
        return np.full(residuals.shape[1], np.inf)
    return np.sum((residuals - design @ fitted) ** 2, axis=0) / freedom


def _facing(centres_mm: Floats, up: Floats) -> Floats:
    forward = -unit(centres_mm)
    right = unit(np.cross(forward, up))
    return np.stack([right, np.cross(forward, right), forward], axis=1)
