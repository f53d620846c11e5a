"""The files that are rebuilt from a run's measurements."""

from autotune.analysis.outcome import Outcome
from autotune.report.page import report_html
from autotune.report.summary import recommended_yaml, summary_json
from autotune.report.tables import columns, pareto_rows, to_csv, trial_rows
from autotune.store import Run, write_atomically


def write_outputs(run: Run, outcome: Outcome) -> None:
    """The small files first, in case the disk is nearly full."""
    folder, header = run.folder, columns(outcome)
    write_atomically(folder / "summary.json", summary_json(outcome))
    write_atomically(folder / "recommended.yaml", recommended_yaml(outcome))
    write_atomically(folder / "trials.csv", to_csv(header, trial_rows(outcome)))
    write_atomically(folder / "pareto.csv", to_csv(header, pareto_rows(outcome)))
    write_atomically(folder / "report.html", report_html(outcome, folder.resolve().name))
