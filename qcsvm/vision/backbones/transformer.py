"""The weights of a vision transformer, in the form in which a model file holds them."""

import weakref
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator

from qcsvm.core.arrays import Array
from qcsvm.core.cache import fields_hash
from qcsvm.core.records import Count, Positive, Stored, StoredMatrix, StoredVector
from qcsvm.core.threads import one_blas_thread

# So many inputs share a scale. With one scale for all, a few large weights coarsen the rest.
_GROUP = 32
_CUBIC_SHARPNESS = -0.75


class Dense(Stored):
    """x @ W + bias, where each row of `scales` multiplies an equal share of W's rows."""

    kind = "dense_layer"
    weights: StoredMatrix  # inputs × outputs
    scales: StoredMatrix
    bias: StoredVector

    @classmethod
    def of(cls, weights: Array, bias: Array) -> Self:
        ones = np.ones((1, len(bias)), np.float32)
        return cls(weights=weights.astype(np.float32), scales=ones, bias=bias.astype(np.float32))

    def in_eight_bits(self) -> Self:
        inputs, outputs = self.weights.shape
        groups = self.weights.reshape(-1, np.gcd(inputs, _GROUP), outputs)
        scales = np.maximum(np.abs(groups).max(axis=1), np.float32(1e-20)) / np.float32(127)
        whole = np.rint(groups / scales[:, None]).astype(np.int8).reshape(inputs, outputs)
        return self.model_copy(update={"weights": whole, "scales": scales})


class Block(Stored):
    """Attention and then a perceptron. The gains of its norms are folded into the weights."""

    kind = "transformer_block"
    attend: Dense  # to queries, keys and values
    mix: Dense
    expand: Dense
    contract: Dense


class WithCaches(Stored):
    """A record with cached properties, which `model_copy` would carry over to a changed copy."""

    def changed(self, **fields: Any) -> Self:
        kept = {name: getattr(self, name) for name in type(self).model_fields}
        return type(self)(**kept | fields)


class Transformer(WithCaches):
    kind = "transformer"
    patch: Count  # pixels on a side
    heads: Count
    epsilon: Positive
    embed: Dense  # from a patch's normalised pixels, as (row, column, channel)
    # The class token, and any registers: they come before the patches.
    leading: StoredMatrix
    positions: StoredMatrix  # of a square grid, row by row
    blocks: tuple[Block, ...]
    gain: StoredVector  # this and the shift are the final norm's
    shift: StoredVector
    # Where the blocks work in rotated axes: states @ rotation are in the published ones.
    rotation: StoredMatrix | None = None

    @property
    def width(self) -> int:
        return len(self.gain)

    def in_eight_bits(self) -> Self:
        """A quarter of the size. It still runs in float32, which processors agree on."""
        blocks = tuple(
            Block(**{name: layer.in_eight_bits() for name, layer in block}) for block in self.blocks
        )
        return self.changed(blocks=blocks)

    def positions_for(self, rows: int, columns: int) -> Array:
        """The position embeddings of a grid: (rows, columns, width)."""
        side = round(len(self.positions) ** 0.5)
        with one_blas_thread:
            across = _cubic_weights(side, columns) @ self.positions.reshape(side, side, -1)
            down = _cubic_weights(side, rows) @ across.reshape(side, -1)
        return down.reshape(rows, columns, -1).astype(np.float32)

    @cached_property
    def identity(self) -> str:
        return fields_hash(self)


_in_memory: weakref.WeakValueDictionary[str, Transformer] = weakref.WeakValueDictionary()


def _shared(network: Transformer) -> Transformer:
    return _in_memory.setdefault(network.identity, network)


# Models, views and regions with equal weights hold one copy of them.
SharedTransformer = Annotated[Transformer, AfterValidator(_shared)]


def _cubic_weights(old: int, new: int) -> Array:
    """The matrix of PyTorch's bicubic resizing, with which the network was trained."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    x, a = np.abs(taps - centres[:, None]), _CUBIC_SHARPNESS
    weights = np.where(x <= 1, ((a + 2) * x - a - 3) * x**2 + 1, a * (((x - 5) * x + 8) * x - 4))
    matrix = np.zeros((new, old))
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1)), weights)
    return matrix
