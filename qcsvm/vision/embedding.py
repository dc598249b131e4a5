"""The `embedding` step, which describes a whole photo by one vector from a pretrained network."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from qcsvm.core.arrays import Array
from qcsvm.core.errors import QcsvmError
from qcsvm.core.records import Count
from qcsvm.core.steps import Stage
from qcsvm.data.images import Size, resized
from qcsvm.data.photos import Photos
from qcsvm.vision.backbones.backbone import Backbone
from qcsvm.vision.backbones.files import pixel_statistics, registered, weights_hash
from qcsvm.vision.backbones.loading import PretrainedStep, backbone_from_files
from qcsvm.vision.steps import PhotoTransform
from qcsvm.vision.tiling import grid_shape

Pooling = Literal["mean", "mean_max", "all"]


class Embedder(PhotoTransform):
    """The fitted `embedding` step, which turns a picture into a vector of pooled activations.

    It stores the network's name and hash but not its weights, which are read from their files.
    """

    kind = "embedding"
    source: str
    revision: str | None
    sha256: str
    size: Size
    mean: tuple[float, float, float]
    deviation: tuple[float, float, float]
    layers: Count
    pooling: Pooling

    @property
    def backbone(self) -> Backbone:
        return backbone_from_files(
            self.source, self.revision, self.sha256, self.mean, self.deviation, self.layers
        )

    def of_picture(self, picture: Array) -> Array:
        maps = self.backbone.feature_maps(resized(picture, self.size))
        layers = zip(maps.classes, maps.patches, strict=True)
        return np.concatenate([part for layer in layers for part in self._pooled(*layer)])

    def _pooled(self, class_token: Array, tokens: Array) -> list[Array]:
        """Return one layer's class token, and statistics over its (patches, channels) tokens."""
        parts = [class_token, tokens.mean(axis=0)]
        if self.pooling != "mean":
            parts.append(tokens.max(axis=0))
        if self.pooling == "all":
            parts += [tokens.min(axis=0), tokens.std(axis=0)]
        return parts


class Embedding(PretrainedStep):
    """Describe each photo by a pretrained network's activations, pooled over the whole photo."""

    name = "embedding"
    stage = Stage.DESCRIPTOR
    size: Annotated[int, Field(ge=28, le=2048)] = 224
    """The photo is scaled to about size × size pixels in all, keeping its aspect ratio."""
    layers: Count = 4
    """How many evenly spaced layers are read, ending with the last."""
    pooling: Pooling = "all"
    """The statistics over the patches; `all` is mean, maximum, minimum and standard deviation."""

    def fit(self, photos: Photos, seed: int) -> Embedder:
        assert photos.picture is not None
        folder, revision = self.files()
        sha256 = weights_hash(folder)
        mean, deviation = pixel_statistics(folder)
        source = registered(folder, sha256) if self.is_local else self.model
        stride = backbone_from_files(source, revision, sha256, mean, deviation, self.layers).stride
        down, across = grid_shape(photos.picture[1], photos.picture[0], self.size, stride)
        embedder = Embedder(
            source=source,
            revision=revision,
            sha256=sha256,
            size=(across * stride, down * stride),
            mean=mean,
            deviation=deviation,
            layers=self.layers,
            pooling=self.pooling,
        )
        try:
            embedder.of_picture(np.zeros(photos.picture, np.uint8))
        except (ValueError, RuntimeError, TypeError) as error:
            raise QcsvmError(
                f"The backbone {self.model} cannot take photos of {embedder.size[0]}×"
                f"{embedder.size[1]}: {error}\nChange embedding.size, or choose another backbone."
            ) from error
        return embedder
