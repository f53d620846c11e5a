"""The override that builds a vector env as its counterpart, in this process or in others."""

from __future__ import annotations

import functools
import inspect
import linecache
import os
import random
import re
import sys
from collections.abc import Callable
from typing import Any

from ..notes import call_site, note, user_files
from .known import CLASS, IN_PROCESS
from .values import given

# As in envs.envs[0]. A vector env with subprocesses has no such list.
_READS_ENVS = re.compile(r"\w(?<!\bself)\.envs(\[|:|\)|\s+if\b|\])")


def watch(call: str, module: Any, name: str) -> None:
    """Makes the class's constructor return its counterpart, if an override names that."""
    original, key = getattr(module, name), f"{call}.{CLASS}"

    def __new__(cls: type, *arguments: Any, **keywords: Any) -> Any:
        makers = arguments[0] if arguments else keywords.get("env_fns")
        if cls is not original or not isinstance(makers, (list, tuple)):
            return object.__new__(cls)
        if name in IN_PROCESS and _script_reads_envs():
            return object.__new__(cls)
        chosen = given().get(key) or name
        note("argument", key=key, value=name, **call_site())
        # SB3 puts any lone env into a DummyVecEnv, and evaluation often has one.
        if chosen == name or (len(makers) == 1 and name in IN_PROCESS):
            return object.__new__(cls)
        if name in IN_PROCESS:
            makers = [functools.partial(_with_own_seed, m, os.getpid(), _seed()) for m in makers]
        other = getattr(module, chosen)
        taken = inspect.signature(other.__init__).parameters
        return other(makers, **{k: v for k, v in keywords.items() if k in taken and k != "env_fns"})

    original.__new__ = staticmethod(__new__)


def _script_reads_envs() -> bool:
    lines = (line for file in user_files() for line in linecache.getlines(file))
    return any(_READS_ENVS.search(line.partition("#")[0]) for line in lines)


def _seed() -> int:
    """It follows from the script's own seed, if that has one."""
    import numpy

    return int(numpy.random.randint(2**31))


def _with_own_seed(make: Callable[[], Any], parent: int, seed: int) -> Any:
    """Forked workers would all draw the same numbers from their copies of the global generators."""
    if os.getpid() == parent:  # gymnasium makes one env here, to see its spaces
        return make()
    _seed_globals(seed)
    env = make()
    _seed_globals(seed + 1)  # the maker may have given every worker the same seed
    return env


def _seed_globals(seed: int) -> None:
    import numpy

    random.seed(seed)
    numpy.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
