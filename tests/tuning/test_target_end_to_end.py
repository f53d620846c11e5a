"""The search for the time to a target on real processes, as a user runs it."""

import itertools
import sys
import time
from pathlib import Path

import pytest
from support import TOYS, cli, rows, summary, write_space

import autotune
from autotune.space.load import TO_TARGET, load_space
from autotune.store.run import read_run

KNOBS = {"space": {"rate": [100, 200, 2000]}, "baseline": {"rate": 200}}


@pytest.mark.slow
def test_the_flag_turns_a_speed_space_into_a_search_for_the_target():
    space = write_space(".", "learns", **KNOBS)
    done = cli("search", space, "--target-return", "-40", "--time", "30s", "--out", "run")
    assert done.returncode == 0, done.stderr
    assert "sooner to a return of -40" in done.stdout
    assert "Trained on for" in done.stdout

    facts = summary("run")
    assert facts["best_pick"] == "fastest_to_target"
    assert facts["picks"]["fastest_to_target"]["config"] == {"rate": 2000}
    assert facts["verify"]["finalists"][0]["seeds"] >= 4
    assert set(facts["time_to_target"]) == {
        *("budget_sec", "spent_sec", "saved_sec", "payback_runs", "past_target")
    }
    assert facts["time_to_target"]["past_target"]["return"] == -10
    roles = {row["role"] for row in rows("run/verify.csv")}
    assert roles == {"pilot", "tuning", "past_target", "baseline", "finalist"}
    soonest = rows("run/pareto.csv")[0]
    assert soonest["params_rate"] == "2000"
    assert 4 * 60 <= float(soonest["steps_to_target"]) < 4 * 200
    assert 'id="learning-time"' in Path("run/report.html").read_text()

    result = autotune.load("run")
    assert result.speedup == pytest.approx(facts["picks"]["fastest_to_target"]["speedup"], 1e-3)
    assert result.study.metric_names[0] == "time_to_target_sec"
    assert "sooner" in result._repr_html_()
    assert cli("report", "run", "--storage", "sqlite:///study.db").returncode == 0
    refused = cli("verify", "run")
    assert (refused.returncode, "tests its own answer" in refused.stderr) == (2, True)

    # The same folder still serves a search for speed.
    assert cli("search", space, "--out", "run").returncode == 0
    assert summary("run")["best_pick"] == "fastest"


@pytest.mark.slow
def test_the_library_searches_with_jobs_and_an_automatic_target():
    keys = {"objectives": {"time_to_target_sec": "min"}, "budget": {"time": 40}, **KNOBS}
    keys["verify"] = {"steps": 600}
    result = autotune.search(f"{TOYS}:learns", **keys, jobs=2, out="run")
    assert result.best == {"rate": 2000}
    runs = read_run(Path("run")).learning_runs
    assert summary("run")["verify"]["target_return"] == -10
    assert len({run.node for run in runs}) == 2


@pytest.mark.slow
def test_a_trainer_that_reports_no_returns_is_told_how_to():
    space = write_space(".", "learns", **KNOBS, fixed={"silent": True})
    done = cli("search", space, "--target-return", "5", "--time", "9s")
    assert (done.returncode, "meter.episode" in done.stderr) == (1, True)


def test_an_output_with_no_pattern_for_returns_is_refused_before_any_run():
    keys = {"command": [sys.executable, "-c", "{rate}"], "progress": "tqdm", **KNOBS}
    with pytest.raises(autotune.SpaceError, match="returns"):
        autotune.search(**keys, objectives={"time_to_target_sec": "min"}, out="run")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ({"env_steps_per_sec": "max"}, ["time_to_target_sec"]),
        ({"time-to-target-sec": "min", "ram_gib": "min"}, ["time_to_target_sec", "ram_gib"]),
    ],
)
def test_the_flag_keeps_only_objectives_that_were_written_for_a_target(written, kept):
    space = write_space(".", "learns", **KNOBS, objectives=written, verify={})
    assert list(load_space(space, {"objectives": TO_TARGET}).request.objectives) == kept


def test_a_target_that_is_no_number_is_named():
    done = cli("search", write_space(".", "learns", **KNOBS), "--target-return", "high")
    assert (done.returncode, "target_return" in done.stderr) == (2, True)


@pytest.mark.slow
def test_the_target_can_be_for_the_trainers_evaluations():
    def train(config, meter):
        """Its training episodes never improve. It is evaluated after every 20 steps."""
        for count in itertools.count(1):
            time.sleep(1 / config["rate"])
            meter.step(1)
            meter.update(8)
            meter.episode(0)
            if count % 20 == 0:
                with meter.phase("evaluation"):
                    meter.episode(min(count, 300))

    keys = {"space": {"rate": [100, 1000]}, "baseline": {"rate": 100}, "budget": {"time": 60}}
    goal = {"target_return": 100, "returns": "evaluation"}
    objectives = {"time_to_target_sec": "min"}
    assert autotune.search(train, **keys, objectives=objectives, verify=goal).best == {"rate": 1000}
    assert 100 <= summary("results/train")["verify"]["finalists"][0]["steps_to_target"] <= 140
