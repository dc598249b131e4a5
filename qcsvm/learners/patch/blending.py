"""Joining a photo's novelty, local score and pooled score into one, which is 0 at the boundary."""

import numpy as np
from scipy.special import expit

from qcsvm.core.arrays import Mask, Matrix, Vector
from qcsvm.model.places import Blend

# What each score weighs, in deviations of the good photos, until defects show otherwise.
_USUAL_WEIGHTS = np.array([0.7, 0.7, 0.2])
_PRIOR_PRECISION = 4.0
# The alarm sounds this many deviations above the good photos' mean novelty, and beyond nearly all.
_ALARM_DEVIATIONS, _ALARM_QUANTILE, _ALARM_SLOPE = 4.0, 0.995, 3.0
# Each score's deviation counts as at least this, since a few photos may agree by chance.
_LEAST_DEVIATIONS = np.array([0.005, 0.05, 0.05])


def novelty_alone(good_scores: Vector) -> Blend:
    """0 for a typical good photo, and 1 for one twice as far from the bank.

    A deviation would make a scale that is too noisy to carry a threshold from fold to fold.
    """
    return Blend(weights=(1 / max(float(good_scores.mean()), 1e-3), 0, 0), bias=-1)


def fit_blend(
    scores: Matrix, is_defective: Mask, odds: float, is_used: tuple[bool, bool, bool]
) -> Blend:
    """Logistic regression on scores that were not trained on, with no negative weight.

    The result is the logarithm of the odds of a defect, where those are `odds` beforehand.
    """
    # Its import would add a tenth of a second to every run on pixels.
    from scipy.optimize import minimize

    good = scores[~is_defective]
    centre, deviation = good.mean(axis=0), np.maximum(good.std(axis=0), _LEAST_DEVIATIONS)
    signs, usual = np.where(is_defective, 1.0, -1.0), _USUAL_WEIGHTS * is_used
    design = np.column_stack([(scores - centre) / deviation, np.ones(len(scores))]) * signs[:, None]
    count = is_defective.sum()
    weights = np.where(is_defective, odds * len(good) / count, 1.0)
    # The rarer class decides how much the photos can tell.
    weights *= min(count, len(good)) / min(weights[is_defective].sum(), len(good))
    prior, precision = np.append(usual, -3.0), np.append(np.full(3, _PRIOR_PRECISION), 0.01)

    def objective(x: Vector) -> tuple[float, Vector]:
        margins, shrinkage = design @ x, precision * (x - prior)
        value = weights @ np.logaddexp(0, -margins) + shrinkage @ (x - prior) / 2
        return value, shrinkage - (weights * expit(-margins)) @ design

    bounds = [*((each / 4, None if each else 0) for each in usual), (None, None)]
    found = minimize(objective, prior, jac=True, bounds=bounds, tol=1e-12).x
    slopes, alarm = found[:3] / deviation, None
    if is_used[0] and is_used[1]:
        level = centre[0] + _ALARM_DEVIATIONS * deviation[0]
        level = max(level, np.quantile(good[:, 0], _ALARM_QUANTILE))
        alarm = _ALARM_SLOPE / deviation[0], -_ALARM_SLOPE / deviation[0] * level
    return Blend(weights=tuple(slopes), bias=found[3] - slopes @ centre, alarm=alarm)
