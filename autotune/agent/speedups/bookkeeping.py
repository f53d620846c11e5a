"""Calls that do no arithmetic, but that trainers make at every step or update.

Each can be made twice with no harm, so a rehearsal needs no copies.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from .checked import Unsupported, checked


def replace_zero_grad(torch: Any) -> None:
    """torch's own spends most of its time on telling the profiler and the compiler about it."""
    base = torch.optim.Optimizer

    def zero_grad(self: Any, set_to_none: bool = True) -> None:
        if not set_to_none:
            raise Unsupported
        for group in self.param_groups:
            for weight in group["params"]:
                weight.grad = None

    def rehearse(function: Callable[..., Any], self: Any, *rest: Any, **named: Any) -> Any:
        function(self, *rest, **named)
        return {"gradients": [w.grad for group in self.param_groups for w in group["params"]]}

    base.zero_grad = checked(torch, "zero_grad", base.zero_grad, zero_grad, rehearse)


def replace_train(torch: Any) -> None:
    """torch's own takes the slow path for setting an attribute, in each layer."""
    module = torch.nn.Module
    is_plain = _inherits(module, "__setattr__", "children", "named_children")

    def set_mode(layer: Any, mode: bool) -> None:
        attributes = layer.__dict__
        attributes["training"] = mode
        for child in attributes["_modules"].values():
            kind = type(child)
            if child is None:
                continue
            if kind.train is call and is_plain(kind) and "train" not in child.__dict__:
                set_mode(child, mode)
            else:
                child.train(mode)

    def train(self: Any, mode: bool = True) -> Any:
        if not (isinstance(mode, bool) and is_plain(type(self))):
            raise Unsupported
        set_mode(self, mode)
        return self

    def rehearse(function: Callable[..., Any], self: Any, *rest: Any, **named: Any) -> Any:
        function(self, *rest, **named)
        return {"modes": [layer.training for layer in self.modules()]}

    module.train = call = checked(torch, "train_mode", module.train, train, rehearse)


def replace_parameters(torch: Any) -> None:
    """torch's own builds the dotted name of each weight, and then drops it."""
    module, original = torch.nn.Module, torch.nn.Module.parameters
    is_plain = _inherits(module, "named_parameters", "_named_members", "named_modules")

    def collect(layer: Any, weights: dict[int, Any], seen: set[int]) -> None:
        if not is_plain(type(layer)):
            raise Unsupported
        seen.add(id(layer))
        for weight in layer._parameters.values():
            if weight is not None:
                weights[id(weight)] = weight
        for child in layer._modules.values():
            if child is not None and id(child) not in seen:
                collect(child, weights, seen)

    def listed(self: Any) -> Any:
        weights: dict[int, Any] = {}
        collect(self, weights, set())
        return weights.values()

    def rehearse(function: Callable[..., Any], self: Any) -> dict[str, Any]:
        return {"weights": list(map(id, function(self)))}

    call = checked(torch, "parameters", original, listed, rehearse)

    @functools.wraps(original)
    def parameters(self: Any, recurse: bool = True) -> Iterator[Any]:
        is_usual = recurse and not torch.compiler.is_compiling()
        yield from call(self) if is_usual else original(self, recurse)

    module.parameters = parameters


def _inherits(base: type, *methods: str) -> Callable[[Any], bool]:
    """Makes the test of whether a class has these methods from ``base``."""

    @functools.lru_cache(maxsize=1024)
    def test(kind: type) -> bool:
        return all(getattr(kind, name) is getattr(base, name) for name in methods)

    return test
