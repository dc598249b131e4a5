"""A grid of pretrained features for each photo, at a resolution that suits the photos."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from qcsvm.core.arrays import Array, Mask
from qcsvm.core.records import Count
from qcsvm.core.rows import Rows, stacked
from qcsvm.core.steps import Stage, Transform
from qcsvm.data.images import resized
from qcsvm.data.photos import Photos, at_size
from qcsvm.vision.backbones.backbone import spaced_layers
from qcsvm.vision.backbones.loading import PretrainedStep, depth_of, stored_backbone
from qcsvm.vision.backbones.sessions import Arithmetic
from qcsvm.vision.patch_extractor import PatchExtractor
from qcsvm.vision.steps import PhotoStep
from qcsvm.vision.tiling import contrasts, grid_shape, with_neighbours

SIZE_STEP = 14
# A speck of 5 pixels still spans more than 2.
_LEAST_SCALE = 0.45
# The side of a square with as many pixels as the network sees of the part.
_SMALL_SIZE, _USUAL_SIZE, _LARGE_SIZE, _LARGEST_AUTO_SIZE = 224, 308, 448, 1400
# As shares of the network's depth: an early layer sees texture and colour, and a deep one shape.
_DEPTHS = (1 / 3, 5 / 6)
_SUMMARY_LAYERS = 4
PHOTOS_TO_SAMPLE = 16
# Against the contrast that is usual on the photo's rim; and at least 12 levels in 2 × 2 pixels.
_STANDING_OUT, _LEAST_CONTRAST = 2.5, 48
# Below this there is no part in front of a background, and above it little is to be saved.
_LEAST_FOREGROUND, _MOST_FOREGROUND = 0.1, 0.6
_FOREGROUND_STEP = 0.04
# A cell is the part's with this share of its pixels.
_LEAST_OF_A_CELL = 0.1
# How many of a summary's statistics each takes; the class token comes first.
STATISTICS = {"mean": 2, "mean_max": 3, "all": 5}

LEAST_SIZE, LARGEST_SIZE = 2 * SIZE_STEP, 4200


def suited_size(
    sizes: Sequence[tuple[int, int]], part_share: float = 1.0, wanted: float = math.inf
) -> int:
    """Small photos are enlarged, up to twice, and large ones keep nearly half of their side.

    A smaller size that is `wanted` is given, as far as small defects still show at it.
    """
    side = float(np.median(np.sqrt(np.prod(sizes, axis=1))))
    least = max(min(2 * side, _SMALL_SIZE), min(_LEAST_SCALE * side, _LARGEST_AUTO_SIZE))
    size = min(2 * side, _USUAL_SIZE / math.sqrt(part_share))
    steps = math.floor(wanted / SIZE_STEP) if wanted < size else round(size / SIZE_STEP)
    return max(LEAST_SIZE, SIZE_STEP * max(steps, round(least / SIZE_STEP)))


def outline_cells(outline: Mask, size: int, patch: int) -> Mask:
    """From the part's pixels to its cells."""
    rows, columns = grid_shape(outline.shape[1], outline.shape[0], size, patch)
    pixels = at_size(outline[..., None].astype(np.float32), (columns * patch, rows * patch))
    shares = pixels.reshape(rows, patch, columns, patch).mean(axis=(1, 3))
    return shares >= min(_LEAST_OF_A_CELL, shares.max())


def suited_foreground(pictures: Sequence[Array], size: int, patch: int) -> float:
    """The share that the part takes, where large photos show it before a plain background."""
    if size <= _LARGE_SIZE:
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
    """Describe each patch of a photo by DINOv2, for `nearest_good` and `local_svm`."""

    name = "tokens"
    stage = Stage.DESCRIPTOR
    takes_mixed_sizes = True
    size: Annotated[int, Field(ge=LEAST_SIZE, le=LARGEST_SIZE)] | Literal["auto"] = "auto"
    """The network sees about size × size pixels, in the photo's own shape."""
    foreground: Annotated[float, Field(ge=0.01, le=1)] | Literal["auto"] = "auto"
    """The share of the photo that is looked at in full; the rest is background, and is sampled."""
    depth: Count | Literal["auto"] = "auto"
    """The last layer that is run. Fewer layers are faster; `auto` is 10 of 12."""
    arithmetic: Arithmetic = "int8"
    """`float32` takes two to four times as long, and gives the same scores as its export."""

    def fit(self, photos: Photos, seed: int) -> PatchExtractor:
        folder, revision = self.files()
        early, deep = (max(round(share * depth_of(folder)), 1) for share in _DEPTHS)
        deep = deep if self.depth == "auto" else self.depth
        layers = sorted({min(early, deep), deep})
        summarised = sorted({*layers, *spaced_layers(deep, _SUMMARY_LAYERS)[1:]})
        backbone = stored_backbone(self.network_name, folder, revision, summarised)
        backbone = backbone.changed(arithmetic=self.arithmetic)
        outline = photos.outline if self.foreground == "auto" else None
        if outline is not None and (outline.all() or not outline.any()):
            outline = None
        size, foreground = self.size, self.foreground
        if size == "auto":
            size = suited_size(photos.sizes, 1.0 if outline is None else float(outline.mean()))
        if foreground == "auto" and photos.outline is not None:
            foreground = 1.0
        elif foreground == "auto":
            # By content, so that a few more photos mostly leave the sample, and the cache, as is.
            sample = np.argsort(photos.digests)[:PHOTOS_TO_SAMPLE]
            foreground = suited_foreground(
                [photos.one(row) for row in sample], size, backbone.stride
            )
        if outline is not None:
            outline = outline_cells(outline, size, backbone.stride).astype(np.uint8)
        return PatchExtractor(
            backbone=backbone,
            size=size,
            foreground=foreground,
            token_layers=tuple((layer,) for layer in layers),
            outline=outline,
        )


Pooling = Literal["mean", "mean_max", "all"]


class Pooler(Transform):
    kind = "pool"
    pooling: Pooling

    def apply(self, rows: Any) -> Rows:
        """Takes `PatchGrids`."""
        count = STATISTICS[self.pooling]
        summaries = (rows.one(row).summary[:, :count] for row in range(len(rows)))
        return stacked((summary.astype(np.float32).ravel() for summary in summaries), len(rows))


class Pool(PhotoStep):
    """Describe each photo by its tokens as a whole. It follows `tokens`."""

    name = "pool"
    stage = Stage.POOL
    pooling: Pooling = "all"
    """Over the places in the photo; `all` adds the minimum and the deviation."""

    def fit(self, photos: Any, seed: int) -> Pooler:
        return Pooler(pooling=self.pooling)
