import gc
import os
from pathlib import Path

import pytest
from command_runs import in_new_process, in_this_process
from hypothesis import settings

from psom.sim.bullet import NoPyBulletError, has_pybullet, need_pybullet

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_configure():
    """The workers start after this. They fill the cores, so more threads or processes only fight.

    Tests that are about several processes ask for them. The C library is told to keep freed memory,
    as asking the system for it again took a twentieth of the time. Many Docker images switch off
    Python's cache of bytecode, and then each new process would compile psom again.
    """
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.setdefault("LOKY_MAX_CPU_COUNT", "1")
    os.environ.setdefault("MALLOC_TOP_PAD_", str(2**26))
    os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(2**25))
    for library in ("OPENBLAS", "MKL", "OMP"):
        os.environ.setdefault(f"{library}_NUM_THREADS", "1")


def pytest_collection_finish():
    """The modules and tests live to the end, so the garbage collector need not visit them."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_sessionfinish():
    """pytest then collects garbage five times more, which takes seconds among numba's objects."""
    gc.collect()
    gc.freeze()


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
    """Run the command. It gets a process of its own if `fresh`, or for options other than `cwd`."""

    def run(*arguments, fresh=False, cwd=".", **options):
        start = in_new_process if fresh or options else in_this_process
        return start([str(each) for each in arguments], cwd, **options)

    return run


@pytest.fixture(scope="session")
def samples():
    """Small files in the forms of other programs."""
    return Path(__file__).parent / "samples"


@pytest.fixture(scope="session")
def measured_data():
    if "PSOM_DATA" not in os.environ:
        pytest.skip("PSOM_DATA does not name the folder with the measured data sets")
    return Path(os.environ["PSOM_DATA"])
