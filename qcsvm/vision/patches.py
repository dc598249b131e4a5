"""The `patches` step: unsupervised features after Coates and Ng (2011).

Small patches of a photo are expressed in a learnt dictionary of patterns, called atoms. The
coefficients, or codes, are then pooled over a coarse grid into one vector for the photo.
"""

import math
from functools import cached_property
from itertools import pairwise, product
from typing import Annotated, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field

from qcsvm.core.arrays import Array, slices
from qcsvm.core.errors import ConfigError
from qcsvm.core.records import Count, NotNegative, StoredMatrix, StoredVector
from qcsvm.core.steps import NoFeaturesError, Stage
from qcsvm.data.photos import Photos
from qcsvm.vision.steps import PhotoStep, PhotoTransform

Coding = Literal["soft_threshold", "nearest", "sparse"]
Pooling = Literal["mean", "max", "mean_max"]

# Stored models depend on these two constants, so they must never change.
# This is added to a patch's variance, in squared gray levels, so that normalising a flat patch
# does not amplify the sensor's noise.
CONTRAST_FLOOR = 100.0
# Sparse coding takes this many steps of FISTA.
_SHRINKAGE_STEPS = 60

# Before whitening, this share of the mean variance is added to the variance along each axis.
_WHITENING_FLOOR = 0.1
_PATCHES_TO_LEARN_FROM = 40_000
_PHOTOS_TO_LEARN_FROM = 400
_PATCHES_PER_BATCH = 512
_MOST_CELLS_PER_SIDE = 16

Cells = Annotated[int, Field(ge=1, le=_MOST_CELLS_PER_SIDE)]
PatchSide = Annotated[int, Field(ge=2, le=32)]


def _windows(picture: Array, size: int) -> Array:
    """Return a view of all size × size patches, shaped (down, across, size, size, channels)."""
    return sliding_window_view(picture, (size, size, picture.shape[2]))[:, :, 0]


def _normalised(windows: Array) -> Array:
    """Flatten each patch to a row, subtract its mean and divide it by its contrast."""
    length = int(np.prod(windows.shape[-3:]))
    patches = windows.astype(np.float32, order="C").reshape(-1, length)
    patches -= (patches @ np.full(length, 1 / length, np.float32))[:, None]
    patches /= np.sqrt(np.einsum("ij,ij->i", patches, patches) / length + CONTRAST_FLOOR)[:, None]
    return patches


class PatchCoder(PhotoTransform):
    """The fitted `patches` step, which turns a picture into a vector of pooled patch codes."""

    kind = "patches"
    size: PatchSide
    stride: Count
    grid: tuple[Cells, Cells]  # cells down and across
    mean: StoredVector
    whitening: StoredMatrix
    atoms: StoredMatrix  # one atom to a row, each of length 1
    coding: Coding
    sparsity: NotNegative
    pooling: Pooling

    @cached_property
    def filters(self) -> tuple[Array, Array]:
        """Return the matrix and offset for which patch @ matrix − offset gives the responses."""
        matrix = self.whitening @ self.atoms.T
        return matrix, self.mean @ matrix

    @cached_property
    def _step_size(self) -> float:
        return float(1 / np.linalg.norm(self.atoms, 2) ** 2)

    def windows(self, picture: Array) -> Array:
        """Return a view of the picture's patches, one every `stride` pixels in each direction."""
        return _windows(picture, self.size)[:: self.stride, :: self.stride]

    def cells(self, down: int, across: int) -> list[tuple[slice, slice]]:
        """Divide down × across patch positions into pooling cells, as row and column slices."""
        spans = (
            [slice(*ends) for ends in pairwise(k * count // cells for k in range(cells + 1))]
            for count, cells in zip((down, across), self.grid, strict=True)
        )
        return list(product(*spans))

    def codes(self, patches: Array) -> Array:
        """Encode normalised patches, one to a row, as (patches, atoms) non-negative codes."""
        matrix, offset = self.filters
        responses = patches @ matrix
        if self.coding == "nearest":
            nearest = (responses - offset).argmax(axis=1)
            return (nearest[:, None] == np.arange(len(self.atoms))).astype(np.float32)
        responses -= offset + np.float32(self.sparsity)
        if self.coding == "sparse":
            return self._lasso_codes(responses)
        return np.maximum(responses, 0, out=responses)

    def _lasso_codes(self, responses: Array) -> Array:
        """Minimise ½‖patch − codes·atoms‖² + sparsity·Σ codes over codes ≥ 0, by FISTA."""
        codes = ahead = np.zeros_like(responses)
        for step in range(_SHRINKAGE_STEPS):
            gradient = ahead @ self.atoms @ self.atoms.T - responses
            previous, codes = codes, np.maximum(ahead - self._step_size * gradient, 0)
            ahead = codes + step / (step + 3) * (codes - previous)
        return codes

    def of_picture(self, picture: Array) -> Array:
        windows = self.windows(picture)
        means: list[Array] = []
        maxima: list[Array] = []
        for cell in self.cells(*windows.shape[:2]):
            patches = _normalised(windows[cell])
            total, largest = np.zeros((2, len(self.atoms)), np.float32)
            for part in slices(len(patches), _PATCHES_PER_BATCH):
                codes = self.codes(patches[part])
                total += np.ones(len(codes), np.float32) @ codes
                np.maximum(largest, codes.max(axis=0), out=largest)
            means.append(total / len(patches))
            maxima.append(largest)
        pooled = {"mean": means, "max": maxima, "mean_max": means + maxima}
        return np.concatenate(pooled[self.pooling])


class Patches(PhotoStep):
    """Learn a dictionary of small patterns, and measure how much of each a photo shows."""

    name = "patches"
    stage = Stage.DESCRIPTOR
    is_costly_to_fit = True
    size: PatchSide = 8
    """The side of a patch, in pixels."""
    stride: Count = 2
    """The distance from one patch to the next, in pixels."""
    atoms: Annotated[int, Field(ge=2, le=4096)] = 200
    """The number of patterns in the dictionary."""
    dictionary: Literal["kmeans", "sparse_coding"] = "kmeans"
    """How the dictionary is learnt."""
    coding: Coding = "soft_threshold"
    """How a patch is expressed in the dictionary's patterns."""
    sparsity: NotNegative = 0.25
    """The soft threshold, and the weight of the ℓ1 penalty in sparse coding."""
    cells: Cells = 3
    """A photo is pooled over about cells × cells regions, each of which is roughly square."""
    pooling: Pooling = "mean_max"
    """How a region's codes are joined: `max` finds small defects, `mean` changes of texture."""

    def fit(self, photos: Photos, seed: int) -> PatchCoder:
        assert photos.picture is not None
        height, width, _ = photos.picture
        if self.size > min(height, width):
            raise ConfigError(f"patches.size is {self.size}, but the photos are {width}×{height}.")
        patches = self._sample(photos, seed).astype(np.float64)
        if not patches.any():
            raise NoFeaturesError("patches finds nothing to learn: every photo is one flat level.")
        mean = patches.mean(axis=0)
        variances, axes = np.linalg.eigh(np.cov(patches, rowvar=False))
        whitening = axes / np.sqrt(variances + _WHITENING_FLOOR * variances.mean()) @ axes.T
        atoms = self._learn(((patches - mean) @ whitening).astype(np.float32), seed)
        atoms /= np.linalg.norm(atoms, axis=1, keepdims=True).clip(1e-12)
        return PatchCoder(
            grid=self._grid(height, width),
            mean=mean.astype(np.float32),
            whitening=whitening.astype(np.float32),
            atoms=atoms,
            **self.model_dump(include={"size", "stride", "coding", "sparsity", "pooling"}),
        )

    def _grid(self, height: int, width: int) -> tuple[int, int]:
        """Choose the rows and columns of pooling cells that are about square, and not empty."""
        side = (height * width) ** 0.5 / self.cells
        down, across = (
            max(
                1,
                min(
                    round(extent / side), _MOST_CELLS_PER_SIDE, (extent - self.size) // self.stride
                ),
            )
            for extent in (height, width)
        )
        return down, across

    def _sample(self, photos: Photos, seed: int) -> Array:
        """Draw random patches from the photos, and return them normalised, one to a row."""
        rng = np.random.default_rng(seed)
        pictures = photos.take(rng.permutation(len(photos))[:_PHOTOS_TO_LEARN_FROM]).pictures()
        per_photo = math.ceil(_PATCHES_TO_LEARN_FROM / len(pictures))
        chosen = []
        for picture in pictures:
            windows = _windows(picture, self.size)
            chosen.append(
                windows[tuple(rng.integers(count, size=per_photo) for count in windows.shape[:2])]
            )
        return _normalised(np.concatenate(chosen))

    def _learn(self, patches: Array, seed: int) -> Array:
        """Learn the dictionary from whitened patches, and return it with one atom to a row."""
        from sklearn.cluster import KMeans
        from sklearn.decomposition import MiniBatchDictionaryLearning
        from threadpoolctl import threadpool_limits

        # scikit-learn takes only seeds of 32 bits.
        seed %= 2**32
        # One thread sums in one order, so the dictionary is the same on every run.
        with threadpool_limits(1):
            if self.dictionary == "kmeans":
                clusters = KMeans(
                    self.atoms, init="random", n_init=1, max_iter=30, random_state=seed
                )
                return clusters.fit(patches).cluster_centers_
            learning = MiniBatchDictionaryLearning(
                self.atoms,
                alpha=max(self.sparsity, 0.01),
                max_iter=1,
                fit_algorithm="cd",
                positive_code=True,
                random_state=seed,
            )
            return learning.fit(patches).components_.astype(np.float32)
