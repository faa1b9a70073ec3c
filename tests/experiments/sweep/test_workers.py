import os
import signal
import subprocess
import sys
import time

import pytest

from psom.errors import InputError
from psom.experiments.sweep import workers
from psom.experiments.sweep.file import load_sweep
from psom.experiments.sweep.run import run_sweep

psutil = pytest.importorskip("psutil")

SWEEP = """
methods = ["mine:Own"]
fixed.experiment = { setups = 2, points = 5 }
grid.detection.noise_px = [0.1, 0.2, 0.3]
"""


def write(folder, in_init):
    (folder / "sweep.toml").write_text(SWEEP)
    (folder / "mine.py").write_text(
        f"import os, time\nclass Own:\n  def __init__(self, investment): {in_init}"
    )


def test_a_worker_that_dies_exits_with_2(tmp_path, run_psom):
    write(tmp_path, "os._exit(9)")
    result = run_psom("sweep", "sweep.toml", "--jobs", 2, cwd=tmp_path, fresh=True)
    assert result.returncode == 2
    assert "worker process was killed" in result.stderr and "Traceback" not in result.stderr


def test_a_method_that_raises_in_a_worker_is_named_with_its_layout(tmp_path, run_psom):
    write(tmp_path, "raise KeyError('oops')")
    result = run_psom("sweep", tmp_path / "sweep.toml", "--jobs", 2, "--out", tmp_path)
    assert result.returncode == 2 and "Traceback" not in result.stderr
    assert "mine:Own failed in __init__, at line 3 of mine.py: KeyError: 'oops'" in result.stderr
    assert "layout 'detection noise 0." in result.stderr


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot catch SIGTERM")
def test_sigterm_ends_the_workers_too(tmp_path):
    write(tmp_path, "open('busy', 'w').close(); time.sleep(600)")
    command = [sys.executable, "-m", "psom.experiments.cli", "sweep", "sweep.toml", "--jobs", "2"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as sweep:
        while not (tmp_path / "busy").exists():
            assert sweep.poll() is None, sweep.stderr.read()
            time.sleep(0.1)
        children = psutil.Process(sweep.pid).children(recursive=True)
        sweep.send_signal(signal.SIGTERM)
        # The workers hold the pipe too, so this returns only when they have ended.
        message = sweep.communicate(timeout=120)[1]
    assert len(children) >= 2
    assert sweep.returncode == 143 and message.endswith("again to resume.\n")


def test_a_cluster_without_workers_is_named_and_given_up(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(workers, "_SECONDS_WITHOUT_WORKERS", 1)
    write(tmp_path, "pass")
    stages = []
    with (
        distributed.LocalCluster(
            n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        pytest.raises(InputError, match="no workers"),
    ):
        sweep, address = load_sweep(tmp_path / "sweep.toml"), cluster.scheduler_address
        run_sweep(sweep, tmp_path, dask=address, progress=lambda stage, *_: stages.append(stage))
    assert "no workers" in stages[-1]
