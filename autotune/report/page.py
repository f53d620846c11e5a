"""report.html: one file that works offline."""

from plotly.offline import get_plotlyjs

from autotune.analysis.outcome import Outcome
from autotune.records import METRICS
from autotune.report import curves, learning_words, plots, time_words, words
from autotune.report.recipes import Recipe
from autotune.report.tables import knob_names
from autotune.report.templates import TEMPLATES


def report_html(outcome: Outcome, recipes: dict[str, Recipe], title: str) -> str:
    effects = plots.knob_effects(outcome)
    figures = {f"effect-{index}": effect.figure for index, effect in enumerate(effects)}
    checked = learning_words.shown_check(outcome)
    figures |= curves.learning_figures(checked) if checked else {}
    timed = list({t.number: t for t in (outcome.baseline, outcome.best) if t and t.runs}.values())
    if timeline := curves.timeline_figure(timed):
        figures["timeline"] = timeline
    return TEMPLATES.get_template("page.html.jinja").render(
        title=title,
        recipes=recipes,
        outcome=outcome,
        machine=outcome.space.machine,
        nodes=sorted({run.node for t in outcome.trials for run in (*t.explored, *t.runs)} - {""}),
        answer=words.answer(outcome),
        frames_note=words.frames_note(outcome),
        learning_words=learning_words,
        time_words=time_words,
        state=words.state,
        checked=checked,
        timed=timed,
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
