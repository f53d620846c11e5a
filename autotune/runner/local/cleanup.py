"""Ends what a run has left: its processes, and its files in the scratch folder."""

import contextlib
import os
import shutil
import stat
import time
from collections.abc import Callable
from pathlib import Path

import psutil

TERM_GRACE_SEC = 1.0
# These helpers unlink their clients' shared memory and semaphores once the clients are gone, so
# they are killed only if they outlive all the others by this long.
_CLEANUP_HELPERS = ("resource_tracker", "torch_shm_manager")
_HELPER_GRACE_SEC = 1.5
# A process inside a driver call cannot be killed. After this long, waiting will not help.
_GIVE_UP_SEC = 30.0


def end_processes(
    find: Callable[[], list[psutil.Process]], grace_sec: float = TERM_GRACE_SEC
) -> None:
    """Signal whatever ``find`` returns until it returns nothing.

    A Ctrl-C cuts the grace period short, and is raised once they have ended. Raised at once, it
    would have the caller remove files that they still need.
    """
    try:
        _signal_until_gone(find, grace_sec)
    except KeyboardInterrupt:
        end_processes(find, grace_sec=0)
        raise


def _signal_until_gone(find: Callable[[], list[psutil.Process]], grace_sec: float) -> None:
    """psutil checks a process's start time before each signal, so a reused pid is never hit."""
    start = last_client_at = time.monotonic()
    asked: set[psutil.Process] = set()
    # A listing is not atomic, and can miss a process that forks and exits: so look twice.
    while (processes := find() or find()) and (now := time.monotonic()) < start + _GIVE_UP_SEC:
        clients = [process for process in processes if not _is_cleanup_helper(process)]
        if clients:
            last_client_at = now
        for process in processes:
            is_client = process in clients
            with contextlib.suppress(psutil.Error):
                if now >= (start + grace_sec if is_client else last_client_at + _HELPER_GRACE_SEC):
                    process.kill()
                elif is_client and process not in asked:
                    asked.add(process)
                    process.terminate()
        time.sleep(0.005)


def _is_cleanup_helper(process: psutil.Process) -> bool:
    try:
        return any(name in word for word in process.cmdline() for name in _CLEANUP_HELPERS)
    except psutil.Error:  # as when its main thread has ended, and the others run on
        return False


def remove_tree(path: str | Path) -> None:
    """Also takes a file or a link, and folders without permissions, as an overlay leaves one."""
    if os.path.islink(path) or not os.path.isdir(path):
        with contextlib.suppress(OSError):
            os.unlink(path)
        return
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        os.chmod(path, stat.S_IRWXU)
        for name in os.listdir(path):
            remove_tree(os.path.join(path, name))
        os.rmdir(path)
