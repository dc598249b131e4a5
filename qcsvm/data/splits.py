"""The holdout and the folds: stratified, and never cutting through a group."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from qcsvm.base.arrays import Indices


def join_groups(
    count: int, groupings: Iterable[Sequence[object]], pairs: Iterable[tuple[int, int]] = ()
) -> Indices:
    """A group number for each row. Rows that share a key or a pair, even at a remove, are one."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = list(pairs)
    for keys in groupings:
        first: dict[object, int] = {}
        links += [(first.setdefault(key, row), row) for row, key in enumerate(keys) if key]
    ends = np.array(links, dtype=np.intp).reshape(-1, 2).T
    graph = coo_array((np.ones(len(links), bool), tuple(ends)), shape=(count, count))
    return connected_components(graph, directed=False)[1].astype(np.intp)


def stratified_split(
    classes: Indices, kinds: Indices, groups: Indices, shares: Sequence[float], seed: int
) -> Indices:
    """Give each row one of the parts, which get the given shares of every class and kind.

    scikit-learn has no splitter for unequal shares that is both stratified and grouped. Here each
    group, the largest first, goes to the part that is furthest behind in the group's kinds.
    """
    members = defaultdict(list)
    for row, group in enumerate(groups.tolist()):
        members[group].append(row)
    in_order = list(members.values())
    shuffled = [in_order[place] for place in np.random.default_rng(seed).permutation(len(members))]
    class_of, kind_of = classes.tolist(), kinds.tolist()
    class_counts: dict[int, list[int]] = defaultdict(lambda: [0] * len(shares))
    kind_counts: dict[int, list[int]] = defaultdict(lambda: [0] * len(shares))
    totals = [0] * len(shares)
    parts = np.empty(len(groups), dtype=np.intp)
    for rows in sorted(shuffled, key=lambda rows: (-len(rows), kind_of[rows[0]])):
        kind = [kind_counts[kind_of[row]] for row in rows]
        of_class = [class_counts[class_of[row]] for row in rows]
        half = len(rows) ** 2 / 2
        by_kind, by_class = map(sum, zip(*kind, strict=True)), map(sum, zip(*of_class, strict=True))
        # Kinds are dealt one after another, so the class's count spreads even a rare kind.
        part = min(
            ((in_class + half) / share, (in_kind + half) / share, total / share, part)
            for part, (in_kind, in_class, total, share) in enumerate(
                zip(by_kind, by_class, totals, shares, strict=True)
            )
        )[-1]
        for counts in (*kind, *of_class):
            counts[part] += 1
        totals[part] += len(rows)
        parts[rows] = part
    return parts
