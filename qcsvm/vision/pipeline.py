"""A pipeline of feature steps: checking their order, and running those that work on photos."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from qcsvm.core.arrays import Array
from qcsvm.core.cache import Cache
from qcsvm.core.errors import ConfigError
from qcsvm.core.learner import Learner
from qcsvm.core.memory import Budget
from qcsvm.core.records import fingerprint
from qcsvm.core.rows import Rows, stacked
from qcsvm.core.steps import ColumnStep, Stage, Step, Transform
from qcsvm.data.photos import Photos
from qcsvm.vision.patch_extractor import PatchCache, with_patch_cache
from qcsvm.vision.patch_grid import PatchGrids
from qcsvm.vision.regions import Cells, Crop, Ignore
from qcsvm.vision.steps import PhotoStep, PhotoTransform, PictureTransform, photos_after
from qcsvm.vision.tokens import Pool, Tokens


@dataclass(frozen=True)
class Pipeline:
    """One list of steps under a config's `features`, checked to be in a possible order.

    Steps on photos use no labels and run once. Steps on feature columns are fitted in every fold.
    """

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

        for before, later in zip((None, *self.steps), self.steps, strict=False):
            if isinstance(later, Pool) and not isinstance(before, Tokens):
                raise ConfigError("features: pool works on tokens, so put tokens just before it.")
            if isinstance(before, Tokens) and not isinstance(later, Pool | Cells):
                raise ConfigError(
                    f"features: {later.name} cannot follow tokens. End the list with tokens for "
                    "nearest_good and local_svm, or put pool between them for other learners."
                )

    @property
    def gives_tokens(self) -> bool:
        """Tell whether the steps give a grid of tokens for each photo, and not one vector."""
        return bool(self.steps) and isinstance(self.steps[-1], Tokens | Cells)

    def suits(self, learner: Learner) -> bool:
        """Tell whether the learner takes what these steps give: grids of tokens, or vectors."""
        return learner.takes_tokens == self.gives_tokens

    @property
    def name(self) -> str:
        return " + ".join(step.name for step in self.steps) or "none"

    def parameters(self) -> dict[str, Any]:
        """Return all the steps' parameters, under keys such as `fisher.threshold`.

        A step that occurs a second time is named with a number, as in `crop2.width`.
        """
        values: dict[str, Any] = {}
        for place, step in enumerate(self.steps):
            earlier = sum(other.name == step.name for other in self.steps[:place])
            name = f"{step.name}{earlier + 1 if earlier else ''}"
            values |= {f"{name}.{key}": value for key, value in step.parameters().items()}
        return values

    @property
    def column_steps(self) -> tuple[ColumnStep, ...]:
        return tuple(step for step in self.steps if isinstance(step, ColumnStep))

    @property
    def photo_steps(self) -> tuple[PhotoStep, ...]:
        return tuple(step for step in self.steps if isinstance(step, PhotoStep))


def run_photo_steps(
    steps: Sequence[PhotoStep],
    photos: Photos | Rows,
    flips: Sequence[str],
    jobs: int,
    budget: Budget,
    seed: int = 0,
) -> tuple[tuple[Transform, ...], Rows | PatchGrids]:
    """Fit the steps that work on photos, and return their transforms and the photos' features.

    The features of the photos come first, followed by those of each mirrored copy that `flips` asks
    for.
    """
    if isinstance(photos, Rows):
        if steps:
            raise ConfigError(f"The {steps[0].name} step needs photos, but the data is a table.")
        return (), photos
    # Photos are mirrored only after the last crop. Otherwise the crop would show another region of
    # the part, to which the label may not apply.
    crops = [place for place, step in enumerate(steps, 1) if isinstance(step, Crop | Ignore)]
    last_crop = max(crops, default=0)
    transforms: list[Transform] = []
    for place, step in enumerate(steps):
        if place == last_crop:
            photos = photos.with_mirrors(flips)
        if isinstance(step, Tokens):
            token_transforms, rows = _patch_grids(step, steps[place + 1 :], photos, jobs, seed)
            return (*transforms, *token_transforms), rows
        transform = _fitted(step, photos, seed)
        transforms.append(transform)
        if step.stage == Stage.DESCRIPTOR:
            return tuple(transforms), _described(step, transform, photos, jobs, budget)
        photos = photos_after([transform], photos)
    if last_crop == len(steps):
        photos = photos.with_mirrors(flips)
    return tuple(transforms), photos.load(jobs, budget)


def _fitted(step: PhotoStep, photos: Photos, seed: int) -> PhotoTransform:
    """Fit a step on the photos, through the cache if fitting it is costly."""
    if step.is_costly_to_fit:
        transform = Cache(step, seed).get(photos.content_key, lambda: step.fit(photos, seed))
    else:
        transform = step.fit(photos, seed)
    assert isinstance(transform, PhotoTransform)
    return transform


def _patch_grids(
    step: Tokens, later: Sequence[PhotoStep], photos: Photos, jobs: int, seed: int
) -> tuple[tuple[Transform, ...], Rows | PatchGrids]:
    """Fit and apply the `tokens` step, and the pooling or region step that may follow it."""
    extractor = step.fit(photos, seed)
    grids = PatchCache(extractor).grids(photos, jobs)
    if not later:
        return (extractor,), grids
    last = later[0].fit(grids, seed)
    return (extractor, last), last.apply(grids)  # type: ignore[arg-type]


class _CachedDescriptor(PhotoTransform):
    """A stand-in that caches a transform's vector for each picture. It is never saved."""

    cached: Callable[[Array], Array]

    @classmethod
    def of(cls, transform: PhotoTransform) -> "_CachedDescriptor":
        cache = Cache(transform)
        return cls(cached=lambda x: cache.get(fingerprint(x)[:32], lambda: transform.of_picture(x)))

    def of_picture(self, picture: Array) -> Array:
        return self.cached(picture)


def with_caches(transforms: Sequence[Transform]) -> tuple[Transform, ...]:
    """Return the same transforms, with the costly ones reading and filling the disk cache.

    This pays for the photos of a data set, which later runs will meet again.
    """
    return tuple(
        _CachedDescriptor.of(each)
        if isinstance(each, PhotoTransform) and not isinstance(each, PictureTransform)
        else each
        for each in with_patch_cache(transforms)
    )


def _described(
    step: Step, transform: PhotoTransform, photos: Photos, jobs: int, budget: Budget
) -> Rows:
    """Compute a feature vector for every photo, after checking that they all fit in memory."""
    work = _CachedDescriptor.of(transform).of_picture
    budget.require(
        len(photos) * work(photos.one(0)).nbytes,
        f"The {step.name} step",
        "Set a smaller data.size, or raise resources.memory.",
    )
    return stacked(photos.each(work, jobs, step.name.capitalize()), len(photos))
