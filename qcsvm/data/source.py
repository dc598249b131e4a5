"""The `data` section of a config: where the photos or the table are, and how to read them."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, model_validator

from qcsvm.core.labels import Task
from qcsvm.core.records import Positive, Record
from qcsvm.data.images import Size, require_levels

_ONE_OR_MORE = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Names = Annotated[tuple[str, ...], _ONE_OR_MORE]
Flips = Annotated[tuple[Literal["horizontal", "vertical"], ...], _ONE_OR_MORE]
Column = Literal["path", "label", "group", "part", "view", "split", "mask"]
TypedPath = Annotated[
    Path,
    BeforeValidator(lambda value: value.replace("\\", "/") if isinstance(value, str) else value),
    PlainSerializer(lambda path: path.as_posix(), return_type=str, when_used="json"),
]


def _compiled(pattern: str) -> str:
    try:
        return re.compile(pattern).pattern
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error}") from None


Pattern = Annotated[str, AfterValidator(_compiled)]


class DataSource(Record):
    """Where the labelled photos or table rows are, and how to read them."""

    path: TypedPath
    """The folder of photos, the manifest or the table. The path is relative to the config file."""
    test: TypedPath | None = None
    """A second folder, manifest or table, which is held out of training and used to test."""
    corrections: Annotated[tuple[TypedPath, ...], _ONE_OR_MORE] = ()
    """Sheets of `path,label` that relabel, add or drop photos. The last to name a photo wins."""
    task: Task | None = None
    """What to predict. The default is inspection for photos, and classification for tables."""
    good: Annotated[Names, Field(min_length=1)] | None = None
    """The labels that mean a good part (by default `good`); every other label is a defect."""
    include: str | None = None
    """Use only the photos whose path matches this glob."""
    layout: str | None = None
    """How a folder gives its labels, such as `folders`, `yolo` or `auto`."""
    published_split: bool | None = None
    """Unless this is false, the photos that the data marks for testing are the holdout."""
    columns: dict[Column, str] | None = None
    """The names of a manifest's columns, where they are not the usual ones."""
    size: Size | None = None
    """Resize photos to this width and height in pixels. Without it, all must have one size."""
    pixels_per_mm: Positive | None = None
    """The scale of the photos as they were taken. Sizes are then given in millimetres."""
    colour: bool = False
    """Keep red, green and blue instead of turning photos gray."""
    white_level: float | None = None
    """The value of white in photos deeper than 8 bits: by default 65535, or 1 for floats."""
    black_level: float = 0.0
    """The value of black in photos deeper than 8 bits, such as height maps that lie far from 0."""
    use_alpha: bool = False
    """Take transparent pixels as black, instead of judging the colours that they hide."""
    any_length: bool = False
    """Judge strips that are longer or shorter than the training photos, at the same scale."""
    flips: Flips = ()
    """Also train on photos mirrored in these directions."""
    skip_unreadable: bool = False
    """Leave out photos that cannot be read, instead of stopping."""
    group_pattern: Pattern | None = None
    """A regular expression; paths in which it finds the same text stay in one fold."""
    part_pattern: Pattern | None = None
    """A regular expression; paths in which it finds the same text show one part."""
    view_pattern: Pattern | None = None
    """A regular expression that finds the camera or side in a path."""
    group_near_copies: bool = True
    """Count a photo and its re-saved, resized, mirrored or slightly cropped copies as one part."""
    group_warped_copies: bool = False
    """Count photos of the same surface as one part, even if shifted, zoomed or stretched."""
    group_repeat_shots: bool = False
    """Count repeat shots as one part, found by their texture and by shot numbers in file names."""
    label: str | None = None
    """The name of the label column. A table's default is label, class, target, y or the last."""
    ignore: Names = ()
    """Columns of a CSV table to leave out."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of a CSV table. Set it where numbers such as 1,234 are ambiguous."""

    @model_validator(mode="after")
    def _black_is_below_white(self) -> Self:
        require_levels(self.black_level, self.white_level)
        return self
