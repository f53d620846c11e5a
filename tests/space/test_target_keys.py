"""The keys of a search for the time to a target."""

import pytest
from support import GPU_MACHINE, toy_experiment

from autotune.errors import ConfigError, SpaceError
from autotune.space.request import Request
from autotune.space.roles import learning_rate_names
from autotune.space.values import knob_values

KEYS = {"space": {"x": [1, 2]}, "baseline": {"x": 1}, "objectives": {"time_to_target_sec": "min"}}


def test_a_log_range_is_spread_evenly_over_its_decades():
    values = knob_values({"min": 1e-4, "max": 1e-2, "log": True})
    assert (values[0], values[38], values[-1], len(values)) == (1e-4, 1e-3, 1e-2, 77)
    assert set(values) < set(knob_values({"min": 3e-5, "max": 0.05, "log": "yes"}))


@pytest.mark.parametrize(
    ("low", "high", "log"), [(0.9, 0.999, False), (-0.5, 0.5, False), (0.1, 0.3, True), (0, 1.0, 0)]
)
def test_a_continuous_range_has_both_ends_and_many_fractions(low, high, log):
    values = knob_values({"min": low, "max": high, "log": bool(log)})
    assert (values[0], values[-1], {type(value) for value in values}) == (low, high, {float})
    assert 50 < len(values) <= 501


def test_a_log_range_of_whole_numbers_stays_whole():
    values = knob_values({"min": 1, "max": 256, "log": True})
    assert (values[:4], values[-1], {type(value) for value in values}) == ([1, 2, 3, 4], 256, {int})


@pytest.mark.parametrize("keys", [{"min": 0}, {"min": 1, "step": 1}, {"min": 1, "log": 10}])
def test_a_wrong_log_range_is_refused(keys):
    with pytest.raises(ConfigError, match=r"log|true or false"):
        knob_values({"max": 5, "log": True, **keys})


def test_the_default_guard_and_count_of_trials_do_not_apply_but_the_users_do():
    request = toy_experiment(**KEYS, budget={"time": "5m"}).request
    assert (request.budget.trials, request.guard["samples_per_step"].min) == (None, None)
    assert Request.model_validate(request.model_dump()) == request
    own = toy_experiment(**KEYS, budget={"time": 9, "trials": 4}, guard=True).request
    assert (own.budget.trials, own.guard["samples_per_step"].min) == (4, 0.9)


def test_the_front_is_of_time_against_the_gpu_or_the_cores():
    assert list(toy_experiment(**KEYS).front_objectives) == ["time_to_target_sec", "cpu_cores"]
    assert list(toy_experiment(GPU_MACHINE, **KEYS).front_objectives)[1] == "gpu_util_pct"
    with pytest.raises(SpaceError, match=r"objectives\.time_to_target_sec can only be min"):
        toy_experiment(**KEYS | {"objectives": {"time_to_target_sec": "max"}})


def test_learning_rates_are_known_by_name():
    rates = ["lr", "LR", "learning_rate", "actor_lr", "optim.lr", "lr_critic"]
    others = ["anneal_lr", "lr_decay", "min_lr", "color", "learning_starts"]
    assert learning_rate_names(others + rates) == rates
