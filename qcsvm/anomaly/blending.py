"""One scale for all scorers, and the blends that join them."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from qcsvm.anomaly.predictor import Blend, highest_of
from qcsvm.anomaly.scorer import LEAST_DISTANCE, Calibrator
from qcsvm.core.arrays import Mask, Matrix, Vector

# Scores are clipped this many robust deviations from their median, so an outlier moves little.
_CLIPPED_AT = 2.5
# A few photos may agree by chance, so a usual spread counts as much as so many of them.
_USUAL_SPREAD, _WORTH_IN_PHOTOS = 0.1, 2
# The blend for wrong pieces starts so many deviations behind that for the surface. It has the
# longer tail on good parts, and the faults that only it can see are gross.
HANDICAPS = (0.0, 0.5)
_PRIOR_PRECISION = 4.0


def calibrator_of(good: Vector, is_logarithmic: bool = False) -> Calibrator:
    """From the raw scores of good photos that the scorer was not trained on."""
    levels = np.log(np.maximum(good, LEAST_DISTANCE)) if is_logarithmic else good
    median = np.median(levels)
    reach = _CLIPPED_AT * 1.48 * np.median(np.abs(levels - median))
    clipped = levels.clip(median - reach, median + reach)
    squares = len(clipped) * clipped.var() + _WORTH_IN_PHOTOS * _USUAL_SPREAD**2
    spread = (squares / (len(clipped) - 1 + _WORTH_IN_PHOTOS)) ** 0.5
    if is_logarithmic:
        # Distances near their floor agree only because they were raised to it.
        spread = np.hypot(spread, LEAST_DISTANCE / np.exp(median))
    return Calibrator(centre=clipped.mean(), spread=spread, is_logarithmic=is_logarithmic)


def blends_of(weights: Sequence[Vector], handicaps: Sequence[float], good: Matrix) -> list[Blend]:
    """Each sum is put in deviations of the good photos, and so is the highest of them.

    `good` holds those photos' deviations, with a column for each scorer.
    """
    sums = [Blend(weights=tuple(own), bias=0) for own in weights]
    blends = [
        _rescaled(blend, calibrator_of(blend.of(good)), handicap)
        for blend, handicap in zip(sums, handicaps, strict=True)
    ]
    scale = calibrator_of(highest_of(blends, good))
    return [_rescaled(blend, scale) for blend in blends]


def _rescaled(blend: Blend, scale: Calibrator, handicap: float = 0.0) -> Blend:
    weights = tuple(weight / scale.spread for weight in blend.weights)
    return Blend(weights=weights, bias=scale.deviations(blend.bias) - handicap)


def fitted_weights(deviations: Matrix, is_defective: Mask, usual: Vector, odds: float) -> Vector:
    """By logistic regression, drawn towards the usual weights, and at least a quarter of those.

    `odds` is what all defective photos weigh against all good ones.
    """
    # Its import would add a tenth of a second to every run on pixels.
    from scipy.optimize import minimize

    signs, count, good = np.where(is_defective, 1.0, -1.0), is_defective.sum(), sum(~is_defective)
    design = np.column_stack([deviations, np.ones(len(signs))]) * signs[:, None]
    weights = np.where(is_defective, odds * good / count, 1.0)
    # The rarer class decides how much the photos can tell.
    weights *= min(count, good) / min(weights[is_defective].sum(), good)
    prior = np.append(usual, -3.0)
    precision = np.append(np.full(len(usual), _PRIOR_PRECISION), 0.01)

    def objective(x: Vector) -> tuple[float, Vector]:
        margins, shrinkage = design @ x, precision * (x - prior)
        value = weights @ np.logaddexp(0, -margins) + shrinkage @ (x - prior) / 2
        return value, shrinkage - (weights * expit(-margins)) @ design

    bounds = [*((each / 4, None) for each in usual), (None, None)]
    found: Vector = minimize(objective, prior, jac=True, bounds=bounds, tol=1e-12).x
    return found[:-1]
