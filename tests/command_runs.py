"""Two ways to run the `psom` command, which give the same `CompletedProcess`."""

import gc
import logging
import os
import subprocess
import sys
import tempfile
import warnings
from contextlib import ExitStack, chdir, contextmanager

import pytest

from psom.experiments.cli.app import main

_HIDDEN_BY_PYTHON = DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning


def in_new_process(arguments, cwd, **options):
    command = [sys.executable, "-m", "psom.experiments.cli", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False, **options)


def in_this_process(arguments, cwd):
    """Saves a second of imports. What C code, warnings and logs print is still in the output."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        with ExitStack() as stack:
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            patch.setattr(sys, "argv", ["psom", *arguments])
            for name, descriptor, file in ("stdout", 1, out), ("stderr", 2, err):
                stream = stack.enter_context(_redirected(descriptor, file))
                patch.setattr(sys, name, stream)
                patch.setattr(sys, f"__{name}__", stream)
            # pytest would keep logs and warnings to itself.
            patch.setattr(logging.root, "handlers", [])
            stack.enter_context(warnings.catch_warnings(action="default"))
            patch.setattr(warnings, "showwarning", _show_warning)
            for category in _HIDDEN_BY_PYTHON:
                warnings.simplefilter("ignore", category)
            stack.callback(gc.unfreeze)  # `main` expects the process to end.
            with chdir(cwd), pytest.raises(SystemExit) as ended:
                main()
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(arguments, ended.value.code, out.read(), err.read())


@contextmanager
def _redirected(descriptor, file):
    kept = os.dup(descriptor)
    os.dup2(file.fileno(), descriptor)
    try:
        with open(descriptor, "w", 1, closefd=False) as stream:
            yield stream
    finally:
        os.dup2(kept, descriptor)
        os.close(kept)


def _show_warning(message, category, filename, lineno, *_):
    sys.stderr.write(warnings.formatwarning(message, category, filename, lineno))
