"""Finding the smallest planted defects that a model stops, in good photos that it never saw."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Array
from qcsvm.core.geometry import Frame, size_of
from qcsvm.core.progress import Progress
from qcsvm.core.rows import Rows
from qcsvm.core.threads import ordered_map
from qcsvm.data.dataset import PhotoDataset
from qcsvm.features.patch_grid import PatchGrid
from qcsvm.features.pipeline import with_caches
from qcsvm.model.branch import Branch
from qcsvm.model.model import Model
from qcsvm.training.fitting.branch import TrainedBranch
from qcsvm.training.planting.drawing import Flaw, planted
from qcsvm.training.results.planted_defects import PHOTOS_A_SIZE, PlantedDefect
from qcsvm.training.search.kept_fits import kept_fit

# Each flaw, with its smallest length in patches. Every further size is larger by the factor.
_FLAWS = {
    Flaw("spot", 0.4): 0.15,
    Flaw("spot", 0.15): 0.2,
    Flaw("scratch", 0.4): 0.6,
    Flaw("scratch", 0.15): 0.6,
    Flaw("missing piece", None): 0.5,
}
_SIZES, _FACTOR = 7, 1.55
# Flaws lie at least this share as deep inside the part as its innermost patch does.
_LEAST_DEPTH = 0.5
_PLACES_TO_CHOOSE_FROM = 8


@dataclass(frozen=True)
class _Site:
    photo: Array
    centre: Array  # of a spot or a scratch
    detailed_centre: Array  # where there is something that can go missing
    angle: float

    def with_flaw(self, flaw: Flaw, length: float) -> Rows:
        centre = self.centre if flaw.contrast else self.detailed_centre
        return Rows.of_pictures(planted(self.photo, flaw, centre, length, self.angle)[None])


def planted_defects(
    model: Model, branch: Branch, trained: TrainedBranch, dataset: PhotoDataset, jobs: int
) -> Iterator[PlantedDefect]:
    """The fit of one fold is tried on that fold's photos, against the model's own limit."""
    search, limit = trained.search, model.decision.pass_below
    features, learner, folds = search.features, search.chosen.setting.learner, search.features.folds
    passes = branch.rescaled(search.chosen.outputs[:, 0]) < limit
    # With the photos of the earlier run, the cache has the tokens of their flaws.
    passes &= True if folds.is_newer is None else ~folds.is_newer
    fold = int(np.bincount(folds.numbers, passes).clip(max=PHOTOS_A_SIZE).argmax())
    rows = folds.test(fold)[passes[folds.test(fold)]]
    rows = rows[np.argsort(dataset.photos.digests[search.rows[rows]])[:PHOTOS_A_SIZE]]
    # A flaw most likely passes in the photo that scores lowest, which saves trying the others.
    rows = rows[np.argsort(search.chosen.outputs[rows, 0])].tolist()
    if features.grids is None or len(rows) < PHOTOS_A_SIZE:
        return
    predictor = kept_fit(features, fold, learner).predictor()
    own = {"predictor": predictor, "transforms": with_caches(branch.transforms)}
    unseen, grids = branch.model_copy(update=own), list(map(features.grids.one, rows))
    cells = [trained.frames[row].resized(x.shape[::-1]) for row, x in zip(rows, grids, strict=True)]
    photos = (dataset.photos.one(search.rows[row]) for row in rows)
    sites = list(map(_site, photos, grids, cells, range(len(rows))))
    source_size = dataset.store.facts[search.rows[rows[0]]].source_size
    enlargement = math.sqrt(math.prod(source_size) / math.prod(size_of(sites[0].photo)))

    def tried(flaw: Flaw) -> PlantedDefect:
        def is_caught(length: float) -> bool:
            judged = (unseen.judge(site.with_flaw(flaw, length)) for site in sites)
            return all(result.outputs[0, 0] >= limit for result in judged)

        least = max(_FLAWS[flaw] * float(cells[0].pixel_sides.mean()), 1.0)
        lengths = [least * _FACTOR**step for step in range(_SIZES)]
        first = bisect_left(lengths, True, key=is_caught)
        length = enlargement * lengths[min(first, _SIZES - 1)]
        in_mm = model.pixels_per_mm and float(f"{length / model.pixels_per_mm:.2g}")
        return PlantedDefect(
            search.name, flaw.kind, flaw.contrast, first < _SIZES, round(length), in_mm
        )

    with Progress("Planting defects", len(_FLAWS), "kind") as progress:
        yield from progress.over(ordered_map(tried, _FLAWS, jobs))


def _site(photo: Array, grid: PatchGrid, cells: Frame, seed: int) -> _Site:
    from scipy import ndimage

    random, is_run = np.random.default_rng(seed), grid.spread(np.ones(len(grid.cells)), 0)
    depths = ndimage.distance_transform_edt(np.pad(is_run, 1))[1:-1, 1:-1]
    inner = np.argwhere(depths >= _LEAST_DEPTH * depths.max())[:, ::-1]
    places = random.choice(inner, _PLACES_TO_CHOOSE_FROM) + random.uniform(0.25, 0.75, 2)
    centres = cells.to_source(places).clip(0, np.subtract(size_of(photo), 1))
    reach = math.ceil(cells.pixel_sides.max() / 2)

    def detail(centre: Array) -> float:
        left, top = (centre - reach).clip(0).astype(int)
        return float(photo[top : top + 2 * reach, left : left + 2 * reach].std(axis=(0, 1)).sum())

    return _Site(photo, centres[0], max(centres, key=detail), random.uniform(0, np.pi))
