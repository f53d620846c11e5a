"""A small figure for each knob, of how the speed or the time to the target depends on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from autotune.analysis.trials import Trial
from autotune.records.measurements import RATE, TIME
from autotune.records.text import figure, text
from autotune.report.outcome import Outcome
from autotune.report.plots import FEASIBLE, FRONT, INFEASIBLE, Figure, axis, points
from autotune.space.values import identity, in_order


@dataclass(frozen=True)
class Effect:
    knob: str
    caption: str
    figure: Figure


class _Scale:
    """The x axis of a knob, on which its values lie evenly."""

    def __init__(self, knob: str, values: list[Any]) -> None:
        self._knob, self.values = knob, in_order(values)
        self._places = {identity(value): index for index, value in enumerate(self.values)}

    def place(self, value: Any) -> int:
        return self._places[identity(value)]

    def trace(self, trials: Sequence[Trial], y: list[float], **style: Any) -> Figure:
        x = [self.place(trial.config[self._knob]) for trial in trials]
        return {"x": x, "y": y, **points(trials), **style}

    def figure(self, series: list[Figure], is_log: bool = False) -> Figure:
        places = range(0, len(self.values), len(self.values) // 10 + 1)
        x_axis = {
            "ticks": [(place, text(self.values[place])[:16]) for place in places],
            "range": [-0.5, len(self.values) - 0.5],
        }
        y_axis = axis("", from_zero=not is_log) | {"is_log": is_log}
        return {"series": series, "x": x_axis, "y": y_axis, "height": 210, "is_small": True}


def knob_effects(outcome: Outcome) -> list[Effect]:
    """There is one for each knob that was varied."""
    measured = [trial for trial in outcome.trials if trial.runs and not trial.exclusion]
    knobs = outcome.experiment.space.knobs
    varied = [knob for knob in knobs if len({identity(t.config[knob]) for t in measured}) > 1]
    metric, sign = (TIME, -1) if outcome.seeks_target else (RATE, 1)
    known = [trial for trial in measured if metric in trial.metrics]
    return [_effect(knob, known, metric, sign) for knob in varied if known]


def _effect(knob: str, trials: Sequence[Trial], metric: str, sign: int) -> Effect:
    """The line joins the best feasible trial at each value. ``sign`` is -1 if less is better."""
    scale = _Scale(knob, [trial.config[knob] for trial in trials])

    def trace(chosen: Sequence[Trial], **style: Any) -> Figure:
        return scale.trace(chosen, [trial.metrics[metric] for trial in chosen], **style)

    def merit(trial: Trial) -> float:
        return sign * trial.metrics[metric]

    feasible = sorted((trial for trial in trials if trial.feasible), key=merit)
    top = {scale.place(trial.config[knob]): trial for trial in feasible}
    tops = [top[index] for index in sorted(top)]
    caption = "Feasible at one value at most."
    if len(tops) > 1:
        worst, *_, best = sorted(tops, key=merit)
        caption = "; ".join(
            f"{figure(trial.metrics[metric])} at {text(trial.config[knob])}"
            + (" (stopped early)" if trial.why_stopped else "")
            for trial in (best, worst)
        )
    data = [
        trace([trial for trial in trials if not trial.feasible], marker=INFEASIBLE),
        trace(feasible, marker=FEASIBLE),
        trace(tops, marker=FRONT, line={"color": FRONT["color"], "line_width": 2}),
    ]
    return Effect(knob, caption, scale.figure(data, is_log=metric == TIME))
