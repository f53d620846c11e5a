"""The figures that follow runs over time: learning curves, and the timeline."""

from collections.abc import Sequence

from autotune.records import Ending, LearningMeasurement, Stage, Timeline
from autotune.report.plots import Figure, axis
from autotune.workflows.diagnose.windows import Window
from autotune.workflows.target.analysis import TargetResult
from autotune.workflows.trials import Trial
from autotune.workflows.verify.verdicts import Verification

_COLORS = ("#b45309", "#2563eb", "#059669", "#9333ea", "#db2777", "#0891b2")  # the baseline's first
_GUIDE = {"color": "#94a3b8", "width": 1, "dash": "dash"}
_PANEL_HEIGHT = 130


_Groups = list[tuple[str, list[LearningMeasurement]]]  # the runs under each name of a legend


def learning_figures(checked: Verification) -> dict[str, Figure]:
    groups = [(arm.trial.name, list(arm.runs.values())) for arm in checked.all_arms]
    if checked.pilot and not checked.baseline.runs:
        groups = [("baseline's pilot", [checked.pilot])]
    return {
        "learning-time": _learning_figure(groups, checked.target),
        "learning-steps": _learning_figure(groups, checked.target, 1, "env steps"),
    }


def tuning_figures(result: TargetResult) -> dict[str, Figure]:
    history, finalist = result.history, result.finalist
    tuning: _Groups = [("baseline's pilot", history.pilots)]
    past, others = [*tuning], []
    trials = [trial for trial in result.search.trials if not trial.is_baseline]
    for trial in sorted(trials, key=lambda trial: not finalist or trial is not finalist.trial):
        runs = [m for m in history.training_runs(trial.config) if m.stage is Stage.TUNE]
        short = [run for run in runs if run.learning.goal.past_target == 1]
        if finalist and trial is finalist.trial:
            tuning.append((trial.name, short))
        else:
            others += short
        if long := history.long_runs(trial.config):
            past.append((trial.name, long))
    figure = _learning_figure([*tuning, ("other trials", others)], history.target)
    for trace in figure["data"]:
        if trace["name"] == "other trials":
            trace["line"] = {"color": _GUIDE["color"], "width": 1}
    figure["data"].reverse()  # so that the many others do not cover the two
    return {"learning-tuning": figure, "learning-past": _learning_figure(past, history.target)}


def _learning_figure(
    groups: _Groups, target: float | None, column: int = 0, title: str = "seconds of training"
) -> Figure:
    data = []
    for index, (name, runs) in enumerate(groups):
        drawn = [run for run in runs if run.learning.curve]
        color = _COLORS[index % len(_COLORS)]
        for run in drawn:
            data.append({**_curve(run, column, name, color), "showlegend": run is drawn[0]})
    kinds = {run.learning.goal.returns for _, runs in groups for run in runs}
    kind = "evaluation" if "evaluation" in kinds else "smoothed"
    y_axis = {**axis(f"{kind} return"), "rangemode": "normal"}
    layout: Figure = {"xaxis": axis(title), "yaxis": y_axis, "height": 380, "showlegend": True}
    if target is not None:
        across = {"xref": "paper", "x0": 0, "x1": 1, "y0": target, "y1": target}
        layout["shapes"] = [{"type": "line", "line": _GUIDE, **across}]
    return {"data": data, "layout": layout}


def _curve(run: LearningMeasurement, column: int, name: str, color: str) -> Figure:
    """One run's curve, which ends in a dot if it reached the target, and otherwise in a cross."""
    curve, reached = run.learning.curve, run.learning.ending is Ending.REACHED
    return {
        "x": [point[column] for point in curve],
        "y": [point[2] for point in curve],
        "name": name,
        "legendgroup": name,
        "mode": "lines+markers",
        "line": {"color": color, "width": 1.5},
        "marker": {"size": [0] * (len(curve) - 1) + [9], "symbol": "circle" if reached else "x"},
        "hovertemplate": f"{name}, seed {run.seed}: %{{y:.4~r}} at %{{x:,.4~r}}<extra></extra>",
    }


def timeline_figure(trials: Sequence[Trial]) -> Figure | None:
    """Each trial's latest run, in a panel for each quantity."""
    lines = [(t.name, line) for t in trials if (line := t.runs[-1].timeline)]
    series = [(name, _panels(line)) for name, line in lines]
    titles = list(dict.fromkeys(title for _, panels in series for title in panels))
    if not titles:
        return None
    layout: Figure = {
        "xaxis": {**axis("seconds from the first env step"), "anchor": f"y{len(titles)}"},
        "height": 60 + _PANEL_HEIGHT * len(titles),
        "showlegend": len(lines) > 1,
    }
    data = []
    for row, title in enumerate(titles):
        number, top = str(row + 1) if row else "", 1 - row / len(titles)
        layout[f"yaxis{number}"] = {**axis(title), "domain": [top - 0.86 / len(titles), top]}
        data += [
            {
                **panels[title],
                "name": name,
                "legendgroup": name,
                "showlegend": not row,
                "yaxis": f"y{number}",
                "mode": "lines",
                "line": {"color": _COLORS[index], "width": 1.5, "shape": "vh"},
                "hovertemplate": f"%{{y:,.3~r}} {title} at %{{x:.1f}} s<extra>{name}</extra>",
            }
            for index, (name, panels) in enumerate(series)
            if title in panels
        ]
    if len(lines) == 1 and (began := lines[0][1].first_update_sec) is not None:
        upright = {"yref": "paper", "y0": 0, "y1": 1, "x0": began, "x1": began}
        layout["shapes"] = [{"type": "line", "line": _GUIDE, **upright}]
    return {"data": data, "layout": layout}


def _panels(line: Timeline) -> dict[str, Figure]:
    """Each value holds for the time since the one before it."""
    slices = Window(line, 0, len(line.sec) - 1).slices()
    ends = [0.0, *(line.sec[part.last] for part in slices)]

    def stepped(rates: list[float]) -> Figure:
        return {"x": ends, "y": [round(rate, 3) for rate in (*rates[:1], *rates)]}

    panels = {"env steps/s": stepped([part.rate for part in slices])}
    if line.gpu_trace:
        seconds, utils, _ = zip(*line.gpu_trace, strict=True)
        panels["GPU %"] = {"x": seconds, "y": utils}
    if line.cpu_sec:
        panels["CPU cores"] = stepped([max(p.growth(line.cpu_sec), 0) / p.seconds for p in slices])
    if line.ram_gib:
        panels["RAM GiB"] = {"x": line.sec, "y": line.ram_gib}
    return panels
