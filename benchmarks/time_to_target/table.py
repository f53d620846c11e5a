"""Prints the results as Markdown tables.

A config's time is its median over the fresh seeds, where a run that missed the target counts as
the case's time limit. A tuner's time is the geometric mean over its repeats. The 90% intervals
come from resampling both the seeds and the repeats.
"""

from dataclasses import dataclass
from statistics import fmean

import numpy as np
from peers import PEERS
from results_file import Results, Timing, Tuning

from autotune.records.measurements import Config

_RESAMPLES = 4000
_LEAST_SEEDS = 3  # for an interval
_SHARED_CORE = 0.8  # a run with less CPU time than this share of its time was held up
BEST_PEER = "the best peer"
COMPARISONS = [
    *((tuner, "baseline") for tuner in ("autotune", *PEERS)),
    ("autotune", BEST_PEER),
]


@dataclass(frozen=True)
class Estimate:
    """The log of a time or of a ratio. Its resamples are NaN if there are too few seeds."""

    value: float
    resamples: np.ndarray

    def over(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.resamples - other.resamples)

    def as_ratio(self) -> str:
        low, high = np.exp(np.quantile(self.resamples, [0.05, 0.95]))
        interval = "" if np.isnan(low) else f" ({low:.2f} to {high:.2f})"
        return f"{np.exp(self.value):.2f}x{interval}"


class CaseTimes:
    def __init__(self, results: Results, tunings: list[Tuning], rng: np.random.Generator) -> None:
        self.tunings, self._results, self._rng = tunings, results, rng
        self.name, self.target = tunings[0].case, tunings[0].target
        self.baseline = tunings[0].baseline
        self._medians: dict[str, Estimate] = {}
        self.of_tuner = {"baseline": self.median(self.baseline)}
        for tuner in dict.fromkeys(tuning.tuner for tuning in tunings):
            picks = [t.pick for t in tunings if t.tuner == tuner and self.timings(t.pick)]
            if picks:
                self.of_tuner[tuner] = self._mean_of_repeats(picks)
        if peers := [self.of_tuner[peer] for peer in PEERS if peer in self.of_tuner]:
            self.of_tuner[BEST_PEER] = min(peers, key=lambda estimate: estimate.value)

    def timings(self, point: Config) -> list[Timing]:
        return list(self._results.timings(self.name, self.target, point).values())

    def median(self, point: Config) -> Estimate:
        """Resampled once for each config, so that a config against itself is exactly 1."""
        if (key := repr(sorted(point.items()))) not in self._medians:
            times = [t.run.seconds if t.run.reached else t.limit_sec for t in self.timings(point)]
            resamples = np.median(self._rng.choice(times, (_RESAMPLES, len(times))), axis=1)
            if len(times) < _LEAST_SEEDS:
                resamples[:] = np.nan
            self._medians[key] = Estimate(np.log(np.median(times)), np.log(resamples))
        return self._medians[key]

    def sooner(self, tuner: str, than: str) -> Estimate | None:
        if tuner not in self.of_tuner or than not in self.of_tuner:
            return None
        return self.of_tuner[than].over(self.of_tuner[tuner])

    def _mean_of_repeats(self, picks: list[Config]) -> Estimate:
        medians = [self.median(pick) for pick in picks]
        resamples = np.array([median.resamples for median in medians])
        drawn = self._rng.integers(len(picks), size=resamples.shape)
        mean = np.take_along_axis(resamples, drawn, axis=0).mean(axis=0)
        return Estimate(fmean(median.value for median in medians), mean)


def print_tables(results: Results, names: list[str], budget_sec: float | None) -> None:
    rng, cases = np.random.default_rng(0), []
    for name in names:
        tunings = results.tunings(name, budget_sec)
        if tunings and results.timings(name, tunings[0].target, tunings[0].baseline):
            cases.append(CaseTimes(results, tunings, rng))
        else:
            print(f"{name} has not been {'timed' if tunings else 'tuned'}.")
    if cases:
        _print_picks(cases)
        _print_comparisons(cases)
        _print_warnings(cases)


def _print_picks(cases: list[CaseTimes]) -> None:
    _header("case", "tuner", "repeat", "tuning", "pick", "reached", "median", "sooner")
    for case in cases:
        title = f"{case.name} to {case.target:g}, budget {case.tunings[0].budget_sec:g} s"
        _row(title, "baseline", "", "", _values(case.baseline), *_times(case, case.baseline))
        for tuning in case.tunings:
            pick = "the baseline" if tuning.pick == case.baseline else _values(tuning.pick)
            spent = f"{tuning.spent_sec:.0f} s"
            _row("", tuning.tuner, str(tuning.repeat), spent, pick, *_times(case, tuning.pick))


def _times(case: CaseTimes, point: Config) -> tuple[str, str, str]:
    if not (timings := case.timings(point)):
        return "not timed", "", ""
    reached, median = sum(timing.run.reached for timing in timings), case.median(point)
    sooner = "" if point == case.baseline else case.of_tuner["baseline"].over(median).as_ratio()
    return f"{reached} of {len(timings)}", f"{np.exp(median.value):.1f} s", sooner


def _print_comparisons(cases: list[CaseTimes]) -> None:
    _header("times sooner", *(case.name for case in cases), "geometric mean")
    for tuner, than in COMPARISONS:
        ratios = [case.sooner(tuner, than) for case in cases]
        if known := [ratio for ratio in ratios if ratio]:
            resamples = np.mean([ratio.resamples for ratio in known], axis=0)
            mean = Estimate(fmean(ratio.value for ratio in known), resamples).as_ratio()
            if len(known) < len(cases):
                mean += f", over {len(known)} of {len(cases)} cases"
            cells = [ratio.as_ratio() if ratio else "" for ratio in ratios]
            _row(f"{tuner} against {than}", *cells, mean)


def _print_warnings(cases: list[CaseTimes]) -> None:
    for case in cases:
        points = [case.baseline, *(tuning.pick for tuning in case.tunings)]
        runs = {timing.run for point in points for timing in case.timings(point)}
        if held_up := sum(run.cpu_seconds < _SHARED_CORE * run.seconds for run in runs):
            print(f"\n{case.name}: {held_up} of {len(runs)} runs had to share their core.")


def _values(point: Config) -> str:
    return ", ".join(
        f"{name} {value:.2g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in point.items()
    )


def _header(*cells: str) -> None:
    print()
    _row(*cells)
    print("|---" * len(cells) + "|")


def _row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |")
