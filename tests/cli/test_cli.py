"""The commands, run as a user runs them."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from support import ROOT, cli, rows, start_cli, summary, write_space

RATES = {"space": {"rate": [1000, 4000]}, "baseline": {"rate": 1000}}


def test_a_search_recommends_writes_every_output_and_then_has_nothing_left_to_do(tmp_path):
    space = write_space(
        tmp_path,
        space={"rate": [1000, 4000], "update_every": [4, 32]},
        baseline={"rate": 1000, "update_every": 4},
        fixed={"batch": 32},
    )
    done = cli("search", space, "-v")
    assert done.returncode == 0, done.stderr
    assert "rate: 1000 -> 4000" in done.stdout
    assert "Learning was not checked" in done.stdout
    assert re.search(r"^trial 3: .* steps/s ", done.stderr, re.MULTILINE)
    assert "\x1b" not in done.stdout + done.stderr

    folder = Path("results/space")
    pick = summary(folder)["picks"]["fastest"]
    assert pick["config"] == {"batch": 32, "rate": 4000, "update_every": 4}
    assert pick["speedup"] == pytest.approx(4, rel=0.1)
    assert yaml.safe_load((folder / "recommended.yaml").read_text())["config"] == pick["config"]
    assert sorted(row["feasible"] for row in rows(folder / "trials.csv")) == 2 * ["false"] + 2 * [
        "true"
    ]
    assert rows(folder / "pareto.csv")[0]["params_rate"] == "4000"
    assert (folder / "logs" / "0000-trial-0.log").read_text().startswith(f"$ {sys.executable}")

    before = {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    assert cli("search", space).stdout == done.stdout
    assert len(done.stdout.splitlines()) <= 24
    (folder / "trials.csv").unlink()
    assert cli("report", folder).stdout == done.stdout
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.slow
def test_on_a_terminal_progress_is_live(tmp_path):
    ours, theirs = pty.openpty()
    space = write_space(tmp_path, **RATES, measure={"duration": 0.4, "warmup": 0})
    environ = {"TERM": "xterm", "COLUMNS": "120"}
    shown = b""
    with start_cli("search", space, stderr=theirs, environ=environ) as process:
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
        os.close(ours)
        process.communicate()
    assert re.search(rb"measuring .* \| best so far [\d,]+ steps/s", shown)


def test_a_wrong_file_gives_status_2_before_anything_is_written(tmp_path):
    Path("dqn.yaml").write_text("trainer: dqn\nspace:\n  num_env: [1, 2]\n")
    for command in ("search", "check"):
        done = cli(command, "dqn.yaml")
        assert (done.returncode, done.stdout) == (2, "")
        assert (
            done.stderr
            == "dqn.yaml:3: space.num_env is not a knob of dqn. Did you mean num_envs?\n"
        )
    assert os.listdir() == ["dqn.yaml"]


@pytest.mark.parametrize("option", [("--time", "soon"), ("--trials", "0"), ("--seed", "-1")])
def test_a_wrong_option_gives_status_2(tmp_path, option):
    done = cli("search", write_space(tmp_path, **RATES), *option)
    assert done.returncode == 2
    assert option[0][2:] in done.stderr


def test_a_failing_baseline_gives_status_1_with_its_last_lines_and_its_log(tmp_path):
    space = write_space(tmp_path, "behave", space={"mode": ["fine"]}, baseline={"mode": "raises"})
    done = cli("search", space)
    assert done.returncode == 1
    assert 'raise ValueError(f"bad shape' in done.stderr
    assert "autotune/cli" not in done.stderr
    assert "ValueError: bad shape" in Path(done.stderr.split("Log: ")[1].strip()).read_text()
    assert summary("results/space")["best_pick"] is None


def test_limits_that_nothing_meets_give_status_1(tmp_path):
    done = cli("search", write_space(tmp_path, **RATES, limits={"ram_gib": {"max": 1e-6}}))
    assert done.returncode == 1
    assert re.search("No config (met|is known to meet) the limits", done.stdout)


def test_check_shows_the_knobs_the_count_and_the_baseline():
    done = cli("check", ROOT / "search_spaces" / "quickstart.yaml")
    assert done.returncode == 0
    assert "num_envs: 1, 4, 16" in done.stdout
    assert "Valid configs: 36 of 36" in done.stdout
    assert "Baseline: num_envs=1 batch_size=64" in done.stdout


def test_init_writes_a_valid_file_and_never_overwrites_one():
    assert cli("init").returncode == 0
    assert cli("check", "space.yaml").returncode == 0
    Path("space.yaml").write_text("mine")
    assert cli("init").returncode == 2
    assert Path("space.yaml").read_text() == "mine"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "autotune", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "optuna", "pandas", "scipy", "numpy"}


def test_inherited_variables_are_never_stored(tmp_path):
    environ = {"API_TOKEN": "s3cret-token", "PYTHONPATH": "/s3cret/path"}
    assert cli("search", write_space(tmp_path, **RATES), environ=environ).returncode == 0
    stored = [path for path in Path("results").rglob("*") if path.is_file()]
    assert len(stored) > 10
    assert not [path for path in stored if b"s3cret" in path.read_bytes()]
    assert json.loads(Path("results/space/run.json").read_text())["workdir"] == "../.."


def test_a_script_or_a_space_file_in_the_wrong_place_gets_the_right_command():
    Path("train.py").write_text("import torch\n")
    assert "`autotune diagnose -- python train.py`" in cli("search", "train.py").stderr
    Path("results/ppo").mkdir(parents=True)
    Path("results/ppo/run.json").touch()
    assert cli("report", "ppo.yaml").stderr.endswith("Did you mean results/ppo?\n")
