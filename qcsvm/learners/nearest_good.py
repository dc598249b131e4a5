"""Anomaly detection: a part is as suspect as it is far from the good ones."""

from collections.abc import Iterator, Sequence
from typing import Self

from qcsvm.learners.base import Fit, Fold
from qcsvm.learners.on_patches import PatchLearner


class NearestGood(PatchLearner):
    """How far a photo's patches, places and composition are from good ones. It needs no defects."""

    name = "nearest_good"
    uses_defects = False

    def certificate(self) -> str:
        return "Nothing is optimised, so there is nothing to certify."

    @classmethod
    def path(cls, settings: Sequence[Self], fold: Fold) -> Iterator[Fit]:
        return (setting.from_good_alone(fold) for setting in settings)
