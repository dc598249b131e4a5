"""The SVM on tokens. A defective photo's label says only that some of its tokens are defective.

So those that look most so stand for it, as its witnesses, and are chosen again after each fit
(Andrews, Tsochantaridis and Hofmann's MI-SVM).
"""

from dataclasses import dataclass, replace

import numpy as np

from qcsvm.anomaly.good_patches import GoodPatches
from qcsvm.anomaly.scorer import LEAST_DISTANCE, TokenSvm, mean_of_highest
from qcsvm.anomaly.svm_fitting import FittedSvm, SvmProblem
from qcsvm.core.arrays import Array, Indices, Mask, Vector, fixed_sample, to_float32
from qcsvm.svm.kernels.formulas import Gaussian
from qcsvm.vision.patch_grid import PatchGrid

MOST_WITNESSES = 12
_MOST_PHOTOS_A_CLASS = 300
_LEAST_GOOD_PHOTOS = 150
_NEGATIVES_FROM_BANK = 1500
_HARD_NEGATIVES = 450
# After the first fit, only so many tokens of a photo are looked at again.
_SHORTLIST = 48
# A patch counts as marked with this share of the marked pixels of the most marked patch.
_MARKED_SHARE = 0.3


def most_tokens(photos: int, count: int, rounds: int) -> int:
    """That one fit is given."""
    return (
        count * min(photos, _MOST_PHOTOS_A_CLASS) + _NEGATIVES_FROM_BANK + rounds * _HARD_NEGATIVES
    )


@dataclass(frozen=True)
class Candidates:
    """Some tokens of a training photo, and how defective each looks so far."""

    row: int
    tokens: Array
    values: Array
    may_witness: Mask  # all of them, unless the photo has a mask

    def highest(self, count: int) -> Indices:
        order = np.argsort(-self.values, kind="stable")
        return order[self.may_witness[order]][:count]

    def rescored(self, svm: TokenSvm) -> "Candidates":
        return replace(self, values=svm.values(to_float32(self.tokens)))

    def shortened(self) -> "Candidates":
        kept = np.union1d(np.argsort(-self.values)[:_SHORTLIST], self.highest(MOST_WITNESSES))
        return Candidates(self.row, self.tokens[kept], self.values[kept], self.may_witness[kept])


@dataclass(frozen=True)
class Start:
    """What does not depend on the SVM's setting."""

    good: GoodPatches
    rows: Indices  # the defective photos first
    witnesses: list[Candidates]  # of the defective ones: their most novel tokens
    marks: dict[int, Mask]

    @classmethod
    def of(cls, good: GoodPatches, uses_masks: bool) -> "Start":
        examples = good.examples
        defective = examples.sample(examples.defective, _MOST_PHOTOS_A_CLASS)
        trusted = examples.sample(good.trusted, max(len(defective), _LEAST_GOOD_PHOTOS))
        witnesses, marks = [], {}
        for row in defective.tolist():
            grid, mask = examples.grids.one(row), examples.grids.mask(row) if uses_masks else None
            covered = np.zeros(len(grid.tokens)) if mask is None else grid.covered(mask)
            marks[row] = covered >= _MARKED_SHARE * covered.max()
            values = np.zeros(len(grid.tokens))
            values[marks[row]] = _novelty(good, row, grid, marks[row])
            witnesses.append(Candidates(row, grid.tokens, values, marks[row]).shortened())
        return cls(good, np.concatenate([defective, trusted]), witnesses, marks)

    def candidates(self, row: int, svm: TokenSvm) -> Candidates:
        tokens = self.good.examples.grids.one(row).tokens
        marks = self.marks.get(row, np.ones(len(tokens), bool))
        return Candidates(row, tokens, np.empty(0), marks).rescored(svm).shortened()


def _novelty(good: GoodPatches, row: int, grid: PatchGrid, among: Mask) -> Array:
    """The product over the layers, whose distances have different scales."""
    layers = [layer[among] for layer in grid.layers]
    novelties = [bank.novelty(row, layers, MOST_WITNESSES) for bank in good.banks]
    return np.maximum(novelties, LEAST_DISTANCE).prod(axis=0)


def fit_on_witnesses(
    start: Start, problem: SvmProblem, count: int, rounds: int, top: int
) -> FittedSvm:
    """With `count` witnesses for each defective photo, in so many rounds."""
    banks, examples = start.good.banks, start.good.examples
    owners = np.concatenate([bank.owners for bank in banks])
    drawn = fixed_sample(len(owners), _NEGATIVES_FROM_BANK, examples.seed)
    negatives, owners = np.concatenate([bank.tokens for bank in banks])[drawn], owners[drawn]
    positives = start.witnesses
    photos: list[Candidates] = []
    for rounds_left in reversed(range(rounds)):
        chosen = [each.tokens[each.highest(count)] for each in positives]
        tokens = np.concatenate([*chosen, negatives])
        rows = np.repeat([each.row for each in positives], list(map(len, chosen)))
        signs = np.concatenate([np.ones(len(rows)), -np.ones(len(owners))])
        matrix = problem.matrix(tokens.astype(float))
        coefficients, gap = problem.fit(matrix, signs, is_rough=rounds_left > 0)
        svm = _expansion(problem, tokens, coefficients)
        photos = [each.rescored(svm) for each in photos] or [
            start.candidates(row, svm) for row in start.rows.tolist()
        ]
        if rounds_left:
            positives = photos[: len(positives)]
            hard, hard_owners = _hardest(photos[len(positives) :], count)
            negatives, owners = np.concatenate([negatives, hard]), np.append(owners, hard_owners)

    folds, scores = examples.inner_folds, np.zeros(len(photos))
    token_folds = folds[np.concatenate([rows, owners])]
    for fold, coefficients in problem.inner_fits(matrix, signs, token_folds):
        inner = _expansion(problem, tokens, coefficients)
        for place in np.flatnonzero(folds[start.rows] == fold):
            scores[place] = mean_of_highest(photos[place].rescored(inner).values, top)
    return FittedSvm(svm.model_copy(update={"top": top}), gap, scores)


def _hardest(photos: list[Candidates], count: int) -> tuple[Array, Indices]:
    """The tokens of good photos that look most defective, a few of each, and their photos."""
    places = [(each, place) for each in photos for place in each.highest(count)]
    hardest = sorted(places, key=lambda pair: -pair[0].values[pair[1]])[:_HARD_NEGATIVES]
    tokens = np.array([each.tokens[place] for each, place in hardest])
    return tokens, np.array([each.row for each, _ in hardest])


def _expansion(problem: SvmProblem, tokens: Array, coefficients: Vector) -> TokenSvm:
    assert isinstance(problem.kernel, Gaussian)
    # Shuffled, since all witnesses and then all good tokens would cancel badly in float32.
    support = np.random.default_rng(0).permutation(np.flatnonzero(coefficients))
    weights = coefficients[support].astype(np.float32)
    return TokenSvm(vectors=tokens[support], weights=weights, sigma=problem.kernel.sigma)
