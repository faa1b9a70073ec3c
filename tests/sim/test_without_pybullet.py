"""The commands where PyPI has no wheel of PyBullet."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

BLOCKED = """import sys
sys.modules["pybullet"] = None
from psom.experiments.cli.app import main
main()"""


def psom(folder, *arguments):
    command = [sys.executable, "-c", BLOCKED, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_the_puma_records_analytic_pixels_among_obstacles_and_says_so(tmp_path):
    ran = psom(tmp_path, "record", "--config", "table")
    assert (ran.returncode, len(ran.stdout.splitlines())) == (0, 244)
    assert "all pixels are analytic" in ran.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "record --images shots",
        "record --config panda",
        "reproduce --config rendered.toml",
        "animate -o cell.png",
        "gui",
    ],
)
def test_what_needs_it_says_how_to_get_it_and_writes_nothing(tmp_path, arguments):
    (tmp_path / "rendered.toml").write_text('detection.source = "rendered"')
    ran = psom(tmp_path, *arguments.split())
    assert (ran.returncode, ran.stdout) == (2, "")
    assert "needs PyBullet" in ran.stderr and ".[sim]" in ran.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["rendered.toml"]


@pytest.mark.parametrize(
    ("platform", "machine", "python", "has_wheel"),
    [
        ("linux", "x86_64", "3.11", True),
        ("linux", "x86_64", "3.12", False),
        ("linux", "aarch64", "3.11", False),
        ("darwin", "x86_64", "3.11", False),
        ("win32", "AMD64", "3.11", False),
    ],
)
def test_a_plain_install_takes_it_only_as_a_wheel(platform, machine, python, has_wheel):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    (pybullet,) = (Requirement(line) for line in project["dependencies"] if "pybullet" in line)
    where = {"sys_platform": platform, "platform_machine": machine, "python_version": python}
    assert pybullet.marker.evaluate(where) == has_wheel
    assert "3.2.5" in pybullet.specifier
