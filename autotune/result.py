"""What ``search`` and ``load`` return."""

import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any

from autotune.report import tables
from autotune.report.run_commands import run_commands
from autotune.store.run import Run
from autotune.workflows.outcome import Outcome

if TYPE_CHECKING:
    import optuna
    import pandas as pd


class Result:
    """A search's result. Get one from ``autotune.search`` or ``autotune.load``."""

    def __init__(self, run: Run, outcome: Outcome) -> None:
        self._run = run
        self._outcome = outcome

    @property
    def best(self) -> dict[str, Any] | None:
        """The recommended config, with fixed and derived values. None if nothing is feasible."""
        trial = self._outcome.best
        return copy.deepcopy(self._run.experiment.space.values(trial.config)) if trial else None

    @property
    def environ(self) -> dict[str, str]:
        """The environment variables that go with ``best``. Set them before importing torch."""
        name = self._outcome.best_pick
        return run_commands(self._run, self._outcome)[name].invocation.environ if name else {}

    @property
    def speedup(self) -> float | None:
        """The speed-up of ``best`` over the baseline in confirmation runs.

        In a search for the time to a target, it says how many times sooner ``best`` gets there.
        None if ``best`` is unconfirmed, or is the baseline, or if there is none. Also None if
        verify has scaled its learning rate, since the speed of that config was not measured.
        """
        trial = self._outcome.best
        return trial.speedup.ratio if trial and trial.speedup and not trial.is_baseline else None

    @cached_property
    def trials(self) -> "pd.DataFrame":
        """One row per config, as in trials.csv."""
        return self._frame(tables.trial_rows(self._outcome))

    @cached_property
    def pareto(self) -> "pd.DataFrame":
        """The trials on the front, as in pareto.csv."""
        return self._frame(tables.pareto_rows(self._outcome))

    @cached_property
    def study(self) -> "optuna.Study":
        """The trials as an in-memory Optuna study, with the guard and limits as constraints."""
        from autotune.report.optuna_study import to_study

        return to_study(self._outcome)

    def __repr__(self) -> str:
        headline = self._outcome.answer.headline
        return f"<autotune.Result in {self._run.folder}: {headline}; {self.best}>"

    def _repr_html_(self) -> str:
        from autotune.report.html import notebook_html

        return notebook_html(self._outcome, self._run.folder)

    def _frame(self, rows: list[tables.Row]) -> "pd.DataFrame":
        import pandas as pd

        frame = pd.DataFrame(rows, columns=tables.columns(self._outcome))
        return frame.astype(dict.fromkeys(tables.metric_columns(self._outcome), float))
