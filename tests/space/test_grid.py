"""Finding the valid configs of a large space."""

import pytest
from support import toy_experiment

from autotune import SpaceError
from autotune.space import grid
from autotune.tuning.budget import trials_to_go

WIDE = {"min": 1, "max": 1000}
POWERS = {"min": 1, "max": 512, "factor": 2}
SMALL = {"min": 1, "max": 30}


def experiment(names, *rules, values=WIDE, **keys):
    space = dict.fromkeys(names, values) | keys.pop("space", {})
    baseline = dict.fromkeys(space, 1)
    return toy_experiment(space=space, baseline=baseline, rules=list(rules), **keys)


@pytest.mark.parametrize(
    ("names", "values", "rules", "count"),
    [
        ("ab", POWERS, ["a * b == 512"], 10),
        ("ab", POWERS, ["log2(a) + log2(b) == 11"], 8),
        ("abcd", POWERS, ["a * b * c * d == 2 ** 9"], 220),
        ("abcdefgh", POWERS, ["a * b == 512", "a * c == d", "e * f == d", "g * h == e"], 1705),
        ("ab", {"min": 1, "max": 256}, ["a * b == 2048"], 6),
        ("ab", SMALL, ["a % b == 0"], sum(30 // b for b in range(1, 31))),
        ("abc", SMALL, ["a ** 2 + b ** 2 == c ** 2", "c < 30"], 20),
        ("acbde", SMALL, ["a == 2 * b", "b == 2 * c", "c == 2 * d", "d == e"], 3),
    ],
)
def test_every_config_of_a_sparse_rule_is_found(names, values, rules, count):
    space = experiment(names, *rules, values=values).space
    points = list(space.grid.points())
    assert space.grid.is_exact
    assert len(points) == space.grid.count == count
    assert not any(map(space.why_invalid, points))


def test_a_sparse_rule_may_use_derived_values_and_texts():
    keys = {"space": {"mode": ["sync", "async"]}, "derived": {"rollout": "a * b"}}
    space = experiment(
        "ab", "rollout == (2048 if mode == 'sync' else 2)", values=POWERS, **keys
    ).space
    assert (space.grid.count, space.grid.is_exact) == (10, True)


def test_a_rule_that_nothing_obeys_is_refused_as_such():
    with pytest.raises(SpaceError, match=r"every one breaks the rule a \* b \* c == 1009"):
        experiment("abc", "a * b * c == 1009", values=POWERS)


def test_a_rule_too_sparse_for_a_sample_is_refused_with_the_way_out():
    with pytest.raises(SpaceError, match="Compute dependent knobs under derived"):
        experiment("abc", "a * b * c == 512")


def test_the_count_of_a_huge_space_is_estimated():
    found = experiment("abc", "a < b", "b < c").space.grid
    assert not found.is_exact
    assert found.count == pytest.approx(1000 * 999 * 998 / 6, rel=0.05)
    assert all(point["a"] < point["b"] < point["c"] for point in found.points())


def test_a_search_is_owed_only_the_configs_that_were_found(monkeypatch):
    monkeypatch.setattr(grid, "_MAX_NODES", 20_000)
    sampled = experiment("abc", "a * b > c + 1", budget={"trials": 10_000})
    found = sampled.space.grid.found
    assert found == len(list(sampled.space.grid.points())) < sampled.space.grid.count
    assert trials_to_go(sampled, []) == found


def test_a_chain_of_derived_values_is_computed_once_for_each_point():
    knobs = [f"k{index}" for index in range(20)]
    total = " + ".join(knobs)
    derived = {f"d{n}": f"{total} + {f'd{n - 1}' if n else 0}" for n in range(100)}
    space = experiment(knobs, "d99 > 0", derived=derived).space
    assert space.baseline["d99"] == 2000
    assert space.grid.count == pytest.approx(1e60)


def test_a_rule_on_more_knobs_excludes_a_later_rules_division_by_zero():
    space = experiment("ab", "a * b > 0", "4 // a > 1", values=[0, 1, 2, 4]).space
    assert space.grid.count == 6
