"""What the terminal shows of a result. Users' text is never read as markup."""

from collections import Counter
from collections.abc import Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from autotune.analysis.findings.finding import Finding
from autotune.analysis.learning import Verdict, Verification
from autotune.analysis.outcome import Outcome
from autotune.report import learning_words, time_words, words
from autotune.report.recipes import recipes_for
from autotune.store import Run
from autotune.text import figure, printable


def plain(message: str, style: str = "") -> Text:
    return Text(printable(message), style)


def _whole(message: str) -> Text:
    return Text(printable(message), no_wrap=True)


def result_view(run: Run, outcome: Outcome) -> RenderableType:
    answer = words.answer(outcome)
    opening = [f for f in outcome.findings if f.opens_the_result]
    notes = [_note(finding) for finding in outcome.findings if finding not in opening]
    parts: list[RenderableType] = [*map(_note, opening)]
    parts += [plain(answer.headline, "bold"), plain(answer.detail)]
    if frames := words.frames_note(outcome):
        parts.append(plain(frames))
    if outcome.is_diagnosis:
        return Group(*parts, *_diagnosis(outcome, notes), _report_line(run))
    parts += [plain(f"  {knob}: {old} -> {new}") for knob, (old, new) in answer.changes.items()]
    if words.named_trials(outcome):
        parts.append(_picks_table(outcome))
    parts.append(plain(_tally(outcome)))
    parts += notes
    if checked := learning_words.shown_check(outcome):
        parts += _learning(outcome, checked)
    if best := outcome.best:
        style = "" if outcome.learning(best) is Verdict.AS_GOOD else "yellow"
        parts.append(plain(learning_words.learning_note(outcome, best), style))
    parts.append(_report_line(run))
    parts.append(_whole(f"Config: {run.folder / 'recommended.yaml'}"))
    if outcome.best_pick:
        parts.append(_whole(f"To train: {recipes_for(run, outcome)[outcome.best_pick].command}"))
    return Group(*parts)


def _note(finding: Finding) -> Text:
    code = plain(f"{finding.code}: ", "bold yellow" if finding.is_warning else "bold")
    return Text.assemble(code, plain(finding.message))


def _report_line(run: Run) -> Text:
    return _whole(f"Report: {run.folder / 'report.html'}")


def _diagnosis(outcome: Outcome, notes: Sequence[Text]) -> list[RenderableType]:
    phases = time_words.phase_rows(outcome.baseline) if outcome.baseline else []
    tables = (
        (time_words.PHASE_COLUMNS, [row.cells for row in phases]),
        (time_words.RUN_COLUMNS, time_words.run_rows(outcome)),
    )
    spaced = [part for note in notes for part in (note, Text())]
    return [*(_table(columns, rows) for columns, rows in tables if rows), *spaced]


def _learning(outcome: Outcome, checked: Verification) -> list[RenderableType]:
    if checked.target is None:
        return []
    rows = [
        (arm.trial.name, *learning_words.arm_cells(arm))
        for arm in (checked.baseline, *checked.arms)
    ]
    parts: list[RenderableType] = [
        plain(learning_words.target_words(checked)),
        _table(("", *learning_words.COLUMNS), rows),
    ]
    worse = [
        plain(f"Trial {arm.trial.number} is {learning_words.verdict_words(arm, checked)}")
        for arm in checked.arms
        if arm.verdict is Verdict.WORSE
    ]
    return [Text(), *parts, *worse]


def _table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    """Without the columns that are empty throughout."""
    shown = [index for index in range(len(columns)) if any(row[index] for row in rows)]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index in shown:
        table.add_column(columns[index], justify="right" if index else "left")
    for row in rows:
        table.add_row(*(row[index] for index in shown))
    return table


def _picks_table(outcome: Outcome) -> Table:
    named = words.named_trials(outcome)
    metrics = words.pick_metrics(outcome)
    table = Table("pick", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in ("trial", "speed-up", *metrics.values()):
        table.add_column(heading, justify="right", no_wrap=heading == "speed-up")
    for names, trial in named:
        figures = (figure(trial.metrics.get(name)) for name in metrics)
        style = "bold" if outcome.best_pick in names else ""
        table.add_row(
            ", ".join(names), str(trial.number), words.speedup_cell(trial), *figures, style=style
        )
    return table


def _tally(outcome: Outcome) -> str:
    states = Counter(map(words.state, outcome.trials))
    counts = ", ".join(f"{count} {state}" for state, count in states.items())
    return f"Trials: {counts or 'none'}; {len(outcome.front)} on the Pareto front."
