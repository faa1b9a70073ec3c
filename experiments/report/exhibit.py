"""A finished figure: its files and its place in a page."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from psom.experiments.report.page import Picture
from psom.experiments.report.style import figure_bytes
from psom.files import replacing

KINDS = ("svg", "pdf")


@dataclass(frozen=True)
class Exhibit:
    """`files` holds the content of NAME.svg and NAME.pdf by suffix."""

    name: str
    caption: str
    files: Mapping[str, bytes]

    @staticmethod
    def of(figure: Figure, name: str, caption: str) -> "Exhibit":
        return Exhibit(name, caption, {kind: figure_bytes(figure, kind) for kind in KINDS})

    @property
    def picture(self) -> Picture:
        return Picture(self.files["svg"], self.caption)


def write_exhibits(exhibits: Iterable[Exhibit], folder: Path) -> None:
    for exhibit in exhibits:
        for kind, content in exhibit.files.items():
            with replacing(folder / f"{exhibit.name}.{kind}") as scratch:
                scratch.write_bytes(content)
