"""The figures that follow runs over time: learning curves, and the timeline."""

from collections.abc import Sequence

from autotune.analysis.trials import Trial
from autotune.diagnose.windows import Window
from autotune.records.measurements import Ending, LearningMeasurement, Stage, Timeline
from autotune.report.plots import Figure, axis
from autotune.tuning.target.analysis import TargetResult
from autotune.tuning.verify.verdicts import Verification

_COLORS = ("#b45309", "#2563eb", "#059669", "#9333ea", "#db2777", "#0891b2")  # the baseline's first
_OTHERS = {"color": "#94a3b8", "line_width": 1}
_PANEL_HEIGHT = 150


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
        short = [run for run in runs if run.learning.goal.past_target is not None]
        if finalist and trial is finalist.trial:
            tuning.append((trial.name, short))
        else:
            others += short
        if long := history.long_runs(trial.config):
            past.append((trial.name, long))
    figure = _learning_figure([*tuning, ("other trials", others)], history.target)
    for series in figure["series"]:
        if series["name"] == "other trials":
            series["line"], series["end"] = _OTHERS, series["end"] | _OTHERS
    figure["series"].reverse()  # so that the many others do not cover the two
    return {"learning-tuning": figure, "learning-past": _learning_figure(past, history.target)}


def _learning_figure(
    groups: _Groups, target: float | None, column: int = 0, title: str = "seconds of training"
) -> Figure:
    series = [
        _curve(run, column, name, _COLORS[index % len(_COLORS)])
        for index, (name, runs) in enumerate(groups)
        for run in runs
        if run.learning.curve
    ]
    kinds = {run.learning.goal.returns for _, runs in groups for run in runs}
    kind = "evaluation" if "evaluation" in kinds else "smoothed"
    y_axis = axis(f"{kind} return", from_zero=False) | {"guide": target}
    return {"series": series, "x": axis(title), "y": y_axis, "height": 380}


def _curve(run: LearningMeasurement, column: int, name: str, color: str) -> Figure:
    """One run's curve, which ends in a dot if it reached the target, and otherwise in a cross."""
    curve, reached = run.learning.curve, run.learning.ending is Ending.REACHED
    return {
        "x": [point[column] for point in curve],
        "y": [point[2] for point in curve],
        "name": name,
        "about": f"{name}, seed {run.seed}",
        "line": {"color": color, "line_width": 1.5},
        "end": {"color": color, "size": 9, "line_width": 2, "marker": "circle" if reached else "x"},
    }


def timeline_figure(trials: Sequence[Trial]) -> list[Figure]:
    """Each trial's latest run, in a panel for each quantity."""
    lines = [(t.name, line) for t in trials if (line := t.runs[-1].timeline)]
    by_trial = [(name, _panels(line)) for name, line in lines]
    titles = list(dict.fromkeys(title for _, panels in by_trial for title in panels))
    began = lines[0][1].first_update_sec if len(lines) == 1 else None
    figures: list[Figure] = []
    for title in titles:
        series = [
            {
                **panels[title],
                "name": name if len(lines) > 1 and not figures else "",
                "about": name,
                "line": {"color": _COLORS[index], "line_width": 1.5},
                "is_stepped": True,
            }
            for index, (name, panels) in enumerate(by_trial)
            if title in panels
        ]
        x_title = "seconds from the first env step" if title == titles[-1] else ""
        x_axis = axis(x_title) | {"guide": began}
        figures.append({"series": series, "x": x_axis, "y": axis(title), "height": _PANEL_HEIGHT})
    return figures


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
