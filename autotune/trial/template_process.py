"""The warm template: imports the trainer's libraries once, then forks a worker for each trial.

It never imports the user's own code, so no state of one trial can reach the next.
"""

import contextlib
import importlib
import json
import os
import sys
import tempfile
import warnings
from pathlib import Path

import psutil

from autotune.trial import worker_process

REQUESTS_FIFO = "requests"
REPLIES_FIFO = "replies"
OUTPUT_FIFO = "output"
READY = "ready"


def main(folder: Path) -> None:
    order = json.loads((folder / worker_process.ORDER_FILE).read_text())
    for library in order["libraries"]:
        with contextlib.suppress(Exception):  # the trial will meet the same error, and report it
            importlib.import_module(library)
    warnings.filterwarnings("ignore", ".*fork.*", DeprecationWarning, __name__)
    replies = folder / REPLIES_FIFO
    if not _can_fork():
        os._exit(0)  # a plain return would wait for the very threads that make it unsafe
    replies.write_text(f"{READY}\n")
    with (folder / REQUESTS_FIFO).open("rb") as requests:
        for request in requests:
            # Forked twice, so that the keeper adopts the worker and learns how it ends.
            if (middle := os.fork()) == 0:
                if (worker := os.fork()) == 0:
                    requests.close()
                    _become_worker(Path(os.fsdecode(request.rstrip(b"\n"))))
                replies.write_text(f"{worker}\n")
                os._exit(0)
            os.waitpid(middle, 0)


def _can_fork() -> bool:
    """Threads and CUDA do not survive a fork, and helpers and sockets would be shared."""
    # OpenBLAS starts threads at import, but stops them around a fork. Any others are still there.
    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)
    this = psutil.Process()
    opened = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    shared = any("/dev/nvidia" in path or "socket:" in path for path in opened)
    return this.num_threads() == 1 and not this.children() and not shared


def _become_worker(folder: Path) -> None:
    os.setsid()
    output = os.open(folder / OUTPUT_FIFO, os.O_WRONLY)
    os.dup2(output, sys.stdout.fileno())
    os.dup2(output, sys.stderr.fileno())
    os.close(output)
    os.environ.update(json.loads((folder / worker_process.ORDER_FILE).read_text())["environ"])
    tempfile.tempdir = None  # the template's own is cached there
    worker_process.main(folder)
