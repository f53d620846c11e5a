"""The rate estimator and the referee, fed by real tallies on an injected clock."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autotune.attach.tally import Tally
from autotune.records import Failure, Timing
from autotune.trial.rates import Span, rates_over
from autotune.trial.referee import Referee
from autotune.trial.stream import Reading


def timing(**changes):
    usual = {
        "warmup_sec": 0.5,
        "warmup_steps": 0,
        "duration_sec": 2,
        "startup_timeout_sec": 300,
        "stall_timeout_sec": 120,
        "stall_timeout_grows": True,
    }
    return Timing(**usual | changes)


class Done(Exception):
    pass


class World:
    """Time passes only when a trainer says so, and the referee is asked as a supervisor would."""

    def __init__(self, expects_updates=True, longest_pause_sec=0, **changes):
        self.now, self.next_poll, self.verdict = 0.0, 0.0, None
        self.referee = Referee(timing(**changes), expects_updates, longest_pause_sec, 0.0)

    def process(self, name="main", ranked=False):
        world = self

        class Outlet:
            def publish(self, tally, now, mark):
                counts = tally.steps, tally.updates, tally.samples, dict(tally.phase_sec)
                flags = {"mark": mark, "ranked": ranked, "lags": tuple(tally.lags)}
                world.referee.stream.add(Reading(name, now, *counts, **flags))

            def before_fork(self):
                pass

            after_fork = before_fork

        return Tally(Outlet(), lambda: self.now)

    def wait(self, seconds):
        end = self.now + seconds
        while self.next_poll <= end:
            self.now = self.next_poll
            self.next_poll += 0.05
            self.verdict = self.referee.verdict(self.now)
            if self.verdict:
                raise Done
        self.now = end

    def repeat(self, cycle):
        with pytest.raises(Done):
            while self.now < 10_000:
                cycle()
        if isinstance(self.verdict, Span):
            return rates_over(self.referee.stream, self.verdict)
        return self.verdict

    def steps(self, tally, calls, seconds, each=1):
        for _ in range(calls):
            self.wait(seconds / calls)
            tally.add_steps(each)

    def updates(self, tally, calls, seconds, batch=32):
        for _ in range(calls):
            self.wait(seconds / calls)
            tally.add_update(batch)


@given(
    steps=st.integers(1, 40),
    envs=st.integers(1, 64),
    updates=st.integers(1, 20),
    collect_sec=st.floats(0.002, 6),
    learn_sec=st.floats(0.002, 6),
    split=st.booleans(),
)
def test_the_rate_of_any_regular_cycle_is_exact(
    steps, envs, updates, collect_sec, learn_sec, split
):
    world = World()
    collector = world.process()
    learner = world.process("learner") if split else collector

    def cycle():
        world.steps(collector, steps, collect_sec, envs)
        world.updates(learner, updates, learn_sec)

    rates, period = world.repeat(cycle), collect_sec + learn_sec
    assert world.verdict.seconds >= max(2, 2.99 * period)
    # Two processes are seen only at their ticks, which fall anywhere in a short cycle.
    tolerance = 0.03 if split else 1e-6
    assert rates.steps == pytest.approx(steps * envs / period, rel=tolerance)
    assert rates.updates == pytest.approx(updates / period, rel=tolerance)
    assert rates.samples == pytest.approx(32 * rates.updates)


def dqn_cycle(world, tally):
    world.steps(tally, 4, 0.001)
    world.updates(tally, 1, 0.003)


def test_filling_the_buffer_and_the_warm_up_are_left_out():
    world = World(expects_updates=None)
    tally = world.process()
    world.steps(tally, 800, 8, each=1000)
    world.updates(tally, 5, 0.4)
    assert world.repeat(lambda: dqn_cycle(world, tally)).steps == pytest.approx(1000)


def test_warmup_steps_postpones_the_span():
    world = World(warmup_steps=5000)
    tally = world.process()
    world.repeat(lambda: dqn_cycle(world, tally))
    assert world.verdict.start == pytest.approx(5, abs=0.05)


@given(busy_cycles=st.integers(50, 400), pause_sec=st.floats(0.3, 2))
def test_a_pause_that_recurs_is_measured_in_whole_periods(busy_cycles, pause_sec):
    world = World()
    tally = world.process()

    def period():
        for _ in range(busy_cycles):
            dqn_cycle(world, tally)
        world.wait(pause_sec)

    expected = 4 * busy_cycles / (0.004 * busy_cycles + pause_sec)
    assert world.repeat(period).steps == pytest.approx(expected, rel=0.03)


def test_a_single_pause_lengthens_the_measurement_until_it_hardly_counts():
    world = World()
    tally = world.process()
    for _ in range(250):
        dqn_cycle(world, tally)
    world.wait(0.5)
    assert world.repeat(lambda: dqn_cycle(world, tally)).steps == pytest.approx(1000, rel=0.051)


@pytest.mark.parametrize("period", [0.004, 1.3])
def test_ranks_add_their_steps_and_samples_but_share_their_updates(period):
    world = World()
    ranks = [world.process(name, ranked=True) for name in "abc"]

    def cycle():
        for count in (lambda rank: rank.add_steps(100), lambda rank: rank.add_update(8)):
            world.wait(period / 2 - 0.0003)
            for rank in ranks:
                world.wait(0.0001)
                count(rank)

    rates = world.repeat(cycle)
    assert (rates.steps, rates.updates) == pytest.approx((300 / period, 1 / period))
    assert rates.samples == pytest.approx(24 / period)


def test_workers_that_live_for_one_cycle_each_are_all_counted():
    world = World()
    learner = world.process()

    def cycle():
        worker = world.process(str(world.now))
        world.steps(worker, 50, 0.2)
        worker.flush()
        world.updates(learner, 2, 0.3)

    assert world.repeat(cycle).steps == pytest.approx(100, rel=0.01)


def test_the_policy_lag_is_the_mean_over_the_span():
    world = World()
    tally = world.process()
    tally.add_lag(1000)

    def cycle():
        tally.add_lag(1)
        tally.add_lag(4)
        dqn_cycle(world, tally)

    assert world.repeat(cycle).policy_lag == 2.5


def test_phase_times_become_shares_of_the_span():
    world = World()
    tally = world.process()

    def cycle():
        dqn_cycle(world, tally)
        tally.phase_sec["learn"] += 0.003

    assert world.repeat(cycle).phase_share["learn"] == pytest.approx(0.75)


@pytest.mark.parametrize(("expects_updates", "seconds"), [(None, 12.5), (False, 2)])
def test_a_trainer_without_updates_is_measured_from_its_first_step(expects_updates, seconds):
    world = World(expects_updates)
    tally = world.process()
    assert world.repeat(lambda: world.steps(tally, 1, 0.01, each=3)).steps == pytest.approx(300)
    assert world.verdict.seconds == pytest.approx(seconds, abs=0.1)


@pytest.mark.parametrize(
    ("grows", "longest_pause_sec", "timeout"), [(True, 0, 120), (True, 60, 300), (False, 60, 120)]
)
def test_the_stall_timeout_grows_with_the_longest_pause_unless_it_is_set(
    grows, longest_pause_sec, timeout
):
    world = World(longest_pause_sec=longest_pause_sec, stall_timeout_grows=grows)
    dqn_cycle(world, world.process())
    verdict = world.repeat(lambda: world.wait(1))
    assert isinstance(verdict, Failure)
    assert verdict.status == "timed_out"
    assert world.now == pytest.approx(timeout, abs=0.2)


def test_time_in_which_the_tuner_was_suspended_is_no_stall():
    world = World()
    dqn_cycle(world, world.process())
    world.referee.excuse(1000)
    assert world.referee.verdict(1100) is None
    assert world.referee.verdict(1121).status == "timed_out"


@pytest.mark.parametrize("cycle_sec", [0.0003, 0.0007, 0.0011])
@pytest.mark.parametrize("duration_sec", [0.5, 2])
def test_a_quick_trainer_is_not_kept_waiting_for_a_mark(cycle_sec, duration_sec):
    world = World(duration_sec=duration_sec)
    tally = world.process()

    def cycle():
        tally.add_steps(1)
        world.wait(cycle_sec)
        tally.add_update(1)

    assert world.repeat(cycle).steps == pytest.approx(1 / cycle_sec)
    after_warm_up_sec = world.verdict.start - world.referee.stream.updating.first - 0.5
    assert 0 <= after_warm_up_sec < 0.005
    assert world.verdict.seconds >= duration_sec
