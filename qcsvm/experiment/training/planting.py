"""Drawing synthetic defects into held-out good photos, to find the smallest that a model stops."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from qcsvm.core.arrays import Array
from qcsvm.core.geometry import Frame, size_of
from qcsvm.core.progress import Progress
from qcsvm.core.rows import Rows
from qcsvm.core.threads import one_blas_thread, ordered_map
from qcsvm.data.dataset import PhotoDataset
from qcsvm.experiment.training.branch import TrainedBranch
from qcsvm.model.branch import Branch
from qcsvm.model.model import Model
from qcsvm.results.defect_trials import PHOTOS_PER_SIZE, PlantedDefect
from qcsvm.vision.patch_grid import PatchGrid
from qcsvm.vision.pipeline import with_caches

_WHITE = 255
# A scratch's width is this share of its length, but at least one pixel.
_SCRATCH_WIDTH = 1 / 16
# Each flaw is tried in this many sizes, each of them larger than the last by this factor.
_SIZE_COUNT = 7
_SIZE_FACTOR = 1.55
# Flaws lie at least this share as deep inside the part as its innermost patch does.
_MIN_DEPTH_SHARE = 0.5
_PLACES_TO_CHOOSE_FROM = 8


@dataclass(frozen=True)
class Flaw:
    """A type of synthetic defect: its shape, and its contrast with the part."""

    kind: Literal["spot", "scratch", "missing piece"]
    # This is a share of the range from black to white. It is None for a missing piece, which takes
    # the colour of its surroundings.
    contrast: float | None


def planted(photo: Array, flaw: Flaw, centre: Array, length: float, angle: float) -> Array:
    """Return a copy of a photo with a synthetic defect drawn into it.

    `centre` is (x, y), and `length` is a spot's diameter or a scratch's length, in pixels. `angle`
    is a scratch's direction in radians.
    """
    start = np.floor(centre - 0.75 * length - 2).clip(0).astype(int)
    stop = np.ceil(centre + 0.75 * length + 2).astype(int)
    result = photo.copy()
    window = result[start[1] : stop[1], start[0] : stop[0]]
    ys, xs = np.indices(window.shape[:2]) + (start + 0.5 - centre)[::-1, None, None]
    radius, distances = length / 2, np.hypot(xs, ys)
    if flaw.kind == "scratch":
        cosine, sine = np.cos(angle), np.sin(angle)
        beyond_its_ends = (np.abs(xs * cosine + ys * sine) - length / 2).clip(0)
        distances = np.hypot(beyond_its_ends, ys * cosine - xs * sine)
        radius = max(_SCRATCH_WIDTH * length, 1) / 2
    covered = (radius + 0.5 - distances).clip(0, 1)[..., None]
    if flaw.contrast is None:
        change = np.median(window[distances >= min(radius, distances.max())], axis=0) - window
    else:
        # The flaw is dark on a bright part and bright on a dark one, so that it is not clipped.
        is_bright = np.average(window.mean(axis=2), weights=covered[..., 0] + 1e-9) > _WHITE / 2
        change = flaw.contrast * _WHITE * (-1 if is_bright else 1)
    levels = (window + covered * change).clip(0, _WHITE)
    window[:] = levels.round() if photo.dtype == np.uint8 else levels
    return result


# These are the flaws to try, each with its smallest length, measured in patches of the network.
_FLAWS = {
    Flaw("spot", 0.4): 0.15,
    Flaw("spot", 0.15): 0.2,
    Flaw("scratch", 0.4): 0.6,
    Flaw("scratch", 0.15): 0.6,
    Flaw("missing piece", None): 0.5,
}


@dataclass(frozen=True)
class _Site:
    """A good photo, and the places in it at which synthetic defects are drawn."""

    photo: Array
    centre: Array  # the (x, y) of a spot or a scratch
    detailed_centre: Array  # the (x, y) of a missing piece, where the part has visible detail
    angle: float

    def with_flaw(self, flaw: Flaw, length: float) -> Rows:
        centre = self.centre if flaw.contrast else self.detailed_centre
        return Rows.of_pictures(planted(self.photo, flaw, centre, length, self.angle)[None])


def planted_defects(
    model: Model, branch: Branch, trained: TrainedBranch, dataset: PhotoDataset, jobs: int
) -> Iterator[PlantedDefect]:
    """Yield the smallest size of each type of synthetic defect that the model stops.

    The defects are drawn into good photos of one fold, and scored by the fit that never saw that
    fold. A size counts as stopped if it reaches the model's `pass_below` in every photo tried.
    """
    search, limit = trained.search, model.decision.pass_below
    features, learner, folds = trained.features, search.chosen.setting.learner, search.folds
    passes = branch.rescaled(search.chosen.outputs[:, 0]) < limit
    fold = int(np.bincount(folds.numbers, passes).clip(max=PHOTOS_PER_SIZE).argmax())
    rows = folds.test(fold)[passes[folds.test(fold)]]
    rows = rows[np.argsort(dataset.photos.digests[search.rows[rows]])[:PHOTOS_PER_SIZE]]
    # A flaw most likely passes in the photo that scores lowest, which saves trying the others.
    rows = rows[np.argsort(search.chosen.outputs[rows, 0])].tolist()
    if len(rows) < PHOTOS_PER_SIZE:
        return
    with one_blas_thread:
        predictor = features.trainer.fit(learner, fold).predictor()
    held_out = features.trainer.inputs(np.array(rows), fold)
    own = {"predictor": predictor, "transforms": with_caches(branch.transforms)}
    unseen, grids = branch.model_copy(update=own), [held_out.one(x) for x in range(len(rows))]
    cells = [trained.frames[row].resized(x.shape[::-1]) for row, x in zip(rows, grids, strict=True)]
    photos = (dataset.photos.one(search.rows[row]) for row in rows)
    seeds = (PHOTOS_PER_SIZE * folds.seed + number for number in range(len(rows)))
    sites = list(map(_site, photos, grids, cells, seeds))
    source_sizes = dataset.source_sizes(search.rows[rows])
    # A length is reported in pixels as taken, for the photo in which that comes out longest.
    enlargement = max(
        math.sqrt(math.prod(source_size) / math.prod(size_of(site.photo)))
        for site, source_size in zip(sites, source_sizes, strict=True)
    )

    def tried(flaw: Flaw) -> PlantedDefect:
        def is_caught(length: float) -> bool:
            judged = (
                unseen.judge(site.with_flaw(flaw, length), source_sizes=[source_size])
                for site, source_size in zip(sites, source_sizes, strict=True)
            )
            return all(result.outputs[0, 0] >= limit for result in judged)

        least = max(_FLAWS[flaw] * float(cells[0].pixel_sides.mean()), 1.0)
        lengths = [least * _SIZE_FACTOR**step for step in range(_SIZE_COUNT)]
        first = bisect_left(lengths, True, key=is_caught)
        length = enlargement * lengths[min(first, _SIZE_COUNT - 1)]
        in_mm = model.pixels_per_mm and float(f"{length / model.pixels_per_mm:.2g}")
        return PlantedDefect(
            search.name, flaw.kind, flaw.contrast, first < _SIZE_COUNT, round(length), in_mm
        )

    with Progress("Planting defects", len(_FLAWS), "kind") as progress:
        yield from progress.over(ordered_map(tried, _FLAWS, jobs))


def _site(photo: Array, grid: PatchGrid, cells: Frame, seed: int) -> _Site:
    """Choose random places for defects well inside the area that a photo's patches cover."""
    from scipy import ndimage

    random, is_run = np.random.default_rng(seed), grid.spread(np.ones(len(grid.cells)), 0)
    depths = ndimage.distance_transform_edt(np.pad(is_run, 1))[1:-1, 1:-1]
    inner = np.argwhere(depths >= _MIN_DEPTH_SHARE * depths.max())[:, ::-1]
    places = random.choice(inner, _PLACES_TO_CHOOSE_FROM) + random.uniform(0.25, 0.75, 2)
    centres = cells.to_source(places).clip(0, np.subtract(size_of(photo), 1))
    reach = math.ceil(cells.pixel_sides.max() / 2)

    def detail(centre: Array) -> float:
        left, top = (centre - reach).clip(0).astype(int)
        return float(photo[top : top + 2 * reach, left : left + 2 * reach].std(axis=(0, 1)).sum())

    return _Site(photo, centres[0], max(centres, key=detail), random.uniform(0, np.pi))
