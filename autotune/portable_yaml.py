"""Writes values so that YAML 1.1 (PyYAML) and YAML 1.2 read them alike."""

import re
from typing import Any

from ruamel.yaml.representer import SafeRepresenter

_KEYWORDS = ("y", "n", "yes", "no", "on", "off", "true", "false", "null")


def represent_float(representer: SafeRepresenter, value: float) -> Any:
    # YAML 1.1 takes 1e-05 for text: it wants a point in the mantissa.
    spelled = re.sub(r"^(-?\d+)e", r"\1.0e", repr(float(value)))
    return representer.represent_scalar("tag:yaml.org,2002:float", spelled)


def represent_text(representer: SafeRepresenter, value: str) -> Any:
    is_plain = re.fullmatch(r"[A-Za-z][\w./-]*", value) and value.lower() not in _KEYWORDS
    style = None if is_plain else '"'
    return representer.represent_scalar("tag:yaml.org,2002:str", str(value), style)
