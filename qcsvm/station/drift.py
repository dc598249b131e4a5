"""Warns when recent photos drift away from the training photos, as when a lamp dims."""

from collections import defaultdict
from statistics import NormalDist

import numpy as np

from qcsvm.core.arrays import Mask, Vector
from qcsvm.core.progress import log
from qcsvm.station.jobs import Job
from qcsvm.station.recipes import Recipe, Recipes
from qcsvm.vision.guard.appearance import MEASURES, WORDS, Envelope

# The two CUSUM parameters, in standard deviations: the shift per photo that is tolerated, and the
# accumulated excess that raises the alarm.
_ALLOWANCE = 1.0
_ALARM_LEVEL = 8.0


class DriftMonitor:
    """Two-sided CUSUM charts of image statistics, such as brightness and contrast.

    The statistics are those of the guard, which checks that a photo resembles the training photos.
    Each enters by its rank among the training photos, so no single photo can raise the alarm.
    """

    def __init__(self) -> None:
        self._sums = np.zeros((2, len(MEASURES)))
        self._is_raised = np.zeros(self._sums.shape, bool)

    def observe(self, measures: Vector, envelope: Envelope, branch: str = "") -> str | None:
        """Add one photo's statistics to the charts, and return a warning if that raises an alarm.

        `envelope` holds the quantiles of the training photos. An alarm is reported once, and not
        again until its chart has returned to zero.
        """
        quantiles = envelope.quantiles
        below = ((quantiles < measures).sum(axis=0) + (quantiles <= measures).sum(axis=0)) / 2
        shares = (below + 0.5) / (len(quantiles) + 1)
        z_scores = np.array([NormalDist().inv_cdf(share) for share in shares])
        self._sums = np.clip(
            self._sums + np.outer([-1, 1], z_scores) - _ALLOWANCE, 0, 2 * _ALARM_LEVEL
        )
        # The first statistic is the distance to the training photos, and a fall in it is harmless.
        self._sums[0, 0] = 0
        is_new = (self._sums > _ALARM_LEVEL) & ~self._is_raised
        self._is_raised = (self._is_raised | is_new) & (self._sums > 0)
        return _warning(is_new, branch)

    def warning(self, branch: str = "") -> str | None:
        """Return a sentence on the alarms that are now raised, or None if there are none."""
        return _warning(self._is_raised, branch)


class RecipeDrift:
    """Keeps separate drift charts for each product (recipe) that a station inspects.

    A product's charts survive a changeover to another product, and start afresh with a new model.
    """

    def __init__(self, recipes: Recipes) -> None:
        self._recipes = recipes
        # The key is (recipe, model hash, branch, is backlog). Backlog photos have their own charts,
        # because old photos mixed in would hide a drift of the new ones.
        self._monitors: dict[tuple[str, str, str, bool], DriftMonitor] = defaultdict(DriftMonitor)

    def observe(self, job: Job, is_backlog: bool) -> str | None:
        """Add a part's photos to the drift charts, and log and return any new warning."""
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
        """Return the drift warnings now in force for the live photos of one product's model."""
        return [
            warning
            for (name, sha256, branch, is_backlog), monitor in list(self._monitors.items())
            if (name, sha256, is_backlog) == (recipe.name, recipe.stored.sha256, False)
            and (warning := monitor.warning(self._subject(recipe, branch)))
        ]

    @property
    def warnings(self) -> list[str]:
        return [
            text for recipe in self._recipes.loaded.values() for text in self.warnings_of(recipe)
        ]

    def _subject(self, recipe: Recipe, branch: str) -> str:
        return ", ".join(filter(None, [recipe.name if self._recipes.is_folder else "", branch]))


def _warning(is_raised: Mask, branch: str) -> str | None:
    """Describe raised drift alarms in a sentence, or return None if there are none.

    `is_raised` has the shape (2, statistics): the first row is for falls, the second for rises.
    """
    if not is_raised.any():
        return None
    words = [WORDS[measure][side] for side, measure in np.argwhere(is_raised)]
    how = " and ".join(word.replace("further", "less familiar") for word in words)
    photos = f"photos of {branch}" if branch else "photos"
    return f"Drift: recent {photos} are {how} than the training photos."
