"""Tries whether a lower resolution of the network still sees what a fine camera shows.

Synthetic flaws are drawn into good photos. A resolution sees a flaw, or a real defect, if some
patch of it is further from the patches of other good photos than any patch of a clean photo is.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Array, Mask
from qcsvm.core.geometry import size_of
from qcsvm.core.onnx_runtime import product
from qcsvm.core.threads import ordered_map
from qcsvm.data.photos import Photos, resized_mask
from qcsvm.experiment.training.planting import Flaw, planted
from qcsvm.vision.locate.edges import grown
from qcsvm.vision.patch_grid import PatchGrid
from qcsvm.vision.tiling import grid_shape
from qcsvm.vision.tokens import SIZE_STEP, Tokens

# Half of these good photos give the patches to compare with, and the others get the flaws.
GOOD_PHOTOS = 8
# At most this many defective photos are tried.
DEFECTIVE_PHOTOS = 12
# Each resolution that is tried is about this share of the one before.
_NEXT_SHARE = 0.78
# The flaws, with their least lengths in patches of the finest resolution. The first is a speck of 5
# pixels. Each is drawn at these multiples of that length.
_FLAWS = {Flaw("spot", 0.4): 0.16, Flaw("spot", 0.15): 0.25, Flaw("scratch", 0.15): 0.8}
_MULTIPLES = (1, 1.5, 2, 3, 4)
# Flaws lie this many patches apart at the lowest resolution, so that each is judged alone.
_SPACING = 3
# A flaw near the limit is seen or not by chance, so a lower resolution may see this share fewer.
_CHANCE_SHARE = 0.04
# If the finest resolution sees less than this share of the flaws, the trial shows nothing.
_LEAST_SEEN_SHARE = 1 / 3
# A patch is compared with at most about this many good patches.
_MOST_GOOD_PATCHES = 6000


@dataclass(frozen=True)
class _Seen:
    """Which of the synthetic flaws, and which of the real defects, one resolution sees."""

    flaws: Mask  # (flaws, photos), with the smallest flaws first
    defects: Mask

    def matches(self, finest: "_Seen") -> bool:
        """Tell whether this sees every real defect, and as many flaws as the finest does.

        Large flaws do not make up for small ones: the counts are compared up to each length.
        """
        lost = np.cumsum(finest.flaws.sum(axis=1) - self.flaws.sum(axis=1))
        return bool(lost.max() <= _CHANCE_SHARE * self.flaws.size and self.defects.all())


@dataclass(frozen=True)
class _Trial:
    """The photos on which each resolution is tried."""

    good: Photos
    flawed: list[tuple[Array, Array]]  # pictures, with their flaws' (x, y) as shares of the sides
    defective: Sequence[Array]
    jobs: int

    def seen_at(self, size: int) -> _Seen:
        """Run the network on all the photos at one size, and report what stands out."""
        extractor = Tokens(size=size).fit(self.good, seed=0)
        pictures = [*self.good.pictures(), *(x for x, _ in self.flawed), *self.defective]
        grids = list(ordered_map(extractor.grid_of, pictures, self.jobs))
        count = len(self.flawed)
        known = np.concatenate([grid.matrix for grid in grids[:count]])
        known = np.ascontiguousarray(known[:: -(-len(known) // _MOST_GOOD_PATCHES)].T)
        maps = [_novelty(grid, known) for grid in grids[count:]]
        limit = max(each.max() for each in maps[:count])
        peaks = [
            [_peak_near(each, place) for place in places]
            for each, (_, places) in zip(maps[count:], self.flawed, strict=False)
        ]
        worst = np.array([each.max() for each in maps[2 * count :]])
        return _Seen(np.transpose(peaks) > limit, worst > limit)


def lowest_size(
    good: Photos, read_defective: Callable[[], list[Array]], finest: int, lowest: int, jobs: int
) -> tuple[int, str]:
    """Return the lowest size that sees what the `finest` sees, and a sentence that says why.

    No size below `lowest` is tried. Wherever the evidence is in doubt, the finer size is kept.
    """
    # A step of much less than the usual one saves too little time to be worth its trial.
    sizes = [finest]
    while (size := SIZE_STEP * round(_NEXT_SHARE * sizes[-1] / SIZE_STEP)) >= lowest - SIZE_STEP:
        sizes.append(max(size, lowest))
    if len(sizes) == 1 or len(good) < GOOD_PHOTOS:
        return finest, ""
    flawed = [
        _with_flaws(good, row, finest, lowest) for row in range(GOOD_PHOTOS // 2, GOOD_PHOTOS)
    ]
    trial = _Trial(good.take(slice(GOOD_PHOTOS)), flawed, read_defective(), jobs)
    best = trial.seen_at(finest)
    if not best.flaws.size or best.flaws.mean() < _LEAST_SEEN_SHARE or not best.defects.all():
        return finest, "No lower size was tried, since some defects are hard to see even so."
    chosen = finest
    for size in sizes[1:]:
        if not (seen := trial.seen_at(size)).matches(best):
            lost = f"size {size} {_counted(seen)}, but size {finest} {_counted(best)}"
            return chosen, f"In a trial, {lost}."
        chosen = size
    return chosen, f"In a trial it {_counted(seen)}, and size {finest} {_counted(best)}."


def _counted(seen: _Seen) -> str:
    real = f" and {seen.defects.sum()} of {seen.defects.size} real ones"
    flaws = f"saw {seen.flaws.sum()} of {seen.flaws.size} synthetic defects"
    return flaws + real if seen.defects.size else flaws


def _with_flaws(good: Photos, row: int, finest: int, lowest: int) -> tuple[Array, Array]:
    """Draw flaws all over one photo's part, and also return their places as shares of its sides."""
    picture, random = good.one(row), np.random.default_rng(row)
    size = np.array(size_of(picture))
    rows, columns = grid_shape(*size_of(picture), lowest, SIZE_STEP)
    is_inner = np.ones((rows, columns), bool)
    if good.outline is not None:
        is_inner = ~grown(resized_mask(~good.outline, (columns, rows)), 1)
    is_spaced = np.zeros_like(is_inner)
    is_spaced[1:-1:_SPACING, 1:-1:_SPACING] = True
    cells = random.permutation(np.argwhere(is_inner & is_spaced)[:, ::-1])
    places = (cells + random.uniform(0, 1, cells.shape)) / (columns, rows)
    patch = SIZE_STEP * np.sqrt(size.prod()) / finest
    flaws = [
        (flaw, least * times * patch) for times in _MULTIPLES for flaw, least in _FLAWS.items()
    ]
    for place, (flaw, length) in zip(places, flaws, strict=False):
        picture = planted(picture, flaw, place * size, length, random.uniform(0, np.pi))
    return picture, places[: len(flaws)]


def _novelty(grid: PatchGrid, known: Array) -> Array:
    """Return a map of each patch's cosine distance from the nearest column of `known`."""
    return grid.spread(1 - product(grid.matrix, known).max(axis=1), 0)


def _peak_near(novelty: Array, place: Array) -> float:
    """Return the highest value in the 3 × 3 patches round a place, given as shares of the sides."""
    column, row = (place * size_of(novelty)).astype(int)
    return float(novelty[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2].max())
