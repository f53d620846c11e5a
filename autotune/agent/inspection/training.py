"""Notes what the probe's counts do not show of a torch trainer, such as its learning rates."""

from __future__ import annotations

import functools
import gc
import zlib
from collections.abc import Callable
from importlib import import_module
from time import thread_time
from types import ModuleType
from typing import Any

from .. import notes
from ..overrides.switches import switch_values
from .parsers import note_final_values

_NOTE_EVERY_SEC = 0.2
_FIRST_CYCLES = 3  # each is noted, however short it is


class _Training:
    def __init__(self, torch: ModuleType) -> None:
        self.torch = torch
        self.optimisers: set[int] = set()
        self.sets_threads = False
        self.last_steps: int | None = None  # the env steps at the last update
        self.cycles = self.adam_steps = 0
        self.began = self.noted = self.step_began = self.collection_began = 0.0
        self.cpu_sec = {"checks": 0.0, "adam": 0.0, "gc": 0.0}

    def before_step(self, optimiser: Any) -> None:
        probe = notes.loaded_probe()
        steps = probe.counters.steps if probe else 0
        if id(optimiser) not in self.optimisers:
            self.optimisers.add(id(optimiser))
            self._note_optimiser(optimiser, steps)
        if self.last_steps is not None and steps > self.last_steps:
            self._note_cycle(steps - self.last_steps)
        self.last_steps, self.step_began = steps, thread_time()

    def after_step(self, optimiser: Any) -> None:
        if not self.began:  # the first step also allocates
            self.began = thread_time()
        elif type(optimiser) is self.torch.optim.Adam:
            self.cpu_sec["adam"] += thread_time() - self.step_began
            self.adam_steps += 1

    def on_collection(self, phase: str, facts: dict[str, int]) -> None:
        """Freezing shortens only the full collections."""
        if phase == "start":
            self.collection_began = thread_time()
        elif self.began and facts["generation"] == 2:
            self.cpu_sec["gc"] += thread_time() - self.collection_began

    def timed_check(self, check: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(check)
        def timed(*arguments: Any, **keywords: Any) -> Any:
            began = thread_time()
            result = check(*arguments, **keywords)
            if self.began and arguments[0]._validate_args:
                self.cpu_sec["checks"] += thread_time() - began
            return result

        return timed

    def _note_optimiser(self, optimiser: Any, steps: int) -> None:
        note_final_values()
        groups = optimiser.param_groups
        weights = [weight for group in groups for weight in group["params"]]
        notes.note(
            "optimiser",
            rates=[float(group["lr"]) for group in groups if "lr" in group],
            weights=sum(weight.numel() for weight in weights),
            shapes=zlib.crc32(repr([tuple(weight.shape) for weight in weights]).encode()),
            switches=switch_values(self.torch, optimiser, notes.frozen_at_fork),
            steps=steps,
            seed=self.torch.initial_seed(),
            threads=self.torch.get_num_threads(),
            sets_threads=self.sets_threads,
        )

    def _note_cycle(self, steps: int) -> None:
        self.cycles, now = self.cycles + 1, thread_time()
        if self.cycles <= _FIRST_CYCLES or now > self.noted + _NOTE_EVERY_SEC:
            self.noted = now
            shares = {name: sec / max(now - self.began, 1e-6) for name, sec in self.cpu_sec.items()}
            each_sec = self.cpu_sec["adam"] / self.adam_steps if self.adam_steps else None
            notes.note("cycle", steps=steps, shares=shares, adam_sec=each_sec)


def attach(torch: ModuleType) -> None:
    training, set_threads = _Training(torch), torch.set_num_threads

    def set_num_threads(count: int) -> None:
        training.sets_threads = True
        set_threads(count)

    torch.set_num_threads = set_num_threads  # type: ignore[attr-defined]
    optimizer = import_module("torch.optim.optimizer")
    optimizer.register_optimizer_step_pre_hook(_hook(torch, training.before_step))
    if notes.is_examining():
        optimizer.register_optimizer_step_post_hook(_hook(torch, training.after_step))
        gc.callbacks.append(training.on_collection)
        base = torch.distributions.Distribution
        base.__init__ = training.timed_check(base.__init__)
        base._validate_sample = training.timed_check(base._validate_sample)


def _hook(torch: ModuleType, watch: Callable[[Any], None]) -> Callable[..., None]:
    is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)  # since 2.3

    def hook(optimiser: Any, *_: Any) -> None:
        if not is_compiling():
            watch(optimiser)

    return hook
