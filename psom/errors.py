"""The errors and warnings that users are meant to read."""

import logging
from collections.abc import Iterable
from difflib import get_close_matches

note = logging.getLogger("psom").warning


class InputError(ValueError):
    """Bad input. The message names the cause; commands print it and exit with 2."""


class UnknownNameError(InputError, KeyError):
    """A name that does not exist. It is a KeyError too, as mappings require."""

    __str__ = InputError.__str__


def unknown_name(kind: str, name: object, known: Iterable[str]) -> UnknownNameError:
    """An error for a name that does not exist, which lists the names that do."""
    names = list(known)
    nearest = get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return UnknownNameError(f"Unknown {kind} {name!r}.{hint} Known: {', '.join(names)}.")
