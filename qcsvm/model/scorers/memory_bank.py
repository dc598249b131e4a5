"""The distance of each patch from the nearest good patch anywhere, as in PatchCore."""

from functools import cached_property

import numpy as np
from pydantic import NonNegativeInt

from qcsvm.core.arrays import Array, Indices, fixed_sample, slices
from qcsvm.core.float16 import widened
from qcsvm.core.onnx_runtime import product
from qcsvm.core.records import Count, StoredMatrix
from qcsvm.core.rounded_points import RoundedPoints
from qcsvm.features.patch_grid import PatchGrid
from qcsvm.model.scorers.base import Scorer, ScorerResult

_GUESSING_WIDTH, _TOKENS_FOR_THE_AXES = 64, 1000
_TOKENS_A_GUESS, _TOKENS_A_CHECK = 128, 16
# So many of a map's highest patches are exact. Boxes and the kind of a defect go by those.
_EXACT_PATCHES = 32


class MemoryBank(Scorer):
    """A token's novelty is 1 less its highest cosine with these good tokens, in one layer."""

    kind = "memory_bank"
    layer: NonNegativeInt  # among the grid's layers
    tokens: StoredMatrix
    top: Count  # the score is the mean of so many patches

    def result(self, grid: PatchGrid) -> ScorerResult:
        novelty = self.novelty(grid.layers[self.layer], max(self.top, _EXACT_PATCHES))
        return ScorerResult.of_highest(novelty, self.top)

    @cached_property
    def matrix(self) -> Array:
        return widened(self.tokens)

    def novelty(self, tokens: Array, count: int, left_out: Indices | slice = slice(0)) -> Array:
        """Exact for so many of the most novel tokens; each other one gets a bound below those.

        The distance to any one token of the bank is such a bound, and a guess at the nearest makes
        it tight. Only tokens whose bound could reach the highest are compared with the whole bank.
        """
        values = 1 - np.einsum("ij,ij->i", tokens, self.matrix[self._guesses(tokens, left_out)])
        order, done = np.argsort(-values, kind="stable"), 0
        while done < len(order) and np.sum(values[order[:done]] > values[order[done]]) < count:
            checked = order[done : done + _TOKENS_A_CHECK * (count // _TOKENS_A_CHECK + 1)]
            cosines = product(self.matrix, tokens[checked].T).T.copy()
            cosines[:, left_out] = -1
            values[checked], done = 1 - cosines.max(axis=1), done + len(checked)
        return values

    def _guesses(self, tokens: Array, left_out: Indices | slice) -> Array:
        """The nearest along the bank's principal axes."""
        axes, bank = self._projection
        levels, parts = bank.levels_of(product(tokens, axes)), slices(len(tokens), _TOKENS_A_GUESS)
        return np.concatenate([bank.nearness(levels[x], left_out).argmax(axis=1) for x in parts])

    @cached_property
    def _projection(self) -> tuple[Array, RoundedPoints]:
        sample = self.matrix[:: max(len(self.matrix) // _TOKENS_FOR_THE_AXES, 1)]
        centred = sample - sample.mean(axis=0)
        # One step of the power method finds the axes well enough for a guess.
        start = centred[fixed_sample(len(centred), min(_GUESSING_WIDTH, centred.shape[1]))]
        axes = np.linalg.qr(centred.T @ (centred @ start.T))[0]
        return axes, RoundedPoints.of(product(self.matrix, axes))
