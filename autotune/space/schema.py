"""The JSON Schema of a space file, for editors. pydantic generates it from the request's models.

It marks a misspelt key and a value of the wrong kind. Which keys need or exclude each other is left
to the loader. It is in draft 7, which is the one that editors support best.
"""

import json
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, create_model
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from autotune.launch import KNOWN_TRAINERS
from autotune.records.measurements import METRICS, TIME, TRAINING_RATIOS
from autotune.records.settings import TUNER_KNOBS, Setting, SettingsTable
from autotune.records.text import text
from autotune.space.command_keys import FormatName, Word
from autotune.space.request import DIRECTIONS, Bounds, Progress, Request, Section, Verify
from autotune.space.unquoted import NUMBER
from autotune.space.values import LIST_KEYS, RANGE_ALIASES, UNQUOTED_BOOLEANS, any_case

# YAML 1.2 reads 1_000 as text, and the loader also takes a number in quotes.
_NUMERAL = rf"^\s*(\u2212?{NUMBER.pattern}|0x[0-9a-fA-F]+|0o[0-7]+)\s*$"
_Switch: Any = bool | Literal[*UNQUOTED_BOOLEANS]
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
    schema |= {"type": "object", "allOf": trainers, "definitions": definitions}
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", **schema}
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
    section.pop("required", None)  # it would refuse the other spellings


def _file_model() -> Any:
    """The request, overriding the keys whose form in a file differs from their validated form."""
    keys = {
        "command": str | Annotated[list[Word], Field(min_length=1)] | None,
        "trial_args": str | list[Word] | None,
        "environ": dict[str, Word],
        "workdir": str,
        "flags": dict[str, Word],
        "overrides": dict[str, Any],
        "progress": Progress | FormatName,
        "verify": Verify | _Switch,
        "space": dict[str, _knob()],  # type: ignore[misc]
        "rules": list[str | float | bool] | str | None,
        "objectives": _model("Objectives", dict.fromkeys((*METRICS, TIME), Literal[*DIRECTIONS])),
        "limits": _model("Limits", dict.fromkeys(METRICS, Bounds)),
        "guard": _model("Guard", dict.fromkeys(TRAINING_RATIOS, Bounds | _Switch)) | _Switch,
    }
    return _model("SpaceFile", keys, Request)


def _knob() -> Any:
    keys = {
        **dict.fromkeys(("min", "max", "step", "factor", *RANGE_ALIASES), float),
        **dict.fromkeys((*LIST_KEYS, "value"), Any),
        "log": _Switch,
    }
    return list[Any] | _model("Knob", keys) | str | float | bool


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
        return "_or_".join(setting.choices), Literal[*setting.choices] | None
    low = "" if setting.low is None else f"_from_{setting.low}"
    high = "" if setting.high is None else f"_to_{setting.high}"
    bounded: Any = Annotated[setting.kind, Field(ge=setting.low, le=setting.high)]
    return setting.kind.__name__ + low + high, bounded


def _mapping(keys: JsonSchemaValue) -> JsonSchemaValue:
    return {"type": ["object", "null"], "properties": keys, "additionalProperties": False}


def _ref(name: str) -> JsonSchemaValue:
    return {"$ref": f"#/definitions/{name}"}


def _model(name: str, keys: dict[str, Any], base: Any = Section) -> Any:
    """A model whose keys are optional."""
    fields: Any = {k: (kind, Field(None, description=_DESCRIPTIONS[k])) for k, kind in keys.items()}
    return create_model(name, __base__=base, **fields)


def _spellings(*names: str) -> str:
    """A pattern for these words in any letter case, and with hyphens for underscores."""
    return f"^({any_case('|'.join(names)).replace('_', '[-_]')})$"
