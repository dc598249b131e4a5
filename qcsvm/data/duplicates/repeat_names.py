"""Recognising repeat shots of one part from their file names."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence

from qcsvm.core.arrays import Indices
from qcsvm.data.catalogue import found_in
from qcsvm.data.parts import Pairs

# One part is taken to have at most this many photos.
MOST_SHOTS = 40
# A naming pattern is trusted only if it finds at least this many parts.
_FEWEST_PARTS = 3
_SHOT_WORDS = "shot|exposure|exp|take|repeat|rep|retry|camera|cam|c|view|side|angle|light"
_SHOT = re.compile(rf"(?<![a-z])({_SHOT_WORDS})([-_ ]?)\d{{1,2}}(?!\d)", re.IGNORECASE)
_COPY_NUMBER = r"(?: ?\(\d+\))?\.\w+$"
# MVTec AD 2 shows only its test parts under several lights.
_LIGHTING = r"_(?:regular|overexposed|underexposed|shift_\d+)\.\w+$"
# The next shot of a part is looked for among this many following photos.
_INTERLEAVED = 8
# The names are trusted if the texture confirms this share, and at least this number, of the links
# that they suggest.
_CONFIRMED, _FEWEST_CONFIRMED = 0.6, 8


def part_pattern_for(names: Sequence[str]) -> str | None:
    """Return a regular expression that finds the part in each file name, or None if none does.

    The expression is meant for `data.part_pattern`.
    """
    for in_file_name in _patterns(names):
        with_folder = f"^(.*/)?{in_file_name}"
        if _finds_parts(with_folder, names):
            # A part's shots may lie in several label folders, unless each folder counts anew.
            anywhere = f"(?:^|/){in_file_name}"
            return anywhere if _finds_parts(anywhere, names) else with_folder
    return None


def _file_name(name: str) -> str:
    return name.rpartition("/")[2]


def _patterns(names: Sequence[str]) -> Iterator[str]:
    """Yield regular expressions that may capture the part's name in these file names."""
    words = {word + gap for name in names for word, gap in _SHOT.findall(_file_name(name))}
    for word in sorted(words, key=lambda word: (-len(word), word)):
        shot = rf"(?<![A-Za-z]){word}\d+"
        yield rf"([^/]*){shot}([^/]*)\.\w+$"
        # What follows may be the time of the shot.
        yield rf"([^/]*){shot}[^/]*$"
    if any(re.search(r"\(\d+\)\.\w+$", name) for name in names):
        yield rf"([^/]*?\d){_COPY_NUMBER}"
    yield rf"([^/]*){_LIGHTING}"


def _finds_parts(pattern: str, names: Sequence[str]) -> bool:
    """Return whether a pattern groups the names into plausible parts, each with distinct shots."""
    shots = defaultdict(list)
    for name in names:
        if part := found_in(name, pattern):
            shots[part].append(_file_name(name))
    repeated = [files for files in shots.values() if len(files) > 1]
    if not repeated or any(
        len({_shot_of(name) for name in files}) < len(files) for files in repeated
    ):
        return False
    # A few names with many numbers each are lots, or files that were renamed all at once.
    longest = max(map(len, repeated))
    if longest > min(MOST_SHOTS, 2 * len(shots)) or len(shots) < _FEWEST_PARTS:
        return False
    # Among many running numbers, a few coincide by chance.
    return pattern.endswith((_COPY_NUMBER, _LIGHTING)) or 4 * len(repeated) >= len(shots)


def _shot_of(file_name: str) -> tuple[str, ...]:
    """Return the pieces of a file name that tell shots apart, such as `cam2` or `(3)`."""
    marks = [match[0] for match in _SHOT.finditer(file_name)]
    return (*marks, *re.findall(rf"\(\d+\)|{_LIGHTING}", file_name))


def completed_series(names: Sequence[str], parts: Indices) -> Indices:
    """Return each photo's part number, after joining parts that the file names show to be one.

    `parts` come from matching textures. Shot numbers in the names are trusted only if they mostly
    agree with those parts.
    """
    parts = parts.copy()
    for shots, links in _possible_series(names):
        confirmed = sum(parts[first] == parts[second] for first, second in links)
        if confirmed < max(_CONFIRMED * len(links), _FEWEST_CONFIRMED):
            continue
        shots_of = defaultdict(set)
        for row, shot in shots.items():
            shots_of[parts[row]].add(shot)
        for first, second in links:
            one, other = parts[first], parts[second]
            if shots_of[one].isdisjoint(shots_of[other]):
                shots_of[one] |= shots_of[other]
                parts[parts == other] = one
    return parts


def _possible_series(names: Sequence[str]) -> Iterator[tuple[dict[int, int], Pairs]]:
    """Yield each way to read the names as a shot number and a running number, as in exp2_num_542.

    Each comes as the shot number of every row, and the pairs of rows that would be consecutive
    shots of one part.
    """
    numbers_by_form: dict[str, dict[int, list[int]]] = defaultdict(dict)
    for row, name in enumerate(map(_file_name, names)):
        numbers = [int(digits) for digits in re.findall("[0-9]+", name)]
        numbers_by_form[re.sub("[0-9]+", "0", name)][row] = numbers
    for numbers_of in numbers_by_form.values():
        fields = [
            dict(zip(numbers_of, x, strict=True)) for x in zip(*numbers_of.values(), strict=True)
        ]
        fields.sort(key=lambda field: len(set(field.values())))
        for shots in fields[:-1]:
            if 1 < len(set(shots.values())) <= MOST_SHOTS:
                yield shots, list(_links(shots, running=fields[-1]))


def _links(shots: dict[int, int], running: dict[int, int]) -> Iterator[tuple[int, int]]:
    """Yield each row with the first one soon after it that has the next shot number."""
    order = sorted(shots, key=lambda row: (running[row], shots[row]))
    values = sorted(set(shots.values()))
    for place, row in enumerate(order):
        following = values[bisect_left(values, shots[row]) + 1 :][:1]
        later = order[place + 1 : place + 1 + _INTERLEAVED]
        yield from [(row, other) for other in later if shots[other] in following][:1]
