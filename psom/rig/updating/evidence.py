"""Looks as a linear Gaussian problem, in which any explanation of them can be weighed.

All that the model has learned is the prior. An explanation says which of `model.changes` each
thing has made, and so how much wider that prior is.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.rig.geometry.poses import Pose
from psom.rig.model.changes import STILL, Change, likeliest_changes
from psom.rig.model.measurement import POSE_ERROR
from psom.rig.solver.blocks import Gaussian, Values
from psom.rig.solver.factors import plus_diagonal, whitening, without_own_errors
from psom.rig.solver.hypotheses import linear_fits, log_volumes
from psom.rig.solver.robust import chance_limit
from psom.rig.updating.looks import Looks

# Up to this turn a linearised pose will do: it errs by 0.04 mm at a lever of 200 mm.
LINEAR_RAD = 0.02
FREE_SD = np.repeat([0.3, 300.0], 3)  # about the best fit; as good as no prior, without rounding


class Bump(NamedTuple):
    """A move of one camera just before one of the frames."""

    camera: str
    first: int


class Updated(NamedTuple):
    """A belief after the looks, and the squared residuals that it leaves."""

    belief: Gaussian
    squares: float
    freedom: float

    @property
    def misfit(self) -> bool:
        return not self.squares <= chance_limit(self.freedom)


@dataclass(frozen=True, eq=False)
class Evidence:
    """Looks linearised at some `values`, which differ from the model's in poses and lags alone.

    Attributes:
        rows: (rows, k) of [Jacobian along the belief, more columns, residual], in units of the
            noise and with each pose's own error counted in. The further columns are those of a
            light's offset from its positions, and then six for each of `bumps` and `unreached`.
        count: how many values were read.
        unreached: the frames whose recorded pose the arm may not have reached.
    """

    looks: Looks
    values: Values
    rows: Floats
    count: float
    bumps: Sequence[Bump] = ()
    unreached: Sequence[int] = ()

    @classmethod
    def of(
        cls, looks: Looks, values: Values, bumps: Sequence[Bump] = (), unreached: Sequence[int] = ()
    ) -> "Evidence":
        model, frames = looks.model, len(looks.frames)
        columns = model.belief.columns
        size = len(model.belief.covariance)
        free = {*values, POSE_ERROR}
        parts = [
            (name, part)
            for name, term in looks.terms.items()
            for part in term.linearise(values, model.noises, free).parts
        ]
        height, first = sum(part.residuals.shape[1] for _, part in parts), 0
        rows = np.zeros((frames, height, size + 3 + 6 * (len(bumps) + len(unreached)) + 1))
        own = np.zeros((frames, height, len(model.pose_error_sd)))
        for name, (residuals, jacobians, *_) in parts:
            span = slice(first, first := first + residuals.shape[1])
            rows[:, span, -1] = residuals
            for block, jacobian in jacobians.items():
                if block == POSE_ERROR:
                    own[:, span] = jacobian
                else:
                    rows[:, span, columns[block]] = jacobian
            for index, (camera, later) in enumerate(bumps):
                if camera == name and (pose := looks.pose_of(name)) in jacobians:
                    at = size + 3 + 6 * index
                    rows[later:, span, at : at + 6] = jacobians[pose][later:]
        for index, frame in enumerate(unreached, len(bumps)):
            rows[frame, :, size + 3 + 6 * index :][:, :6] = own[frame, :, :6]
        if not model.is_oriented:
            widening = looks.terms[looks.names[0]].own_basis
            rows[..., size : size + 3] = (
                own[..., 3:6]
                if widening is None
                else own[..., 3:6] / widening[:, None, [3, 4, 5], [3, 4, 5]]
            )
        rows = without_own_errors(rows, own * model.pose_error_sd)
        rows = rows.reshape(-1, rows.shape[-1])
        if len(rows) > rows.shape[1]:
            rows = np.asarray(np.linalg.qr(rows, mode="r"))
        return cls(looks, values, rows, sum(part.measured for _, part in parts), bumps, unreached)

    def at(self, values: Values) -> "Evidence":
        """Linearised again, with these values in place of its own."""
        return Evidence.of(self.looks, {**self.values, **values}, self.bumps, self.unreached)

    def columns_of(self, mishap: Bump | int) -> slice:
        """Of one of `bumps` or `unreached`."""
        index = [*self.bumps, *self.unreached].index(mishap)
        first = len(self.looks.model.belief.covariance) + 3 + 6 * index
        return slice(first, first + 6)

    def allowing(self, frame: int, miss: Change) -> "Evidence":
        """With the arm's miss at one of the `unreached` frames counted as noise."""
        spread = self.rows[:, self.columns_of(frame)] * miss.sd
        return replace(self, rows=without_own_errors(self.rows[None], spread[None])[0])

    @cached_property
    def whitened(self) -> Floats:
        """The rows again, with the model's own uncertainty counted as noise too."""
        return self._whitening @ self.rows

    @property
    def log_determinant(self) -> float:
        """What that whitening takes out of a cost. It differs between linearisations."""
        return -2 * float(log_volumes(self._whitening))

    @cached_property
    def _whitening(self) -> Floats:
        covariance = self.looks.model.belief.covariance
        jacobian = self.rows[:, : len(covariance)]
        return whitening(plus_diagonal(jacobian @ covariance @ jacobian.T, 1.0))

    def along(self, block: str) -> Floats:
        return self.whitened[:, self.looks.model.belief.columns[block]]

    def drift_gain(self, name: str) -> Floats:
        """How far whitened residuals step a camera, within the drift that the model allows it."""
        drift = self.looks.model.remeasured.get(name, np.zeros((6, 6)))
        return drift @ self.along(self.looks.pose_of(name)).T

    def offset(self, block: str) -> Floats:
        """The step from the value here to the model's."""
        return self.looks.model.values[block].twist_from(self.values[block])

    def camera_changes(self, known: Mapping[str, Change], odds: float = 1.0) -> dict[str, Change]:
        """The likeliest change of each camera by its own views, if the target is where it was.

        Any must be likelier than none by these `odds`. Some may be `known` already.
        """
        looks = self.looks
        blocks = [looks.pose_of(name) for name in looks.names]
        design = np.concatenate([self.along(block) * FREE_SD for block in blocks], axis=1)
        steps, factor, *_ = linear_fits(design, self.whitened[:, -1])
        factor = factor.reshape(len(blocks), 6, -1) * FREE_SD[:, None]
        was, now = (
            Pose.stack([at[block] for block in blocks]) for at in (looks.model.values, self.values)
        )
        twists = now.stepped(steps.reshape(-1, 6) * FREE_SD).twist_from(was)
        changes = likeliest_changes(was, twists, factor @ factor.mT, odds)
        return {name: known.get(name, own) for name, own in zip(looks.names, changes, strict=True)}

    def updated(self, widened: Mapping[str, Floats | None]) -> Updated:
        """Kalman's update. `widened` gives the covariance of each changed block's step.

        None is for a pose that may be anywhere.
        """
        model, belief = self.looks.model, self.looks.model.belief
        anywhere = {
            name: (self.values[name], FREE_SD) for name, step in widened.items() if step is None
        }
        prior = belief.forgetting(anywhere)
        for name, step in widened.items():
            if step is not None:
                prior.covariance[prior.columns[name], prior.columns[name]] += step
        # A camera that did not move stays exactly as it was, and so must all that it shares.
        moved = [sensor.names for sensor in model.sensors.values() if sensor.names.pose in widened]
        free = {*widened, *self.looks.lags, *(names.optics for names in moved)} & prior.means.keys()
        free = set(prior.means) if len(moved) == len(model.sensors) else free
        # A camera that saw only one plane has a vague rotation, which trades against its principal
        # point along a curve. A linear step would leave that curve, so its intrinsics are held.
        for names in moved:
            own = belief.columns[names.pose]
            if belief.covariance[own, own][:3, :3].trace() > LINEAR_RAD**2:
                free.discard(names.optics)
        size = len(belief.covariance)
        belief, squares = prior.updated(self.rows[:, :size], self.rows[:, -1], free, self.values)
        return Updated(belief, squares, self.count - 6 * len(anywhere))


def moved_cameras(changes: Mapping[str, Change]) -> list[str]:
    return [name for name, change in changes.items() if change is not STILL]
