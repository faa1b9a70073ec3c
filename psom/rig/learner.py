"""What every learner provides, so that choosing points and judging results is written once."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from psom.arrays import Flags, Floats
from psom.core.psom import PSOM
from psom.rig.geometry.area import Area
from psom.rig.geometry.camera import Camera
from psom.rig.geometry.workspace import Workspace
from psom.rig.model.rig_model import RigModel
from psom.rig.solver.robust import chance_limit

# The ways in which a camera can change: the aim (px, twice), height (mm), twist (deg), then place.
AIM, HEIGHT, TWIST, PLACE = slice(0, 2), slice(2, 3), slice(3, 4), slice(4, None)
RIGID = 1e-6  # the standard deviation of a change that is ruled out
SELF_SUFFICIENT = 4  # observations that fix a camera without any constraint, and check it
VERIFIED = 0.25  # of a careless aim: what may remain unknown of it
# Degrees of freedom that check a fit. With one, a second fault can hide the first.
_CHECKING_FREEDOM = 1.5
_FAULT_SIGMAS = 2.5  # A smaller shift of the pixels does no harm.


class Lattices(NamedTuple):
    """The kinds of PSOM that `meta` uses: "skill" for the T-PSOM, "meta" for the Meta-PSOMs.

    The nodes are always where the recording has them. "chebyshev" says that they lie inside the
    working range as Chebyshev nodes do. A window of 2 or more makes a Local PSOM.
    """

    skill_spacing: str = "even"
    skill_window: int = 0
    meta_spacing: str = "even"
    meta_window: int = 0


class Keep(NamedTuple):
    """What to keep when moving one tripod. NaN marks what the learner cannot know.

    Attributes:
        landmark_mm: the point, in the robot's frame, whose image moved least in training.
        landmark_px: where it appeared.
        tolerance_px, tolerance_mm, tolerance_deg: the error of aim, height and twist that adds
            about a quarter to the error of `locate`.
        scatter: (3,) how much the aim, height and twist varied in training, in the same units.
    """

    landmark_mm: Floats
    landmark_px: Floats
    tolerance_px: float
    tolerance_mm: float
    tolerance_deg: float
    scatter: Floats


class Changes(NamedTuple):
    """A camera's fit as a linear problem in the ways that it can change, in units of the noise.

    Attributes:
        residuals, jacobian: (observations, size) and (observations, size, changes), at the fit.
        fitted: (changes,), measured from a camera that was kept as it should be.
        prior_sd, chances: (hypotheses, changes) and (hypotheses,). The first is that it was kept.
    """

    residuals: Floats
    jacobian: Floats
    fitted: Floats
    prior_sd: Floats
    chances: Floats


class Estimate(NamedTuple):
    """One camera after adapting. A spread (sites, size, k) times its transpose is a covariance.

    Attributes:
        weights: its variable of the T-PSOM.
        spread: of its predicted pixels.
        loose: the same if no constraint is taken on trust.
        leverages: the eigenvalues of the fit's hat matrix, one for each direction that it can take.
        values: how many numbers were observed.
        verified: whether the observations would have shown an error of aim.
        ambiguous: whether a clearly different place fits about as well.
        outside_mm: how far it stands outside the trained area, if that is beyond doubt.
        gave_way: the constraint that the observations overruled, if any.
        needs_no_area: whether it is sound outside the trained area too.
    """

    weights: Floats
    spread: Floats
    loose: Floats
    changes: Changes
    leverages: Floats
    values: int
    verified: bool
    ambiguous: bool
    outside_mm: float
    gave_way: str
    camera: Camera | None = None
    needs_no_area: bool = False

    @property
    def residuals(self) -> Floats:
        return self.changes.residuals

    @property
    def misfit(self) -> bool:
        return bool(np.sum(self.residuals**2) > chance_limit(self.values - self.leverages.sum()))

    @property
    def checked(self) -> bool:
        """Whether the observations could have shown that it is wrong."""
        return self.verified and bool(has_checks(self.values, self.leverages))


class Sensitivities(NamedTuple):
    """One camera at typical places, linearised in the changes AIM, HEIGHT, TWIST and PLACE.

    Attributes:
        per_mm: (places, probes, size, ndim), the pixels' Jacobian along the workspace.
        per_change: (places, sites, size, changes).
        place_ndim: how many of the changes are those of PLACE. Further ones are the learner's own.
        kept, loose: (changes,) standard deviations, as in training and after a careless move.
    """

    per_mm: Floats
    per_change: Floats
    place_ndim: int
    kept: Floats
    loose: Floats


class CameraErrors(Protocol):
    """Standard deviations (size,): of a detection, and of a prediction from a known place."""

    @property
    def noise(self) -> Floats: ...
    @property
    def model_error(self) -> Floats: ...


class Learner(Protocol):
    """What several set-ups have taught. `base` is the T-PSOM whose cameras get replaced.

    So do those of `rig_model`, where the learner has camera models.
    """

    @property
    def base(self) -> PSOM: ...
    @property
    def rig_model(self) -> RigModel | None: ...
    @property
    def workspace(self) -> Workspace: ...
    @property
    def cameras(self) -> Mapping[str, CameraErrors]: ...

    def estimate(self, name: str, position_mm: Floats, pixels: Floats) -> Estimate:
        """The camera that saw these positions at these pixels. Only a depth may be NaN."""

    def area(self, name: str) -> Area: ...

    def between_nodes_px(self, name: str) -> float:
        """The interpolation error, which held-out rows cannot show: they lie on the nodes."""

    def sensitivities(self, name: str) -> Sensitivities: ...

    def landmark(self, name: str) -> tuple[Floats, Floats, Floats]:
        """The point whose image moved least, its pixel, and the scatter of (aim, height, twist)."""

    def with_errors(self, ratio: float) -> "Learner":
        """The same, with as much more model error as makes every residual `ratio` times larger."""


def leverages_of(spread: Floats) -> Floats:
    """From the spread (..., values, k) of a fit's predictions, in units of the noise."""
    return np.linalg.svd(spread, compute_uv=False) ** 2


def has_checks(values: int, leverages: Floats) -> Flags:
    """Whether enough values are left over to show a fault. A narrow prior can hide none."""
    used = leverages / (leverages + _FAULT_SIGMAS**2 * (1 - leverages))
    return values - used.sum(axis=-1) >= _CHECKING_FREEDOM


def total_error(camera: CameraErrors) -> Floats:
    return np.hypot(camera.noise, camera.model_error)


def widened(camera: CameraErrors, model_error: Floats, ratio: float) -> Floats:
    """A model error with the variance added that `with_errors` asks for."""
    return np.sqrt(model_error**2 + (ratio**2 - 1) * total_error(camera) ** 2)
