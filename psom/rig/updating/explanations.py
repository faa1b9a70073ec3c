"""What has changed? The one test that tells a moved camera from a moved target.

An explanation gives each thing one of its changes: each camera, each target, the cell as a whole,
each lens, and the course of the looks. Its probability is its prior times its evidence. There are
too many to list, so the search starts from each kind of account and changes one thing at a time.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from psom.arrays import Floats, Integers
from psom.rig.geometry.poses import Pose, transport
from psom.rig.model.changes import (
    ANYWHERE,
    CAMERA_CHANGES,
    CELL_CHANGES,
    CHANCE,
    KNOCKED,
    LENS_CHANGES,
    POINT_CHANGES,
    PRINT_CHANGES,
    RAISED,
    SLID,
    SLIPPED,
    STILL,
    TARGET_CHANGES,
    TIPPED,
    TOUCHED,
    UNREACHED,
    Change,
    per_move_of,
)
from psom.rig.model.frames import Frames
from psom.rig.solver.blocks import NONE, Values
from psom.rig.solver.hypotheses import linear_costs, linear_fits, probabilities
from psom.rig.thresholds import NEGLIGIBLE, WELL_TURNED_DEG
from psom.rig.updating.evidence import Bump, Evidence

_VOUCHED = 1e-6  # of the usual chance: only looks that plainly show it overrule the user
_WHILE_TEACHING = 0.2  # of a camera's: a new target is reason enough for one look
_BETWEEN_LOOKS = 0.01  # the chance that a camera moves between two of them, at most
_AT_ONCE = 1e-4  # of its usual chance, for a change between two frames


class Assumptions(NamedTuple):
    """What is known beforehand.

    Attributes:
        lost: the cameras whose earlier pose is in doubt.
        renewed: the mounts whose cameras now see another target.
        vouched: whether the user says that the target was not touched.
        drifting: the cameras for which a small turn is as likely as none. They are measured anew
            even if they have only drifted as expected.
        at_one_moment: whether it all happened between two frames. Two changes are then far rarer
            than one.
        steady: whether nothing moved among the looks.
        placed: the cameras that the arm has just placed, as in the model's `remeasured`.
    """

    lost: Collection[str] = ()
    renewed: Collection[bool] = ()
    vouched: bool = False
    drifting: Collection[str] = ()
    at_one_moment: bool = False
    steady: bool = False
    placed: Collection[str] = ()

    @property
    def camera_changes(self) -> dict[str, Change]:
        return dict.fromkeys(self.lost, ANYWHERE) | dict.fromkeys(self.placed, STILL)


class Explanation(NamedTuple):
    """What has changed, where that puts things, and how likely it is.

    Attributes:
        targets: by mount. Like `lenses` and `prints`, it holds only those that changed.
        prints: by mount, a change of the board's printed size.
        values: the poses that it fits: of each camera as it stood at the end, and of the targets.
        spread: (6 * poses, k), the covariance factor of those poses' steps.
        unreached: the frame whose recorded pose the arm had not reached, by `miss_size`.
        offset_mm: of a light from its stated positions.
        cost: -2 log of its probability, up to a constant.
    """

    cameras: Mapping[str, Change]
    targets: Mapping[Any, Change] = NONE
    cell: Change = STILL
    lenses: Mapping[str, Change] = NONE
    bump: Bump | None = None
    bump_size: Change = STILL
    values: Values = NONE
    spread: Floats = np.zeros((0, 0))
    offset_mm: Floats = np.zeros(3)
    cost: float = 0.0
    prints: Mapping[Any, Change] = NONE
    unreached: int | None = None
    miss_size: Change = STILL

    @property
    def choice(self) -> tuple[object, ...]:
        """Which change each thing has made."""
        moves = *self.cameras.values(), *self.targets.items(), self.cell
        return *moves, *self.lenses, *self.prints, self.bump, self.unreached, self.miss_size

    @property
    def account(self) -> tuple[object, ...]:
        """What tells it from its rivals. How far the cameras moved does not."""
        moved = frozenset(name for name, change in self.cameras.items() if change is not STILL)
        together = self.cell.name != STILL.name
        return (
            frozenset(self.targets),
            frozenset(self.prints),
            self.bump,
            self.unreached,
            (moved, together) if self.targets else None,
        )


class _Thing(NamedTuple):
    """One thing that may have changed, with its options along the first axis of each array.

    An option steps the evidence's `columns` by `means + factors @ unit normals`.
    """

    kind: str
    key: object
    options: Sequence[Change]
    columns: Floats  # (options, variables, k): the factors, in all variables
    means: Floats  # (options, variables)


class _Options(NamedTuple):
    """The options of all things in one table, so that many choices can be gathered at once.

    Attributes:
        firsts: (things,), each thing's first option.
        columns: (columns, variables), those of all options' factors. The first is zero.
        indices: (options, 6) into `columns`; 0 where an option steps nothing.
        costs: -2 log of each option's chance.
    """

    firsts: Integers
    columns: Floats
    indices: Integers
    means: Floats
    costs: Floats

    @classmethod
    def of(cls, things: Sequence[_Thing]) -> "_Options":
        factors = np.concatenate([thing.columns for thing in things]).mT
        used = factors.any(axis=-1)
        return cls(
            np.cumsum([0, *(len(thing.options) for thing in things[:-1])]),
            np.pad(factors[used], [(1, 0), (0, 0)]),
            np.where(used, np.cumsum(used).reshape(used.shape), 0),
            np.concatenate([thing.means for thing in things]),
            -2 * np.log([option.chance for thing in things for option in thing.options]),
        )

    def gathered(self, choices: Sequence[tuple[int, ...]]) -> tuple[Integers, Floats, Floats]:
        """Per choice: its `columns`, padded with the zero one; its mean; and its cost."""
        options = self.firsts + choices
        indices = np.sort(self.indices[options].reshape(len(options), -1))
        means, costs = self.means[options].sum(axis=1), self.costs[options].sum(axis=1)
        return indices[:, indices.any(axis=0)], means, costs


def explanations(evidence: Evidence, known: Assumptions) -> list[Explanation]:
    """Those that are not negligible beside the likeliest."""
    space = _Space(evidence, known)
    things, weighed = space.things, dict[tuple[int, ...], float]()

    def weigh(choices: Iterable[tuple[int, ...]]) -> None:
        if new := [each for each in dict.fromkeys(choices) if each not in weighed]:
            weighed.update(zip(new, space.costs(new).tolist(), strict=True))

    for family in space.starts():
        weigh(family)
        best, before = min(family, key=weighed.__getitem__), None
        while best != before:
            near = [
                (*best[:index], option, *best[index + 1 :])
                for index, thing in enumerate(things)
                for option in range(len(thing.options))
            ]
            weigh(near)
            before, best = best, min(near, key=weighed.__getitem__)
    kept: dict[tuple[int, ...], list[float]] = {}
    shares = probabilities(np.array(list(weighed.values())))
    for (choice, cost), share in zip(weighed.items(), shares, strict=True):
        if share > NEGLIGIBLE:
            kept.setdefault(space.with_free_shifts(choice), []).append(-cost / 2)
    return [
        space.explanation(choice, variables, factor, -2 * np.logaddexp.reduce(kept[choice]))
        for choice, variables, factor in zip(kept, *space.fitted(list(kept)), strict=True)
    ]


def _rarer(changes: Sequence[Change], by: float) -> list[Change]:
    """All but the first, which is that nothing changed."""
    return [changes[0], *(each._replace(chance=by * each.chance) for each in changes[1:])]


def _tilts_z(frames: Frames, on_wrist: bool) -> bool:
    """Whether they swing the z axis of the target's holder enough to show a shift along it."""
    turns = frames.flange2base.rotation
    axes = turns[:, 2] if on_wrist else turns[:, :, 2]
    return bool((axes @ axes[0]).min() < np.cos(np.radians(WELL_TURNED_DEG / 2)))


class _Space:
    """The variables that any change steps, with the evidence on them as few rows.

    They are each camera's pose, each target's, each focal length, each board's size, each bump,
    and the arm's miss at each frame.
    """

    def __init__(self, evidence: Evidence, known: Assumptions) -> None:
        looks, model = evidence.looks, evidence.looks.model
        self._evidence, self._known, self._names = evidence, known, looks.names
        self._mounts = [on_wrist for on_wrist in model.mounts if looks.names_on(on_wrist)]
        size, designs = len(model.belief.covariance), dict[object, Floats]()
        for name in looks.names:
            designs["camera", name] = evidence.along(looks.pose_of(name))
        for on_wrist in self._mounts:
            target = model.target_block(on_wrist)
            offset = np.pad(evidence.whitened[:, size : size + 3], [(0, 0), (3, 0)])
            designs["target", on_wrist] = evidence.along(target) if model.is_oriented else offset
        for name in (name for name in looks.names if name in model.cameras):
            designs["lens", name] = evidence.along(model.sensors[name].names.optics)[:, :1]
        for on_wrist in self._mounts:
            if model.has_points and self._has_several_looks_at(on_wrist):
                designs["print", on_wrist] = evidence.along(model.shape_block(on_wrist))[:, :1]
        for kind, mishaps in ("bump", evidence.bumps), ("unreached", evidence.unreached):
            for mishap in mishaps:
                designs[kind, mishap] = evidence.whitened[:, evidence.columns_of(mishap)]
        ends = np.cumsum([each.shape[1] for each in designs.values()]).tolist()
        self._spans = {
            key: slice(end - each.shape[1], end)
            for (key, each), end in zip(designs.items(), ends, strict=True)
        }
        rows = np.concatenate([*designs.values(), evidence.whitened[:, -1:]], axis=1)
        self._rows = np.asarray(np.linalg.qr(rows, mode="r")) if len(rows) > rows.shape[1] else rows
        poses = [looks.pose_of(name) for name in looks.names]
        poses += [model.target_block(on_wrist) for on_wrist in self._mounts if model.is_oriented]
        self._poses = poses
        self._drifts = np.vstack([evidence.drift_gain(name) for name in looks.names]) @ rows
        self._linearised = Pose.stack([evidence.values[key] for key in poses])
        self._constant = evidence.log_determinant
        self.things = list(self._things())
        self._index = {(thing.kind, thing.key): index for index, thing in enumerate(self.things)}
        self._options = _Options.of(self.things)
        self._effects = self._options.columns @ self._rows[:, :-1].T

    def starts(self) -> Iterator[list[tuple[int, ...]]]:
        """Families of choices, from the best of each of which the search goes on."""
        own = self._evidence.camera_changes(self._known.camera_changes)

        def choice(moved: bool, changes: Mapping[tuple[str, object], int]) -> tuple[int, ...]:
            return tuple(
                [each.name for each in thing.options].index(own[str(thing.key)].name)
                if thing.kind == "camera" and moved
                else min(changes.get((thing.kind, thing.key), 0), len(thing.options) - 1)
                for thing in self.things
            )

        sizes = range(1, len(TARGET_CHANGES) + 1)  # The last is for RAISED.
        yield [choice(True, {})]
        for mounts in [[each] for each in self._mounts] + [self._mounts] * (len(self._mounts) > 1):
            for moved in (False, True):
                yield [choice(moved, {("target", each): size for each in mounts}) for size in sizes]
        yield [choice(False, {("cell", None): size}) for size in sizes]

    def with_free_shifts(self, choice: tuple[int, ...]) -> tuple[int, ...]:
        """Where a target has slipped and all its cameras have moved, they may have shifted far.

        The slip can cancel their shifts. So shifts that seem small must not bound it.
        """
        looks, freed = self._evidence.looks, list(choice)
        for on_wrist in self._mounts if len(looks.frames) > 1 and not self._known.steady else ():
            target = self._index["target", on_wrist]
            cameras = [self._index["camera", name] for name in looks.names_on(on_wrist)]
            slip_mm = self.things[target].options[choice[target]].shift
            if 0 < slip_mm <= SLIPPED.shift and all(choice[index] for index in cameras):
                for index in cameras:
                    if self.things[index].options[choice[index]].shift < SLID.shift:
                        freed[index] = CAMERA_CHANGES.index(SLID)
        return tuple(freed)

    def costs(self, choices: Sequence[tuple[int, ...]]) -> Floats:
        columns, means, costs = self._options.gathered(choices)
        costs += linear_costs(self._effects[columns].mT, self._left_by(means)) + self._constant
        if self._known.at_one_moment:
            costs -= 2 * np.log(_AT_ONCE) * np.count_nonzero(choices, axis=1)
        return costs

    def fitted(self, choices: Sequence[tuple[int, ...]]) -> tuple[Floats, Floats]:
        """Per choice: the variables, and their covariance factor."""
        columns, means, _ = self._options.gathered(choices)
        fits = linear_fits(self._effects[columns].mT, self._left_by(means))
        factors = self._options.columns[columns].mT
        return means + (factors @ fits.values[..., None])[..., 0], factors @ fits.factors

    def _left_by(self, variables: Floats) -> Floats:
        return self._rows[:, -1] - variables @ self._rows[:, :-1].T

    def explanation(
        self, choice: tuple[int, ...], variables: Floats, factor: Floats, cost: float
    ) -> Explanation:
        chosen = {
            (t.kind, t.key): t.options[option]
            for t, option in zip(self.things, choice, strict=True)
        }
        bump, unreached = self._bumps[choice[-2]], self._unreached[choice[-1]]
        both, count = np.column_stack([variables, factor]), 6 * len(self._poses)
        steps = both[:count].copy()
        # What a change leaves unexplained is put down to drift, as far as that was expected.
        steps[: len(self._drifts)] -= self._drifts[:, :-1] @ both
        steps[: len(self._drifts), 0] += self._drifts[:, -1]
        if bump is not None:
            steps[self._spans["camera", bump.camera]] += both[self._spans["bump", bump]]
        poses = self._linearised.stepped(steps[:, 0].reshape(-1, 6))
        values = {key: poses[index] for index, key in enumerate(self._poses)}
        offset_mm = variables[self._spans["target", self._mounts[-1]]][3:]

        def changed(kind: str) -> dict[Any, Change]:
            return {
                key: each
                for (own, key), each in chosen.items()
                if own == kind and each.name != STILL.name
            }

        return Explanation(
            {name: chosen["camera", name] for name in self._names},
            changed("target"),
            chosen["cell", None],
            changed("lens"),
            bump,
            chosen["bump", None],
            values,
            steps[:, 1:],
            offset_mm,
            cost,
            changed("print"),
            unreached,
            chosen["unreached", None],
        )

    def _thing(
        self,
        kind: str,
        key: object,
        options: Sequence[Change],
        per_unit: Mapping[object, Floats],
        was: Floats | None = None,
    ) -> _Thing:
        """`per_unit` (size, 6) steps each variable, and `was` is where the first one was before."""
        columns = np.zeros((len(options), self._rows.shape[1] - 1, 6))
        means = np.zeros(columns.shape[:2])
        for variable, step in per_unit.items():
            columns[:, self._spans[variable]] = (
                step * np.array([each.sd for each in options])[:, None]
            )
        if was is not None:
            means[[each.name != ANYWHERE.name for each in options], self._spans[kind, key]] = was
        return _Thing(kind, key, options, columns, means)

    def _things(self) -> Iterator[_Thing]:
        evidence, known, looks = self._evidence, self._known, self._evidence.looks
        model = looks.model
        for name in self._names:
            pose = looks.pose_of(name)
            given = known.camera_changes.get(name)
            usual = CAMERA_CHANGES if known.vouched else (*CAMERA_CHANGES, TIPPED)
            options: Sequence[Change] = usual if given is None else (given,)
            if name in known.drifting:
                options = [e._replace(chance=STILL.chance) if e is TOUCHED else e for e in options]
            if model.sensors[name].on_wrist in known.renewed and len(looks.frames) == 1:
                options = _rarer(options, _WHILE_TEACHING)
            per_unit: dict[object, Floats] = {("camera", name): per_move_of(model.values[pose])}
            yield self._thing("camera", name, options, per_unit, evidence.offset(pose))
        for on_wrist in self._mounts:
            options = TARGET_CHANGES if model.target(on_wrist).shows_its_turn else POINT_CHANGES
            options = options[-1:] if on_wrist in known.renewed else options
            if self._would_miss_a_spacer(on_wrist):
                options = *options, RAISED
            if known.vouched and on_wrist not in known.renewed:
                options = _rarer(options, _VOUCHED)
            was = evidence.offset(model.target_block(on_wrist)) if model.is_oriented else None
            yield self._thing("target", on_wrist, options, {("target", on_wrist): np.eye(6)}, was)
        # With another target, the cameras' agreement is all that there is to go by.
        fixed = looks.names_on(False) if False not in known.renewed and not known.placed else []
        together: dict[object, Floats] = {}
        for name in fixed if len(fixed) > 1 else ():
            pose, pivot_mm = model.values[looks.pose_of(name)], model.sensors[name].pivot_mm
            lever_mm = pose.rotation @ (pivot_mm - model.sensors[fixed[0]].pivot_mm)
            together["camera", name] = transport(pose.rotation, lever_mm)
        yield self._thing("cell", None, CELL_CHANGES if together else CELL_CHANGES[:1], together)
        for name in (name for name in self._names if name in model.cameras):
            yield self._thing("lens", name, LENS_CHANGES, {("lens", name): np.eye(6)[3:4]})
        for on_wrist in (w for w in self._mounts if ("print", w) in self._spans):
            options = _rarer(PRINT_CHANGES, _VOUCHED) if known.vouched else PRINT_CHANGES
            yield self._thing("print", on_wrist, options, {("print", on_wrist): np.eye(6)[3:4]})
        yield self._bump()
        yield self._miss()

    def _has_several_looks_at(self, on_wrist: bool) -> bool:
        """At the target that the model knows, and whose place it can follow."""
        looks = self._evidence.looks
        is_known = looks.model.is_oriented and on_wrist not in self._known.renewed
        return is_known and len(looks.frames) > 1

    def _would_miss_a_spacer(self, on_wrist: bool) -> bool:
        """An arm that cannot tilt at all has had its target measured, and was told of that risk."""
        looks = self._evidence.looks
        could = self._has_several_looks_at(on_wrist) and _tilts_z(looks.model.poses, on_wrist)
        return could and not _tilts_z(looks.frames, on_wrist)

    def _bump(self) -> _Thing:
        evidence = self._evidence
        sizes = [each._replace(chance=_BETWEEN_LOOKS / 3) for each in (TOUCHED, KNOCKED, SLID)]
        per_unit = {
            bump: per_move_of(evidence.values[evidence.looks.pose_of(bump.camera)])
            for bump in evidence.bumps
        }
        self._bumps, thing = self._at_most_one("bump", per_unit, sizes)
        return thing

    def _miss(self) -> _Thing:
        per_unit = dict.fromkeys(self._evidence.unreached, np.eye(6))
        self._unreached, thing = self._at_most_one("unreached", per_unit, UNREACHED)
        return thing

    def _at_most_one(
        self, kind: str, per_unit: Mapping[Any, Floats], sizes: Sequence[Change]
    ) -> tuple[list[Any], _Thing]:
        """Of some mishaps among the looks. Returns each option's mishap too, from None on."""
        mishaps = [None, *(mishap for mishap in per_unit for _ in sizes)]
        chance = len(per_unit) * sum(size.chance for size in sizes)
        options = [STILL._replace(chance=1 - min(chance, CHANCE)), *[*sizes] * len(per_unit)]
        thing = self._thing(kind, None, _rarer(options, CHANCE / max(chance, CHANCE)), {})
        for index, mishap in enumerate(mishaps[1:], 1):
            thing.columns[index, self._spans[kind, mishap]] = per_unit[mishap] * options[index].sd
        return mishaps, thing
