"""What the probe, or a meter, knows of this process's work."""

from __future__ import annotations

import os
import sys
import threading
from typing import Any

from . import stacks, thread_owners

_AGENT = __package__.rpartition(".")[0]


def counters() -> Any:
    """None if nothing in this process counts. A meter's counts go before the probe's."""
    for package in ("autotune.agent", _AGENT):
        live = getattr(sys.modules.get(f"{package}.counters"), "live", ())
        if counting := [own for own in list(live) if own.steps or own.updates]:
            return counting[0]
    return None


def probe() -> Any:
    """The probe's state, or None where it is not loaded."""
    return sys.modules.get(f"{_AGENT}.probe.state")


def uses_gpu() -> bool:
    """True if this process has made updates, and torch has started CUDA in it."""
    is_initialized = getattr(sys.modules.get("torch.cuda"), "is_initialized", None)
    own = counters()
    return bool(own and own.updates and is_initialized and is_initialized())


def facts() -> dict[str, Any]:
    own = counters()
    process = getattr(sys.modules.get("multiprocessing.process"), "_current_process", None)
    main = threading.main_thread()  # after a fork it keeps its parent's native id
    others = [own for own in threading.enumerate() if own is not main]
    return {
        "threads": [[os.getpid(), main.ident], *([own.native_id, own.ident] for own in others)],
        "owners": thread_owners.owners(),
        "stepping": list(own.stepping_threads) if own else [],
        "updating": list(own.updating_threads) if own else [],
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
