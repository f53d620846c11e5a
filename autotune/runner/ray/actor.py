"""The Ray actor that holds a node, and passes the driver's calls on to ``node_process``."""

import contextlib
import os
import subprocess
import sys
from multiprocessing import Pipe
from typing import Any

import psutil

from autotune.errors import AutotuneError

_CLOSE_SEC = 10


class NodeActor:
    def __init__(self, has_gpus: bool) -> None:
        with contextlib.suppress(OSError):  # Ray lowers a worker's priority; only root may undo it
            os.setpriority(os.PRIO_PROCESS, 0, psutil.Process(os.getppid()).nice())
        self._connection, child_end = Pipe()
        program = "from autotune.runner.ray.node_process import main; main()"
        with child_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", program, str(child_end.fileno()), str(os.getpid())],
                env=_plain_environ(has_gpus),
                stdin=subprocess.DEVNULL,
                pass_fds=[child_end.fileno()],
            )

    def call(self, method: str, *arguments: Any) -> Any:
        """An error is returned, and not raised, so that Ray leaves its message alone."""
        try:
            self._connection.send((method, arguments))
            return self._connection.recv()
        except (EOFError, OSError):
            status = self._process.wait()
            return AutotuneError(f"autotune's process there ended with status {status}")

    def close(self) -> None:
        """May be called while a call is under way."""
        self._process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_CLOSE_SEC)


def _plain_environ(has_gpus: bool) -> dict[str, str]:
    """The node's environment, without the thread count and ids that Ray adds for its workers."""
    try:
        of_node = psutil.Process(int(os.environ["RAY_RAYLET_PID"])).environ()
    except (KeyError, psutil.Error):
        of_node = {}
    environ = {
        name: value
        for name, value in os.environ.items()
        if name in of_node or not name.startswith(("RAY_", "OMP_NUM_THREADS"))
    }
    if not has_gpus:
        environ["CUDA_VISIBLE_DEVICES"] = ""
    return environ | {"RAY_ADDRESS": "local"}  # a trainer's own ray.init() starts a cluster
