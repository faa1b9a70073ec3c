"""Figures and settings as tables and sentences show them."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from psom.experiments.report.page import Table
from psom.sim.bullet import ANALYTIC_NOTE, has_pybullet
from psom.sim.settings import Cell, load_cell, setting_bases


def number(value: float, decimals: int = 2) -> str:
    return f"{value:.{decimals}f}" if math.isfinite(value) else "-"


def interval(low: float, high: float) -> str:
    return f"{low:z.2f} to {high:z.2f}" if math.isfinite(low) else "-"


def value_text(value: Any) -> str:
    """A setting's value: `45`, `[300, 400, 400]` or `auto`."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(value_text, value))}]"
    if isinstance(value, float):
        return f"{value:.10g}"
    return value if isinstance(value, str) else json.dumps(value)


def name_and_unit(key: str) -> tuple[str, str]:
    """A dotted key in words, such as ("left bearing", "deg") for cameras.left.bearing_deg."""
    words = re.split("[._]", key)
    unit = words.pop() if words[-1] in ("mm", "deg", "px") else ""
    obvious = words[0] == "experiment" or (words[0] == "cameras" and unit)
    return " ".join(words[1:] if obvious else words), unit


def describe(settings: Mapping[str, Any]) -> str:
    """Settings in words, such as `bearing 45 deg, distance 1500 mm`."""
    parts = []
    for key, value in settings.items():
        name, unit = name_and_unit(key)
        parts.append(f"{name} {value_text(value)} {'' if isinstance(value, str) else unit}".strip())
    return ", ".join(parts)


def seeds_text(seeds: range) -> str:
    return f"seed {seeds[0]}" if len(seeds) == 1 else f"seeds {seeds[0]} to {seeds[-1]}"


def settings_table(cell: Cell, caption: str) -> Table:
    """Every setting with its basis. Those that differ from the default cell's are marked."""
    defaults, bases = load_cell().flat(), setting_bases()
    rows = [
        (key, value_text(value), bases[key] if defaults.get(key) == value else "changed")
        for key, value in cell.flat().items()
    ]
    changed = [index for index, row in enumerate(rows) if row[2] == "changed"]
    title = f"All {len(rows)} settings; {len(changed) or 'none'} changed from the default"
    return Table(("Setting", "Value", "Basis"), rows, caption, (0, 1, 2), changed, title)


def pybullet_notes() -> list[str]:
    """What the reader of a simulated result must know if PyBullet is missing."""
    return [] if has_pybullet() else [ANALYTIC_NOTE]
