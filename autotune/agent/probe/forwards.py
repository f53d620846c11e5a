"""In a diagnosis, notes when a network first runs after each env step and each optimiser step.

That tells exploring steps from those that ask the network, and drawing a batch from learning on
it. The hook takes itself out when it fires, so that one module call per step pays for it.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

from . import state

watching = False
_register: Any = None
_handle: Any = None


def attach(torch: ModuleType) -> None:
    global watching, _register
    if state.trial.profile and hasattr(torch, "compile"):
        watching, _register = True, torch.nn.modules.module.register_module_forward_pre_hook


def start() -> None:
    """For a library whose adapter notes the forward passes itself."""
    global watching
    watching = watching or (state.trial.profile and not state.compiles)


def stop() -> None:
    global watching
    watching = False
    state.thread.first_forward = None
    _disarm()


def count_action(seconds: float) -> None:
    acts = state.counters.acts
    acts[0] += 1
    if state.thread.first_forward is not None:
        acts[1] += 1
        acts[2] += seconds


def arm() -> None:
    global _handle
    state.thread.first_forward = None
    if _handle is None and _register:
        _handle = _register(_on_forward)


def _on_forward(*_: Any) -> None:
    if not state.thread.inside_env:
        state.thread.first_forward = state.thread.first_forward or state.perf_counter()
        _disarm()


def _disarm() -> None:
    global _handle
    handle, _handle = _handle, None
    if handle is not None:
        handle.remove()
