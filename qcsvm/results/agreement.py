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
    """How consistently, and how rightly, a model decides on repeat photos of the same part.

    A decision is to pass or not to pass. A subject is one view of one part.
    """

    subjects: int
    shots: int
    repeatability: float  # This share of subjects got one decision in all shots.
    effectiveness: float  # This share of subjects got the right decision in all shots.
    miss_rate: float | None  # This share of the defective shots passed.
    false_alarm_rate: float | None  # This share of the good shots did not pass.
    kappa: float | None  # This is Cohen's kappa between the shots' decisions and their labels.


def agreement_of(
    shots: Shots, contents: Sequence[str], is_defective: Mask, passes: Mask
) -> Agreement | None:
    """Study the subjects that were photographed more than once, or return None if none was.

    `contents` identifies each photo's content, so that a copy does not count as a second trial.
    """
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
