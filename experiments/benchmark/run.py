"""Running the areas of the benchmark, and setting each figure beside its target."""

from collections.abc import Iterator
from importlib import import_module

from psom.errors import InputError, unknown_name
from psom.experiments.benchmark.timing import Measurement

AREAS = (
    "core", "locating", "shapes", "kinematics", "light", "boards", "bags", "learners",
    "hand_eye", "arm", "tracking", "room", "commands", "experiments", "picking", "window",
)  # fmt: skip


def measure(area: str) -> Iterator[Measurement]:
    """The figures of one area, as they come."""
    if area not in AREAS:
        raise unknown_name("area", area, AREAS)
    try:
        module = import_module(f"psom.experiments.benchmark.{area}")
    except ModuleNotFoundError as error:
        if error.name not in ("cv2", "rosbags"):
            raise
        raise InputError(
            f"The area {area!r} needs {error.name}. Install psom with its `opencv` and `ros` "
            "extras."
        ) from error
    return module.measure()


def line(figure: Measurement) -> str:
    bounds = [(">=", figure.at_least), ("<=", figure.at_most)]
    target = " ".join(f"{sign} {bound:g}" for sign, bound in bounds if bound is not None)
    verdict = "" if not target else "met" if figure.met else "MISSED"
    digits = ".0f" if figure.value >= 100 else ".3g"
    value = f"{figure.value:{digits}} {figure.unit}"
    return f"  {figure.what:60} {value:>11}  {target:8} {verdict:6} {figure.detail}".rstrip()
