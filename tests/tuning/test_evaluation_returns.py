"""A learning check whose target is the trainer's evaluation return."""

import contextlib
from dataclasses import replace

import pytest
from simulated_learning import FOLDER, Behaviour, Learner, search, written
from support import experiment_of, summary

import autotune
from autotune.agent.counters import Counters
from autotune.agent.protocol import decode, encode_reading
from autotune.errors import SpaceError, TrainerError
from autotune.launch.target import Counting
from autotune.records.measurements import Ending, StopRule, Timing
from autotune.runner.measuring.learning_stop import LearningStop
from autotune.runner.tasks import LearningTask
from autotune.tuning.learning_findings import refuse_unreadable_returns


class Run:
    """A meter on a simulated clock. Its training episodes all have a return of 1,000."""

    def __init__(self, **goal):
        rule = StopRule(**{"target_return": 50, "limit_sec": 100, "episodes": 20, **goal})
        timing = Timing(0.5, 0, 2, 300, 120, True)
        task = LearningTask(config={}, seed=0, timing=timing, log_name="", rule=rule)
        self.now, self.stop = 0.0, LearningStop(task, Counting.METER, 0, 0.0)
        self.meter = autotune.Meter()
        self.meter._counters = Counters(self, lambda: self.now)

    def publish(self, counters, now, mark):
        self.stop.add(decode(encode_reading("main", now, counters, (mark, False, False, True))))

    def before_fork(self):
        pass

    after_fork = before_fork

    def train(self):
        for _ in range(30):
            self.now += 1
            self.meter.step(1)
            self.meter.episode(1000)

    def evaluate(self, *returns):
        with self.meter.phase("evaluation"):
            for value in returns:
                self.now += 1
                self.meter.step(1)
                self.meter.episode(value)


def test_the_target_is_reached_by_the_mean_of_a_whole_evaluation():
    run = Run(returns="evaluation")
    run.train()
    run.evaluate(80, 0)
    assert run.stop.check(run.now) is None
    run.train()
    run.evaluate(20, 60, 100)
    assert run.stop.check(run.now)
    result = run.stop.result()
    assert (result.ending, result.episodes, result.noise) == (
        Ending.REACHED,
        5,
        pytest.approx(31.5, 0.01),
    )
    assert result.curve == ((31, 30, 40), (64, 60, 60))


def test_an_evaluation_that_breaks_off_has_no_mean():
    run = Run(returns="evaluation")
    run.train()
    with contextlib.suppress(OSError), run.meter.phase("evaluation"):
        run.meter.episode(99)
        raise OSError
    run.evaluate(10)
    assert [mean for *_, mean in run.stop.result().curve] == [10]


def test_by_default_an_evaluation_reaches_no_target():
    run = Run(target_return=2000)
    run.train()
    run.evaluate(*[5000] * 30)
    assert run.stop.check(run.now) is None


def test_training_episodes_do_not_hide_that_no_evaluation_came():
    run = Run(returns="evaluation", returns_within_sec=20)
    run.train()
    assert run.stop.check(run.now)
    assert run.stop.result().ending is Ending.NO_RETURNS


def check(learner, **verify):
    search(learner, space={"x": [1, 3]}, baseline={"x": 1}, verify=verify)
    return [task.rule.returns for task in learner.trainings]


def faster(config):
    return Behaviour(1000 * config["x"])


def test_runs_by_the_other_kind_of_return_are_not_reused():
    assert set(check(Learner(faster))) == {"training"}
    assert set(check(Learner(faster), returns="evaluation")) == {"evaluation"}
    assert written().best_pick == "same_return"
    assert summary(FOLDER)["verify"]["returns"] == "evaluation"


def test_a_baseline_that_never_evaluates_is_an_error_even_after_runs_with_training_returns():
    class NeverEvaluates(Learner):
        def measure(self, task):
            run = super().measure(task)
            if not isinstance(task, LearningTask):
                return run
            assert task.rule.returns_within_sec == task.rule.limit_sec
            return replace(run, learning=replace(run.learning, ending=Ending.NO_RETURNS))

    check(Learner(faster))
    with pytest.raises(TrainerError, match="finished no evaluation in"):
        check(NeverEvaluates(faster), returns="evaluation")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"trainer": "ppo"}, "ppo does not evaluate"),
        ({"command": ["true", "{num_envs}"], "progress": "sb3"}, "only the evaluation's line"),
    ],
)
def test_evaluation_returns_that_cannot_be_read_are_refused(keys, words):
    space = {"space": {"num_envs": [4, 8]}, "baseline": {"num_envs": 4}}
    request = experiment_of(**keys, **space, verify={"returns": "evaluation"}).request
    with pytest.raises(SpaceError, match=words):
        refuse_unreadable_returns(request)


def test_an_unknown_kind_of_return_is_refused():
    with pytest.raises(SpaceError, match=r"verify\.returns must be training, evaluation or auto"):
        experiment_of(trainer="ppo", space={"num_envs": [4, 8]}, verify={"returns": "test"})
