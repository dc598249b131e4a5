"""A finished run, read back from its folder."""

import json
import math
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from qcsvm.core.defect_map import DefectMap
from qcsvm.core.errors import ConfigError, QcsvmError
from qcsvm.core.files import as_typed, read_text
from qcsvm.core.labels import GOOD
from qcsvm.core.verdicts import ReasonCode, Verdict
from qcsvm.data.catalogue import Naming, PhotoRecord
from qcsvm.data.dataset import data_folder
from qcsvm.data.images import Decoding
from qcsvm.data.layouts import read_catalogue
from qcsvm.data.sheets import find_header
from qcsvm.data.source import DataSource
from qcsvm.model.decision import Decision
from qcsvm.model.file import read_model
from qcsvm.results.audit.findings import Finding, distrust_of
from qcsvm.results.folder import path_from
from qcsvm.results.holdout_uses import Consultations, HoldoutUses
from qcsvm.results.map_file import read_maps
from qcsvm.results.readiness import Readiness, readiness_of
from qcsvm.results.saved_verdicts import Example, Verdicts, require_inspection

_NEEDED = {"path", "label", "score", "verdict"}

_CODES: dict[str, ReasonCode] = {
    Verdict.DEFECTIVE: ReasonCode.HIGH_SCORE,
    Verdict.ERROR: ReasonCode.NO_SCORE,
}


class SavedRun:
    def __init__(self, path: Path, command: str) -> None:
        if not (path / "summary.json").is_file():
            raise ConfigError(
                f"{path} is not a finished run: it has no summary.json. Name the folder that "
                "`qcsvm run` wrote."
            )
        self.path, self.model_path = path, path / "model.qcsvm"
        self.stored = read_model(self.model_path, to_predict=False)
        require_inspection(self.stored, path, command)
        with self._reading("summary.json") as file:
            self.summary: dict[str, Any] = json.loads(file.read_bytes())
            self.is_version_1 = self.summary["format_version"] == 1
            self.data_path = path_from(path, self.summary["data"]["path"])
            self.findings = [_finding(each) for each in self.summary["audit"]]
            if self.summary["model_sha256"] != self.stored.sha256:
                raise QcsvmError(
                    f"{self.model_path} is not the model that this run wrote. Put that one back, "
                    "or run again."
                )

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        try:
            yield self.path / name
        except (OSError, ValueError, KeyError, TypeError, AttributeError, yaml.YAMLError) as error:
            cause = getattr(error, "strerror", None) or " ".join(str(error).split())[:200]
            raise QcsvmError(
                f"{self.path / name} is not as the run wrote it: {cause}.\n"
                "Restore it, or run again. To change a label, use data.corrections."
            ) from error

    @property
    def is_of_photos(self) -> bool:
        return isinstance(self.stored.model.reader_of(), Decoding)

    @cached_property
    def out_of_fold(self) -> Verdicts:
        return self._verdicts("predictions.csv", "cross_validation")

    @cached_property
    def holdout(self) -> Verdicts | None:
        return self._verdicts("holdout.csv", "holdout") if self.summary.get("holdout") else None

    @cached_property
    def _config(self) -> dict[str, Any]:
        with self._reading("config.yaml") as file:
            tree = yaml.safe_load(read_text(file))
            return {"data": dict(tree["data"]), "split_file": tree["validation"].get("split_file")}

    @cached_property
    def looks(self) -> HoldoutUses:
        stored = self._config["split_file"]
        split_file = path_from(self.path, stored) if stored else None
        keys = [example.sha256 or example.name for example in self.holdout or ()]
        return HoldoutUses(self.path, self.stored.sha256, split_file, keys)

    def look_with(self, rule: Decision) -> Consultations:
        if rule.has_limits_of(self.stored.model.decision):
            return self.looks.count()
        return self.looks.record("threshold", self.stored.sha256, rule.pass_below, rule.fail_from)

    @property
    def cautions(self) -> list[str]:
        caution = (
            f"{self.path} is of format version 1, which recorded neither copies of one part nor "
            "all of the guard's answers. A new run, or `evaluate`, counts both."
        )
        return [caution] if self.is_version_1 and self.is_of_photos else []

    def maps(self, hashes: Collection[str]) -> dict[str, DefectMap]:
        return read_maps(path, hashes) if (path := self.path / "maps.npz").is_file() else {}

    def _verdicts(self, name: str, figures: str) -> Verdicts:
        with self._reading(name) as file:
            found = find_header(file, read_text(file), lambda cells: set(cells) >= _NEEDED)
            if found is None:
                raise ValueError("its header is missing")
            sheet, header = found
            rows = (zip(header[1], map(as_typed, x), strict=False) for _, x in sheet.below(header))
            folder = data_folder(self.data_path)
            examples = [_example(dict(row), folder) for row in rows]
            if self.is_version_1:
                examples = self._with_groups(list(map(_with_known_objections, examples)))
            verdicts, expected = Verdicts(self.stored.model, examples), self.summary[figures]
            if not examples or verdicts.figures.confusion != expected["confusion"]:
                raise ValueError("its labels and verdicts are not those of summary.json")
        return verdicts

    def _with_groups(self, examples: list[Example]) -> list[Example]:
        """Format version 1 stored no parts, but its config, and its data if still there, tell."""
        with self._reading("config.yaml"):
            source = DataSource(**self._config["data"])
        listed: dict[str, PhotoRecord] = {}
        for path in filter(None, [source.path, source.test]) if self.is_of_photos else ():
            with suppress(QcsvmError, OSError):
                catalogue = read_catalogue(source.model_copy(update={"path": path}), False)
                listed |= {photo.path: photo for photo in catalogue.photos} if catalogue else {}

        def part_of(path: str) -> str:
            name = path.replace(os.sep, "/").removeprefix(f"{source.path.as_posix()}/")
            photo = Naming.of(source).named(listed.get(path) or PhotoRecord(path, name, ""))
            return photo.part or photo.group or photo.pattern_group or path

        return [replace(example, part=part_of(example.path)) for example in examples]


def _finding(fields: dict[str, Any]) -> Finding:
    """Format version 1 had no severities."""
    usual: dict[str, Any] = {"severity": "distrust" if fields["check"] == "shortcut" else "warning"}
    return Finding(**usual | fields)


def _example(row: dict[str, str], folder: Path) -> Example:
    def number(column: str) -> float:
        return float(row.get(column) or math.nan)

    name = row["path"]
    path = name if os.path.isabs(name) else os.path.normpath(folder / name)
    part = row.get("part") or name
    # A table's row that is a part by itself is known by its path, like a photo in format 1.
    is_unnamed = part == name and not row.get("image_sha256")
    return Example(
        path=path,
        name=name,
        label=row["label"],
        score=number("score"),
        verdict=row["verdict"],
        reason=row.get("reason", ""),
        part=path if is_unnamed else part,
        view=row.get("view", ""),
        sha256=row.get("image_sha256", ""),
        reason_code=_reason_code(row),
        unusable_if_passing=number("unusable_if_passing"),
        unusable_if_failing=number("unusable_if_failing"),
        trained_score=number("trained_score"),
    )


def _reason_code(row: dict[str, str]) -> ReasonCode:
    """Format versions 1 and 2 stored none, and version 1 not even which photos were unusable."""
    if "reason_code" in row:
        return ReasonCode(row["reason_code"])
    if row["verdict"] != Verdict.REVIEW:
        return _CODES.get(row["verdict"], ReasonCode.NONE)
    is_unlike = row.get("reason", "").startswith("unlike")
    is_unusable = row["unusable"].casefold() == "true" if "unusable" in row else is_unlike
    return ReasonCode.UNLIKE_TRAINING if is_unusable else ReasonCode.UNCERTAIN


def _with_known_objections(example: Example) -> Example:
    """Where the guard's answer is not known, take the one that is worse for the escape rate."""
    if not example.is_unusable:
        return example
    if_passing = example.score if f"the {GOOD} training" in example.reason else math.nan
    return replace(example, unusable_if_passing=if_passing, unusable_if_failing=example.score)


@dataclass(frozen=True)
class ThresholdChange:
    """A run's examples under one decision rule."""

    decision: Decision
    out_of_fold: Verdicts
    holdout: Verdicts | None
    readiness: Readiness | None

    @classmethod
    def of(cls, run: SavedRun, decision: Decision) -> "ThresholdChange":
        folded, held = run.out_of_fold, run.holdout
        if decision != run.stored.model.decision:
            folded, held = folded.under(decision), held and held.under(decision)
        rates = decision.max_escape_rate, decision.max_false_reject_rate
        distrust = distrust_of(run.findings)
        readiness = readiness_of((held or folded).figures, held is not None, *rates, distrust)
        return cls(decision, folded, held, readiness)
