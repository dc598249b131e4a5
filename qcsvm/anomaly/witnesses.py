"""Training the SVM on tokens from labels of whole photos, by multiple-instance learning.

A defective photo's label says only that some of its tokens are defective. The tokens that look most
defective therefore stand for it, as its witnesses, and are chosen again after each fit. This is the
MI-SVM of Andrews, Tsochantaridis and Hofmann (2002).
"""

from dataclasses import dataclass, replace

import numpy as np

from qcsvm.anomaly.defaults import SCORING
from qcsvm.anomaly.good_patches import GoodPatches
from qcsvm.anomaly.scorer import LEAST_DISTANCE, TokenSvm, mean_of_highest
from qcsvm.anomaly.svm_fitting import FittedSvm, SvmProblem
from qcsvm.core.arrays import Array, Indices, Mask, Vector, fixed_sample, to_float32
from qcsvm.svm.kernels.formulas import Gaussian
from qcsvm.vision.patch_grid import PatchGrid

# A config may ask for at most this many witnesses for each defective photo.
MOST_WITNESSES = 12


def most_tokens(photos: int, count: int, rounds: int) -> int:
    """Return an upper bound on the number of training tokens in one fit of the SVM."""
    positives = count * min(photos, SCORING.svm_defective_photos)
    return positives + SCORING.bank_negatives + rounds * SCORING.hard_negatives


@dataclass(frozen=True)
class RankedTokens:
    """Some tokens of one training photo, with a value for how defective each looks so far."""

    row: int
    tokens: Array
    values: Array
    may_witness: Mask  # all of them, unless the photo has a mask

    def highest(self, count: int) -> Indices:
        """Return the positions of the `count` highest tokens among those that may be witnesses."""
        order = np.argsort(-self.values, kind="stable")
        return order[self.may_witness[order]][:count]

    def rescored(self, svm: TokenSvm) -> "RankedTokens":
        """Return the same tokens, with this SVM's decision values."""
        return replace(self, values=svm.values(to_float32(self.tokens)))

    def shortened(self) -> "RankedTokens":
        """Keep only the highest tokens, and the highest of those that may be witnesses."""
        kept = np.union1d(
            np.argsort(-self.values)[: SCORING.shortlist], self.highest(MOST_WITNESSES)
        )
        return RankedTokens(self.row, self.tokens[kept], self.values[kept], self.may_witness[kept])


@dataclass(frozen=True)
class FirstWitnesses:
    """The photos that the SVM on tokens learns from, and its first guess at their witnesses."""

    good: GoodPatches
    rows: Indices  # the training photos that are used, the defective ones first
    witnesses: list[RankedTokens]  # the most novel tokens of each defective photo
    marks: dict[int, Mask]  # by a defective photo's row: its tokens that may be witnesses

    @classmethod
    def of(cls, good: GoodPatches, uses_masks: bool) -> "FirstWitnesses":
        """Choose the photos, and rank each defective one's tokens by novelty, within any mask."""
        examples = good.examples
        defective = examples.sample(examples.defective, SCORING.svm_defective_photos)
        trusted = examples.sample(good.trusted, max(len(defective), SCORING.svm_good_photos))
        witnesses, marks = [], {}
        for row in defective.tolist():
            grid = examples.grids.one(row)
            mask = examples.grids.mask(row) if uses_masks else None
            covered = np.zeros(len(grid.tokens)) if mask is None else grid.covered(mask)
            marks[row] = covered >= SCORING.marked_share * covered.max()
            values = np.zeros(len(grid.tokens))
            values[marks[row]] = _novelty(good, row, grid, marks[row])
            witnesses.append(RankedTokens(row, grid.tokens, values, marks[row]).shortened())
        return cls(good, np.concatenate([defective, trusted]), witnesses, marks)

    def candidates(self, row: int, svm: TokenSvm) -> RankedTokens:
        """Score all tokens of one training photo with the SVM, and return the highest."""
        tokens = self.good.examples.grids.one(row).tokens
        marks = self.marks.get(row, np.ones(len(tokens), bool))
        return RankedTokens(row, tokens, np.empty(0), marks).rescored(svm).shortened()


def _novelty(good: GoodPatches, row: int, grid: PatchGrid, among: Mask) -> Array:
    """Return how far each token in the mask `among` is from the memory banks.

    The distances in the layers are multiplied, because they have different scales.
    """
    layers = [layer[among] for layer in grid.layers]
    novelties = [bank.novelty(row, layers, MOST_WITNESSES) for bank in good.banks]
    return np.maximum(novelties, LEAST_DISTANCE).prod(axis=0)


def fit_on_witnesses(
    start: FirstWitnesses, problem: SvmProblem, count: int, rounds: int, top: int
) -> FittedSvm:
    """Fit the SVM on tokens `rounds` times, with `count` witnesses for each defective photo.

    The scorer that results gives a photo the mean of its `top` highest patches.
    """
    banks, examples = start.good.banks, start.good.examples
    owners = np.concatenate([bank.owners for bank in banks])
    drawn = fixed_sample(len(owners), SCORING.bank_negatives, examples.seed)
    negatives, owners = np.concatenate([bank.tokens for bank in banks])[drawn], owners[drawn]
    positives = start.witnesses
    photos: list[RankedTokens] = []
    for rounds_left in reversed(range(rounds)):
        chosen = [photo.tokens[photo.highest(count)] for photo in positives]
        tokens = np.concatenate([*chosen, negatives])
        rows = np.repeat([photo.row for photo in positives], list(map(len, chosen)))
        signs = np.concatenate([np.ones(len(rows)), -np.ones(len(owners))])
        matrix = problem.matrix(tokens.astype(float))
        coefficients, gap = problem.fit(matrix, signs, is_rough=rounds_left > 0)
        svm = _token_svm(problem, tokens, coefficients, examples.seed)
        if photos:
            photos = [photo.rescored(svm) for photo in photos]
        else:
            photos = [start.candidates(row, svm) for row in start.rows.tolist()]
        if rounds_left:
            positives = photos[: len(positives)]
            hard, hard_owners = _hard_negatives(photos[len(positives) :], count)
            negatives, owners = np.concatenate([negatives, hard]), np.append(owners, hard_owners)

    folds, scores = examples.inner_folds, np.zeros(len(photos))
    token_folds = folds[np.concatenate([rows, owners])]
    for fold, coefficients in problem.inner_fits(matrix, signs, token_folds):
        inner = _token_svm(problem, tokens, coefficients, examples.seed)
        for place in np.flatnonzero(folds[start.rows] == fold):
            scores[place] = mean_of_highest(photos[place].rescored(inner).values, top)
    return FittedSvm(svm.model_copy(update={"top": top}), gap, scores)


def _hard_negatives(photos: list[RankedTokens], count: int) -> tuple[Array, Indices]:
    """Return the highest-scoring good tokens, up to `count` per photo, and their photos' rows."""
    places = [(photo, place) for photo in photos for place in photo.highest(count)]
    hardest = sorted(places, key=lambda pair: -pair[0].values[pair[1]])[: SCORING.hard_negatives]
    tokens = np.array([photo.tokens[place] for photo, place in hardest])
    return tokens, np.array([photo.row for photo, _ in hardest])


def _token_svm(problem: SvmProblem, tokens: Array, coefficients: Vector, seed: int) -> TokenSvm:
    """Build the SVM scorer from the training tokens whose coefficients are not zero."""
    assert isinstance(problem.kernel, Gaussian)
    # Summing all witnesses and then all good tokens would lose precision in float32, so they are
    # shuffled.
    support = np.random.default_rng(seed).permutation(np.flatnonzero(coefficients))
    weights = coefficients[support].astype(np.float32)
    return TokenSvm(vectors=tokens[support], weights=weights, sigma=problem.kernel.sigma)
