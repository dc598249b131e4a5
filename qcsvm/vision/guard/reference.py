"""The usual traits of the training photos, and how far a photo departs from them."""

from typing import Self

import numpy as np
from pydantic import model_validator

from qcsvm.core.arrays import Matrix, Vector
from qcsvm.core.records import Stored, StoredMatrix, StoredVector
from qcsvm.vision.guard.appearance import excess_over
from qcsvm.vision.guard.constants import TUNING, DepartureTuning
from qcsvm.vision.guard.traits import Traits

# The columns of a matrix of departures. A `Reference` gives the first five, and the other two
# come from the photo's focus at full resolution.
BLUR, LOST_DETAIL, UNEVEN_DETAIL, TEXTURE, SHAPE, SOFT_EDGES, SMOOTHNESS = range(7)


class Shortfall(Stored):
    """The mean and standard deviation of some traits, for finding one that is unusually low."""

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
        """Fit to (photos, traits) values, and widen every trait's variance by `added_variance`."""
        variances = values.var(axis=0)
        variances += added_variance + variances.mean() * TUNING.pooled_photos / len(values)
        return cls(mean=values.mean(axis=0), spread=np.sqrt(variances))

    def measure(self, values: Matrix) -> Vector:
        """Return by how many standard deviations each photo's lowest trait is below its mean."""
        return ((self.mean - values) / self.spread).max(axis=1)


class Mahalanobis(Stored):
    """The mean and covariance of some traits, for measuring a photo's Mahalanobis distance."""

    kind = "mahalanobis"
    mean: StoredVector
    whitening: StoredMatrix

    @classmethod
    def of(cls, values: Matrix, added_variance: float) -> Self:
        """Fit to (photos, traits) values, and add `added_variance` to the covariance's diagonal."""
        mean = values.mean(axis=0)
        covariance = (values - mean).T @ (values - mean) / len(values)
        ridge = added_variance + covariance.diagonal().mean() * TUNING.pooled_photos / len(values)
        covariance += ridge * np.eye(len(mean)) + TUNING.least_exposure_spread**2
        return cls(mean=mean, whitening=np.linalg.inv(np.linalg.cholesky(covariance)))

    def measure(self, values: Matrix) -> Vector:
        """Return each photo's Mahalanobis distance, divided by the root of the trait count."""
        # A product for each photo, so that the batch cannot change the rounding.
        whitened = (values - self.mean)[:, None] @ self.whitening.T
        return np.sqrt(np.square(whitened[:, 0]).mean(axis=1))


class Reference(Stored):
    """The usual sharpness, detail, texture and shape of the training photos."""

    kind = "reference"
    sharpness: Shortfall
    detail: Shortfall
    detail_shares: Shortfall
    texture: Mahalanobis
    shape: Mahalanobis
    most_slopes: StoredVector | None = None  # the highest of the training photos

    @classmethod
    def of(cls, traits: Traits, count: float) -> Self:
        """Fit to the traits of photos that are worth `count` independent ones."""
        return cls(
            sharpness=Shortfall.of(traits.sharpness, added_variance(TUNING.blur, count)),
            detail=Shortfall.of(traits.detail, added_variance(TUNING.lost_detail, count)),
            detail_shares=Shortfall.of(
                traits.detail_shares, added_variance(TUNING.uneven_detail, count)
            ),
            texture=Mahalanobis.of(traits.texture, added_variance(TUNING.texture, count)),
            shape=Mahalanobis.of(traits.shape, added_variance(TUNING.shape, count)),
            most_slopes=traits.slopes.max(axis=0),
        )

    def departures(self, traits: Traits) -> Matrix:
        """Return how unusual each photo is, as (photos, 5) z-scores.

        The columns are blur, lost detail, uneven detail, texture and shape.
        """
        of_marks = np.tile(excess_over(self.most_slopes, traits.slopes), 2)
        return np.column_stack(
            [
                self.sharpness.measure(traits.sharpness + of_marks),
                self.detail.measure(traits.detail),
                self.detail_shares.measure(traits.detail_shares),
                self.texture.measure(traits.texture),
                self.shape.measure(traits.shape),
            ]
        )


def added_variance(tuning: DepartureTuning, count: float) -> float:
    """Return the variance to add to that which `count` independent training photos show."""
    return tuning.least_spread**2 + tuning.assumed_spread**2 / count
