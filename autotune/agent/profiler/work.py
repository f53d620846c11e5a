"""What the probe, or a meter, knows of this process's work."""

from __future__ import annotations

import os
import sys
import threading
from typing import Any

from . import stacks, thread_owners

_AGENT = __package__.rpartition(".")[0]


def counters() -> Any:
    """This process's active counters, or None. A meter's are preferred to the probe's."""
    for package in ("autotune.agent", _AGENT):
        live = getattr(sys.modules.get(f"{package}.counters"), "live", ())
        if counting := [counts for counts in list(live) if counts.steps or counts.updates]:
            return counting[0]
    return None


def probe() -> Any:
    """The probe's state, or None where it is not loaded."""
    return sys.modules.get(f"{_AGENT}.probe.state")


def uses_gpu() -> bool:
    """True if this process has made updates, and torch has started CUDA in it."""
    is_initialized = getattr(sys.modules.get("torch.cuda"), "is_initialized", None)
    counts = counters()
    return bool(counts and counts.updates and is_initialized and is_initialized())


def facts() -> dict[str, Any]:
    counts = counters()
    process = getattr(sys.modules.get("multiprocessing.process"), "_current_process", None)
    main = threading.main_thread()  # after a fork it keeps its parent's native id
    others = [thread for thread in threading.enumerate() if thread is not main]
    return {
        "threads": [[os.getpid(), main.ident], *([t.native_id, t.ident] for t in others)],
        "owners": thread_owners.owners(),
        "stepping": list(counts.stepping_threads) if counts else [],
        "updating": list(counts.updating_threads) if counts else [],
        "is_env_worker": hasattr(process, "_autotune_env_worker"),
        "uses_gpu": uses_gpu(),
    }


def rollouts() -> list[Any]:
    """For each place that steps an env: whether it trains, and its stack from the outside in."""
    found = []
    for history in list(getattr(sys.modules.get(f"{_AGENT}.probe.roles"), "histories", ())):
        for (_, *lines), rollout in list(history.rollouts.items()):
            stack = [[stacks.path_of(code), line] for code, line in reversed(lines)]
            if rollout.steps:
                found.append([rollout.trains, stack])
    return found
