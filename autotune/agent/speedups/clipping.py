"""Clips gradients on the CPU with no sorting by device, and only if their norm is too large."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .checked import Unsupported, checked

_EPSILON = 1e-6  # torch's own


def replace_clipping(torch: Any) -> None:
    original, float32, strided = torch.nn.utils.clip_grad_norm_, torch.float32, torch.strided

    def gradients_of(weights: list[Any]) -> list[Any]:
        gradients = [gradient for weight in weights if (gradient := weight.grad) is not None]
        for gradient in gradients:
            is_plain = type(gradient) is torch.Tensor and gradient.layout is strided
            if not (is_plain and gradient.is_cpu and gradient.dtype is float32):
                raise Unsupported
        if not gradients:
            raise Unsupported
        return gradients

    def clip(weights: list[Any], max_norm: float) -> Any:
        gradients = gradients_of(weights)
        with torch.no_grad():
            norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
            if not norm.item() + _EPSILON <= max_norm:  # a NaN spreads, as it does in torch's
                torch._foreach_mul_(gradients, max_norm / (norm + _EPSILON))
        return norm

    def rehearse(function: Callable[..., Any], weights: list[Any], most: float) -> dict[str, Any]:
        copies = []
        for gradient in gradients_of(weights):
            copies.append(copy := gradient.detach())
            copy.grad = copy.clone()
        return {"norm": [function(copies, most)], "gradients": [copy.grad for copy in copies]}

    call = checked(torch, "clipping", original, clip, rehearse)

    @functools.wraps(original)
    def clip_grad_norm_(parameters: Any, max_norm: float, *others: Any, **options: Any) -> Any:
        if others or options or isinstance(parameters, torch.Tensor):
            return original(parameters, max_norm, *others, **options)
        return call(list(parameters), float(max_norm))

    torch.nn.utils.clip_grad_norm_ = torch.nn.utils.clip_grad.clip_grad_norm_ = clip_grad_norm_
