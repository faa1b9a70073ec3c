"""A tracked log in words."""

import math

from psom.rig.calibration import Displacement
from psom.rig.tracking.logs import History, Sample
from psom.rig.tracking.tracker import Tracker
from psom.wording import counted, length_text, number_text

_LISTED_KNOCKS = 10


def summary(tracker: Tracker, history: History) -> list[str]:
    """The frames by status, then each camera, then the first knocks."""
    counts = ", ".join(f"{count:,} {status}" for status, count in history.counts.most_common())
    lines = [
        f"{counted(history.counts.total(), 'frame')}: {counts}. The last is {tracker.last.status}, "
        f"with an expected error of {length_text(tracker.last.expected_mm)}."
    ]
    lags_ms = tracker.lag_ms
    for name, drift in tracker.drift.items():
        lag = f", and lags by {lags_ms[name]:z.1f} ms" if name in lags_ms else ""
        found = f"is {drift} from where it began{lag}"
        found = found if name in tracker.followed else "saw nothing, and is as it was"
        lines.append(f"Camera {name!r} {found}.")
    for camera, noticed, repaired, size in history.knocks[:_LISTED_KNOCKS]:
        end = (
            f"by {size_text(size)}; repaired at {when(repaired)}"
            if repaired and size
            else "and is not repaired"
        )
        lines.append(f"Camera {camera!r} had moved at {when(noticed)}, {end}.")
    if more := len(history.knocks[_LISTED_KNOCKS:]):
        lines.append(f"{counted(more, 'more move')} followed.")
    return [*lines, *tracker.notes]


def size_text(size: Displacement) -> str:
    """At its repair a camera's view is known, but hardly how far its centre went."""
    return f"about {number_text(size.deg, 2)}°"


def when(sample: Sample) -> str:
    if math.isnan(sample.time_s):
        return f"frame {sample.label or f'{sample.frame:,}'}"
    return f"{sample.time_s:.2f} s"
