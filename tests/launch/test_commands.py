"""Unmodified scripts: their placeholders, config files, progress and real runs."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import QUICK, cli, experiment_of, rows, summary, write_space

import autotune
from autotune import ResumeError, SpaceError

FOLDER = Path("results/space")
SCRIPT = """
import json, os, sys, time
import yaml
options = dict(word[2:].split("=", 1) for word in sys.argv[1:] if "=" in word)
config = yaml.safe_load(open(options["config"]))
json.dump([sys.argv[1:], os.environ["LABEL"], config], open(options["dir"] + "/seen.json", "w"))
start = time.monotonic()
while options["speed"] == "true":  # and it never flushes
    steps = int((time.monotonic() - start) * config["train"]["rate"])
    print(f"step={steps:,} grad={steps} R=-1.5")
    time.sleep(0.01)
sys.exit(7)
"""
CONFIG = "# mine\ntrain: {rate: 1, lr: 1.0e-3, fast: yes, layers: [1, 2]}\nname: '007'\n"


def load(**keys):
    Path("train.py").touch()
    keys = {"space": {"x": [1, 2]}, "baseline": {"x": 1}, **keys}
    return experiment_of(**keys)


def invoke(experiment):
    return experiment.invocation(experiment.space.baseline, 5, Path("/runs/a b"), speed_trial=True)


def test_placeholders_fill_anywhere_and_a_value_is_never_split():
    space = load(
        command=f"{sys.executable} train.py --x={{x}} n:{{env.n}} {{flag}} {{words}} {{none}} "
        "'{{\"seed\": {seed}}}' {trial_dir}/tb {speed_trial} {net}",
        fixed={"flag": "", "words": "a b; c", "none": None, "net": [64, 64]},
        derived={"env.n": "2 * x"},
        environ={"FLAGS": "--n={x}", "ONE": 1},
    )
    filled = invoke(space)
    assert filled.argv[2:] == (
        *("--x=1", "n:2", "a b; c", '{"seed": 5}', "/runs/a b/tb", "true", "[64,64]"),
    )
    assert (filled.environ, filled.folder) == ({"FLAGS": "--n=1", "ONE": "1"}, "/runs/a b")


def test_placeholders_need_no_quotes_in_yaml():
    Path("train.py").touch()
    command = f"command: [{sys.executable}, train.py, --n, {{x}}, --on, no]\n"
    Path("space.yaml").write_text(command + "space: {x: [1, 2]}\nbaseline: {x: 2}")
    space = experiment_of("space.yaml")
    assert invoke(space).argv[2:] == ("--n", "2", "--on", "no")


@pytest.mark.parametrize("name", ["config.yaml", "config.json"])
def test_a_patched_config_differs_only_where_it_is_set(name):
    original = yaml.safe_load(CONFIG)
    Path(name).write_text(CONFIG if name.endswith("yaml") else json.dumps(original))
    changes = {"train.rate": "{x}", "train.lr": "{lr}", "train.layers.1": "{word}"}
    space = load(
        command=[sys.executable, "train.py", "{config_file}"],
        config_file={"path": name, "set": changes},
        fixed={"lr": 1e-5, "word": "no"},
        baseline={"x": 9},
    )
    filled = invoke(space)
    copy = (yaml.safe_load if name.endswith("yaml") else json.loads)(filled.files[name])
    assert copy == {
        "train": {"rate": 9, "lr": 1e-5, "fast": True, "layers": [1, "no"]},
        "name": "007",
    }
    assert filled.argv[2] == f"/runs/a b/{name}"


PYTHON = f"{sys.executable} train.py"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"command": PYTHON}, "space.x reaches the trainer nowhere"),
        ({"command": PYTHON, "derived": {"y": "x"}}, "space.x reaches the trainer nowhere"),
        ({"command": PYTHON + " {x} {sed}"}, "unknown placeholder {sed}. Did you mean seed?"),
        ({"command": PYTHON + " {x"}, "stray brace"),
        ({"command": PYTHON + " {x} > log"}, "there is no shell"),
        ({"command": PYTHON + " {x} $NOT_EXPORTED"}, "uses $NOT_EXPORTED, which is not set"),
        ({"command": PYTHON + " '{x}"}, "cannot be split"),
        ({"command": "no-such-program {x}"}, "is not on the PATH"),
        ({"command": f"{sys.executable} trian.py {{x}}"}, "Did you mean train.py?"),
        ({"command": PYTHON + " {x}", "trainer": "dqn"}, "Keep one"),
        ({"command": PYTHON + " {x}", "progress": "tdqm"}, "Did you mean tqdm?"),
        ({"command": PYTHON + " {x}", "progress": {"steps": r"\d+"}}, "needs a group"),
        ({"command": PYTHON + " {x}", "progress": {"steps": "("}}, "not a valid pattern"),
        ({"command": PYTHON + " {x}", "progress": {"updates": "(.)"}}, "a pattern for steps"),
        ({"command": PYTHON + " {x}", "progress": {"format": "tqdm", "scale": "x - 2"}}, "above 0"),
        ({"command": PYTHON + " {x}", "config_file": {"path": "c.yaml"}}, "never passed on"),
        ({"command": PYTHON + " {x}", "config_file": {"path": "d.yaml"}}, "cannot be read"),
        (
            {
                "command": PYTHON + " {config_file}",
                "config_file": {"path": "c.yaml", "set": {"train.rat": "{x}"}},
            },
            "config_file.set.train.rat is not in c.yaml. Did you mean rate?",
        ),
    ],
)
def test_a_wrong_command_is_refused_before_the_first_trial(keys, words):
    Path("c.yaml").write_text(CONFIG)
    with pytest.raises(SpaceError) as refusal:
        load(**keys)
    assert words in str(refusal.value)


@pytest.mark.slow
def test_a_script_is_tuned_from_its_output_and_its_pick_runs_as_printed(tmp_path):
    project = tmp_path / "it's mine"
    project.mkdir()
    (project / "train.py").write_text(SCRIPT)
    (project / "config.yaml").write_text(CONFIG)
    space = write_space(
        project,
        trainer=None,
        command=PYTHON + " --config={config_file} --dir={trial_dir} --speed={speed_trial} {note}",
        environ={"LABEL": r"it's \$HOME {rate}"},
        config_file={"path": "config.yaml", "set": {"train.rate": "{rate}"}},
        progress={
            "steps": r"step=(\d+)",
            "updates": r"grad=(\d+)",
            "returns": r"R=(\S+)",
            "scale": "envs",
        },
        fixed={"envs": 4, "note": 'a "b" *'},
        space={"rate": [5000, 20_000]},
        baseline={"rate": 5000},
        measure={"warmup": 0.05, "duration": 0.4},
    )
    checked = cli("check", space).stdout
    done = cli("search", space)
    assert done.returncode == 0, done.stderr
    assert (FOLDER / "logs/0000-trial-0.log").read_text().splitlines()[0][2:] in checked
    pick = summary(FOLDER)["picks"]["fastest"]
    assert pick["metrics"]["env_steps_per_sec"] == pytest.approx(80_000, rel=0.1)
    assert pick["metrics"]["updates_per_step"] == pytest.approx(0.25, rel=0.01)
    assert "samples_per_step" not in pick["metrics"]
    assert len(list(FOLDER.glob("trials/*/seen.json"))) == len(list(FOLDER.glob("logs/*")))
    assert (project / "config.yaml").read_text() == CONFIG

    assert pick["command"] in done.stdout
    assert subprocess.run(pick["command"], shell=True).returncode == 7
    assert cli("run", FOLDER).returncode == 7
    assert cli("run", FOLDER, "--pick", "baseline").returncode == 7
    for place, rate in (
        ("picks/fastest", 20_000),
        ("runs/fastest-1", 20_000),
        ("runs/baseline-1", 5000),
    ):
        arguments, label, config = json.loads((FOLDER / place / "seen.json").read_text())
        assert (arguments[-1], label, config["train"]["rate"]) == (
            'a "b" *',
            f"it's $HOME {rate}",
            rate,
        )

    (project / "config.yaml").write_text(CONFIG.replace("1.0e-3", "0.5"))
    with pytest.raises(ResumeError, match="config file"):
        autotune.search(space)


@pytest.mark.parametrize(
    ("progress", "advice"), [("auto", "set progress to a format"), ("sb3", "verbose=1")]
)
def test_when_nothing_is_seen_the_error_has_the_last_lines_and_what_to_set(progress, advice):
    command = [sys.executable, "-c", "import time; print('iteration {x}'); time.sleep(60)"]
    keys = {"space": {"x": [1]}, "baseline": {"x": 1}, "measure": {"startup_timeout": 1.5}}
    with pytest.raises(autotune.TrainerError) as error:
        autotune.search(command=command, progress=progress, **keys)
    assert "iteration 1" in str(error.value)
    assert advice in str(error.value)


def test_a_scripts_own_meter_takes_the_place_of_its_output(tmp_path):
    program = (
        "import autotune, time\nmeter = autotune.Meter()\nfor n in range(10**6):\n"
        "    print('step=%d' % n); meter.step(10); meter.update({x}); time.sleep(0.002)"
    )
    keys = {"space": {"x": [30]}, "baseline": {"x": 30}, "progress": {"steps": r"step=(\d+)"}}
    result = autotune.search(command=[sys.executable, "-c", program], measure=QUICK, **keys)
    assert result.trials.samples_per_step[0] == pytest.approx(3)


@pytest.mark.slow
def test_run_trains_a_function_with_its_threads_applied(tmp_path):
    Path("train.py").write_text(
        "import os, time\ndef train(config, meter):\n    steps = 0\n    while meter.running:\n"
        "        meter.step(5); meter.update(1); steps += 5; time.sleep(0.002)\n"
        "    print(steps, config, meter.speed_trial, os.environ['OMP_NUM_THREADS'])"
    )
    keys = {
        "trainer": "train.py:train",
        "space": {"num_threads": [3]},
        "baseline": {"num_threads": 3},
    }
    assert cli("search", write_space(tmp_path, **keys)).returncode == 0
    assert len(rows(FOLDER / "trials.csv")) == 1
    assert cli("run", FOLDER, "--steps", 50).stdout == "50 {'num_threads': 3} False 3\n"
    wrong = cli("run", FOLDER, "--pick", "fastets")
    assert (wrong.returncode, "Did you mean fastest?" in wrong.stderr) == (2, True)
