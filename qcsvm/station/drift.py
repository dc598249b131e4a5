"""Noticing that recent photos have moved away from the training photos."""

from collections import defaultdict
from statistics import NormalDist

import numpy as np

from qcsvm.core.arrays import Mask, Vector
from qcsvm.core.progress import log
from qcsvm.station.jobs import Job
from qcsvm.station.recipes import Recipe, Recipes
from qcsvm.vision.guard.guard import MEASURES, WORDS, Envelope

# In standard deviations: the shift that is let pass, and the excess that raises the alarm.
_ALLOWANCE = 1.0
_ALARM = 8.0


class DriftMonitor:
    """A CUSUM chart for each direction of each of the guard's measures.

    A measure enters by its rank among the training photos, so no single photo can raise the alarm.
    """

    def __init__(self) -> None:
        self._sums = np.zeros((2, len(MEASURES)))
        self._is_raised = np.zeros(self._sums.shape, bool)

    def observe(self, measures: Vector, envelope: Envelope, branch: str = "") -> str | None:
        """A warning if this photo completes the evidence. It is given once, until drift ends."""
        quantiles = envelope.quantiles
        below = ((quantiles < measures).sum(axis=0) + (quantiles <= measures).sum(axis=0)) / 2
        shares = (below + 0.5) / (len(quantiles) + 1)
        scores = np.array([NormalDist().inv_cdf(share) for share in shares])
        self._sums = np.clip(self._sums + np.outer([-1, 1], scores) - _ALLOWANCE, 0, 2 * _ALARM)
        # To be nearer to the training photos than usual is no cause for alarm.
        self._sums[0, 0] = 0
        is_new = (self._sums > _ALARM) & ~self._is_raised
        self._is_raised = (self._is_raised | is_new) & (self._sums > 0)
        return _warning(is_new, branch)

    def warning(self, branch: str = "") -> str | None:
        """The warning that holds now."""
        return _warning(self._is_raised, branch)


class RecipeDrift:
    """The charts of each recipe. They last through a change to another, but not a new model."""

    def __init__(self, recipes: Recipes) -> None:
        self._recipes = recipes
        # By recipe, model, branch and age: a backlog in between would hide a drift of new photos.
        self._monitors: dict[tuple[str, str, str, bool], DriftMonitor] = defaultdict(DriftMonitor)

    def observe(self, job: Job, is_backlog: bool) -> str | None:
        """Any warning that this part gives rise to."""
        if not isinstance(recipe := job.recipe, Recipe):
            return None
        warnings = []
        for frame in job.frames:
            for branch, measures, envelope in frame.detail.guard_results:
                monitor = self._monitors[recipe.name, recipe.stored.sha256, branch, is_backlog]
                if warning := monitor.observe(measures, envelope, self._subject(recipe, branch)):
                    where = frame.name or job.part or "a request"
                    log.warning(
                        "%s Check the lamp, the lens and the fixture. (At %s)", warning, where
                    )
                    warnings.append(warning)
        return " ".join(warnings) or None

    def warnings_of(self, recipe: Recipe) -> list[str]:
        """Those that hold now."""
        return [
            warning
            for (name, sha256, branch, is_backlog), monitor in list(self._monitors.items())
            if (name, sha256, is_backlog) == (recipe.name, recipe.stored.sha256, False)
            and (warning := monitor.warning(self._subject(recipe, branch)))
        ]

    @property
    def warnings(self) -> list[str]:
        return [x for recipe in self._recipes.loaded.values() for x in self.warnings_of(recipe)]

    def _subject(self, recipe: Recipe, branch: str) -> str:
        return ", ".join(filter(None, [recipe.name if self._recipes.is_folder else "", branch]))


def _warning(is_raised: Mask, branch: str) -> str | None:
    if not is_raised.any():
        return None
    words = [WORDS[measure][side] for side, measure in np.argwhere(is_raised)]
    how = " and ".join(word.replace("further", "less familiar") for word in words)
    photos = f"photos of {branch}" if branch else "photos"
    return f"Drift: recent {photos} are {how} than the training photos."
