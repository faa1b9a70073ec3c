"""What a least-squares problem is made of: named unknowns, terms, and scales that the data set."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

import numpy as np

from psom.arrays import Floats, Integers
from psom.rig.geometry.poses import Pose
from psom.rig.solver.factors import plus_diagonal, whitening

Values = Mapping[str, Any]  # by block name: an array, or a Pose
Noises = Mapping[str, float]

NONE: Mapping[str, Any] = MappingProxyType({})
# A pose has no prior. This only keeps a direction that nothing shows where it started.
POSE_SD = np.repeat([3.0, 1e4], 3)
HELD_SD = 1e-12  # stands for a fixed element


class Block(NamedTuple):
    """A named unknown, (size,) or (rows, size), whose prior is a Gaussian about zero.

    Attributes:
        sd: (size,), the prior's standard deviation before scaling. Zero holds an element fixed.
        powers: per scale, the power (size,) to which it multiplies `sd`.
        local: whether its rows are many and no term joins two, so that each can be eliminated.
    """

    value: Any
    sd: Floats = POSE_SD
    powers: Mapping[str, Any] = NONE
    local: bool = False

    @classmethod
    def zero(cls, sd: Floats, powers: Mapping[str, Any] = NONE) -> "Block":
        return cls(np.zeros(len(sd)), sd, powers)

    @property
    def shape(self) -> tuple[int, ...]:
        if isinstance(self.value, Pose):
            return (*self.value.translation_mm.shape[:-1], 6)
        return self.value.shape


class Scale(NamedTuple):
    """A noise, or a factor on priors, that the evidence decides. Its own prior is log-normal.

    Attributes:
        usual, log_sd: that prior's median and width.
        pool: scales that share this name take their common mean for `usual`.
        pace: how much the solver lengthened its last change, with that change's sign.
    """

    value: float
    usual: float
    log_sd: float
    low: float = 0.0
    high: float = np.inf
    pool: str = ""
    pace: float = 0.0

    @classmethod
    def fixed(cls, value: float) -> "Scale":
        return cls(value, value, 1.0, value, value)


class Unknowns(NamedTuple):
    """Blocks, with the scales that size their priors."""

    blocks: Mapping[str, Block] = NONE
    scales: Mapping[str, Scale] = NONE

    def __or__(self, more: "Unknowns") -> "Unknowns":
        return Unknowns({**self.blocks, **more.blocks}, {**self.scales, **more.scales})

    @property
    def values(self) -> Values:
        return {name: block.value for name, block in self.blocks.items()}


class Rows(NamedTuple):
    """Rows of a term that share a noise and their blocks, in groups and in units of that noise.

    Attributes:
        residuals: (groups, rows), measured minus predicted.
        jacobians: per free block, (groups, rows, size), of the prediction.
        noise: the name of the scale that they were divided by; empty for a prior.
        measured: how many measured values they stand for, over all groups.
        block_rows: for a block with rows, the one that each group uses; by default its own number.
    """

    residuals: Floats
    jacobians: Mapping[str, Floats]
    noise: str = ""
    measured: float = 0.0
    block_rows: Mapping[str, Integers] = NONE


class Linearisation(NamedTuple):
    """A term at some values. `costs` (groups,) are its sums of squares, or their robust form."""

    costs: Floats
    parts: Sequence[Rows] = ()

    @classmethod
    def of(cls, *parts: Rows) -> "Linearisation":
        costs = [np.vecdot(part.residuals, part.residuals) for part in parts]
        return cls(sum(costs[1:], costs[0]), parts)


class Term(Protocol):
    def linearise(self, values: Values, noises: Noises, free: Collection[str]) -> Linearisation:
        """With Jacobians for the blocks among `free` that it depends on."""


@dataclass(frozen=True, eq=False)
class Gaussian:
    """A joint belief about blocks, such as a fit's posterior.

    `covariance` runs over the blocks in the order of `means`, and over steps for a pose.
    """

    means: Values
    covariance: Floats

    @cached_property
    def columns(self) -> dict[str, slice]:
        return columns_of({name: Block(value).shape for name, value in self.means.items()})

    def marginal(self, names: Collection[str]) -> "Gaussian":
        kept = [name for name in self.means if name in names]
        return Gaussian({name: self.means[name] for name in kept}, self.covariance[self._of(kept)])

    def widened(self, names: Iterable[str], covariance: Floats) -> "Gaussian":
        """With an independent step of these blocks, whose covariance runs in their order."""
        result = Gaussian(self.means, self.covariance.copy())
        result.covariance[self._of(names)] += covariance
        return result

    def _of(self, names: Iterable[str]) -> tuple[Integers, ...]:
        """The index of these blocks' part of the covariance."""
        every = np.arange(len(self.covariance))
        index = np.concatenate([every[:0], *(every[self.columns[name]] for name in names)])
        return np.ix_(index, index)

    def forgetting(self, blocks: Mapping[str, tuple[Any, Floats]]) -> "Gaussian":
        """With a new mean and independent standard deviations for these blocks, new ones too."""
        means = {**self.means, **{name: mean for name, (mean, _) in blocks.items()}}
        added = sum(len(sd) for name, (_, sd) in blocks.items() if name not in self.means)
        result = Gaussian(
            means, np.pad(self.covariance, (0, added)) if added else self.covariance.copy()
        )
        for name, (_, sd) in blocks.items():
            own = result.columns[name]
            result.covariance[own] = result.covariance[:, own] = 0
            result.covariance[own, own] = np.diag(sd**2)
        return result

    def _offsets(self, at: Values) -> Floats:
        offsets = np.zeros(len(self.covariance))
        for name, mean in self.means.items():
            if at.get(name, mean) is not mean:
                offsets[self.columns[name]] = difference(mean, at[name])
        return offsets

    def updated(
        self, jacobian: Floats, residuals: Floats, free: Collection[str], at: Values = NONE
    ) -> tuple["Gaussian", float]:
        """Kalman's update by rows of unit noise, and the innovation's sum of squares.

        The `free` blocks are fitted as if the others were exact, so that they make up for those
        blocks' errors. The covariance and the innovation still count those errors. The rows are
        linearised at the means, or for some blocks `at` other values.
        """
        offsets, is_free = self._offsets(at), np.zeros(len(self.covariance), bool)
        for name in free:
            is_free[self.columns[name]] = True
        residuals, whole = residuals - jacobian @ offsets, jacobian @ self.covariance
        lower = whitening(plus_diagonal(whole @ jacobian.T, 1.0))
        scaled, revealed = lower @ residuals, lower @ whole
        if is_free.all():
            steps, covariance = offsets + scaled @ revealed, self.covariance - revealed.T @ revealed
        else:
            index, steps, covariance = np.flatnonzero(is_free), offsets, self.covariance.copy()
            shared = jacobian[:, index] @ self.covariance[index[:, None], index]
            gain = np.linalg.solve(plus_diagonal(shared @ jacobian[:, index].T, 1.0), shared).T
            steps[index] += gain @ residuals
            # Joseph's form, which holds for any gain.
            left = self.covariance[index] - gain @ whole
            left[:, index] += (gain - left @ jacobian.T) @ gain.T
            covariance[index] = left
            covariance[:, index] = left.T
        means = {
            name: stepped(at.get(name, self.means[name]), steps[self.columns[name]])
            for name in free
        }
        return Gaussian({**self.means, **means}, covariance), float(scaled @ scaled)


def stepped(value: Any, step: Floats) -> Any:
    return value.stepped(step) if isinstance(value, Pose) else value + step


def difference(value: Any, other: Any) -> Floats:
    """The step that takes the other value to the first."""
    return value.twist_from(other) if isinstance(value, Pose) else value - other


def columns_of(shapes: Mapping[str, tuple[int, ...]]) -> dict[str, slice]:
    """Where each block lies when all are flattened and joined."""
    columns, start = {}, 0
    for name, shape in shapes.items():
        columns[name] = slice(start, start := start + math.prod(shape))
    return columns
