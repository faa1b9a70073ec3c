"""What every learner provides, so that choosing points and judging results is written once."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from psom.arrays import Flags, Floats
from psom.core.psom import PSOM
from psom.rig.camera import Camera
from psom.rig.learners.area import Area
from psom.rig.learners.sites import Sites

# The ways in which a camera can change: the aim (px, twice), height (mm), twist (deg), then place.
AIM, HEIGHT, TWIST, PLACE = slice(0, 2), slice(2, 3), slice(3, 4), slice(4, None)
RIGID = 1e-6  # the standard deviation of a change that is ruled out
SELF_SUFFICIENT = 4  # observations that fix a camera without any constraint, and check it
VERIFIED = 0.25  # of a careless aim: what may remain unknown of it

_WORTH_A_BREACH = 4.0
_RIVAL_SHARE = 0.02
_RIVAL_SIGMAS = 4.0
_OUTSIDE_SIGMAS = 2.0
_MISFIT_SIGMAS = 3.3


class Lattices(NamedTuple):
    """The kinds of PSOM that `meta` uses: "skill" for the T-PSOM, "meta" for the Meta-PSOMs.

    The nodes are always where the recording has them. "chebyshev" says that they lie inside the
    working range as Chebyshev nodes do. A window of 2 or more makes a Local PSOM.
    """

    skill_spacing: str = "even"
    skill_window: int = 0
    meta_spacing: str = "even"
    meta_window: int = 0


class Estimate(NamedTuple):
    """One camera after adapting. A spread (sites, size, k) times its transpose is a covariance.

    Attributes:
        weights: its variable of the T-PSOM.
        spread: of its predicted pixels.
        loose: the same if no constraint is taken on trust.
        misses: (observations, size), in units of the noise.
        spare: how many of the observed numbers were left over to check the fit.
        verified: whether the observations would have shown an error of aim.
        ambiguous: whether a clearly different place fits about as well.
        outside_mm: how far it stands outside the trained area, if that is beyond doubt.
        gave_way: the constraint that the observations overruled, if any.
        needs_no_area: whether it is sound outside the trained area too.
    """

    weights: Floats
    spread: Floats
    loose: Floats
    misses: Floats
    spare: float
    verified: bool
    ambiguous: bool
    outside_mm: float
    gave_way: str
    camera: Camera | None = None
    needs_no_area: bool = False

    @property
    def misfit(self) -> bool:
        return is_misfit(self.misses, self.spare)


class Outlook(NamedTuple):
    """One camera at typical places, linearised in the changes AIM, HEIGHT, TWIST and PLACE.

    Attributes:
        per_mm: (places, probes, size, ndim), the pixels' slopes along the workspace.
        per_change: (places, sites, size, changes).
        freedom: how many of the changes are those of PLACE. Any further ones are the learner's own.
        kept, loose: (changes,) standard deviations, as in training and after a careless move.
    """

    per_mm: Floats
    per_change: Floats
    freedom: int
    kept: Floats
    loose: Floats


class Eye(Protocol):
    """What a learner knows of one camera.

    Attributes:
        noise: (size,) the standard deviation of a detection.
        model_error: (size,) that of the predicted pixels, if the camera's place were known.
    """

    @property
    def noise(self) -> Floats: ...
    @property
    def model_error(self) -> Floats: ...


class Adapter(Protocol):
    """What it takes to adapt. `base` is the T-PSOM whose cameras get replaced."""

    @property
    def base(self) -> PSOM: ...
    @property
    def sites(self) -> Sites: ...
    @property
    def eyes(self) -> Mapping[str, Eye]: ...

    def estimate(self, name: str, position_mm: Floats, pixels: Floats) -> Estimate:
        """The camera that saw these positions at these pixels. Only a depth may be NaN."""


class Learner(Adapter, Protocol):
    """An adapter that was learned from several set-ups."""

    def area(self, name: str) -> Area: ...

    def between_nodes_px(self, name: str) -> float:
        """The interpolation error, which held-out rows cannot show: they lie on the nodes."""

    def outlook(self, name: str) -> Outlook: ...

    def landmark(self, name: str) -> tuple[Floats, Floats, Floats]:
        """The point whose image moved least, its pixel, and the scatter of (aim, height, twist)."""

    def state(self) -> dict[str, Any]: ...


def is_misfit(misses: Floats, spare: float) -> bool:
    """Whether misses, in units of the noise, are too large for so many degrees of freedom."""
    return bool(np.sum(misses**2) > (np.sqrt(1.5 * max(spare, 0.5)) + _MISFIT_SIGMAS) ** 2)


def ranked(costs: Floats, penalties: Floats, kept: Flags) -> Floats:
    """The costs of fits plus their penalties; infinite for a needless breach of the constraints.

    What the observations cannot test stays assumed, so more of them never bring more doubt.
    """
    return np.where(kept | (costs < costs[kept].min() - _WORTH_A_BREACH), costs + penalties, np.inf)


def shares_of(costs: Floats) -> Floats:
    """Probabilities from costs, which are -2 log of them up to a constant."""
    odds = np.exp((costs.min() - costs) / 2)
    return odds / odds.sum()


def mixed(shares: Floats, values: Floats, spreads: Floats, noise: Floats) -> tuple[Floats, bool]:
    """The spread about the likeliest of several fits, and whether one of them is a rival.

    Fits have values (fits, sites, size) and spreads (fits, sites, size, k). Their errors are
    averaged, not their squares, because the aim is to predict a mean error.
    """
    best = shares.argmax()
    offsets = (values - values[best])[..., None]
    spreads = np.concatenate([spreads, offsets], axis=-1)
    variances = np.mean((spreads / noise[:, None]) ** 2, axis=(1, 2))
    sizes = np.sqrt(1 + variances.sum(axis=1))
    own = np.sqrt(1 + variances[:, :-1].sum(axis=1))
    rivals = np.sqrt(variances[:, -1]) > _RIVAL_SIGMAS * np.maximum(own, own[best])
    spreads *= np.sqrt(shares * (shares @ sizes) / sizes)[:, None, None, None]
    return np.concatenate(spreads, axis=-1), bool(shares[rivals].sum() > _RIVAL_SHARE)


def outside_mm(area: Area, place: Floats, place_sd_mm: Floats) -> float:
    """How far a place lies outside the area, or 0 if the margin and its uncertainty explain it."""
    beyond_mm = area.beyond_mm(place)
    certain = (beyond_mm > area.margin_mm + _OUTSIDE_SIGMAS * place_sd_mm).any()
    return float(np.linalg.norm(beyond_mm)) if certain else 0.0


def outside_cost(area: Area, places: Floats) -> Floats:
    """-2 log of the prior of places (..., k): flat over the area, with a long tail outside."""
    beyond = np.sum(area.beyond_mm(places) ** 2, axis=-1) / (area.margin_mm / 2) ** 2
    return 6 * np.log1p(beyond / 2)
