"""report.html: one file that works offline."""

import jinja2
from plotly.offline import get_plotlyjs

from autotune.analysis.outcome import Outcome
from autotune.records import METRICS
from autotune.report import plots, words
from autotune.report.recipes import Recipe
from autotune.report.tables import knob_names
from autotune.report.text import figure, settings, text


def report_html(outcome: Outcome, recipes: dict[str, Recipe], title: str) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("autotune.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(figure=figure, text=text, settings=settings)
    effects = plots.knob_effects(outcome)
    figures = {f"effect-{index}": effect.figure for index, effect in enumerate(effects)}
    return environment.get_template("page.html.jinja").render(
        title=title,
        recipes=recipes,
        outcome=outcome,
        machine=outcome.space.machine,
        answer=words.answer(outcome),
        learning_note=words.LEARNING_NOTE,
        named=words.named_trials(outcome),
        speedup_cell=words.speedup_cell,
        knobs=knob_names(outcome),
        metrics={
            name: words.METRIC_LABELS[name]
            for name in METRICS
            if any(name in trial.metrics for trial in outcome.trials)
        },
        effects=effects,
        figures={"pareto": plots.pareto_figure(outcome), **figures},
        hovers=[plots.hover_text(trial) for trial in outcome.trials],
        plotly_js=get_plotlyjs(),
    )
