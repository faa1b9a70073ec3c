"""A long log outlives a row that was half written or garbled."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from psom.errors import InputError, note
from psom.rig.io.tables.cells import QUIET
from psom.rig.recording import Recording

# Beyond so many, and this share of the lines so far, the cause is no accident.
_MOST_BAD, _MOST_BAD_SHARE = 5, 0.02
_MOST_NAMED = 20


def without_bad_rows(
    texts: Iterable[tuple[str, int]], rows_of: Callable[[str, int], Recording | None]
) -> Iterator[Recording]:
    """The rows of whole lines with their first number. Bad ones are found by halving.

    A recording of no rows says that a pipe has fallen quiet.
    """
    errors, count, any_good = list[InputError](), 0, False
    for each in texts:
        if each[0] == QUIET:
            yield Recording(np.empty((0, 3)), {})
            continue
        waiting = [each]
        while waiting:
            text, line = waiting.pop()
            try:
                rows = rows_of(text, line)
            except InputError as error:
                if (middle := max(text.rfind("\n", 0, len(text) // 2), text.find("\n"))) >= 0:
                    later = line + text.count("\n", 0, middle) + 1
                    waiting += [(text[middle + 1 :], later), (text[:middle], line)]
                    continue
                if (count := count + 1) > _MOST_BAD + _MOST_BAD_SHARE * line:
                    raise
                errors += [error] * (count <= _MOST_NAMED)
                rows = None
            any_good = any_good or rows is not None
            while any_good and errors:
                note(f"{errors.pop(0)} The row is set aside.")
            if rows is not None:
                yield rows
    if errors:
        raise errors[0]
    if count > _MOST_NAMED:
        note(f"{count - _MOST_NAMED:,} more bad rows were set aside.")
