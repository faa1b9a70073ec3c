"""The settings of a cell: the defaults in cell.toml, changed by a file or by overrides."""

import math
import re
import tomllib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any, Self

import numpy as np
import tomli_w
from pydantic import PrivateAttr, model_validator

from psom.arrays import Floats
from psom.files import PathLike
from psom.sim.sections import (
    CAMERA_NAMES,
    CameraSettings,
    CamerasSettings,
    DetectionSettings,
    ErrorSettings,
    ExperimentSettings,
    LearningSettings,
    RobotSettings,
    WorkspaceSettings,
)
from psom.sim.toml_settings import Section, flatten, nest, read_toml, validated

MAX_ROWS = 1_000_000


class Cell(Section):
    """Everything about a simulated cell and its experiment. `load_cell` makes one."""

    robot: RobotSettings
    workspace: WorkspaceSettings
    cameras: CamerasSettings
    detection: DetectionSettings
    errors: ErrorSettings
    experiment: ExperimentSettings
    learning: LearningSettings
    # What was written, so that a camera keeps following the shared keys that it does not set.
    _written: dict[str, Any] = PrivateAttr()

    def camera_settings(self) -> dict[str, CameraSettings]:
        """The settings of each camera in use, with its own signed bearing."""
        return {name: getattr(self.cameras, name) for name in CAMERA_NAMES[: self.cameras.count]}

    @property
    def reference_mm(self) -> Floats | None:
        """The reference point in the robot's frame, or None if the learner chooses it."""
        offset_mm = self.experiment.reference_offset_mm
        return None if offset_mm == "auto" else np.add(self.workspace.centre_mm, offset_mm)

    def flat(self) -> dict[str, Any]:
        """Every shared setting, and those that single cameras set, by dotted key."""
        checked = flatten(self.model_dump(mode="json"))
        return {key: checked[key] for key in self._written}

    def with_overrides(self, overrides: Mapping[str, Any], source: str = "The cell") -> "Cell":
        """A copy with other values at dotted keys. `source` starts any error message."""
        changes = {key.lower(): value for key, value in flatten(overrides).items()}
        return _build(self._written | changes, source)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Cell) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    @model_validator(mode="after")
    def _check_cameras(self) -> Self:
        for name in CAMERA_NAMES[self.cameras.count :]:
            if getattr(self.cameras, name):
                raise ValueError(
                    f"cameras.{name} is set, but cameras.count is {self.cameras.count}"
                )
        for name, camera in self.camera_settings().items():
            if self.workspace.centre_mm[2] + camera.height_mm <= 0:
                raise ValueError(f"cameras.height_mm puts camera {name} under the floor")
            for key in ("landmark_offset_px", "principal_offset_px"):
                if (2 * np.abs(getattr(camera, key)) > camera.image_px).any():
                    raise ValueError(f"cameras.{key} lies outside the image of camera {name}")
        return self

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        grids = [camera.nodes for camera in self.camera_settings().values()]
        for key, lattices in (("skill_window", [self.workspace.nodes]), ("meta_window", grids)):
            window, most = getattr(self.learning, key), min(map(max, lattices))
            if window == 1 or window > most:
                raise ValueError(f"learning.{key} should be 0, or from 2 to the {most} nodes")
        training_rows = math.prod(self.workspace.nodes) * max(map(math.prod, grids))
        for keys, rows in (
            ("workspace.nodes and cameras.nodes", training_rows),
            ("experiment.setups and .points", self.experiment.setups * self.experiment.points),
        ):
            if rows > MAX_ROWS:
                raise ValueError(f"{keys} ask for {rows:,} poses; the limit is {MAX_ROWS:,}")
        return self


def _build(written: dict[str, Any], source: str) -> Cell:
    tables = nest(written)
    if isinstance(tables["cameras"], dict):
        tables["cameras"] = _with_each_camera(tables["cameras"], source)
    cell = validated(Cell, tables, source)
    cell._written = written
    return cell


class _SharedCameras(Section):
    cameras: CamerasSettings


def _with_each_camera(table: dict[str, Any], source: str) -> dict[str, Any]:
    """The [cameras] table with a complete table for each camera."""
    shared = {key: value for key, value in table.items() if key not in CAMERA_NAMES}
    checked = validated(_SharedCameras, {"cameras": shared}, source).cameras
    del shared["count"]
    fan_deg = np.linspace(-checked.bearing_deg, checked.bearing_deg, checked.count).tolist()
    bearings_deg = dict(zip(CAMERA_NAMES, [fan_deg[0], fan_deg[-1], *fan_deg[1:-1]], strict=False))
    complete = dict(table)
    for name in CAMERA_NAMES:
        own = table.get(name, {})
        if isinstance(own, dict) and (own or name in bearings_deg):
            complete[name] = shared | {"bearing_deg": bearings_deg.get(name, 0.0)} | own
    return complete


def _default_text() -> str:
    return files("psom.assets").joinpath("cell.toml").read_text(encoding="utf-8")


@cache
def _default_cell() -> Cell:
    return _build(flatten(tomllib.loads(_default_text())), "cell.toml")


def load_cell(path: PathLike | None = None) -> Cell:
    """The default cell, changed by the keys in a TOML file. Raises InputError naming a bad key."""
    default = _default_cell()
    return default if path is None else default.with_overrides(read_toml(path), str(path))


def cell_toml(cell: Cell) -> str:
    """A complete cell file, which `load_cell` reads back as the same cell."""
    one_line_arrays = re.compile(r"\[\n([^\]]*),\n\]")
    text = tomli_w.dumps(nest(cell.flat()))
    return one_line_arrays.sub(lambda found: f"[{' '.join(found[1].split())}]", text)


def setting_bases() -> dict[str, str]:
    """Whether each default is "stated" in the paper, "derived" from it, or "assumed"."""
    labelled = re.sub(r"= .*?# (stated|derived|assumed)\b.*", r'= "\1"', _default_text())
    return flatten(tomllib.loads(labelled))
