"""What a pretrained network sees in a photo."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field

from qcsvm.base.arrays import Array, Matrix
from qcsvm.base.errors import QcsvmError
from qcsvm.base.records import Count
from qcsvm.data.images import Size, resized
from qcsvm.data.rows import Rows
from qcsvm.features import backbone
from qcsvm.features.base import PhotoTransform, Stage, Step

Pooling = Literal["mean", "mean_max", "all"]
# The stride of most convolutional networks.
_USUAL_STRIDE = 32


class Embedder(PhotoTransform):
    kind = "embedding"
    source: str
    revision: str | None
    sha256: str
    size: Size
    mean: tuple[float, float, float]
    deviation: tuple[float, float, float]
    layers: Count
    pooling: Pooling

    def of_picture(self, picture: Array) -> Array:
        network = backbone.network(self.source, self.revision, self.sha256)
        levels = (resized(picture, self.size) / 255 - self.mean) / self.deviation
        states = backbone.hidden_states(network, np.moveaxis(levels, 2, 0).astype(np.float32))
        count = min(self.layers, len(states))
        chosen = [states[len(states) * (step + 1) // count - 1] for step in range(count)]
        return np.concatenate([part for state in chosen for part in self._pooled(*state)])

    def _pooled(self, summary: Array, places: Array) -> list[Array]:
        parts = [summary, places.mean(axis=0)]
        if self.pooling != "mean":
            parts.append(places.max(axis=0))
        if self.pooling == "all":
            parts += [places.min(axis=0), places.std(axis=0)]
        return parts


class Embedding(Step):
    """Describe each photo by a pretrained network's activations. Needs the `embedding` extra."""

    name = "embedding"
    stage = Stage.DESCRIPTOR
    model: str = "facebook/dinov2-small"
    """A name on Hugging Face, or a folder with config.json and model.safetensors."""
    size: Annotated[int, Field(ge=28, le=2048)] = 224
    """The network sees about size × size pixels, in the photo's own shape."""
    layers: Count = 4
    """How many evenly spaced layers are read, ending with the last."""
    pooling: Pooling = "all"
    """Over the places in the photo; `all` adds the minimum and the deviation."""

    def located(self, folder: Path) -> Self:
        path = folder / self.model
        return self.model_copy(update={"model": str(path.absolute())}) if path.is_dir() else self

    def fit(self, rows: Rows, targets: Matrix) -> Embedder:
        assert rows.picture is not None
        folder, revision = backbone.locate(self.model)
        sha256 = backbone.weights_hash(folder)
        mean, deviation = backbone.pixel_statistics(folder)
        config = backbone.network(self.model, revision, sha256).config
        embedder = Embedder(
            source=self.model,
            revision=revision,
            sha256=sha256,
            size=self._input_size(rows.picture[1], rows.picture[0], config),
            mean=mean,
            deviation=deviation,
            layers=self.layers,
            pooling=self.pooling,
        )
        try:
            embedder.of_picture(np.zeros(rows.picture, np.uint8))
        except (ValueError, RuntimeError, TypeError) as error:
            raise QcsvmError(
                f"The backbone {self.model} cannot take photos of {embedder.size[0]}×"
                f"{embedder.size[1]}: {error}\nChange embedding.size, or choose another backbone."
            ) from error
        return embedder

    def _input_size(self, width: int, height: int, config: Any) -> tuple[int, int]:
        stride = getattr(config, "patch_size", None)
        stride = stride if isinstance(stride, int) else _USUAL_STRIDE
        factor = self.size / (width * height) ** 0.5 / stride
        return stride * max(1, round(width * factor)), stride * max(1, round(height * factor))
