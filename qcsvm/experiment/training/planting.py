"""Drawing synthetic defects into held-out good photos, to find the smallest that a model stops."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from qcsvm.core.arrays import Array, Indices
from qcsvm.core.folds import REFIT
from qcsvm.core.geometry import Frame, size_of
from qcsvm.core.progress import Progress
from qcsvm.core.rows import Rows
from qcsvm.core.threads import ordered_map
from qcsvm.data.dataset import PhotoDataset
from qcsvm.experiment.training.branch import TrainedBranch
from qcsvm.model.branch import Branch
from qcsvm.model.model import Model
from qcsvm.results.defect_trials import PLACES_PER_SIZE, PlantedDefect
from qcsvm.vision.guard.light import WHITE
from qcsvm.vision.patch_grid import PatchGrid

# A scratch's width is this share of its length, but at least one pixel.
_SCRATCH_WIDTH = 1 / 16
# Each flaw is tried in this many sizes, each of them larger than the last by this factor.
_SIZE_COUNT = 7
_SIZE_FACTOR = 1.55
# Flaws lie at least this share as deep inside the part as its innermost patch does.
_MIN_DEPTH_SHARE = 0.5
_PLACES_TO_CHOOSE_FROM = 8
# A flaw that barely reaches the limit in a few places passes in many others. So its score must be
# above the limit by this share of the limit's distance from the usual score of good photos.
_MARGIN = 0.5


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
        is_bright = np.average(window.mean(axis=2), weights=covered[..., 0] + 1e-9) > WHITE / 2
        change = flaw.contrast * WHITE * (-1 if is_bright else 1)
    levels = (window + covered * change).clip(0, WHITE)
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


def first_to_hold_for_all(holds: Callable[[int, int], bool], cases: int, steps: int) -> int:
    """Return the first step from which `holds(case, step)` is true of every case, or else `steps`.

    What holds at one step is taken to hold at the later ones. So the first case is bisected, and
    most of the others cost one trial each.
    """
    step = bisect_left(range(steps), True, key=partial(holds, 0))
    for case in range(1, cases):
        while step < steps and not holds(case, step):
            step += 1
    return step


def takes_planting(trained: TrainedBranch) -> bool:
    """Tell whether a branch scores patches, and had no real defects to be tested on."""
    return trained.search.has_one_class and trained.branch.predictor.has_maps


def planted_defects(
    model: Model,
    unseen: Branch,
    trained: TrainedBranch,
    dataset: PhotoDataset,
    rows: Indices,
    jobs: int,
) -> Iterator[PlantedDefect]:
    """Yield the smallest size of each type of synthetic defect that a branch clearly stops.

    The defects are drawn into the branch's good training photos at `rows`, which the fit in
    `unseen` never saw. A size counts as stopped only if it is at every place tried.
    """
    search, limit = trained.search, model.decision.pass_below
    usual = float(np.median(unseen.rescaled(search.chosen.outputs[:, 0])))
    clear_limit = limit + _MARGIN * max(limit - usual, 0)
    # A flaw most likely passes in the photo that scores lowest, which saves trials in the others.
    rows = np.resize(rows[np.argsort(search.chosen.outputs[rows, 0])], PLACES_PER_SIZE)
    grids = trained.features.trainer.inputs(rows, REFIT)
    photos = {row: dataset.photos.one(search.rows[row]) for row in set(rows.tolist())}
    source_sizes, sites = dataset.source_sizes(search.rows[rows]), []
    for number, row in enumerate(rows.tolist()):
        cells = trained.frames[row].resized((grid := grids.one(number)).shape[::-1])
        seed = PLACES_PER_SIZE * search.folds.seed + number
        sites.append(_site(photos[row], grid, cells, seed, is_hard=number % 2 == 0))
    # A length is reported in pixels as taken, for the photo in which that comes out longest.
    enlargement = max(
        math.sqrt(math.prod(source_size) / math.prod(size_of(site.photo)))
        for site, source_size in zip(sites, source_sizes, strict=True)
    )

    def tried(flaw: Flaw) -> PlantedDefect:
        least = max(_FLAWS[flaw] * float(cells.pixel_sides.mean()), 1.0)
        lengths = [least * _SIZE_FACTOR**step for step in range(_SIZE_COUNT)]

        def is_caught(number: int, step: int) -> bool:
            photo = sites[number].with_flaw(flaw, lengths[step])
            score = unseen.judge(photo, source_sizes=[source_sizes[number]]).outputs[0, 0]
            # The largest size needs no margin, since a miss there says that none is stopped.
            return bool(score >= (clear_limit if step < _SIZE_COUNT - 1 else limit))

        first = first_to_hold_for_all(is_caught, len(sites), _SIZE_COUNT)
        length = enlargement * lengths[min(first, _SIZE_COUNT - 1)]
        in_mm = model.pixels_per_mm and float(f"{length / model.pixels_per_mm:.2g}")
        return PlantedDefect(
            search.name, flaw.kind, flaw.contrast, first < _SIZE_COUNT, math.ceil(length), in_mm
        )

    with Progress("Planting defects", len(_FLAWS), "kind") as progress:
        yield from progress.over(ordered_map(tried, _FLAWS, jobs))


def _site(photo: Array, grid: PatchGrid, cells: Frame, seed: int, is_hard: bool = False) -> _Site:
    """Choose random places for defects well inside the area that a photo's patches cover.

    With `is_hard`, a spot or a scratch also goes where the part's own detail hides it best.
    """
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

    detailed = max(centres, key=detail)
    return _Site(photo, detailed if is_hard else centres[0], detailed, random.uniform(0, np.pi))
