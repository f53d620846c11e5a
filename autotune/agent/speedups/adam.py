"""Adam's step on the CPU as one call of torch's fused kernel, on the optimiser's usual state."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from .checked import Unsupported, checked

_RARE_OPTIONS = ("amsgrad", "capturable", "differentiable", "maximize")
# A rehearsal adds this to the learning rate. A usual step is too small to show beside its weight,
# and a step that had kept an earlier rate fails at once.
_LARGE_RATE = 0.1


def replace_step(torch: Any) -> None:
    adam, plain_types = torch.optim.Adam, (torch.nn.Parameter, torch.Tensor)
    float32, strided, one = torch.float32, torch.strided, torch.ones((), device="cpu")

    def tensors_of(group: dict[str, Any], states: Any) -> list[list[Any]]:
        if any(map(group.get, _RARE_OPTIONS)) or torch.is_tensor(group["betas"][0]):
            raise Unsupported
        weights, gradients, means, squares, steps = [], [], [], [], []
        for weight in group["params"]:
            if (gradient := weight.grad) is None:
                continue
            state = states.get(weight)
            is_plain = type(weight) in plain_types and weight.is_cpu and weight.dtype is float32
            if not (state and is_plain and gradient.layout is strided):
                raise Unsupported
            mean, square, step = state["exp_avg"], state["exp_avg_sq"], state["step"]
            if getattr(step, "dtype", None) is not float32:
                raise Unsupported
            # The kernel reads each tensor by its memory, whatever its strides are.
            if not (
                weight.is_contiguous()
                and gradient.is_contiguous()
                and mean.is_contiguous()
                and square.is_contiguous()
            ):
                raise Unsupported
            weights.append(weight)
            gradients.append(gradient)
            means.append(mean)
            squares.append(square)
            steps.append(step)
        if len({*map(id, weights)}) < len(weights):  # the kernel steps a repeated one differently
            raise Unsupported
        return [weights, gradients, means, squares, [], steps]

    def groups_of(optimiser: Any, closure: Any) -> list[tuple[dict[str, Any], list[list[Any]]]]:
        is_scaled = getattr(optimiser, "found_inf", None) is not None  # by a GradScaler
        if closure is not None or is_scaled:
            raise Unsupported
        return [(group, tensors_of(group, optimiser.state)) for group in optimiser.param_groups]

    def step(self: Any, closure: Any = None) -> None:
        groups = groups_of(self, closure)
        with torch.no_grad():
            for group, tensors in groups:
                if not tensors[0]:
                    continue
                torch._foreach_add_(tensors[-1], one, alpha=1.0)
                is_adamw = group.get("decoupled_weight_decay")
                (torch._fused_adamw_ if is_adamw else torch._fused_adam_)(
                    *tensors,
                    lr=float(group["lr"]),
                    beta1=group["betas"][0],
                    beta2=group["betas"][1],
                    weight_decay=group["weight_decay"],
                    eps=group["eps"],
                    amsgrad=False,
                    maximize=False,
                )

    def rehearse(function: Callable[..., Any], self: Any, closure: Any = None) -> dict[str, Any]:
        twin = adam.__new__(adam)
        twin.defaults, twin.state, twin.param_groups = self.defaults, defaultdict(dict), []
        for group, tensors in groups_of(self, closure):
            copies = []
            for weight in tensors[0]:
                copies.append(copy := weight.detach().clone())
                copy.grad = weight.grad.detach()
                state = self.state[weight]
                twin.state[copy] = {k: state[k].clone() for k in ("step", "exp_avg", "exp_avg_sq")}
            twin.param_groups.append({**group, "params": copies, "lr": group["lr"] + _LARGE_RATE})
        function(twin)
        states = [tensor for state in twin.state.values() for tensor in state.values()]
        return {"weights": list(twin.state), "optimiser state": states}

    # The first Adam wraps its class's step in the calls of its hooks, which must stay outermost.
    if not getattr(adam.step, "hooked", False):
        adam.step = checked(torch, "adam", adam.step, step, rehearse)
