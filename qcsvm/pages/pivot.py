"""Tables of a hyperparameter search, laid out like the paper's Table 4.1.

The kernel width sigma runs across the columns, and all other parameters down the rows.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from qcsvm.results.grid import CrossValidationResult

_COLUMN_PARAMETER = "sigma"


@dataclass(frozen=True)
class Pivot:
    """A table of the cross-validation results of one learner on one feature pipeline."""

    title: str
    row_keys: list[str]
    columns: list[str]  # Without a sigma, there is one column with an empty name.
    rows: list[tuple[list[str], list[CrossValidationResult | None]]]


def _format_value(value: Any) -> str:
    """Return a parameter's value as text for a table, which is empty for None."""
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def _varying(all_values: Sequence[dict[str, Any]]) -> list[str]:
    """Return the keys whose value is not the same in all the dictionaries."""
    keys = dict.fromkeys(key for values in all_values for key in values)
    return [key for key in keys if len({values.get(key) for values in all_values}) > 1]


def pipeline_titles(cells: Sequence[CrossValidationResult]) -> dict[int, str]:
    """Return a title for each feature pipeline, by its number.

    A title names the steps, and the parameters that differ among pipelines of the same steps.
    """
    pipelines = {cell.setting.features: cell.setting.pipeline for cell in cells}
    titles = {}
    for number, pipeline in pipelines.items():
        alike = [other.parameters() for other in pipelines.values() if other.name == pipeline.name]
        values = ", ".join(
            f"{key} {_format_value(pipeline.parameters().get(key))}" for key in _varying(alike)
        )
        titles[number] = f"{pipeline.name} ({values})" if values else pipeline.name
    return titles


def setting_words(cell: CrossValidationResult, cells: Sequence[CrossValidationResult]) -> str:
    """Describe one setting of a search: its learner, notable parameters and features.

    `cells` holds the results of all settings, which decide what is needed to tell them apart.
    """
    learner = cell.setting.learner
    defaults = learner.defaults() | {"loss": None}
    changed = {key: value for key, value in learner.parameters().items() if value != defaults[key]}
    values = ", ".join(f"{key} {_format_value(value)}" for key, value in changed.items())
    name = f"{learner.name} ({values})" if values else learner.name
    steps = cell.setting.pipeline.steps
    return f"{name} on {pipeline_titles(cells)[cell.setting.features]}" if steps else name


def pivots(cells: Sequence[CrossValidationResult]) -> list[Pivot]:
    """Arrange cross-validation results in one table for each learner and feature pipeline."""
    groups = defaultdict(list)
    for cell in cells:
        groups[cell.setting.features, cell.setting.learner.name].append(cell)
    titles = pipeline_titles(cells)
    return [
        _pivot(f"{name} on {titles[features]}".removesuffix(" on none"), members)
        for (features, name), members in groups.items()
    ]


def _pivot(title: str, cells: Sequence[CrossValidationResult]) -> Pivot:
    """Arrange one learner's results with a column for each sigma, and other parameters in rows."""
    all_values = [cell.setting.learner.parameters() for cell in cells]
    varying = _varying(all_values)
    always = [
        key for key in ("loss", "C", "lambda", "k") if any(key in values for values in all_values)
    ]
    keys = [
        key for key in dict.fromkeys([*always[:1], *varying, *always]) if key != _COLUMN_PARAMETER
    ]
    keys.sort(key=lambda key: key in ("C", "lambda", "k"))
    across = sorted({values.get(_COLUMN_PARAMETER, 0) for values in all_values})
    rows: dict[tuple[str, ...], list[CrossValidationResult | None]] = defaultdict(
        lambda: [None] * len(across)
    )
    for cell, values in zip(cells, all_values, strict=True):
        heads = tuple(_format_value(values.get(key)) for key in keys)
        rows[heads][across.index(values.get(_COLUMN_PARAMETER, 0))] = cell
    # Rows that differ only in their last key stand together, whichever axis the config had first.
    first_seen = {heads[:-1]: None for heads in rows}
    order = sorted(rows, key=lambda heads: list(first_seen).index(heads[:-1]))
    columns = [f"{_COLUMN_PARAMETER} {_format_value(value)}" if value else "" for value in across]
    return Pivot(title, keys, columns, [(list(heads), rows[heads]) for heads in order])
