"""The model file. docs/formats.md describes it."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from pydantic import model_validator

from qcsvm.core.errors import QcsvmError
from qcsvm.core.packing import Package, pack
from qcsvm.core.records import Record
from qcsvm.core.steps import SharedSteps
from qcsvm.model.model import Model
from qcsvm.version import __version__

FORMAT_VERSION = 3


class About(Record):
    """What a model was trained on, and how it did. Prediction reads none of it."""

    setting: dict[str, Any]
    data: dict[str, Any]
    certificate: dict[str, Any]
    cross_validation: dict[str, Any] | None = None
    holdout: dict[str, Any] | None = None
    readiness: dict[str, Any] | None = None
    # With several branches: the view, region, setting, certificate and frame of each.
    branches: Sequence[dict[str, Any]] = ()
    # Why the run is not to be trusted. It travels with the model, to whatever tests it later.
    distrust: Sequence[str] = ()

    @model_validator(mode="before")
    @classmethod
    def _distrust_of_older_formats(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Those gave it only as their first reasons, before any on escapes."""
        readiness = fields.get("readiness") or {}
        if "distrust" in fields or readiness.get("status") != "not_to_be_trusted":
            return fields
        first = takewhile(lambda reason: not reason.startswith("Escapes"), readiness["reasons"])
        return fields | {"distrust": list(first)}


@dataclass(frozen=True)
class ModelFile:
    model: Model
    about: About
    written_by: str
    format_version: int
    sha256: str


def model_bytes(model: Model, about: About) -> bytes:
    header = {"format_version": FORMAT_VERSION, "written_by": f"qcsvm {__version__}"}
    return pack(model, header | {"about": about.model_dump(mode="json")})


@contextmanager
def refusing_damage(name: object) -> Iterator[None]:
    try:
        yield
    except QcsvmError:
        raise
    # Damage surfaces in zipfile, zlib, json, numpy or pydantic, each with types of its own.
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise QcsvmError(
            f"{name} is damaged, or is not a qcsvm model: {cause}\n"
            "Copy it again from its run folder."
        ) from error


def parse_model(file: BinaryIO, name: object) -> ModelFile:
    with refusing_damage(name):
        package = Package(file)
        version, written_by = package.header["format_version"], str(package.header["written_by"])
        if version > FORMAT_VERSION:
            raise QcsvmError(
                f"{name} has format version {version}, from a newer release ({written_by}); this "
                f"is qcsvm {__version__}, which reads up to {FORMAT_VERSION}. Upgrade qcsvm."
            )
        model = package.record()
        if version < 1 or not isinstance(model, Model):
            raise ValueError("it holds no model")
        file.seek(0)
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        return ModelFile(model, About(**package.header["about"]), written_by, version, sha256)


def read_model(path: Path, to_predict: bool = True) -> ModelFile:
    try:
        with path.open("rb") as file:
            stored = parse_model(file, path)
    except OSError as error:
        raise QcsvmError(f"Cannot read the model {path}: {error.strerror or error}.") from error
    if to_predict:
        # A trial shows that the parts fit one another, before any real photo depends on it.
        with refusing_damage(path):
            blanks = {x.view: SharedSteps(x.blank()) for x in stored.model.branches}
            for branch in stored.model.branches:
                outputs = branch.judge(blanks[branch.view], -np.inf).outputs
                if outputs.shape[1] != stored.model.targets.width:
                    raise ValueError("its outputs do not match its classes")
                branch.guard_result(blanks[branch.view])
    return stored
