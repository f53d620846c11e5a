"""Learning checks in real processes."""

import json
import signal
import sys
from pathlib import Path

import pytest
from support import QUICK, cli, rows, start_cli, summary, wait_for, write_space
from toys import learns

import autotune

FOLDER = Path("results/space")
TWO = {"space": {"rate": [500, 2000]}, "baseline": {"rate": 500}}
THREE_SEEDS = {"target_return": -40, "seeds": 3, "time": 5}

PRINTS = """
import sys, time
rate, seed = int(sys.argv[1]), int(sys.argv[2])
start = time.monotonic()
gives_up = rate == 500 and sys.argv[3] == "false"  # so that the verdict does not rest on times
for episode in range(1, 50 if gives_up else 10**6):
    time.sleep(max(start + 4 * episode / rate - time.monotonic(), 0))
    print(f"step={4 * episode} R={episode - 100}")
"""


def test_search_and_verify_with_an_interruption(tmp_path):
    journal = tmp_path / "trained"
    space = write_space(
        tmp_path,
        "learns",
        **TWO,
        fixed={"journal": str(journal)},
        isolate=False,
        verify=THREE_SEEDS,
    )
    with start_cli("search", space, "--verify") as process:
        wait_for(lambda: journal.exists() and len(journal.read_text().splitlines()) >= 2)
        process.send_signal(signal.SIGINT)
        stdout, stderr = process.communicate()
    assert process.returncode == 130
    assert stderr.index("This takes at most") < stderr.index("seed 1 of 3, baseline: reached")
    assert "Learning was not checked" in stdout
    assert summary(FOLDER)["picks"]["fastest"]["learning"] == "not_checked"
    first = rows(FOLDER / "verify.csv")[0]

    done = cli("verify", FOLDER)
    assert (done.returncode, "sooner to a return of -40" in done.stdout) == (0, True)
    assert "not checked" not in done.stdout + (FOLDER / "recommended.yaml").read_text()
    assert summary(FOLDER)["best_pick"] == "fastest_to_target"
    table = rows(FOLDER / "verify.csv")
    assert table[0]["log"] == first["log"]
    # The last 20 of 70 episodes average -39.5. A reading comes every 0.05 s, at most 100 steps.
    assert all(280 <= int(row["steps_to_target"]) <= 380 for row in table)
    trained = {tuple(json.loads(line)) for line in journal.read_text().splitlines()}
    assert trained == {(rate, seed) for rate in (500, 2000) for seed in (2000, 3000, 4000)}


@pytest.mark.slow
def test_a_closure_is_verified_and_a_late_crash_is_worse():
    def train(config, meter):
        learns({**config, "crashes": 2000}, meter)

    settings = {"seeds": 3, "time": 2}
    assert autotune.search(train, **TWO, measure=QUICK, verify=settings, out="mine").speedup > 2
    assert "cannot be imported" in cli("verify", "mine").stderr
    assert autotune.verify("mine").best == autotune.load("mine").best == {"rate": 500}
    facts = summary("mine")["verify"]
    assert -30 < facts["target_return"] < -20  # 80% of the way from about -88 to -10
    assert facts["finalists"][0]["learning"] == "worse"
    assert facts["finalists"][0]["reason"] == "RuntimeError: the loss is NaN"


@pytest.mark.slow
def test_a_trainer_with_no_returns_is_told_what_to_add_after_one_short_run(tmp_path):
    space = write_space(tmp_path, "learns", **TWO, fixed={"silent": True}, verify={"time": 5})
    done = cli("search", space, "--verify")
    assert (done.returncode, "meter.episode(" in done.stderr) == (1, True)
    (run,) = rows(FOLDER / "verify.csv")
    assert run["ending"] == "no_returns"
    assert summary(FOLDER)["picks"]["fastest"]["learning"] == "not_checked"


@pytest.mark.slow
def test_a_command_is_verified_once_its_file_has_a_pattern_for_returns():
    Path("train.py").write_text(PRINTS)
    keys = {
        "command": [sys.executable, "train.py", "{rate}", "{seed}", "{speed_trial}"],
        "measure": QUICK,
        **TWO,
    }
    progress = {"steps": r"step=(\d+)"}
    Path("space.yaml").write_text(json.dumps({**keys, "progress": progress}))
    refused = cli("search", "space.yaml", "--verify")
    assert (refused.returncode, "returns:" in refused.stderr, FOLDER.exists()) == (2, True, False)
    autotune.search("space.yaml")
    with pytest.raises(autotune.SpaceError, match="reads no episode returns"):
        autotune.verify(FOLDER)

    progress["returns"] = r"R=(\S+)"
    Path("space.yaml").write_text(json.dumps({**keys, "progress": progress, "verify": THREE_SEEDS}))
    assert autotune.verify(FOLDER).best == {"rate": 2000}
    assert summary(FOLDER)["picks"]["fastest_to_target"]["learning"] == "as_good"

    Path("train.py").write_text(PRINTS + "print()")
    with pytest.raises(autotune.ResumeError, match="has changed"):
        autotune.verify(FOLDER)


def test_a_folder_with_no_search_is_refused():
    with pytest.raises(autotune.ResumeError, match="not a run folder"):
        autotune.verify("nowhere")
    assert not Path("nowhere").exists()
