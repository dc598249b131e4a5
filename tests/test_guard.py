"""The guard: spoiled photos and other products never pass, and ordinary ones nearly always do."""

import numpy as np
import pytest
from helpers import save, train
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import qcsvm
from qcsvm.core.rows import Rows
from qcsvm.data.joints import DEFECTS, draw
from qcsvm.model.guard.guard import Guard
from qcsvm.model.guard.reference import Mahalanobis
from qcsvm.model.guard.survey import survey_photos
from qcsvm.model.guard.traits import traits_of


def levels(pictures):
    return np.rint(np.clip(pictures, 0, 255)).astype(np.uint8)


def joints(seed, count, defects=(None,)):
    return np.array([draw((seed, n), defects[n % len(defects)]) for n in range(count)])


def survey_of(pictures, classes=None, groups=None, has_good=True, jobs=1):
    count = len(pictures)
    return survey_photos(
        Rows.of_pictures(pictures if pictures.ndim == 4 else pictures[..., None]),
        [f"{number}.png" for number in range(count)],
        np.zeros(count, int) if classes is None else classes,
        np.arange(count) if groups is None else groups,
        has_good,
        jobs,
    )


def reasons(guard, pictures, would_pass=True):
    return [x.reason(would_pass).text for x in guard.assess(levels(pictures)[..., None]).objections]


def in_a_quarter(pictures, others):
    spoiled = pictures.astype(float)
    spoiled[:, 25:, 100:] = np.broadcast_to(others, pictures.shape)[:, 25:, 100:]
    return spoiled


def blurred(pictures, sigma):
    return ndimage.gaussian_filter(pictures.astype(float), (0, sigma, sigma))


SPOILINGS = {
    "blurred": (lambda x: blurred(x, 1), "blurred or shaken"),
    "shaken across": (lambda x: ndimage.uniform_filter1d(x, 9, axis=2), "blurred or shaken"),
    "shaken down": (lambda x: ndimage.uniform_filter1d(x, 5, axis=1), "blurred or shaken"),
    "smeared": (lambda x: in_a_quarter(x, blurred(x, 3)), "smeared or covered"),
    "covered": (lambda x: in_a_quarter(x, x.mean()), "smeared or covered"),
    "black": (lambda x: 0 * x, "darker"),
}


@pytest.fixture(scope="module")
def good():
    return joints(0, 100)


@pytest.fixture(scope="module")
def fresh():
    return joints(1, 300)


@pytest.mark.parametrize("count", [4, 20, 100])
def test_spoiled_photos_never_pass_and_ordinary_ones_do(good, fresh, count):
    guard = survey_of(good[:count]).guard()
    assert np.count_nonzero(reasons(guard, fresh)) <= 3
    for spoil, words in SPOILINGS.values():
        assert all(words in reason for reason in reasons(guard, spoil(fresh[:10])))


def test_a_defect_that_training_never_saw_is_not_taken_for_an_unusable_photo(good):
    guard, defective = survey_of(good).guard(), joints(2, 120, DEFECTS)
    assert np.count_nonzero(reasons(guard, defective, would_pass=False)) <= 1
    for unusable in (0 * defective[:5], blurred(defective[:5], 3)):
        assert all(reasons(guard, unusable, would_pass=False))


@pytest.mark.parametrize("noise", [0, 1, 6])
def test_a_strong_mark_on_a_plain_part_is_a_defect_and_no_unusable_photo(noise):
    pictures = np.random.default_rng(0).normal(130, noise, (50, 64, 96))
    pictures[40:45, 20:30, 30:42] -= 100
    pictures[45:, 10:30, 30:50] += 100
    guard = survey_of(levels(pictures[:40])).guard()
    assert all(reasons(guard, pictures[40:]))
    assert not any(reasons(guard, pictures[40:], would_pass=False))


def test_another_product_does_not_pass_a_model_of_tiny_varied_photos():
    rng = np.random.default_rng(0)

    def product(count, grain):
        fields = ndimage.gaussian_filter(rng.standard_normal((count, 32, 32)), (0, *grain))
        fields /= fields.std(axis=(1, 2), keepdims=True)
        exposures = rng.uniform(0.5, 1.5, (count, 1, 1))
        return levels(exposures * (110 + 25 * fields) + rng.normal(0, 2, fields.shape))

    guard = survey_of(product(200, (6, 1))).guard()
    assert np.count_nonzero(reasons(guard, product(300, (6, 1)))) <= 3
    assert all("another texture" in reason for reason in reasons(guard, product(50, (2, 2))))


@pytest.mark.parametrize("name", ["black", "noisy black", "white", "blurred"])
def test_five_bad_frames_among_the_good_photos_are_named_and_teach_nothing(good, fresh, name):
    frames = {
        "black": 0 * fresh[:10],
        "noisy black": np.random.default_rng(0).normal(8, 6, fresh[:10].shape),
        "white": np.full(fresh[:10].shape, 255),
        "blurred": blurred(fresh[:10], 2),
    }[name]
    survey = survey_of(np.concatenate([good, levels(frames[:5])]))
    assert survey.strays.tolist() == [100, 101, 102, 103, 104]
    assert all(reasons(survey.guard(), frames[5:]))
    assert all(x.if_passing for x in survey.out_of_fold(np.arange(105) % 5)[100:])


def test_black_frames_labelled_defective_stay_unusable(good):
    pictures = np.concatenate([good[:40], 0 * good[:5]])
    survey = survey_of(pictures, (np.arange(45) >= 40).astype(int))
    assert not len(survey.strays)
    assert all(reasons(survey.guard(), pictures[40:], would_pass=False))


@pytest.mark.parametrize("has_good", [True, False])
def test_out_of_fold_reasons_are_those_of_a_guard_fitted_without_the_fold(good, has_good):
    pictures = np.concatenate([good[:48], joints(2, 12, DEFECTS)])
    pictures[[0, 4, 56]] = levels(blurred(pictures[[0, 4, 56]], 2))
    classes, groups = (np.arange(60) >= 48).astype(int), np.arange(60) // 2
    folds = groups % 2
    found = survey_of(pictures, classes, groups, has_good).out_of_fold(folds)
    own, others = np.flatnonzero(folds == 0), folds != 0
    guard = survey_of(pictures[others], classes[others], groups[others], has_good).guard()
    expected = guard.assess(pictures[own][..., None]).objections
    assert [found[row] for row in own] == expected and found[0].if_passing and found[56].if_failing


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.tuples(st.integers(1, 9), st.integers(1, 70), st.integers(1, 70), st.sampled_from([1, 3])),
    st.sampled_from([np.uint8, np.float32]),
    st.sampled_from([0, 255]),
)
def test_any_batch_gives_the_same_departures(shape, dtype, white):
    pictures = (np.random.default_rng(0).random(shape) * white).astype(dtype)
    reference = survey_of(pictures, jobs=2).guard().reference

    def departures(batch):
        return reference.departures(traits_of(batch, *np.ones((2, len(batch)))))

    assert np.array_equal(departures(pictures), np.vstack([departures(x[None]) for x in pictures]))


def test_sharpness_matches_the_closed_form_for_a_wave():
    frequency = 0.4
    wave = 120 + 100 * np.sin(frequency * np.arange(400)) * np.ones((1, 60, 1))
    fine, _, _, _, medium, *_ = traits_of(wave[..., None], np.ones(1), np.ones(1)).sharpness[0]
    # Halving scales the wave by cos(ω/2), and a difference of order n by (2 sin(ω/2))ⁿ.
    slopes = np.cos(frequency / 2) * 2 * np.sin(frequency)
    assert fine == pytest.approx(np.log((2 * np.sin(frequency / 2)) ** 2 / slopes), abs=0.02)
    assert medium == pytest.approx(np.log(2 * np.sin(frequency)), abs=0.02)


def test_mahalanobis_matches_scipy():
    from scipy.spatial.distance import cdist

    rng = np.random.default_rng(0)
    values = rng.standard_normal((20_000, 4)) @ rng.normal(0, 10, (4, 4))
    expected = cdist(
        values[:5], [values.mean(axis=0)], "mahalanobis", VI=np.linalg.inv(np.cov(values.T))
    )
    assert Mahalanobis.of(values, 0).measure(values[:5]) == pytest.approx(
        expected[:, 0] / 2, rel=0.05
    )


def test_the_nearest_good_photo_is_large_enough_to_judge():
    pictures = levels(blurred(np.random.default_rng(0).normal(120, 300, (6, 240, 320)), 8))
    guard = survey_of(pictures, np.array([0, 0, 0, 0, 1, 1])).guard()
    distances = guard.assess(pictures[2:3, ..., None]).distances[0]
    exemplar, picture = guard.nearest_good(distances)
    assert guard.names[exemplar] == "2.png"
    assert np.abs(np.asarray(picture, float) - pictures[2]).mean() < 2
    plain = Guard(**{field: getattr(guard, field) for field in Guard.model_fields})
    assert plain.nearest_good(distances)[1].size == guard.preview(exemplar).size == (129, 97)


def test_a_trained_model_does_not_pass_a_spoiled_defective_joint(good, tmp_path):
    defective = joints(2, 24, DEFECTS)
    for label, pictures in ("good", good[:40]), ("defective", defective):
        for number, picture in enumerate(pictures):
            save(tmp_path / f"parts/{label}/{number}.png", picture)
    inspector = qcsvm.load(train(tmp_path, tmp_path / "parts") / "model.qcsvm")
    assert inspector.inspect(good[50]).verdict == "good"
    for spoil, _ in SPOILINGS.values():
        for picture in levels(spoil(joints(3, 6, DEFECTS))):
            assert inspector.inspect(picture).verdict in ("review", "defective")
