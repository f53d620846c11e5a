"""How fast a hostile file is refused (target: 1 s), and a signalled search is gone (3 s)."""

import json
import signal
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import cli, is_alive, start_cli, wait_for, write_space

HEAD = "trainer: dqn\nspace: {num_envs: [1, 2]}\n"
ALIASES = "".join(f"  a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 30))
FILES = {
    "size": HEAD + "# filler\n" * 10**6,
    "nesting": HEAD + "fixed: " + "[" * 100_000,
    "aliases": HEAD + "fixed:\n  a0: &a0 [1]\n" + ALIASES,
    "a long list": HEAD + "fixed: [" + "1," * 60_000 + "]",
    "a long range": HEAD.replace("[1, 2]", "{min: 1, max: 1e18}"),
    "9**9**9**9": HEAD + "rules: ['9**9**9**9']",
}


def refusals(folder: Path) -> None:
    for name, text in FILES.items():
        (folder / "bad.yaml").write_text(text)
        start = time.monotonic()
        status = cli("check", folder / "bad.yaml").returncode
        print(f"{name:<14} status {status} after {time.monotonic() - start:.2f} s")


def signals(folder: Path) -> None:
    """The trial hangs, ignores SIGTERM, and has children that left its session."""
    keys = {"space": {"mode": ["breeds_and_hangs"]}, "baseline": {"mode": "fine"}}
    space, litter = (
        write_space(folder, "behave", fixed={"notes": str(folder)}, isolate=False, **keys),
        folder / "litter",
    )
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL):
        litter.unlink(missing_ok=True)
        with start_cli("search", space, "--out", folder / "out") as process:
            wait_for(litter.exists)
            pids = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
            pids += json.loads(litter.read_text())["pids"]
            start = time.monotonic()
            process.send_signal(number)
            wait_for(lambda pids=pids: not any(map(is_alive, pids)))
            print(f"{number.name:<14} all gone after {time.monotonic() - start:.2f} s")
            process.communicate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        refusals(Path(scratch))
        signals(Path(scratch))
