"""What the kernel does to the caller's process, and with a cache that it cannot use."""

import os
import subprocess
import sys

import pytest

KERNEL = """
from psom.core.kernel.jit import entry_point
from numba.core import event

@entry_point
def double(x):
    return 2 * x

with event.install_recorder("numba:compile") as compiling:
    print(double(21), "compiled" if compiling.buffer else "loaded")
"""

SHORT_JOB = """
import math, sys
import numpy as np
from psom.core.kernel.jit import entry_point, interpretable, short_job

@entry_point
@interpretable("values", us_per_value=1000)
def root(values):
    return math.sqrt(values[0])

with short_job():
    print(root(np.array([4.0])), "numba" in sys.modules)
    print(root(np.full(int(sys.argv[1]), float(sys.argv[2]))), "numba" in sys.modules)
"""

CALLER = """
import multiprocessing, numba, numpy as np
from psom import PSOM, Lattice

lattice = Lattice.regular((3, 3))
PSOM(lattice, {"x": lattice.grid()}).complete({"x": np.zeros((40_000, 2))})
assert multiprocessing.get_start_method(allow_none=True) is None

@numba.njit(parallel=True)
def total(count):
    result = 0
    for index in numba.prange(count):
        result += index
    return result

child = multiprocessing.get_context("fork").Process(target=lambda: print(total(100), flush=True))
child.start()
child.join()
"""


def run(folder, script, *arguments, **variables):
    path = folder / "script.py"
    if not path.exists():
        path.write_text(script)
    return subprocess.check_output(
        [sys.executable, path, *arguments], env=os.environ | variables, text=True
    )


def test_a_damaged_cache_is_compiled_anew(tmp_path):
    def outcome():
        return run(tmp_path, KERNEL, NUMBA_CACHE_DIR=str(tmp_path / "cache")).split()

    assert outcome() == ["42", "compiled"]
    for pattern, kept_bytes in ("*.nbi", 0), ("*.nbc", 100):
        (path,) = tmp_path.rglob(pattern)
        path.write_bytes(path.read_bytes()[:kept_bytes])
        assert outcome() == ["42", "compiled"]
    assert outcome() == ["42", "loaded"]


@pytest.mark.parametrize(
    ("size", "value", "printed"),
    [("9", "9", "3.0 False"), ("999", "9", "3.0 True"), ("1", "-1", "nan True")],
)
def test_a_short_job_starts_numba_only_for_much_work_or_where_python_raises(
    tmp_path, size, value, printed
):
    assert run(tmp_path, SHORT_JOB, size, value).splitlines() == ["2.0 False", printed]


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_large_batch_leaves_the_start_method_and_forked_numba_code_alone(tmp_path):
    assert run(tmp_path, CALLER, NUMBA_NUM_THREADS="2") == "4950\n"
