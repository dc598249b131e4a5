"""A photo's most novel tokens, without comparing each of its tokens with the whole bank."""

import numpy as np

from qcsvm.core.arrays import Array, Indices, slices
from qcsvm.model.scorers.memory_bank import MemoryBank

_GUESSING_WIDTH = 31
_BEYOND_ALL = 100
_TOKENS_A_GUESS, _TOKENS_A_CHECK = 128, 24


class NoveltySearch:
    """A token's distance to any one of the bank is at least its novelty.

    A guess at the nearest one, along the bank's principal axes, makes that bound tight. Only the
    tokens whose bound could reach the highest are then compared in full, so the result is exact.
    """

    def __init__(self, bank: MemoryBank) -> None:
        self._bank = bank
        centred = bank.matrix - bank.matrix.mean(axis=0)
        axes = np.linalg.eigh(centred.T @ centred)[1][:, -_GUESSING_WIDTH:]
        self._axes, self._projected = np.ascontiguousarray(axes), bank.matrix @ axes
        self._half_norms = np.square(self._projected).sum(axis=1) / 2

    def novelty(self, tokens: Array, count: int, left_out: Indices) -> Array:
        """Exact for so many of the most novel tokens; each other one gets a bound below those."""
        values = self._bounds(tokens, left_out)
        order = np.argsort(-values, kind="stable")
        for part in slices(len(order), _TOKENS_A_CHECK):
            if np.count_nonzero(values[order[: part.start]] > values[order[part.start]]) >= count:
                break
            values[order[part]] = self._bank.novelty(tokens[order[part]], left_out)
        return values

    def _bounds(self, tokens: Array, left_out: Indices) -> Array:
        offsets = self._half_norms.copy()
        offsets[left_out] = _BEYOND_ALL
        # The nearest has the highest ⟨x, t⟩ − ‖t‖² / 2, which a further column makes one product.
        bank = np.column_stack([self._projected, -offsets])
        points = np.column_stack([tokens @ self._axes, np.ones(len(tokens), np.float32)])
        parts = slices(len(tokens), _TOKENS_A_GUESS)
        guesses = np.concatenate([(points[part] @ bank.T).argmax(axis=1) for part in parts])
        return 1 - np.einsum("ij,ij->i", tokens, self._bank.matrix[guesses])
