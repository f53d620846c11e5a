"""Reads the rewards and flags that an env returns as torch's tensors.

Reading a GPU makes the host wait for it. So those of many steps are kept there, and read at once.
"""

from __future__ import annotations

import sys
from typing import Any

from . import state

# A return is seen this much later at most, as long as the env is stepped.
_READ_EVERY_SEC = 0.25
_MOST_STEPS = 256


def is_on_device(tensor: Any) -> bool:
    return bool(tensor.device.type != "cpu")


def wants_device_returns() -> bool:
    """Only a learning run needs them."""
    return not (state.trial.speed_trial or state.trial.profile)


def as_arrays(result: Any) -> tuple[Any, ...]:
    """The result with numpy's arrays for its tensors. This waits for their device."""
    reward, *flags = result[1:-1]
    arrays = [reward.detach().cpu().double().numpy(), *(x.cpu().bool().numpy() for x in flags)]
    return (None, *arrays, result[-1])


class UnreadSteps:
    def __init__(self) -> None:
        self._steps: list[Any] = []
        self._due = 0.0

    def add(self, result: Any) -> bool:
        """True if it is time to read them. It copies, since envs write to the same tensors."""
        stack, now = sys.modules["torch"].stack, state.perf_counter()
        if not self._steps:
            self._due = now + _READ_EVERY_SEC
        self._steps.append(stack([part.detach().float() for part in result[1:-1]]))
        return now >= self._due or len(self._steps) >= _MOST_STEPS

    def read(self) -> list[tuple[Any, ...]]:
        """As ``as_arrays`` gives them, but with no infos."""
        if not self._steps:
            return []
        steps, self._steps = sys.modules["torch"].stack(self._steps).cpu().double().numpy(), []
        return [(None, reward, *(flag != 0 for flag in flags), {}) for reward, *flags in steps]
