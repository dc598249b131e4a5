"""The JSON Schema of a config, for editors."""

from collections.abc import Mapping
from typing import Any

from qcsvm.base.records import Choice
from qcsvm.config.sections import SECTIONS, View
from qcsvm.features import STEPS
from qcsvm.learners import LEARNERS

Schema = dict[str, Any]


def config_schema() -> Schema:
    sections = {name: kind.model_json_schema() for name, kind in SECTIONS.items()}
    data = sections["data"]["properties"]
    # One value may stand for a list of one, and an editor takes a label such as 1 for a number.
    label = {"type": ["string", "number", "boolean"]}
    for key, item in (("good", label), ("ignore", label), ("flips", data["flips"]["items"])):
        choices = [item, {"type": "array", "items": item}, {"type": "null"}]
        data[key] = {"description": data[key]["description"], "anyOf": choices}
    pipeline = {"type": "array", "items": {"$ref": "#/$defs/step"}}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "qcsvm config",
        "type": "object",
        "additionalProperties": False,
        "required": ["data"],
        "properties": {
            **sections,
            "views": {"type": "object", "additionalProperties": View.model_json_schema()},
            "features": {
                "description": "Steps in order, or a list of such lists to compare.",
                "anyOf": [pipeline, {"type": "array", "items": pipeline}],
            },
            "learners": {"type": "array", "minItems": 1, "items": _item(LEARNERS)},
        },
        "$defs": {"step": _item(STEPS)},
    }


def _item(kinds: Mapping[str, type[Choice]]) -> Schema:
    named = {
        "type": "object",
        "minProperties": 1,
        "maxProperties": 1,
        "additionalProperties": False,
        "properties": {name: _with_axes(kind) for name, kind in kinds.items()},
    }
    return {"anyOf": [{"enum": list(kinds)}, named]}


def _with_axes(kind: type[Choice]) -> Schema:
    schema = kind.model_json_schema()
    for key, one in schema["properties"].items():
        axis = {"type": "array", "minItems": 1, "items": one}
        default = kind.default_axes.get(key, one.get("default"))
        notes = {"description": one.get("description", ""), "default": default}
        schema["properties"][key] = notes | {"anyOf": [one, axis]}
    required = [key for key in schema.get("required", []) if key not in kind.default_axes]
    return schema | {"type": ["object", "null"], "required": required}
