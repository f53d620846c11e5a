"""Makes a traced program report its own steps, rewards and updates while it runs.

The jaxpr is evaluated again, operation by operation, under the tracing that is under way. Loops
and branches with marks inside get further outputs, and the training loop gets a host callback. No
other operation changes, so neither do the results.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..probe import state
from . import marks, results
from .marks import DONE, EVALUATION, REWARD, UPDATE, Work

# A callback costs as much as some dozens of steps, so it waits for this much work. An update weighs
# as many steps as the next figure, and so do eight of its samples.
_WORK_PER_CALLBACK, _UPDATE_WEIGHT = 8000, 50
_MOST_KEPT_STEPS = 2**22  # a loop with more reports as it goes, instead of keeping its rewards
_CALLS = ("pjit", "jit", "closed_call", "core_call")
_sites = itertools.count(1)
real_scan: Any = jax.lax.scan


class _Done(NamedTuple):
    """What has been done and not yet reported. It is a pytree, so loops can return it."""

    rounds: dict[str, Any]  # by optimiser
    # Rewards and ends, with a row for each step. The key ends in the role, and sorts by position.
    played: dict[str, tuple[Any, Any]]


def with_reports(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def reporting(*arguments: Any, **keywords: Any) -> Any:
        traced = jax.make_jaxpr(lambda: function(*arguments, **keywords), return_shape=True)
        jaxpr, shapes = traced()
        try:
            evaluator = _Evaluator(marks.work_of(jaxpr.eqns).rows)
            outputs, done = evaluator.run(jaxpr, [])
            evaluator.report(done)
        except Exception as error:  # this version of JAX has other jaxprs
            state.give_up(error)
            return function(*arguments, **keywords)
        return jax.tree_util.tree_structure(shapes).unflatten(outputs)

    return reporting


class _Evaluator:
    def __init__(self, rows: int) -> None:
        self._rows = rows

    def run(self, closed: Any, inputs: Sequence[Any]) -> tuple[list[Any], _Done]:
        jaxpr, done, ended = closed.jaxpr, _Done({}, {}), None
        values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*closed.consts, *inputs)))

        def read(variables: Any) -> list[Any]:
            return [own.val if hasattr(own, "val") else values[own] for own in variables]

        for equation in jaxpr.eqns:
            given, mark = read(equation.invars), marks.mark_of(equation)
            part = _Done({}, {})
            if mark.startswith(UPDATE):
                outputs, part = given, _Done({mark: 1}, {})
            elif mark.startswith(DONE):
                outputs, ended = given, given[0]
            elif mark.startswith(REWARD):
                pair = tuple(own.reshape(1, -1) for own in jnp.broadcast_arrays(given[0], ended))
                outputs, part = given, _Done({}, {mark: pair})
            elif marks.inner_jaxprs(equation) and marks.work_of([equation]).has_marks:
                outputs, part = self._nested(equation, given)
            else:
                outputs = _bind(equation, given)
            values.update(zip(equation.outvars, outputs))
            for name, count in part.rounds.items():
                done.rounds[name] = done.rounds.get(name, 0) + count
            for name, pair in sorted(part.played.items()):
                done.played[f"{len(done.played):06} {name}"] = pair
        return read(jaxpr.outvars), done

    def report(self, done: _Done, turns: Any = None) -> None:
        """With ``turns``, each array has an axis for a loop's turns, and so many are filled."""
        if done.rounds or done.played:
            jax.debug.callback(functools.partial(_book, next(_sites), self._rows), done, turns)

    def _nested(self, equation: Any, inputs: list[Any]) -> tuple[list[Any], _Done]:
        name, parameters = equation.primitive.name, equation.params
        if name in _CALLS:
            return self.run(marks.inner_jaxprs(equation)[0], inputs)
        if name in ("scan", "cond", "while"):
            return getattr(self, f"_{name}")(parameters, inputs)  # type: ignore[no-any-return]
        state.report_gap(f"the work inside JAX's {name} is not seen")
        return _bind(equation, inputs), _Done({}, {})

    def _scan(self, parameters: dict[str, Any], inputs: list[Any]) -> tuple[list[Any], _Done]:
        body, length = parameters["jaxpr"], parameters["length"]
        fixed, carried = parameters["num_consts"], parameters["num_carry"]
        start, xs = inputs[fixed : fixed + carried], inputs[fixed + carried :]
        options = {name: parameters[name] for name in ("length", "reverse", "unroll")}

        def turn(carry: list[Any], x: list[Any]) -> tuple[list[Any], tuple[list[Any], _Done]]:
            outputs, done = self.run(body, [*inputs[:fixed], *carry, *x])
            return outputs[:carried], (outputs[carried:], done)

        work = marks.work_of(body.eqns)
        trains = work.steps and (work.updates or work.is_uncertain)
        if not trains and work.steps * length <= _MOST_KEPT_STEPS:
            end, (ys, done) = real_scan(turn, start, xs, **options)
            return [*end, *ys], _Done(*_merged(done, length, jnp))
        if work.updates and not any(_trains(marks.work_of([own])) for own in body.eqns):
            results.note_cycle(work.steps)
        end, ys = self._reporting_scan(turn, start, xs, options, _turns_per_callback(work, length))
        return [*end, *ys], _Done({}, {})

    def _reporting_scan(
        self, turn: Callable[..., Any], start: list[Any], xs: list[Any], options: Any, every: int
    ) -> tuple[list[Any], list[Any]]:
        """What a few turns have done is kept in the carry, and reported together."""
        one = [jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in xs]
        traced, shapes = jax.make_jaxpr(turn, return_shape=True)(start, one)
        tree, each = jax.tree_util.tree_structure(shapes), jax.tree_util.tree_map

        def keeping(carry: Any, x: list[Any]) -> Any:
            own, kept, index = carry
            outputs = jax.core.eval_jaxpr(traced.jaxpr, traced.consts, *own, *x)
            own, (ys, done) = tree.unflatten(outputs)
            kept = each(lambda rows, row: rows.at[index % every].set(row), kept, done)
            filled = index % every + 1
            is_due = (filled == every) | (index + 1 == options["length"])
            jax.lax.cond(is_due, lambda: self.report(kept, filled), lambda: None)
            return (own, kept, index + 1), ys

        kept = each(lambda own: jnp.zeros((every, *own.shape), own.dtype), shapes[1][1])
        (end, _, _), ys = real_scan(keeping, (start, kept, jnp.int32(0)), xs, **options)
        return end, ys

    def _cond(self, parameters: dict[str, Any], inputs: list[Any]) -> tuple[list[Any], _Done]:
        names = _optimisers(parameters["branches"])

        def branch(jaxpr: Any, *operands: Any) -> Any:
            outputs, done = self.run(jaxpr, operands)
            self.report(_Done({}, done.played))
            return outputs, {name: jnp.int32(done.rounds.get(name, 0)) for name in names}

        branches = [functools.partial(branch, jaxpr) for jaxpr in parameters["branches"]]
        outputs, rounds = jax.lax.switch(inputs[0], branches, *inputs[1:])
        return outputs, _Done(rounds, {})

    def _while(self, parameters: dict[str, Any], inputs: list[Any]) -> tuple[list[Any], _Done]:
        test, body = parameters["cond_jaxpr"], parameters["body_jaxpr"]
        middle = parameters["cond_nconsts"]
        end = middle + parameters["body_nconsts"]

        def turn(carry: Any) -> Any:
            outputs, done = self.run(body, [*inputs[middle:end], *carry[0]])
            if done.played:
                self.report(done)
                return outputs, carry[1]
            return outputs, {name: n + done.rounds.get(name, 0) for name, n in carry[1].items()}

        if test.out_avals[0].shape:  # under vmap, each row ends at its own turn
            raise NotImplementedError("a while loop with steps or updates is under vmap")
        start = inputs[end:], dict.fromkeys(_optimisers([body]), jnp.int32(0))
        outputs, rounds = jax.lax.while_loop(
            lambda carry: self.run(test, [*inputs[:middle], *carry[0]])[0][0], turn, start
        )
        return outputs, _Done(rounds, {})


def _trains(work: Work) -> bool:
    return bool(work.steps and work.updates)


def _turns_per_callback(work: Work, length: int) -> int:
    rounds = max(work.rounds, int(work.is_uncertain))
    weight = work.steps + rounds * (_UPDATE_WEIGHT + work.rows / 8)
    return max(min(round(_WORK_PER_CALLBACK / weight), length), 1)


def _optimisers(jaxprs: Sequence[Any]) -> set[str]:
    equations = [own for jaxpr in jaxprs for own in jaxpr.eqns]
    inner = (_optimisers(marks.inner_jaxprs(own)) for own in equations)
    return {own for own in map(marks.mark_of, equations) if own.startswith(UPDATE)}.union(*inner)


def _merged(done: _Done, turns: int, arrays: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Of the first ``turns`` of a loop, as if they were one."""
    rounds = {name: arrays.sum(own[:turns]) for name, own in done.rounds.items()}
    played = {
        name: tuple(own[:turns].reshape(-1, own.shape[-1]) for own in pair)
        for name, pair in done.played.items()
    }
    return rounds, played


def _book(site: int, rows: int, done: _Done, turns: Any) -> None:
    own: Any = jax.tree_util.tree_map(np.asarray, done)
    rounds, played = own if turns is None else _merged(own, int(turns), np)
    pairs = [(name.endswith(EVALUATION), x, ends) for name, (x, ends) in sorted(played.items())]
    results.book(site, rounds, rows, pairs)


def _bind(equation: Any, inputs: list[Any]) -> list[Any]:
    """Newer versions of JAX give the parameters alone."""
    parameters = equation.primitive.get_bind_params(equation.params)
    functions, parameters = parameters if isinstance(parameters, tuple) else ((), parameters)
    outputs = equation.primitive.bind(*functions, *inputs, **parameters)
    return list(outputs) if equation.primitive.multiple_results else [outputs]
