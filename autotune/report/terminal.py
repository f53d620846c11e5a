"""What the terminal shows of a result. Users' text is never read as markup."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from autotune.analysis.finding import Finding
from autotune.diagnose import wording as diagnose_wording
from autotune.diagnose.against import MOVE_COLUMNS
from autotune.diagnose.ranking import LINE_COLUMNS
from autotune.records.text import figure, printable
from autotune.report import labels
from autotune.report.outcome import Outcome
from autotune.report.run_commands import how_to_train, next_searches, run_commands, verify_line
from autotune.store.run import Run
from autotune.tuning.verify import wording as verify_wording
from autotune.tuning.verify.verdicts import Verdict, Verification

_LINES_SHOWN = 6


def plain(message: str, style: str = "") -> Text:
    return Text(printable(message), style)


def _whole(message: str) -> Text:
    return Text(printable(message), no_wrap=True)


def _pasted(line: str) -> Segments:
    """Its tabs stay tabs, which Text would turn into spaces."""
    return Segments([Segment("\t".join(map(printable, line.split("\t"))) + "\n")])


def result_view(run: Run, outcome: Outcome) -> RenderableType:
    answer = outcome.answer
    opening = [f for f in outcome.findings if f.is_shown_first]
    notes = [_note(finding) for finding in outcome.findings if finding not in opening]
    parts: list[RenderableType] = [*map(_note, opening)]
    parts.append(plain(answer.headline, "bold"))
    if outcome.is_diagnosis:  # its findings are its answer
        parts += [Text(), *(part for note in notes for part in (note, Text()))]
    parts.append(plain(answer.detail))
    if frames := labels.frames_note(outcome):
        parts.append(plain(frames))
    report_line = _whole(f"Report: {run.folder / 'report.html'}")
    counted = labels.counts_note(outcome)
    if outcome.is_diagnosis:
        if counted:
            parts.append(plain(counted))
        return Group(
            *parts,
            *_diagnosis(outcome),
            report_line,
            *map(_whole, next_searches(run) if outcome.baseline else []),
        )
    for knob, (old, new) in labels.recommended_changes(outcome).items():
        parts.append(plain(f"  {knob}: {old} -> {new}"))
    if outcome.training_note:
        parts.append(plain(outcome.training_note))
    if labels.named_trials(outcome):
        parts.append(_picks_table(outcome))
    parts.append(plain(_trial_counts(outcome)))
    if counted:
        parts.append(plain(counted))
    parts += notes
    if (checked := outcome.started_verification) and checked.target is not None:
        in_words = [plain(verify_wording.target_words(checked))]
        parts += in_words if outcome.target else _verification(checked)
    if (
        (best := outcome.best)
        and not outcome.awaits_verify
        and (note := outcome.learning_note(best))
    ):
        style = "" if outcome.verdict(best) is Verdict.AS_GOOD else "yellow"
        parts.append(plain(note, style))
    parts.append(report_line)
    parts.append(_whole(f"Config: {run.folder / 'recommended.yaml'}"))
    if outcome.best_pick:
        parts += map(_pasted, how_to_train(run_commands(run, outcome)[outcome.best_pick]))
    if outcome.awaits_verify:
        parts += [plain(labels.ONLY_SPEED, "yellow"), _whole(f"  {verify_line(run.folder)}")]
    return Group(*parts)


def _note(finding: Finding) -> Text:
    code = plain(f"{finding.code}: ", "bold yellow" if finding.is_problem else "bold")
    return Text.assemble(code, plain(finding.message))


def _diagnosis(outcome: Outcome) -> Iterator[RenderableType]:
    phases = diagnose_wording.phase_rows(outcome.baseline) if outcome.baseline else []
    runs = diagnose_wording.run_rows(outcome.baseline, outcome.follow_ups)
    if lines := diagnose_wording.line_rows(outcome.baseline)[:_LINES_SHOWN]:
        yield _table(LINE_COLUMNS[:-1], lines, as_text=(0, 2, 3))
    if phases:
        yield _table(diagnose_wording.PHASE_COLUMNS, [row.cells for row in phases])
    if runs:
        yield _table(diagnose_wording.RUN_COLUMNS, runs)
    if outcome.change and outcome.change.rows:
        yield _table(MOVE_COLUMNS, outcome.change.rows)


def _verification(checked: Verification) -> Iterator[RenderableType]:
    yield Text()
    yield plain(verify_wording.target_words(checked))
    rows = [(arm.trial.name, *verify_wording.arm_cells(arm)) for arm in checked.all_arms]
    yield _table(("", *verify_wording.COLUMNS), rows)
    for arm in checked.arms:
        if arm.verdict is Verdict.WORSE:
            yield plain(f"Trial {arm.trial.label} is {verify_wording.verdict_words(arm, checked)}")


def _table(
    columns: Sequence[str], rows: Sequence[Sequence[str]], as_text: Sequence[int] = (0,)
) -> Table:
    """A table that leaves out the columns which are empty in every row."""
    shown = [index for index in range(len(columns)) if any(row[index] for row in rows)]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index in shown:
        table.add_column(
            columns[index], justify="left" if index in as_text else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*(plain(row[index]) for index in shown))
    return table


def _picks_table(outcome: Outcome) -> Table:
    named = labels.named_trials(outcome)
    metrics = labels.metric_labels(labels.PICK_METRICS, [trial for _, trial in named])
    table = Table("pick", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    headings = ["trial", "speed-up", *metrics.values()]
    if evaluates := any(labels.evaluation_cell(trial) for _, trial in named):
        headings.insert(3, "evaluation")
    for heading in headings:
        table.add_column(heading, justify="right", no_wrap=heading == "speed-up")
    for names, trial in named:
        figures = [figure(trial.metrics.get(name)) for name in metrics]
        if evaluates:
            figures.insert(1, labels.evaluation_cell(trial))
        cells = (", ".join(names), trial.label, labels.speedup_cell(trial), *figures)
        table.add_row(*cells, style="bold" if outcome.best_pick in names else "")
    return table


def _trial_counts(outcome: Outcome) -> str:
    states = Counter(map(labels.state_cell, outcome.trials))
    counts = ", ".join(f"{count} {state}" for state, count in states.items())
    return f"Trials: {counts or 'none'}; {len(outcome.front)} on the Pareto front."
