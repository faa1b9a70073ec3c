import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from psom.sim.bullet import NoPyBulletError, has_pybullet, need_pybullet

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Where PyBullet is not installed, a test that asks for it is skipped."""
    try:
        return (yield)
    except NoPyBulletError as error:
        if has_pybullet():
            raise
        pytest.skip(str(error))


pytest_runtest_setup = pytest_runtest_call


@pytest.fixture(scope="session")
def with_pybullet():
    """For tests that would not meet the error themselves, as when they run a command."""
    need_pybullet("This test")


@pytest.fixture(scope="session")
def run_psom():
    """Run the command in a new process, as a user would."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "psom.experiments.cli", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, check=False, **options)

    return run


@pytest.fixture(scope="session")
def measured_data():
    if "PSOM_DATA" not in os.environ:
        pytest.skip("PSOM_DATA does not name the folder with the measured data sets")
    return Path(os.environ["PSOM_DATA"])
