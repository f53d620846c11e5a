"""Switches of torch and of Python that make training faster, and leave the algorithm alone."""

from __future__ import annotations

import functools
import gc
import os
import sys
from types import FrameType, ModuleType
from typing import Any

from ..notes import is_inspecting, note
from .known import CUDNN_BENCHMARK, FREEZE_GC, FUSED_ADAM, SWITCHES, TF32, VALIDATE_ARGS, given


def attach(torch: ModuleType) -> None:
    """The switches are set as the first optimiser is made, which is after any fork."""
    construct, adam, is_set = torch.optim.Optimizer.__init__, torch.optim.Adam.__init__, False

    @functools.wraps(construct)
    def switching(self: Any, *arguments: Any, **keywords: Any) -> None:
        nonlocal is_set
        construct(self, *arguments, **keywords)
        if not is_set:
            is_set = True
            _switch(torch)
            if is_inspecting():
                note("has_optimiser")

    @functools.wraps(adam)
    def fusing(self: Any, params: Any, *arguments: Any, **keywords: Any) -> None:
        has_chosen = any(keywords.get(n) is not None for n in ("fused", "foreach"))
        if given().get(FUSED_ADAM) and not has_chosen and not keywords.get("differentiable"):
            params = _listed(torch, params)
            if all(weight.is_floating_point() for weight in _weights(params)):
                adam(self, params, *arguments, **{**keywords, "fused": True})
                self.register_step_pre_hook(_match_strides)
                return
        adam(self, params, *arguments, **keywords)

    torch.optim.Optimizer.__init__, torch.optim.Adam.__init__ = switching, fusing


def _listed(torch: ModuleType, params: Any) -> list[Any]:
    """They may come from generators, which can be read only once."""

    def group(given: dict[str, Any]) -> dict[str, Any]:
        weights = given["params"]
        given["params"] = [weights] if isinstance(weights, torch.Tensor) else list(weights)
        return given

    return [group(item) if isinstance(item, dict) else item for item in params]


def _weights(params: list[Any]) -> list[Any]:
    items = [
        one for entry in params for one in (entry["params"] if isinstance(entry, dict) else [entry])
    ]
    return [item[1] if isinstance(item, tuple) else item for item in items]  # it may have a name


def _match_strides(optimiser: Any, *_: Any) -> None:
    """The fused kernel reads each tensor by its memory, as if it were laid out as its weight is."""
    for group in optimiser.param_groups:
        for weight in group["params"] if group.get("fused") else ():
            gradient, strides = weight.grad, weight.stride()
            if gradient is None:
                continue
            if gradient.stride() != strides:
                weight.grad = _laid_out_as(weight, gradient)
            moments = optimiser.state.get(weight)
            if moments and moments["exp_avg"].stride() != strides:  # they came from a checkpoint
                for name in moments.keys() - {"step"}:
                    moments[name] = _laid_out_as(weight, moments[name])


def _laid_out_as(weight: Any, tensor: Any) -> Any:
    return weight.detach().new_empty_strided(weight.shape, weight.stride()).copy_(tensor.detach())


def has_other_strides(optimiser: Any) -> bool:
    """True if plain fused Adam, as the printed edit gives it, would compute wrong weights."""
    weights = (weight for group in optimiser.param_groups for weight in group["params"])
    return any(
        one != other and size > 1
        for weight in weights
        if weight.grad is not None and not weight.grad.is_sparse
        for size, one, other in zip(weight.shape, weight.stride(), weight.grad.stride())
    )


def _switch(torch: ModuleType) -> None:
    values = {key: value for key, value in given().items() if value is not None}
    if VALIDATE_ARGS in values:
        torch.distributions.Distribution.set_default_validate_args(bool(values[VALIDATE_ARGS]))
    if TF32 in values:
        torch.backends.cuda.matmul.allow_tf32 = bool(values[TF32])
    if CUDNN_BENCHMARK in values:
        torch.backends.cudnn.benchmark = bool(values[CUDNN_BENCHMARK])
    if values.get(FREEZE_GC):
        gc.freeze()
    for key in filter(SWITCHES.__contains__, given()):
        note("argument", key=key, value=SWITCHES[key][0], **_script_line())


def _script_line() -> dict[str, Any]:
    """The statement at the top level of the script that is running."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    place: dict[str, Any] = {"file": script and os.path.abspath(script)}
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code.co_filename == script and frame.f_code.co_name == "<module>":
            place["line"] = frame.f_lineno
        frame = frame.f_back
    return place


def switch_values(torch: ModuleType, optimiser: Any, frozen_at_start: int) -> dict[str, bool]:
    """As they are now, whoever has set them."""
    values = {
        VALIDATE_ARGS: bool(torch.distributions.Distribution._validate_args),
        FREEZE_GC: gc.get_freeze_count() > frozen_at_start,
        TF32: bool(torch.backends.cuda.matmul.allow_tf32),
        CUDNN_BENCHMARK: bool(torch.backends.cudnn.benchmark),
    }
    if type(optimiser) is torch.optim.Adam:
        values[FUSED_ADAM] = bool(optimiser.defaults.get("fused")) and not has_other_strides(
            optimiser
        )
    return values
