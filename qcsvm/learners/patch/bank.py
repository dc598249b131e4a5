"""Choosing the good tokens that new ones are compared with."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qcsvm.core.arrays import Array, Indices, Vector, fixed_sample, slices
from qcsvm.learners.patch.coreset import farthest_points
from qcsvm.learners.patch.examples import PlaceExamples
from qcsvm.learners.patch.most_novel import NoveltySearch
from qcsvm.model.places import Bank, mean_of_highest

CANDIDATES_A_TOKEN = 15
_MOST_PHOTOS = 1000
_PROJECTED_WIDTH = 48
_COMMON_TOKENS = 2000
_DOUBTFUL_SHARE, _LIKE_SHARE = 0.2, 0.4
_LEAST_PHOTOS_TO_SCREEN, _PHOTOS_TO_COMPARE, _PLACES_TO_COMPARE = 10, 40, 5
# In robust deviations of the logarithm of good photos' novelty, which are at least the second.
_SUSPECT_DEVIATIONS, _LEAST_DEVIATION = 3.5, 0.1


@dataclass(frozen=True)
class GoodTokens:
    """A bank that still knows which training photo each token comes from."""

    examples: PlaceExamples
    tokens: Array  # float16
    owners: Indices
    # Photos that are labelled good, but so unlike the others that their tokens were left out.
    suspects: Indices

    @cached_property
    def bank(self) -> Bank:
        grids = self.examples.grids
        return Bank(tokens=self.tokens, photos=grids.digests[grids.index[self.owners]])

    @cached_property
    def trusted(self) -> Indices:
        return np.setdiff1d(self.examples.good, self.suspects)

    def without(self, rows: Indices) -> "GoodTokens":
        kept = ~np.isin(self.owners, rows)
        return GoodTokens(self.examples, self.tokens[kept], self.owners[kept], rows)

    @cached_property
    def _search(self) -> NoveltySearch:
        return NoveltySearch(self.bank)

    def _left_out_for(self, row: int) -> Indices:
        """A training photo is scored as if it were new: without the tokens of its own group."""
        groups = self.examples.groups
        choices = groups[self.owners] == groups[row], self.owners == row, self.owners < 0
        return np.flatnonzero(next(is_own for is_own in choices if not is_own.all()))

    def novelty(self, row: int, tokens: Array, count: int) -> Array:
        """Of some tokens of a training photo; exact for the highest `count`."""
        return self._search.novelty(tokens, count, self._left_out_for(row))

    def scores(self, rows: Indices, top: int) -> Vector:
        novelties = (self.novelty(row, self.examples.tokens(row), top) for row in rows)
        return np.array([mean_of_highest(values, top) for values in novelties])


def choose_bank(examples: PlaceExamples, size: int, screens: bool) -> GoodTokens:
    random = np.random.default_rng(0)
    rows = examples.sample(examples.good, _MOST_PHOTOS)
    each = math.ceil(CANDIDATES_A_TOKEN * size / len(rows))
    drawn = [random.permutation(examples.grids.one(row).tokens)[:each].copy() for row in rows]
    candidates, owners = np.concatenate(drawn), np.repeat(rows, [len(some) for some in drawn])
    chosen = farthest_points(_projected(candidates, random), size)
    bank = GoodTokens(examples, candidates[chosen], owners[chosen], rows[:0])
    if not screens or len(np.unique(examples.groups[rows])) < _LEAST_PHOTOS_TO_SCREEN:
        return bank
    return bank.without(_suspects(bank, _owners_of_the_rarest(bank, candidates, owners)))


def _times(tokens: Array, matrix: Array) -> Array:
    """In float32, without a copy of all tokens in that type."""
    blocks = (tokens[part].astype(np.float32) for part in slices(len(tokens), 4096))
    return np.concatenate([block @ matrix for block in blocks])


def _projected(tokens: Array, random: np.random.Generator) -> Array:
    """In fewer dimensions, where distances are about the same and far cheaper."""
    width = tokens.shape[1]
    axes = np.linalg.qr(random.normal(size=(width, min(width, _PROJECTED_WIDTH))))[0]
    points = _times(tokens, axes.astype(np.float32))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def _owners_of_the_rarest(bank: GoodTokens, candidates: Array, owners: Indices) -> Indices:
    """The greedy choice seeks out defects, and several of a kind would vouch for one another.

    A random sample seldom holds any, so the bank's tokens are held against that.
    """
    groups, count = bank.examples.groups, len(np.unique(owners))
    common = fixed_sample(len(candidates), _COMMON_TOKENS)
    distances = 1 - bank.bank.matrix @ candidates[common].astype(np.float32).T
    distances[groups[bank.owners][:, None] == groups[owners[common]]] = 2
    # The sample may hold some after all: as many as if each doubtful photo had one such token.
    strays = _DOUBTFUL_SHARE * len(common) / len(bank.examples.grids.one(owners[0]).tokens)
    rank = min(1 + int(strays), len(common) - 1)
    rarity = np.partition(distances, rank)[:, rank]
    most = min(math.ceil(_DOUBTFUL_SHARE * count), max(30, count // 16))
    order = np.argsort(-rarity, kind="stable")
    rarest = order[_firsts(bank.owners[order])[:most]]
    # The bank holds only one of several like tokens, and their photos are all in doubt.
    is_like = 1 - _times(candidates, bank.bank.matrix[rarest].T) < _LIKE_SHARE * rarity[rarest]
    in_turn = np.append(owners[np.nonzero(is_like.T)[1]], bank.owners[rarest])
    return in_turn[_firsts(in_turn)[:most]]


def _firsts(values: Indices) -> Indices:
    """Where each value first occurs, in order."""
    return np.sort(np.unique(values, return_index=True)[1])


def _suspects(bank: GoodTokens, doubtful: Indices) -> Indices:
    rest, examples = bank.without(doubtful), bank.examples
    if not len(rest.tokens):
        return doubtful[:0]
    rows = np.concatenate([doubtful, examples.sample(rest.trusted, _PHOTOS_TO_COMPARE)])
    levels = np.log(np.maximum(rest.scores(rows, _PLACES_TO_COMPARE), 1e-4))
    usual = levels[len(doubtful) :]
    deviation = max(1.48 * np.median(np.abs(usual - np.median(usual))), _LEAST_DEVIATION)
    limit = max(np.median(usual) + _SUSPECT_DEVIATIONS * deviation, np.quantile(usual, 0.95))
    return np.sort(doubtful[levels[: len(doubtful)] > limit])
