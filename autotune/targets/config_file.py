"""A copy of the user's YAML or JSON config with some values set, and the rest as it was."""

import io
import json
from collections.abc import Mapping
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.representer import RoundTripRepresenter

from autotune.errors import ConfigError, suggest
from autotune.portable_yaml import represent_float, represent_text


class _NewFloat(float):
    pass


class _NewText(str):
    pass


class _Representer(RoundTripRepresenter):
    """Respells only the new values, since the trainer must read the others as it always has."""


_Representer.add_representer(_NewFloat, represent_float)
_Representer.add_representer(_NewText, represent_text)


def patched(name: str, text: str, changes: Mapping[str, Any]) -> str:
    """``changes`` maps dotted keys to values. An error's path is relative to ``config_file``."""
    is_json = name.lower().endswith(".json")
    yaml = YAML()
    yaml.Representer, yaml.preserve_quotes, yaml.width = _Representer, True, 2**20
    try:
        data = json.loads(text) if is_json else yaml.load(text)
    except (ValueError, YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())[:200]
        raise ConfigError(f"names a file that is not valid YAML or JSON: {cause}", "path") from None
    for path, value in changes.items():
        holder, key = _find(data, path, name)
        holder[key] = value if is_json else _marked(value)
    if is_json:
        return json.dumps(data, indent=2) + "\n"
    output = io.StringIO()
    yaml.dump(data, output)
    return output.getvalue()


def _find(data: Any, path: str, name: str) -> tuple[Any, Any]:
    """The key must exist, since most trainers ignore one that is misspelt."""
    rest = path
    while True:
        is_list = isinstance(data, list)
        own = range(len(data)) if is_list else data if isinstance(data, dict) else ()
        keys = {str(key): key for key in own}
        if rest in keys:
            return data, keys[rest]
        head = next((key for key in keys if rest.startswith(f"{key}.")), None)
        if head is None:
            missing = rest.partition(".")[0]
            raise ConfigError(f"is not in {name}. {suggest(missing, keys)}".strip(), "set", path)
        data, rest = data[keys[head]], rest[len(head) + 1 :]


def _marked(value: Any) -> Any:
    if isinstance(value, dict):
        return {_NewText(key): _marked(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_marked, value))
    if isinstance(value, str):
        return _NewText(value)
    return _NewFloat(value) if isinstance(value, float) else value
