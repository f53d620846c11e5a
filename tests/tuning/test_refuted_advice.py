"""The search's advice, before and after verify has tried it."""

from dataclasses import replace

import pytest
from simulated_learning import FOLDER, NEVER, Learner
from simulation import Simulator, simulate
from support import toy_experiment

from autotune.records.measurements import RATE
from autotune.tuning.verify.planner import plan_verification

MORE_ENVS, LARGER = "Step more envs", "fewer and larger"


def advice(knob, seconds, phase="env", values=(1, 2, 4), baseline=1, metrics=None):
    """The findings' messages by code, before and after. ``seconds`` is by the knob's value."""

    def model(task):
        value = task.config[knob]
        if metrics:
            return metrics(value)
        return {RATE: 100 * value, "updates_per_step": 1 / value if knob == "size" else 1}

    class Timed(Simulator):
        def measure(self, task):
            return replace(super().measure(task), phase_share={phase: 0.8})

    class ByKnob(Learner):
        def measure(self, task):
            run = super().measure(replace(task, config={"batch": task.config[knob]}))
            return replace(run, config=task.config)

    experiment = toy_experiment(
        space={knob: list(values)},
        baseline={knob: baseline},
        guard=False,
        verify={"target_return": -200, "seeds": 3},
    )
    before = simulate(FOLDER, experiment, Timed(model))
    learner = ByKnob(lambda value, _: seconds.get(value, NEVER))
    after = simulate(FOLDER, experiment, learner, workflow=plan_verification)
    return [{f.code: f.message for f in outcome.findings} for outcome in (before, after)]


@pytest.mark.parametrize(
    ("knob", "phase", "code", "words"),
    [
        ("num_envs", "env", "env_bound", MORE_ENVS),
        ("arch.total_num_envs", "inference", "inference_bound", MORE_ENVS),
        ("size", "learn", "learner_bound", LARGER),
        ("size", "replay", "replay_bound", LARGER),
        ("replay_threads", "replay", "replay_bound", "Sample ahead"),
    ],
)
@pytest.mark.parametrize(("seconds", "is_refuted"), [(NEVER, True), (10, True), (5, False)])
def test_a_remedy_is_dropped_if_it_was_no_sooner(knob, phase, code, words, seconds, is_refuted):
    before, after = advice(knob, {1: 10, 2: seconds, 4: seconds}, phase, values=(1, 4))
    assert words in before[code]
    assert "at_edge_of_space" in before
    assert "80% of its time" in after[code]
    assert (words not in after[code], "at_edge_of_space" not in after) == (is_refuted, is_refuted)


def test_a_remedy_that_verify_has_not_tried_stays():
    _, after = advice("size", {1: 10}, "env")
    assert MORE_ENVS in after["env_bound"]


def test_a_range_is_not_widened_if_a_value_inside_it_was_sooner():
    before, after = advice("size", {1: 10, 2: 4, 4: 6}, "learn")
    assert ("at_edge_of_space" in before, "at_edge_of_space" in after) == (True, False)
    assert LARGER in after["learner_bound"]  # larger updates than the baseline's did help
    assert ["check with verify" in f["learner_bound"] for f in (before, after)] == [True, False]


@pytest.mark.parametrize(("seconds", "stays"), [(NEVER, False), (10, True)])
def test_fewer_threads_are_advised_unless_they_learned_worse(seconds, stays):
    def metrics(threads):
        return {RATE: 100 + 100 / threads, "cpu_cores": threads}

    before, after = advice("num_threads", {2: 10, 1: seconds}, "env", (1, 2), 2, metrics)
    assert ("too_many_threads" in before, "too_many_threads" in after) == (True, stays)
