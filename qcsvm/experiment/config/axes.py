"""Reading the `features` and `learners` of a config, where each list of values is a grid axis."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Generic, TypeVar

from qcsvm.core.errors import ConfigError
from qcsvm.core.progress import log
from qcsvm.core.records import Choice
from qcsvm.core.size_limits import MAX_SETTINGS
from qcsvm.experiment.config.sections import as_mapping, validated
from qcsvm.experiment.config.yaml_text import error_at, unknown_name

AnyChoice = TypeVar("AnyChoice", bound=Choice)


@dataclass(frozen=True)
class GridItem(Generic[AnyChoice]):
    """One learner or feature step of a config, with a choice for each combination of its values."""

    choices: tuple[AnyChoice, ...]

    def filled(self) -> dict[str, Any]:
        """Return the item as it is written in a config, with every default filled in."""
        dumps = [choice.model_dump(mode="json", by_alias=True) for choice in self.choices]
        keys = self.choices[0].parameters() | dumps[0]
        axes = {key: list(dict.fromkeys(dump[key] for dump in dumps)) for key in keys}
        return {self.choices[0].name: {k: v if len(v) > 1 else v[0] for k, v in axes.items()}}


def require_few(count: int) -> None:
    """Refuse a grid that has more than `MAX_SETTINGS` settings."""
    if count > MAX_SETTINGS:
        raise ConfigError(
            f"The grid has at least {count:,} settings, above the limit of {MAX_SETTINGS:,}. "
            "Shorten its lists."
        )


def read_entries(
    items: Any, section: str, kinds: Mapping[str, type[AnyChoice]], folder: Path
) -> list[GridItem[AnyChoice]]:
    """Read a config's list of learners or of feature steps.

    `kinds` maps each allowed name to its class, and relative paths start from `folder`.
    """
    if not isinstance(items, list):
        raise error_at(section, f"{section} must be a list: begin each item's line with '- '.")
    entries: list[GridItem[AnyChoice]] = []
    for item in items:
        entries.append(_entry(item, section, kinds, folder))
        require_few(sum(len(entry.choices) for entry in entries))
    return entries


def _entry(
    item: Any, section: str, kinds: Mapping[str, type[AnyChoice]], folder: Path
) -> GridItem[AnyChoice]:
    """Read one item, such as `svm: {C: [1, 10]}`, and multiply its lists of values out."""
    item = {item: None} if isinstance(item, str) else item
    if not isinstance(item, dict) or not item:
        raise error_at(section, f"each item of {section} is a name, or a name with its keys.")
    name, *others = item
    if name not in kinds:
        raise unknown_name(name, f"one of the {section}", kinds)
    if others:
        raise error_at(
            others[0],
            f"'{others[0]}' stands beside '{name}' in one item of {section}. Indent it further "
            f"if it is a key of {name}, or begin its line with '- '.",
        )
    kind = kinds[name]
    given = as_mapping(item[name], name, kind)
    values = given | {key: axis for key, axis in kind.default_axes.items() if key not in given}
    # The keys are put in a fixed order, so that a grid gives the same table however it was typed.
    values = dict(sorted(values.items(), key=lambda pair: -list(kind.defaults()).index(pair[0])))
    axes: list[Sequence[Any]] = [x if isinstance(x, list) else [x] for x in values.values()]
    for key, axis in zip(values, axes, strict=True):
        if not axis:
            raise error_at(key, f"{name}.{key} is an empty list. Give it a value.")
    require_few(math.prod(map(len, axes)))
    cells = (dict(zip(values, cell, strict=True)) for cell in product(*axes))
    choices = tuple(validated(kind, cell, name).located(folder) for cell in cells)
    for key in given.keys() - {key for choice in choices for key in choice.parameters()}:
        if choices[-1].model_dump(by_alias=True)[key] != kind.defaults()[key]:
            log.warning("%s", error_at(key, f"{name}.{key} has no effect with these settings."))
    return GridItem(choices)
