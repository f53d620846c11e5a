"""The commands with which docs/running.md starts a cluster, on a head alone."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from elsewhere import offline_ray
from ray.scripts.scripts import cli as ray_cli
from support import ROOT, blocks, summary, write_space


def documented_lines():
    block = next(text for text in blocks(ROOT / "docs" / "running.md", "sh") if "ray start" in text)
    # The settings that keep Ray offline also make it refuse `--address`.
    left_out = ["ray start --address"]
    if "get-auth-token" not in ray_cli.commands:
        left_out.append("ray get-auth-token")
    lines = block.replace("10.0.0.1", "127.0.0.1").splitlines()
    return [line for line in lines if not line.startswith(tuple(left_out))]


def test_the_documented_commands_start_a_head_and_search_on_it(tmp_path):
    write_space(tmp_path, space={"rate": [1000, 8000]}, baseline={"rate": 1000})
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    # The home is new, so it has no token, and short, for the sake of Ray's sockets.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        words = [*offline_ray(Path(home)), f"RAY_TMPDIR={home}", f"PATH={path}"]
        shell = subprocess.Popen(
            [*words, "bash", "-ec", "\n".join(documented_lines())], start_new_session=True
        )
        try:
            assert shell.wait(180) == 0
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)  # Ray's daemons stay in the shell's group
    assert summary("results/space")["picks"]["fastest"]["config"] == {"rate": 8000}
