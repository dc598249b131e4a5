"""A grid of pretrained features for each photo, at a resolution that suits the photos."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from qcsvm.core.arrays import Array, Matrix
from qcsvm.core.errors import ConfigError
from qcsvm.data.images import resized
from qcsvm.data.photos import Photos
from qcsvm.features.backbones.backbone import spaced_layers
from qcsvm.features.backbones.dinov2 import is_dinov2, read_dinov2
from qcsvm.features.backbones.files import pixel_statistics, weights_hash
from qcsvm.features.base import Stage
from qcsvm.features.patch_extractor import PatchExtractor
from qcsvm.features.pretrained import PretrainedStep
from qcsvm.features.tiling import contrasts, grid_shape, with_neighbours

SIZE_STEP = 28
LARGEST_SIZE = 4200
# A speck of 5 pixels still spans more than 2.
_LEAST_SCALE = 0.45
_LEAST_SIZE, _SMALL_SIZE, _USUAL_SIZE, _LARGEST_AUTO_SIZE = 224, 336, 448, 1400
_LAYERS = 4
PHOTOS_TO_SAMPLE = 16
# Against the contrast that is usual on the photo's rim; and at least 12 levels in 2 × 2 pixels.
_STANDING_OUT, _LEAST_CONTRAST = 2.5, 48
# Below this there is no part in front of a background, and above it little is to be saved.
_LEAST_FOREGROUND, _MOST_FOREGROUND = 0.1, 0.6
_FOREGROUND_STEP = 0.04


def suited_size(sizes: Sequence[tuple[int, int]], wanted: float = math.inf) -> int:
    """Small photos are enlarged, up to twice, and large ones keep nearly half of their side.

    A smaller size that is `wanted` is given, as far as small defects still show at it.
    """
    side = float(np.median(np.sqrt(np.prod(sizes, axis=1))))
    least = max(min(2 * side, _LEAST_SIZE), min(_LEAST_SCALE * side, _LARGEST_AUTO_SIZE))
    size = max(min(2 * side, _SMALL_SIZE), min(side, _USUAL_SIZE))
    steps = math.floor(wanted / SIZE_STEP) if wanted < size else round(size / SIZE_STEP)
    return SIZE_STEP * max(2, steps, round(least / SIZE_STEP))


def suited_foreground(pictures: Sequence[Array], size: int, patch: int) -> float:
    """The share that the part takes, where large photos show it before a plain background."""
    if size <= _USUAL_SIZE:
        return 1.0
    shares = []
    for picture in pictures:
        rows, columns = grid_shape(picture.shape[1], picture.shape[0], size, patch)
        contrast = contrasts(resized(picture, (columns * patch, rows * patch)), patch)
        rim = np.concatenate([contrast[0], contrast[-1], contrast[:, 0], contrast[:, -1]])
        stands_out = contrast > max(_STANDING_OUT * np.median(rim), _LEAST_CONTRAST)
        shares.append(with_neighbours(stands_out).mean() if _is_solid(stands_out) else 1.0)
    share = float(np.quantile(shares, 0.75))
    if not _LEAST_FOREGROUND <= share <= _MOST_FOREGROUND:
        return 1.0
    return round(_FOREGROUND_STEP * math.ceil(share / _FOREGROUND_STEP), 2)


def _is_solid(stands_out: Array) -> bool:
    """Whether it is an object, and not print or edges on a surface that is itself the part."""
    from scipy import ndimage

    filled = ndimage.binary_fill_holes(stands_out)
    return ndimage.binary_erosion(stands_out).sum() > 0.3 * filled.sum()


class Tokens(PretrainedStep):
    """Describe each place of a photo by DINOv2, for `nearest_good` and `local_svm`."""

    name = "tokens"
    stage = Stage.DESCRIPTOR
    takes_mixed_sizes = True
    size: Annotated[int, Field(ge=SIZE_STEP, le=LARGEST_SIZE)] | Literal["auto"] = "auto"
    """The network sees about size × size pixels, in the photo's own shape."""
    foreground: Annotated[float, Field(ge=0.01, le=1)] | Literal["auto"] = "auto"
    """The share of the photo that is looked at in full; the rest is background, and is sampled."""

    def fit(self, rows: Photos, targets: Matrix) -> PatchExtractor:
        folder, revision = self.files()
        if not is_dinov2(folder):
            raise ConfigError(
                f"tokens.model is {self.model}, but the step runs only DINOv2 of the small, base "
                "or large size, without registers. The embedding step takes other networks."
            )
        network = read_dinov2(folder).in_eight_bits()
        size = suited_size(rows.sizes) if self.size == "auto" else self.size
        foreground = self.foreground
        if foreground == "auto":
            # By content, so that a few more photos mostly leave the sample, and the cache, as is.
            sample = np.argsort(rows.digests)[:PHOTOS_TO_SAMPLE]
            foreground = suited_foreground([rows.one(row) for row in sample], size, network.patch)
        mean, deviation = pixel_statistics(folder)
        layers = spaced_layers(len(network.blocks), _LAYERS)
        unprobed = PatchExtractor(
            source=self.model,
            revision=revision,
            sha256=weights_hash(folder),
            network=network,
            mean=mean,
            deviation=deviation,
            size=size,
            foreground=foreground,
            layers=layers,
            place_layers=(layers[(len(layers) - 1) // 2], layers[-1]),
            probe=np.zeros(0),
        )
        return unprobed.changed(probe=unprobed.backbone.probed("float32"))
