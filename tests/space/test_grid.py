"""Finding the valid configs of a large space."""

import random
from itertools import product

import pytest
from support import toy_experiment

from autotune import SpaceError
from autotune.space import grid, pruning
from autotune.tuning.search.trial_budget import trials_to_go

WIDE = {"min": 1, "max": 1000}


def experiment(names, *rules, values=WIDE, **keys):
    space = dict.fromkeys(names, values) | keys.pop("space", {})
    baseline = dict.fromkeys(space, 1)
    return toy_experiment(space=space, baseline=baseline, rules=list(rules), **keys)


@pytest.mark.parametrize(
    ("names", "rules", "count"),
    [
        ("ab", ["a * b == 2048"], 8),
        ("ab", ["a % b == 0"], sum(1000 // b for b in range(1, 1001))),
        ("ab", ["log2(a) + log2(b) == 11"], 8),
        ("abc", ["a * b * c == 512"], 55),
        ("abc", ["a * b == 2048", "a * b % c == 0"], 80),
        ("abc", ["512 % (a * b * c) == 0"], 220),
        ("abc", ["a ** 2 + b ** 2 == c ** 2", "c < 30"], 20),
        ("abcd", ["a * b * c * d == 2 ** 9"], 220),
        ("abcd", ["a + b + c + d == 10"], 84),
        ("acbd", ["a == 2 * b", "b == 2 * c", "c == 2 * d"], 125),
    ],
)
def test_every_config_of_a_sparse_rule_is_found(names, rules, count):
    space = experiment(names, *rules).space
    points = list(space.grid.points())
    assert space.grid.is_exact
    assert len(points) == space.grid.count == count
    assert not any(map(space.why_invalid, points))


def test_a_sparse_rule_may_use_derived_values_and_texts():
    keys = {"space": {"mode": ["sync", "async"]}, "derived": {"rollout": "a * b"}}
    space = experiment("ab", "rollout == (2048 if mode == 'sync' else 7)", **keys).space
    assert (space.grid.count, space.grid.is_exact) == (10, True)


def test_a_rule_that_nothing_obeys_is_refused_as_such():
    with pytest.raises(SpaceError, match=r"every one breaks the rule a \* b \* c == 1009"):
        experiment("abc", "a * b * c == 1009")


def test_a_search_is_owed_only_the_configs_that_were_found(monkeypatch):
    monkeypatch.setattr(pruning, "_MAX_BOXES", 200)
    monkeypatch.setattr(pruning, "_SAMPLE", 200)
    own = experiment("abc", "a * b == c + 1", budget={"trials": 10_000})
    found = own.space.grid.found
    assert found == len(list(own.space.grid.points())) < own.space.grid.count
    assert trials_to_go(own, []) == found


def test_a_chain_of_derived_values_is_computed_once_for_each_point():
    knobs = [f"k{index}" for index in range(20)]
    total = " + ".join(knobs)
    derived = {f"d{n}": f"{total} + {f'd{n - 1}' if n else 0}" for n in range(100)}
    space = experiment(knobs, "d99 > 0", derived=derived).space
    assert space.baseline["d99"] == 2000
    assert space.grid.count == pytest.approx(1e60)


def random_expression(rng, depth):
    if not depth:
        return rng.choice(["a", "b", "c", "a", "b", "0", "1", "2", "3", "0.5", "6"])
    x, y, z = (random_expression(rng, rng.randrange(depth)) for _ in range(3))
    operators = ["+", "-", "*", "/", "//", "%", "**", "==", "!=", "<", ">=", "and", "or"]
    functions = ["abs", "int", "round", "ceil", "floor", "sqrt", "log2", "-", "not "]
    forms = [f"({x} {operator} {y})" for operator in operators] + [f"({f}({x}))" for f in functions]
    forms += [f"min({x}, {y})", f"({x} if {y} else {z})", f"({x} in [{y}, {z}])", f"({x}<{y}<{z})"]
    return rng.choice(forms)


def test_pruning_finds_the_same_points_as_trying_each(monkeypatch):
    knobs = {"a": [-3, -1, 0, 1, 2, 4, 6], "b": [1, 2, 3, 8], "c": [0.5, 1, 2.5]}
    rng, compared = random.Random(0), 0
    monkeypatch.setattr(grid, "_MAX_POINTS", 83)
    monkeypatch.setattr(pruning.Pruner, "find", lambda self: self._prune(1000))
    for _ in range(100):
        rule = f"{random_expression(rng, 3)} {rng.choice(['==', '<='])} a + b * c"
        space = experiment("", rule, space=knobs, needs_knobs=False).space
        points = [dict(zip(knobs, values, strict=True)) for values in product(*knobs.values())]
        reasons = list(map(space.why_invalid, points))
        if None in reasons and not any("cannot be computed" in str(r) for r in reasons):
            expected = [point for point, reason in zip(points, reasons, strict=True) if not reason]
            assert sorted(space.grid.points(), key=str) == sorted(expected, key=str), rule
            compared += 1
    assert compared > 40
