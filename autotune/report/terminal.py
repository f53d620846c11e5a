"""What the terminal shows of a result. Users' text is never read as markup."""

from collections import Counter
from collections.abc import Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from autotune.report import labels
from autotune.report.run_commands import run_commands
from autotune.store.run import Run
from autotune.text import figure, printable
from autotune.workflows.diagnose import wording as diagnose_wording
from autotune.workflows.finding import Finding
from autotune.workflows.outcome import Outcome
from autotune.workflows.verify import wording as verify_wording
from autotune.workflows.verify.verdicts import Verdict, Verification


def plain(message: str, style: str = "") -> Text:
    return Text(printable(message), style)


def _whole(message: str) -> Text:
    return Text(printable(message), no_wrap=True)


def result_view(run: Run, outcome: Outcome) -> RenderableType:
    answer = outcome.answer
    opening = [f for f in outcome.findings if f.is_shown_first]
    notes = [_note(finding) for finding in outcome.findings if finding not in opening]
    parts: list[RenderableType] = [*map(_note, opening)]
    parts += [plain(answer.headline, "bold"), plain(answer.detail)]
    if frames := labels.frames_note(outcome):
        parts.append(plain(frames))
    if outcome.is_diagnosis:
        return Group(*parts, *_diagnosis(outcome, notes), _report_line(run))
    parts += [
        plain(f"  {knob}: {old} -> {new}")
        for knob, (old, new) in labels.recommended_changes(outcome).items()
    ]
    if labels.named_trials(outcome):
        parts.append(_picks_table(outcome))
    parts.append(plain(_trial_counts(outcome)))
    parts += notes
    if checked := outcome.started_verification:
        parts += _verification(checked)
    if best := outcome.best:
        style = "" if outcome.verdict(best) is Verdict.AS_GOOD else "yellow"
        parts.append(plain(verify_wording.learning_note(outcome.verification, best), style))
    parts.append(_report_line(run))
    parts.append(_whole(f"Config: {run.folder / 'recommended.yaml'}"))
    if outcome.best_pick:
        parts.append(_whole(f"To train: {run_commands(run, outcome)[outcome.best_pick].line}"))
    return Group(*parts)


def _note(finding: Finding) -> Text:
    code = plain(f"{finding.code}: ", "bold yellow" if finding.is_problem else "bold")
    return Text.assemble(code, plain(finding.message))


def _report_line(run: Run) -> Text:
    return _whole(f"Report: {run.folder / 'report.html'}")


def _diagnosis(outcome: Outcome, notes: Sequence[Text]) -> list[RenderableType]:
    phases = diagnose_wording.phase_rows(outcome.baseline) if outcome.baseline else []
    tables = (
        (diagnose_wording.PHASE_COLUMNS, [row.cells for row in phases]),
        (
            diagnose_wording.RUN_COLUMNS,
            diagnose_wording.run_rows(outcome.baseline, outcome.follow_ups),
        ),
    )
    spaced = [part for note in notes for part in (note, Text())]
    return [*(_table(columns, rows) for columns, rows in tables if rows), *spaced]


def _verification(checked: Verification) -> list[RenderableType]:
    if checked.target is None:
        return []
    rows = [
        (arm.trial.name, *verify_wording.arm_cells(arm))
        for arm in (checked.baseline, *checked.arms)
    ]
    parts: list[RenderableType] = [
        plain(verify_wording.target_words(checked)),
        _table(("", *verify_wording.COLUMNS), rows),
    ]
    worse = [
        plain(f"Trial {arm.trial.number} is {verify_wording.verdict_words(arm, checked)}")
        for arm in checked.arms
        if arm.verdict is Verdict.WORSE
    ]
    return [Text(), *parts, *worse]


def _table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    """A table that leaves out the columns which are empty in every row."""
    shown = [index for index in range(len(columns)) if any(row[index] for row in rows)]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index in shown:
        table.add_column(columns[index], justify="right" if index else "left")
    for row in rows:
        table.add_row(*(row[index] for index in shown))
    return table


def _picks_table(outcome: Outcome) -> Table:
    named = labels.named_trials(outcome)
    metrics = labels.metric_labels(labels.PICK_METRICS, [trial for _, trial in named])
    table = Table("pick", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in ("trial", "speed-up", *metrics.values()):
        table.add_column(heading, justify="right", no_wrap=heading == "speed-up")
    for names, trial in named:
        figures = (figure(trial.metrics.get(name)) for name in metrics)
        style = "bold" if outcome.best_pick in names else ""
        table.add_row(
            ", ".join(names), str(trial.number), labels.speedup_cell(trial), *figures, style=style
        )
    return table


def _trial_counts(outcome: Outcome) -> str:
    states = Counter(map(labels.state_cell, outcome.trials))
    counts = ", ".join(f"{count} {state}" for state, count in states.items())
    return f"Trials: {counts or 'none'}; {len(outcome.front)} on the Pareto front."
