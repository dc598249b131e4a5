"""The `tokens` step, which describes each patch of a photo by a pretrained network, and `pool`."""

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

# A size is the side, in pixels, of a square with as many pixels as the network sees of a photo.
# Automatic sizes are multiples of DINOv2's patch side.
SIZE_STEP = 14
# A config may ask for any size between these two.
LEAST_SIZE = 2 * SIZE_STEP
LARGEST_SIZE = 4200
# The automatic size aims to show the part itself at this size.
_USUAL_SIZE = 308
# It is at least this, unless that would enlarge the photo more than twice.
_SMALL_SIZE = 224
# It keeps at least this share of a photo's side, so that a speck of 5 pixels spans more than 2.
_LEAST_SCALE = 0.45
# Keeping that share never raises the size above this.
_LARGEST_AUTO_SIZE = 1400

# Tokens come from the layers at these shares of the network's depth. An early layer sees texture
# and colour, and a deep one sees shape.
_EARLY_DEPTH = 1 / 3
_DEEP_DEPTH = 5 / 6
# The pooled statistics of a photo come from about this many layers.
_SUMMARY_LAYERS = 4

# The background is skipped only above this size, since little time is saved below it.
_LARGE_SIZE = 448
# The share of foreground is estimated from this many photos.
PHOTOS_TO_SAMPLE = 16
# A foreground patch has more than this many times the median contrast of the photo's border.
_CONTRAST_OVER_BORDER = 2.5
# Its contrast is also above this, which is 12 gray levels in each of 2 × 2 pixels.
_LEAST_CONTRAST = 48
# A smaller share of foreground is not taken for a part, and a larger one would save little time.
_LEAST_FOREGROUND = 0.1
_MOST_FOREGROUND = 0.6
# The share is rounded up to a multiple of this, so that a few more photos seldom change it.
_FOREGROUND_STEP = 0.04
# A cell belongs to a located part if at least this share of its pixels does.
_LEAST_CELL_SHARE = 0.1

Pooling = Literal["mean", "mean_max", "all"]
# Each kind of pooling takes this many of the statistics in `PatchGrid.summary`, from the first.
STATISTICS = {"mean": 2, "mean_max": 3, "all": 5}


def suited_size(
    sizes: Sequence[tuple[int, int]], part_share: float = 1.0, wanted: float = math.inf
) -> int:
    """Choose `tokens.size` for photos of these (width, height) sizes, in pixels.

    Small photos are enlarged up to twice, and large ones keep nearly half of their side. A part
    that fills only `part_share` of the photo gets a larger size. A smaller size that is `wanted` is
    granted as far as small defects still show at it.
    """
    side = float(np.median(np.sqrt(np.prod(sizes, axis=1))))
    least = max(min(2 * side, _SMALL_SIZE), min(_LEAST_SCALE * side, _LARGEST_AUTO_SIZE))
    size = min(2 * side, _USUAL_SIZE / math.sqrt(part_share))
    steps = math.floor(wanted / SIZE_STEP) if wanted < size else round(size / SIZE_STEP)
    return max(LEAST_SIZE, SIZE_STEP * max(steps, round(least / SIZE_STEP)))


def outline_cells(outline: Mask, size: int, patch: int) -> Mask:
    """Convert a mask of the part's pixels to a mask of the cells of its grid of patches."""
    rows, columns = grid_shape(outline.shape[1], outline.shape[0], size, patch)
    pixels = at_size(outline[..., None].astype(np.float32), (columns * patch, rows * patch))
    shares = pixels.reshape(rows, patch, columns, patch).mean(axis=(1, 3))
    return shares >= min(_LEAST_CELL_SHARE, shares.max())


def suited_foreground(pictures: Sequence[Array], size: int, patch: int) -> float:
    """Estimate the share of a large photo that the part takes before a plain background.

    Return 1 if the photos are small or show no such background, so that every patch is run.
    """
    if size <= _LARGE_SIZE:
        return 1.0
    shares = []
    for picture in pictures:
        rows, columns = grid_shape(picture.shape[1], picture.shape[0], size, patch)
        contrast = contrasts(resized(picture, (columns * patch, rows * patch)), patch)
        rim = np.concatenate([contrast[0], contrast[-1], contrast[:, 0], contrast[:, -1]])
        stands_out = contrast > max(_CONTRAST_OVER_BORDER * np.median(rim), _LEAST_CONTRAST)
        shares.append(with_neighbours(stands_out).mean() if _is_solid(stands_out) else 1.0)
    share = float(np.quantile(shares, 0.75))
    if not _LEAST_FOREGROUND <= share <= _MOST_FOREGROUND:
        return 1.0
    return round(_FOREGROUND_STEP * math.ceil(share / _FOREGROUND_STEP), 2)


def _is_solid(stands_out: Array) -> bool:
    """Tell whether the masked patches form a solid object, and not print or edges on a surface."""
    from scipy import ndimage

    filled = ndimage.binary_fill_holes(stands_out)
    return ndimage.binary_erosion(stands_out).sum() > 0.3 * filled.sum()


class Tokens(PretrainedStep):
    """Describe each patch of a photo by DINOv2, for `nearest_good` and `local_svm`."""

    name = "tokens"
    stage = Stage.DESCRIPTOR
    takes_mixed_sizes = True
    size: Annotated[int, Field(ge=LEAST_SIZE, le=LARGEST_SIZE)] | Literal["auto"] = "auto"
    """The photo is scaled to about size × size pixels in all, keeping its aspect ratio."""
    foreground: Annotated[float, Field(ge=0.01, le=1)] | Literal["auto"] = "auto"
    """The share of the photo that is looked at in full; the rest is background, and is sampled."""
    depth: Count | Literal["auto"] = "auto"
    """The last layer that is run. Fewer layers are faster; `auto` is 10 of 12."""
    arithmetic: Arithmetic = "int8"
    """The network's number type. `float32` is two to four times slower, but matches its export."""

    def fit(self, photos: Photos, seed: int) -> PatchExtractor:
        folder, revision = self.files()
        early, deep = (
            max(round(share * depth_of(folder)), 1) for share in (_EARLY_DEPTH, _DEEP_DEPTH)
        )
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
            # The sample goes by the photos' hashes, so that adding a few photos seldom changes it.
            # A change would make the cached tokens useless.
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


class Pooler(Transform):
    """The fitted `pool` step, which turns a photo's grid of tokens into one feature vector."""

    kind = "pool"
    pooling: Pooling

    def apply(self, rows: Any) -> Rows:
        """Return a row of pooled statistics for each of the given `PatchGrids`."""
        count = STATISTICS[self.pooling]
        summaries = (rows.one(row).summary[:, :count] for row in range(len(rows)))
        return stacked((summary.astype(np.float32).ravel() for summary in summaries), len(rows))


class Pool(PhotoStep):
    """Pool a photo's tokens into one vector, for learners that need one. It follows `tokens`."""

    name = "pool"
    stage = Stage.POOL
    pooling: Pooling = "all"
    """The statistics over the patches; `all` is mean, maximum, minimum and standard deviation."""

    def fit(self, photos: Any, seed: int) -> Pooler:
        return Pooler(pooling=self.pooling)
