"""From a recording as it came to its adjustment and its usable rows, or to why there are none.

Every rig takes this one way. A light at known positions is a target of one point. Its rows may go
on to learners that take them as they are, so it is `strict`: each set-up is adjusted by itself,
what such a learner could not survive is refused, and its joints are screened too.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.errors import InputError
from psom.rig.bundle.adjustment import Adjustment
from psom.rig.bundle.camera_motion import Drift, drifts
from psom.rig.bundle.stages import adjusted
from psom.rig.bundle.starts import Start, first_start
from psom.rig.bundle.unknowns import Guessed, Problem
from psom.rig.diagnosis import enough_poses, joints, labelling, motion, units
from psom.rig.diagnosis.blanks import drop_blanks, is_placed, refuse_past_limits
from psom.rig.diagnosis.ledger import Ledger, SetAside
from psom.rig.diagnosis.misfits import set_aside_misfits, unrelated
from psom.rig.diagnosis.misreadings import (
    refuse_absorbed_mistake,
    refuse_misread,
    refuse_partly_misread,
    refuse_wrong_lens,
)
from psom.rig.diagnosis.orientations import (
    as_a_light,
    has_a_board,
    needs_orientation,
    refuse_unoriented,
)
from psom.rig.diagnosis.repeats import refuse_copied_cameras, without_frozen_views
from psom.rig.diagnosis.residuals import Judged, Residuals
from psom.rig.findings import Code, Finding, RefusalError
from psom.rig.fitting.steadying import steady
from psom.rig.geometry.camera import Lens, Optics
from psom.rig.geometry.workspace import span_of
from psom.rig.model import timing
from psom.rig.model.frames import Frames
from psom.rig.model.rig_model import RigModel
from psom.rig.model.sensors import CameraSensor, PoseSensor, Sensor
from psom.rig.model.targets import Board, KnownLight, Light, Marker, Target
from psom.rig.recording import POSE_SIZE, Recording, as_recording
from psom.rig.solver.robust import median
from psom.rig.thresholds import FEW_POSITIONS, LOOSE_MM, ROUGH_FIT

_FEWEST_FOR_CREEP = 40  # rows of a light without times
# Refusals for which a mistake in the table would be the better cause.
_UNEXPLAINED = Code.TOO_FEW_POSES, Code.UNRELATED_READINGS, Code.OUTLIERS, Code.MOVED


class Options(NamedTuple):
    """What the user said of the rig; see `fit`."""

    wrist: Collection[str] = ()
    lenses: Mapping[str, Lens] = {}
    target_mm: Floats | None = None
    strict: bool = False


@dataclass(frozen=True, eq=False)
class Screened:
    """A recording that can be fitted.

    Attributes:
        recording: the usable rows, with outliers blank. A light's have their joints unwrapped, and
            are as they would be with no lag, and with each camera as it stood at the end.
        set_aside: every row, detection or set of joints that is not used, in the file's order.
        notes, doubts: what else the user should know, and why a fit must not be trusted.
        mirrored: the cameras whose image is mirrored in every set-up.
        residuals: of the rows with readings, as the other rows of their adjustment predict them.
        fits: each adjustment with its model: one, or for a light one for each set-up.
        knocks_mm: per camera, the error to expect of a knock that cannot be ruled out.
    """

    recording: Recording
    set_aside: tuple[SetAside, ...]
    notes: tuple[Finding, ...]
    doubts: tuple[Finding, ...]
    mirrored: tuple[str, ...]
    residuals: Residuals
    fits: list[tuple[Adjustment, RigModel]]
    lag_ms: Mapping[str, float]
    drifts: Mapping[str, Drift]
    knocks_mm: Mapping[str, float]


def screen(recording: Recording) -> Screened:
    """Check a recording of one set-up or many, as `fit` does.

    Raises:
        InputError: with the cause, if no fit of it could work.
    """
    refuse_past_limits(as_recording(recording))
    return screened(recording, Options(strict=not needs_orientation(recording)))


def screened(recording: Recording, options: Options) -> Screened:
    ledger = _ledger(recording, options)
    groups = ledger.setups() if options.strict else {"": np.flatnonzero(ledger.placed)}
    if options.strict:
        units.refuse_mixed_setups(ledger)
        joints.refuse_mixed_angles(ledger)
        with _naming_mistakes(ledger, groups, options):
            enough_poses.check_positions(ledger)
        groups = ledger.setups()
    if ledger.original.point_mm is None and not ledger.original.target_poses:
        units.check_workspace(ledger)

    seen, fits, judged = ledger.seen, [], []
    lags_ms, knocks_mm, drifted = dict[str, float](), dict[str, float](), dict[str, Drift]()
    for setup, rows in groups.items():
        with _naming_mistakes(ledger, {setup: rows}, options):
            fit, may_creep = _adjusted(ledger, rows, setup, options, alone=len(groups) == 1)
            late = set_aside_misfits(ledger, fit, setup, options.strict)
        model = fit.model()
        fits.append((fit, model))
        judged.append(Judged.of(fit, model, ledger.readings))
        lags_ms |= motion.report_lags(ledger, fit)
        if len(groups) == 1:  # One of several set-ups is not what the model describes.
            knocks = motion.unfollowed_knocks(ledger, fit, model)
            ledger.doubts += late or knocks.doubts
            knocks_mm, drifted = knocks.errors_mm, drifts(fit, model) if may_creep else {}
            motion.report_drifts(ledger, fit, drifted)
        if options.strict:
            steady(ledger, fit)
    mirrored = _screen_for_learners(ledger, seen) if options.strict else []

    # The orientation of a light says which later rows its model holds for.
    edited = ledger.edited().replace(orientation=recording.orientation)
    edited = edited.replace(robot_log=None) if options.strict else edited
    return Screened(
        edited[ledger.seen | (ledger.jointed & options.strict)],
        tuple(sorted(ledger.set_aside, key=lambda entry: entry.line)),
        tuple(dict.fromkeys(ledger.notes)),
        tuple(dict.fromkeys(ledger.doubts)),
        tuple(mirrored),
        Residuals.joined(edited, judged),
        fits,
        lags_ms,
        drifted,
        knocks_mm,
    )


def steadied(observations: Recording) -> tuple[Recording, list[Finding], dict[str, float]]:
    """Observations of a light as they would be with no lag; what was found; and the lags in ms.

    Those that are no use for this come back as they are.
    """
    if len(observations) < FEW_POSITIONS or not observations.pixels:
        return observations, [], {}
    ledger = Ledger(as_a_light(observations))
    usable = np.flatnonzero(ledger.seen & is_placed(ledger.original))
    if (
        len(usable) < FEW_POSITIONS
        or timing.timed_frames(ledger.original, usable).trajectory is None
    ):
        return observations, [], {}
    try:
        fit, _ = _adjusted(ledger, usable, "", Options(), alone=False)
    except InputError:
        return observations, [], {}
    lags_ms = motion.report_lags(ledger, fit)
    steady(ledger, fit)
    return ledger.edited().replace(robot_log=None), [*ledger.notes, *ledger.doubts], lags_ms


def _ledger(recording: Recording, options: Options) -> Ledger:
    if options.wrist or needs_orientation(recording):
        refuse_unoriented(recording)
        if recording.target_poses and has_a_board(recording):
            raise InputError(
                f"{recording.source} has both a board's points and a pose sensor. "
                "Fit each from a file of its own."
            )
        ledger = Ledger(recording if has_a_board(recording) else recording.replace(point_mm=None))
    else:
        ledger = Ledger(as_a_light(recording))
    drop_blanks(ledger)
    refuse_copied_cameras(recording.source, ledger.readings)
    return ledger


def _frames(ledger: Ledger, rows: Integers, options: Options) -> tuple[Frames, dict[str, Sensor]]:
    """Of these rows, with the sensors that saw anything in them."""
    whole, sensors, targets = ledger.edited(), dict[str, Sensor](), dict[bool, Target]()
    frames = timing.timed_frames(whole, rows)
    frames = frames.of_sensors([name for name in frames.readings if frames.seen(name).any()])
    for on_wrist in {name in options.wrist for name in frames.readings}:
        seen = np.any(
            [frames.seen(n) for n in frames.readings if (n in options.wrist) == on_wrist], 0
        )
        if whole.point_mm is not None:
            labels = None if whole.point is None else whole.point[frames.rows[seen]]
            targets[on_wrist] = Board.of(frames.points_mm[seen], labels)
        elif any((name in options.wrist) == on_wrist for name in whole.target_poses):
            targets[on_wrist] = Marker()
        else:
            targets[on_wrist] = KnownLight() if whole.orientation is None else Light()
    for name, read in frames.readings.items():
        on_wrist = name in options.wrist
        if read.shape[-1] == POSE_SIZE:
            sensors[name] = PoseSensor(name=name, target=targets[on_wrist], on_wrist=on_wrist)
        else:
            nominal = Optics.unknown(read.shape[-1], options.lenses.get(name))
            sensors[name] = CameraSensor(
                name=name, target=targets[on_wrist], on_wrist=on_wrist, nominal=nominal
            )
    return frames, sensors


def _setup_numbers(ledger: Ledger, frames: Frames) -> Integers:
    """Each frame's set-up, numbered by when it ends."""
    _, lasts, setup = np.unique(ledger.original.setup[frames.rows[::-1, 0]], True, True)
    return np.argsort(np.argsort(-lasts))[setup[::-1]]


def _largest(frames: Frames, setups: Integers, name: str) -> Flags:
    return setups == np.bincount(setups[frames.showing(name)]).argmax()


def _adjusted(
    ledger: Ledger, rows: Integers, setup: str, options: Options, alone: bool
) -> tuple[Adjustment, bool]:
    """Of these rows; and whether a creep could have shown."""
    frames, sensors = _frames(ledger, rows, options)
    setups, guesses, lags_s = _setup_numbers(ledger, frames), dict[str, list[Guessed]](), {}
    for name, sensor in sensors.items() if not options.strict else ():
        enough_poses.refuse_too_few_poses(ledger, frames, sensor, _largest(frames, setups, name))
    frames = without_frozen_views(ledger, frames, setup)
    for name, sensor in sensors.items():
        largest = _largest(frames, setups, name)
        given = name in options.lenses
        start = first_start(sensor, frames, largest, given)
        if frames.trajectory is not None:
            lags_s[name] = start.rough_lag_s(frames)
            frames = frames.only({name: frames.covered_around(lags_s[name])})
            start = Start.of(start.sensor, frames, largest)
        confirmed = sensor.on_wrist in {each[0].start.sensor.on_wrist for each in guesses.values()}
        guesses[name] = [_checked(ledger, frames, start, lags_s.get(name), setup, confirmed, given)]
        fewest = 1 if sensor.target.shows_its_turn else enough_poses.fewest_frames(sensor)
        for label in np.flatnonzero(np.bincount(setups[frames.showing(name) & ~largest]) >= fewest):
            other = Start.of(start.sensor, frames, setups == label)
            guesses[name].append(
                Guessed(other, other.guess(other.flange_at(frames, lags_s.get(name))))
            )

    may_creep = alone and (ledger.original.orientation is not None or _creep_would_show(frames))
    problem = Problem(frames, setups, guesses, options.lenses, lags_s, options.target_mm)
    fit = adjusted(problem, may_creep)
    _check_units(ledger, fit, problem, setup)
    return fit, may_creep


def _check_units(ledger: Ledger, fit: Adjustment, problem: Problem, setup: str) -> None:
    """Look for a wrong unit of a robot's axis or of a depth, which the fit may have absorbed."""
    if fit.is_oriented:
        ledger.notes += units.distorted_robot(fit)
        lens_doubts = list(units.impossible_lenses(fit))
        ledger.doubts += lens_doubts
        for name, own in problem.guesses.items():
            if lens_doubts or max(fit.robot_miss_mm, fit.noise_mm(name)) > LOOSE_MM:
                refuse_absorbed_mistake(
                    ledger, problem.frames, own[0].start, setup, name in problem.given
                )
    for name, term in fit.terms.items():
        if term.sensor.size == 3:
            values = fit.shared_values
            z_mm = term.views(values)[0][:, None].apply(term.points_mm(values))[..., 2]
            units.refuse_wrong_depth(ledger, name, z_mm, term.frames.readings[name][..., 2], setup)


def _checked(
    ledger: Ledger,
    frames: Frames,
    start: Start,
    lag_s: float | None,
    setup: str,
    confirmed: bool,
    lens_given: bool,
) -> Guessed:
    """Its guess, unless the rows are misread. Another camera may have `confirmed` the poses."""
    guess = start.guess(flange := start.flange_at(frames, lag_s))
    refuse_misread(ledger, frames, start, start.score(guess, flange), setup, confirmed, lens_given)
    if not (confirmed and start.sensor.target.is_placed):
        if median(guess.misfits) > 2 * ROUGH_FIT:
            if lens_given:
                refuse_wrong_lens(ledger, frames, start, setup)
            raise unrelated(ledger, frames, start.sensor.name, setup)
        units.refuse_wrong_size(ledger, start.sensor, guess.scale)
    return Guessed(start, guess)


def _creep_would_show(frames: Frames) -> bool:
    """Of a light at known positions."""
    shown = frames.flange2base.translation_mm[
        np.any([frames.showing(n) for n in frames.readings], 0)
    ]
    enough = len(shown) >= (_FEWEST_FOR_CREEP if frames.time_s is None else FEW_POSITIONS)
    return enough and timing.time_is_apart_from_place(shown)


@contextmanager
def _naming_mistakes(
    ledger: Ledger, groups: Mapping[str, Integers], options: Options
) -> Iterator[None]:
    """Where these rows are refused for a symptom, name the mistake that causes it, if one does."""
    as_given = ledger.copy()
    try:
        yield
    except RefusalError as refusal:
        for setup, rows in groups.items() if refusal.code in _UNEXPLAINED else ():
            frames, sensors = _frames(as_given, rows, options)
            for name, sensor in sensors.items():
                largest = _largest(frames, _setup_numbers(ledger, frames), name)
                start = Start.of(sensor, frames, largest)
                if (
                    refusal.code == Code.TOO_FEW_POSES
                    and options.strict
                    and len(start.used) > start.fewest
                ):
                    score = start.scores([start], [start.flange_at(frames)])[0]
                    refuse_misread(as_given, frames, start, score, setup, False, suspect=True)
                refuse_partly_misread(as_given, frames, sensor, largest, setup)
        raise


def _screen_for_learners(ledger: Ledger, seen: Flags) -> list[str]:
    """The labels and the joints of a light's set-ups. Returns the mirrored cameras."""
    # Where every camera disagrees with a row, its position is the likelier mistake.
    rejected = seen & ~ledger.seen & ledger.jointed & ledger.placed
    ledger.drop_rows(rejected, Code.JOINTS, "no camera confirms the position; joints unused")
    mirrored = labelling.mirrored_cameras(ledger, span_of(ledger.position_mm[ledger.seen]))
    labelling.refuse_swapped_cameras(ledger)
    enough_poses.drop_sparse_joints(ledger)
    joints.check_joints(ledger)
    return mirrored
