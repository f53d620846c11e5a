"""Stable-Baselines3's update of a target network, as two calls for all of its weights."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any

from .checked import Unsupported, checked


def replace_polyak_update(torch: Any) -> None:
    original = getattr(sys.modules.get("stable_baselines3.common.utils"), "polyak_update", None)
    if original is None:
        return

    def require(weights: list[Any], targets: list[Any]) -> None:
        if len(weights) != len(targets) or any(map(operator.is_, weights, targets)):
            raise Unsupported

    def update(weights: list[Any], targets: list[Any], tau: float) -> None:
        require(weights, targets)
        if targets:
            with torch.no_grad():
                torch._foreach_lerp_([target.data for target in targets], weights, tau)

    def rehearse(
        function: Callable[..., Any], weights: list[Any], targets: list[Any], tau: float
    ) -> dict[str, Any]:
        require(weights, targets)
        # A target that is close to its weights would hide a wrong step.
        copies = [target.detach() * 0.01 for target in targets]
        function(weights, copies, tau)
        return {"weights": copies}

    call = checked(torch, "target_updates", original, update, rehearse)

    @functools.wraps(original)
    def polyak_update(params: Iterable[Any], target_params: Iterable[Any], tau: float) -> None:
        # A hard update must leave nothing of the target, which lerp does not promise.
        (original if tau == 1 else call)(list(params), list(target_params), tau)

    for name, module in list(sys.modules.items()):
        is_sb3 = name.startswith(("stable_baselines3.", "sb3_contrib."))
        if is_sb3 and vars(module).get("polyak_update") is original:
            vars(module)["polyak_update"] = polyak_update
