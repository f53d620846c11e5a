"""Watches Sonnet's optimisers, whose steps the adapter for TensorFlow then counts."""

from types import ModuleType

from .tensorflow import watch_optimiser


def attach(optimizers: ModuleType) -> None:
    for kind in vars(optimizers).values():
        if isinstance(kind, type) and "apply" in vars(kind):
            watch_optimiser(kind, "apply")
