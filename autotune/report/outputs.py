"""Writes the files that are rebuilt from a run's measurements."""

from autotune.report.html import report_html
from autotune.report.outcome import Outcome
from autotune.report.run_commands import run_commands
from autotune.report.summary import recommended_yaml, summary_json
from autotune.report.tables import columns, pareto_rows, to_csv, trial_rows, verify_csv
from autotune.store.disk import write_atomically, write_files
from autotune.store.run import Run


def write_outputs(run: Run, outcome: Outcome) -> None:
    """Writes the small files first, in case the disk is nearly full."""
    commands = run_commands(run, outcome)
    folder, header = run.folder, columns(outcome)
    write_atomically(folder / "summary.json", summary_json(outcome, commands))
    if not outcome.is_diagnosis:
        write_atomically(folder / "recommended.yaml", recommended_yaml(outcome, commands))
        write_atomically(folder / "trials.csv", to_csv(header, trial_rows(outcome)))
        write_atomically(folder / "pareto.csv", to_csv(header, pareto_rows(outcome)))
    if learning_runs := verify_csv(outcome, run.learning_runs):
        write_atomically(folder / "verify.csv", learning_runs)
    for command in commands.values():
        write_files(command.invocation)
    write_atomically(folder / "report.html", report_html(outcome, commands, folder))
