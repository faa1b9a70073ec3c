"""Pixels that were written in the wrong column or the wrong row."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.errors import InputError
from psom.rig.diagnosis.ledger import Ledger, View
from psom.rig.geometry.resection import fit_dlt, is_seen, robust_dlt

_FITS = 0.06  # of the pixels' radius: a miss that distortion and robot error can explain
_MOST_UNEXPLAINED = 0.12
_EDGE = 3
_ROWS = {1: "one row", 2: "two rows", 3: "three rows"}
_SUBSETS, _SUBSET_ROWS, _JUDGES = 200, 7, 256


class Mixup(NamedTuple):
    """A mistake, and the view's u and v (n, 2) as they would be with it undone."""

    cause: str
    undone: Floats
    step: int = 0
    """By how many rows the pixels are out of step, if that is the mistake."""

    @property
    def mutual(self) -> bool:
        """Undoing it twice changes nothing, so only a minority of the rows can be called wrong."""
        return not self.step


def possible_mixups(ledger: Ledger, view: View) -> list[Mixup]:
    whole = ledger.original
    mixups = [Mixup(f"u and v of camera {view.camera!r} are swapped", view.pixels[:, 1::-1])]
    for other in ledger.pixels:
        if other != view.camera:
            first, second = (name for name in ledger.pixels if name in (view.camera, other))
            cause = f"cameras {first!r} and {second!r} are swapped"
            mixups.append(Mixup(cause, whole.pixels[other][view.rows, :2]))
    for step in (1, -1, 2, -2, 3, -3):
        rows, side = _ROWS[abs(step)], "before" if step > 0 else "after"
        cause = (
            f"the pixels of camera {view.camera!r} are {rows} out of step with the poses "
            f"(each belongs {'to the row' if abs(step) == 1 else rows} {side})"
        )
        undone = np.roll(whole.pixels[view.camera][:, :2], -step, axis=0)[view.rows]
        mixups.append(Mixup(cause, undone, step))
    return mixups


def fits_better_throughout(view: View, mixup: Mixup) -> bool:
    """A row's lag on a fine grid or a slow path looks like a few outliers, or like noise."""
    known = is_seen(mixup.undone)
    known[:_EDGE] = known[-_EDGE:] = False  # their neighbours may belong to another set-up
    with suppress(InputError):
        position_mm = view.position_mm[known]
        squares = (
            np.mean((fit_dlt(position_mm, pixels).project(position_mm) - pixels) ** 2)
            for pixels in (mixup.undone[known], view.pixels[known, :2])
        )
        if known.sum() > 2 * _SUBSET_ROWS:
            undone = next(squares)
            return bool(undone < (_FITS * view.spread_px) ** 2 and undone < next(squares) / 9)
    return False


def mixed_up_rows(view: View, mixup: Mixup) -> Flags | None:
    """The rows that need the mistake undone, if one camera then fits nearly all of them."""
    both = np.stack([view.pixels[:, :2], mixup.undone])
    judges = np.sort(np.random.default_rng(0).permutation(len(view.rows))[:_JUDGES])
    position_mm, tolerance = view.position_mm, _FITS * view.spread_px

    def misses(rows: Integers, choice: Floats, at: Integers | slice) -> Floats:
        with suppress(InputError):
            predicted = fit_dlt(position_mm[rows], choice[rows]).project(position_mm[at])
            return np.nan_to_num(np.linalg.norm(both[:, at] - predicted, axis=-1), nan=np.inf)
        return np.full(both[:, at].shape[:2], np.inf)

    rows, choice = min(
        _starts(position_mm, both, judges),
        key=lambda start: np.minimum(
            misses(start[0], start[1], judges).min(axis=0), 2 * tolerance
        ).sum(),
    )
    for widened in (3, 2, 1, 1):
        found = misses(rows, choice, slice(None))
        choice = np.where((found[1] < found[0])[:, None], both[1], both[0])
        rows = np.flatnonzero(found.min(axis=0) < widened * tolerance)
    as_given, undone = found < tolerance
    wrong = undone & ~as_given
    if mixup.mutual and wrong.sum() > np.sum(as_given & ~undone):
        wrong = as_given & ~undone
    unexplained = np.sum(~as_given & ~undone)
    most = max(_MOST_UNEXPLAINED * len(wrong), abs(mixup.step))  # A lost frame explains no row.
    explains = unexplained <= most and wrong.sum() > max(unexplained, 1)
    return wrong if explains else None


def _starts(
    position_mm: Floats, both: Floats, judges: Integers
) -> Iterator[tuple[Integers, Floats]]:
    """Rows that may all be right, or all be wrong, with the pixels to take for them."""
    random = np.random.default_rng(0)
    for choice in both:
        with suppress(InputError):
            predicted = robust_dlt(position_mm[judges], choice[judges]).project(position_mm[judges])
            ranked = judges[np.linalg.norm(predicted - choice[judges], axis=1).argsort()]
            yield ranked[: max(len(judges) // 2, _SUBSET_ROWS)], choice
        for half in np.array_split(judges, 2):
            yield half, choice
        for _ in range(_SUBSETS):
            yield random.permutation(judges)[:_SUBSET_ROWS], choice
