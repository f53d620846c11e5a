"""Records what a trainer has imported, so that a fork server can import it in advance."""

from __future__ import annotations

import contextlib
import json
import os
import site
import sys

IMPORTS_FILE = "imports.json"

# Set after a fork, where /proc shows the fork server's environment instead of the trial's.
environ_at_fork: dict[bytes, bytes] | None = None
frozen_at_fork = 0  # the objects that the fork server has hidden from the garbage collector


def installed_libraries() -> list[str]:
    """The modules from site-packages, in the order of their import."""
    installed = (*site.getsitepackages(), site.getusersitepackages())
    libraries = []
    for name, module in sys.modules.copy().items():
        with contextlib.suppress(AttributeError):
            # This bypasses __getattr__, through which a lazy module would import or warn.
            spec = object.__getattribute__(module, "__spec__")
            # A .pth file or PYTHONPATH may add the packages of another environment.
            is_installed = spec.origin.startswith(installed) or "/site-packages/" in spec.origin
            if spec.name == name and is_installed:
                libraries.append(name)
    return libraries


def record_imports(folder: str) -> None:
    """Does nothing except in the run's first process, and on Linux, the only system that forks."""
    if sys.platform != "linux" or os.getsid(0) != os.getpid():
        return
    with contextlib.suppress(OSError):
        differences = (environ_at_fork or _environ_at_start()).items() ^ dict(os.environb).items()
        changed = sorted({os.fsdecode(name) for name, _ in differences})
        libraries = [] if environ_at_fork else installed_libraries()  # already known
        draft = os.path.join(folder, f"{IMPORTS_FILE}.{os.getpid()}")
        with open(draft, "w") as file:
            noted = {"libraries": libraries, "changed_variables": changed}
            json.dump({**noted, "visible_gpus": os.environ.get("CUDA_VISIBLE_DEVICES")}, file)
        os.replace(draft, os.path.join(folder, IMPORTS_FILE))


def _environ_at_start() -> dict[bytes, bytes]:
    with open("/proc/self/environ", "rb") as file:
        entries = [entry.partition(b"=") for entry in file.read().split(b"\0") if entry]
    return {name: value for name, _, value in entries}
