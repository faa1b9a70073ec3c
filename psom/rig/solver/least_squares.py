"""Gauss-Newton on named blocks, which also learns how much to believe each prior and measurement.

Local blocks are eliminated row by row (the Schur complement, as in bundle adjustment). Between
steps, the noises and the sizes of the priors move as `scales` describes.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.rig.geometry.poses import Pose
from psom.rig.solver.blocks import (
    HELD_SD,
    NONE,
    Block,
    Linearisation,
    Noises,
    Rows,
    Scale,
    Term,
    Values,
    stepped,
)
from psom.rig.solver.factors import JITTER, covariance_factor
from psom.rig.solver.normal_equations import Layout, NormalEquations
from psom.rig.solver.scales import likeliest_scales

_MOST_TRIES = 10  # of shorter steps or other priors, at one linearisation
# The priors' sizes go ahead of the noises only if they gain so many times more. Otherwise a prior
# that mimics a noise, as a pose's own error does a pose sensor's, would be left none of it.
_AHEAD = 10.0
_SETTLED = 0.05  # of the cost, which counts in units of the noise
_FEWEST_FREEDOM = 3.0  # Student's t has no variance at 2 degrees of freedom.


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


class _Rescaled(NamedTuple):
    """New scales, and about how much evidence those of the priors and of the noises gain."""

    scales: Mapping[str, Scale]
    by_priors: float = 0.0
    by_noises: float = 0.0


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
        layout: Layout | None = None,
    ) -> None:
        self.blocks, self.terms, self.scales, self.held = blocks, terms, scales, held
        self.values: Values = {**held, **{name: block.value for name, block in blocks.items()}}
        self.noises: Noises = {name: scale.value for name, scale in scales.items()}
        self._layout = layout or Layout(blocks, scales)
        self._equations = NormalEquations(self._layout, blocks, terms, self.values, self.noises)

    @property
    def linearisations(self) -> list[Linearisation]:
        return self._equations.linearisations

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
        for part, *_ in self._equations.joined:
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
        rows, columns, _ = self._equations.rows_of(part)
        factor = _times(rows[..., :-1], self.factor[columns[:-1]])
        for name in self.locals.keys() & part.jacobians.keys() if following else ():
            follows = _times(self.locals[name].follows, self.factor)
            factor -= part.jacobians[name] @ follows[part.block_rows.get(name, slice(None))]
        return factor

    def improved(self, settled: float) -> tuple["Posterior", float]:
        """After one step and with new scales; and the gain in cost.

        The priors' sizes may have far to go, and trying another needs no new linearisation. So
        they go ahead while their gains shrink, but exceed `settled` and dwarf that of the noises.
        """
        posterior, rescaled = self, self._rescaled()
        least_gain, last_gain = max(settled, _AHEAD * rescaled.by_noises), np.inf
        for _ in range(_MOST_TRIES):
            if not least_gain < rescaled.by_priors < last_gain:
                break
            posterior, last_gain = posterior._with_priors_of(rescaled.scales), rescaled.by_priors
            rescaled = posterior._rescaled()
        return posterior._stepped(rescaled)

    def _with_priors_of(self, scales: Mapping[str, Scale]) -> "Posterior":
        kept = {name: self.scales[name] for name in self._noise_sums}
        result = Posterior(self.blocks, self.terms, {**scales, **kept}, self.held, self._layout)
        result._equations = self._equations
        return result

    def _stepped(self, rescaled: _Rescaled) -> tuple["Posterior", float]:
        """The step is shortened until it helps. `rescaled` is for the whole of it."""
        before, share = self._cost(self.values, self.linearisations), 1.0
        for _ in range(_MOST_TRIES):
            moved = {n: stepped(self.values[n], share * step) for n, step in self._steps.items()}
            values = {**self.held, **moved}
            after = self._cost(values, [t.linearise(values, self.noises, ()) for t in self.terms])
            if after <= before + _SETTLED / 10:
                break
            share /= 2
        else:
            moved, after, share = dict(self.values), before, 0.0
        blocks = {name: Block(moved[name], *block[1:]) for name, block in self.blocks.items()}
        scales, *gains = rescaled if share == 1 else self._rescaled(share)
        posterior = Posterior(blocks, self.terms, scales, self.held, self._layout)
        return posterior, before - after + sum(gains)

    @cached_property
    def _sd(self) -> Floats:
        logs = np.log(list(self.noises.values()))
        return np.maximum(self._layout.sd * np.exp(self._layout.powers @ logs), HELD_SD)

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

    @cached_property
    def _system(self) -> _System:
        size, offsets, local = self._layout.size, self._offsets(self.values), {}
        normal = self._equations.shared.copy()
        diagonal = normal.reshape(-1)[:: size + 2][:size]
        diagonal += self._sd[:size] ** -2
        jitter = size * JITTER * diagonal
        pulls = {name: -each / self.prior_sd(name) for name, each in offsets.items()}
        for name in pulls.keys() & self.columns.keys():
            normal[self.columns[name], size] += pulls[name]
        for name, (own, coupling) in self._equations.locals.items():
            own = own + np.diag(self.prior_sd(name) ** -2)
            # The Schur complement magnifies this block's rounding, so it needs jitter of its own.
            factor = covariance_factor(own * (1 + JITTER * np.eye(own.shape[-1])))
            whitened = factor.mT @ coupling
            if name in pulls:
                whitened[..., size] += (pulls[name][:, None] @ factor)[:, 0]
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
        """With a row and a column of zeros for the residual, so that `Layout.indices` apply."""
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
        for part, rows, gram, columns, entries, products in self._equations.joined:
            if not part.noise:
                continue
            leverage = self._covariance.take(entries) @ gram.ravel()
            left = _times(rows, remainder[columns, None])[..., 0]
            for name, (square, with_rows) in products.items():
                used, mine = part.block_rows.get(name, slice(None)), part.jacobians[name]
                own, cross = self._local_covariances[name]
                leverage += np.vdot(own[used], square)
                leverage -= 2 * np.vdot(cross.take(columns, -1)[used], with_rows)
                left -= (mine @ self._steps[name][used][..., None])[..., 0]
            totals = np.vdot(left, left), part.measured - leverage, gram[-1, -1]
            sums[part.noise] = sums.get(part.noise, 0) + np.array(totals)
        return sums

    def _rescaled(self, share: float = 1.0) -> _Rescaled:
        """After so much of the step."""
        layout = self._layout
        names = [name for name, scale in self.scales.items() if scale.low < scale.high]
        if not names:
            return _Rescaled(self.scales)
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
        changed, gains = likeliest_scales(
            [self.scales[name] for name in names],
            np.vstack([layout.powers, of_noises])[:, [layout.scales[name] for name in names]],
            np.append(squares, after),
            np.append(freedom, noise_freedom),
        )
        scales = {**self.scales, **dict(zip(names, changed, strict=True))}
        by_noises = float(gains @ [name in self._noise_sums for name in names])
        return _Rescaled(scales, float(gains.sum()) - by_noises, by_noises)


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
        posterior, gain = posterior.improved(settled)
        if gain < settled:
            break
    return posterior


def _times(rows: Floats, matrix: Floats) -> Floats:
    """Rows (groups, rows, k) times one matrix, as a single product."""
    groups, count, width = rows.shape
    return (rows.reshape(groups * count, width) @ matrix).reshape(groups, count, -1)
