"""A guess at a config's time to the target, from what is usual in RL, before any run of it.

The constants are rules of thumb. They decide where the search looks first, and the runs overrule
them. No figure that is reported as measured depends on them.
"""

import re
from collections.abc import Sequence

import numpy as np

from autotune.config.values import is_number
from autotune.records import TRAINING_RATIOS, Config
from autotune.stats.intervals import Floats
from autotune.workflows.learning_rates import learning_rate_names
from autotune.workflows.target.history import History
from autotune.workflows.target.speeds import Changes

# With half the updates per env step, a config needs 2 ** 0.35 times the env steps, and with half
# the samples 2 ** 0.07 times. Far from the baseline, it needs more than that.
_UPDATES_POWER, _SAMPLES_POWER, _RATIO_BEND = 0.35, 0.07, 0.03
# A trainer that replays each env step very often, as SAC does, learns mostly by its count of
# updates. Between these numbers of samples per env step, the first power rises to the second.
_REPLAY_SAMPLES, _REPLAY_UPDATES_POWER = (32, 256), 0.6

# A policy improves only so much in one cycle of collecting and updating. If the baseline needs this
# many cycles, half of its env steps are taken to grow with the length of a cycle.
_FEW_CYCLES = 11
_SHORT_CYCLE_BEND = 0.08  # a far shorter cycle than the baseline's has too little data

# Advantages need some steps of each env. With only this many, the env steps double.
_SHORT_ROLLOUT = 11
_ROLLOUT_NAME = re.compile(
    r"(.*[.-])?((n|num)[_-]steps([_-]per[_-]env)?|(rollout|unroll|horizon)([_-]len(gth)?)?)", re.I
)

# Defaults are cautious. The best rate is taken to lie this share of the way to a high one, on a log
# scale, and within these factors of the baseline's. It moves with the square root of the batch.
_HIGH_RATE, _RATE_SHARE, _RATE_FACTORS = 5e-3, 0.65, (1.0, 6.0)
_RATE_BEND = 0.12


def first_guess(history: History, configs: Sequence[Config], changes: Changes) -> Floats:
    """The log of each config's time over the baseline's."""
    every = [history.space.baseline, *configs]
    # Where the training is not seen, any gain in speed may come from training less.
    speed = changes.speed if changes.known_ratios else changes.speed / 2
    log_steps = by_ratios(history, changes) + _by_cycle(history, changes)
    return log_steps + _by_rollout(every) + _by_learning_rate(every, changes) - speed


def by_ratios(history: History, changes: Changes) -> Floats:
    """The log of the env steps that it costs to train less on each."""
    samples = history.trial_of(history.space.baseline).metrics.get("samples_per_step") or 1.0
    powers = _UPDATES_POWER, _REPLAY_UPDATES_POWER
    power = float(np.interp(np.log(samples), np.log(_REPLAY_SAMPLES), powers))
    bend = _RATIO_BEND * (changes.updates**2 + changes.samples**2)
    return bend - power * changes.updates - _SAMPLES_POWER * changes.samples


def _by_cycle(history: History, changes: Changes) -> Floats | float:
    if not (history.pilot and (cycle_sec := history.pilot.learning.cycle_sec)):
        return 0.0
    share = _FEW_CYCLES / (_FEW_CYCLES + history.baseline_sec / cycle_sec)
    too_short = _SHORT_CYCLE_BEND * np.minimum(changes.cycle_steps, 0) ** 2
    return np.asarray(np.log(1 - share + share * np.exp(changes.cycle_steps)) + too_short)


def _by_rollout(configs: Sequence[Config]) -> Floats | float:
    """The baseline is the first of the configs. A small n_steps is that of n-step returns."""
    for lengths in _positive_values(configs, list(filter(_ROLLOUT_NAME.fullmatch, configs[0]))):
        if lengths[0] > _SHORT_ROLLOUT:
            logs = np.log1p((_SHORT_ROLLOUT / lengths) ** 2)
            return np.asarray(logs[1:] - logs[0])
    return 0.0


def _by_learning_rate(configs: Sequence[Config], changes: Changes) -> Floats | float:
    """The baseline is the first of the configs. Several rates count by their geometric mean."""
    if not (rates := _positive_values(configs, learning_rate_names(configs[0]))):
        return 0.0
    logs = np.log(rates).mean(axis=0)
    best = np.clip(_RATE_SHARE * (np.log(_HIGH_RATE) - logs[0]), *np.log(_RATE_FACTORS))
    is_batch_known = changes.known_ratios == len(TRAINING_RATIOS)
    change, batch = logs[1:] - logs[0], changes.samples - changes.updates if is_batch_known else 0
    return np.asarray(_RATE_BEND * ((change - batch / 2) ** 2 - 2 * best * change))


def _positive_values(configs: Sequence[Config], names: list[str]) -> list[Floats]:
    columns = ([config[name] for config in configs] for name in names)
    return [np.array(own, float) for own in columns if all(is_number(v) and v > 0 for v in own)]
