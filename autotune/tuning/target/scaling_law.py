"""How the env steps that a config needs follow from how it trains.

They are a sum of four needs, each of which holds some configs back:

- data, which no setting saves;
- updates, of which fewer do at a higher learning rate or on larger batches;
- cycles of collecting and updating, since a policy improves only so much in one;
- some episodes in each env, since the return rises only as they end.

A knob that sets the length of exploration, or the steps between copies to the target network, adds
a need in proportion to its value. The return stays low while most actions are random, and each copy
lets the values look only one step further ahead. Soft updates of the target network do the same
gradually, so they add a need of updates that no learning rate saves.

Three faults multiply that sum: a learning rate that is too high for its batch, too much training on
each env step, and too few steps of each env between updates. Short cycles cost a little besides,
since more of their runs get stuck.

The size of each part differs between trainers, so it is a parameter that the runs decide. The form
and the priors come from runs of PPO on CartPole and Acrobot and of DQN on CartPole. They lean
towards caution: at the highest rates, 30% of the runs or more were stuck or very slow on two of
those tasks, and such a config is hard to prove sooner. No measured figure depends on them.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from autotune.records.measurements import TRAINING_RATIOS, Config
from autotune.space.roles import Role, guess_role, is_schedule, learning_rate_names
from autotune.space.values import is_number
from autotune.stats.intervals import Floats
from autotune.tuning.target.history import History
from autotune.tuning.target.speeds import Changes


class _Parameters(NamedTuple):
    """The logs of each. The needs are the baseline's, as multiples of its need of data."""

    updates: float
    cycles: float
    episodes: float
    rate_power: float  # by which a higher learning rate saves updates
    batch_power: float  # by which a larger batch does
    unstable_rate: float  # at which the steps double, as a multiple of the baseline's rate
    overtraining: float  # the same for the rate times the updates per env step
    short_rollout: float  # at which the steps double


class _Schedule(NamedTuple):
    share: float  # the likely share of the baseline's env steps that are due to this schedule
    lengths: Floats  # for each config, the log of its length in env steps over the baseline's


_DEVIATIONS = np.array(_Parameters(1.2, 1.0, 1.2, 0.3, 0.6, 1.2, 1.2, 0.6))
_SCHEDULE_DEVIATION = 1.2
_UPDATES_NEED, _RATE_POWER, _BATCH_POWER, _SHORT_ROLLOUT = 1.2, 0.75, 0.12, 6
# A baseline that takes this few cycles needs them as much as all else. With many, they still count
# for the second figure over the root of their number.
_FEW_CYCLES, _MANY_CYCLES_NEED = 8, 0.5
_USUAL_CYCLES = 100  # where they are not seen
# Each env needs this many episodes. Where their length is unknown, the need is the second figure.
_EPISODES_PER_ENV, _USUAL_EPISODES_NEED, _EPISODES_NEEDS = 2, 0.04, (0.005, 0.3)
# Defaults are cautious. On a task of these steps, training turns unstable this share of the way to
# a high rate, on a log scale. That rate falls by this power of the steps on longer tasks.
_HIGH_RATE, _RATE_SHARE, _SHORT_TASK_STEPS, _TASK_POWER = 0.013, 0.8, 30_000, 0.35
_LEAST_RATE_ROOM, _LEAST_RATE = 3, 1e-8
# The steps double where the learning rate times the updates per env step is the first figure. If
# the baseline's is unknown, it is taken to be the second.
_OVERTRAINING, _USUAL_TRAINING = 2e-3, 1e-4
# On Acrobot, 37% of the runs were stuck with cycles of 128 env steps, and 14% with 256 to 1,024, at
# the same median. So the log of the time grows by up to the first figure below about the second.
_NOISY_CYCLE_COST, _NOISY_CYCLE_STEPS = 0.5, 180
# A knob such as n_steps is that of n-step returns if the baseline's is no larger than this.
_MOST_RETURN_STEPS = 11
# Learning takes this many times a schedule's steps. The share of the baseline's steps that follows
# is kept within the bounds. For a fraction of an unknown total, it is the last figure.
_SCHEDULE_MULTIPLES = {Role.EXPLORATION: 0.7, Role.TARGET_NETWORK: 10}
_SCHEDULE_SHARES, _USUAL_SCHEDULE_SHARE = (0.02, 0.75), 0.5
# On Pendulum, SAC needed about this / tau updates, where tau is the rate of soft updates.
_SOFT_UPDATE_MULTIPLE = 8
# Where tau is no knob, a trainer with this many samples per env step is assumed to have this tau.
_REPLAY_SAMPLES, _USUAL_SOFT_UPDATE = 64, 0.005


class ScalingLaw:
    """Predicts for these configs, whose ``changes`` are given."""

    def __init__(self, history: History, configs: Sequence[Config], changes: Changes) -> None:
        every, self.changes = [history.space.baseline, *configs], changes
        # Where the training is not seen, any gain in speed may come from training less.
        self._updates = changes.updates if changes.known_ratios else -changes.speed
        is_batch_known = changes.known_ratios == len(TRAINING_RATIOS)
        self._batch = changes.samples - changes.updates if is_batch_known else 0.0

        # With no workers, the main process is the one that collects.
        envs = _logs(every, _sizes(history, Role.ENVS, Role.WORKERS), least=1).sum(axis=0)
        self._envs = envs[1:] - envs[0]
        rates = _logs(every, learning_rate_names(_sizes(history)), least=_LEAST_RATE)
        rate = rates.mean(axis=0) if len(rates) else np.zeros(len(every))
        self._rate = rate[1:] - rate[0]
        rollouts = _logs(every, _sizes(history, Role.ROLLOUT, Role.FREQUENCY), least=1)
        self._rollouts = rollouts[rollouts[:, 0] > math.log(_MOST_RETURN_STEPS)][:1, 1:]
        self._noisy = _noisy_cycle_cost(history, changes)
        self._medians = _medians(history, math.exp(envs[0]), rate[0] if len(rates) else None)
        schedules = [*_schedules(history, every), *_soft_updates(history, every, self._updates)]
        self._schedules = _schedule_needs(schedules, len(configs), self._medians)
        self.parameter_count = len(_DEVIATIONS) + len(self._schedules)

    def log_times(self, offsets: Floats) -> Floats:
        """Up to a constant. ``offsets`` are the parameters' distances from their prior medians.

        They are in deviations of the prior.
        """
        offsets, of_schedules = np.split(offsets, [len(_DEVIATIONS)])
        own = _Parameters(*(self._medians + _DEVIATIONS * offsets))
        saved = math.exp(own.rate_power) * self._rate + math.exp(own.batch_power) * self._batch
        needs = (
            np.exp(own.updates - self._updates - saved)
            + np.exp(own.cycles + self.changes.cycle_steps)
            + np.exp(own.episodes + self._envs)
            + np.exp(_SCHEDULE_DEVIATION * of_schedules[:, None] + self._schedules).sum(axis=0)
        )
        unstable = np.logaddexp(0, 2 * (self._rate - own.unstable_rate) - self._batch / 2)
        overtrained = np.logaddexp(0, self._rate + self._updates - own.overtraining)
        short = np.logaddexp(0, 2 * (own.short_rollout - self._rollouts)).sum(axis=0)
        faults = unstable + overtrained + short + self._noisy
        return np.asarray(np.log1p(needs) + faults - self.changes.speed)


def _noisy_cycle_cost(history: History, changes: Changes) -> Floats:
    assert history.pilot
    if not (cycle_sec := history.pilot.learning.cycle_sec):
        return np.zeros(len(changes.speed))
    steps = cycle_sec * history.trial_of(history.space.baseline).rate * np.exp(changes.cycle_steps)
    return np.asarray(_NOISY_CYCLE_COST / (1 + (steps / _NOISY_CYCLE_STEPS) ** 2))


def _medians(history: History, envs: float, log_rate: float | None) -> Floats:
    """The priors, from the baseline's pilot run. ``envs`` and ``log_rate`` are its settings."""
    assert history.pilot
    pilot, baseline = history.pilot.learning, history.trial_of(history.space.baseline)
    count = history.baseline_sec / pilot.cycle_sec if pilot.cycle_sec else _USUAL_CYCLES
    cycles = (_FEW_CYCLES / count) ** 2 + _MANY_CYCLES_NEED / math.sqrt(count)
    steps, episodes = _steps(history), _USUAL_EPISODES_NEED
    if pilot.episode_steps:
        episodes = np.clip(_EPISODES_PER_ENV * envs * pilot.episode_steps / steps, *_EPISODES_NEEDS)
    room, training = math.log(_LEAST_RATE_ROOM), _USUAL_TRAINING
    if log_rate is not None:
        length = max(steps / _SHORT_TASK_STEPS, 1)
        room = max(room, _RATE_SHARE * (math.log(_HIGH_RATE / length**_TASK_POWER) - log_rate))
        training = math.exp(log_rate) * baseline.metrics.get("updates_per_step", 0) or training
    faults = math.exp(room), max(_OVERTRAINING / training, 1), _SHORT_ROLLOUT
    needs = _UPDATES_NEED, cycles * (1 + _UPDATES_NEED), episodes * (1 + _UPDATES_NEED)
    return np.log(_Parameters(*needs, _RATE_POWER, _BATCH_POWER, *faults))


def _schedule_needs(schedules: Sequence[_Schedule], count: int, medians: Floats) -> Floats:
    """The logs of the prior's needs, with a row for each schedule and a column for each config."""
    usual = _Parameters(*np.exp(medians))
    shares = np.clip([own.share for own in schedules], *_SCHEDULE_SHARES)
    at_baseline = (1 + usual.updates + usual.cycles + usual.episodes) * shares / (1 - shares)
    lengths = np.array([own.lengths for own in schedules]).reshape(len(schedules), count)
    return np.asarray(lengths + np.log(at_baseline)[:, None])


def _schedules(history: History, every: Sequence[Config]) -> Iterator[_Schedule]:
    """The schedules that are counted in env steps. ``every`` begins with the baseline."""
    for role, multiple in _SCHEDULE_MULTIPLES.items():
        for name in _schedule_names(history, role):
            value, (lengths,) = every[0][name], _logs(every, [name], least=_LEAST_RATE)
            share = _USUAL_SCHEDULE_SHARE if value <= 1 else multiple * value / _steps(history)
            yield _Schedule(share, lengths[1:] - lengths[0])


def _soft_updates(history: History, every: Sequence[Config], updates: Floats) -> list[_Schedule]:
    """``updates`` is the change in the log of each config's updates per env step."""
    metrics = history.trial_of(history.space.baseline).metrics
    if names := _schedule_names(history, Role.SOFT_UPDATE):
        rates = _logs(every, names, least=_LEAST_RATE).mean(axis=0)
    elif metrics.get("samples_per_step", 0) >= _REPLAY_SAMPLES:
        rates = np.full(len(every), math.log(_USUAL_SOFT_UPDATE))
    else:
        return []
    share = _USUAL_SCHEDULE_SHARE
    if count := _steps(history) * metrics.get("updates_per_step", 0):
        share = _SOFT_UPDATE_MULTIPLE / math.exp(rates[0]) / count
    return [_Schedule(share, rates[0] - rates[1:] - updates)]


def _schedule_names(history: History, role: Role) -> list[str]:
    baseline = history.space.baseline
    return [name for name in _sizes(history, role) if is_schedule(role, name, baseline[name])]


def _steps(history: History) -> float:
    """The env steps that the baseline takes to the target."""
    return history.baseline_sec * history.trial_of(history.space.baseline).rate


def _sizes(history: History, *roles: Role) -> list[str]:
    """The knobs whose values are all numbers. If roles are given, only those with one of them."""
    space = history.space
    names = (k for k, own in space.knobs.items() if all(map(is_number, (*own, space.baseline[k]))))
    return [name for name in names if not roles or guess_role(name).role in roles]


def _logs(configs: Sequence[Config], names: list[str], least: float) -> Floats:
    """A row for each name, and a column for each config."""
    values = np.array([[config[name] for config in configs] for name in names], float)
    return np.asarray(np.log(np.maximum(values, least)).reshape(-1, len(configs)))
