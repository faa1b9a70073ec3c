"""Gauss-Newton on named blocks, which also learns how much to believe each prior and measurement.

Local blocks are eliminated row by row (the Schur complement, as in bundle adjustment). Between
steps, each scale moves to where the evidence is largest (MacKay, 1992). For a lone one that is

    variance = sum of squares / degrees of freedom that the data determine.

Whatever the data do not need shrinks away, and costs no accuracy.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from psom.arrays import Floats, Integers
from psom.rig.geometry.poses import Pose
from psom.rig.solver.blocks import (
    NONE,
    Block,
    Gaussian,
    Linearisation,
    Noises,
    Scale,
    Term,
    Values,
    columns_of,
    stepped,
)
from psom.rig.solver.factors import covariance_factor

MOST_STEPS = 60

_HALVINGS = 10
_SETTLED = 0.05  # of the cost, which counts in units of the noise
_LARGEST_RESCALING = 1.0  # of a log, in one step
_PACES = 0.5, 5.0
_FEWEST_FREEDOM = 3.0  # Student's t has no variance at 2 degrees of freedom.
_HELD = 1e-12  # the standard deviation that stands for a fixed element
_JITTER = 1e-13  # of the normal matrix's diagonal, against rounding
_HOPELESS = 30.0  # more cost than the best fit's, even after the next step
_LONGEST_TURN = 0.35  # rad


@dataclass(frozen=True, eq=False)
class _Piece:
    """Some rows of each group of a part, with their Jacobian in these shared columns."""

    rows: Any
    jacobian: Floats
    columns: Integers
    noise: str

    @cached_property
    def gram(self) -> Floats:
        groups, rows, columns = self.jacobian.shape
        flat = self.jacobian.reshape(groups * rows, columns)
        return flat.T @ flat


class _Local(NamedTuple):
    """A local block's rows with the shared blocks held, and how they follow those."""

    factor: Floats  # (rows, size, size), of the covariance
    step: Floats  # (rows, size)
    follows: Floats  # (rows, size, shared): a shared step takes this much off `step`


@dataclass(frozen=True, eq=False)
class Posterior:
    """The problem linearised at its blocks' values. After `solve`, those are the likeliest.

    Values that terms need but that are no blocks are `held`.
    """

    blocks: Mapping[str, Block]
    terms: Sequence[Term]
    scales: Mapping[str, Scale]
    held: Values

    @cached_property
    def values(self) -> Values:
        return {**self.held, **{name: block.value for name, block in self.blocks.items()}}

    @cached_property
    def noises(self) -> Noises:
        """The value of every scale."""
        return {name: scale.value for name, scale in self.scales.items()}

    @cached_property
    def parts(self) -> list[Linearisation]:
        return [term.linearise(self.values, self.noises, self.blocks) for term in self.terms]

    @cached_property
    def columns(self) -> dict[str, slice]:
        """Of each shared block, in `factor`."""
        return columns_of({name: b.shape for name, b in self.blocks.items() if not b.local})

    @cached_property
    def prior_sd(self) -> dict[str, Floats]:
        result = {}
        for name, block in self.blocks.items():
            sd = block.sd
            for scale, power in block.powers.items():
                sd = sd * self.noises[scale] ** power
            result[name] = np.broadcast_to(np.maximum(sd, _HELD), block.shape)
        return result

    @property
    def factor(self) -> Floats:
        """F, where F F' is the covariance of the shared blocks."""
        return self._system[0]

    @property
    def locals(self) -> Mapping[str, _Local]:
        return self._system[2]

    def belief(self, names: Sequence[str] | None = None) -> Gaussian:
        """About shared blocks, by default all."""
        whole = Gaussian({n: self.values[n] for n in self.columns}, self._covariance)
        return whole if names is None else whole.marginal(names)

    @cached_property
    def surprise(self) -> float:
        """-2 log of the evidence by Laplace's method, up to a constant. Less is better."""
        factors = [self.factor, *(local.factor for local in self.locals.values())]
        volume = sum(np.log(np.abs(np.diagonal(each, 0, -2, -1))).sum() for each in factors)
        widths = sum(np.log(sd).sum() for sd in self.prior_sd.values())
        for part in self.parts:
            if part.counts is not None:
                widths += part.counts @ np.log([self.noises[name] for name in part.noises])
        unusual = sum((np.log(s.value / s.usual) / s.log_sd) ** 2 for s in self.scales.values())
        return float(self._cost(self.values, self.parts) + 2 * (widths - volume) + unusual)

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

    def _pieces(self, part: Linearisation) -> list[_Piece]:
        """Its rows in pieces that each have one noise, and the same shared blocks."""
        known = vars(self).setdefault("_known_pieces", {})
        if id(part) not in known:
            count = part.residuals.shape[1]
            whole = np.full(count, part.sparse is None)
            whole[part.sparse[0] if part.sparse else []] = True
            kinds = list(zip(whole.tolist(), part.noises or [""] * count, strict=True))
            pieces = []
            for kind in dict.fromkeys(kinds):
                rows: Any = [row for row, own in enumerate(kinds) if own == kind]
                rows = slice(None) if len(rows) == count else np.array(rows)
                names = part.jacobians if kind[0] or not part.sparse else part.sparse[1]
                pieces.append(_Piece(rows, *self._joined(part, rows, names), kind[1]))
            known[id(part)] = part, pieces
        return known[id(part)][1]

    def _joined(
        self, part: Linearisation, rows: Any, names: Collection[str]
    ) -> tuple[Floats, Integers]:
        shape = part.residuals[:, rows].shape
        pieces, columns = [np.empty((*shape, 0))], [np.empty(0, dtype=np.int64)]
        for name in (name for name in part.jacobians if name in self.columns and name in names):
            jacobian = part.jacobians[name][:, rows]
            if name in part.block_rows:
                chosen = np.eye(self.blocks[name].shape[0])[part.block_rows[name]]
                jacobian = chosen[:, None, :, None] * jacobian[:, :, None]
            pieces.append(jacobian.reshape(*shape, -1))
            columns.append(np.arange(self.columns[name].start, self.columns[name].stop))
        return np.concatenate(pieces, axis=-1), np.concatenate(columns)

    def spread(self, part: Linearisation, following: bool = True) -> Floats:
        """(groups, rows, shared): times its transpose, the covariance of a part's prediction.

        With `following`, local blocks follow the shared ones. Their own uncertainty is left out.
        """
        spread = np.empty((*part.residuals.shape, len(self.factor)))
        for piece in self._pieces(part):
            spread[:, piece.rows] = np.tensordot(piece.jacobian, self.factor[piece.columns], 1)
        for name in self.locals.keys() & part.jacobians.keys() if following else ():
            follows = self._local_spreads[name][part.block_rows.get(name, slice(None))]
            spread -= part.jacobians[name] @ follows
        return spread

    @cached_property
    def _local_spreads(self) -> dict[str, Floats]:
        return {n: np.tensordot(each.follows, self.factor, 1) for n, each in self.locals.items()}

    @cached_property
    def _covariance(self) -> Floats:
        return self.factor @ self.factor.T

    @cached_property
    def _local_covariances(self) -> dict[str, tuple[Floats, Floats]]:
        """Of each local row, and minus that between it and the shared blocks."""
        crosses = {
            n: np.tensordot(each.follows, self._covariance, 1) for n, each in self.locals.items()
        }
        return {
            name: (each.factor @ each.factor.mT + crosses[name] @ each.follows.mT, crosses[name])
            for name, each in self.locals.items()
        }

    def _offsets(self, name: str, value: Any) -> Floats:
        """From the prior's mean, in its standard deviations. A pose's prior goes along with it."""
        sd = self.prior_sd[name]
        return np.zeros(sd.shape) if isinstance(value, Pose) else value / sd

    def _cost(self, values: Values, parts: Sequence[Linearisation]) -> float:
        priors = sum(np.sum(self._offsets(name, values[name]) ** 2) for name in self.blocks)
        return float(priors + sum(part.costs.sum() for part in parts))

    @cached_property
    def _system(self) -> tuple[Floats, Floats, dict[str, _Local]]:
        """The shared blocks' covariance factor and step, and the local blocks."""
        size = max((column.stop for column in self.columns.values()), default=0)
        precision, gradient, sums = np.zeros(size), np.zeros(size), {}
        for name, block in self.blocks.items():
            sd = self.prior_sd[name]
            pull = -self._offsets(name, block.value) / sd
            if block.local:
                own = sd[..., None] ** -2 * np.eye(sd.shape[1])
                sums[name] = [own, pull[..., None], np.zeros((*sd.shape, size))]
            else:
                precision[self.columns[name]] = sd.ravel() ** -2
                gradient[self.columns[name]] = pull.ravel()
        normal = np.diag(precision)
        for part in self.parts:
            for piece in self._pieces(part):
                rows, jacobian, columns = piece.rows, piece.jacobian, piece.columns
                residuals = part.residuals[:, rows]
                normal[np.ix_(columns, columns)] += piece.gram
                gradient[columns] += residuals.ravel() @ jacobian.reshape(residuals.size, -1)
                for name in sums.keys() & part.jacobians.keys():
                    mine, (own, pull, coupling) = part.jacobians[name][:, rows], sums[name]
                    used = part.block_rows.get(name)
                    own += _by_row(mine.mT @ mine, used, len(own))
                    pull += _by_row(mine.mT @ residuals[..., None], used, len(own))
                    coupling[..., columns] += _by_row(mine.mT @ jacobian, used, len(own))
        local, diagonal = {}, np.diag(normal).copy()
        for name, (own, pull, coupling) in sums.items():
            # The Schur complement magnifies this block's rounding, so it needs jitter of its own.
            factor = covariance_factor(own + _JITTER * own * np.eye(own.shape[-1]))
            whitened, pull = factor.mT @ coupling, factor.mT @ pull
            flat = whitened.reshape(pull.size, size)
            normal -= flat.T @ flat
            gradient -= pull.ravel() @ flat
            local[name] = _Local(factor, (factor @ pull)[..., 0], factor @ whitened)
        normal[np.diag_indices(size)] += size * _JITTER * diagonal
        factor = covariance_factor(normal)
        return factor, factor @ (gradient @ factor), local

    @cached_property
    def _steps(self) -> dict[str, Floats]:
        _, step, local = self._system
        shared = {n: step[at].reshape(self.blocks[n].shape) for n, at in self.columns.items()}
        return shared | {name: each.step - each.follows @ step for name, each in local.items()}

    @cached_property
    def _noise_sums(self) -> dict[str, Floats]:
        """Per noise, the squares after a full step, their degrees of freedom, and those now."""
        sums: dict[str, Floats] = {}
        for part in self.parts:
            if part.counts is None:
                continue
            for piece in self._pieces(part):
                rows, jacobian, columns = piece.rows, piece.jacobian, piece.columns
                leverage = np.vdot(self._covariance[np.ix_(columns, columns)], piece.gram)
                now = part.residuals[:, rows]
                left = now - jacobian @ self._system[1][columns]
                for name in self.locals.keys() & part.jacobians.keys():
                    used = part.block_rows.get(name, slice(None))
                    mine = part.jacobians[name][:, rows]
                    own, cross = self._local_covariances[name]
                    both = mine @ own[used] - 2 * jacobian @ cross[..., columns][used].mT
                    leverage += np.vdot(both, mine)
                    left -= (mine @ self._steps[name][used][..., None])[..., 0]
                totals = np.vdot(left, left), part.counts[rows].sum() - leverage, np.vdot(now, now)
                sums[piece.noise] = sums.get(piece.noise, 0) + np.array(totals)
        return sums

    def _rescaled(self, share: float) -> tuple[dict[str, Scale], float]:
        """The scales after so much of the step, and about how much evidence that gains."""
        names = [name for name, scale in self.scales.items() if scale.low < scale.high]
        if not names:
            return dict(self.scales), 0.0
        noises = [name for name in names if name in self._noise_sums]
        powers = [np.eye(len(names))[[names.index(name) for name in noises]]]
        sums = [np.reshape([self._noise_sums[name] for name in noises], (-1, 3))]
        for row, name in zip(sums[0], noises, strict=True):  # A part of a step gains less.
            row[0] += (1 - share) ** 2 * (self._noise_sums[name][2] - row[0])
        sums[0] = sums[0][:, :2]
        variances = np.sum(self.factor**2, axis=1)
        for name, block in self.blocks.items():
            if not block.powers.keys() & names:
                continue
            if block.local:
                left = np.diagonal(self._local_covariances[name][0], 0, 1, 2)
            else:
                left = variances[self.columns[name]].reshape(block.shape)
            sd, size = self.prior_sd[name], len(block.sd)
            offsets = (block.value + share * self._steps[name]) / sd
            pairs = np.stack([offsets**2, 1 - left / sd**2], axis=-1).reshape(-1, size, 2)
            sums.append(pairs.sum(axis=0))
            powers.append(np.zeros((size, len(names))))
            for scale in block.powers.keys() & names:
                powers[-1][:, names.index(scale)] = block.powers[scale]
        scales = _pooled([self.scales[name] for name in names])
        changed, gain = _likeliest_scales(scales, np.vstack(powers), *np.vstack(sums).T)
        return {**self.scales, **dict(zip(names, changed, strict=True))}, gain

    def improved(self) -> tuple["Posterior", float]:
        """After one step, shortened until it helps, and with new scales; and the gain in cost."""
        before = self._cost(self.values, self.parts)
        for share in 0.5 ** np.arange(_HALVINGS):
            moved = {n: stepped(self.values[n], share * step) for n, step in self._steps.items()}
            values = {**self.held, **moved}
            after = self._cost(values, [t.linearise(values, self.noises, ()) for t in self.terms])
            if after <= before + _SETTLED / 10:
                break
        else:
            moved, after, share = dict(self.values), before, 0.0
        blocks = {name: block._replace(value=moved[name]) for name, block in self.blocks.items()}
        scales, gain = self._rescaled(share)
        return Posterior(blocks, self.terms, scales, self.held), before - after + gain


def solve(
    blocks: Mapping[str, Block],
    terms: Sequence[Term],
    scales: Mapping[str, Scale] = NONE,
    held: Values = NONE,
    most_steps: int = MOST_STEPS,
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
        factors: (fits, size, size), of the covariance of a step.
        log_volumes: the log determinant of each factor, for the evidence.
    """

    value: Any
    costs: Floats
    factors: Floats
    log_volumes: Floats
    parts: list[Linearisation]


def solve_each(
    name: str,
    starts: Any,
    terms: Sequence[Term],
    racing: bool = True,
    most_steps: int = 30,
    settled: float = 0.01,
) -> Alternatives:
    """Fit each row of one block by itself. The terms have a group for each, and fixed noises.

    With `racing`, only the best fits matter, so hopeless ones are not waited for.
    """
    value, reach, last_costs = starts, np.ones(len(starts)), np.full(len(starts), np.inf)
    for steps_left in range(most_steps, -1, -1):
        parts = [term.linearise({name: value}, NONE, (name,)) for term in terms]
        jacobian = np.concatenate([part.jacobians[name] for part in parts], axis=1)
        residuals = np.concatenate([part.residuals for part in parts], axis=1)
        normal, gradient = jacobian.mT @ jacobian, jacobian.mT @ residuals[..., None]
        normal += (10 * _JITTER * normal + _HELD**2) * np.eye(normal.shape[-1])
        steps = np.linalg.solve(normal, gradient)
        costs = np.add.reduce([part.costs for part in parts])
        gains = (steps * gradient).sum(axis=(1, 2))
        # A fit that keeps overshooting, as near a fold, takes ever shorter steps.
        reach = np.where(costs > last_costs, reach / 2, np.minimum(1.5 * reach, 1))
        done = gains * reach < settled
        if not steps_left or (done | racing & (costs - gains > np.min(costs) + _HOPELESS)).all():
            break
        steps, last_costs = steps[..., 0] * reach[:, None], costs
        if isinstance(value, Pose):
            distance_mm = np.linalg.norm(value.translation_mm, axis=1, keepdims=True)
            turn = np.maximum(np.abs(steps[:, :3]), np.abs(steps[:, 3:]) / distance_mm).max(axis=1)
            steps /= np.maximum(turn / _LONGEST_TURN, 1)[:, None]
        value = stepped(value, steps)
    factors = covariance_factor(normal)
    log_volumes = np.log(np.diagonal(factors, 0, 1, 2)).sum(axis=1)
    return Alternatives(value, costs, factors, log_volumes, parts)


def _by_row(groups: Floats, rows: Integers | None, count: int) -> Floats:
    """The sum of the groups (groups, ...) that use each row of a block."""
    return groups if rows is None else np.tensordot(np.eye(count)[rows].T, groups, 1)


def _pooled(scales: list[Scale]) -> list[Scale]:
    logs: dict[str, list[float]] = {}
    for scale in scales:
        logs.setdefault(scale.pool, []).append(np.log(scale.value))
    return [s._replace(usual=np.exp(np.mean(logs[s.pool]))) if s.pool else s for s in scales]


def _likeliest_scales(
    scales: list[Scale], powers: Floats, squares: Floats, freedom: Floats
) -> tuple[list[Scale], float]:
    """Newton's method on sum(2 freedom x + squares exp(-2 x)), with x = powers @ log changes."""
    value, usual, log_sd, low, high = np.array([scale[:5] for scale in scales]).T
    offsets, freedom, change = np.log(value / usual), np.maximum(freedom, 0), np.zeros(len(scales))
    # A pool of one has nothing to lean on, and its prior would only slow it down.
    pools = [scale.pool for scale in scales]
    weights = [(not pool or pools.count(pool) > 1) + 1e-6 for pool in pools] / log_sd**2
    pulls = []
    for _ in range(3):
        scaled = squares * np.exp(-2 * powers @ change)
        pulls.append((scaled - freedom) @ powers - weights * (offsets + change))
        curvature = powers.T * (scaled + np.maximum(scaled, freedom)) @ powers + np.diag(weights)
        change += np.linalg.solve(curvature, pulls[-1])
        change = np.clip(change, -_LARGEST_RESCALING, _LARGEST_RESCALING)
    # The fixed point creeps where the evidence is flat, and swings where a prior rules it.
    pace = np.array([scale.pace for scale in scales])
    pace = np.clip(np.where(pace * change < 0, 0.4, 1.5) * np.abs(pace), *_PACES) + (pace == 0) / 2
    change = np.clip(pace * change, -_LARGEST_RESCALING, _LARGEST_RESCALING)
    changed = np.clip(value * np.exp(change), low, high)
    gain = float(np.abs(pulls[0] * np.log(changed / value)).sum())
    pairs = zip(scales, changed.tolist(), np.copysign(pace, change).tolist(), strict=True)
    return [scale._replace(value=new, pace=signed) for scale, new, signed in pairs], gain
