"""The statistics, against values worked by hand and against scipy."""

import itertools
import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import mannwhitneyu

from autotune.stats.drift import log_drift
from autotune.stats.gaussian_process import GaussianProcess
from autotune.stats.intervals import CHECK_ROUNDS, speedups
from autotune.stats.pareto import front
from autotune.stats.time_ratio import time_ratio, tolerance


def test_the_interval_matches_one_worked_by_hand():
    # Mean 0.7, standard error 0.1 / sqrt(3); t with 2 degrees of freedom at 1 - 0.05 / 6 is 7.649.
    speedup = speedups({1: [0.6, 0.7, 0.8]})[1]
    half_width = 7.649 * 0.1 / math.sqrt(3)
    expected = [math.exp(0.7 + side * half_width) for side in (-1, 0, 1)]
    assert [speedup.low, speedup.ratio, speedup.high] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("baseline_noise", "own_noise"), [(0.2, 0.02), (0.1, 0.1), (0.02, 0.2)])
def test_the_intervals_hold_however_noisy_the_shared_baseline_is(baseline_noise, own_noise):
    rng, searches, misses = np.random.default_rng(0), 1000, 0
    for _ in range(searches):
        logs = rng.normal(0, own_noise, (3, 8)) - rng.normal(0, baseline_noise, 8)
        checks = (speedups(dict(enumerate(logs[:, :rounds].tolist()))) for rounds in CHECK_ROUNDS)
        misses += any(not own.low <= 1 <= own.high for found in checks for own in found.values())
    assert misses <= 0.05 * searches


def test_finalists_that_only_repeat_the_baselines_noise_narrow_no_interval():
    alone = speedups({1: [0.6, 0.7, 0.8]})[1]
    beside = speedups({1: [0.6, 0.7, 0.8], 2: [0.1, 0.2, 0.3], 3: [0.2, 0.3, 0.4]})[1]
    assert (beside.low, beside.high) == pytest.approx((alone.low, alone.high))


@given(st.lists(st.tuples(*[st.integers(0, 4)] * 3), max_size=30))
def test_the_front_is_exactly_the_points_that_nothing_dominates(points):
    def dominated(point):
        return any(other != point and min(map(int.__sub__, other, point)) >= 0 for other in points)

    assert front(points) == {index for index, point in enumerate(points) if not dominated(point)}


def test_the_model_extends_a_power_law_and_knows_where_it_has_not_looked():
    points = np.random.default_rng(0).uniform(0, 0.5, (12, 2))
    model = GaussianProcess.fit(points, 2 * points[:, 0] - points[:, 1], noise=0.02)
    mean, deviation = model.predict(np.array([[0.25, 0.25], [1.0, 0.0]]))
    assert mean == pytest.approx([0.25, 2], abs=0.15)
    assert deviation[1] > 3 * deviation[0]


@pytest.mark.parametrize("slowdown", [1.0, 0.6])
def test_drift_is_told_from_noise(slowdown):
    rng, keys = random.Random(0), "abcd" * 10
    rates = [(1 + n % 4) * rng.lognormvariate(0, 0.05) * slowdown ** (n >= 20) for n in range(40)]
    found = log_drift(keys, [""] * 40, dict(enumerate(rates)))
    assert np.exp(found[22:].mean() - found[:18].mean()) == pytest.approx(slowdown, rel=0.05)


@pytest.mark.parametrize("sizes", [(3, 3), (5, 5), (4, 7), (12, 12)])
def test_the_interval_agrees_with_the_exact_mann_whitney_test(sizes):
    rng = random.Random(0)
    own, theirs = ([rng.lognormvariate(0, 1) for _ in range(size)] for size in sizes)
    low, _ = time_ratio([(t, t) for t in own], [(t, t) for t in theirs]).interval

    def p_value(ratio):
        return mannwhitneyu([t / ratio for t in own], theirs, True, "greater", method="exact")[1]

    assert p_value(low * 0.9999) <= 0.0500001 < p_value(low * 1.0001)


def test_a_seed_that_only_makes_a_proof_harder_lowers_the_tolerance():
    assert tolerance(4, 3) < tolerance(3, 3) < tolerance(5, 3) < tolerance(5, 5)


@pytest.mark.parametrize(("m", "n"), [(3, 3), (5, 4), (6, 3), (7, 4), (9, 5), (6, 9)])
def test_each_bound_is_wrong_in_at_most_5_percent_of_all_orders(m, n):
    times = [(t, t) for t in range(1, m + n + 1)]
    intervals = [
        time_ratio(own, [t for t in times if t not in own]).interval
        for own in itertools.combinations(times, m)
    ]
    sooner, later = sum(high < 1 for _, high in intervals), sum(low > 1 for low, _ in intervals)
    assert 0.02 < sooner / len(intervals) <= 0.05
    assert later == sooner


def test_a_jump_in_one_nodes_speed_is_found_where_it_happened():
    rng = np.random.default_rng(0)
    keys, nodes = [str(run % 5) for run in range(40)], ["a", "b"] * 20
    true = np.array([-0.5 * (run > 11 and node == "a") for run, node in enumerate(nodes)])
    rates = np.exp(true + 0.1 * (np.arange(40) % 5) + rng.normal(0, 0.03, 40))
    error = log_drift(keys, nodes, dict(enumerate(rates))) - true
    assert np.ptp(error) < 0.05


def test_noise_alone_is_seldom_taken_for_drift():
    rng, keys = np.random.default_rng(0), [str(run % 5) for run in range(25)]
    draws = (dict(enumerate(rng.lognormal(0, 0.2, 25))) for _ in range(100))
    assert sum(log_drift(keys, [""] * 25, rates).any() for rates in draws) <= 10
