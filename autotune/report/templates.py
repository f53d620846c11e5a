"""The HTML templates in this folder. They escape whatever they are given."""

import jinja2

from autotune.text import figure, settings, text

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("autotune.report", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters.update(figure=figure, text=text, settings=settings)
