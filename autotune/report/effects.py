"""A small figure for each knob, of how the speed or the time to the target depends on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from autotune.analysis.trials import Trial
from autotune.records.measurements import TIME
from autotune.records.text import duration, figure, text
from autotune.report.outcome import Outcome
from autotune.report.plots import FEASIBLE, FRONT, INFEASIBLE, Figure, axis, points
from autotune.space.values import identity, in_order
from autotune.tuning.target.curves import trained_sec
from autotune.tuning.target.history import History
from autotune.tuning.target.pilot import can_go_on

_STOPPED_SHORT = {**FEASIBLE, "marker": "triangle", "fill_alpha": 0}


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
    if outcome.target is None:
        return [_on_speed(knob, measured) for knob in varied]
    history = outcome.target.history
    if not varied or not can_go_on(history):
        return []
    from autotune.tuning.target.effects import predicted_times  # the model is slow to import

    centre = outcome.best.config if outcome.best else history.space.baseline
    predicted = predicted_times(history, centre)
    return [_on_time(knob, measured, history, predicted[knob]) for knob in varied]


def _on_speed(knob: str, trials: Sequence[Trial]) -> Effect:
    """The line joins the fastest feasible trial at each value."""
    scale = _Scale(knob, [trial.config[knob] for trial in trials])

    def trace(chosen: Sequence[Trial], **style: Any) -> Figure:
        return scale.trace(chosen, [trial.rate for trial in chosen], **style)

    feasible = sorted((t for t in trials if t.feasible), key=lambda trial: trial.rate)
    top = {scale.place(trial.config[knob]): trial for trial in feasible}
    tops = [top[index] for index in sorted(top)]
    caption = "Feasible at one value at most."
    if len(tops) > 1:
        worst, *_, best = sorted(tops, key=lambda trial: trial.rate)
        caption = "; ".join(
            f"{figure(trial.rate)} at {text(trial.config[knob])}"
            + (" (stopped early)" if trial.why_stopped else "")
            for trial in (best, worst)
        )
    data = [
        trace([trial for trial in trials if not trial.feasible], marker=INFEASIBLE),
        trace(feasible, marker=FEASIBLE),
        trace(tops, marker=FRONT, line={"color": FRONT["color"], "line_width": 2}),
    ]
    return Effect(knob, caption, scale.figure(data))


def _on_time(
    knob: str, trials: Sequence[Trial], history: History, predicted: list[tuple[Any, float]]
) -> Effect:
    scale = _Scale(knob, [*history.space.knobs[knob], *(trial.config[knob] for trial in trials)])

    def trace(chosen: Sequence[Trial], marker: Figure) -> Figure:
        return scale.trace(chosen, list(map(seconds, chosen)), marker=marker)

    def seconds(trial: Trial) -> float:
        runs = history.training_runs(trial.config)
        return trial.metrics.get(TIME) or max(trained_sec(run.learning) for run in runs)

    timed = [trial for trial in trials if TIME in trial.metrics]
    short = [t for t in trials if TIME not in t.metrics and history.training_runs(t.config)]
    line = sorted((scale.place(value), round(sec, 3)) for value, sec in predicted)
    data = [
        trace(short, _STOPPED_SHORT),
        trace([trial for trial in timed if not trial.feasible], INFEASIBLE),
        trace([trial for trial in timed if trial.feasible], FEASIBLE),
        {
            "x": [place for place, _ in line],
            "y": [sec for _, sec in line],
            "line": {"color": FRONT["color"], "line_width": 2, "line_dash": "dashed"},
        },
    ]
    caption = "The other knobs allow one value at most."
    if len(predicted) > 1:
        best, *_, worst = sorted(predicted, key=lambda pair: pair[1])
        caption = "; ".join(f"about {duration(sec)} at {text(own)}" for own, sec in (best, worst))
    return Effect(knob, caption, scale.figure(data, is_log=True))
