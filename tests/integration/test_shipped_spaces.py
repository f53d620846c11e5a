"""Each shipped space file's baseline, measured once by the real tuner."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from support import ROOT, cli, rows

SPACES = ROOT / "search_spaces"
# The wait for a first update grows with the warm-up, and a learner beside runners starts slowly.
RLLIB_MEASURE = {"warmup": "4s", "duration": "1s"}


def measure_baseline(name, before=(), measure=None):
    space = Path(shutil.copytree((SPACES / name).parent, "copy"), Path(name).name)
    # With a limit that nothing meets, there is nothing to confirm.
    keys = {**YAML().load(space), "limits": {"ram_gib": {"max": 0.001}}, "measure": measure or {}}
    if "num_threads" in keys["space"]:
        keys["baseline"]["num_threads"] = 1  # on a busy machine, more threads wait for each other
    space.write_text(json.dumps(keys))
    search = [sys.executable, "-m", "autotune", "search", space, "--trials", "1", "--out", "out"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [*before, *search], env={**os.environ, "PATH": path}, capture_output=True, text=True
    )
    assert Path("out/trials.csv").exists(), done.stderr
    (trial,) = rows("out/trials.csv")
    assert trial["status"] == "ok", done.stderr
    return float(trial["updates_per_step"]), float(trial["samples_per_step"])


@pytest.mark.parametrize(
    ("name", "ratios"),
    [
        ("sb3/dqn.yaml", (1 / 2, 32)),
        ("sb3/ppo.yaml", (10 / 64, 10)),
        ("sb3/sac.yaml", (1, 256)),
        ("torchrl/ppo.yaml", (4 / 64, 4)),
    ],
)
def test_the_measured_training_ratios_are_the_scripts(name, ratios):
    assert measure_baseline(name) == pytest.approx(ratios, rel=1e-4)


def test_rllibs_dqn_is_measured(with_rllib):
    assert measure_baseline("rllib/dqn.yaml", with_rllib) == pytest.approx((1 / 4, 8), rel=0.02)


def test_rllibs_impala_is_measured(with_rllib):
    updates, samples = measure_baseline("rllib/impala.yaml", with_rllib, RLLIB_MEASURE)
    assert samples / updates == pytest.approx(500, rel=0.1)


def test_cleanrls_space_is_valid_once_the_user_supplies_the_script():
    shutil.copy(SPACES / "cleanrl" / "ppo.yaml", ".")
    Path("ppo.py").touch()
    checked = cli("check", "ppo.yaml", environ={"PATH": str(Path(sys.executable).parent)})
    assert "--num-envs 4 --num-steps 128 --num-minibatches 4" in checked.stdout, checked.stderr
