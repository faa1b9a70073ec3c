"""The settings of a cell: the defaults in cell.toml, changed by a file or by overrides."""

import math
import re
import tomllib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import tomli_w
from pydantic import Field, PrivateAttr, model_validator

from psom.arrays import Floats
from psom.errors import InputError, note
from psom.files import PathLike
from psom.sim.bullet import has_pybullet, need_pybullet
from psom.sim.sections import (
    CAMERA_NAMES,
    MAX_OBSTACLES,
    PUMA_NAME,
    WRIST,
    BoardSettings,
    CameraSettings,
    CamerasSettings,
    DetectionSettings,
    ErrorSettings,
    ExperimentSettings,
    ImageSettings,
    LearningSettings,
    ObstacleSettings,
    PickSettings,
    RobotSettings,
    WorkspaceSettings,
)
from psom.sim.sizing import base_to_serve_mm, fitted_to_arm
from psom.sim.toml_settings import Section, flatten, nest, read_toml, validated
from psom.sim.urdf import load_urdf
from psom.wording import point_text

MAX_ROWS = 1_000_000

_ORIGIN = (0.0, 0.0, 0.0)
_WITHOUT_PYBULLET = {"detection.source": "analytic"}


class Cell(Section):
    """Everything about a simulated cell and its experiment. `load_cell` makes one."""

    obstacles: Annotated[tuple[ObstacleSettings, ...], Field(max_length=MAX_OBSTACLES)]
    robot: RobotSettings
    workspace: WorkspaceSettings
    cameras: CamerasSettings
    board: BoardSettings
    pick: PickSettings
    detection: DetectionSettings
    images: ImageSettings
    errors: ErrorSettings
    experiment: ExperimentSettings
    learning: LearningSettings
    # What was written, so that a camera keeps following the shared keys that it does not set.
    _written: dict[str, Any] = PrivateAttr()
    # The keys that a user set, and those that were changed to suit the arm.
    _given: frozenset[str] = PrivateAttr(frozenset())
    _fitted: tuple[str, ...] = PrivateAttr(())

    def camera_settings(self) -> dict[str, CameraSettings]:
        """The settings of each camera in use, with its own signed bearing."""
        return {name: getattr(self.cameras, name) for name in CAMERA_NAMES[: self.cameras.count]}

    @property
    def reference_mm(self) -> Floats | None:
        """The reference point in the robot's frame, or None if the learner chooses it."""
        offset_mm = self.experiment.reference_offset_mm
        return None if offset_mm == "auto" else np.add(self.workspace.centre_mm, offset_mm)

    @property
    def scale(self) -> float:
        """The tripods' distance over the default's, up to 1. Furniture is drawn to it."""
        return min(1.0, self.cameras.distance_mm / _default_cell().cameras.distance_mm)

    @property
    def is_monocular(self) -> bool:
        return [camera.depth for camera in self.camera_settings().values()] == [False]

    def need_stereo(self, what: str) -> None:
        """Raises InputError, whose message starts with `what`, for a lone or a depth camera."""
        if self.cameras.count < 2 or any(each.depth for each in self.camera_settings().values()):
            raise InputError(f"{what} needs two cameras or more, and none with cameras.depth.")

    def flat(self) -> dict[str, Any]:
        """Every shared setting, and those that single cameras set, by dotted key."""
        checked = flatten(self.model_dump(mode="json"))
        if _sites_itself(self._written):  # It must still do so when these are given another arm.
            checked["robot.base_mm"] = "auto"
        return {key: checked[key] for key in self._written}

    def with_overrides(
        self, overrides: Mapping[str, Any], source: str = "The cell", folder: PathLike = "."
    ) -> "Cell":
        """A copy with other values at dotted keys.

        `source` starts any error message, and a URDF is looked for in `folder` first. With
        another arm, the settings that nobody has set are fitted to it.
        """
        changes = {key.lower(): value for key, value in flatten(overrides).items()}
        if "robot.urdf" in changes:
            changes["robot.urdf"] = urdf_beside(changes["robot.urdf"], folder)
        written, given = self._written | changes, self._given.union(changes)
        fitted = {key: written[key] for key in self._fitted if key not in given}
        if changes.keys() & {"robot.urdf", "robot.flange"}:
            written |= {key: _default_cell()._written[key] for key in fitted}
            fitted = _fitted_to_arm(written, given, source)
        cell = _build(written | fitted, source)
        cell._given, cell._fitted = given, tuple(fitted)
        return cell

    def with_projected_board(self) -> "Cell":
        """With a board on the tool, whose corners are projected and not searched for in images."""
        return self.with_overrides({"board.rig": "fixed", "detection.source": "analytic"})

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
    def _check_images(self) -> Self:
        if self.images.style == "plain" and (self.images.masks or self.images.bare_arm):
            raise ValueError('images.masks and images.bare_arm need images.style = "photo"')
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


def urdf_beside(name: Any, folder: PathLike) -> Any:
    """The absolute path of a URDF in `folder`. Any other value of `robot.urdf` stays as it is."""
    if isinstance(name, str | Path) and name != PUMA_NAME:
        path = Path(folder, name)
        return str(path.resolve() if path.is_file() else name)
    return name


def _check_robot(robot: RobotSettings, source: str) -> None:
    if robot.urdf == PUMA_NAME and (robot.flange or any(robot.base_mm)):
        key = "flange" if robot.flange else "base_mm"
        raise InputError(f"{source}: robot.{key} is set, but robot.urdf names no other arm.")
    per_joint = robot.compliance_deg_per_nm
    if robot.urdf != PUMA_NAME or isinstance(per_joint, tuple):
        try:
            joints = len(load_urdf(robot).joint_names)
        except InputError as error:
            raise type(error)(f"{source}: robot.urdf: {error}") from None
        if isinstance(per_joint, tuple) and len(per_joint) != joints:
            raise InputError(
                f"{source}: robot.compliance_deg_per_nm has {len(per_joint)} values, "
                f"but the arm has {joints} joints."
            )


def _sites_itself(written: Mapping[str, Any]) -> bool:
    return str(written.get("robot.base_mm")).lower() == "auto"


def _sited(cell: Cell) -> RobotSettings:
    """The arm, stood where it serves the default box. One placed by the user is not helped."""
    robot, default = cell.robot, _default_cell()
    if cell.workspace.centre_mm != default.workspace.centre_mm:
        return robot
    return robot.model_copy(update={"base_mm": base_to_serve_mm(cell, default) or _ORIGIN})


def _fitted_to_arm(written: dict[str, Any], given: frozenset[str], source: str) -> dict[str, Any]:
    if written["robot.urdf"] == PUMA_NAME:
        return {}
    chosen = given - {"robot.base_mm"} if _sites_itself(written) else given
    return fitted_to_arm(lambda more: _build({**written, **more}, source), _default_cell(), chosen)


def _build(written: dict[str, Any], source: str) -> Cell:
    tables = nest(written)
    if isinstance(tables["obstacles"], dict):
        raise InputError(f"{source}: write each obstacle under [[obstacles]], in double brackets.")
    if isinstance(tables["cameras"], dict):
        tables["cameras"] = _with_each_camera(tables["cameras"], source)
    if _sites_itself(written) and isinstance(tables["robot"], dict):
        tables["robot"]["base_mm"] = _ORIGIN
    cell = validated(Cell, tables, source)
    _check_robot(cell.robot, source)
    if _sites_itself(written) and cell.robot.urdf != PUMA_NAME:
        cell = cell.model_copy(update={"robot": _sited(cell)})
    if cell.detection.source == "rendered":
        need_pybullet(f'{source}: detection.source = "rendered", unlike "analytic",')
    cell._written = written
    return cell


class _SharedCameras(Section):
    cameras: CamerasSettings


def _with_each_camera(table: dict[str, Any], source: str) -> dict[str, Any]:
    """The [cameras] table with a complete table for each camera."""
    names = (*CAMERA_NAMES, WRIST)
    shared = {key: value for key, value in table.items() if key not in names}
    checked = validated(_SharedCameras, {"cameras": shared}, source).cameras
    del shared["count"]
    fan_deg = np.linspace(-checked.bearing_deg, checked.bearing_deg, checked.count).tolist()
    bearings_deg = dict(
        zip(CAMERA_NAMES, [fan_deg[0], *fan_deg[1:][-1:], *fan_deg[1:-1]], strict=False)
    )
    complete = dict(table)
    for name in names:
        own = table.get(name, {})
        if isinstance(own, dict) and (own or name in bearings_deg):
            complete[name] = shared | {"bearing_deg": bearings_deg.get(name, 0.0)} | own
    return complete


def _default_text() -> str:
    return files("psom.assets").joinpath("cell.toml").read_text(encoding="utf-8")


@cache
def _default_cell() -> Cell:
    written = flatten(tomllib.loads(_default_text()))
    return _build(written | ({} if has_pybullet() else _WITHOUT_PYBULLET), "cell.toml")


def example_cells() -> dict[str, Path]:
    """The cell files that come with psom, by name."""
    folder = Path(str(files("psom.assets").joinpath("cells")))
    return {path.stem: path for path in sorted(folder.glob("[!.]*.toml"))}


def load_cell(path: PathLike | None = None) -> Cell:
    """The default cell, changed by the keys in a TOML file or in one of the `example_cells`.

    Without PyBullet, pixels are "analytic" by default. Raises InputError naming a bad key.
    """
    if path is None:
        return _default_cell()
    file = path if Path(path).is_file() else example_cells().get(str(path), path)
    cell = _default_cell().with_overrides(read_toml(file), str(path), Path(file).parent)
    if any(cell.robot.base_mm) and _sites_itself(cell._written):
        note(
            f"{path}: the arm cannot serve the default box from the origin, so its base stands at "
            f"{point_text(np.array(cell.robot.base_mm), decimals=0)}; see robot.base_mm."
        )
    if cell._fitted:
        note(f"{path}: {_fitted_text(cell)}")
    return cell


def _fitted_text(cell: Cell) -> str:
    if "workspace.size_mm" not in cell._fitted:
        distance_mm = cell.cameras.distance_mm
        return f"to be out of the arm's reach, the cameras stand {distance_mm:g} mm from the box."
    scale = cell.workspace.size_mm[0] / _default_cell().workspace.size_mm[0]
    return (
        f"the arm cannot serve the default box, so the cell is scaled by {scale:.2g} and the base "
        f"stands at {point_text(cell.robot.base_mm, decimals=0)}."
    )


def cell_toml(cell: Cell) -> str:
    """A complete cell file, which `load_cell` reads back as the same cell."""
    one_line_arrays = re.compile(r"\[\n([^\]]*),\n\]")
    text = tomli_w.dumps(nest(cell.flat()))
    return one_line_arrays.sub(lambda found: f"[{' '.join(found[1].split())}]", text)


def setting_bases() -> dict[str, str]:
    """Whether each default is "stated" in the paper, "derived" from it, or "assumed"."""
    labelled = re.sub(r"= .*?# (stated|derived|assumed)\b.*", r'= "\1"', _default_text())
    replaced = {} if has_pybullet() else dict.fromkeys(_WITHOUT_PYBULLET, "assumed")
    return flatten(tomllib.loads(labelled)) | replaced
