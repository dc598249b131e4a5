"""Finding defective photos among those that are labelled good, before they are learnt as good."""

import math

import numpy as np

from qcsvm.anomaly.coreset import RoundedPoints
from qcsvm.anomaly.memory_bank import Candidates, TrainingBank
from qcsvm.anomaly.scorer import LEAST_DISTANCE, mean_of_highest
from qcsvm.core.arrays import Indices, fixed_sample, slices

_COMMON_TOKENS, _TOKENS_IN_CACHE = 2000, 128
_DOUBTFUL_SHARE, _LIKE_SHARE = 0.2, 0.4
_LEAST_PARTS, _PHOTOS_TO_COMPARE, _PATCHES_TO_COMPARE = 10, 24, 5
# In robust deviations of the logarithm of good photos' novelty, which are at least the second.
# Ordinary photos have a long tail, and reach 4 or 5.
_SUSPECT_DEVIATIONS, _LEAST_DEVIATION = 5.5, 0.12


def suspects(bank: TrainingBank, candidates: Candidates) -> Indices:
    """The good photos that are far from all the others."""
    examples, doubtful = bank.examples, bank.owners[:0]
    if len(np.unique(examples.groups[candidates.owners])) >= _LEAST_PARTS:
        doubtful = _owners_of_the_rarest(bank, candidates)
    rest = bank.without(doubtful)
    if not (len(doubtful) and len(rest.tokens)):
        return doubtful[:0]
    others = examples.sample(np.setdiff1d(examples.good, doubtful), _PHOTOS_TO_COMPARE)
    novelties = (
        rest.novelty(row, examples.grids.one(row).layers, _PATCHES_TO_COMPARE)
        for row in np.concatenate([doubtful, others])
    )
    scores = [mean_of_highest(each, _PATCHES_TO_COMPARE) for each in novelties]
    levels, usual = np.split(np.log(np.maximum(scores, LEAST_DISTANCE)), [len(doubtful)])
    deviation = max(1.48 * np.median(np.abs(usual - np.median(usual))), _LEAST_DEVIATION)
    limit = max(np.median(usual) + _SUSPECT_DEVIATIONS * deviation, np.quantile(usual, 0.95))
    return np.sort(doubtful[levels > limit])


def _owners_of_the_rarest(bank: TrainingBank, candidates: Candidates) -> Indices:
    """The greedy choice seeks out defects, and several of a kind would vouch for one another.

    A random sample seldom holds any, so the bank's tokens are held against that.
    """
    owners, matrix = candidates.owners, bank.stored.matrix
    groups, count = bank.examples.groups, len(np.unique(owners))
    common = fixed_sample(len(owners), _COMMON_TOKENS, bank.examples.seed)
    # The sample may hold some after all: as many as if each doubtful photo had one such token.
    strays = _DOUBTFUL_SHARE * len(common) / len(bank.examples.grids.one(owners[0]).tokens)
    rank = min(1 + int(strays), len(common) - 1)
    sample = candidates.layer(bank.layer, common)
    rounded, rarity = RoundedPoints.of(sample), np.empty(len(matrix), np.float32)
    for part in slices(len(matrix), _TOKENS_IN_CACHE):
        nearness = rounded.nearness(rounded.levels_of(matrix[part]))
        nearness[groups[bank.owners[part], None] == groups[owners[common]]] = -np.inf
        for _ in range(rank):
            nearness[np.arange(len(nearness)), nearness.argmax(axis=1)] = -np.inf
        rarity[part] = 1 - np.einsum("ij,ij->i", matrix[part], sample[nearness.argmax(axis=1)])
    most = min(math.ceil(_DOUBTFUL_SHARE * count), max(30, count // 16))
    order = np.argsort(-rarity, kind="stable")
    rarest = order[_firsts(bank.owners[order])[:most]]
    # The bank holds only one of several like tokens, and their photos are all in doubt.
    is_like = 1 - candidates.times(bank.layer, matrix[rarest].T) < _LIKE_SHARE * rarity[rarest]
    in_turn = np.append(owners[np.nonzero(is_like.T)[1]], bank.owners[rarest])
    return in_turn[_firsts(in_turn)[:most]]


def _firsts(values: Indices) -> Indices:
    """Where each value first occurs, in order."""
    return np.sort(np.unique(values, return_index=True)[1])
