"""A report as one HTML file with nothing to fetch. All text is escaped."""

import base64
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from importlib.resources import files

import jinja2
from markupsafe import Markup, escape

from psom.files import PathLike, replacing


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Answer:
    """The result in a sentence, set off at the top, with what supports it."""

    text: str
    details: Sequence[str] = ()


@dataclass(frozen=True)
class Table:
    """Cells are formatted already. Columns are right-aligned, except those in `text_columns`.

    On a narrow screen, the columns past the fifth move to a line under their row, which leaves
    out dashes and zeros. A table with a `folded` title is hidden under that until it is clicked.
    """

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    text_columns: Sequence[int] = (0,)
    marked_rows: Sequence[int] = ()
    folded: str = ""


@dataclass(frozen=True)
class Picture:
    """An SVG from `figure_bytes`, or an image of another `media_type`."""

    content: bytes
    caption: str
    media_type: str = "image/svg+xml"

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.content).decode()}"


@dataclass(frozen=True)
class Listing:
    """A file's text, folded away under its title."""

    title: str
    text: str


Block = Heading | Text | Answer | Table | Picture | Listing


def write_page(path: PathLike, title: str, blocks: Iterable[Block]) -> None:
    """Write the blocks in order. Figures are numbered, and the foot names psom's version."""
    source = files("psom.assets").joinpath("report.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["prose"] = _prose
    kinds = [(type(block).__name__, block) for block in blocks]
    page = environment.from_string(source).render(
        title=title, blocks=kinds, version=version("psom")
    )
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def _prose(text: str) -> Markup:
    """Escaped, with what a message quotes in backticks set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))
