"""Figures and settings as tables and sentences show them."""

import json
import math
from typing import Any

from psom.experiments.report.page import Table
from psom.sim.settings import Cell, load_cell, setting_bases


def number(value: float, decimals: int = 2) -> str:
    return f"{value:.{decimals}f}" if math.isfinite(value) else "-"


def interval(low: float, high: float) -> str:
    return f"{low:.2f} to {high:.2f}" if math.isfinite(low) else "-"


def value_text(value: Any) -> str:
    """A setting's value: `45`, `[300, 400, 400]` or `auto`."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(value_text, value))}]"
    if isinstance(value, float):
        return f"{value:.10g}"
    return value if isinstance(value, str) else json.dumps(value)


def settings_table(cell: Cell, caption: str) -> Table:
    """Every setting with its basis. Those that differ from the default cell's are marked."""
    defaults, bases = load_cell().flat(), setting_bases()
    rows = [
        (key, value_text(value), bases[key] if defaults.get(key) == value else "changed")
        for key, value in cell.flat().items()
    ]
    changed = [index for index, row in enumerate(rows) if row[2] == "changed"]
    return Table(("Setting", "Value", "Basis"), rows, caption, (0, 1, 2), changed)
