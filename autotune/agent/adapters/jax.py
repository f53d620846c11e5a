"""Counts the work of jitted functions, and the time that JAX takes to compile them.

A function's jaxpr is read once, and each call then counts once its result is ready. One that steps
envs, or that updates only in a branch, reports for itself instead (see ``tracing.reporting``).
"""

from __future__ import annotations

import atexit
import functools
import importlib
import operator
import sys
from collections import deque
from collections.abc import Callable, Hashable
from types import MethodType, ModuleType
from typing import Any

import jax

from ..probe import forwards, roles, state, updates
from ..probe.updates import call_network, call_update
from ..tracing import marks, reporting
from ..tracing.marks import Work

_ENV_LIBRARIES = ("gymnax",)
_MOST_SIGNATURES = 256
_real_jit, _leaves = jax.jit, jax.tree_util.tree_leaves


_thread = marks.thread
# The updates that have been dispatched: a part of the result, their count and their samples.
_pending: deque[tuple[Any, int, int]] = deque()


class _Jitted:
    """Stands for a jitted function, and passes on every attribute to it."""

    def __init__(self, function: Callable[..., Any], options: Callable[..., Any]) -> None:
        self._options, self._plain = options, options(function)
        self._outermost = self._plain
        self._reports, self._compiled = False, 0
        self._work: Work | None = None  # None if it differs between signatures
        self._by_signature: dict[Hashable, Work] = {}
        self._seen: set[tuple[int, int]] = set()
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__ = function
        if any(name in sys.modules for name in _ENV_LIBRARIES):
            self._let_it_report()

    def __getattr__(self, name: str) -> Any:
        if name == "lower" and not self._reports:  # its compiled form will be called unseen
            self._let_it_report()
        return getattr(object.__getattribute__(self, "_outermost"), name)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        """A saved model must load without autotune."""
        return operator.getitem, ([self._plain], 0)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if _thread.is_tracing or not state.working:
            return self._plain(*arguments, **keywords)
        if _pending:
            _settle()
        work = self._work
        call = call_update if work is not None and work.updates else call_network
        _thread.is_tracing = True
        try:
            result = call(self._outermost, *arguments, **keywords)
            if not self._reports:
                self._count(arguments, keywords, result)
        finally:
            _thread.is_tracing = False
        return result

    def _let_it_report(self) -> None:
        self._reports = True
        self._outermost = self._options(_while_tracing(reporting.with_reports(self.__wrapped__)))

    def _count(self, arguments: Any, keywords: Any, result: Any) -> None:
        try:
            work = self._work
            if (compiled := self._plain._cache_size()) != self._compiled or work is None:
                self._compiled, work = compiled, self._read(arguments, keywords)
            if work.updates:
                _dispatched(result, work)
            elif work.is_uncertain:
                self._let_it_report()
        except Exception as error:
            state.give_up(error)

    def _read(self, arguments: Any, keywords: Any) -> Work:
        if jax.config.jax_disable_jit:  # each update is then seen as it runs
            return Work()
        signature = _signature((arguments, keywords))
        if signature not in self._by_signature:
            if len(self._by_signature) > _MOST_SIGNATURES:
                self._by_signature.clear()
            if hasattr(self._plain, "trace"):
                jaxpr = self._plain.trace(*arguments, **keywords).jaxpr
            else:
                jaxpr = jax.make_jaxpr(lambda: self._plain(*arguments, **keywords))()
            self._by_signature[signature] = marks.work_of(jaxpr.eqns)
        work = self._by_signature[signature]
        self._seen.add((work.rounds, work.rows if work.updates else 0))
        self._work = work if len(self._seen) == 1 else None
        return work


def attach(module: ModuleType) -> None:
    monitoring, scan = importlib.import_module("jax.monitoring"), module.lax.scan
    if not hasattr(_real_jit(abs), "_cache_size"):
        raise ImportError(f"JAX {module.__version__} is not known")
    monitoring.register_event_duration_secs_listener(_on_duration)

    @functools.wraps(_real_jit)
    def jit(*arguments: Any, **keywords: Any) -> Any:
        if not arguments:
            function = keywords.pop("fun", None)
            return jit(function, **keywords) if function else functools.partial(jit, **keywords)
        return _Jitted(arguments[0], lambda own: _real_jit(own, *arguments[1:], **keywords))

    scans: dict[Hashable, Any] = {}

    @functools.wraps(scan)
    def watched_scan(f: Any, init: Any, xs: Any = None, *options: Any, **keywords: Any) -> Any:
        """Outside any jit, as in SBX's DQN, a scan is compiled by itself."""
        if _thread.is_tracing or not state.working:
            return scan(f, init, xs, *options, **keywords)
        key = f, options, *sorted(keywords.items())
        if key not in scans:
            if len(scans) > _MOST_SIGNATURES:
                scans.clear()
            scans[key] = jit(lambda *own: scan(f, *own, *options, **keywords))
        return scans[key](init, xs)

    module.jit, module.lax.scan = jit, watched_scan  # type: ignore[attr-defined]
    state.before_step = _settle
    atexit.register(_settle, waits=True)
    forwards.start()


def _while_tracing(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function may also be traced without a call, as by ``lower``."""

    @functools.wraps(function)
    def traced(*arguments: Any, **keywords: Any) -> Any:
        before, _thread.is_tracing = _thread.is_tracing, True
        try:
            return function(*arguments, **keywords)
        finally:
            _thread.is_tracing = before

    return traced


def _signature(inputs: Any) -> Hashable:
    """The shapes, and the whole numbers and flags, which may be static arguments."""
    return tuple(
        own if type(own) in (int, bool, str) else getattr(own, "shape", None)
        for own in _leaves(inputs)
    )


def _dispatched(result: Any, work: Work) -> None:
    part = result
    while type(part) in (tuple, list) and part:  # quicker than to flatten a train state
        part = part[-1]
    part = part if hasattr(part, "shape") else next(iter(_leaves(result)), None)
    if isinstance(part, jax.core.Tracer):  # under vmap it runs, and under other tracing it does not
        if "Batch" not in type(part).__name__:
            return
        part = None
    state.close_update()
    state.thread.first_forward = None
    roles.note_update()
    # Separate functions for an actor and its critic make one round, as two optimisers do.
    optimisers, own, steps = set(work.updates), updates.this_round, state.counters.steps
    has_stepped, own.steps = state.thread.has_env and own.steps < steps, steps
    if own.optimisers and own.optimisers.isdisjoint(optimisers) and not has_stepped:
        own.optimisers |= optimisers
        return
    own.optimisers = set(optimisers)
    _pending.append((part, work.rounds, work.rows))
    if updates.cycles:
        updates.cycles.note()


def _settle(waits: bool = False) -> None:
    """Books the updates that are done. A result that was donated to a later call is done too."""
    while _pending:
        part, count, rows = _pending[0]
        if (
            hasattr(part, "is_ready")
            and not part.is_deleted()
            and not waits
            and not part.is_ready()
        ):
            return
        try:
            _pending.popleft()
        except IndexError:  # another thread has booked it
            return
        state.counters.add_update(count * rows, count)


_compiles: list[tuple[float, float]] = []  # the start and seconds of each, since they may nest


def _on_duration(event: str, seconds: float, **_: Any) -> None:
    if event.startswith("/jax/core/compile/"):
        start, counted_sec = state.perf_counter() - seconds, 0.0
        while _compiles and _compiles[-1][0] >= start:
            counted_sec += _compiles.pop()[1]
        _compiles.append((start, seconds))
        state.counters.compile_sec += max(seconds - counted_sec, 0.0)
