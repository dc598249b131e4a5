"""Steps in order: those without labels run once, the rest in every fold."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from qcsvm.base.arrays import Array, Matrix, slices
from qcsvm.base.errors import ConfigError, QcsvmError
from qcsvm.base.memory import gigabytes
from qcsvm.base.packing import pack
from qcsvm.base.progress import Progress
from qcsvm.base.records import fingerprint
from qcsvm.base.threads import ordered_map
from qcsvm.data.rows import Rows
from qcsvm.features.base import PhotoTransform, Stage, Step, Transform, stacked
from qcsvm.features.cache import FeatureCache

_NO_LABELS = np.empty((0, 0))
_PHOTOS_A_TASK = 4


@dataclass(frozen=True)
class Pipeline:
    steps: tuple[Step, ...]

    def __post_init__(self) -> None:
        for earlier, later in pairwise(self.steps):
            if earlier.stage == later.stage == Stage.DESCRIPTOR:
                raise ConfigError(
                    f"features: {earlier.name} and {later.name} cannot follow one another. "
                    "To compare them, make features a list of two lists."
                )
            if later.stage < earlier.stage:
                raise ConfigError(
                    f"features: {later.name} works on photos, so put it before {earlier.name}."
                )

    @property
    def name(self) -> str:
        return " + ".join(step.name for step in self.steps) or "none"

    def parameters(self) -> dict[str, Any]:
        """By keys such as `fisher.threshold`; a step that is repeated gets a number."""
        values: dict[str, Any] = {}
        for place, step in enumerate(self.steps):
            earlier = sum(other.name == step.name for other in self.steps[:place])
            name = f"{step.name}{earlier + 1 if earlier else ''}"
            values |= {f"{name}.{key}": value for key, value in step.parameters().items()}
        return values

    @property
    def column_steps(self) -> tuple[Step, ...]:
        return tuple(step for step in self.steps if step.stage == Stage.COLUMN)

    @property
    def photo_steps(self) -> tuple[Step, ...]:
        return tuple(step for step in self.steps if step.stage != Stage.COLUMN)


def run_photo_steps(
    steps: Sequence[Step], rows: Rows, jobs: int, memory: int
) -> tuple[tuple[Transform, ...], Rows]:
    """Fit and apply steps that use no labels, within `memory` more bytes."""
    transforms: list[Transform] = []
    for step in steps:
        if rows.picture is None:
            raise ConfigError(f"The {step.name} step needs photos, but the data is a table.")
        held = rows.nbytes if transforms else 0
        transform, rows = _run_photo_step(step, rows, jobs, memory - held)
        transforms.append(transform)
    return tuple(transforms), rows


def _run_photo_step(step: Step, rows: Rows, jobs: int, memory: int) -> tuple[Transform, Rows]:
    if step.is_costly_to_fit:
        content = fingerprint(rows.values, rows.index, rows.picture)
        transform = FeatureCache(step).record(content, lambda: step.fit(rows, _NO_LABELS))
    else:
        transform = step.fit(rows, _NO_LABELS)
    assert isinstance(transform, PhotoTransform)
    work = transform.of_picture
    if step.stage == Stage.DESCRIPTOR:
        cache = FeatureCache(np.frombuffer(pack(transform, {}), np.uint8))
        cache.evict_others()
        work = partial(cache.features, compute=transform.of_picture)
    needed = len(rows) * work(rows.take(slice(1)).pictures()[0]).nbytes
    if needed > memory:
        raise QcsvmError(
            f"The {step.name} step needs about {gigabytes(needed)}, but {gigabytes(memory)} of "
            "the memory budget is left.\nSet a smaller data.size, or raise resources.memory."
        )

    with Progress(step.name.capitalize(), len(rows), "photo") as progress:

        def batch(part: slice) -> list[Array]:
            return [work(picture) for picture in rows.take(part).pictures()]

        batches = ordered_map(batch, slices(len(rows), _PHOTOS_A_TASK), jobs)
        return transform, stacked(progress.over(one for some in batches for one in some), len(rows))


def fit_columns(steps: Sequence[Step], rows: Rows, targets: Matrix) -> tuple[Transform, ...]:
    transforms: list[Transform] = []
    for step in steps:
        if transforms:
            rows = transforms[-1].apply(rows)
        transforms.append(step.fit(rows, targets))
    return tuple(transforms)
