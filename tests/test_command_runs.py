"""A command in the tests' own process hides nothing that a user would see."""

import logging
import os
import warnings

import command_runs
import pytest


@pytest.mark.parametrize("line", ["--version", "plan --count 15", "fit absent.csv -o m.npz", "no"])
def test_both_ways_end_alike(run_psom, tmp_path, line):
    here, fresh = (run_psom(*line.split(), cwd=tmp_path, fresh=each) for each in (False, True))
    assert here.returncode == fresh.returncode
    assert (here.stdout, here.stderr) == (fresh.stdout, fresh.stderr)


def test_warnings_logs_and_raw_writes_are_output(run_psom, monkeypatch):
    def main():
        os.write(1, b"raw")
        warnings.warn("warned", RuntimeWarning, stacklevel=1)
        logging.getLogger("library").warning("logged")
        raise SystemExit(3)

    monkeypatch.setattr(command_runs, "main", main)
    ran = run_psom()
    assert (ran.returncode, ran.stdout) == (3, "raw")
    assert "RuntimeWarning: warned" in ran.stderr and ran.stderr.endswith("logged\n")
