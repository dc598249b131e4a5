"""Finding repeat shots of one part, by name and by likeness."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from qcsvm.core.rows import Rows
from qcsvm.data.duplicates.repeat_names import part_pattern_for
from qcsvm.data.duplicates.repeats import find_repeats, repeat_findings
from qcsvm.data.joints import defects_in_turn, draw
from qcsvm.data.naming import found_in
from qcsvm.data.parts import join_groups


def surface(seed, side=120):
    noise = np.random.default_rng(seed).standard_normal((side, side))
    return 120 + 60 * ndimage.gaussian_filter(noise, 1)


def shot(picture, rng, reach=0.06):
    shift = rng.uniform(-reach, reach, 2) * picture.shape
    moved = ndimage.shift(picture.astype(float), shift, order=1, mode="nearest").clip(0, 255)
    exposed = 255 * (moved / 255) ** rng.uniform(0.85, 1.15) * rng.uniform(0.7, 1.2)
    return exposed + rng.normal(0, 2, picture.shape)


def photos_of(pictures):
    return Rows.of_pictures(np.clip(pictures, 0, 255).astype(np.uint8)[..., None])


def parts_found(pictures, names=None, jobs=1):
    names = names or [f"{number}.png" for number in range(len(pictures))]
    pairs = find_repeats(photos_of(pictures), names, range(len(pictures)), jobs)
    return join_groups(len(pictures), [], pairs).tolist()


def joints(count):
    return [draw((0, n), defect) for n, defect in enumerate(defects_in_turn(count))]


def test_shifted_and_re_exposed_joints_are_one_part_and_distinct_joints_are_not():
    rng, distinct = np.random.default_rng(0), joints(200)
    assert parts_found(distinct) == list(range(200))
    shots = [shot(joint, rng, 0.04) for joint in distinct[:30] for _ in range(4)]
    assert parts_found(shots) == parts_found(shots, jobs=2) == [n // 4 for n in range(120)]


def test_a_shot_added_later_joins_its_part_and_moves_no_other():
    pictures = [surface(seed) for seed in range(30)]
    later = shot(pictures[7], np.random.default_rng(0), 0.15)
    assert parts_found([*pictures, later]) == [*range(30), 7]


def test_a_fixture_or_a_print_that_all_photos_share_joins_nothing():
    pictures = np.array([surface(0)] * 40)
    pictures[:, 40:80, 40:80] = [surface(seed, 40) for seed in range(1, 41)]
    assert parts_found(pictures) == list(range(40))


@pytest.mark.parametrize("shape", [(64, 96), (48, 48), (16, 24)])
def test_a_defect_that_always_lies_in_one_place_joins_nothing(shape):
    pictures = np.random.default_rng(0).normal(130, 4, (70, *shape))
    pictures[:20, shape[0] // 3 : shape[0] // 2, shape[1] // 5 : shape[1] // 3] -= 80
    assert parts_found(pictures) == list(range(70))


def test_a_chain_through_many_parts_joins_nothing():
    # Each photo shares most of its texture with the next, as on a belt that slowly gets dirty.
    rng, texture, pictures = np.random.default_rng(0), surface(0, 64) - 120, []
    for _ in range(90):
        texture = 0.93 * texture + 0.37 * (surface(rng.integers(1 << 30), 64) - 120)
        pictures.append(120 + texture)
    assert parts_found(pictures) == list(range(90))
    assert len(set(parts_found(pictures[:30] + [surface(n, 64) for n in range(1, 60)]))) == 60


def test_names_complete_a_series_only_where_the_texture_bears_them_out():
    rng = np.random.default_rng(0)
    names = [f"exp{n % 4 + 1}_num_{1000 * (n // 4) + 17 * (n % 4)}.jpg" for n in range(48)]
    pictures = [shot(surface(n // 4), rng, 0.02) for n in range(48)]
    pictures[7] = np.full_like(pictures[7], 255)
    assert parts_found(pictures, names) == [n // 4 for n in range(48)]
    assert len(set(parts_found(pictures))) == 13
    assert parts_found([surface(n) for n in range(48)], names) == list(range(48))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 5), st.integers(1, 60), st.integers(1, 60), st.booleans())
def test_tiny_and_blank_photos_are_no_trouble(count, height, width, is_blank):
    pictures = np.random.default_rng(0).integers(0, 1 if is_blank else 256, (count, height, width))
    assert parts_found(pictures) == list(range(count))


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


def test_init_is_told_what_was_found_and_how_to_undo_it():
    rng = np.random.default_rng(0)
    photos = photos_of([shot(surface(n // 2), rng) for n in range(24)])

    def said(names):
        return repeat_findings(names, photos, names, [f"d{n}" for n in range(24)], 1)

    by_likeness = said([f"{n}.png" for n in range(24)])
    (sentence,) = by_likeness.sentences
    assert by_likeness.part_pattern is None
    assert "24 photos show 12 parts" in sentence and "group_repeat_shots to false" in sentence
    (sentence,) = said([f"p{n // 2}_shot{n % 2}.png" for n in range(24)]).sentences
    assert "p0_shot0.png and p0_shot1.png" in sentence and "remove data.part_pattern" in sentence
