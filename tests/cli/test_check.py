"""What ``autotune check`` says of a command, and the streams and paths that it may be given."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import TOYS, need, write_space
from typer.testing import CliRunner

from autotune.cli import app
from autotune.cli.check import check_space

COMMAND = {"trainer": None, "command": "true {n}", "space": {"n": [1, 2]}, "baseline": {"n": 1}}


@pytest.mark.parametrize(
    ("keys", "line"),
    [
        ({}, "Isolation: on"),
        ({"isolate": False}, "Isolation: off"),
        ({"trainer": f"{TOYS}:paced", "command": None}, "Isolation: on"),
        ({"trainer": f"{TOYS}:paced", "command": None, "isolate": False}, "Isolation: off"),
        ({"trial_args": "--eval-freq -1"}, "Only in speed trials (trial_args): --eval-freq -1"),
        ({"command": "true {n} ~/runs ''"}, "Trainer: true {n} ${HOME}/runs ''"),
    ],
)
def test_check_says_how_trials_will_run(keys, line):
    assert f"\n{line}" in "\n" + check_space(write_space(".", **COMMAND | keys))


@pytest.mark.parametrize(
    ("arguments", "fails"), [("check space.yaml >&- <&-", False), ("--help >/dev/full", True)]
)
def test_a_closed_or_full_stream_gives_no_traceback(arguments, fails):
    write_space(".", **COMMAND)
    command = [need("bash"), "-c", f'"$0" -m autotune {arguments}', sys.executable]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (bool(done.returncode), "Traceback" in done.stderr) == (fails, False)


@pytest.mark.parametrize("command", ["check", "report", "run", "diagnose"])
def test_a_name_that_is_too_long_is_bad_input(command):
    done = CliRunner().invoke(app, [command, "x" * 300 + ".yaml"])
    assert (done.exit_code, "File name too long" in done.output) == (2, True)


def test_a_deleted_working_folder_is_named(monkeypatch, tmp_path):
    Path("gone").mkdir()
    monkeypatch.chdir("gone")
    (tmp_path / "gone").rmdir()
    done = CliRunner().invoke(app, ["check", "space.yaml"])
    assert (done.exit_code, "has been deleted" in done.output) == (2, True)
