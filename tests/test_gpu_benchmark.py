"""The command that is kept ready for a machine with a GPU, in a rehearsal on the CPU."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT


@pytest.mark.slow
def test_a_rehearsal_leaves_its_figures_and_claims_no_reading_of_a_gpu():
    command = [sys.executable, ROOT / "benchmarks" / "gpu.py", "readings", "--rehearse"]
    done = subprocess.run([*command, "--out", "out"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + Path("out/readings.log").read_text()
    figures = json.loads(Path("out/figures.json").read_text())
    assert figures["device"] == "the CPU, in a rehearsal"
    holds = [check["holds"] for check in figures["parts"]["readings"]["checks"]]
    assert holds == [True, None, None, None]
