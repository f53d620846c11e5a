"""The JSON Schema of a space file, for editors. The loader has the last word on a file."""

import json
from typing import Any

from pydantic import BaseModel, TypeAdapter, WithJsonSchema
from pydantic.fields import FieldInfo

from autotune.records import METRICS, TRAINING_RATIOS
from autotune.space import request, shapes
from autotune.space.shapes import Shape
from autotune.space.values import BARE_BOOLEANS
from autotune.text import text
from autotune.trainers.knobs import BUILT_INS, TUNER_KNOBS, BuiltIn, Setting

SCHEMA_FILE = "autotune.schema.json"

_METRICS = {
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
}
_TUNER_KNOBS = {
    "num_gpus": "Applied by the tuner: sets CUDA_VISIBLE_DEVICES to this many cards.",
    "num_threads": "Applied by the tuner: the threads of torch, OpenMP, MKL and OpenBLAS.",
}


def schema_text() -> str:
    file = _section(request.Request)
    file["properties"]["trainer"]["examples"] = [*BUILT_INS, "train.py:train"]
    file["properties"]["space"]["properties"] = {
        name: {"description": _TUNER_KNOBS[name], "allOf": [_reference("knob")]}
        for name in TUNER_KNOBS
    }
    file["properties"]["space"]["additionalProperties"] = _reference("knob")
    both = {"trainer": {"type": "string"}, "command": {"type": ["string", "array"]}}
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "autotune space file",
        **file,
        "type": "object",
        "not": {"required": list(both), "properties": both},
        "allOf": [shapes.has_key("trainer", "command"), *map(_if_built_in, BUILT_INS.values())],
        "definitions": {
            "knob": shapes.KNOB,
            "bounds": _section(request.Bounds),
            **{name: _settings(built_in) for name, built_in in BUILT_INS.items()},
        },
    }
    return json.dumps(_with_spellings(schema, "#"), indent=1) + "\n"


def _section(model: type[BaseModel]) -> Shape:
    fields = model.model_fields
    section = shapes.own_keys({name: _key(name, field) for name, field in fields.items()})
    if required := [shapes.has_key(name) for name, f in fields.items() if f.is_required()]:
        section |= shapes.for_mappings({"allOf": required})
    return section


def _key(name: str, field: FieldInfo) -> Shape:
    key = {"description": " ".join((field.description or "").split()), **_shape(name, field)}
    return {**key, "default": field.default} if isinstance(field.default, int) else key


def _shape(name: str, field: FieldInfo) -> Shape:
    for note in field.metadata:
        if isinstance(note, WithJsonSchema) and note.json_schema:
            return note.json_schema
    match name:
        case "config_file":
            return _section(request.ConfigFile)
        case "progress":
            return {**shapes.FORMAT, **_section(request.Progress), "type": _types("object")}
        case "objectives":
            return _by_metric(METRICS, shapes.word(("max", "min"), request.DIRECTIONS))
        case "limits":
            bounded = [_reference("bounds"), shapes.has_key("min", "max")]
            return _by_metric(METRICS, {"type": "object", "allOf": bounded})
        case "guard":
            ratio = _or_switch(shapes.for_mappings(_reference("bounds")))
            return _or_switch(_by_metric(TRAINING_RATIOS, ratio))
    if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
        return _section(field.annotation)
    return TypeAdapter(field.rebuild_annotation()).json_schema()


def _types(*kinds: str) -> list[str]:
    return [*kinds, "string", "null"]


def _reference(name: str) -> Shape:
    return {"$ref": f"#/definitions/{name}"}


def _by_metric(metrics: tuple[str, ...], shape: Shape) -> Shape:
    return shapes.own_keys({name: {"description": _METRICS[name], **shape} for name in metrics})


def _or_switch(shape: Shape) -> Shape:
    return {
        **shape,
        "type": _types("object", "boolean"),
        "pattern": shapes.spellings(BARE_BOOLEANS),
        "patternErrorMessage": "Must be a mapping, or false.",
    }


def _if_built_in(built_in: BuiltIn) -> Shape:
    """A built-in's knobs are known, so they can be offered, and a misspelt one marked."""
    settings = f"{built_in.name}/properties"
    knobs = {
        name: {"description": _about(name, built_in), "items": _reference(f"{settings}/{name}")}
        for name in built_in.settings
    }
    is_named = {"type": "string", "pattern": shapes.spellings([built_in.name])}
    return {
        "if": {"required": ["trainer"], "properties": {"trainer": is_named}},
        "then": {
            "properties": {
                "space": {"properties": knobs, "additionalProperties": False},
                "fixed": _reference(built_in.name),
                "baseline": _reference(built_in.name),
            }
        },
    }


def _settings(built_in: BuiltIn) -> Shape:
    properties = {
        name: {"description": _about(name, built_in), **_setting(setting)}
        for name, setting in built_in.settings.items()
    }
    return {"properties": properties, "additionalProperties": False}


def _about(name: str, built_in: BuiltIn) -> str:
    default = built_in.settings[name].default
    return _TUNER_KNOBS.get(name) or f"A setting of {built_in.name}, by default {text(default)}."


def _setting(setting: Setting) -> Shape:
    if setting.choices:  # None is read as no value, whose name is a choice of compression
        choice = shapes.word(setting.choices)
        return shapes.or_null(choice) if "none" in setting.choices else choice
    if setting.kind in (str, bool):
        return {"type": "string" if setting.kind is str else "boolean"}
    given = {"minimum": setting.low, "maximum": setting.high}
    bounds = {side: bound for side, bound in given.items() if bound is not None}
    return shapes.number("integer" if setting.kind is int else "number", **bounds)


def _with_spellings(node: Any, pointer: str) -> Any:
    """Editors offer the keys under ``properties``, and merely accept those that match a pattern."""
    if isinstance(node, list):
        return [_with_spellings(item, f"{pointer}/{index}") for index, item in enumerate(node)]
    if not isinstance(node, dict):
        return node
    shape = {key: _with_spellings(item, f"{pointer}/{key}") for key, item in node.items()}
    if shape.pop("ownKeys", False):
        shape["additionalProperties"] = False
        shape["patternProperties"] = {
            shapes.spellings([name]): {"$ref": f"{pointer}/properties/{name}"}
            for name in shape["properties"]
        }
    return shape
