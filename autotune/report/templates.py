"""The HTML templates in this folder. They escape whatever they are given."""

import html
import re

import jinja2

from autotune.text import figure, settings, text

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("autotune.report", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def _with_code(message: str) -> str:
    """As HTML, with what stands between backticks as code."""
    return re.sub("`([^`]+)`", r"<code>\1</code>", html.escape(message))


TEMPLATES.filters.update(with_code=_with_code, figure=figure, text=text, settings=settings)
