"""Marks each ``optax.apply_updates``, through which Flax's train states update too."""

from __future__ import annotations

import functools
import sys
from types import ModuleType
from typing import Any

from ..probe import updates
from ..tracing import marks


def attach(optax: ModuleType) -> None:
    apply = optax.apply_updates

    @functools.wraps(apply)
    def apply_updates(*arguments: Any, **keywords: Any) -> Any:
        result = updates.call_update(apply, *arguments, **keywords)
        return marks.with_update(result)

    optax.apply_updates = apply_updates  # type: ignore[attr-defined]
    transform = sys.modules.get("optax._src.transform")
    if scale := getattr(transform, "scale_by_learning_rate", None):

        @functools.wraps(scale)
        def scale_by_learning_rate(learning_rate: Any = None, *others: Any, **keys: Any) -> Any:
            updates.note_optimiser(learning_rate)
            return scale(learning_rate, *others, **keys)

        transform.scale_by_learning_rate = scale_by_learning_rate  # type: ignore[union-attr]
