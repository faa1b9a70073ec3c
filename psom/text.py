"""Users' text: read in the encoding it was saved in, and kept as text in spreadsheets."""

import codecs
import io
import os
import re
import select
import sys
from collections.abc import Iterator
from typing import Any, TextIO

import chardet

from psom.errors import InputError
from psom.files import PathLike

MAX_TEXT_CHARACTERS = 16_000_000

_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_AS_WINDOWS = "psom.cp1252"
_SAMPLE_BYTES = 1 << 20
_QUIET_S = 0.01  # A writer's lines of one moment come closer together, and frames further apart.
_FORMULA = re.compile(r"'*(?:[=@#\t\r]|[+-](?![\d.]+$))")


def open_text(path: PathLike) -> TextIO:
    """Open a file or pipe saved as UTF-8, UTF-16 or Windows-1252; "-" is standard input.

    Lines end in "\\n". The start of a file tells only whether it is UTF-16, as a pipe may have sent
    no more than a header. Otherwise any byte that is not UTF-8 is read as Windows-1252.
    """
    name = os.fspath(path)
    file = io.FileIO(os.dup(sys.stdin.fileno()) if name == "-" else name)
    stream = io.BufferedReader(file, _SAMPLE_BYTES)
    encoding = chardet.detect(
        stream.peek(), max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS, prefer_superset=False
    )["encoding"]
    if encoding is None:
        stream.close()
        raise InputError(
            f"{path} is not a text file. Save a spreadsheet as CSV, and unpack an archive."
        )
    encoding = encoding if encoding.lower().startswith("utf-16") else "utf-8-sig"
    return io.TextIOWrapper(stream, encoding, errors=_AS_WINDOWS)


def arrivals(stream: TextIO) -> Iterator[str]:
    """What a pipe from `open_text` has sent, as soon as it is there. Read nothing else from it.

    An empty text says that it has fallen quiet.
    """
    pipe: Any = stream.buffer
    decoder = codecs.getincrementaldecoder(stream.encoding)(_AS_WINDOWS)
    lines = io.IncrementalNewlineDecoder(decoder, translate=True)
    while received := pipe.read1(_SAMPLE_BYTES):
        if text := lines.decode(received):
            yield text
        if os.name == "posix" and not select.select([pipe], [], [], _QUIET_S)[0]:
            yield ""
    yield lines.decode(b"", final=True)


def _as_windows(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "backslashreplace"), error.end


codecs.register_error(_AS_WINDOWS, _as_windows)


def read_text(path: PathLike) -> str:
    """The whole of a small text file; see `open_text`."""
    with open_text(path) as stream:
        text = stream.read(MAX_TEXT_CHARACTERS + 1)
    if len(text) > MAX_TEXT_CHARACTERS:
        raise InputError(f"{path} is longer than the limit of {MAX_TEXT_CHARACTERS:,} characters.")
    return text


def spreadsheet_text(label: str) -> str:
    """A CSV cell that is taken for neither a formula nor a comment: `=1+1` becomes `'=1+1`."""
    return f"'{label}" if _FORMULA.match(label) else label


def plain_text(cell: str) -> str:
    """The inverse of `spreadsheet_text`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
