"""Marks steps and updates as they are traced, and reads from a jaxpr what one run of it does.

A mark is JAX's ``checkpoint_name``, an identity that stays in the jaxpr and compiles to nothing.
"""

from __future__ import annotations

import math
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
from jax.ad_checkpoint import checkpoint_name

from ..probe import state, updates

UPDATE, REWARD, DONE = "autotune update ", "autotune reward ", "autotune done "
REPORTS = "autotune reports"  # the jaxpr reports its own work, so its other marks must not count
TRAINING, EVALUATION = "training", "evaluation"


class _Thread(threading.local):
    is_tracing = False  # inside a function that was called through one of the probe's wrappers
    last_rows = 0  # of the latest jitted function with a gradient


thread = _Thread()


def with_update(parameters: Any) -> Any:
    leaves, tree = jax.tree_util.tree_flatten(parameters)
    if not leaves:
        return parameters
    optimiser = hash((tree, *(getattr(leaf, "shape", ()) for leaf in leaves)))
    if not isinstance(leaves[0], jax.core.Tracer):
        updates.book_steps(optimiser, thread.last_rows)
        return parameters
    if not thread.is_tracing:
        state.report_gap("updates are traced outside jax.jit, as under pmap, and are not seen")
    # Twin critics have the same shapes, and are told apart by the lines that update them.
    name = f"{UPDATE}{hash((optimiser, *_callers()))}"
    return tree.unflatten([checkpoint_name(leaves[0], name), *leaves[1:]])


def with_step(reward: Any, done: Any, role: str) -> Any:
    checkpoint_name(done, DONE + role)
    return checkpoint_name(reward, REWARD + role)


def _callers() -> Iterator[tuple[str, int]]:
    """The lines that led here since the tracing of the innermost function began."""
    frame: Any = sys._getframe()
    while frame is not None and not frame.f_globals.get("__name__", "").startswith("jax._src"):
        yield frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back


@dataclass
class Work:
    """What one run of a jaxpr does."""

    steps: int = 0
    products: int = 0  # the multiplications in its layers, roughly
    updates: Counter[str] = field(default_factory=Counter)  # by optimiser
    is_uncertain: bool = False  # it has marks in a cond or a while, which are left out above
    layers: Counter[int] = field(default_factory=Counter)  # how many have each number of rows

    @property
    def rows(self) -> int:
        """The batch is the size that the most layers under a gradient have in common."""
        return max(self.layers, key=self.layers.__getitem__, default=0)

    @property
    def rounds(self) -> int:
        return max(self.updates.values(), default=0)

    @property
    def has_marks(self) -> bool:
        return bool(self.steps or self.updates or self.is_uncertain)


def mark_of(equation: Any) -> str:
    name = equation.params["name"] if equation.primitive.name == "name" else ""
    return name if name.startswith((UPDATE, REWARD, DONE)) else ""


def inner_jaxprs(equation: Any) -> list[Any]:
    values = (v for p in equation.params.values() for v in (p if type(p) is tuple else [p]))
    return [value for value in values if hasattr(value, "eqns")]


def work_of(equations: Any, scopes: str = "") -> Work:
    work = Work()
    for equation in equations:
        name, mark = equation.primitive.name, mark_of(equation)
        if name == "name" and equation.params["name"] == REPORTS:
            return Work()
        if mark.startswith(UPDATE):
            work.updates[mark] += 1
        elif mark.startswith(REWARD):
            work.steps += math.prod(equation.outvars[0].aval.shape)
        inner = inner_jaxprs(equation)
        if not inner and name not in ("dot_general", "conv_general_dilated"):
            continue
        if not inner:
            sizes = [math.prod(var.aval.shape) for var in (*equation.invars, *equation.outvars)]
            work.products += math.isqrt(math.prod(sizes))  # exact for two matrices
        own_scopes = scopes + str(equation.source_info.name_stack)
        if not inner and "jvp(" in own_scopes and "transpose(" not in own_scopes:
            work.layers.update(_free_sizes(equation))
        for part in (work_of(jaxpr.eqns, own_scopes) for jaxpr in inner):
            work.layers.update(part.layers)
            is_counted = name not in ("cond", "while")
            work.is_uncertain |= part.is_uncertain if is_counted else part.has_marks
            times = equation.params.get("length", 1) if is_counted else 0
            work.steps += times * part.steps
            work.products += max(times, 1) * part.products
            work.updates += Counter({key: times * count for key, count in part.updates.items()})
    return work


def _free_sizes(equation: Any) -> dict[int, int]:
    """Either side of a product may hold the batch. It is the left in most libraries."""
    numbers, shapes = equation.params["dimension_numbers"], [v.aval.shape for v in equation.invars]
    if equation.primitive.name != "dot_general":
        return {shapes[0][numbers.lhs_spec[0]]: 3}
    left, right = (
        math.prod(size for axis, size in enumerate(shape) if axis not in (*summed, *shared))
        for shape, summed, shared in zip(shapes, *numbers)
    )
    return {right: 2, left: 3} if left != right else {left: 3}
