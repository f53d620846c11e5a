"""Evaluation and the raw counts in a result, from real processes."""

import json
import sys
import time
from pathlib import Path

import pytest
from support import cli, summary

import autotune

METERED = """
import time
def train(config, meter):
    for _ in range(5):
        for _ in range(20):
            time.sleep(0.005)
            meter.step(2)
            meter.update(8)
        meter.episode(1)
        with meter.phase("evaluation"):
            time.sleep(0.3)
            meter.step(7)
            meter.episode(100)
"""
PROBED = """
import time, gymnasium
env = gymnasium.make("Pendulum-v1")
def play(steps):
    env.reset()
    for _ in range(steps):
        env.step([0.0])
        time.sleep(0.002)
def evaluate():
    play(50)
def score():
    play(20)
for _ in range(5):
    evaluate()
    score()
"""


def diagnosed(**keys):
    Path("space.json").write_text(json.dumps(keys))
    done = cli("diagnose", "--out", "out", "space.json")
    assert done.returncode == 0, done.stderr
    return summary("out"), " ".join(done.stdout.split())


@pytest.mark.slow
def test_a_job_that_mostly_evaluates_and_then_ends_is_measured_without_that():
    Path("mine.py").write_text(METERED)
    result, shown = diagnosed(trainer="mine.py:train")
    counts, share = result["counts"], result["phases"]["evaluation"]
    totals = {"training_steps": 200, "evaluation_steps": 35, "updates": 100, "samples": 800}
    assert counts.items() >= {**totals, "episodes": 5, "runs": 1}.items()
    assert set(counts["sources"].values()) == {"meter"}
    assert counts["evaluation_sec"] >= 1.5
    rate = result["baseline"]["metrics"]["env_steps_per_sec"]
    assert rate == pytest.approx(200 / (counts["seconds"] - counts["evaluation_sec"]), rel=0.4)
    assert ("evaluation_bound" in {f["code"] for f in result["findings"]}) == (share >= 0.5)
    assert "200 training steps, 35 evaluation steps, 100 updates" in shown
    assert "200 training steps" in Path("out/report.html").read_text()


@pytest.mark.slow
def test_progress_names_the_functions_that_train_and_evaluate():
    Path("train.py").write_text(PROBED)
    progress = {"training": ["evaluate"], "evaluation": ["score"]}
    counts = diagnosed(command=[sys.executable, "train.py"], progress=progress)[0]["counts"]
    assert (counts["training_steps"], counts["evaluation_steps"]) == (250, 100)
    assert counts["updates"] is counts["sources"]["updates"] is None


@pytest.mark.slow
def test_a_config_that_finishes_its_job_sooner_can_win():
    def train(config, meter):
        for step in range(1, 151):
            time.sleep(0.01 / config["speed"])
            meter.step(1)
            meter.update(32)
            if step % 50 == 0:
                time.sleep(0.15)

    result = autotune.search(train, space={"speed": [1, 4]}, baseline={"speed": 1}, out="out")
    assert result.best == {"speed": 4}
