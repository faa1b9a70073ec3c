"""Output is whole or an error, and never harms what was there."""

import os
import resource
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from psom.files import replacing

MODEL = Path(__file__).parent / "models_v1/calibration_single.npz"
POINTS = "x_mm,y_mm,z_mm\n" + "725,0,572\n" * 200


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444])
def test_a_replaced_file_keeps_its_permissions(tmp_path, mode):
    (path := tmp_path / "private.csv").touch(mode)
    with replacing(path) as scratch:
        scratch.write_text("new")
        assert scratch.stat().st_mode & 0o077 == 0
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", mode)


def test_standard_input_is_not_overwritten(run_psom, tmp_path):
    (path := tmp_path / "f.csv").write_text(POINTS)
    with path.open() as points:
        ran = run_psom("project", MODEL, "-", "-o", path, stdin=points)
    assert (ran.returncode, path.read_text()) == (2, POINTS)
    assert "also an input" in ran.stderr


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("arguments", [["plan"], ["--help"]])
def test_output_that_is_cut_short_is_an_error(tmp_path, arguments, unbuffered):
    """The output starts 100 bytes before the largest size that a file may have."""
    limit = 1 << 22
    with (tmp_path / "out").open("wb") as out:
        out.seek(limit - 100)
        ran = subprocess.run(
            [sys.executable, "-m", "psom.experiments.cli", *arguments],
            stdout=out,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
            check=False,
        )
    assert ran.returncode == 2
    assert ran.stderr.endswith(b"psom: File too large\n")


def test_a_label_that_the_terminal_lacks_is_escaped(run_psom, tmp_path):
    rows = [f"{x},{y},0,{4 * x - 700},{500 - 3 * y}" for x in (200, 250, 300) for y in (0, 50, 100)]
    (tmp_path / "nine.csv").write_text("\n".join(["x_mm,y_mm,z_mm,左_u,左_v", *rows]), "utf-8")
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    ran = run_psom("fit", "nine.csv", "-o", "model.npz", cwd=tmp_path, env=ascii_only)
    assert ran.returncode == 0
    assert "\\u5de6" in ran.stdout
