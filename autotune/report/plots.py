"""The Pareto figure and the parts that others share, as the plain data that plots.js draws.

A figure has two axes and a list of series. A series has a marker, a line or both, whose keys are
Bokeh's. Figures in a list are stacked, and share their x axis.
"""

from collections.abc import Sequence
from typing import Any

from autotune.analysis.trials import Trial
from autotune.records.measurements import RATE
from autotune.records.text import figure, text
from autotune.report.labels import METRIC_LABELS, metric_labels, named_trials
from autotune.report.outcome import Outcome

Figure = dict[str, Any]

FRONT = {"color": "#2563eb", "size": 8}
FEASIBLE = {"color": "#94a3b8", "size": 8}
_STOPPED = {**FEASIBLE, "fill_alpha": 0}
INFEASIBLE = {"color": "#dc2626", "size": 8, "marker": "x", "line_width": 2, "alpha": 0.6}
_PICK = {"color": "#059669", "marker": "star", "size": 17}
_BASELINE = {"color": "#b45309", "marker": "diamond", "size": 17}


def pareto_figure(outcome: Outcome) -> Figure:
    """The first two objectives. A single one is plotted against speed, or speed against cores."""
    axes = list(dict.fromkeys([*outcome.axes, RATE, "cpu_cores"]))[:2]
    measured = [trial for trial in outcome.trials if trial.runs]

    def series(name: str, trials: Sequence[Trial], **style: Any) -> Figure:
        known = [t for t in trials if t.with_gpu_zeros(t.metrics).keys() >= set(axes)]
        x, y = ([t.with_gpu_zeros(t.metrics)[metric] for t in known] for metric in axes)
        return {"name": name, "x": x, "y": y, **points(known), **style}

    on_front = [trial for trial in measured if trial.number in outcome.front]
    on_front.sort(key=lambda trial: trial.metrics.get(axes[0], 0.0))
    rest = [trial for trial in measured if trial.number not in outcome.front]
    drawn = [
        series("Not feasible", [t for t in rest if not t.feasible], marker=INFEASIBLE),
        series("Stopped early", [t for t in rest if t.feasible and t.why_stopped], marker=_STOPPED),
        series("Feasible", [t for t in rest if t.eligible], marker=FEASIBLE),
        series("Pareto front", on_front, marker=FRONT, line={"color": FRONT["color"]}),
    ]
    for names, trial in named_trials(outcome):
        marker = _BASELINE if trial.is_baseline else _PICK
        drawn.append(series("", [trial], marker=marker, label=", ".join(names)))
    x_axis, y_axis = (axis(_axis_title(outcome, name)) for name in axes)
    return {
        "series": [trace for trace in drawn if trace["x"]],
        "x": x_axis,
        "y": y_axis,
        "height": 440,
    }


def points(trials: Sequence[Trial]) -> Figure:
    """The page looks the hover text up by number, so that it is not stored once per plot."""
    return {"trials": [trial.number for trial in trials]}


def hover_text(trial: Trial) -> str:
    lines = [f"{name}: {text(value)}" for name, value in trial.config.items()]
    labels = metric_labels(METRIC_LABELS, [trial])
    lines += [f"{label}: {figure(trial.metrics[name])}" for name, label in labels.items()]
    lines += [trial.note] if trial.note else []
    title = f"Trial {trial.number}{', confirmed' if trial.confirmed else ''}"
    return "\n".join([title, *(line[:100] for line in lines)])


def _axis_title(outcome: Outcome, metric: str) -> str:
    direction = outcome.axes.get(metric)
    better = {"max": " (more is better)", "min": " (less is better)", None: ""}[direction]
    return METRIC_LABELS[metric] + better


def axis(title: str, from_zero: bool = True) -> Figure:
    return {"title": title, "from_zero": from_zero}
