"""Reading a sweep file. Everything that can be wrong with it is refused here, before any work."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from psom.errors import InputError, unknown_name
from psom.experiments.sweep.layouts import Settings, Sweep, beside
from psom.experiments.sweep.values import Bounds, entries, listed
from psom.experiments.trials.board_trial import refuse_direction
from psom.experiments.trials.methods import Method
from psom.experiments.trials.scoring import TO_POSITION, UNITS
from psom.experiments.trials.testing_area import cell_and_area
from psom.files import PathLike
from psom.sim.bullet import need_pybullet
from psom.sim.sections import CAMERA_NAMES, WRIST
from psom.sim.settings import Cell, example_cells, load_cell
from psom.sim.toml_settings import Section, flatten, read_toml, validated
from psom.text import read_text

MAX_LAYOUTS = 100_000
MAX_LISTED = 10_000
BUILT_IN = "placement"

_MAX_LABEL = 200
_MAX_SEEDS = 100
_MAX_PICKS = 1000
_BUDGET = 200
_SMALLEST_BUDGET = 20
_FOR_BOARDS = ["refit", "hand_eye"]


_Names = Annotated[
    list[str], BeforeValidator(lambda names: [names] if isinstance(names, str) else names)
]


class _File(Section):
    title: str = ""
    methods: _Names = Field(default=["direct", "meta"], min_length=1)
    rank_by: str = ""
    x_axis: str = ""
    conditions: _Names | None = None
    direction: str = TO_POSITION
    picks: Annotated[int, Field(strict=True, ge=0, le=_MAX_PICKS)] = 0
    seed: Annotated[int, Field(strict=True, ge=0, le=2**62)] = 0
    seeds: Annotated[int, Field(strict=True, ge=1, le=_MAX_SEEDS)] = 1
    cell: str = ""
    obstacles: Any = None
    fixed: dict[str, Any] = Field(default={})
    grid: dict[str, Any] = Field(default={})
    one_at_a_time: dict[str, Any] = Field(default={})
    layouts: list[dict[str, Any]] = Field(default=[], max_length=MAX_LISTED)
    search: dict[str, Any] = Field(default={})


def examples() -> dict[str, Path]:
    """The sweep files that come with psom, by name."""
    folder = Path(str(files("psom.assets").joinpath("sweeps")))
    return {path.stem: path for path in sorted(folder.glob("[!.]*.toml"))}


def load_sweep(path: PathLike | None = None) -> Sweep:
    """The sweep in a TOML file, or the built-in example. Raises InputError naming the cause."""
    path = examples()[BUILT_IN] if path is None else Path(path)
    source, tables = str(path), read_toml(path)
    file = validated(_File, tables, source)
    cell_path = path.parent / file.cell if file.cell else None
    if cell_path and not cell_path.is_file():
        cell_path = example_cells().get(file.cell, cell_path)
    if "obstacles" in tables and "obstacles" in file.fixed:
        raise InputError(f"{source} has obstacles both in [fixed] and in [[obstacles]].")
    fixed = {"obstacles": file.obstacles} if "obstacles" in tables else {}
    fixed |= beside(path, _settings(file.fixed, f"{source}, [fixed]"))
    real, area = cell_and_area(load_cell(cell_path), fixed, source)
    keeps_source = "detection.source" in flatten(file.fixed)
    cell = real if keeps_source else real.with_overrides({"detection.source": "analytic"})

    bounds = dict(file.search)
    budget = bounds.pop("budget", _BUDGET)
    if type(budget) is not int or budget < _SMALLEST_BUDGET:
        raise InputError(f"{source}: search.budget must be a whole number from {_SMALLEST_BUDGET}.")
    methods, rankers = _methods(file, path, cell.board.rig)
    sweep = Sweep(
        title=_label(file.title, f"{source}: the title"),
        methods=methods,
        rankers=rankers,
        x_axis=file.x_axis.lower(),
        direction=file.direction.lower(),
        picks=file.picks,
        seeds=range(file.seed, file.seed + file.seeds),
        cell=cell,
        area=area,
        real_source=real.detection.source,
        listed=tuple(
            _listed(table, f"{source}, layout {number}")
            for number, table in enumerate(file.layouts, start=1)
        ),
        grid=_varied(file.grid, f"{source}, [grid]"),
        one_at_a_time=_varied(file.one_at_a_time, f"{source}, [one_at_a_time]"),
        search={
            key: Bounds.of(written, _is_whole(cell, key), f"{source}, [search]: {key}")
            for key, written in _settings(bounds, f"{source}, [search]").items()
        },
        budget=budget if bounds else 0,
        stated_conditions=None
        if file.conditions is None
        else tuple(map(str.lower, file.conditions)),
        text=read_text(path),
        inputs=(path, cell_path) if cell_path else (path,),
    )
    _check(sweep, source)
    _check_values(sweep, source)
    _check_conditions(sweep, source)
    return sweep


def _methods(file: _File, path: Path, rig: str) -> tuple[dict[str, Method], tuple[str, ...]]:
    names = file.methods
    if "methods" not in file.model_fields_set:
        tables = (file.grid, file.one_at_a_time, *file.layouts)
        if any(key == "board.rig" for table in tables for key, _ in entries(table)):
            names = [*names, *_FOR_BOARDS]
        elif rig != "off":
            names = _FOR_BOARDS
    try:
        listed = [Method.named(name, [path.parent]) for name in names]
        chosen = [Method.named(file.rank_by, [path.parent])] if file.rank_by else []
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    methods = {method.name: method for method in listed}
    if chosen and chosen[0].name not in methods:
        raise InputError(f"{path}: rank_by is {chosen[0].name}, which is not among the methods.")
    learners = [method for method in listed if method.is_learner]
    return methods, tuple(method.name for method in (*chosen, *learners, *listed))


def _label(label: Any, what: str) -> str:
    text = " ".join(str(label).split())
    if len(text) > _MAX_LABEL or any(ord(each) < 32 or 127 <= ord(each) < 160 for each in text):
        raise InputError(f"{what} must be plain text of at most {_MAX_LABEL} characters.")
    return text


def _settings(tables: Mapping[str, Any], where: str) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for key, value in entries(tables):
        if key in (*_File.model_fields, "method") and key != "obstacles":
            name = "methods" if key == "method" else key
            raise InputError(f"{where}: write `{name} = ...` at the top, above the first table.")
        if key in settings:
            raise InputError(f"{where}: {key} appears twice.")
        settings[key] = value
    return settings


def _varied(tables: Mapping[str, Any], where: str) -> dict[str, tuple[Any, ...]]:
    return {key: listed(each, f"{where}: {key}") for key, each in _settings(tables, where).items()}


def _listed(table: Mapping[str, Any], where: str) -> tuple[str, Settings]:
    settings = dict(table)
    return _label(settings.pop("label", ""), f"{where}: the label"), _settings(settings, where)


def _is_whole(cell: Cell, key: str) -> bool:
    default = cell.flat().get(
        ".".join(part for part in key.split(".") if part not in (*CAMERA_NAMES, WRIST))
    )
    return isinstance(default[0] if isinstance(default, list) else default, int)


def _check(sweep: Sweep, source: str) -> None:
    if sweep.direction not in UNITS:
        raise InputError(f"{source}: {unknown_name('direction', sweep.direction, UNITS)}")
    if sweep.picks:
        need_pybullet(f"{source}: picks")
        if sweep.direction != TO_POSITION:
            raise InputError(f'{source}: picks needs direction = "{TO_POSITION}".')
    along = [*sweep.grid, *sweep.one_at_a_time]
    if sweep.x_axis and sweep.x_axis not in along:
        raise InputError(
            f"{source}: x_axis is {sweep.x_axis}, but it must be a setting of [grid] or "
            f"[one_at_a_time]: {', '.join(along) or 'there is none'}."
        )
    if "board.rig" not in sweep.keys:
        try:
            for method in sweep.methods.values():
                method.refuse_other_target(sweep.cell.board.rig)
            refuse_direction(sweep.cell.board.rig, sweep.direction)
        except InputError as error:
            raise InputError(f"{source}: {error}") from None
    if not (sweep.keys or sweep.listed):
        raise InputError(
            f"{source} varies nothing. Give a [grid], [one_at_a_time], [[layouts]] or [search]."
        )
    for key in sweep.grid:
        if key in sweep.one_at_a_time or any(key in settings for _, settings in sweep.listed):
            raise InputError(f"{source}: {key} is varied in [grid] and in another table too.")
    if (count := sweep.count + sweep.budget) > MAX_LAYOUTS:
        raise InputError(f"{source} asks for {count:,} layouts; the limit is {MAX_LAYOUTS:,}.")


def _check_conditions(sweep: Sweep, source: str) -> None:
    for key in set(sweep.stated_conditions or ()) - {*sweep.keys, *sweep.defaults}:
        raise InputError(f"{source}, conditions: {unknown_name('setting', key, sweep.keys)}")
    for key in sweep.search:
        if key in sweep.conditions:
            raise InputError(
                f"{source}: {key} is a condition, so a search would only find the easiest. Vary it "
                "in [grid], or write `conditions = []` at the top to treat it as a choice."
            )


def _check_values(sweep: Sweep, source: str) -> None:
    """Refuse a key or value that no cell takes. One that only clashes with others gives a row."""
    searched = {
        key: [bounds.value(share + 0 * bounds.low.ravel()) for share in (0, 1)]
        for key, bounds in sweep.search.items()
    }
    starts = [settings for _, settings in sweep.listed]
    corners = [{key: values[end] for key, values in sweep.grid.items()} for end in (0, -1)]
    for number, settings in enumerate(starts, start=1):
        _check_somewhere(sweep, settings, corners, f"{source}, layout {number}")
    for table, varied in (
        ("grid", sweep.grid),
        ("one_at_a_time", sweep.one_at_a_time),
        ("search", searched),
    ):
        ends = [{key: values[end] for key, values in varied.items()} for end in (0, -1)]
        company = corners if table == "one_at_a_time" else [*ends, *starts]
        for key, values in varied.items():
            for value in values:
                _check_somewhere(sweep, {key: value}, company, f"{source}, [{table}]")


def _check_somewhere(
    sweep: Sweep, settings: Settings, company: Sequence[Settings], where: str
) -> None:
    errors = []
    for others in ({}, *company):
        try:
            sweep.built({**others, **settings}, where)
        except InputError as error:
            errors.append(error)
        else:
            return
    raise errors[0]
