"""What a study leaves behind."""

import csv
from collections.abc import Sequence
from pathlib import Path

from psom.files import replacing


def published(rows: Sequence[Sequence[str]], path: Path) -> str:
    """Write the rows, of which the first is the header, as CSV, and return them as Markdown."""
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)
    header, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])
