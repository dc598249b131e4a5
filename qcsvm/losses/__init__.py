"""Losses as value and conjugate, and the duality gap that certifies a fit."""

from qcsvm.losses.base import Loss
from qcsvm.losses.hinge import GeneralizedHinge, Hinge
from qcsvm.losses.logistic import Logistic

LOSSES: dict[str, Loss] = {
    "hinge": Hinge(),
    "squared_hinge": GeneralizedHinge(2.0),
    "cubic_hinge": GeneralizedHinge(3.0),
    "logistic": Logistic(),
}
