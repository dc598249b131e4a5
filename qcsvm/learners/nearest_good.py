"""A place is as suspect as it is far from the nearest place of any good photo."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from qcsvm.learners.base import Fit, Fold
from qcsvm.learners.on_places import PlaceLearner, Places
from qcsvm.learners.patch.bank import GoodTokens
from qcsvm.learners.patch.blending import fit_blend, novelty_alone
from qcsvm.model.places import Blend, PlaceScorer

_PHOTOS_FOR_THE_SCALE = 50


class NearestGood(PlaceLearner):
    """The distance of a photo's worst places from a bank of good ones. It needs no defects."""

    name = "nearest_good"
    needs_defects = False
    top: Places = 8
    """A photo's score is the mean of so many of its worst places."""

    def certificate(self) -> str:
        return "Nothing is optimised, so there is nothing to certify."

    def _blend(self, good: GoodTokens) -> Blend:
        examples = good.examples
        usual, defective = (
            good.scores(examples.sample(rows, _PHOTOS_FOR_THE_SCALE), self.top)
            for rows in (good.trusted, examples.defective)
        )
        if not len(defective):
            return novelty_alone(usual)
        scores = np.pad(np.concatenate([usual, defective])[:, None], ((0, 0), (0, 2)))
        is_defective = np.arange(len(scores)) >= len(usual)
        return fit_blend(scores, is_defective, odds=1.0, is_used=(True, False, False))

    @classmethod
    def path(cls, settings: Sequence[Self], fold: Fold) -> Iterator[Fit]:
        for setting in settings:
            good = setting.good_tokens(fold)
            scorer = PlaceScorer(bank=good.bank, top=setting.top, blend=setting._blend(good))
            yield setting.fit_of(fold, scorer, gap=None, is_sound=True)
