"""All the code that exists only to read model files of earlier format versions.

Parts that are no longer written have their classes in this package's modules, which are imported
only when a file holds such a part. Fields that have come or gone are dealt with here. Whatever
is read must give the scores and verdicts that it gave when it was written.
"""

from itertools import takewhile
from typing import Any

# For each kind of part, these fields were once stored and are no longer used.
_DROPPED_FIELDS = {"locate": ("sources", "reference"), "patch_extractor": ("foreground",)}


def update_fields(part: dict[str, Any]) -> None:
    """Change the JSON of one stored part, in place, to the fields that today's class has."""
    if part["kind"] == "patch_extractor" and part.get("foreground", 1) < 1:
        part["kind"] = "sampling_extractor"
    for name in _DROPPED_FIELDS.get(part["kind"], ()):
        part.pop(name, None)


def with_distrust(about: dict[str, Any]) -> dict[str, Any]:
    """Return a file's `about` section with the list of serious audit warnings, `distrust`.

    Earlier formats had no such list. They put the warnings first among the reasons why the model
    was not ready, before any reason about escapes.
    """
    readiness = about.get("readiness") or {}
    if "distrust" in about or readiness.get("status") != "not_to_be_trusted":
        return about
    warnings = takewhile(lambda reason: not reason.startswith("Escapes"), readiness["reasons"])
    return about | {"distrust": list(warnings)}
