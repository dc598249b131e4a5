"""The usual traits of the training photos, and how far a photo departs from them."""

from typing import Self

import numpy as np
from pydantic import model_validator

from qcsvm.core.arrays import Matrix, Vector
from qcsvm.core.records import Stored, StoredMatrix, StoredVector
from qcsvm.vision.guard.traits import Traits

# For each departure, in the logarithm of a trait: the least spread, which keeps photos that are
# very alike from refusing the next day's, and the spread to assume while photos are few.
_LEAST_SPREADS = (0.025, 0.1, 0.1, 0.025, 0.04)
_ASSUMED_SPREADS = (0.05, 0.3, 0.3, 0.1, 0.15)
# The exposure moves all traits alike.
_LEAST_EXPOSURE_SPREAD = 0.08
# Few photos vary in few ways, and new ones will vary in the others too. So each trait borrows
# variance from all, as much as so many photos would bring.
_BORROWED = 2


class Shortfall(Stored):
    """By how many standard deviations the lowest of some traits lies below its mean."""

    kind = "shortfall"
    mean: StoredVector
    spread: StoredVector

    @model_validator(mode="after")
    def _has_a_spread_for_each_mean(self) -> Self:
        if self.spread.shape != self.mean.shape or (self.spread <= 0).any():
            raise ValueError("the guard needs a spread above 0 for each mean")
        return self

    @classmethod
    def of(cls, values: Matrix, added_variance: float) -> Self:
        variances = values.var(axis=0)
        variances += added_variance + variances.mean() * _BORROWED / len(values)
        return cls(mean=values.mean(axis=0), spread=np.sqrt(variances))

    def measure(self, values: Matrix) -> Vector:
        return ((self.mean - values) / self.spread).max(axis=1)


class Mahalanobis(Stored):
    """The root mean square of some traits, once they are made uncorrelated and of variance 1."""

    kind = "mahalanobis"
    mean: StoredVector
    whitening: StoredMatrix

    @classmethod
    def of(cls, values: Matrix, added_variance: float) -> Self:
        mean = values.mean(axis=0)
        covariance = (values - mean).T @ (values - mean) / len(values)
        ridge = added_variance + covariance.diagonal().mean() * _BORROWED / len(values)
        covariance += ridge * np.eye(len(mean)) + _LEAST_EXPOSURE_SPREAD**2
        return cls(mean=mean, whitening=np.linalg.inv(np.linalg.cholesky(covariance)))

    def measure(self, values: Matrix) -> Vector:
        # A product for each photo, so that the batch cannot change the rounding.
        whitened = (values - self.mean)[:, None] @ self.whitening.T
        return np.sqrt(np.square(whitened[:, 0]).mean(axis=1))


class Reference(Stored):
    kind = "reference"
    sharpness: Shortfall
    detail: Shortfall
    detail_shares: Shortfall
    texture: Mahalanobis
    shape: Mahalanobis

    @classmethod
    def of(cls, traits: Traits, count: float) -> Self:
        """From photos that are worth so many independent ones."""
        added = (np.square(_LEAST_SPREADS) + np.square(_ASSUMED_SPREADS) / count).tolist()
        return cls(
            sharpness=Shortfall.of(traits.sharpness, added[0]),
            detail=Shortfall.of(traits.detail, added[1]),
            detail_shares=Shortfall.of(traits.detail_shares, added[2]),
            texture=Mahalanobis.of(traits.texture, added[3]),
            shape=Mahalanobis.of(traits.shape, added[4]),
        )

    def departures(self, traits: Traits) -> Matrix:
        return np.column_stack(
            [
                self.sharpness.measure(traits.sharpness),
                self.detail.measure(traits.detail),
                self.detail_shares.measure(traits.detail_shares),
                self.texture.measure(traits.texture),
                self.shape.measure(traits.shape),
            ]
        )
