"""A whole config: read, checked, and written back with its defaults."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from qcsvm.base.errors import ConfigError, QcsvmError, listed
from qcsvm.base.files import read_text
from qcsvm.base.limits import MAX_CONFIG_BYTES
from qcsvm.base.memory import default_budget
from qcsvm.config.axes import GridItem, read_entries, require_few
from qcsvm.config.overrides import apply_override
from qcsvm.config.sections import (
    SECTIONS,
    DecisionRule,
    Resources,
    Validation,
    as_mapping,
    validated,
)
from qcsvm.config.yaml_text import error_at, parse_yaml, unknown_name
from qcsvm.data.dataset import Dataset
from qcsvm.data.source import DataSource
from qcsvm.features import STEPS
from qcsvm.features.base import Step
from qcsvm.features.pipeline import Pipeline
from qcsvm.learners import LEARNERS
from qcsvm.learners.base import Learner

_ORDER = ("data", "features", "learners", "validation", "decision", "resources")


@dataclass(frozen=True)
class Config:
    data: DataSource
    # A list for each pipeline; None until the data says which default applies.
    features: list[list[GridItem[Step]]] | None
    learners: list[GridItem[Learner]]
    validation: Validation
    decision: DecisionRule
    resources: Resources

    def __post_init__(self) -> None:
        sizes = [math.prod(len(entry.choices) for entry in each) for each in self.features or [[]]]
        require_few(sum(sizes) * len(self.all_learners()))
        self.pipelines()
        if self.data.test and self.validation.holdout:
            raise ConfigError("data.test is the holdout. Remove it, or validation.holdout.")

    @property
    def memory(self) -> int:
        return int(self.resources.memory or default_budget())

    def pipelines(self) -> list[Pipeline]:
        choices = ([entry.choices for entry in entries] for entries in self.features or [])
        return list(dict.fromkeys(Pipeline(steps) for axes in choices for steps in product(*axes)))

    def all_learners(self) -> list[Learner]:
        return [learner for entry in self.learners for learner in entry.choices]

    def fitted_to(self, dataset: Dataset) -> "Config":
        """With the defaults that depend on the data, once the rest is known to suit it."""
        targets = dataset.targets
        for learner in self.all_learners():
            if targets.task not in learner.tasks:
                suited = [name for name, kind in LEARNERS.items() if targets.task in kind.tasks]
                raise ConfigError(
                    f"The learner {learner.name} cannot do {targets.task}. Change data.task, or "
                    f"choose among {listed(suited)}."
                )
        if self.decision.max_escape_rate and targets.task != "inspection":
            raise ConfigError(
                f"decision.max_escape_rate needs good and defective parts, but the task is "
                f"{targets.task}. Set data.good, and data.task to inspection."
            )
        paper = ["norm_scale", "fisher"] if targets.classes else ["norm_scale"]
        usual = [read_entries(paper if dataset.rows.picture else [], "features", STEPS, Path())]
        data = {"task": targets.task, "good": self.data.good or targets.good or None}
        return replace(
            self, data=self.data.model_copy(update=data), features=self.features or usual
        )

    def as_yaml(self) -> str:
        tree: dict[str, Any] = {
            name: getattr(self, name).model_dump(mode="json") for name in SECTIONS
        }
        pipelines = [[entry.filled() for entry in entries] for entries in self.features or [[]]]
        tree["features"] = pipelines if len(pipelines) > 1 else pipelines[0]
        tree["learners"] = [entry.filled() for entry in self.learners]
        ordered = {name: tree[name] for name in _ORDER}
        return yaml.safe_dump(ordered, sort_keys=False, allow_unicode=True, default_flow_style=None)


def read_config(path: Path, overrides: Sequence[str] = ()) -> Config:
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise ConfigError(
                f"{path} is above the limit of {MAX_CONFIG_BYTES:,} bytes for a config."
            )
        text = read_text(path)
    except OSError as error:
        raise ConfigError(f"Cannot read the config {path}: {error.strerror}.") from None
    except QcsvmError as error:
        raise ConfigError(str(error)) from None
    return parse_config(text, str(path), path.parent, overrides)


def parse_config(text: str, source: str, folder: Path, overrides: Sequence[str] = ()) -> Config:
    tree = parse_yaml(text, source)
    if not isinstance(tree, dict):
        raise ConfigError(f"{source} is not a config. `qcsvm init DATA` writes one.")
    if tree.get("learners") is None:
        tree["learners"] = ["svm"]
    for assignment in overrides:
        apply_override(tree, assignment)
    for key in tree:
        if key not in _ORDER:
            raise unknown_name(key, "a section of a config", _ORDER)
    # The keys as they were typed, which know their lines.
    names = {name: name for name in _ORDER} | {key: key for key in tree}
    sections: dict[str, Any] = {
        name: validated(kind, as_mapping(tree.get(name), names[name], kind), names[name])
        for name, kind in SECTIONS.items()
    }
    sections["data"] = _located(sections["data"], folder)
    learners = read_entries(tree["learners"], names["learners"], LEARNERS, folder)
    if not learners:
        raise error_at(names["learners"], "learners is empty. List at least one, such as svm.")
    features = tree.get("features")
    if features is not None:
        several = isinstance(features, list) and {type(item) for item in features} == {list}
        pipelines, features = features if several else [features], []
        for items in pipelines:
            features.append(read_entries(items, names["features"], STEPS, folder))
            require_few(sum(len(entry.choices) for each in features for entry in each))
    return Config(features=features, learners=learners, **sections)


def _located(data: DataSource, folder: Path) -> DataSource:
    paths = {"path": data.path, "test": data.test}
    if any("\0" in str(path) for path in paths.values()):
        raise ConfigError("data.path or data.test holds a character that no path can.")
    located = {
        key: Path(os.path.realpath(folder / os.path.expanduser(path)))
        for key, path in paths.items()
        if path
    }
    return data.model_copy(update=located)
