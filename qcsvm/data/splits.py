"""Splitting examples into shares: stratified, and never cutting through a group."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from qcsvm.core.arrays import Indices


def members_of(groups: Indices) -> list[list[int]]:
    """The rows of each group, in the order in which the groups first appear."""
    members = defaultdict(list)
    for row, group in enumerate(groups.tolist()):
        members[group].append(row)
    return list(members.values())


class _Subset:
    """A fold or the holdout, as it fills up."""

    def __init__(self, share: float) -> None:
        self._share, self._size = share, 0
        self._classes: Counter[int] = Counter()
        self._kinds: Counter[int] = Counter()

    def fullness(self, classes: list[int], kinds: list[int]) -> tuple[float, float, float]:
        """For its share: in a group's classes, then in its kinds, then in all.

        The group counts half, as in Sainte-Laguë's method, which favours no size of share.
        """
        in_classes = in_kinds = len(classes) ** 2 / 2
        for each in classes:
            in_classes += self._classes[each]
        for each in kinds:
            in_kinds += self._kinds[each]
        return in_classes / self._share, in_kinds / self._share, self._size / self._share

    def add(self, classes: list[int], kinds: list[int]) -> None:
        self._classes.update(classes)
        self._kinds.update(kinds)
        self._size += len(classes)


def stratified_split(
    classes: Indices, kinds: Indices, groups: Indices, shares: Sequence[float], seed: int
) -> Indices:
    """Each row's subset, such that the subsets get the given shares of every class and kind.

    scikit-learn has no splitter for unequal shares that is both stratified and grouped. Here each
    group goes to the subset that is least full. Large groups go first, so that small ones can
    even out; then one kind follows another, which spreads even a rare kind over the subsets.
    """
    class_of, kind_of = classes.tolist(), kinds.tolist()
    members = members_of(groups)
    shuffled = [members[place] for place in np.random.default_rng(seed).permutation(len(members))]
    subsets = [_Subset(share) for share in shares]
    numbers = np.empty(len(groups), dtype=np.intp)
    for rows in sorted(shuffled, key=lambda rows: (-len(rows), kind_of[rows[0]])):
        content = [class_of[row] for row in rows], [kind_of[row] for row in rows]
        fullness = [subset.fullness(*content) for subset in subsets]
        emptiest = fullness.index(min(fullness))
        subsets[emptiest].add(*content)
        numbers[rows] = emptiest
    return numbers
