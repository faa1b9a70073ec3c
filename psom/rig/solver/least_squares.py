"""Gauss-Newton on named blocks, which also learns how much to believe each prior and measurement.

Local blocks are eliminated row by row (the Schur complement, as in bundle adjustment). Between
steps, each scale moves to where the evidence is largest (MacKay, 1992). For a lone one that is

    variance = sum of squares / degrees of freedom that the data determine.

Whatever the data do not need shrinks away, and costs no accuracy.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from psom.arrays import Floats, Integers
from psom.rig.geometry.poses import Pose
from psom.rig.solver.blocks import (
    NONE,
    Block,
    Linearisation,
    Noises,
    Rows,
    Scale,
    Term,
    Values,
    columns_of,
    stepped,
)
from psom.rig.solver.factors import covariance_factor
from psom.rig.thresholds import DECISIVE_COST

_HALVINGS = 10
_SETTLED = 0.05  # of the cost, which counts in units of the noise
_LARGEST_RESCALING = 1.0  # of a log, in one step
_PACES = 0.5, 5.0
_FEWEST_FREEDOM = 3.0  # Student's t has no variance at 2 degrees of freedom.
_HELD = 1e-12  # the standard deviation that stands for a fixed element
_JITTER = 1e-13  # of the normal matrix's diagonal, against rounding
_LONGEST_TURN = 0.35  # rad


class _Layout:
    """Where each block's elements lie in flat arrays, which no step changes.

    The shared blocks come first, whole. One row of each local block follows.

    Attributes:
        sd, powers: (elements,) and (elements, scales), as in `Block`.
    """

    def __init__(self, blocks: Mapping[str, Block], scales: Iterable[str]) -> None:
        shared = {name: block.shape for name, block in blocks.items() if not block.local}
        local = {name: block.shape[1:] for name, block in blocks.items() if block.local}
        self.columns, self.elements = columns_of(shared), columns_of(shared | local)
        self.size = max((span.stop for span in self.columns.values()), default=0)
        self.scales = {name: index for index, name in enumerate(scales)}
        self.sd = np.empty(max(span.stop for span in self.elements.values()))
        self.powers = np.zeros((len(self.sd), len(self.scales)))
        for name, span in self.elements.items():
            block = blocks[name]
            self.sd[span].reshape(-1, len(block.sd))[:] = block.sd
            for scale, power in block.powers.items():
                self.powers[span, self.scales[scale]] = power
        self._indices: dict[tuple[str, ...], tuple[Integers, Integers]] = {}

    def indices(self, names: tuple[str, ...]) -> tuple[Integers, Integers]:
        """These blocks' columns and then the residual's; and those entries of a flat square."""
        if names not in self._indices:
            every = np.arange(self.size + 1)
            columns = np.concatenate([*(every[self.columns[name]] for name in names), every[-1:]])
            self._indices[names] = columns, (columns[:, None] * len(every) + columns).ravel()
        return self._indices[names]


class _Joined(NamedTuple):
    """A part as rows (groups, rows, k) of [shared Jacobians, residual], with `_Layout.indices`."""

    part: Rows
    rows: Floats
    gram: Floats
    columns: Integers
    entries: Integers


class _Local(NamedTuple):
    """A local block's rows with the shared blocks held, and how they follow those."""

    factor: Floats  # (rows, size, size), of the covariance
    step: Floats  # (rows, size)
    follows: Floats  # (rows, size, shared): a shared step takes this much off `step`


class _System(NamedTuple):
    """The normal equations, solved."""

    factor: Floats
    step: Floats
    locals: dict[str, _Local]


class Posterior:
    """The problem linearised at its blocks' values. After `solve`, those are the likeliest.

    Values that terms need but that are no blocks are `held`.
    """

    def __init__(
        self,
        blocks: Mapping[str, Block],
        terms: Sequence[Term],
        scales: Mapping[str, Scale],
        held: Values = NONE,
        layout: _Layout | None = None,
    ) -> None:
        self.blocks, self.terms, self.scales, self.held = blocks, terms, scales, held
        self.values: Values = {**held, **{name: block.value for name, block in blocks.items()}}
        self.noises: Noises = {name: scale.value for name, scale in scales.items()}
        self._layout = layout or _Layout(blocks, scales)

    @cached_property
    def linearisations(self) -> list[Linearisation]:
        return [term.linearise(self.values, self.noises, self.blocks) for term in self.terms]

    @property
    def columns(self) -> Mapping[str, slice]:
        """Of each shared block, in `factor`."""
        return self._layout.columns

    def prior_sd(self, name: str) -> Floats:
        """Of a block's elements, flat; for a local block, of those of one row."""
        return self._sd[self._layout.elements[name]]

    @property
    def factor(self) -> Floats:
        """F, where F F' is the covariance of the shared blocks."""
        return self._system.factor

    @property
    def locals(self) -> Mapping[str, _Local]:
        return self._system.locals

    @cached_property
    def neg2_log_evidence(self) -> float:
        """By Laplace's method, up to a constant. Less is better."""
        factors = [self.factor, *(local.factor for local in self.locals.values())]
        volume = sum(np.log(np.abs(np.diagonal(each, 0, -2, -1))).sum() for each in factors)
        widths = np.log(self._sd[: self._layout.size]).sum()
        for name, local in self.locals.items():
            widths += len(local.step) * np.log(self.prior_sd(name)).sum()
        for part, *_ in self._joined:
            widths += part.measured * np.log(self.noises[part.noise]) if part.noise else 0.0
        unusual = sum((np.log(s.value / s.usual) / s.log_sd) ** 2 for s in self.scales.values())
        return float(self._cost(self.values, self.linearisations) + 2 * (widths - volume) + unusual)

    @cached_property
    def predictive_noises(self) -> Noises:
        """The noises to expect of new data. Each is an estimate, so these follow Student's t."""
        wider = dict(self.noises)
        for name, (_, freedom, _) in self._noise_sums.items():
            scale = self.scales[name]
            if scale.low < scale.high:
                peers = [n for n in self._noise_sums if self.scales[n].pool == scale.pool != ""]
                lent = sum(self._noise_sums[peer][1] for peer in peers if peer != name)
                freedom = max(freedom + min(lent, scale.log_sd**-2 / 2), _FEWEST_FREEDOM)
                wider[name] *= np.sqrt(freedom / (freedom - 2))
        return wider

    def determined(self, name: str) -> Floats:
        """Of each element of a shared block, the share of its prior variance that the data took."""
        return 1 - np.diagonal(self._covariance)[self.columns[name]] / self.prior_sd(name) ** 2

    def prediction_factor(self, part: Rows, following: bool = True) -> Floats:
        """(groups, rows, shared): times its transpose, the covariance of a part's prediction.

        With `following`, local blocks follow the shared ones. Their own uncertainty is left out.
        """
        rows, columns, _ = self._rows_of(part)
        factor = _times(rows[..., :-1], self.factor[columns[:-1]])
        for name in self.locals.keys() & part.jacobians.keys() if following else ():
            follows = _times(self.locals[name].follows, self.factor)
            factor -= part.jacobians[name] @ follows[part.block_rows.get(name, slice(None))]
        return factor

    def improved(self) -> tuple["Posterior", float]:
        """After one step, shortened until it helps, and with new scales; and the gain in cost."""
        before, share = self._cost(self.values, self.linearisations), 1.0
        for _ in range(_HALVINGS):
            moved = {n: stepped(self.values[n], share * step) for n, step in self._steps.items()}
            values = {**self.held, **moved}
            after = self._cost(values, [t.linearise(values, self.noises, ()) for t in self.terms])
            if after <= before + _SETTLED / 10:
                break
            share /= 2
        else:
            moved, after, share = dict(self.values), before, 0.0
        blocks = {name: Block(moved[name], *block[1:]) for name, block in self.blocks.items()}
        scales, gain = self._rescaled(share)
        return Posterior(blocks, self.terms, scales, self.held, self._layout), before - after + gain

    @cached_property
    def _sd(self) -> Floats:
        logs = np.log(list(self.noises.values()))
        return np.maximum(self._layout.sd * np.exp(self._layout.powers @ logs), _HELD)

    def _offsets(self, values: Values) -> dict[str, Floats]:
        """From each prior's mean, in its standard deviations. A pose's prior goes along with it."""
        return {
            name: values[name] / self._sd[span]
            for name, span in self._layout.elements.items()
            if not isinstance(values[name], Pose)
        }

    def _cost(self, values: Values, linearisations: Sequence[Linearisation]) -> float:
        priors = sum(np.vdot(offsets, offsets) for offsets in self._offsets(values).values())
        return float(priors + sum(each.costs.sum() for each in linearisations))

    def _rows_of(self, part: Rows) -> tuple[Floats, Integers, Integers]:
        names = tuple(name for name in part.jacobians if name in self.columns)
        pieces = []
        for name in names:
            jacobian = part.jacobians[name]
            if name in part.block_rows:
                chosen = np.eye(self.blocks[name].shape[0])[part.block_rows[name]]
                jacobian = chosen[:, None, :, None] * jacobian[:, :, None]
            pieces.append(jacobian.reshape(*part.residuals.shape, -1))
        rows = np.concatenate([*pieces, part.residuals[..., None]], axis=-1)
        return rows, *self._layout.indices(names)

    @cached_property
    def _joined(self) -> list[_Joined]:
        joined = []
        for part in (part for each in self.linearisations for part in each.parts):
            rows, *indices = self._rows_of(part)
            flat = rows.reshape(-1, rows.shape[-1])
            joined.append(_Joined(part, rows, flat.T @ flat, *indices))
        return joined

    @cached_property
    def _system(self) -> _System:
        """The gradient is the last column of the normal matrix, and of each local coupling."""
        size, offsets, sums = self._layout.size, self._offsets(self.values), {}
        normal = np.zeros((size + 1, size + 1))
        diagonal = normal.reshape(-1)[:: size + 2][:size]
        diagonal += self._sd[:size] ** -2
        for name, block in self.blocks.items():
            pull = -offsets[name] / self.prior_sd(name) if name in offsets else 0.0
            if block.local:
                own = np.tile(np.diag(self.prior_sd(name) ** -2), (block.shape[0], 1, 1))
                sums[name] = own, np.zeros((*block.shape, size + 1))
                sums[name][1][..., size] = pull
            else:
                normal[self.columns[name], size] = pull
        for part, rows, gram, columns, entries in self._joined:
            normal.reshape(-1)[entries] += gram.ravel()
            for name in sums.keys() & part.jacobians.keys():
                mine, (own, coupling) = part.jacobians[name], sums[name]
                used = part.block_rows.get(name)
                own += _by_row(mine.mT @ mine, used, len(own))
                coupling[..., columns] += _by_row(mine.mT @ rows, used, len(own))
        local, jitter = {}, size * _JITTER * diagonal
        for name, (own, coupling) in sums.items():
            # The Schur complement magnifies this block's rounding, so it needs jitter of its own.
            factor = covariance_factor(own * (1 + _JITTER * np.eye(own.shape[-1])))
            whitened = factor.mT @ coupling
            flat, follows = whitened.reshape(-1, size + 1), factor @ whitened
            normal -= flat.T @ flat
            local[name] = _Local(factor, follows[..., size], follows[..., :size])
        diagonal += jitter
        factor = covariance_factor(normal[:size, :size])
        return _System(factor, factor @ (normal[:size, size] @ factor), local)

    @cached_property
    def _steps(self) -> dict[str, Floats]:
        _, step, local = self._system
        shared = {n: step[at].reshape(self.blocks[n].shape) for n, at in self.columns.items()}
        return shared | {name: each.step - each.follows @ step for name, each in local.items()}

    @cached_property
    def _covariance(self) -> Floats:
        """With a row and a column of zeros for the residual, so that `_Layout.indices` apply."""
        covariance = np.zeros((self._layout.size + 1,) * 2)
        covariance[:-1, :-1] = self.factor @ self.factor.T
        return covariance

    @cached_property
    def _local_covariances(self) -> dict[str, tuple[Floats, Floats]]:
        """Of each local row, and minus that between it and the shared blocks."""
        result = {}
        for name, (factor, _, follows) in self.locals.items():
            cross = _times(follows, self._covariance[:-1])
            result[name] = factor @ factor.mT + cross[..., :-1] @ follows.mT, cross
        return result

    @cached_property
    def _noise_sums(self) -> dict[str, Floats]:
        """Per noise, the squares after a full step, their degrees of freedom, and those now."""
        sums: dict[str, Floats] = {}
        remainder = np.append(-self._system.step, 1.0)
        for part, rows, gram, columns, entries in self._joined:
            if not part.noise:
                continue
            leverage = self._covariance.take(entries) @ gram.ravel()
            left = rows @ remainder[columns]
            for name in self.locals.keys() & part.jacobians.keys():
                used, mine = part.block_rows.get(name, slice(None)), part.jacobians[name]
                own, cross = self._local_covariances[name]
                both = mine @ own[used] - 2 * rows @ cross.take(columns, -1)[used].mT
                leverage += np.vdot(both, mine)
                left -= (mine @ self._steps[name][used][..., None])[..., 0]
            totals = np.vdot(left, left), part.measured - leverage, gram[-1, -1]
            sums[part.noise] = sums.get(part.noise, 0) + np.array(totals)
        return sums

    def _rescaled(self, share: float) -> tuple[dict[str, Scale], float]:
        """The scales after so much of the step, and about how much evidence that gains."""
        layout = self._layout
        names = [name for name, scale in self.scales.items() if scale.low < scale.high]
        if not names:
            return dict(self.scales), 0.0
        squares, freedom = np.zeros((2, len(layout.sd)))
        freedom[: layout.size] = (
            1 - np.diagonal(self._covariance)[:-1] / self._sd[: layout.size] ** 2
        )
        for name, offsets in self._offsets(self.values).items():
            span, sd = layout.elements[name], self.prior_sd(name)
            own = (offsets + share * self._steps[name] / sd) ** 2
            if name in self.locals:
                variances = np.diagonal(self._local_covariances[name][0], 0, 1, 2)
                own, freedom[span] = own.sum(axis=0), len(own) - variances.sum(axis=0) / sd**2
            squares[span] = own
        after, noise_freedom, now = np.reshape(list(self._noise_sums.values()), (-1, 3)).T
        after = after + (1 - share) ** 2 * (now - after)  # A part of a step gains less.
        of_noises = np.eye(len(layout.scales))[[layout.scales[name] for name in self._noise_sums]]
        changed, gain = _likeliest_scales(
            [self.scales[name] for name in names],
            np.vstack([layout.powers, of_noises])[:, [layout.scales[name] for name in names]],
            np.append(squares, after),
            np.append(freedom, noise_freedom),
        )
        return {**self.scales, **dict(zip(names, changed, strict=True))}, gain


def solve(
    blocks: Mapping[str, Block],
    terms: Sequence[Term],
    scales: Mapping[str, Scale] = NONE,
    held: Values = NONE,
    most_steps: int = 60,
    settled: float = _SETTLED,
) -> Posterior:
    """The likeliest blocks and scales, from their present values."""
    posterior = Posterior(blocks, terms, scales, held)
    for _ in range(most_steps):
        posterior, gain = posterior.improved()
        if gain < settled:
            break
    return posterior


class Alternatives(NamedTuple):
    """Separate fits of one block, such as from several starts under several hypotheses.

    Attributes:
        precisions: (fits, size, size), of a step.
        parts: those of all terms, in order.
    """

    value: Any
    costs: Floats
    precisions: Floats
    parts: list[Rows]


def solve_each(
    name: str,
    starts: Any,
    terms: Sequence[Term],
    rivals: int | None = None,
    most_steps: int = 30,
    settled: float = 0.01,
    settled_share: float = 0.0,
) -> Alternatives:
    """Fit each row of one block by itself. The terms have a group for each, and fixed noises.

    Args:
        rivals: how many neighbouring rows compete, by default all. Only the best of those matter,
            so hopeless ones are not waited for.
        settled, settled_share: a fit ends when it gains less than this, plus this share of its
            cost.
    """
    value, reach, last_costs = starts, np.ones(len(starts)), np.full(len(starts), np.inf)
    for steps_left in range(most_steps, -1, -1):
        parts = [part for term in terms for part in term.linearise({name: value}, NONE, [name])[1]]
        jacobian = np.concatenate([part.jacobians[name] for part in parts], axis=1)
        residuals = np.concatenate([part.residuals for part in parts], axis=1)
        normal, gradient = jacobian.mT @ jacobian, jacobian.mT @ residuals[..., None]
        diagonal = normal.reshape(len(normal), -1)[:, :: normal.shape[-1] + 1]
        diagonal += 10 * _JITTER * diagonal + _HELD**2
        steps, costs = np.linalg.solve(normal, gradient)[..., 0], np.vecdot(residuals, residuals)
        gains = np.vecdot(steps, gradient[..., 0])
        # A fit that keeps overshooting, as near a fold, takes ever shorter steps.
        reach = np.where(costs > last_costs, reach / 2, np.minimum(1.5 * reach, 1))
        best = costs.reshape(-1, rivals or len(costs)).min(axis=1).repeat(rivals or len(costs))
        done = (gains * reach < settled + settled_share * costs) | (
            costs - gains > best + DECISIVE_COST
        )
        if not steps_left or done.all():
            break
        last_costs, shortened = costs, reach
        if isinstance(value, Pose):
            sizes, at_mm = np.abs(steps) * reach[:, None], value.translation_mm
            sizes[:, 3:] /= np.sqrt(np.vecdot(at_mm, at_mm))[:, None]
            shortened = reach / np.maximum(sizes.max(axis=1) / _LONGEST_TURN, 1)
        value = stepped(value, steps * shortened[:, None])
    return Alternatives(value, costs, normal, parts)


def _times(rows: Floats, matrix: Floats) -> Floats:
    """Rows (groups, rows, k) times one matrix, as a single product."""
    groups, count, width = rows.shape
    return (rows.reshape(groups * count, width) @ matrix).reshape(groups, count, -1)


def _by_row(groups: Floats, rows: Integers | None, count: int) -> Floats:
    """The sum of the groups (groups, ...) that use each row of a block."""
    return groups if rows is None else np.tensordot(np.eye(count)[rows].T, groups, 1)


def _likeliest_scales(
    scales: list[Scale], powers: Floats, squares: Floats, freedom: Floats
) -> tuple[list[Scale], float]:
    """Newton's method on sum(2 freedom x + squares exp(-2 x)), with x = powers @ log changes."""
    value, usual, log_sd, low, high, pace = np.array([[*s[:5], s.pace] for s in scales]).T
    weights = (1 + 1e-6) / log_sd**2
    for pool in {scale.pool for scale in scales} - {""}:
        members = [index for index, scale in enumerate(scales) if scale.pool == pool]
        usual[members] = np.exp(np.log(value[members]).mean())
        # A pool of one has nothing to lean on, and its prior would only slow it down.
        weights[members] *= 1 if len(members) > 1 else 1e-6
    offsets, freedom, change = np.log(value / usual), np.maximum(freedom, 0), np.zeros(len(scales))
    pulls = []
    for _ in range(3):
        scaled = squares * np.exp(-2 * (powers @ change))
        pulls.append((scaled - freedom) @ powers - weights * (offsets + change))
        curvature = powers.T * (scaled + np.maximum(scaled, freedom)) @ powers + np.diag(weights)
        change += np.linalg.solve(curvature, pulls[-1])
        change = change.clip(-_LARGEST_RESCALING, _LARGEST_RESCALING)
    # The fixed point creeps where the evidence is flat, and swings where a prior rules it.
    pace = (np.where(pace * change < 0, 0.4, 1.5) * np.abs(pace)).clip(*_PACES) + (pace == 0) / 2
    change = (pace * change).clip(-_LARGEST_RESCALING, _LARGEST_RESCALING)
    changed = (value * np.exp(change)).clip(low, high)
    gain = float(np.abs(pulls[0] * np.log(changed / value)).sum())
    fields = zip(changed.tolist(), usual.tolist(), np.copysign(pace, change).tolist(), strict=True)
    pairs = zip(scales, fields, strict=True)
    return [Scale(new, middle, *old[2:6], signed) for old, (new, middle, signed) in pairs], gain
