"""What file names say about repeat shots of one part."""

import numpy as np
import pytest

from qcsvm.data.catalogue import found_in
from qcsvm.data.duplicates.repeat_names import completed_series, part_pattern_for
from qcsvm.data.parts import join_groups


def test_names_complete_a_series_only_where_the_texture_bears_them_out():
    names = [f"exp{n % 4 + 1}_num_{1000 * (n // 4) + 17 * (n % 4)}.jpg" for n in range(48)]
    parts = np.arange(48) // 4
    one_apart = np.where(np.arange(48) == 7, 12, parts)
    assert completed_series(names, one_apart).tolist() == parts.tolist()
    assert completed_series(names, np.arange(48)).tolist() == list(range(48))


def parts_by_name(names):
    pattern = part_pattern_for(names)
    return join_groups(len(names), [[found_in(name, pattern) for name in names]]).tolist()


@pytest.mark.parametrize(
    "form",
    [
        "good/S{part:04}_C{shot}.png",
        "good/part{part}_shot{shot}.jpg",
        "good/Cam{shot}-{part:05}.tif",
        "good/IMG_{part:04} ({shot}).JPG",
        "good/piece {part}/take {shot}.png",
        "OK/S{part:04}/jack_{part:04}_OK_C{shot}_2023102113{part:02}{shot:02}.jpg",
    ],
)
def test_names_that_tell_the_part(form):
    names = [form.format(part=part, shot=shot) for part in range(12) for shot in (1, 2, 3)]
    assert parts_by_name(names) == [n // 3 for n in range(36)]


def test_a_numbered_copy_joins_its_original():
    names = ["a/IMG_0411.jpg", "a/IMG_0412.jpg", "a/IMG_0412 (2).jpg", "a/IMG_0413.jpg"]
    assert parts_by_name(names) == [0, 1, 1, 2]


def test_a_few_test_parts_under_several_lights():
    lights = ["regular", "overexposed", "underexposed", "shift_1"]
    names = [f"train/good/{part:03}_regular.png" for part in range(60)]
    names += [f"test/{label}/000_{light}.png" for label in ("good", "bad") for light in lights]
    assert parts_by_name(names) == [*range(60), *[60] * 4, *[61] * 4]


def test_a_part_spans_label_folders_unless_each_folder_counts_anew():
    files = [f"S{part}_C{shot}.png" for part in range(6) for shot in (1, 2)]
    spanning = [f"{'bad' if n == 3 else 'good'}/{file}" for n, file in enumerate(files)]
    assert parts_by_name(spanning) == [n // 2 for n in range(12)]
    anew = [f"{label}/{file}" for label in ("good", "bad") for file in files]
    assert parts_by_name(anew) == [n // 2 for n in range(24)]


@pytest.mark.parametrize(
    "names",
    [
        [f"{label}/{n:04}.png" for label in ("good", "bad") for n in range(30)],
        [f"{label}/{label} ({n}).png" for label in ("good", "bad", "worse") for n in range(30)],
        [f"good/lot{lot} ({n}).png" for lot in range(5) for n in range(30)],
        [f"{label}/c{c}_{n}.png" for c, label in enumerate(("good", "bad")) for n in range(30)],
        [f"good/exp{n % 6}_num_{n * 17}.jpg" for n in range(60)],
        [f"good/shot{n}.png" for n in range(30)],
        [f"good/cast_ok_0_{n}.jpeg" for n in range(30)],
    ],
)
def test_names_that_do_not_tell_the_part(names):
    assert part_pattern_for(names) is None
