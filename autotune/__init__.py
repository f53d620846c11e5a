"""Find the settings that make a reinforcement-learning trainer fastest on this machine.

The names in ``__all__`` are the public interface. Every submodule is private, except for
``autotune.sb3`` and the ``train`` function of each built-in trainer.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from autotune.agent.meter import Meter
    from autotune.agent.speedups import speed_up
    from autotune.api import Result, load, search, verify
    from autotune.errors import AutotuneError, ResumeError, SpaceError, TrainerError

__all__ = [
    "AutotuneError",
    "Meter",
    "Result",
    "ResumeError",
    "SpaceError",
    "TrainerError",
    "load",
    "search",
    "speed_up",
    "verify",
]

# Loaded on first use: every trial imports this package, and must not pay for the tuner.
_HOMES = {
    "AutotuneError": "errors",
    "Meter": "agent.meter",
    "Result": "api",
    "ResumeError": "errors",
    "SpaceError": "errors",
    "TrainerError": "errors",
    "load": "api",
    "search": "api",
    "speed_up": "agent.speedups",
    "verify": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'autotune' has no attribute {name!r}")
    return getattr(import_module(f"autotune.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
