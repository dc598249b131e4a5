"""Fitting the guard to any subset of the training photos, which are measured only once."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qcsvm.core.arrays import Array, Indices, Mask, Matrix, Vector, fixed_sample, slices
from qcsvm.core.examples import Examples
from qcsvm.core.rows import Rows
from qcsvm.core.verdicts import Objection, at_any_score
from qcsvm.vision.guard.appearance import BRIGHTNESS, Envelope, Moments, correlations
from qcsvm.vision.guard.limits import Evidence, Limits, envelope_of, limits_of
from qcsvm.vision.guard.reference import Reference
from qcsvm.vision.guard.traits import Traits

_MOST_IN_A_REFERENCE = 1000
_INNER_FOLDS = 5
_PHOTOS_IN_CACHE = 64
# Blurred: so many standard deviations below the usual sharpness, and by so much in its logarithm.
_BLUR_SPREADS, _LEAST_BLUR = 9.0, 0.3
# More blurred photos than this share are another kind of part.
_MOST_BLURRED = 0.1
# Ordinary photos lie up to 8 spreads above the median, and other products mostly 20 or more.
_STRAY_SPREADS = 12.0
_MOST_STRAYS = 0.01


@dataclass(frozen=True)
class LimitsFit:
    is_used: Mask  # the training photos, less the strays
    reference: Reference
    envelope: Envelope
    limits: Limits
    evidence: Evidence  # of every measured photo
    has_good: bool

    def objections(self, rows: Indices) -> list[Objection]:
        objections = self.limits.objections(self.evidence[rows], self.envelope)
        return objections if self.has_good else at_any_score(objections)


class _Distances:
    """From each photo (row) to each exemplar."""

    def __init__(self, values: Array) -> None:
        self._values, self._nearest = values, values.argmin(axis=1)

    def nearest(self, is_allowed: Mask) -> tuple[Indices, Array]:
        """Each photo's nearest of these exemplars, and its distance. Most keep the same one."""
        nearest, barred = self._nearest.copy(), np.where(is_allowed, 0, np.inf).astype(np.float32)
        others = np.flatnonzero(~is_allowed[nearest])
        nearest[others] = (self._values[others] + barred).argmin(axis=1)
        return nearest, self._values[np.arange(len(nearest)), nearest] + barred[nearest]


@dataclass(frozen=True)
class Measurements:
    """A row for each photo."""

    thumbnails: Array
    appearances: Matrix
    traits: Traits
    focus: Matrix
    classes: Indices
    groups: Indices
    has_good: bool
    exemplars: Indices

    @property
    def is_good(self) -> Mask:
        return (self.classes == 0) & self.has_good

    @cached_property
    def _pairs(self) -> tuple[_Distances, _Distances]:
        """Mean squared differences, and correlations with their sign turned.

        A photo is measured as a new one would be, so no exemplar of its own group is near it.
        """
        small, own = self.thumbnails, self.thumbnails[self.exemplars]
        examples, moments = Examples.of(Rows(own)), Moments.of(own)
        squares, likenesses = np.empty((2, len(small), len(own)), np.float32)
        for part in slices(len(small), _PHOTOS_IN_CACHE):
            squares[part] = exact = examples.distances_from(Rows(small[part])) / small.shape[1]
            likenesses[part] = correlations(exact, Moments.of(small[part]), moments)
        is_own = self.groups[:, None] == self.groups[self.exemplars]
        squares[is_own], likenesses[is_own] = np.inf, -1
        return _Distances(squares), _Distances(np.negative(likenesses, out=likenesses))

    def fit(self, is_training: Mask) -> LimitsFit:
        is_used = is_training & ~self._are_unusable(is_training)
        is_usual = is_used & self.is_good if (is_used & self.is_good).any() else is_used
        reference, evidence = self._against(is_usual, is_used)
        if self.has_good and len(far := far_from_all(evidence[is_usual])):
            rows = np.flatnonzero(is_usual)[far]
            is_used[rows] = is_usual[rows] = False
            reference, evidence = self._against(is_usual, is_used)
        usual, count = evidence[is_usual], self._worth(is_usual)
        envelope = envelope_of(usual.measures, count)
        limits = limits_of(usual, envelope, count, evidence.measures[is_used, BRIGHTNESS])
        return LimitsFit(is_used, reference, envelope, limits, evidence, self.has_good)

    def measures(self, members: Mask) -> Matrix:
        """Of every photo, with only these as exemplars."""
        nearest = self._pairs[0].nearest(members[self.exemplars])[1]
        nearest = np.sqrt(np.where(np.isfinite(nearest), nearest, 0))
        return np.column_stack([nearest, self.appearances])

    def _worth(self, members: Mask | Indices) -> float:
        """In independent photos: those of one group tell more than one, and less than all."""
        groups = self.groups[members]
        return math.sqrt(len(groups) * len(np.unique(groups)))

    def _are_unusable(self, is_training: Mask) -> Mask:
        is_unusable = np.zeros(len(is_training), bool)
        if (is_good := is_training & self.is_good).any():
            is_unusable = are_empty(self.appearances, self.appearances[is_good])
            sharpness = self.traits.sharpness[is_good].mean(axis=1)
            is_unusable[is_good] |= are_blurred(sharpness)
        return is_unusable

    def _against(self, members: Mask, is_used: Mask) -> tuple[Reference, Evidence]:
        reference, departures = self._departures(members)
        nearest = self.exemplars[self._pairs[0].nearest(is_used[self.exemplars])[0]]
        return reference, Evidence(
            self.measures(members),
            departures,
            self.focus,
            self._best_likeness(members),
            self.thumbnails,
            self._best_likeness(is_used),
            self.thumbnails[nearest],
        )

    def _best_likeness(self, members: Mask) -> Array:
        return np.maximum(-self._pairs[1].nearest(members[self.exemplars])[1], -1)

    def _departures(self, members: Mask) -> tuple[Reference, Matrix]:
        """The members' own come from references that never saw their group.

        Not so for blur, which is held against the softest photos that training has: without its
        group, a soft photo would seem softer than it is, and loosen the limit.
        """
        rows = np.flatnonzero(members)
        rows = rows[fixed_sample(len(rows), _MOST_IN_A_REFERENCE)]

        def reference_of(rows: Indices) -> Reference:
            return Reference.of(self.traits[rows], self._worth(rows))

        reference = reference_of(rows)
        departures = reference.departures(self.traits)
        folds = np.unique(self.groups[rows], return_inverse=True)[1] % _INNER_FOLDS
        for fold in range(folds.max() + 1 if folds.any() else 0):
            own, others = rows[folds == fold], rows[folds != fold]
            departures[own, 1:] = reference_of(others).departures(self.traits[own])[:, 1:]
        return reference, departures


# Shares of the usual brightness, contrast and roughness, below which a frame shows nothing.
_EMPTY = np.array([1 / 5, 1 / 8, 1 / 5])
# Of the four measures and the five departures, since that of a few photos may be small by chance.
_LEAST_SPREADS = np.array([2, 2, 2, 1, 1, 1, 1, 0.3, 0.3])


def are_empty(appearances: Matrix, usual: Matrix) -> Mask:
    """Black, white or blank, however many of them are alike."""
    return np.asarray((appearances < _EMPTY * np.median(usual, axis=0)).any(axis=1))


def are_blurred(sharpness: Vector) -> Mask:
    lower, median, upper = np.quantile(sharpness, [0.25, 0.5, 0.75])
    is_blurred = sharpness < median - max(_BLUR_SPREADS * (upper - lower) / 1.35, _LEAST_BLUR)
    return is_blurred & (is_blurred.mean() <= _MOST_BLURRED)


def far_from_all(usual: Evidence) -> Indices:
    """A few at most, since many photos that differ in one way are a variety of the part."""
    measures = np.hstack([usual.measures, usual.departures])
    median, upper = np.quantile(measures, [0.5, 0.9], axis=0)
    excess = ((measures - median) / np.maximum(upper - median, _LEAST_SPREADS)).max(axis=1)
    worst = np.argsort(-excess, kind="stable")[: math.ceil(_MOST_STRAYS * len(measures))]
    return worst[excess[worst] > _STRAY_SPREADS]
