"""The Pareto figure and the parts that others share, as the plain data that plotly.js takes."""

import html
from collections.abc import Sequence
from typing import Any

from autotune.records import RATE
from autotune.report.labels import METRIC_LABELS, metric_labels, named_trials
from autotune.text import figure, text
from autotune.workflows.outcome import Outcome
from autotune.workflows.trials import Trial

Figure = dict[str, Any]

FRONT = {"color": "#2563eb", "size": 8}
FEASIBLE = {"color": "#94a3b8", "size": 8}
_STOPPED = {**FEASIBLE, "symbol": "circle-open"}
INFEASIBLE = {"color": "#dc2626", "size": 7, "symbol": "x", "opacity": 0.6}
_PICK = {"color": "#059669", "symbol": "star", "size": 15}
_BASELINE = {"color": "#b45309", "symbol": "diamond", "size": 15}


def pareto_figure(outcome: Outcome) -> Figure:
    """The first two objectives. A single one is plotted against speed, or speed against cores."""
    axes = list(dict.fromkeys([*outcome.experiment.front_objectives, RATE, "cpu_cores"]))[:2]
    measured = [trial for trial in outcome.trials if trial.runs]

    def value(trial: Trial, metric: str) -> float | None:
        return trial.with_gpu_zeros(trial.metrics).get(metric)

    def trace(name: str, trials: Sequence[Trial], **style: Any) -> Figure:
        x, y = ([value(trial, name) for trial in trials] for name in axes)
        return {"name": name, "x": x, "y": y, **points(trials), **style}

    on_front = [trial for trial in measured if trial.number in outcome.front]
    on_front.sort(key=lambda trial: trial.metrics.get(axes[0], 0.0))
    rest = [trial for trial in measured if trial.number not in outcome.front]
    traces = [
        trace("Not feasible", [t for t in rest if not t.feasible], marker=INFEASIBLE),
        trace("Stopped early", [t for t in rest if t.feasible and t.why_stopped], marker=_STOPPED),
        trace("Feasible", [t for t in rest if t.eligible], marker=FEASIBLE),
        trace("Pareto front", on_front, marker=FRONT, mode="lines+markers", line={"width": 1}),
    ]
    notes = []
    for index, (names, trial) in enumerate(named_trials(outcome)):
        marker = _BASELINE if trial.is_baseline else _PICK
        traces.append(trace(", ".join(names), [trial], marker=marker, showlegend=False))
        x, y = (value(trial, name) for name in axes)
        if x is None or y is None:
            continue
        color = marker["color"]
        label = {"text": ", ".join(names), "font": {"color": color}, "arrowcolor": color}
        offset = {"ax": 0, "ay": (-36, 36, -60, 60)[index % 4], "arrowwidth": 1, "standoff": 8}
        notes.append({"x": x, "y": y, "arrowhead": 0, **label, **offset})
    x_axis, y_axis = (axis(_axis_title(outcome, name)) for name in axes)
    layout = {"xaxis": x_axis, "yaxis": y_axis, "annotations": notes, "height": 440}
    return {"data": [item for item in traces if item["x"]], "layout": layout}


def points(trials: Sequence[Trial]) -> Figure:
    """The page looks the hover text up by number, so that it is not stored once per plot."""
    numbers = [trial.number for trial in trials]
    return {"type": "scatter", "mode": "markers", "customdata": numbers, "cliponaxis": False}


def hover_text(trial: Trial) -> str:
    lines = [f"{name}: {text(value)}" for name, value in trial.config.items()]
    labels = metric_labels(METRIC_LABELS, [trial])
    lines += [f"{label}: {figure(trial.metrics[name])}" for name, label in labels.items()]
    lines += [trial.note] if trial.note else []
    title = f"<b>Trial {trial.number}{', confirmed' if trial.confirmed else ''}</b>"
    return "<br>".join([title, *(escape(line[:100]) for line in lines)])


def escape(words: str) -> str:
    """plotly.js reads tags, links among them, in any label."""
    return html.escape(words, quote=False)


def _axis_title(outcome: Outcome, metric: str) -> str:
    direction = outcome.experiment.front_objectives.get(metric)
    better = {"max": " (more is better)", "min": " (less is better)", None: ""}[direction]
    return METRIC_LABELS[metric] + better


def axis(title: str) -> Figure:
    grid = "rgba(128,128,128,0.2)"
    return {"title": {"text": title}, "rangemode": "tozero", "gridcolor": grid, "automargin": True}
