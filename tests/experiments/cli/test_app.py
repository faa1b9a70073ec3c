import os

import pytest

from psom.experiments.benchmark.run import line
from psom.experiments.benchmark.timing import Measurement
from psom.experiments.cli.app import COMMANDS


def test_help_lists_every_command_without_loading_their_work(run_psom):
    done = run_psom("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert all(f"\n  {name} " in done.stdout for name in COMMANDS)
    imported = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert "typer" in imported and not imported & {"numpy", "numba", "pybullet", "matplotlib"}


@pytest.mark.parametrize("command", ["benchmark", "study"])
def test_an_unknown_name_lists_the_known_ones(run_psom, command):
    done = run_psom(command, "nothing")
    assert (done.returncode, done.stdout) == (2, "")
    assert "Known:" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("value", "verdict"), [(2.9, "MISSED"), (3, "met"), (float("nan"), "MISSED")]
)
def test_the_benchmark_says_when_a_target_is_missed(value, verdict):
    assert line(Measurement("speed", value, "x", at_least=3)).endswith(verdict)
