"""Fits on patches in the cache, by what they were trained on. A later run may meet them again."""

from typing import Any

import numpy as np

from qcsvm.core.cache import FeatureCache
from qcsvm.core.threads import one_blas_thread
from qcsvm.learners.base import Fit, Learner
from qcsvm.model.defect_map import DefectMap
from qcsvm.training.search.features import Features


def kept_fit(features: Features, fold: int, learner: Learner) -> Fit:
    """What `learner.path` would give. Of a kept fit, only photos that it never met are scored."""
    assert features.grids is not None
    test = features.grids.take(features.folds.test(fold))
    digests = test.digests[test.index]

    def fitted() -> tuple[Any, ...]:
        fit = next(learner.path([learner], features.fold(fold, None, None)))
        facts = int(fit.nonzeros), int(fit.size), fit.gap, bool(fit.converged), fit.suspects
        return fit.predictor(), facts, digests, fit.outputs, tuple(x.scores for x in fit.maps)

    cache = FeatureCache("fit", learner.name, learner.parameters())
    with one_blas_thread:
        predictor, facts, met, outputs, maps = cache.get(features.trained_on(fold), fitted)
    # Copies, since a view would keep the whole entry in memory.
    kept = zip(outputs.copy(), (DefectMap(scores.copy()) for scores in maps), strict=True)
    results = dict(zip(met.tolist(), kept, strict=True))
    if len(new := np.flatnonzero(~np.isin(digests, met))):
        prediction = predictor.predict(test.take(new))
        scored = zip(prediction.outputs, prediction.maps, strict=True)
        results |= zip(digests[new].tolist(), scored, strict=True)
    own = [results[digest] for digest in digests.tolist()]
    nonzeros, size, gap, converged, suspects = facts
    outputs, maps = np.reshape([x for x, _ in own], (-1, 1)), tuple(x for _, x in own)
    return Fit(outputs, nonzeros, size, gap, converged, lambda: predictor, maps, suspects)
