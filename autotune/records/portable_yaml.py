"""Writes values so that YAML 1.1 (PyYAML) and YAML 1.2 read them alike."""

import json
import re
from typing import Any

from ruamel.yaml.representer import SafeRepresenter

_KEYWORDS = ("y", "n", "yes", "no", "on", "off", "true", "false", "null")


def represent_float(representer: SafeRepresenter, value: float) -> Any:
    return representer.represent_scalar("tag:yaml.org,2002:float", flow_text(float(value)))


def represent_text(representer: SafeRepresenter, value: str) -> Any:
    style = None if _needs_no_quotes(value) else '"'
    return representer.represent_scalar("tag:yaml.org,2002:str", str(value), style)


def flow_text(value: Any) -> str:
    """Plain data on one line. It is ASCII, and so means the same in any encoding."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{flow_text(k)}: {flow_text(v)}' for k, v in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(flow_text, value))}]"
    if isinstance(value, str):
        return value if _needs_no_quotes(value) and value.isascii() else quoted_text(value)
    # YAML 1.1 takes 1e-05 for text: it wants a point in the mantissa.
    return re.sub(r"^(-?\d+)e", r"\1.0e", json.dumps(value))


def quoted_text(value: str) -> str:
    escaped = json.dumps(value, ensure_ascii=False)
    return re.sub(r"[^ -~]", lambda match: f"\\U{ord(match[0]):08x}", escaped)


def _needs_no_quotes(value: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z][\w./-]*", value)) and value.lower() not in _KEYWORDS
