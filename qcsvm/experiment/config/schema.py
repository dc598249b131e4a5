"""The JSON Schema of a config, with which editors complete and check its keys."""

import ast
import inspect
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from qcsvm.core.records import Choice, Record
from qcsvm.experiment.config.registry import LEARNERS, STEPS
from qcsvm.experiment.config.sections import SECTIONS, Locate, View

Schema = dict[str, Any]


def config_schema() -> Schema:
    """Return the JSON Schema of a whole config."""
    sections = {name: _described(kind) for name, kind in SECTIONS.items()}
    data = sections["data"]["properties"]
    # One value may stand for a list of one, and an editor takes a label such as 1 for a number.
    label = {"type": ["string", "number", "boolean"]}
    for key, item in (("good", label), ("ignore", label), ("flips", data["flips"]["items"])):
        choices = [item, {"type": "array", "items": item}, {"type": "null"}]
        data[key] = {"description": data[key]["description"], "anyOf": choices}
    locate = _described(Locate) | {"type": ["object", "boolean", "null"]}
    view = _described(View)
    view["properties"]["locate"] = locate | {
        "description": view["properties"]["locate"]["description"]
    }
    del view["$defs"]
    pipeline = {"type": "array", "items": {"$ref": "#/$defs/step"}}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "qcsvm config",
        "type": "object",
        "additionalProperties": False,
        "required": ["data"],
        "properties": {
            "name": {"description": "The product.", "type": ["string", "number"]},
            **sections,
            "locate": locate,
            "views": {"type": "object", "additionalProperties": view},
            "features": {
                "description": "Steps in order, or a list of such lists to compare.",
                "anyOf": [pipeline, {"type": "array", "items": pipeline}],
            },
            "learners": {"type": "array", "minItems": 1, "items": _item(LEARNERS)},
        },
        "$defs": {"step": _item(STEPS)},
    }


def _item(kinds: Mapping[str, type[Choice]]) -> Schema:
    """Return the schema of one learner or feature step: a bare name, or a name with its keys."""
    named = {
        "type": "object",
        "minProperties": 1,
        "maxProperties": 1,
        "additionalProperties": False,
        "properties": {name: _with_axes(kind) for name, kind in kinds.items()},
    }
    return {"anyOf": [{"enum": list(kinds)}, named]}


def _with_axes(kind: type[Choice]) -> Schema:
    """Return the schema of a learner or step in which each key takes a value or a list of them."""
    schema = _described(kind)
    for key, one in schema["properties"].items():
        axis = {"type": "array", "minItems": 1, "items": one}
        default = kind.default_axes.get(key, one.get("default"))
        notes = {"description": one.get("description", ""), "default": default}
        schema["properties"][key] = notes | {"anyOf": [one, axis]}
    required = [key for key in schema.get("required", []) if key not in kind.default_axes]
    return schema | {"type": ["object", "null"], "required": required}


def _described(kind: type[Record]) -> Schema:
    """Return a record's schema, with the docstring below each field as that key's description.

    pydantic can read those docstrings too, but only while a class is being defined, which would
    slow the start of every command.
    """
    schema = kind.model_json_schema()
    for base in reversed([each for each in kind.__mro__ if issubclass(each, Record)]):
        definition = ast.parse(inspect.getsource(base)).body[0]
        assert isinstance(definition, ast.ClassDef)
        for pair in pairwise(definition.body):
            match pair:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    key = kind.model_fields[name].alias or name
                    schema["properties"][key]["description"] = inspect.cleandoc(text)
    return schema
