"""What the terminal shows of a result. Users' text is never read as markup."""

from collections import Counter

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from autotune.analysis.outcome import Outcome
from autotune.records import RATE
from autotune.report import words
from autotune.report.recipes import recipes_for
from autotune.report.text import figure, printable
from autotune.store import Run

_METRICS = (RATE, "gpu_util_pct", "cpu_cores", "ram_gib")


def plain(message: str, style: str = "") -> Text:
    return Text(printable(message), style)


def result_view(run: Run, outcome: Outcome) -> RenderableType:
    answer = words.answer(outcome)
    notes = {f.code: plain(f"{f.code}: {f.message}", "yellow") for f in outcome.findings}
    opening = notes.pop("training_not_measured", None)
    parts: list[RenderableType] = [opening] if opening else []
    parts += [plain(answer.headline, "bold"), plain(answer.detail)]
    parts += [plain(f"  {knob}: {old} -> {new}") for knob, (old, new) in answer.changes.items()]
    if words.named_trials(outcome):
        parts.append(_picks_table(outcome))
    parts.append(plain(_tally(outcome)))
    parts += notes.values()
    if outcome.best:
        parts.append(plain(words.LEARNING_NOTE, "yellow"))
    parts.append(plain(f"Report: {run.folder / 'report.html'}"))
    parts.append(plain(f"Config: {run.folder / 'recommended.yaml'}"))
    if outcome.best_pick:
        parts.append(plain(f"To train: {recipes_for(run, outcome)[outcome.best_pick].command}"))
    return Group(*parts)


def _picks_table(outcome: Outcome) -> Table:
    named = words.named_trials(outcome)
    metrics = [name for name in _METRICS if any(name in trial.metrics for _, trial in named)]
    table = Table("pick", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in ("trial", "speed-up", *(words.METRIC_LABELS[name] for name in metrics)):
        table.add_column(heading, justify="right", no_wrap=heading == "speed-up")
    for names, trial in named:
        figures = (figure(trial.metrics.get(name)) for name in metrics)
        style = "bold" if outcome.best_pick in names else ""
        table.add_row(
            ", ".join(names), str(trial.number), words.speedup_cell(trial), *figures, style=style
        )
    return table


def _tally(outcome: Outcome) -> str:
    states = Counter(
        trial.status.value if trial.failure else "feasible" if trial.feasible else "not feasible"
        for trial in outcome.trials
    )
    counts = ", ".join(f"{count} {state}" for state, count in states.items())
    return f"Trials: {counts or 'none'}; {len(outcome.front)} on the Pareto front."
