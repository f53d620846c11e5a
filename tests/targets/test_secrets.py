"""API keys reach the trainer, and none of the files that people share."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from simulation import simulate
from support import CPU_MACHINE, FORMAT_1, cli, experiment_of, summary, write_space

from autotune.config.load import load_space
from autotune.operations import rebuild_outputs, stored_notices
from autotune.store.journal import open_journal
from autotune.store.run import OUTPUT_FILES, RUN_FILE, read_run

HEX = "0123456789abcdef0123456789abcdef01234567"


def load(words="", **keys):
    return experiment_of(command=f"true {{n}} {words}", space={"n": [1]}, baseline={"n": 1}, **keys)


def baseline_of(experiment):
    return experiment.invocation({"n": 1}, 0, Path("/trial"), speed_trial=True)


@pytest.mark.parametrize(
    ("keys", "secret"),
    [
        ({"environ": {"WANDB_API_KEY": HEX}}, HEX),
        ({"environ": {"MY_TOKEN": "plainwords"}}, "plainwords"),
        ({"environ": {"TRACKING_URI": "postgres://me:hunter2@localhost/runs"}}, "hunter2"),
        ({"environ": {"AWS_SECRET_ACCESS_KEY": "/JalrXUtn/K7MDENG"}}, "/JalrXUtn/K7MDENG"),
        ({"environ": {"DB_PASSWORD": "\\$ECRET9x"}}, "$ECRET9x"),
        ({"words": "--db 'postgres://me:$ecret9x@localhost'"}, "$ecret9x"),
        ({"words": "--password '~tilde99'"}, "~tilde99"),
        ({"words": "--token SECRET4xyz"}, "SECRET4xyz"),
        ({"words": "logger.token=SECRET4xyz"}, "SECRET4xyz"),
        ({"words": f"--wandb-key {HEX}"}, HEX),
        ({"words": "--db-password=hunter2"}, "hunter2"),
        ({"words": f"+logger.api_key={HEX}"}, HEX),
        ({"words": f"--login hf_{HEX}"}, f"hf_{HEX}"),
        ({"words": f"--header 'Authorization: Bearer {HEX}'"}, HEX),
        ({"words": f"""--logger '{{{{"apiKey": "{HEX}"}}}}'"""}, HEX),
        ({"words": "--api-key {k}", "fixed": {"k": HEX}}, HEX),
        ({"words": f"--note {HEX}", "environ": {"COMET_API_KEY": HEX}}, HEX),
        ({"trial_args": f"--token {HEX}"}, HEX),
        ({"words": "{config_file}", "config_file": {"path": "c.yaml"}}, HEX),
        ({"words": "--login $EXPORTED"}, HEX),
    ],
)
def test_a_secret_is_passed_on_but_neither_stored_nor_shown(keys, secret, monkeypatch):
    monkeypatch.setenv("EXPORTED", HEX)
    Path("c.yaml").write_text(f"logger:\n  api_key: {HEX}\n")
    experiment = load(**keys)
    invocation = baseline_of(experiment)
    assert secret in json.dumps([invocation.argv, invocation.environ, invocation.files])
    assert secret not in experiment.asked.model_dump_json()
    assert secret not in experiment.target.name + invocation.shell_line()
    assert secret not in experiment.secrets.hide(f"ValueError: cannot log in with {secret}")


def test_settings_that_only_sound_like_secrets_stay_readable():
    words = (
        "--obs-key image --max-tokens 4096 --eos-token end --key-file /keys/a.pem --forward-pass 2"
        " --secret /run/secrets/db --private-key ~/id"
    )
    experiment = load(words, environ={"TOKENIZERS_PARALLELISM": "false"}, fixed={"key": "reward"})
    assert "<secret" not in experiment.asked.model_dump_json()


def shared_text(folder):
    paths = [Path(folder, name) for name in OUTPUT_FILES]
    return "".join(path.read_text(encoding="utf-8") for path in paths if path.exists())


def test_a_report_rebuilt_from_format_1_has_no_secret():
    shutil.copytree(FORMAT_1 / "command", "old")
    header, journal = json.loads(Path("old", RUN_FILE).read_text()), Path("old/measurements.jsonl")
    for revision in header["history"]:
        revision["request"]["environ"]["WANDB_API_KEY"] = HEX
    Path("old", RUN_FILE).write_text(json.dumps(header))
    first = json.loads(journal.read_text().splitlines()[0])
    failure = {"status": "crashed", "reason": f"refused {HEX}", "trial": 9, "metrics": {}}
    with journal.open("a") as file:
        print(json.dumps(first | failure | {"config": {"rate": 5, "num_threads": 1}}), file=file)
    rebuild_outputs(read_run(Path("old")))
    assert "refused <secret:WANDB_API_KEY>" in Path("old/trials.csv").read_text()
    assert HEX not in shared_text("old")


@pytest.mark.parametrize("space_file", ["s.yaml", None])
def test_resuming_format_1_hides_its_secret_or_says_that_it_stays(space_file, no_fsync):
    Path("s.yaml").write_text(
        f"command: true {{n}} --api-key {HEX}\nspace: {{n: [1]}}\nbaseline: {{n: 1}}"
    )
    loaded, stored = load_space(Path("s.yaml"), {}), Path("old", RUN_FILE)
    experiment = loaded.fit(CPU_MACHINE)
    simulate("old", experiment, lambda task: 100, code=loaded.code)
    text = stored.read_text().replace('"format": 2', '"format": 1')
    stored.write_text(text.replace("<secret:API_KEY>", HEX))
    assert HEX in stored.read_text()
    for _ in range(2):
        with open_journal(Path("old"), experiment, loaded.code, 0, space_file) as journal:
            told = "holds API_KEY in the clear" in " ".join(stored_notices(journal.run))
        assert journal.run.measurements
        assert (HEX in stored.read_text()) == told == (space_file is None)


SCRIPT = """
import os, sys, time
given = f"{sys.argv[4]} {os.environ['WANDB_API_KEY']}"
if sys.argv[1] == "2":
    raise RuntimeError(f"cannot log in with {given}")
while sys.argv[2] == "true":
    print(f"step={int(time.monotonic() * 1000)}")
    time.sleep(0.01)
print(given)
"""


@pytest.mark.slow
def test_a_search_shares_no_secret_and_its_pick_still_gets_them(tmp_path):
    Path("train.py").write_text(SCRIPT)
    space = write_space(
        tmp_path,
        trainer=None,
        command=f"{sys.executable} train.py {{n}} {{speed_trial}} --password hunter2",
        environ={"WANDB_API_KEY": HEX},
        progress={"steps": r"step=(\d+)"},
        space={"n": [1, 2]},
        baseline={"n": 1},
    )
    assert cli("search", space, "--out", "out").returncode == 0
    shared = shared_text("out") + Path("out", RUN_FILE).read_text()
    assert "cannot log in" in shared
    assert HEX not in shared
    assert "hunter2" not in shared
    assert cli("run", "out").stdout == f"hunter2 {HEX}\n"

    space.unlink()
    assert "Export PASSWORD" in cli("run", "out").stderr
    exported = {**os.environ, "PASSWORD": "a", "WANDB_API_KEY": "b"}
    line = summary("out")["baseline"]["command"]
    assert subprocess.check_output(line, shell=True, env=exported, text=True) == "a b\n"
