"""Trying the table of mistakes on one sensor: in all its frames, and in only some."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from operator import itemgetter

import numpy as np

from psom.arrays import Flags, Floats
from psom.errors import InputError
from psom.rig.bundle.stages import plain_fit
from psom.rig.bundle.starts import DltStart, Predictor, Start, centred_lenses, first_start
from psom.rig.diagnosis.ledger import Ledger
from psom.rig.diagnosis.mistakes import Case, Mistake, Scope, mistakes
from psom.rig.findings import Code, RefusalError
from psom.rig.geometry.lens_models import BROWN
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.workspace import evenly, radius
from psom.rig.model.frames import Frames
from psom.rig.model.sensors import CameraSensor, Sensor
from psom.rig.solver.robust import lengths_of
from psom.rig.thresholds import (
    ALIKE,
    CLEARLY_BETTER,
    CLOSE_FIT,
    FRAMES_FOR_A_LENS,
    JUDGING_ROWS,
    MENDED,
    MOST_UNEXPLAINED,
    OTHER_UNIT,
)

_SUBSETS = 200
_MOST_ADJUSTED = 4  # of the likeliest mistakes, as each takes a bundle adjustment


def refuse_misread(
    ledger: Ledger,
    frames: Frames,
    start: Start,
    score: float,
    setup: str,
    confirmed: bool,
    lens_given: bool = False,
    suspect: bool = False,
) -> None:
    """Raise if another reading of all the frames fits clearly better than their own `score`.

    With poses that another camera has `confirmed`, only what is its own is in question. Rows that
    are `suspect` are tried for the rarer mistakes too, however well they fit.
    """
    if score <= start.surely_within:
        return
    case = Case(ledger, frames, start.used, start.sensor)
    suspect = suspect or score > start.suspect_from
    if confirmed and not suspect and start.sensor.target.is_placed:
        return
    scope = Scope.THROUGHOUT | (Scope.IF_SUSPECT if suspect else Scope(0))
    of_poses, of_readings = _of_poses_and_of_readings(case, scope)
    other_lenses = score > 2 * CLOSE_FIT and not lens_given
    scores = _scores(start, [each.undone.flange2base for each in of_poses], other_lenses)
    scored = list(zip(scores, of_poses, strict=True))
    scored += [(_own_score(case, each), each) for each in of_readings]
    limit = min(score / CLEARLY_BETTER, start.fits_within)
    scored = [(own, m) for own, m in scored if not (own < limit and _resizes_the_target(start, m))]
    # The usual mistakes come first, and on an arm that hardly turns several fit alike.
    least = min((each[0] for each in scored), default=np.inf)
    if least < limit:
        mistake = next(m for own, m in scored if own <= ALIKE * least)
        if mistake.code != Code.MIXED_UNITS or _mends_the_other_cameras(case, mistake):
            rivals = _rival_causes(case, mistake, scored, score)
            raise refusal(case, _with_rivals(mistake, rivals), "", setup)


def refuse_absorbed_mistake(
    ledger: Ledger, frames: Frames, start: Start, setup: str, lens_given: bool
) -> None:
    """Raise if a misread axis explains what a fit took for noise, a poor robot or an odd lens.

    A start's rough lens hides such a mistake, so the likeliest few are judged by an adjustment.
    """
    if len(start.used) < 2 * start.fewest:  # Among so few, some reading fits better by chance.
        return
    case = Case(ledger, frames, start.used, start.sensor)

    def median_residual(as_read: Frames) -> float:
        fit = plain_fit(start.sensor, as_read, lens_given)
        residuals = fit.terms[case.sensor.name].residuals(fit.shared_values)
        return float(np.nanmedian(lengths_of(residuals[..., case.sensor.parts[0][1]])))

    of_poses, of_readings = _of_poses_and_of_readings(case, Scope.IF_SUSPECT)
    flanges = [case.frames.flange2base, *(each.undone.flange2base for each in of_poses)]
    score, *scores = _scores(start, flanges, other_lenses=not lens_given)
    scored = sorted(zip(scores, of_poses, strict=True), key=itemgetter(0))
    likely = [m for own, m in scored if own < ALIKE * score and not _resizes_the_target(start, m)]
    judged = likely[:_MOST_ADJUSTED]
    misses = [median_residual(each.undone) for each in judged]
    if misses and CLEARLY_BETTER * min(misses) < (as_given := median_residual(case.frames)):
        # Starts cannot tell these apart, so the rivals are those that adjust about as well.
        judged += of_readings
        misses += [median_residual(each.undone) for each in of_readings]
        limit = _rival_limit(min(misses), as_given)
        best, *rivals = (judged[index] for index in np.argsort(misses) if misses[index] <= limit)
        raise refusal(case, _with_rivals(best, [each.cause for each in rivals]), "", setup)


def refuse_wrong_lens(ledger: Ledger, frames: Frames, start: Start, setup: str) -> None:
    """For readings that do not fit with a given lens: raise if they do with another."""
    case = Case(ledger, frames, start.used, start.sensor)
    if _with_best_lens(case, case.frames) < start.fits_within:
        raise ledger.refusal(
            Code.WRONG_LENS,
            f"what {start.sensor.name!r} saw fits the robot's poses, but not with the given lens. "
            "Is its file of another camera, or of another image size? Without --lens, the lens is "
            "fitted too.",
            setup,
        )


def _of_poses_and_of_readings(case: Case, scope: Scope) -> tuple[list[Mistake], list[Mistake]]:
    """The mistakes that leave the sensor's readings as they are, and those that change them."""
    of_poses, of_readings = list[Mistake](), list[Mistake]()
    for each in mistakes(case, scope):
        (of_poses if each.undone.readings is case.frames.readings else of_readings).append(each)
    return of_poses, of_readings


def _resizes_the_target(start: Start, mistake: Mistake) -> bool:
    """Whether another unit fits only with a target of absurd size, which hides the other axes."""
    if mistake.code != Code.MIXED_UNITS or not start.sensor.target.shows_its_turn:
        return False
    return not 1 / OTHER_UNIT < start.guess(mistake.undone.flange2base).scale < OTHER_UNIT


def _rival_causes(
    case: Case, mistake: Mistake, scored: list[tuple[float, Mistake]], score: float
) -> list[str]:
    """The other causes that fit about as well as this mistake, each with its best lens."""
    limit = _rival_limit(_with_best_lens(case, mistake.undone), score)
    best_of_kind: dict[Code, float] = {}
    causes = [mistake.cause]
    for own, other in sorted(scored, key=itemgetter(0)):
        if score <= own < np.inf:  # It helped with no lens that was tried, and a search is slow.
            continue
        may_fit = own <= ALIKE * best_of_kind.setdefault(other.code, own)
        if may_fit and other.cause not in causes and _with_best_lens(case, other.undone) < limit:
            causes.append(other.cause)
    return causes[1:]


def _rival_limit(least: float, as_given: float) -> float:
    """A rival's misfit is not clearly worse than the least, and nearer to it than `as_given`."""
    return min(CLEARLY_BETTER * least, (least * as_given) ** 0.5)


def _with_rivals(mistake: Mistake, rivals: list[str]) -> Mistake:
    if not rivals:
        return mistake
    return mistake._replace(
        advice=f"{mistake.advice} But on these poses, this looks the same: "
        f"{'; '.join(rivals)}. Find out which it is, as the wrong remedy fits too and "
        "gives a wrong result."
    )


def _mends_the_other_cameras(case: Case, mistake: Mistake) -> bool:
    """A DLT fits any units, and only its oblong pixels tell. One camera may really have those."""
    for name in case.frames.readings if not case.sensor.target.is_placed else ():
        start = Start.of(replace(case.sensor, name=name), case.frames, case.frames.showing(name))
        if len(start.used) >= start.fewest:
            as_given, undone = start.scores(
                [start] * 2, [start.flange_at(f) for f in (case.frames, mistake.undone)]
            )
            if not undone < min(as_given / CLEARLY_BETTER, start.fits_within):
                return False
    return True


def refuse_partly_misread(
    ledger: Ledger, frames: Frames, sensor: Sensor, among: Flags, setup: str
) -> None:
    """Raise if one camera fits nearly all frames, once a mistake is undone in some of them."""
    some = np.flatnonzero(among & frames.showing(sensor.name))
    case, judges = Case(ledger, frames, some, sensor), evenly(len(some), JUDGING_ROWS)
    first = case.frames.readings[sensor.name][case.frames.seen(sensor.name)][:, sensor.parts[0][1]]
    tolerance = CLOSE_FIT * radius(first)
    as_given = list(_candidates(sensor, case.frames, _SUBSETS))
    if not as_given or any(
        (case.misses(case.frames, each) < tolerance).all() for each in as_given[:1]
    ):
        return
    judged = case.frames[judges]
    given_misses = [case.misses(judged, each) for each in as_given]
    for mistake in mistakes(case, Scope.SOME_FRAMES):
        both, judged_undone = (case.frames, mistake.undone), mistake.undone[judges]
        own = list(_candidates(sensor, mistake.undone, 0))
        least = np.minimum(
            [*given_misses, *(case.misses(judged, each) for each in own)],
            [case.misses(judged_undone, each) for each in as_given + own],
        )
        predict = (as_given + own)[np.minimum(least, 2 * tolerance).sum(axis=1).argmin()]
        for widened in (3, 2, 1):
            found = np.array([case.misses(each, predict) for each in both])
            mended = _either(found[1] < found[0], mistake.undone, case.frames)
            fitting = mended[found.min(axis=0) < widened * tolerance]
            predict = next(_candidates(sensor, fitting, 0), predict)
        right, undone = (case.misses(each, predict) < tolerance for each in both)
        wrong, unexplained = undone & ~right, np.sum(~right & ~undone)
        if mistake.mutual and wrong.sum() > np.sum(right & ~undone):
            wrong = right & ~undone
        enough = wrong.sum() > max(unexplained, mistake.code != Code.MIXED_UNITS)
        if enough and unexplained <= max(
            MOST_UNEXPLAINED * len(wrong), 3 * (mistake.code == Code.OUT_OF_STEP)
        ):
            raise refusal(
                case,
                mistake,
                f" in {ledger.frame_names(case.frames, np.flatnonzero(wrong))}",
                setup,
            )


def mending(case: Case) -> Mistake | None:
    """The mistake that explains one view, which misses the case's prediction."""
    assert case.predict is not None
    tried = [
        (case.misses(m.undone, case.predict).item(), m) for m in mistakes(case, Scope.SOME_FRAMES)
    ]
    least = min(each[0] for each in tried)
    if least < MENDED * case.misses(case.frames, case.predict).item():
        return next(mistake for miss, mistake in tried if miss <= ALIKE * least)
    return None


def refusal(case: Case, mistake: Mistake, where: str, setup: str) -> RefusalError:
    fits = f"With that undone, what {case.sensor.name!r} saw fits the robot's poses."
    return case.ledger.refusal(
        mistake.code, f"{mistake.cause}{where}. {fits} {mistake.advice}".rstrip(), setup
    )


def _scores(start: Start, flanges: list[Pose], other_lenses: bool) -> Floats:
    """With `other_lenses` too, for when the start's own was chosen by poses that are misread."""
    if not flanges:
        return np.empty(0)
    scores = [start.scores([start] * len(flanges), flanges)]
    if other_lenses and isinstance(start.sensor, CameraSensor) and not isinstance(start, DltStart):
        few = evenly(len(start.used), FRAMES_FOR_A_LENS)
        for each in start.picked(few).with_lenses(
            centred_lenses(start.readings, BROWN.usual_focals[:-1])
        ):
            scores.append(each.scores([each] * len(flanges), [flange[few] for flange in flanges]))
    return np.min(scores, axis=0)


def _own_score(case: Case, mistake: Mistake) -> float:
    """Of other readings. Each way gets its best lens, or a wrong one could pass for a mirror."""
    undone, as_given = (_with_best_lens(case, each) for each in (mistake.undone, case.frames))
    return undone if CLEARLY_BETTER * undone < as_given < np.inf else np.inf


def _with_best_lens(case: Case, frames: Frames) -> float:
    """The score of these frames; infinite if they give no start."""
    try:
        start = first_start(case.sensor, frames, np.ones(len(frames), bool), lens_given=False)
        return start.scores([start], [start.flange_at(frames)])[0]
    except InputError:
        return np.inf


def _candidates(sensor: Sensor, frames: Frames, random: int) -> Iterator[Predictor]:
    """From all frames, from halves of them, and from small random subsets: any may be all right."""
    if len(frames) < 4 or not frames.showing(sensor.name).any():
        return
    with suppress(InputError):
        start = first_start(sensor, frames, np.ones(len(frames), bool), not sensor.target.is_placed)
        every = np.arange(len(start.used))
        yield from start.predictors([every], frames)
        if (half := len(every) // 2) >= start.fewest:
            halves = every[:half], every[-half:], every[: 2 * half : 2], every[1::2]
            yield from start.predictors(halves, frames)
        if random and len(every) > start.fewest and not start.surely_within:
            orders = np.random.default_rng(0).random((random, len(every))).argsort(axis=1)
            yield from start.predictors(list(orders[:, : start.fewest]), frames)


def _either(chosen: Flags, these: Frames, others: Frames) -> Frames:
    def mixed(one: Floats, other: Floats) -> Floats:
        return np.where(chosen.reshape(-1, *[1] * (one.ndim - 1)), one, other)

    first, second = these.flange2base, others.flange2base
    return replace(
        others,
        flange2base=Pose(
            mixed(first.rotation, second.rotation),
            mixed(first.translation_mm, second.translation_mm),
        ),
        points_mm=mixed(these.points_mm, others.points_mm),
        readings={
            name: mixed(these.readings[name], each) for name, each in others.readings.items()
        },
    )
