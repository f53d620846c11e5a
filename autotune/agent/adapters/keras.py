"""Counts the updates of Keras's ``fit`` and ``train_on_batch``, and watches its optimisers.

Keras 2, ``tf_keras`` and Keras 3 each keep these classes in other modules.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..probe import forwards, updates
from ..probe.updates import call_counted, call_network, call_update
from .tensorflow import watch_optimiser

# Each base class of the optimisers, with the method through which all of their steps go.
_OPTIMISERS = {
    "BaseOptimizer": "apply",
    "_BaseOptimizer": "apply_gradients",
    "OptimizerV2": "apply_gradients",
}
_DEFAULT_BATCH = 32


def attach(module: ModuleType) -> None:
    classes = {
        name: value
        for name, value in vars(module).items()
        if isinstance(value, type) and value.__module__ in (module.__name__, "keras")
    }
    for name in classes.keys() & _OPTIMISERS.keys():
        watch_optimiser(classes[name], _OPTIMISERS[name])
    if model := classes.get("Model"):
        model.fit = _counted(model.fit, _work_of_fit)  # type: ignore[attr-defined]
        model.train_on_batch = _counted(model.train_on_batch, _work_of_a_batch)  # type: ignore[attr-defined]
        model.predict = _watched(model.predict)  # type: ignore[attr-defined]
        forwards.start()


def _watched(predict: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(predict)
    def watched(*arguments: Any, **keywords: Any) -> Any:
        return call_network(predict, *arguments, **keywords)

    return watched


def _counted(
    train: Callable[..., Any], work_of: Callable[[dict[str, Any], Any], tuple[int, int]]
) -> Callable[..., Any]:
    names = list(inspect.signature(train).parameters)

    @functools.wraps(train)
    def counted(*arguments: Any, **keywords: Any) -> Any:
        given = {**dict(zip(names, arguments)), **keywords}
        if not _rows(given.get("x")):  # a dataset or a generator: its graph's calls are counted
            return train(*arguments, **keywords)
        result = call_counted(call_update, train, *arguments, **keywords)
        count, samples = work_of(given, result)
        updates.book_steps(id(arguments[0]), round(samples / max(count, 1)), count)
        return result

    return counted


def _work_of_a_batch(given: dict[str, Any], _: Any) -> tuple[int, int]:
    return 1, _rows(given["x"])


def _work_of_fit(given: dict[str, Any], history: Any) -> tuple[int, int]:
    """The updates, and the samples of them all."""
    rows = int(_rows(given["x"]) * (1 - (given.get("validation_split") or 0)))
    batch, epochs = given.get("batch_size") or _DEFAULT_BATCH, len(getattr(history, "epoch", [0]))
    steps = min(math.ceil(rows / batch), given.get("steps_per_epoch") or rows)
    return epochs * steps, epochs * min(rows, steps * batch)


def _rows(data: Any) -> int:
    """A model may take several inputs, in a list or a dict."""
    if isinstance(data, (dict, list, tuple)) and data:
        first = next(iter(data.values() if isinstance(data, dict) else data))
        return _rows(first) if hasattr(first, "shape") else len(data)
    shape = getattr(data, "shape", None)
    return int(shape[0] or 0) if shape is not None and len(shape) else 0
