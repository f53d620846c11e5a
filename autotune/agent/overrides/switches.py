"""Switches of torch and of Python that make training faster, and leave the algorithm alone."""

from __future__ import annotations

import functools
import gc
import os
import sys
from types import ModuleType
from typing import Any

from ..notes import is_inspecting, note
from .known import CUDNN_BENCHMARK, FREEZE_GC, FUSED_ADAM, SWITCHES, TF32, VALIDATE_ARGS
from .values import given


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
    def fusing(self: Any, *arguments: Any, **keywords: Any) -> None:
        if given().get(FUSED_ADAM):
            keywords.setdefault("fused", True)
        adam(self, *arguments, **keywords)

    torch.optim.Optimizer.__init__, torch.optim.Adam.__init__ = switching, fusing


def _switch(torch: ModuleType) -> None:
    values = {key: own for key, own in given().items() if own is not None}
    if VALIDATE_ARGS in values:
        torch.distributions.Distribution.set_default_validate_args(bool(values[VALIDATE_ARGS]))
    if TF32 in values:
        torch.backends.cuda.matmul.allow_tf32 = bool(values[TF32])
    if CUDNN_BENCHMARK in values:
        torch.backends.cudnn.benchmark = bool(values[CUDNN_BENCHMARK])
    if values.get(FREEZE_GC):
        gc.freeze()
    script = getattr(sys.modules["__main__"], "__file__", None)
    for key in filter(SWITCHES.__contains__, given()):
        note("argument", key=key, value=SWITCHES[key][0], file=script and os.path.abspath(script))
