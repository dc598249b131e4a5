"""The OpenAPI description, with the views of the recipes in use."""

from importlib.resources import files
from typing import Any

import yaml

from qcsvm.core.verdicts import ReasonCode
from qcsvm.deploy.station.recipes import Recipes
from qcsvm.version import __version__


def description(recipes: Recipes, needs_token: bool) -> dict[str, Any]:
    document: dict[str, Any] = yaml.safe_load((files(__package__) / "openapi.yaml").read_bytes())
    document["info"]["version"] = __version__
    schemas = document["components"]["schemas"]
    views = [recipe.stored.model.views or ("photo",) for recipe in recipes.loaded.values()]
    fields = list(dict.fromkeys(view for own in views for view in own))
    schemas["Form"]["properties"] |= {x: {"type": "string", "format": "binary"} for x in fields}
    schemas["Form"]["required"] = [x for x in fields if all(x in own for own in views)]
    schemas["Photo"]["properties"]["reason_code"]["enum"] = list(ReasonCode)
    if needs_token:
        document["security"] = [{"token": []}]
    return document
