"""The distance of each patch from the nearest good patch anywhere, as in PatchCore."""

from functools import cached_property

import numpy as np
from pydantic import NonNegativeInt

from qcsvm.core.arrays import Array, Indices, slices
from qcsvm.core.records import Count, StoredMatrix
from qcsvm.features.patch_grid import PatchGrid
from qcsvm.model.scorers.base import Scorer, ScorerResult

_GUESSING_WIDTH, _TOKENS_FOR_THE_AXES = 32, 1000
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
        return self.tokens.astype(np.float32)

    def novelty(self, tokens: Array, count: int, left_out: Indices | slice = slice(0)) -> Array:
        """Exact for so many of the most novel tokens; each other one gets a bound below those.

        The distance to any one token of the bank is such a bound, and a guess at the nearest makes
        it tight. Only tokens whose bound could reach the highest are compared with the whole bank.
        """
        values = 1 - np.einsum("ij,ij->i", tokens, self.matrix[self._guesses(tokens, left_out)])
        order, done = np.argsort(-values, kind="stable"), 0
        while done < len(order) and np.sum(values[order[:done]] > values[order[done]]) < count:
            checked = order[done : done + count + _TOKENS_A_CHECK]
            cosines = self.matrix @ tokens[checked].T
            cosines[left_out] = -1
            values[checked], done = 1 - cosines.max(axis=0), done + len(checked)
        return values

    def _guesses(self, tokens: Array, left_out: Indices | slice) -> Array:
        """The nearest along the bank's principal axes."""
        axes, bank = self._projection
        points = np.column_stack([tokens @ axes, np.ones(len(tokens), np.float32)])
        guesses = []
        for part in slices(len(tokens), _TOKENS_A_GUESS):
            nearness = points[part] @ bank
            nearness[:, left_out] = -np.inf
            guesses.append(nearness.argmax(axis=1))
        return np.concatenate(guesses)

    @cached_property
    def _projection(self) -> tuple[Array, Array]:
        sample = self.matrix[:: max(len(self.matrix) // _TOKENS_FOR_THE_AXES, 1)]
        centred = sample - sample.mean(axis=0)
        axes = np.ascontiguousarray(np.linalg.eigh(centred.T @ centred)[1][:, -_GUESSING_WIDTH:])
        projected = self.matrix @ axes
        # The nearest has the highest ⟨x, t⟩ − ‖t‖² / 2, which a further row makes one product.
        return axes, np.vstack([projected.T, -np.square(projected).sum(axis=1) / 2])
