"""Chooses the config of the next tuning run, by what the model predicts."""

import math
import random
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from autotune.records.measurements import Config, Ending
from autotune.space.values import is_number
from autotune.stats.intervals import Floats, expected_excess
from autotune.tuning.target.curves import trained_sec
from autotune.tuning.target.history import History
from autotune.tuning.target.model import TimeModel

# Candidates lie around this many of the best configs. A few come from anywhere in the space.
_CENTRES, _NEARBY, _ANYWHERE = 3, 100, 40
_CLIMBS = 4  # each draws new candidates around the best of the one before
# A candidate moves each knob with this chance, by about this share of the knob's values.
_MOVE_CHANCE, _STRIDE = 0.6, 0.25
# A leader is run at least this often before it is chosen, and no config more often than this.
_LEAST_RUNS, _MOST_RUNS = 2, 5
_FAIR_SHARE = 0.7
# A new leader needs a run past the target of its own, which a lead smaller than this is not worth.
_CHECKED_LEAD = 0.06
_PILOT_LUCK = 1.15  # the baseline may usually take this many times as long as its pilot did


class Proposer:
    def __init__(self, history: History, running: Sequence[Config]) -> None:
        self._history, self._space, self._running = history, history.space, running
        self._rng = random.Random(f"{history.run.header.seed}:{history.last_round}:{len(running)}")
        self._model = TimeModel(history, running)
        self._known = [trial for trial in history.trials if trial.feasible or trial.is_baseline]
        self._of_known = self._model.predict([trial.config for trial in self._known])
        # The rows of the configs that have reached the target, the best first. Of two that are
        # predicted alike, the better known one is the safer.
        cautious = self._of_known.log_sec + self._of_known.deviation / 2 - self._of_known.log_chance
        cautious -= [_CHECKED_LEAD * bool(history.past_target(t.config)) for t in self._known]
        self._ranked = [
            int(row)
            for row in np.argsort(cautious)
            if self._known[row].eligible and not self._known[row].is_baseline
            if self._may_be_sooner(self._known[row].config)
        ]

        # Without the baseline. They are ranked by the model's mean, and never by one run.
        self.ranked = [self._known[row].config for row in self._ranked]
        self.leader = self.ranked[0] if self.ranked else None

    def _may_be_sooner(self, config: Config) -> bool:
        """Any config is of use if the baseline breaks a limit."""
        history, baseline = self._history, self._space.baseline
        own_sec = history.tuned_sec(config) + history.extra_start_sec(config)
        most_sec = _PILOT_LUCK * (history.baseline_sec + history.extra_start_sec(baseline))
        return own_sec < most_sec or not history.trial_of(baseline).feasible

    @cached_property
    def best_sec(self) -> float:
        """The predicted time of the leader, or of the baseline if that is sooner and feasible."""
        rows = [n for n, trial in enumerate(self._known) if trial.is_baseline and trial.feasible]
        logs = self._of_known.log_sec[rows + self._ranked[:1]]
        return math.exp(min(logs)) if len(logs) else self._history.baseline_sec

    def predicted_sec(self, config: Config) -> float:
        return math.exp(self._model.predict([config]).log_sec[0])

    def for_speed(self) -> Config | None:
        """A new config that looks promising, and whose speed is not yet known well."""

        def hope(configs: Sequence[Config]) -> Floats:
            predicted = self._model.predict(configs)
            log_sec = predicted.log_sec + self._model.risk(configs)
            return predicted.speed_deviation + predicted.log_chance - log_sec

        return self._best_by(hope, [], may_be_new=True)

    def for_training(self, may_be_new: bool, to_beat_sec: float, cap_sec: float) -> Config | None:
        """The open config that is expected to beat ``to_beat_sec`` by most, for each second."""
        noise = self._model.seed_noise

        def worth(configs: Sequence[Config]) -> Floats:
            predicted = self._model.predict(configs)
            deviation = np.hypot(predicted.deviation, predicted.speed_deviation / 2)
            log_sec = predicted.log_sec + self._model.risk(configs)
            gain = expected_excess(math.log(to_beat_sec) - log_sec, deviation)
            # Where the model is much surer than one run is, another teaches it little.
            gain *= 1 - noise / np.hypot(deviation, noise)
            cost_sec = np.minimum(np.exp(predicted.log_sec), cap_sec) + self._history.startup_sec
            return np.asarray(np.log(gain + 1e-300) + 2 * predicted.log_chance - np.log(cost_sec))

        known = [trial.config for trial in self._known if not trial.is_baseline]
        return self._best_by(worth, [c for c in known if self._is_open(c, cap_sec)], may_be_new)

    def _is_open(self, config: Config, cap_sec: float) -> bool:
        """True if it is untrained, or was only stopped well before what would now be its cap."""
        history, enough_sec = self._history, min(_FAIR_SHARE * cap_sec, self.best_sec)
        return config not in self._running and all(
            run.learning.ending is Ending.TIME_UP
            and history.time_of(run) is None
            and trained_sec(run.learning) < enough_sec
            for run in history.training_runs(config)
        )

    def for_repeat(self) -> Config | None:
        """A config that may still be the best. None once further seeds would decide nothing."""
        if not self._ranked:
            return None
        log_sec, first = self._of_known.log_sec, self._ranked[0]
        hope = log_sec - self._of_known.deviation - self._of_known.log_chance
        runs = {row: self._run_count(self._known[row].config) for row in self._ranked}
        # A run past the target is still to come for a new leader, and counts as one.
        is_checked = self._history.past_target(self._known[first].config) is not None
        if runs[first] + (not is_checked) < _LEAST_RUNS:
            return self._known[first].config
        rivals = [row for row in self._ranked[1:] if hope[row] < log_sec[first]]
        open_rows = [row for row in (first, *rivals) if runs[row] < _MOST_RUNS] if rivals else []
        row = min(open_rows, key=lambda row: hope[row] + 0.05 * runs[row], default=None)
        return None if row is None else self._known[row].config

    def _run_count(self, config: Config) -> int:
        return len(self._history.training_runs(config)) + self._running.count(config)

    def _best_by(
        self, score: Callable[[Sequence[Config]], Floats], given: list[Config], may_be_new: bool
    ) -> Config | None:
        """Climbs from the best known configs, or scores them all if the space is small."""
        grid, best = self._space.grid, given
        is_small = grid.found <= _CLIMBS * _NEARBY
        order = np.argsort(self._of_known.log_sec - self._of_known.log_chance)
        centres = [self._known[row].config for row in order[:_CENTRES]]
        for climb in range(_CLIMBS if may_be_new and not is_small else 1):
            points: list[Config] = []
            if may_be_new and is_small:
                points = list(grid.points())
            elif may_be_new:
                nearby = (self._moved(centres[n % len(centres)]) for n in range(_NEARBY))
                points = [point for point in nearby if self._space.why_invalid(point) is None]
                points += [] if climb else grid.sample(self._rng, _ANYWHERE)
            if candidates := best + self._new_configs(points):
                best = [candidates[row] for row in np.argsort(-score(candidates))[:_CENTRES]]
                centres = best
        return best[0] if best else None

    def _new_configs(self, points: Sequence[Config]) -> list[Config]:
        space, history = self._space, self._history
        configs = {space.key(own): own for own in map(space.config, points)}.values()
        return [own for own in configs if not history.runs_of(own) and own not in self._running]

    def _moved(self, centre: Config) -> Config:
        point = {}
        for name, values in self._space.knobs.items():
            own, moves = centre[name], self._rng.random() < _MOVE_CHANCE
            if not self._is_ordered[name]:
                keeps = own in values and not (moves and self._rng.random() < _MOVE_CHANCE)
                point[name] = own if keeps else self._rng.choice(values)
                continue
            place = bisect_left(values, own) + moves * self._rng.gauss(0, _STRIDE * len(values))
            point[name] = values[min(max(round(place), 0), len(values) - 1)]
        return point

    @cached_property
    def _is_ordered(self) -> dict[str, bool]:
        return {name: all(map(is_number, values)) for name, values in self._space.knobs.items()}
