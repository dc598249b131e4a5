"""The OpenAPI description, with the views of the model in use."""

from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import yaml

from qcsvm.version import __version__


def description(views: Sequence[str], needs_token: bool) -> dict[str, Any]:
    document: dict[str, Any] = yaml.safe_load((files(__package__) / "openapi.yaml").read_bytes())
    document["info"]["version"] = __version__
    form, fields = document["components"]["schemas"]["Form"], list(views or ["photo"])
    form["properties"] |= {field: {"type": "string", "format": "binary"} for field in fields}
    form["required"] = fields
    if needs_token:
        document["security"] = [{"token": []}]
    return document
