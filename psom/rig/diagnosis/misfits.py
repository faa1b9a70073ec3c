"""What an adjustment could not fit: setting it aside with its cause, or refusing the recording."""

from dataclasses import replace

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.rig.bundle.adjustment import Adjustment, Knock
from psom.rig.bundle.held_out import HeldOut
from psom.rig.diagnosis.ledger import Ledger
from psom.rig.diagnosis.misreadings import mending, refusal
from psom.rig.diagnosis.mistakes import Case, Mistake
from psom.rig.findings import Code, Finding, RefusalError
from psom.rig.geometry.workspace import radius
from psom.rig.model.frames import Frames
from psom.rig.solver.robust import gross, lengths_of, row_medians
from psom.rig.thresholds import (
    CLEARLY_BETTER,
    HARMLESS_SHARE,
    MENDED,
    MOST_NOISE,
    MOST_OUTLIERS,
    MOST_UNEXPLAINED,
    PROBABLE,
)

_MOST_EXPLAINED = 40  # views, whose cause is looked for
_TELLING_RUN = 4  # outliers at either end of a set-up; so many in a row are no accident
_BEYOND_A_RUN = 2  # rows, which may fit by chance or by bending the fit
RECORD_AGAIN = "Record an earlier pose again at the end, and fit again."
_RELABEL = "Record again, or give the rows of each camera place a label in a `setup` column."


def set_aside_misfits(ledger: Ledger, fit: Adjustment, setup: str, strict: bool) -> list[Finding]:
    """Returns the doubts about cameras' last views.

    Args:
        strict: for rows that go on to learners which know nothing of outliers or of knocks. A
            mistake in several rows is then refused too, as its last one may fit by chance.

    Raises:
        RefusalError: if too much does not fit.
    """
    doubts, explained = [], dict[tuple[str, str, Code], list[str]]()
    for name, term in fit.terms.items():
        some, judged, outliers = _judged(fit, name)
        frames = fit.every_frame[some]
        showing = frames.showing(name)
        misses = row_medians(lengths_of(judged.residuals[..., term.sensor.parts[0][1]]))
        causes = {
            int(f): _cause(ledger, fit, name, some[f])
            for f in np.flatnonzero(outliers)[:_MOST_EXPLAINED]
        }
        if strict:
            _refuse_repeated_mistakes(ledger, fit, name, some, causes, setup)
        _refuse_misfit(ledger, fit, name, frames[showing], outliers[showing], causes, setup, strict)
        for frame in np.flatnonzero(outliers).tolist():
            mistake, rows = causes.get(frame), frames.rows[frame][frames.seen(name)[frame]]
            unit = "px" if name in ledger.original.pixels else "mm"
            reason = f"outlier, {misses[frame]:.1f} {unit} from where the other frames put it"
            reason += f"; {mistake.cause}" if mistake else ""
            ledger.drop_detections(rows, name, mistake.code if mistake else Code.OUTLIERS, reason)
            if mistake and not strict:
                key = ledger.frame_names(frames, frame), mistake.cause, mistake.code
                explained.setdefault(key, []).append(name)
        if outliers[last := int(np.flatnonzero(showing)[-1])] and (strict or not causes.get(last)):
            text = (
                f"The last view of {name!r}, in {ledger.frame_names(frames, last)}, does not fit "
                "the others. Either it is wrong, or the camera moved just before it. "
                f"{RECORD_AGAIN}"
            )
            doubts.append(
                Finding(Code.MOVED_LATE, text, [name], ledger.original.lines[frames.rows[last, :1]])
            )
        _set_aside_strays(ledger, fit, name, frames, judged, showing & ~outliers)
    for (frame_name, cause, code), cameras in explained.items():
        ledger.note(code, f"Set aside {frame_name} of {', '.join(cameras)}: {cause}.", *cameras)
    return doubts


def _judged(fit: Adjustment, name: str) -> tuple[Integers, HeldOut, Flags]:
    """The frames that are judged, their held-out residuals, and which views are outliers.

    Every frame of a lone point is, as all of them may be used later.
    """
    if fit.terms[name].sensor.target.shows_its_turn:
        return fit.fitted, fit.held_out()[name], fit.frames.showing(name) & ~fit.used[name]
    judged, showing = fit.of_every_frame(name), fit.every_frame.showing(name)
    outliers = fit.gross_views(name, judged, showing)
    outliers[fit.fitted] = showing[fit.fitted] & ~fit.used[name]
    return np.arange(len(showing)), judged, outliers


def _case(ledger: Ledger, fit: Adjustment, name: str, frame: int) -> Case:
    def predicted(frames: Frames) -> Floats:
        term = fit.term_at(name, np.full(len(frames), frame), frames, errors=False)
        return term.predicted(fit.shared_values)

    every = replace(
        fit.every_frame, flange2base=fit.terms[name].lagged(fit.every_frame, fit.shared_values)
    )
    return Case(ledger, every, np.array([frame]), fit.terms[name].sensor, predicted)


def _cause(ledger: Ledger, fit: Adjustment, name: str, frame: int) -> Mistake | None:
    case = _case(ledger, fit, name, frame)
    mistake = mending(case)
    if mistake and mistake.code != Code.SWAPPED_CAMERAS:
        return mistake
    # Its columns may hold another camera's view, though that camera's own are right.
    for other, term in fit.terms.items():
        if other != name and term.sensor.parts[0][1] == case.sensor.parts[0][1]:
            theirs = _case(ledger, fit, other, frame).predict
            assert theirs is not None and case.predict is not None
            limit = MENDED * case.misses(case.frames, case.predict)
            if mistake:
                limit = case.misses(mistake.undone, case.predict) / CLEARLY_BETTER**2
            if case.misses(case.frames, theirs) < limit:
                return Mistake(Code.SWAPPED_CAMERAS, f"it shows the view of {other!r}", case.frames)
    return mistake


def _refuse_repeated_mistakes(
    ledger: Ledger,
    fit: Adjustment,
    name: str,
    some: Integers,
    causes: dict[int, Mistake | None],
    setup: str,
) -> None:
    for cause in dict.fromkeys(each.cause for each in causes.values() if each):
        frames = [frame for frame, each in causes.items() if each and each.cause == cause]
        mistake = causes[frames[0]]
        assert mistake is not None
        in_a_row = mistake.code == Code.OUT_OF_STEP and (np.diff(frames) == 1).any()
        many = len(frames) > max(MOST_UNEXPLAINED * len(some), 2)
        if many or in_a_row or mistake.code == Code.MIXED_UNITS:
            where = f" in {ledger.frame_names(fit.every_frame, some[frames])}"
            raise refusal(_case(ledger, fit, name, frames[0]), mistake, where, setup)


def _refuse_misfit(
    ledger: Ledger,
    fit: Adjustment,
    name: str,
    frames: Frames,
    outliers: Flags,
    causes: dict[int, Mistake | None],
    setup: str,
    strict: bool,
) -> None:
    """For the frames in which this camera saw anything."""
    visits = np.unique(frames.distinct_poses(), return_index=True)[1]
    first = frames.readings[name][visits][frames.seen(name)[visits]][
        :, fit.terms[name].sensor.parts[0][1]
    ]
    spread, knock = radius(first), fit.knocks.get(name)
    sure = knock is not None and knock.probability > PROBABLE and len(knock.fewer) > 1
    if strict and knock and sure and knock.size > HARMLESS_SHARE * spread:
        raise _moved(ledger, fit, name, knock, setup)
    runs = np.convolve(outliers, np.ones(_TELLING_RUN), "valid") == _TELLING_RUN
    at_an_end = strict and (runs[: _BEYOND_A_RUN + 1].any() or runs[-_BEYOND_A_RUN - 1 :].any())
    if fit.noise(name) > MOST_NOISE * spread:
        raise unrelated(ledger, frames, name, setup)
    if at_an_end or outliers.sum() > max(MOST_OUTLIERS * len(outliers), strict):
        known = next((each.cause for each in causes.values() if each), None)
        advice = (
            "If the camera moved part-way, or images were lost: "
            f"{_RELABEL[0].lower()}{_RELABEL[1:]}"
        )
        raise ledger.refusal(
            Code.OUTLIERS,
            f"{outliers.sum()} of {len(outliers)} views of {name!r} do not fit the others "
            f"({ledger.frame_names(frames, np.flatnonzero(outliers))}), too many for chance. "
            + (f"In one of them, {known}." if known else advice),
            setup,
        )


def unrelated(ledger: Ledger, frames: Frames, name: str, setup: str) -> RefusalError:
    """For a sensor whose readings no fit explains."""
    cause = (
        f"the readings of {name!r} do not follow the robot's poses, in any usual reading of them."
    )
    if frames.distinct_poses().max() + 1 <= len(frames) / 2:
        advice = f"The poses repeat, as if the camera moved between visits. {_RELABEL}"
    else:
        advice = (
            "Check that the rows are paired rightly, that the detector found the right target, "
            "that the target is rigidly mounted, and that the camera did not move."
        )
    return ledger.refusal(Code.UNRELATED_READINGS, f"{cause} {advice}", setup)


def _moved(ledger: Ledger, fit: Adjustment, name: str, knock: Knock, setup: str) -> RefusalError:
    rows = fit.every_frame.rows[:, 0]
    which = f"in {ledger.lines(rows[knock.fewer])}, its pixels fit another pose"
    if knock.first is not None:
        which = f"its pixels change to another pose, probably at {ledger.lines(rows[knock.onset])}"
    return ledger.refusal(Code.MOVED, f"camera {name!r} moved part-way: {which}. {_RELABEL}", setup)


def _set_aside_strays(
    ledger: Ledger, fit: Adjustment, name: str, frames: Frames, judged: HeldOut, kept: Flags
) -> None:
    """Of views that fit as a whole: a board's stray points, and a lone point's wrong depth."""
    term = fit.terms[name]
    if term.sensor.target.has_points:
        residuals = term.residuals(fit.posterior.values)[..., :2]
        strays = gross(lengths_of(residuals) / fit.noise(name)) & kept[:, None]
        ledger.drop_detections(frames.rows[strays], name, Code.OUTLIERS, "outlier")
    elif term.sensor.size == 3:
        for frame in np.flatnonzero(fit.gross_views(name, judged, kept, part=1) & kept).tolist():
            reason = (
                f"depth outlier, {abs(judged.residuals[frame, 0, 2]):.0f} mm off; u and v are kept"
            )
            ledger.readings[name][frames.rows[frame], 2] = np.nan
            ledger.name(frames.rows[frame], name, Code.OUTLIERS, reason)
