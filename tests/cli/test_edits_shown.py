"""An edit of the script is shown only once a run has had the measured config with it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import QUICK, cli, summary

pytestmark = pytest.mark.slow

SCRIPT = """import sys, time, gymnasium
def main():
\tenvs = gymnasium.make_vec("CartPole-v1", 1); envs.reset()
\tif sys.argv[1:]: sys.exit(print(envs.num_envs, *sys.argv[1:]))
\tfor _ in range({steps}): envs.step(envs.action_space.sample()), time.sleep(0.002)
main()
"""


def search(source):
    Path("t.py").write_text(source)
    keys = {"command": [sys.executable, "t.py"], "flags": {}, "measure": QUICK, "verify": False}
    keys |= {"overrides": {"gymnasium.make_vec.num_envs": "{n}"}}
    Path("s.yaml").write_text(json.dumps(keys | {"space": {"n": [16]}, "baseline": {"n": 1}}))
    return cli("search", "s.yaml").stdout.split("\n")


def test_the_printed_line_can_be_pasted_where_it_says_also_after_a_new_comment():
    source = SCRIPT.format(steps="10**7 // envs.num_envs")
    assert "  t.py:3: change this line to:" in search(source)
    assert cli("run", "results/s", "--", "--seed", "2").stdout == "16 --seed 2\n"

    Path("t.py").write_text(source := f"# My trainer.\n{source}")
    assert "none has been tried on the script as it is now" in cli("report", "results/s").stdout
    printed, lines = search(source), source.split("\n")
    lines[3] = printed[printed.index("  t.py:4: change this line to:") + 1].removeprefix(" " * 6)
    Path("t.py").write_text("\n".join(lines))
    assert subprocess.check_output([sys.executable, "t.py", "x"], text=True) == "16 x\n"


def test_an_edit_that_does_not_work_is_not_shown():
    source = SCRIPT.format(steps=10**7)
    # The script checks its own source, and so fails once that is edited.
    printed = search(
        source.replace("main()\n", "assert '1' + '6' not in open(__file__).read()\nmain()\n")
    )
    assert any("since the edited script failed (AssertionError)" in line for line in printed)
    assert summary("results/s")["picks"]["fastest"]["edits"] == []
    assert any(line.startswith("To train: autotune run ") for line in printed)


def test_a_switch_is_set_before_training_where_an_import_comes_after_it():
    source = """import time, gymnasium, torch
env, net = gymnasium.make("CartPole-v1"), torch.nn.Linear(4, 2)
optimiser = torch.optim.SGD(net.parameters(), 0.1)
while True:
    env.reset(), env.step(0), net(torch.ones(4)).sum().backward(), optimiser.step()
    time.sleep(0.02 if torch.distributions.Distribution._validate_args else 0.002)
import csv
"""
    Path("t.py").write_text(source)
    keys = {"command": [sys.executable, "t.py"], "flags": {}, "measure": QUICK}
    keys |= {"overrides": {"torch.distributions.validate_args": "{checks}"}}
    keys |= {"space": {"checks": [False]}, "baseline": {"checks": True}}
    Path("s.yaml").write_text(json.dumps(keys))
    assert "  t.py:1: after this line, add:" in cli("search", "s.yaml").stdout
