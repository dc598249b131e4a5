"""The search for copies of one shot, and for shots of one surface.

Different parts in one fixture look nearly the same, but only copies share their fine texture. So a
pair counts where its texture is far more alike than the photo's is to that of other parts.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qcsvm.core.arrays import Indices, Matrix, Vector, slices
from qcsvm.core.cache import Cache
from qcsvm.core.progress import Progress
from qcsvm.core.threads import ordered_map
from qcsvm.data.duplicates.matching import ABOVE_CHANCE, RememberedTiles
from qcsvm.data.duplicates.neighbours import MOST_CANDIDATES, Neighbours, Ranking
from qcsvm.data.duplicates.repeat_names import MOST_SHOTS
from qcsvm.data.parts import Copies, join_groups
from qcsvm.data.signatures import Signature

# Among more photos than this, and unless asked for more, only those of like shading are matched.
_MOST_TO_SEARCH_FULLY = 2000
# A list of candidates is given up after so many misses, unless copies are the rule.
_MISSES, _ENOUGH_MATCHES = 2, 3
# Neighbours this far down the list are taken to be other parts in the same fixture.
_FURTHER = np.array([0.5, 0.7, 0.9])
# A tile that matches other parts this well shows the fixture, or a print that all parts bear.
_SHARED_BY_ALL = 0.5
# Strengths. Different parts reach 0.2, but solar cells that were cut from one ingot 0.5.
_SAME_TEXTURE, _SURE, _CLEAR, _LIKELY = 0.8, 0.55, 0.4, 0.27
# Where this share of the photos has a clear match, copies are the rule, and a likely one counts.
_WIDESPREAD = 0.2
# A smaller tile matches by chance, so it must match better.
_SMALLEST_TILE = 32
# Differences of shading that need no texture to show a copy, and that need only a likely match.
_SAME_SHADING, _LIKE_SHADING = 0.15, 0.35
# The logarithm of the change of contrast which shows that the grain was compressed away.
_SMOOTHED = 0.2
# How far a near-copy is moved at most: a share of the side, and pixels besides.
_IN_PLACE, _PIXELS_CROPPED = 0.02, 8


@dataclass(frozen=True)
class _Match:
    pair: tuple[int, int]
    strength: float  # 0 is as alike as other parts are, and 1 the very same texture
    is_in_place: bool


def find_copies(
    signatures: Sequence[Signature], jobs: int, count: int | None = None, fully: bool = False
) -> Copies:
    """The copies of the first `count` photos, among all. The photos are of one view."""
    count = len(signatures) if count is None else count
    if len(signatures) < 3:
        return Copies()
    fully = fully or count <= _MOST_TO_SEARCH_FULLY
    neighbours, cache = Neighbours(signatures, fully), Cache("matches")
    # A photo's own copies must not hide the training photo that they all come from.
    enough = _ENOUGH_MATCHES if count == len(signatures) else MOST_CANDIDATES

    def search(rows: Indices, misses: int) -> list[list[_Match]]:
        def batch(part: slice) -> list[list[_Match]]:
            rankings = neighbours.by_shading(rows[part])
            photos = (_Photo(neighbours, each, cache) for each in rankings)
            return [photo.matches(fully, misses, enough) for photo in photos]

        with Progress("Looking for copies", len(rows), "photo") as progress:
            batches = ordered_map(batch, slices(len(rows), 32), jobs)
            return list(progress.over(own for some in batches for own in some))

    rows = np.arange(count) if fully else neighbours.with_like_shading(np.arange(count))
    found = search(rows, _MISSES)
    clear = sum(any(match.strength >= _CLEAR for match in own) for own in found)
    if is_widespread := clear >= _WIDESPREAD * count:
        found += search(rows[[len(own) < _MISSES for own in found]], MOST_CANDIDATES)
    return _believed([match for own in found for match in own], is_widespread, len(signatures))


def _believed(matches: list[_Match], is_widespread: bool, count: int) -> Copies:
    believed: list[_Match] = []
    # Matches that are only just sure would leave a chain in pieces, so weaker ones show it.
    levels = [(_SAME_TEXTURE, _SAME_TEXTURE), (_SURE, _CLEAR), (_CLEAR, _CLEAR), (_LIKELY, _LIKELY)]
    for least, linking in levels if is_widespread else levels[:2]:
        parts = join_groups(count, [], [x.pair for x in matches if x.strength >= linking])
        # So long a chain follows a pose or a print through many parts.
        is_chain = np.bincount(parts) > MOST_SHOTS
        believed += [x for x in matches if x.strength >= least and not is_chain[parts[x.pair[0]]]]
    near = {match.pair for match in believed if match.is_in_place}
    return Copies(sorted(near), sorted({match.pair for match in believed}))


class _Photo:
    """One photo against its neighbours."""

    def __init__(self, neighbours: Neighbours, ranking: Ranking, cache: Cache) -> None:
        self.neighbours, self.signatures, self._cache = neighbours, neighbours.signatures, cache
        self.row, self.others, self.ranking = ranking.row, ranking.others, ranking

    def matches(self, fully: bool, misses: int, enough: int) -> list[_Match]:
        if not fully and self.ranking.differences.min() >= _LIKE_SHADING:
            return []
        nearest = map(self._by_shading, range(len(self.ranking.differences)))
        found = _while_matching(nearest, misses, enough)
        known = {row for match in found for row in match.pair}
        others = self.neighbours.by_spectrum(self.row) if fully else []
        shifted = (self._match(other, None) for other in others if other not in known)
        found += _while_matching(shifted, misses // 2, enough)
        self._tiles.remember()
        return found

    def _by_shading(self, rank: int) -> _Match:
        """Saving again may wipe out the grain of a background, but leaves the shading as it was."""
        other = int(self.others[rank])
        if self.ranking.differences[rank] < _LIKE_SHADING:
            match = self._match(other, self._placement(rank), powers=(3,))
            own, its = (
                np.quantile(self.signatures[n].linear_contrast(), [0.1, 0.5]) for n in match.pair
            )
            is_large = self._tiles.side >= _SMALLEST_TILE
            is_smoothed = is_large and np.abs(np.log(own / its)).max() > _SMOOTHED
            if match.strength >= _LIKELY or (
                is_smoothed and self.ranking.differences[rank] < _SAME_SHADING
            ):
                return _Match(match.pair, 1.0, True)
        return self._match(other, self._placement(rank))

    def _match(
        self, other: int, placement: Matrix | None, powers: tuple[int, ...] = (1, 3)
    ) -> _Match:
        """The tiles count by their contrast, since much may be bare background; and then by its
        cube, since a small part must match too where its background does."""
        tiles, placement = self._tiles.match(self.signatures[other], placement)
        strength = min(self._strength(tiles, self._tiles.contrast**power) for power in powers)
        moved = np.abs(placement - placement.round())[:2] @ [0.5, 0.5, 1]
        in_place = moved <= _IN_PLACE + np.divide(_PIXELS_CROPPED, self.signatures[other].size)
        if in_place.all() and _differ_in_one_place(tiles, self._tiles.contrast):
            strength = 0.0
        return _Match((min(self.row, other), max(self.row, other)), strength, bool(in_place.all()))

    def _strength(self, tiles: Vector, weights: Vector) -> float:
        """The match that three quarters of the weight reach, beyond that of other parts."""
        if _lower_quartile(tiles, weights) < ABOVE_CHANCE:
            return 0.0
        if not (is_own := self._usual < _SHARED_BY_ALL).any():
            return 0.0
        beyond = (tiles - self._usual)[is_own] / (1 - self._usual[is_own])
        trust = min(self._tiles.side / _SMALLEST_TILE, 1) ** 1.5
        return _lower_quartile(beyond, weights[is_own]) * trust

    def _placement(self, rank: int) -> Matrix:
        return self.neighbours.placement(self.others[rank], self.ranking.placements[rank])

    @cached_property
    def _tiles(self) -> RememberedTiles:
        return RememberedTiles(self.signatures[self.row], self._cache)

    @cached_property
    def _usual(self) -> Vector:
        """How well each tile matches other parts."""
        ranks = (_FURTHER * len(self.others)).astype(int)
        others = ((self.signatures[self.others[n]], self._placement(n)) for n in ranks)
        return np.median([self._tiles.match(*other)[0] for other in others], axis=0)


def _differ_in_one_place(tiles: Vector, contrast: Vector) -> bool:
    """As two small parts do on one patterned background."""
    is_telling = contrast >= np.average(contrast, weights=contrast) / 2
    return bool(np.median(tiles) > _SURE and tiles[is_telling].min() < ABOVE_CHANCE)


def _while_matching(matches: Iterable[_Match], misses: int, enough: int) -> list[_Match]:
    found = []
    for match in matches:
        if match.strength >= _LIKELY:
            found.append(match)
        else:
            misses -= 1
        if not misses or len(found) == enough:
            break
    return found


def _lower_quartile(values: Vector, weights: Vector) -> float:
    order = np.argsort(values)
    below = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(below, below[-1] / 4)]])
