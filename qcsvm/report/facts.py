"""What `info` says of a model."""

from typing import Any

from qcsvm.base.errors import listed
from qcsvm.data.images import Decoding
from qcsvm.metrics.wording import aligned, overall_line
from qcsvm.model.file import ModelFile


def facts_of(stored: ModelFile) -> dict[str, Any]:
    model = stored.model
    backbones = [each for each in model.transforms if each.kind == "embedding"]
    return {
        "format_version": stored.format_version,
        "written_by": stored.written_by,
        "model_sha256": stored.sha256,
        "input": {"kind": model.reader.kind, **model.reader.model_dump(mode="json")},
        **model.targets.model_dump(mode="json"),
        **model.decision.model_dump(),
        "review_unlike": model.review_unlike and isinstance(model.reader, Decoding),
        "backbone": backbones[0].model_dump(include={"source", "revision", "sha256"})
        if backbones
        else None,
        **stored.about.model_dump(),
    }


def fact_lines(facts: dict[str, Any]) -> list[str]:
    source, data, certificate = facts["input"], facts["data"], facts["certificate"]
    takes = f"a table of {source.get('width', 0):,} columns"
    if source["kind"] == "photos":
        colour, size = "colour" if source["colour"] else "gray", "×".join(map(str, source["size"]))
        takes = f"{colour} photos, {'resized to' if source['resize'] else 'of'} {size}"
    labels = listed(f"{count:,} {label}" for label, count in data["training_labels"].items())
    gap = "" if certificate["gap"] is None else f"{certificate['gap']:.1e}. "
    band, origin = facts["review_band"], " synthetic" if data["synthetic"] else ""
    reviewed = [
        band and f"scores within {band:g} of the threshold",
        facts["review_unlike"] and "photos unlike the training photos",
    ]
    rows = {
        "File": f"format version {facts['format_version']}, written by {facts['written_by']}",
        "SHA-256": facts["model_sha256"],
        "Task": facts["task"] + (f": {listed(facts['classes'])}" if facts["classes"] else ""),
        "Good labels": listed(facts["good"]),
        "Input": takes,
        "Backbone": ", ".join(f"{key} {x}" for key, x in (facts["backbone"] or {}).items() if x),
        "Setting": ", ".join(f"{key} {value}" for key, value in facts["setting"].items()),
        "Size": f"{certificate['nonzeros']:,} support vectors or non-zero weights",
        "Duality gap": gap + certificate["covers"],
        "Threshold": len(facts["classes"]) == 2 and f"{facts['threshold']:.6g}",
        "Review": listed(filter(None, reviewed)),
        "Trained on": f"{data['training']:,}{origin} examples" + (f" ({labels})" if labels else ""),
        "From": data["path"],
        "Fingerprint": data["fingerprint"],
        "Cross-validation": facts["cross_validation"]
        and f"{overall_line(facts['cross_validation'])} That is optimistic.",
        "Holdout": facts["holdout"] and overall_line(facts["holdout"]),
    }
    return aligned([row for row in rows.items() if row[1]], left=2)
