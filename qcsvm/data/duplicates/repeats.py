"""Finding the photos that show one part, so that it is counted once and never split."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Indices
from qcsvm.core.rows import Rows
from qcsvm.data.duplicates.copies import Pairs
from qcsvm.data.duplicates.repeat_names import MOST_SHOTS, Series, part_pattern_for, possible_series
from qcsvm.data.duplicates.same_surface import Match, find_matches
from qcsvm.data.naming import found_in
from qcsvm.data.parts import join_groups
from qcsvm.data.photos import Photos

# Different parts match to about 0.4, but solar cells that were cut from one ingot to 0.6.
_SURE, _LIKELY = 0.62, 0.45
# Where this share of the photos has a sure match, repeats are the rule, and a likely one counts.
_WIDESPREAD = 0.2
# Names are believed where the texture bears out this share of the links that they suggest.
_CONFIRMED, _FEWEST_CONFIRMED = 0.6, 8


def find_repeats(
    photos: Photos | Rows, names: Sequence[str], digests: Sequence[object], jobs: int
) -> Pairs:
    """Pairs of rows that show one part. Of exact copies, only the first takes part."""
    first_rows = {digest: row for row, digest in reversed(list(enumerate(digests)))}
    rows = np.array(sorted(first_rows.values()), np.intp)
    if len(rows) < 3:
        return []
    pairs = _believed(find_matches(photos.take(rows), jobs), len(rows))
    for series in possible_series([names[row] for row in rows]):
        pairs += _completed(series, join_groups(len(rows), [], pairs))
    return sorted({(int(rows[min(pair)]), int(rows[max(pair)])) for pair in pairs})


def _believed(matches: list[Match], count: int) -> Pairs:
    def pairs_from(least: float) -> Pairs:
        pairs = [(match.first, match.second) for match in matches if match.strength >= least]
        parts = join_groups(count, [], pairs)
        # So long a chain follows a pose or a print through many parts.
        is_chain = np.bincount(parts) > MOST_SHOTS
        return [pair for pair in pairs if not is_chain[parts[pair[0]]]]

    sure = pairs_from(_SURE)
    is_widespread = len({row for pair in sure for row in pair}) >= _WIDESPREAD * count
    return sure + pairs_from(_LIKELY) if is_widespread else sure


def _completed(series: Series, parts: Indices) -> Pairs:
    """The links of a series that join shots which the texture left apart."""
    confirmed = sum(parts[first] == parts[second] for first, second in series.links)
    if confirmed < max(_CONFIRMED * len(series.links), _FEWEST_CONFIRMED):
        return []
    shots_of: dict[int, set[int]] = defaultdict(set)
    for row, shot in series.shots.items():
        shots_of[parts[row]].add(shot)
    parts, added = parts.copy(), []
    for first, second in series.links:
        one, other = parts[first], parts[second]
        if shots_of[one].isdisjoint(shots_of[other]):
            shots_of[one] |= shots_of[other]
            parts[parts == other] = one
            added.append((first, second))
    return added


@dataclass(frozen=True)
class RepeatFindings:
    part_pattern: str | None  # for the config, where the names alone tell the parts
    sentences: tuple[str, ...]  # what was found and how to undo it; none if nothing was
    pairs: Pairs  # the rows of the sample that show one part


def repeat_findings(
    all_names: Sequence[str],
    sample: Photos | Rows,
    sample_names: Sequence[str],
    sample_digests: Sequence[object],
    jobs: int,
) -> RepeatFindings:
    """What `init` says. The names of all photos are read, but only a sample is looked at."""
    pattern, sentences = part_pattern_for(all_names), []
    if pattern:
        parts = join_groups(len(all_names), [[found_in(name, pattern) for name in all_names]])
        sentences.append(
            f"By their names, the {len(all_names):,} photos show {parts.max() + 1:,} parts. "
            f"{_example(all_names, parts)}. If that is wrong, remove data.part_pattern."
        )
    pairs = find_repeats(sample, sample_names, sample_digests, jobs)
    named = [found_in(name, pattern) for name in sample_names]
    if any(not named[first] or named[first] != named[second] for first, second in pairs):
        parts = join_groups(len(sample), [named, sample_digests], pairs)
        which = "the" if len(sample) == len(all_names) else "a sample of"
        sentences.append(
            f"Some photos are repeat shots: {which} {len(sample):,} photos show "
            f"{parts.max() + 1:,} parts. {_example(sample_names, parts)}. The shots of a part "
            "stay together and count once. If that is wrong, set data.group_repeat_shots to false."
        )
    return RepeatFindings(pattern, tuple(sentences), pairs)


def _example(names: Sequence[str], parts: Indices) -> str:
    first, second = np.flatnonzero(parts == np.argmax(np.bincount(parts) > 1))[:2]
    return f"For example, {names[first]} and {names[second]} are one part"
