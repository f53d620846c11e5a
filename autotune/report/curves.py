"""The figures that follow runs over time: learning curves, and the timeline."""

from collections.abc import Sequence

from autotune.analysis.trials import Trial
from autotune.diagnose.windows import Window
from autotune.records.measurements import Curve, Ending, LearningMeasurement, Timeline
from autotune.report.outcome import Outcome
from autotune.report.plots import Figure, axis

_COLORS = ("#b45309", "#2563eb", "#059669", "#9333ea", "#db2777", "#0891b2")  # the baseline's first
_OTHERS = {"color": "#94a3b8", "line_width": 1}
_PANEL_HEIGHT = 150


def learning_figures(outcome: Outcome) -> dict[str, Figure]:
    """The curves of the baseline and of each finalist, against time and against env steps."""
    comparison, space = outcome.comparison, outcome.experiment.space
    arms = sorted(comparison.arms, key=lambda arm: arm is not comparison.winner)
    groups = {"baseline": [run for run in comparison.runs if space.is_baseline(run.config)]}
    groups |= {arm.trial.name: [*arm.runs, *filter(None, [arm.long_run])] for arm in arms}
    shown = {id(run) for runs in groups.values() for run in runs}
    others = [run for run in comparison.runs if id(run) not in shown]
    styles = [{"color": _COLORS[n % len(_COLORS)], "line_width": 1.5} for n in range(len(groups))]
    styled = [("other runs", others, _OTHERS), *zip(groups, groups.values(), styles, strict=True)]
    by_evaluation = bool(arms and arms[0].levels and arms[0].levels.by_evaluation)
    is_asked = outcome.experiment.request.verify.returns == "evaluation"
    y_title = "evaluation return" if by_evaluation or is_asked else "smoothed return"

    def figure(column: int, title: str) -> Figure:
        series = [
            _curve(run, curve, column, name, style)
            for name, runs, style in styled
            for run in runs
            if (
                curve := run.learning.evaluations
                if by_evaluation and not is_asked
                else run.learning.curve
            )
            if column or curve[-1][0]  # a log of evaluations has no times
        ]
        y_axis = axis(y_title, from_zero=False) | {"guide": comparison.target}
        return {"series": series, "x": axis(title), "y": y_axis, "height": 380}

    figures = {
        "learning-time": figure(0, "seconds of training"),
        "learning-steps": figure(1, "env steps"),
    }
    return figures if figures["learning-steps"]["series"] else {}


def _curve(run: LearningMeasurement, curve: Curve, column: int, name: str, style: Figure) -> Figure:
    """It ends in a cross if the run was stopped short of its target or its end."""
    is_done = run.learning.ending is Ending.REACHED or run.learning.has_finished
    return {
        "x": [point[column] for point in curve],
        "y": [point[2] for point in curve],
        "name": name,
        "about": f"{name}, {run.log if run.is_imported else f'seed {run.seed}'}",
        "line": style,
        "end": style | {"size": 9, "marker": "circle" if is_done else "x"},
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
