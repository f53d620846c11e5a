"""A result as a notebook shows it: the answer, the picks and the findings."""

from pathlib import Path

import jinja2

from autotune.analysis.outcome import Outcome
from autotune.report import learning_words, words
from autotune.text import figure, printable


def notebook_html(outcome: Outcome, folder: Path) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("autotune.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(figure=figure)
    named, best = words.named_trials(outcome), outcome.best
    html = environment.get_template("notebook.html.jinja").render(
        outcome=outcome,
        folder=folder,
        answer=words.answer(outcome),
        frames_note=words.frames_note(outcome),
        learning_note=learning_words.learning_note(outcome, best) if best else "",
        named=named,
        speedup_cell=words.speedup_cell,
        metrics={
            name: words.METRIC_LABELS[name]
            for name in words.PICK_METRICS
            if any(name in trial.metrics for _, trial in named)
        },
    )
    return printable(html)
