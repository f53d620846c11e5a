"""The command in a shell: its version, completion and colour."""

import os
import pty
import re
import shutil
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest
from support import FORMAT_1, ROOT, need, start_cli
from typer.testing import CliRunner

from autotune.cli import app


def test_the_version_is_the_projects():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    done = CliRunner().invoke(app, ["--version"])
    assert (done.exit_code, done.stdout) == (0, f"autotune {version}\n")


def test_bash_completes_commands_flags_and_trainers():
    script = """
        autotune --show-completion >completion.sh && source completion.sh
        for line in "autotune ve" "autotune report out --st" "autotune init a"; do
          COMP_WORDS=($line); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
          _autotune_completion autotune; echo "${COMPREPLY[@]}"
        done
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environ = {**os.environ, "PATH": path}
    done = subprocess.run([need("bash"), "-c", script], env=environ, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["verify", "--storage", "apex atari"], done.stderr


def colours_on_a_terminal(arguments, **environ):
    ours, theirs = pty.openpty()
    shown = b""
    with start_cli(*arguments, stdout=theirs, stderr=theirs, environ={"TERM": "xterm", **environ}):
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
        os.close(ours)
    assert b"autotune" in shown
    return re.findall(rb"\x1b\[(?:\d+;)*(?:[349]\d|10\d)[;m]", shown)


@pytest.mark.parametrize("arguments", [["--help"], ["report", "run"]], ids=" ".join)
def test_no_color_takes_the_colour_from_a_terminal(arguments, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    shutil.copytree(FORMAT_1 / "function", "run")
    assert colours_on_a_terminal(arguments)
    assert not colours_on_a_terminal(arguments, NO_COLOR="1")
