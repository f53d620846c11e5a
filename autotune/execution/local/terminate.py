"""Ends a set of processes: with SIGTERM first, and with SIGKILL after a grace period."""

import contextlib
import time
from collections.abc import Callable

import psutil

TERM_GRACE_SEC = 1.0
# These helpers unlink their clients' shared memory and semaphores once the clients are gone, so
# they are killed last.
_CLEANUP_HELPERS = ("resource_tracker", "torch_shm_manager")
_HELPER_GRACE_SEC = 0.5
# A process inside a driver call cannot be killed. After this long, waiting will not help.
_GIVE_UP_SEC = 30.0


def end_processes(
    find: Callable[[], list[psutil.Process]], grace_sec: float = TERM_GRACE_SEC
) -> None:
    """Signal whatever ``find`` returns until it returns nothing.

    psutil checks a process's start time before each signal, so a reused pid is never hit.
    """
    start = time.monotonic()
    asked: set[psutil.Process] = set()
    # A listing is not atomic, and can miss a process that forks and exits: so look twice.
    while (processes := find() or find()) and (waited := time.monotonic() - start) < _GIVE_UP_SEC:
        for process in processes:
            with contextlib.suppress(psutil.Error):
                is_helper = _is_cleanup_helper(process)
                if waited >= grace_sec + (_HELPER_GRACE_SEC if is_helper else 0):
                    process.kill()
                elif not is_helper and process not in asked:
                    asked.add(process)
                    process.terminate()
        time.sleep(0.005)


def _is_cleanup_helper(process: psutil.Process) -> bool:
    try:
        return any(name in word for word in process.cmdline() for name in _CLEANUP_HELPERS)
    except psutil.Error:  # as when its main thread has ended, and the others run on
        return False
