"""The `validation`, `locate`, `views` and `resources` sections of a config.

The functions here check any section against its record class, and word the errors for users.
"""

import math
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import ByteSize, Field, ValidationError, field_validator, model_validator

from qcsvm.core.errors import ConfigError
from qcsvm.core.memory import PROGRAM_BYTES
from qcsvm.core.records import NotNegative, Record
from qcsvm.data.images import Size
from qcsvm.data.source import DataSource, TypedPath
from qcsvm.experiment.config.yaml_text import error_at, unknown_name
from qcsvm.results.limits import DecisionRule
from qcsvm.vision.regions import Rectangle

AnyRecord = TypeVar("AnyRecord", bound=Record)

_MAX_INNER_FITS = 10_000


class Validation(Record):
    """How settings are compared, and how the chosen one is tested."""

    folds: Annotated[int, Field(ge=2, le=1000)] = 10
    """The number of stratified folds."""
    repeats: Annotated[int, Field(ge=1, le=100)] = 1
    """How many times the folds are dealt. Settings are compared by their mean over the repeats."""
    nested: bool = False
    """Also estimate the error of the whole choice, on folds that had no say in it."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """The seed of every random draw: the folds, the holdout, and the samples within a fit."""
    holdout: Annotated[float, Field(ge=0, le=0.9)] = 0
    """The share of parts that is set aside for testing, before anything is fitted or chosen."""
    split_file: TypedPath | None = None
    """A file that records which photos are held out, so that they stay so as the data grows."""
    waive: dict[str, Annotated[str, Field(pattern=r"\S")]] = {}  # noqa: RUF012
    """Findings of the audit that you have checked: the ID of each, and why it does no harm."""
    preprocessing: Literal["per_fold", "all_data"] = "per_fold"
    """`per_fold` fits scaling and feature ranking to each fold's training rows. `all_data` also
    uses the rows that are scored, as the paper does, which makes the error look too low."""
    metric: Literal["error", "balanced_error", "auc"] = "error"
    """The measure by which settings are compared. `balanced_error` weighs all classes alike."""
    selection: Literal["best", "one_standard_error"] = "best"
    """Choose the best setting, or the smallest model within one standard error of the best."""
    widen_grid: bool = False
    """Where the best `C`, `sigma` or `lambda` is the first or last one tried, try further ones."""
    unseen_kinds: bool = True
    """With `local_svm`, leave out each kind of defect in turn, to see if a new kind is caught."""
    planted_defects: bool = True
    """With no defects to learn from, draw synthetic ones, to find the smallest that is stopped."""
    commissioning: bool = True
    """Where the limits are placed for a rate, shift, turn, relight and soften a few good photos, to
    find how much of each change still passes."""
    learning_curve: bool = False
    """Also train on fewer parts, to tell whether good or defective ones are worth collecting."""

    @model_validator(mode="after")
    def _can_be_nested(self) -> Self:
        if self.nested and self.folds < 3:
            raise ValueError("nested takes three folds or more, so raise folds")
        inner_fits = self.repeats * math.comb(self.folds, 2)
        if self.nested and inner_fits > _MAX_INNER_FITS:
            raise ValueError(
                f"nested would take {inner_fits:,} inner fits of each setting, and the limit is "
                f"{_MAX_INNER_FITS:,}. Lower folds or repeats"
            )
        return self


class Locate(Record):
    """How to find the part in each photo, so that it can be cut out upright."""

    reference: TypedPath | None = None
    """The good photo on which the regions were drawn; `qcsvm regions` sets it."""
    max_shift: NotNegative | None = None
    """How many pixels a part may lie from its usual place; by default as far as good ones do."""
    max_turn: Annotated[float, Field(ge=0, le=180)] | None = None
    """By how many degrees a part may be turned; by default as far as good ones are."""


class View(Record):
    """The settings for the photos from one camera, or of one side of the part.

    Rectangles are [left, top, width, height], in pixels of the photo after any resizing.
    """

    size: Size | None = None
    """Width and height to resize this view's photos to, in place of data.size."""
    locate: Locate | Literal[False] | None = None
    """This view's own settings for locating the part; false turns locating off for it."""
    regions: dict[Annotated[str, Field(min_length=1)], Rectangle] = {}  # noqa: RUF012
    """Rectangles by name. Each is inspected by itself, and what lies outside them is not."""
    ignore: tuple[Rectangle, ...] = ()
    """Rectangles of the photo that are left out of the inspection."""


class Resources(Record):
    """The share of the machine that a run may use."""

    memory: ByteSize | None = None
    """The memory budget, such as `8 GB`; by default 70% of what the process may use."""

    @field_validator("memory")
    @classmethod
    def _has_a_unit(cls, memory: int | None) -> int | None:
        if memory is not None and memory < PROGRAM_BYTES // 1000:
            raise ValueError("needs a unit, as in 8 GB")
        return memory


SECTIONS: dict[str, type[Record]] = {
    "data": DataSource,
    "validation": Validation,
    "decision": DecisionRule,
    "resources": Resources,
}


def as_mapping(values: Any, name: str, kind: type[Record]) -> dict[str, Any]:
    """Return the keys and values of the section `name`, refusing any key that `kind` lacks."""
    keys = list(kind.defaults())
    if not isinstance(values, dict | None):
        example = f" as in {name}: {{{keys[0]}: …}}" if keys else " but it has none"
        raise error_at(name, f"{name} takes keys with values,{example}.")
    for key in values or {}:
        if key == "gamma" and "sigma" in keys:
            raise error_at(key, f"{name} takes sigma, not gamma: sigma = 1/√(2·gamma).")
        if key not in keys:
            raise (
                unknown_name(key, f"a key of {name}", keys)
                if keys
                else error_at(key, f"{name} takes no keys, but has '{key}'.")
            )
    return values or {}


def validated(kind: type[AnyRecord], values: dict[str, Any], name: str) -> AnyRecord:
    """Build a record from the values of the section `name`, or raise a `ConfigError` for users."""
    try:
        return kind.model_validate({str(key): _untagged(value) for key, value in values.items()})
    except ValidationError as error:
        raise _worded(error, values, name) from None


def _untagged(value: Any) -> Any:
    """Return parsed YAML with plain strings in place of those that carry their line numbers."""
    if isinstance(value, dict):
        return {str(key): _untagged(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_untagged(item) for item in value]
    return str(value) if isinstance(value, str) else value


def _worded(error: ValidationError, values: dict[str, Any], name: str) -> ConfigError:
    """Turn pydantic's first complaint into an error that gives the line, the key and the value."""
    problems = error.errors()
    field = problems[0]["loc"][:1]
    causes = dict.fromkeys(
        problem["msg"].removeprefix("Value error, ").removeprefix("Input ").split(", unable to")[0]
        for problem in problems
        if problem["loc"][:1] == field
    )
    cause = " or ".join(causes).replace("or should be", "or").replace("tuple", "list")
    if not field:
        return error_at(name, f"{name}: {cause}.")
    key = next((key for key in values if key == field[0]), None)
    if key is None:
        return error_at(name, f"{name}.{field[0]} is missing.")
    value = values[key]
    hint = ""
    if isinstance(value, str) and "," in value:
        hint = " Write decimals with a point, and several values in brackets: [0.5, 1]."
    elif isinstance(value, str) and "%" in value:
        hint = " Write a share of 1, such as 0.01 for 1%."
    elif isinstance(value, str) and "list" in cause:
        hint = " Write a list in brackets, as in [200, 50]."
    shown = "empty" if value is None else repr(_untagged(value))[:80]
    return error_at(key, f"{name}.{key} is {shown}, but {cause[0].lower()}{cause[1:]}.{hint}")
