"""The files that are rebuilt from a run's measurements."""

from autotune.analysis.outcome import Outcome
from autotune.report.page import report_html
from autotune.report.recipes import recipes_for
from autotune.report.summary import recommended_yaml, summary_json
from autotune.report.tables import columns, pareto_rows, to_csv, trial_rows, verify_csv
from autotune.store import Run, write_atomically, write_files


def write_outputs(run: Run, outcome: Outcome) -> None:
    """The small files first, in case the disk is nearly full."""
    folder, header = run.folder, columns(outcome)
    recipes = recipes_for(run, outcome)
    write_atomically(folder / "summary.json", summary_json(outcome, recipes))
    if not outcome.is_diagnosis:
        write_atomically(folder / "recommended.yaml", recommended_yaml(outcome, recipes))
        write_atomically(folder / "trials.csv", to_csv(header, trial_rows(outcome)))
        write_atomically(folder / "pareto.csv", to_csv(header, pareto_rows(outcome)))
    if learning_runs := verify_csv(outcome):
        write_atomically(folder / "verify.csv", learning_runs)
    for recipe in recipes.values():
        write_files(recipe.invocation)
    write_atomically(folder / "report.html", report_html(outcome, recipes, folder.resolve().name))
