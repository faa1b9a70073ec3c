"""Which kinds of model describe one set-up, and why the others do not."""

from psom.core.psom import PSOM
from psom.errors import InputError
from psom.rig.calibration import Calibration
from psom.rig.investment import Investment
from psom.rig.recording import JOINTS, POSITION

PLAIN = "plain"

_INSTEAD = {
    "investment": "was fitted to several set-ups, so it does not know where the cameras stand now. "
    "Run `psom adapt` on it first, and use the file that this writes.",
    "hierarchy": "is a general Hierarchy, which knows nothing of cameras. Call its `adapt` in "
    "Python and save the PSOM that it returns.",
}


def as_calibration(model: object, source: str = "The model") -> Calibration:
    """A Calibration as it is, or a plain PSOM as one whose method is `PLAIN`.

    A plain PSOM needs the variable "position" in mm. "joints" are in degrees, and every other
    variable of two or three components is a camera. Its noise is taken to be 1 px.
    """
    if isinstance(model, Calibration):
        return model
    if not isinstance(model, PSOM):
        kind = getattr(model, "KIND", "")
        raise InputError(f"{source} {_INSTEAD.get(kind, 'is no PSOM.')}")
    sizes = {name: values.shape[-1] for name, values in model.weights.items()}
    cameras = [name for name in sizes if name not in (POSITION, JOINTS) and sizes[name] in (2, 3)]
    if sizes.get(POSITION) != 3 or not cameras or model.lattice.ndim > 3:
        raise InputError(
            f"{source} is no map between positions and pixels: {model}. That needs up to three "
            f"axes, {POSITION!r} with 3 components, and a camera with 2, or 3 with depth."
        )
    used = [name for name in sizes if name in (POSITION, JOINTS, *cameras)]
    return Calibration(model.lattice, {name: model.weights[name] for name in used}, method=PLAIN)


def adaptable(model: object, source: str = "The model") -> Investment | Calibration:
    """The model if `adapt` takes it, else an error that names its source."""
    if isinstance(model, Investment):
        return model
    calibration = as_calibration(model, source)
    if calibration.investment is None and not calibration.cameras:
        raise InputError(
            f"{source} knows neither its cameras' lenses nor how they move, so it cannot adapt. "
            "Use a model from `psom fit`."
        )
    return calibration


def camera_sizes(model: Investment | Calibration) -> dict[str, int]:
    """Each camera's number of components: 2, or 3 with depth."""
    skill = model.learner.base if isinstance(model, Investment) else model
    return {name: skill.weights[name].shape[-1] for name in model.camera_names}
