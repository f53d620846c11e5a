"""report.html, which is one file that works offline, and a result's view in a notebook."""

import base64
import gzip
import html
import re
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import jinja2

from autotune.diagnose import against, ranking
from autotune.diagnose import wording as diagnose_wording
from autotune.records.measurements import METRICS, TARGET_METRICS
from autotune.records.text import figure, printable, settings, text
from autotune.report import curves, effects, labels, plots
from autotune.report.outcome import Outcome
from autotune.report.run_commands import RunCommand
from autotune.report.tables import knob_names
from autotune.tuning import answer


def _with_code(message: str) -> str:
    """The message as HTML, with the text between backticks as code."""
    return re.sub("`([^`]+)`", r"<code>\1</code>", html.escape(message))


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("autotune.report", "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(with_code=_with_code, figure=figure, text=text, settings=settings)
_TEMPLATES.globals.update(labels=labels, diagnose=diagnose_wording, answer=answer)
_TEMPLATES.globals.update(ranking=ranking, against=against)


@cache
def _packed_bokeh() -> str:
    """Bokeh's library for browsers, gzipped. Its Python package is not imported."""
    package = distribution("bokeh")
    names = (f"bokeh/server/static/js/{name}.min.js" for name in ("bokeh", "bokeh-api"))
    source = b"\n".join(Path(str(package.locate_file(name))).read_bytes() for name in names)
    return base64.b64encode(gzip.compress(source, compresslevel=4, mtime=0)).decode()


def report_html(outcome: Outcome, commands: dict[str, RunCommand], folder: Path) -> str:
    by_knob = effects.knob_effects(outcome)
    figures: dict[str, object] = {
        f"effect-{index}": effect.figure for index, effect in enumerate(by_knob)
    }
    figures |= curves.learning_figures(outcome)
    timed = list({t.number: t for t in (outcome.baseline, outcome.best) if t and t.runs}.values())
    if timeline := curves.timeline_figure(timed):
        figures["timeline"] = timeline
    return _TEMPLATES.get_template("page.html.jinja").render(
        title=folder.resolve().name,
        commands=commands,
        outcome=outcome,
        machine=outcome.experiment.machine,
        nodes=sorted({run.node for t in outcome.trials for run in (*t.explored, *t.runs)} - {""}),
        timed=timed,
        named=labels.named_trials(outcome),
        knobs=knob_names(outcome),
        metrics=labels.metric_labels((*TARGET_METRICS, *METRICS), outcome.trials),
        effects=by_knob,
        figures={"pareto": plots.pareto_figure(outcome), **figures},
        hovers=[plots.hover_text(trial) for trial in outcome.trials],
        bokeh_js=_packed_bokeh(),
    )


def notebook_html(outcome: Outcome, folder: Path) -> str:
    named = labels.named_trials(outcome)
    metrics = labels.metric_labels(labels.PICK_METRICS, [trial for _, trial in named])
    template = _TEMPLATES.get_template("notebook.html.jinja")
    return printable(template.render(outcome=outcome, folder=folder, named=named, metrics=metrics))
