"""Public switches of torch, Python and the C library, which change no arithmetic but Adam's."""

from __future__ import annotations

import ctypes
import gc
import platform
from collections.abc import Callable
from importlib import import_module
from typing import Any

# The numbers of two options of glibc's mallopt. The second's value is the most that it takes.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_KEPT_BYTES, _LARGEST_BLOCK_BYTES = 512 << 20, 32 << 20


def skip_argument_checks(torch: Any) -> None:
    torch.distributions.Distribution.set_default_validate_args(False)


def freeze_imports(torch: Any) -> None:
    """Full garbage collections then pass over what has been imported."""
    gc.freeze()


def keep_freed_memory(torch: Any) -> None:
    """Otherwise glibc returns large tensors to the system, which must zero the next ones' pages."""
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(_MMAP_THRESHOLD, _LARGEST_BLOCK_BYTES)
        library.mallopt(_TRIM_THRESHOLD, _KEPT_BYTES)


def construct_fused(
    torch: Any, construct: Callable[..., None], adam: Any, params: Any, *rest: Any, **options: Any
) -> None:
    """Passes ``fused=True`` to Adam's constructor, unless the script has made such a choice."""
    has_chosen = any(options.get(name) is not None for name in ("fused", "foreach"))
    if not has_chosen and not options.get("differentiable"):
        params = _listed(torch, params)
        weights, has_cpu_kernel = _weights(params), torch.__version__ >= "2.4"
        fits = all(w.is_floating_point() and (w.is_cuda or has_cpu_kernel) for w in weights)
        if fits and len({*map(id, weights)}) == len(weights):  # a repeated one steps differently
            construct(adam, params, *rest, **{**options, "fused": True})
            adam.register_load_state_dict_post_hook(_follow_checkpoint)
            return
    construct(adam, params, *rest, **options)


def match_fused_strides(torch: Any) -> None:
    """The hook is global, since a copy of an optimiser loses its own."""

    def hook(optimiser: Any, *_: Any) -> None:
        if isinstance(optimiser, torch.optim.Adam):
            _match_strides(optimiser)

    import_module("torch.optim.optimizer").register_optimizer_step_pre_hook(hook)


def _follow_checkpoint(adam: Any) -> None:
    """A checkpoint brings its own choice of ``fused``, and a GradScaler must be told."""
    adam._step_supports_amp_scaling = all(group.get("fused") for group in adam.param_groups)


def _listed(torch: Any, params: Any) -> list[Any]:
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


def _match_strides(optimiser: Any) -> None:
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
