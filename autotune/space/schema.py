"""The JSON Schema of a space file, for editors. pydantic generates it from the request's models.

An editor cannot tell whether a word was quoted, so the schema is more lenient than the loader.
It is in draft 7, which is the one that editors support best.
"""

import json
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, create_model
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from autotune.launch import KNOWN_TRAINERS
from autotune.records.measurements import METRICS, TIME, TRAINING_RATIOS
from autotune.records.settings import TUNER_KNOBS, Setting, SettingsTable
from autotune.records.text import text
from autotune.space.command_keys import FormatName, Word
from autotune.space.request import DIRECTIONS, Bounds, Progress, Request, Section
from autotune.space.unquoted import NUMBER
from autotune.space.values import (
    LIST_KEYS,
    RANGE_ALIASES,
    UNQUOTED_BOOLEANS,
    VARIABLE_NAME,
    any_case,
)

# YAML 1.2 reads 1_000 as text, and the loader also takes a number in quotes.
_NUMERAL = rf"^\s*(\u2212?{NUMBER.pattern}|0x[0-9a-fA-F]+|0o[0-7]+)\s*$"
_DESCRIPTIONS = {
    "env_steps_per_sec": "Env steps per second, over all envs.",
    "updates_per_step": "Gradient updates per env step.",
    "samples_per_step": "Samples trained on per env step.",
    "gpu_util_pct": "The share of time in which a kernel ran, from 0 to 100.",
    "gpu_util_peak_pct": "The highest reading of gpu_util_pct.",
    "gpu_memory_gib": "Peak GPU memory, in GiB.",
    "gpu_joules_per_kstep": "GPU energy per 1,000 env steps.",
    "cpu_cores": "The cores that the trial's processes keep busy.",
    "ram_gib": "Peak memory of the trial's processes, in GiB.",
    "policy_lag": "The mean age, in updates, of the policy that played a batch.",
    TIME: "Seconds of training until the smoothed return reaches verify.target_return.",
    "num_gpus": "Applied by the tuner: sets CUDA_VISIBLE_DEVICES to this many GPUs.",
    "num_threads": "Applied by the tuner: the threads of torch, OpenMP, MKL and OpenBLAS.",
    "min": "The first value of a range.",
    "max": "The end of a range, which is included.",
    "step": "Added to get the next value.",
    "factor": "Each value is this times the last.",
    "log": "Makes the range continuous, on a logarithmic scale.",
    "value": "The only value, which may be a mapping or a list.",
    **dict.fromkeys(LIST_KEYS, "A list of values."),
    **{alias: f"The same as {name}." for alias, name in RANGE_ALIASES.items()},
    **{name: field.description for name, field in Request.model_fields.items()},
}


class _Generator(GenerateJsonSchema):
    """Adds the spellings that the loader takes everywhere."""

    def int_schema(self, schema: Any) -> JsonSchemaValue:
        return {**super().int_schema(schema), "type": ["integer", "string"], "pattern": _NUMERAL}

    def float_schema(self, schema: Any) -> JsonSchemaValue:
        return {**super().float_schema(schema), "type": ["number", "string"], "pattern": _NUMERAL}

    def literal_schema(self, schema: Any) -> JsonSchemaValue:
        words = schema["expected"]
        return {"type": "string", "pattern": _spellings(*words), "examples": words}

    def dict_schema(self, schema: Any) -> JsonSchemaValue:
        return {**super().dict_schema(schema), "type": ["object", "null"]}

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        if schema.get("default") is None:  # this only marks a key as optional
            return self.generate_inner(schema["schema"])
        return super().default_schema(schema)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_text() -> str:
    schema = _json_schema(_file_model())
    definitions = schema.pop("$defs")
    _allow_any_spelling(schema, "#")
    for name, section in definitions.items():
        _allow_any_spelling(section, f"#/definitions/{name}")

    schema["properties"]["trainer"]["examples"] = [*KNOWN_TRAINERS, "train.py:train"]
    knobs = schema["properties"]["space"]
    knobs["properties"] = {name: {"description": _DESCRIPTIONS[name]} for name in TUNER_KNOBS}
    knobs["patternProperties"] = {"": knobs.pop("additionalProperties")}
    trainers = [_trainer_rule(table, definitions) for table in KNOWN_TRAINERS.values()]
    both = {"trainer": {"type": "string"}, "command": {"type": ["string", "array"]}}
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        **schema,
        "type": "object",
        "not": {"required": list(both), "properties": both},
        "allOf": [_has_key("trainer", "command"), *trainers],
        "definitions": definitions,
    }
    return json.dumps(schema, indent=1) + "\n"


def _json_schema(kind: Any) -> JsonSchemaValue:
    template = "#/definitions/{model}"
    return TypeAdapter(kind).json_schema(ref_template=template, schema_generator=_Generator)


def _allow_any_spelling(section: JsonSchemaValue, place: str) -> None:
    """Editors offer the keys under properties, and accept the ones that match a pattern."""
    section |= _mapping(section["properties"])
    section["patternProperties"] = {
        _spellings(name): {"$ref": f"{place}/properties/{name}"} for name in section["properties"]
    }
    for name in section.pop("required", ()):
        section.setdefault("allOf", []).append(_has_key(name))


def _file_model() -> Any:
    """The request, overriding the keys whose form in a file differs from their validated form."""
    switch = bool | _one_of(UNQUOTED_BOOLEANS)
    names: Any = {"propertyNames": {"pattern": f"^{VARIABLE_NAME}$"}}
    limit = _model("Limit", {}, Bounds, _has_key("min", "max"))
    keys = {
        "command": str | Annotated[list[Word], Field(min_length=1)] | None,
        "trial_args": str | list[Word] | None,
        "environ": Annotated[dict[str, Word], Field(json_schema_extra=names)],
        "workdir": str,
        "flags": dict[str, Word],
        "overrides": dict[str, Any],
        "progress": Progress | FormatName,
        "space": dict[str, _knob()],  # type: ignore[misc]
        "rules": list[str | float | bool] | str | None,
        "objectives": _model("Objectives", dict.fromkeys((*METRICS, TIME), _one_of(DIRECTIONS))),
        "limits": _model("Limits", dict.fromkeys(METRICS, limit)),
        "guard": _model("Guard", dict.fromkeys(TRAINING_RATIOS, Bounds | switch)) | switch,
    }
    return _model("SpaceFile", keys, Request)


def _knob() -> Any:
    keys = {
        **dict.fromkeys(("min", "max", *RANGE_ALIASES), float),
        "step": Annotated[float, Field(gt=0)],
        "factor": Annotated[float, Field(gt=1)],
        "log": bool | _one_of(UNQUOTED_BOOLEANS),
        **dict.fromkeys((*LIST_KEYS, "value"), Any),
    }
    list_or_range = {
        "if": _has_key(*LIST_KEYS, "value"),
        "then": {"maxProperties": 1},
        "else": {"allOf": [_has_key("min", "low"), _has_key("max", "high")], "maxProperties": 3},
    }
    listed = Annotated[list[Any], Field(min_length=1)]
    return listed | _model("Knob", keys, Section, list_or_range) | str | float | bool


def _trainer_rule(table: SettingsTable, definitions: JsonSchemaValue) -> JsonSchemaValue:
    """Lets an editor offer a trainer's settings and mark a misspelt one. Adds to definitions."""
    knobs, values = {}, {}
    for name, setting in table.settings.items():
        kind_name, kind = _kind(setting)
        definitions[kind_name] = _json_schema(kind)
        usual = f"A setting of {table.name}, by default {text(setting.default)}."
        description = _DESCRIPTIONS.get(name, usual)
        values[name] = {"description": description, **_ref(kind_name)}
        knobs[name] = {"description": description, "items": _ref(kind_name)}
    definitions[f"{table.name}_knobs"] = _mapping(knobs)
    definitions[f"{table.name}_settings"] = _mapping(values)
    fixed = _ref(f"{table.name}_settings")
    is_named = {"trainer": {"type": "string", "pattern": _spellings(table.name)}}
    sections = {"space": _ref(f"{table.name}_knobs"), "fixed": fixed, "baseline": fixed}
    return {
        "if": {"required": ["trainer"], "properties": is_named},
        "then": {"properties": sections},
    }


def _kind(setting: Setting) -> tuple[str, Any]:
    """The type of a setting's values, and a name under which equal types are defined once."""
    if setting.choices:  # an unquoted None is read as null
        return "_or_".join(setting.choices), _one_of(setting.choices) | None
    low = "" if setting.low is None else f"_from_{setting.low}"
    high = "" if setting.high is None else f"_to_{setting.high}"
    bounded: Any = Annotated[setting.kind, Field(ge=setting.low, le=setting.high)]
    return setting.kind.__name__ + low + high, bounded


def _mapping(keys: JsonSchemaValue) -> JsonSchemaValue:
    return {"type": ["object", "null"], "properties": keys, "additionalProperties": False}


def _ref(name: str) -> JsonSchemaValue:
    return {"$ref": f"#/definitions/{name}"}


def _model(
    name: str, keys: dict[str, Any], base: Any = Section, rule: JsonSchemaValue | None = None
) -> Any:
    """A model whose keys are optional. With a ``rule``, it must be a mapping that obeys that."""
    fields: Any = {k: (kind, Field(None, description=_DESCRIPTIONS[k])) for k, kind in keys.items()}
    model = create_model(name, __base__=base, **fields)
    if rule:
        model.model_config["json_schema_extra"] = {**rule, "not": {"type": "null"}}
    return model


def _one_of(words: Iterable[str]) -> Any:
    return Literal[*words]


def _spellings(*names: str) -> str:
    """A pattern for these words in any letter case, and with hyphens for underscores."""
    return f"^({any_case('|'.join(names)).replace('_', '[-_]')})$"


def _has_key(*names: str) -> JsonSchemaValue:
    """Requires one of these keys. An editor words its complaint after the first alternative."""
    in_any_spelling = {"not": {"propertyNames": {"not": {"pattern": _spellings(*names)}}}}
    return {"anyOf": [*({"required": [name]} for name in names), in_any_spelling]}
