"""The smoothed return of a policy is the same whatever the number of envs that play it."""

import heapq
import random
from dataclasses import replace
from statistics import fmean

import pytest

from autotune.agent.counters import Counters
from autotune.agent.meter import EpisodeReporter, Meter
from autotune.agent.protocol import decode, encode_reading
from autotune.launch.target import Counting
from autotune.records.measurements import Ending, StopRule, Timing
from autotune.runner.measuring.learning_stop import LearningStop
from autotune.runner.tasks import LearningTask

MEAN_LENGTH = 60
STEP_SEC = 0.02
LENGTHS = {
    "even": lambda rng: rng.randint(20, 100),
    "geometric": lambda rng: max(1, round(rng.expovariate(1 / MEAN_LENGTH))),
    "two kinds": lambda rng: rng.choice([rng.randint(8, 12), rng.randint(108, 112)]),
}


class Run:
    """Plays episodes whose return is their length times ``reward``, on a simulated clock."""

    def __init__(self, seed, target=None):
        self.rng, self.now = random.Random(seed), 0.0
        timing = Timing(0.5, 0, 2, 300, 120, True)
        goal = StopRule(target, limit_sec=10_000, episodes=20)
        task = LearningTask(config={}, seed=0, timing=timing, log_name="", rule=goal)
        self.stop = LearningStop(task, Counting.METER, 0, 0.0)

    def meter(self, name):
        run = self

        class Sink:
            def publish(self, counters, now, mark):
                line = encode_reading(name, now, counters, (mark, False, False, True))
                run.stop.add(replace(decode(line), time=now))

            def before_fork(self):
                pass

            after_fork = before_fork

        meter = Meter()
        meter._counters = Counters(Sink(), lambda: self.now)
        return meter

    def play(self, how, envs, length, reward, episodes_each, report_every=1):
        processes = envs if how == "a process each" else 1
        meters = [self.meter(str(number)) for number in range(processes)]
        reporter = EpisodeReporter(meters[0], envs) if how == "envs known" else None
        ends = sorted(((first := length(self.rng)), env, first) for env in range(envs))
        for step in range(1, episodes_each * MEAN_LENGTH):
            self.now += STEP_SEC
            if step % report_every:
                continue
            if how == "a report each":
                for _ in range(envs):
                    meters[0].step(1)
            else:
                for meter in meters:
                    meter.step(report_every * envs // processes)
            while ends[0][0] <= step:
                end, env, steps = ends[0]
                heapq.heapreplace(ends, (end + (following := length(self.rng)), env, following))
                if reporter:
                    reporter.episode(env, reward * steps)
                else:
                    meters[env % processes].episode(reward * steps)
            if report_every > 1 or not step % 16:
                meters[0].update(32)
        self.stop.check_at_exit()
        return self.stop.result()


def errors(how, envs, lengths, reward, seeds):
    """By how much the first and the mean smoothed return miss the truth, as shares of it."""
    episodes_each = 12 + 60 // envs
    runs = (Run(seed).play(how, envs, LENGTHS[lengths], reward, episodes_each) for seed in seeds)
    curves = [[mean / (reward * MEAN_LENGTH) - 1 for *_, mean in run.curve] for run in runs]
    return fmean(curve[0] for curve in curves), fmean(map(fmean, curves))


@pytest.mark.parametrize("reward", [1, -1])
@pytest.mark.parametrize("lengths", LENGTHS)
@pytest.mark.parametrize("envs", [1, 8, 96, 4096])
@pytest.mark.parametrize("how", ["envs known", "a report for all"])
@pytest.mark.slow
def test_the_smoothed_return_is_the_policys_own_from_the_first(how, envs, lengths, reward):
    seeds = range({1: 12, 8: 12, 96: 3, 4096: 1}[envs])
    first, overall = errors(how, envs, lengths, reward, seeds)
    assert abs(overall) < 0.1
    # If the envs are unknown, returns that rise as longer episodes end can pass for learning.
    if how == "envs known" or reward < 0 or lengths == "even":
        assert abs(first) < 0.17


@pytest.mark.parametrize(
    "how", ["envs known", "a report for all", "a report each", "a process each"]
)
def test_a_policy_that_learns_nothing_does_not_reach_a_target(how):
    result = Run(0, target=-40).play(how, 96, LENGTHS["even"], -1, episodes_each=8)
    assert result.ending is Ending.FINISHED
    assert all(mean == pytest.approx(-MEAN_LENGTH, rel=0.2) for *_, mean in result.curve)
    assert result.curve


@pytest.mark.parametrize("envs", [1, 96, 4096])
@pytest.mark.parametrize(("how", "lengths"), [("envs known", 3), ("a report for all", 5)])
def test_a_policy_that_is_good_enough_is_soon_seen_to_be(how, lengths, envs):
    result = Run(0, target=45).play(how, envs, LENGTHS["even"], 1, 6 + 25 // envs)
    assert result.ending is Ending.REACHED
    assert result.seconds < max(lengths, 25 // envs) * MEAN_LENGTH * STEP_SEC


@pytest.mark.parametrize("rollout", [5, 16, 256])
def test_one_env_that_reports_whole_rollouts_is_not_taken_for_many(rollout):
    result = Run(0, target=45).play("a report for all", 1, LENGTHS["even"], 1, 40, rollout)
    assert (result.ending, result.episodes < 30) == (Ending.REACHED, True)


def test_episodes_that_end_at_even_intervals_are_smoothed_as_those_of_one_env():
    run = Run(0, target=10.5)
    meter = run.meter("main")
    for episode in range(1, 30):
        for _ in range(10):
            run.now += 1
            meter.step(64)
        meter.episode(episode)
    run.stop.check_at_exit()
    assert run.stop.result().episodes == 20


def test_an_episode_that_never_ends_does_not_hold_the_others_back_for_good():
    lengths = iter([10**9, *[5] * 10**4])
    result = Run(0, target=5).play("envs known", 4, lambda rng: next(lengths), 1, 6)
    assert result.ending is Ending.REACHED


def test_an_evaluations_episodes_and_steps_are_not_the_trainings_but_its_time_is():
    run = Run(0, target=2)
    meter = run.meter("main")
    for _ in range(21):
        meter.step(1)
        meter.episode(2)
        with meter.phase("evaluation"):
            run.now += 1
            meter.step(100)
            meter.episode(-1000)
    run.stop.check_at_exit()
    result = run.stop.result()
    assert (result.ending, result.steps, result.episodes) == (Ending.REACHED, 20, 20)
    assert result.seconds == 19


@pytest.mark.parametrize("envs", [1, 32])
def test_the_lag_puts_a_rising_return_at_the_env_steps_at_which_it_was_earned(envs):
    run, length = Run(0), 50
    reporter = EpisodeReporter(meter := run.meter("main"), envs)
    for step in range(1, 60 * length + 1):
        run.now += STEP_SEC
        meter.step(envs)
        for env in range(envs) if step % length == 0 else ():
            reporter.episode(env, (step - length / 2) * envs)  # the env steps at its middle
    result = run.stop.result()
    _, steps, mean = result.curve[-1]
    assert steps - result.lag_steps == pytest.approx(mean, abs=envs * length / 2 + length)
