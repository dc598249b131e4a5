"""Fitting the guard to any subset of the training photos, which are measured only once."""

import math
from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Array, Indices, Mask, Matrix, Vector, fixed_sample
from qcsvm.model.guard import limits, strays
from qcsvm.model.guard.guard import Envelope, beyond_limits, outside_envelope, reasons_for
from qcsvm.model.guard.objection import Objection
from qcsvm.model.guard.reference import Reference
from qcsvm.model.guard.traits import Traits

_MOST_IN_A_REFERENCE = 1000
_INNER_FOLDS = 5
_QUANTILES = (np.arange(200) + 0.5) / 200


@dataclass(frozen=True)
class Limits:
    """What a photo is held to, and every surveyed photo's measures against it."""

    measures: Matrix
    low: Vector
    high: Vector
    most_departures: Vector

    def envelope(self, usual: Mask) -> Envelope:
        quantiles = np.quantile(self.measures[usual], _QUANTILES, axis=0)
        return Envelope(low=self.low, high=self.high, quantiles=quantiles)


@dataclass(frozen=True)
class LimitsFit:
    is_used: Mask
    reference: Reference
    departures: Matrix  # of every surveyed photo
    good: Limits  # where no class is good, the same as `overall`
    overall: Limits

    def objections(self, rows: Indices) -> list[Objection]:
        reasons = [
            reasons_for(
                beyond_limits(self.departures[rows], x.most_departures)
                + outside_envelope(x.measures[rows], x.low, x.high),
                len(rows),
            )
            for x in (self.good, self.overall)
        ]
        return list(map(Objection, *reasons))


@dataclass(frozen=True)
class Measurements:
    appearances: Matrix
    traits: Traits
    classes: Indices
    groups: Indices
    has_good: bool
    exemplars: Indices
    # Mean squared, from each exemplar to each photo. A photo is measured as a new one would be,
    # so they are infinite within a group.
    distances: Array

    @property
    def is_good(self) -> Mask:
        return (self.classes == 0) & self.has_good

    def fit(self, is_training: Mask) -> LimitsFit:
        is_used = is_training & ~self._are_unusable(is_training)
        is_usual = is_used & self.is_good if (is_used & self.is_good).any() else is_used
        measures, (reference, departures) = self._against(is_usual), self._departures(is_usual)
        if self.has_good:
            everything = np.hstack([measures, departures])[is_usual]
            if len(far := np.flatnonzero(is_usual)[strays.far_from_all(everything)]):
                is_used[far] = is_usual[far] = False
                measures = self._against(is_usual)
                reference, departures = self._departures(is_usual)
        most = limits.departure_limits(departures[is_usual], self._worth(is_usual))
        low, high = limits.envelope_limits(measures[is_usual], self._worth(is_usual))
        good = overall = Limits(measures, low, high, most)
        if self.has_good:
            measures = self._against(is_used)
            low, high = limits.envelope_limits_with_defects(measures[is_used], self._worth(is_used))
            most = limits.departure_limits_with_defects(departures[is_used, 0], most, reference)
            overall = Limits(measures, low, high, most)
        return LimitsFit(is_used, reference, departures, good, overall)

    def _worth(self, members: Mask | Indices) -> float:
        """In independent photos: those of one group tell more than one, and less than all."""
        groups = self.groups[members]
        return math.sqrt(len(groups) * len(np.unique(groups)))

    def _are_unusable(self, is_training: Mask) -> Mask:
        is_unusable = np.zeros(len(is_training), bool)
        if (is_good := is_training & self.is_good).any():
            is_unusable = strays.are_empty(self.appearances, self.appearances[is_good])
            sharpness = self.traits.sharpness[is_good].mean(axis=1)
            is_unusable[is_good] |= strays.are_blurred(sharpness)
        return is_unusable

    def _against(self, members: Mask) -> Matrix:
        """The measures of every photo, with only these as exemplars."""
        nearest = self.distances[members[self.exemplars]].min(axis=0, initial=np.inf)
        nearest = np.sqrt(np.where(np.isfinite(nearest), nearest, 0))
        return np.column_stack([nearest, self.appearances])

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
