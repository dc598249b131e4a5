"""The one way to run a network: a picture in, and the feature maps of chosen layers out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Annotated, Protocol, Self

import numpy as np
from pydantic import Field

from qcsvm.core.arrays import Array, Indices
from qcsvm.core.errors import QcsvmError
from qcsvm.core.progress import log
from qcsvm.core.records import Count, StoredVector
from qcsvm.vision.backbones.files import Colour
from qcsvm.vision.backbones.sessions import Arithmetic, hidden_states
from qcsvm.vision.backbones.transformer import SharedTransformer, WithCaches

_PROBE_SIDE = 3
# In any one number of a vector of length 1. Rounding stays a hundred times below it.
_FLOAT32_TOLERANCE = 1e-3
# In 1 − cosine. Rounding stays five times below it.
_INT8_TOLERANCE = 6e-3


@dataclass(frozen=True, eq=False)
class FeatureMaps:
    """What a backbone sees in one picture, in float32, with an item for each of its layers."""

    # (channels,): the class token, which describes the whole picture. Empty if there is none.
    classes: tuple[Array, ...]
    patches: tuple[Array, ...]  # (cells, channels), in the order of the cells


class Backbone(Protocol):
    @property
    def stride(self) -> int:
        """The pixels from one cell to the next."""

    def feature_maps(self, picture: Array) -> FeatureMaps:
        """From (height, width, 1 or 3) levels of 0 to 255, with sides that the stride divides."""


class StoredBackbone(WithCaches):
    """A vision transformer with its weights, so that a model needs no download."""

    kind = "backbone"
    source: str
    revision: str | None
    sha256: str  # of the files that the network was read from
    network: SharedTransformer
    mean: Colour
    deviation: Colour
    layers: Annotated[tuple[Count, ...], Field(min_length=1)]  # counting from 1
    arithmetic: Arithmetic
    # What `probed` gave in float32 at training. Empty in a backbone that no model file holds.
    probe: StoredVector

    @property
    def stride(self) -> int:
        return self.network.patch

    @property
    def channels(self) -> int:
        return self.network.width

    def feature_maps(self, picture: Array, cells: Indices | None = None) -> FeatureMaps:
        """`cells` are positions in the flattened grid. The network sees no other patch."""
        return self._run(picture, cells, self.arithmetic_here)

    def _run(self, picture: Array, cells: Indices | None, arithmetic: Arithmetic) -> FeatureMaps:
        patches = as_patches(picture, self.stride)
        rows, columns = patches.shape[:2]
        places = np.divmod(np.arange(rows * columns) if cells is None else cells, columns)
        given = self._normalised(patches[places]), self._positions_for(rows, columns)[places]
        states = hidden_states(self.network, self.layers, arithmetic, *given)
        first = len(self.network.leading)
        return FeatureMaps(tuple(x[0] for x in states), tuple(x[first:] for x in states))

    def _normalised(self, patches: Array) -> Array:
        """From (count, side, side, 1 or 3) levels to a row for each patch."""
        factor = (1 / np.multiply(self.deviation, 255)).astype(np.float32)
        offset = np.divide(self.mean, self.deviation).astype(np.float32)
        levels = np.broadcast_to(patches, (*patches.shape[:3], 3)).astype(np.float32)
        # Whole rows at a time: numpy is slow over an axis of three.
        levels = levels.reshape(len(patches), -1)
        levels *= np.tile(factor, self.stride**2)
        levels -= np.tile(offset, self.stride**2)
        return levels

    @cached_property
    def _positions_for(self) -> Callable[[int, int], Array]:
        return lru_cache(maxsize=4)(self.network.positions_for)

    def probed(self, arithmetic: Arithmetic) -> Array:
        """The last layer's class token for a fixed pattern, at length 1."""
        side, count = self.stride, _PROBE_SIDE
        pattern = (np.arange(3 * (count * side) ** 2) ** 2 % 251).astype(np.uint8)
        picture = pattern.reshape(count, count, side, -1).swapaxes(1, 2)
        maps = self._run(picture.reshape(count * side, -1, 3), None, arithmetic)
        return l2_normalize(maps.classes[-1])

    def with_probe(self) -> Self:
        return self.changed(probe=self.probed("float32"))

    @cached_property
    def arithmetic_here(self) -> Arithmetic:
        """The fastest arithmetic in which this machine reproduces the probe."""
        if not len(self.probe):
            return self.arithmetic
        if self.arithmetic == "int8" and 1 - self.probed("int8") @ self.probe <= _INT8_TOLERANCE:
            return "int8"
        error = np.abs(self.probed("float32") - self.probe).max()
        if not error <= _FLOAT32_TOLERANCE:
            raise QcsvmError(
                "This machine does not compute the model's network as the one that trained it "
                f"did: a test pattern's features are off by {error:.2g}. Copy the model again, "
                "and install the latest onnxruntime."
            )
        if self.arithmetic == "int8":
            log.warning(
                "This machine's int8 arithmetic does not reproduce the model's test pattern, so "
                "the network runs in float32, which does. A photo takes about twice as long."
            )
        return "float32"


def as_patches(picture: Array, side: int) -> Array:
    """From (height, width, channels) to (rows, columns, side, side, channels)."""
    height, width, channels = picture.shape
    return picture.reshape(height // side, side, width // side, side, channels).swapaxes(1, 2)


def l2_normalize(vectors: Array) -> Array:
    return vectors * np.einsum("...i,...i", vectors, vectors)[..., None] ** -0.5


def spaced_layers(depth: int, count: int) -> tuple[int, ...]:
    """Evenly spaced, counting from 1 and ending with the last."""
    count = min(count, depth)
    return tuple(depth * (step + 1) // count for step in range(count))
