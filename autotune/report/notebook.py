"""A result as a notebook shows it: the answer, the picks and the findings."""

from pathlib import Path

from autotune.analysis.outcome import Outcome
from autotune.report import learning_words, words
from autotune.report.templates import TEMPLATES
from autotune.text import printable


def notebook_html(outcome: Outcome, folder: Path) -> str:
    named, best = words.named_trials(outcome), outcome.best
    html = TEMPLATES.get_template("notebook.html.jinja").render(
        outcome=outcome,
        folder=folder,
        answer=words.answer(outcome),
        frames_note=words.frames_note(outcome),
        learning_note=learning_words.learning_note(outcome, best) if best else "",
        named=named,
        speedup_cell=words.speedup_cell,
        metrics=words.pick_metrics(outcome),
    )
    return printable(html)
