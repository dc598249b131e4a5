"""The `tokens` step, which describes each patch of a photo by a pretrained network, and `pool`."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from qcsvm.core.arrays import Mask
from qcsvm.core.records import Count
from qcsvm.core.rows import Rows, stacked
from qcsvm.core.steps import NoFeaturesError, Stage, Transform
from qcsvm.data.photos import Photos, at_size
from qcsvm.vision.backbones.backbone import StoredBackbone, spaced_layers
from qcsvm.vision.backbones.loading import PretrainedStep, depth_of, stored_backbone
from qcsvm.vision.backbones.sessions import Arithmetic
from qcsvm.vision.patch_extractor import PatchExtractor
from qcsvm.vision.steps import PhotoStep
from qcsvm.vision.tiling import grid_shape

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

# A cell belongs to a located part if at least this share of its pixels does.
_LEAST_CELL_SHARE = 0.1

Pooling = Literal["mean", "mean_max", "all"]
# Each kind of pooling takes this many of the statistics in `PatchGrid.summary`, from the first.
STATISTICS = {"mean": 2, "mean_max": 3, "all": 5}


def usual_size(part_share: float) -> int:
    """Return the size that suits a part which fills this share of the photo, with any camera."""
    return SIZE_STEP * round(_USUAL_SIZE / math.sqrt(part_share) / SIZE_STEP)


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
    size = min(2 * side, usual_size(part_share))
    steps = math.floor(wanted / SIZE_STEP) if wanted < size else round(size / SIZE_STEP)
    return max(LEAST_SIZE, SIZE_STEP * max(steps, round(least / SIZE_STEP)))


def outline_cells(outline: Mask, size: int, patch: int) -> Mask:
    """Convert a mask of the part's pixels to a mask of the cells of its grid of patches."""
    rows, columns = grid_shape(outline.shape[1], outline.shape[0], size, patch)
    pixels = at_size(outline[..., None].astype(np.float32), (columns * patch, rows * patch))
    shares = pixels.reshape(rows, patch, columns, patch).mean(axis=(1, 3))
    return shares >= min(_LEAST_CELL_SHARE, shares.max())


class Tokens(PretrainedStep):
    """Describe each patch of a photo by DINOv2, for `nearest_good` and `local_svm`."""

    name = "tokens"
    stage = Stage.DESCRIPTOR
    takes_mixed_sizes = True
    size: Annotated[int, Field(ge=LEAST_SIZE, le=LARGEST_SIZE)] | Literal["auto"] = "auto"
    """The photo is scaled to about size × size pixels in all, keeping its aspect ratio."""
    foreground: Annotated[float, Field(ge=0.01, le=1)] | Literal["auto"] = "auto"
    """With `auto`, the belt round a located part is skipped. With any number, nothing is."""
    depth: Count | Literal["auto"] = "auto"
    """The last layer that is run. Fewer layers are faster; `auto` is 10 of 12."""
    arithmetic: Arithmetic = "int8"
    """The network's number type. `float32` is two to four times slower, but matches its export."""

    def _backbone(self) -> tuple[StoredBackbone, list[int]]:
        """Load the network, and also return the layers that give the tokens."""
        folder, revision = self.files()
        early, deep = (
            max(round(share * depth_of(folder)), 1) for share in (_EARLY_DEPTH, _DEEP_DEPTH)
        )
        deep = deep if self.depth == "auto" else self.depth
        layers = sorted({min(early, deep), deep})
        summarised = sorted({*layers, *spaced_layers(deep, _SUMMARY_LAYERS)[1:]})
        backbone = stored_backbone(self.network_name, folder, revision, summarised)
        return backbone.changed(arithmetic=self.arithmetic), layers

    def surveying_backbone(self) -> StoredBackbone | None:
        """Return the network's early layers, in the form that tells a part from its belt.

        The result is None if the network is not to be had, since other pipelines may still run.
        """
        try:
            backbone, layers = self._backbone()
        except NoFeaturesError:
            return None
        return backbone.without_positions(spaced_layers(layers[0], 2))

    def fit(self, photos: Photos, seed: int) -> PatchExtractor:
        backbone, layers = self._backbone()
        outline = photos.outline if self.foreground == "auto" else None
        if outline is not None and (outline.all() or not outline.any()):
            outline = None
        size = self.size
        if size == "auto":
            size = suited_size(photos.sizes, 1.0 if outline is None else float(outline.mean()))
        if outline is not None:
            outline = outline_cells(outline, size, backbone.stride).astype(np.uint8)
        return PatchExtractor(
            backbone=backbone,
            size=size,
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
