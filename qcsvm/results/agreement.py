"""An attribute agreement study, with the model as the appraiser and repeat shots as the trials."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Mask
from qcsvm.data.parts import join_groups
from qcsvm.results.rates import cohens_kappa
from qcsvm.results.shots import Shots


@dataclass(frozen=True)
class Agreement:
    """A decision is to pass or not to pass. Each view of a part is a subject of its own."""

    subjects: int
    shots: int
    repeatability: float  # the share of subjects whose shots all got one decision
    effectiveness: float  # the share of subjects whose shots all got the right one
    miss_rate: float | None  # of the defective shots, those that passed
    false_alarm_rate: float | None  # of the good shots, those that did not
    kappa: float | None  # Cohen's, between the shots' decisions and their labels


def agreement_of(
    shots: Shots, contents: Sequence[str], is_defective: Mask, passes: Mask
) -> Agreement | None:
    """Over what was shot more than once; None if nothing was. A copy is no second trial."""
    keys = zip(shots.parts.tolist(), shots.views.tolist(), is_defective.tolist(), strict=True)
    subjects = join_groups(len(contents), [list(keys)])
    rows = np.unique(contents, return_index=True)[1]
    rows = rows[np.bincount(subjects[rows])[subjects[rows]] > 1]
    if not len(rows):
        return None
    subjects = np.unique(subjects[rows], return_inverse=True)[1]
    is_defective, passes = is_defective[rows], passes[rows]
    trials, mistakes = np.bincount(subjects), np.bincount(subjects, is_defective == passes)
    return Agreement(
        subjects=len(trials),
        shots=len(rows),
        repeatability=float(((mistakes == 0) | (mistakes == trials)).mean()),
        effectiveness=float((mistakes == 0).mean()),
        miss_rate=float(passes[is_defective].mean()) if is_defective.any() else None,
        false_alarm_rate=None if is_defective.all() else float(1 - passes[~is_defective].mean()),
        kappa=cohens_kappa(is_defective.astype(np.intp), (~passes).astype(np.intp)),
    )
