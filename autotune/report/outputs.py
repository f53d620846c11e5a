"""Writes the files that are rebuilt from a run's measurements."""

from dataclasses import replace

from autotune.report.html import report_html
from autotune.report.outcome import Outcome, assess
from autotune.report.run_commands import run_commands
from autotune.report.summary import recommended_yaml, summary_json
from autotune.report.tables import columns, pareto_rows, to_csv, trial_rows, verify_csv
from autotune.space.load import recall_secrets
from autotune.store.codec import without_quoted_secrets
from autotune.store.disk import write_atomically, write_files
from autotune.store.run import Run


def write_outputs(run: Run, outcome: Outcome) -> None:
    """Writes the small files first, in case the disk is nearly full."""
    recall_secrets(run.experiment.asked, run.workdir, run.header.space_file)
    mask = run.experiment.secrets.mask()
    # An earlier release may have stored the trainer's words as they were.
    cleaned = tuple(without_quoted_secrets(measurement, mask) for measurement in run.measurements)
    if cleaned != run.measurements:
        run = replace(run, measurements=cleaned)
        outcome = assess(run)
    commands = run_commands(run, outcome)
    folder, header = run.folder, columns(outcome)
    write_atomically(folder / "summary.json", summary_json(outcome, commands))
    if not outcome.is_diagnosis:
        write_atomically(folder / "recommended.yaml", recommended_yaml(outcome, commands))
        write_atomically(folder / "trials.csv", to_csv(header, trial_rows(outcome)))
        write_atomically(folder / "pareto.csv", to_csv(header, pareto_rows(outcome)))
    if learning_runs := verify_csv(outcome):
        write_atomically(folder / "verify.csv", learning_runs)
    for command in commands.values():
        write_files(command.invocation)
    write_atomically(folder / "report.html", report_html(outcome, commands, folder))
