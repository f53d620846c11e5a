"""Learning checks in real processes."""

import json
import re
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


SAVES = """
import random, sys, time
import autotune

rate, seed = int(sys.argv[1]), int(sys.argv[2])
random.seed(seed)
meter, start = autotune.Meter(), time.monotonic()
for episode in range(1, 251):
    time.sleep(max(start + 4 * episode / rate - time.monotonic(), 0))
    meter.step(4)
    meter.update(32)
    meter.episode(min(episode, 100) + random.random())
with open("model.txt", "w") as file:
    print(rate, seed, file=file)
"""


def test_a_search_checks_the_learning_resumes_and_hands_over_a_trained_model():
    Path("train.py").write_text(SAVES)
    keys = {"command": [sys.executable, "train.py", "{rate}", "{seed}"], "measure": QUICK, **TWO}
    Path("space.yaml").write_text(json.dumps(keys | {"verify": {"steps": 1000, "seeds": 1}}))
    with start_cli("search", "space.yaml") as process:
        wait_for(lambda: list(FOLDER.glob("logs/*test-baseline*")))
        process.send_signal(signal.SIGINT)
        stdout, _ = process.communicate()
    assert (process.returncode, stdout.splitlines()[0]) == (130, "Not finished")
    assert summary(FOLDER)["best_pick"] == "baseline"

    done = cli("search", "space.yaml")
    assert done.returncode == 0, done.stderr
    assert re.match(r"Your run: .* s -> .* s, with the same final return\n", done.stdout)
    facts = summary(FOLDER)
    assert (facts["best_pick"], facts["whole_run"]["checked_share"]) == ("same_return", 1)
    trained = facts["trained"]
    assert str(FOLDER / trained["files"]) in done.stdout
    assert (FOLDER / trained["files"] / "model.txt").read_text() == f"2000 {trained['seed']}\n"
    assert not Path("model.txt").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "words"), [("crashes", "the loss is NaN"), ("diverges", "returns turned to NaN")]
)
def test_a_closure_is_verified_and_a_late_failure_is_worse(fault, words):
    def train(config, meter):
        learns({**config, fault: 2000}, meter)

    settings = {"enabled": False, "seeds": 2, "time": 2}
    assert autotune.search(train, **TWO, measure=QUICK, verify=settings, out="mine").speedup > 2
    assert "cannot be imported" in cli("verify", "mine").stderr
    assert autotune.verify("mine").best == autotune.load("mine").best == {"rate": 500}
    (finalist,) = summary("mine")["verify"]["finalists"]
    assert (finalist["learning"], words in finalist["reason"]) == ("worse", True)


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "status"), [([], 0), (["--verify"], 1)])
def test_a_trainer_with_no_returns_is_told_what_to_add_after_one_short_run(tmp_path, flags, status):
    space = write_space(tmp_path, "learns", **TWO, fixed={"silent": True}, verify={"time": 5})
    done = cli("search", space, *flags)
    assert (done.returncode, "meter.episode(" in done.stdout + done.stderr) == (status, True)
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
    assert (refused.returncode, "progress.returns" in refused.stderr, FOLDER.exists()) == (
        2,
        True,
        False,
    )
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
