"""The config that `init` writes."""

import os
from collections import Counter
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from qcsvm.base.errors import QcsvmError, listed
from qcsvm.base.files import read_text
from qcsvm.base.memory import default_budget
from qcsvm.data.catalogue import PhotoRecord
from qcsvm.data.images import Decoding, PhotoError, resized, size_with_area
from qcsvm.data.labels import Targets, Task, distinct, one_spelling
from qcsvm.data.layouts import recognise, skipped_lines
from qcsvm.data.layouts.words import good_labels
from qcsvm.data.numbers import looks_numeric
from qcsvm.data.source import DataSource
from qcsvm.data.tables import descriptive_columns, plain_label, read_table, require_labels
from qcsvm.proposal.survey import spread

_PHOTO_AREA = 320 * 320
_PIXEL_AREA = 100 * 100
_LEAST_SIDE_FOR_PATCHES = 16
_MOST_PHOTOS_TO_EMBED = 10_000
_MOST_ROWS_FOR_KERNELS = 20_000
_MOST_NUMBERED_CLASSES = 20
_HOLDOUT = 0.2


def proposed_config(
    data: Path, folder: Path, good: tuple[str, ...], include: str | None, layout: str | None
) -> tuple[str, str]:
    """The text of a config that is to lie in `folder`, and a line on what was found."""
    source = DataSource(path=data, good=good or None, include=include, layout=layout)
    listing: str | list[PhotoRecord]
    notes = []
    if recognised := recognise(source):
        source, catalogue = recognised
        listing, good = list(catalogue.photos), source.good or ()
        notes = [*catalogue.notes, *skipped_lines(catalogue.skipped)]
    else:
        listing = read_text(data)
    if isinstance(listing, str):
        template, (labels_found, values) = "table.yaml", _table_values(data, listing, good)
    else:
        labels_found = one_spelling([entry.label for entry in listing])
        values = _photo_values(listing) | {"good": good}
        template = "photos.yaml"
    targets = Targets.of(values["task"], labels_found, values["good"])
    counts = Counter(labels_found)
    found = f"Found {len(labels_found):,} {'rows' if isinstance(listing, str) else 'photos'}"
    sizes = [len(labels_found)]
    if targets.classes:
        found += f": {listed(f'{counts[label]:,} {label!r}' for label in distinct(counts))}"
        sizes = np.bincount(targets.class_numbers(labels_found)).tolist()
    holdout = _HOLDOUT if min(sizes) >= 5 else 0
    environment = Environment(
        loader=PackageLoader("qcsvm.proposal"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["yaml"] = _inline
    text = environment.get_template(template).render(
        values,
        found=found,
        path=_relative(data, folder),
        include=include,
        layout=source.layout,
        holdout=holdout,
        folds=int(np.clip(min(sizes) * (1 - holdout), 2, 10)),
        is_lopsided=max(sizes) > 3 * min(sizes),
    )
    found = f"{found}." + (f" Good: {listed(values['good'])}." if values["good"] else "")
    return text, "\n".join([found, *notes])


def _inline(value: Any) -> str:
    text = yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=10**6)
    return text.strip()[1:-1]


def _relative(data: Path, folder: Path) -> str:
    data, folder = data.resolve(), folder.resolve()
    is_near = any(data.is_relative_to(above) for above in [folder, *folder.parents[:-1]][:2])
    return Path(os.path.relpath(data, folder) if is_near else data).as_posix()


def _photo_values(entries: list[PhotoRecord]) -> dict[str, Any]:
    sizes, tints, problem = [], [], ""
    for entry in spread(entries, 60):
        try:
            photo = Decoding(colour=True).read(Path(entry.path))
            sizes.append(photo.source_size)
            small = resized(photo.pixels, (16, 16)).astype(float)
            tints.append(np.ptp(small, axis=2).mean())
        except PhotoError as error:
            problem = f"{entry.path} {error}"
    if not sizes:
        raise QcsvmError(f"No photo can be read: {problem}.")
    is_colour = bool(np.median(tints) > 3)
    # The photos, and a pipeline's copies of them, must leave the memory to the search.
    room = default_budget() // (8 * len(entries) * (3 if is_colour else 1))
    width, height = sorted(sizes, key=lambda size: size[0] / size[1])[len(sizes) // 2]
    size = size_with_area(width, height, min(_PHOTO_AREA, room))
    small_size = size_with_area(*size, _PIXEL_AREA)
    is_installed = bool(find_spec("torch") and find_spec("transformers"))
    return {
        "task": "inspection",
        "size": list(size),
        "small": None if small_size == size else small_size,
        "half": [side // 2 for side in size] * (min(size) >= 3 * _LEAST_SIDE_FOR_PATCHES),
        "is_colour": is_colour,
        "suits_patches": min(size) >= _LEAST_SIDE_FOR_PATCHES,
        "is_installed": is_installed,
        "embeds": is_installed and len(entries) <= _MOST_PHOTOS_TO_EMBED,
        "is_large": len(entries) > _MOST_ROWS_FOR_KERNELS,
    }


def _table_values(path: Path, text: str, good: tuple[str, ...]) -> tuple[list[str], dict[str, Any]]:
    ignore = descriptive_columns(path, text)
    table = read_table(path, text, ignore=ignore)
    require_labels(path, table)
    labels = one_spelling(table.labels)
    kinds = set(labels)
    good = tuple(map(plain_label, good)) or good_labels(kinds)
    task: Task = "inspection" if good else "classification"
    if not good and len(kinds) > _MOST_NUMBERED_CLASSES and all(map(looks_numeric, kinds)):
        task = "regression"
    is_large = len(labels) > _MOST_ROWS_FOR_KERNELS
    values = {"task": task, "good": good, "label": table.columns.label, "ignore": ignore}
    return labels, values | {"is_large": is_large}
