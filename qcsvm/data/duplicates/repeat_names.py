"""What file names say about repeat shots."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence

from qcsvm.core.arrays import Indices
from qcsvm.data.catalogue import found_in
from qcsvm.data.parts import Pairs

MOST_SHOTS = 40
_FEWEST_PARTS = 3
_SHOT_WORDS = "shot|exposure|exp|take|repeat|rep|retry|camera|cam|c|view|side|angle|light"
_SHOT = re.compile(rf"(?<![a-z])({_SHOT_WORDS})([-_ ]?)\d{{1,2}}(?!\d)", re.IGNORECASE)
_COPY_NUMBER = r"(?: ?\(\d+\))?\.\w+$"
# MVTec AD 2 shows only its test parts under several lights.
_LIGHTING = r"_(?:regular|overexposed|underexposed|shift_\d+)\.\w+$"
# So many photos of other parts may be taken between two shots of one.
_INTERLEAVED = 8
# Names are believed where the texture bears out this share of the links that they suggest.
_CONFIRMED, _FEWEST_CONFIRMED = 0.6, 8


def part_pattern_for(names: Sequence[str]) -> str | None:
    """A value for `data.part_pattern`, if the names alone tell which photos show one part."""
    for in_file_name in _patterns(names):
        with_folder = f"^(.*/)?{in_file_name}"
        if _settles(with_folder, names):
            # A part's shots may lie in several label folders, unless each folder counts anew.
            anywhere = f"(?:^|/){in_file_name}"
            return anywhere if _settles(anywhere, names) else with_folder
    return None


def _file_name(name: str) -> str:
    return name.rpartition("/")[2]


def _patterns(names: Sequence[str]) -> Iterator[str]:
    words = {word + gap for name in names for word, gap in _SHOT.findall(_file_name(name))}
    for word in sorted(words, key=lambda word: (-len(word), word)):
        shot = rf"(?<![A-Za-z]){word}\d+"
        yield rf"([^/]*){shot}([^/]*)\.\w+$"
        # What follows may be the time of the shot.
        yield rf"([^/]*){shot}[^/]*$"
    if any(re.search(r"\(\d+\)\.\w+$", name) for name in names):
        yield rf"([^/]*?\d){_COPY_NUMBER}"
    yield rf"([^/]*){_LIGHTING}"


def _settles(pattern: str, names: Sequence[str]) -> bool:
    shots = defaultdict(list)
    for name in names:
        if part := found_in(name, pattern):
            shots[part].append(_file_name(name))
    repeated = [each for each in shots.values() if len(each) > 1]
    if not repeated or any(len({_shot_of(name) for name in each}) < len(each) for each in repeated):
        return False
    # A few names with many numbers each are lots, or files that were renamed all at once.
    longest = max(map(len, repeated))
    if longest > min(MOST_SHOTS, 2 * len(shots)) or len(shots) < _FEWEST_PARTS:
        return False
    # Among many running numbers, a few coincide by chance.
    return pattern.endswith((_COPY_NUMBER, _LIGHTING)) or 4 * len(repeated) >= len(shots)


def _shot_of(file_name: str) -> tuple[str, ...]:
    marks = [match[0] for match in _SHOT.finditer(file_name)]
    return (*marks, *re.findall(rf"\(\d+\)|{_LIGHTING}", file_name))


def completed_series(names: Sequence[str], parts: Indices) -> Indices:
    """The parts, joined further where names number shots that the texture left apart."""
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
    """Each reading of the names as a running number and a shot number, as in exp2_num_542: the
    rows' shot numbers, and the links from a row to the first that follows with the next one."""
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
    order = sorted(shots, key=lambda row: (running[row], shots[row]))
    values = sorted(set(shots.values()))
    for place, row in enumerate(order):
        following = values[bisect_left(values, shots[row]) + 1 :][:1]
        later = order[place + 1 : place + 1 + _INTERLEAVED]
        yield from [(row, other) for other in later if shots[other] in following][:1]
