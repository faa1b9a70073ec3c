"""The guide's own commands and code, run in order as a reader would."""

import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

from psom.experiments.cli.app import main

GUIDE = Path(__file__).parents[1] / "docs" / "guide.md"


def test_the_guide_leads_to_a_calibration_and_restores_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text, names, printed = GUIDE.read_text(encoding="utf-8"), {}, {}
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(block, names)
            continue
        for line in block.splitlines():
            monkeypatch.setattr(sys, "argv", shlex.split(line, comments=True))
            with pytest.raises(SystemExit) as ended:
                main()
            out, err = capsys.readouterr()
            assert (sys.argv[0], ended.value.code) == ("psom", int("exits with 1" in line)), err
            printed[sys.argv[1], ended.value.code] = out

    assert "Moved: left" in printed["check", 1]
    assert "right" not in printed["check", 1]
    reference_mm = re.search(r"to observe: here \((.*?)\) mm", text)[1].split(",")
    np.testing.assert_allclose(names["aimed"].investment.reference_mm, np.float64(reference_mm))
    np.testing.assert_allclose(names["hit"].position_mm, [725, 0, 572], atol=0.01)
    assert names["statuses"][0] != "ok" == names["statuses"][-1]
