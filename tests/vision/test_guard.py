"""The guard: spoiled photos and other products never pass, and ordinary ones nearly always do."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from support.common import save, train
from support.guards import (
    SPOILINGS,
    blurred,
    joints,
    levels,
    other_product,
    survey_of,
)

import qcsvm
from qcsvm.core.cache import content_hash
from qcsvm.core.verdicts import ReasonCode, first_of
from qcsvm.data.joints import DEFECTS
from qcsvm.model.earlier_formats.verdicts import Version1Guard
from qcsvm.vision.guard.appearance import Moments, block_side, correlations, focus_of, shrunk
from qcsvm.vision.guard.reference import Mahalanobis
from qcsvm.vision.guard.traits import traits_of


def codes(guard, pictures, passes=True):
    return [x.reason(passes).code for x in guard.assess(levels(pictures)[..., None]).objections]


@pytest.fixture(scope="module")
def good():
    return joints(0, 100)


@pytest.fixture(scope="module")
def fresh():
    return joints(1, 300)


@pytest.mark.parametrize("count", [4, 20, 100])
def test_spoiled_photos_never_pass_and_ordinary_ones_do(good, fresh, count):
    guard = survey_of(good[:count]).guard
    assert np.count_nonzero(codes(guard, fresh)) <= 3
    for name, (spoil, code) in SPOILINGS.items():
        found = codes(guard, spoil(fresh[:10]))
        # Four photos are enough to stop them, but not to tell why.
        assert all(found) and (count == 4 or set(found) == {code}), name


def test_only_a_photo_that_cannot_be_judged_outweighs_a_failing_score(good, fresh):
    guard = survey_of(good).guard
    for name, (spoil, code) in SPOILINGS.items():
        # A cover cannot be told from a missing piece, which is a defect.
        expected = ReasonCode.NONE if code == ReasonCode.UNLIKE_TRAINING else code
        assert set(codes(guard, spoil(fresh[:10]), passes=False)) == {expected}, name


def test_a_missing_piece_is_defective_and_is_not_said_to_be_covered():
    def boards(seed, pieces):
        pictures = np.random.default_rng(seed).normal(90, 3, (30, 96, 96))
        for top, left in pieces:
            pictures[:, top : top + 14, left : left + 14] += 110
        return pictures

    corners = [(10, 10), (10, 70), (70, 10), (70, 70)]
    guard = survey_of(levels(boards(0, corners))).guard
    for left in (3, 1, 0):
        for each in guard.assess(levels(boards(1, corners[:left]))[..., None]).objections:
            assert each.if_passing.code == ReasonCode.UNLIKE_TRAINING and not each.if_failing
            assert not re.search("smear|cover|blur", each.if_passing.text)


def test_what_resembles_a_known_defect_is_no_other_product_and_no_bad_exposure(good):
    gross = np.vstack([levels(other_product(good[:3])), good[:3] // 2])
    assert all(codes(survey_of(good[:40]).guard, gross, passes=False))
    guard = survey_of(np.vstack([good[:40], gross]), (np.arange(46) >= 40).astype(int)).guard
    assert all(codes(guard, gross)) and not any(codes(guard, gross, passes=False))


def test_it_takes_most_regions_to_call_a_failing_photo_unusable(good):
    pictures = np.stack([good[0], 0 * good[0]])[..., None]
    sharp, black = survey_of(good).guard.assess(pictures).objections
    assert first_of([sharp, black]).if_passing and not first_of([sharp, black]).if_failing
    assert first_of([sharp, black, black]).if_failing == black.if_failing


def test_smoothing_is_noticed_where_some_good_photos_are_as_soft():
    rng = np.random.default_rng(0)

    def cells(sigmas):
        scenes = np.kron(rng.normal(120, 25, (len(sigmas), 8, 8)), np.ones((12, 12)))
        soft = np.array(list(map(ndimage.gaussian_filter, scenes, sigmas)))
        return levels(soft + rng.normal(0, 0.7, soft.shape))

    guard = survey_of(cells(rng.uniform(0.5, 4, 60))).guard
    assert not any(codes(guard, cells(rng.uniform(0.5, 3, 40))))
    assert all(codes(guard, blurred(cells([1] * 20), 2)))


def test_blur_that_shrinking_would_hide_is_noticed_in_a_large_photo():
    rng = np.random.default_rng(0)
    scene = np.kron(rng.uniform(40, 200, (20, 30)), np.ones((67, 67)))[None]
    noise = rng.normal(0, 2, scene.shape)
    sharp, soft = (blurred(scene, sigma) for sigma in (0.6, 1.6))
    survey = survey_of(np.vstack([levels(np.roll(sharp + noise, n, (1, 2))) for n in range(12)]))
    found = survey.guard.assess(levels(np.vstack([sharp, soft]) - noise)[..., None], survey.size)
    assert not found.objections[0].if_passing
    assert "soft edges" in found.objections[1].if_passing.text


@pytest.mark.parametrize("count", [5, 12, 20, 60])
def test_no_photo_of_a_clean_set_is_an_outlier(fresh, count):
    for seed in range(8):
        rows = np.random.default_rng(seed).permutation(len(fresh))[:count]
        assert not len(survey_of(fresh[rows]).outliers)


def test_another_product_among_the_good_photos_is_an_outlier(good):
    pictures = np.vstack([good[:30], levels(other_product(good[:1]))])
    assert survey_of(pictures).outliers.tolist() == [30]


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(1, 900), st.integers(300, 900), st.sampled_from([1, 3]))
def test_shrinking_matches_pillows_means_of_blocks(height, width, channels):
    picture = np.random.default_rng(0).integers(0, 256, (height, width, channels), np.uint8)
    side = block_side(width, height)
    across, down = width // side, height // side
    expected = [
        Image.fromarray(np.float32(plane)).reduce(side, (0, 0, across * side, down * side))
        for plane in np.moveaxis(picture, 2, 0)
    ]
    assert np.abs(shrunk(picture, (across, down)) - np.dstack(expected)).max() <= 0.501


def test_correlations_match_numpys():
    own, others = np.random.default_rng(0).uniform(0, 255, (2, 5, 60))
    squares = np.square(own[:, None] - others).mean(axis=2)
    found = correlations(squares, Moments.of(own), Moments.of(others))
    assert found == pytest.approx(np.corrcoef(own, others)[:5, 5:], abs=1e-4)


def test_the_grain_is_the_variance_of_the_noise_whatever_the_scene():
    scene = 100 + 80 * np.sin(np.arange(600) / 9) * np.ones((400, 1))
    noisy = scene + np.random.default_rng(0).normal(0, 3, scene.shape)
    grains = focus_of(np.stack([noisy, scene])[..., None])[:, 0]
    assert grains == pytest.approx([9, 0], abs=0.4)


def test_a_defect_that_training_never_saw_is_not_taken_for_an_unusable_photo(good):
    guard, defective = survey_of(good).guard, joints(2, 120, DEFECTS)
    assert np.count_nonzero(codes(guard, defective, passes=False)) <= 1
    for unusable in (0 * defective[:5], blurred(defective[:5], 3)):
        assert all(codes(guard, unusable, passes=False))


@pytest.mark.parametrize("noise", [0, 1, 6])
def test_a_strong_mark_on_a_plain_part_is_a_defect_and_no_unusable_photo(noise):
    pictures = np.random.default_rng(0).normal(130, noise, (50, 64, 96))
    pictures[40:45, 20:30, 30:42] -= 100
    pictures[45:, 10:30, 30:50] += 100
    guard = survey_of(levels(pictures[:40])).guard
    assert all(codes(guard, pictures[40:]))
    assert not any(codes(guard, pictures[40:], passes=False))


@pytest.mark.parametrize("mark", ["spot", "corner", "scratch", "stain"])
def test_a_mark_on_a_fine_weave_is_never_taken_for_blur(mark):
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:150, :200]
    across, down = rng.uniform(0, 7, (2, 30, 1, 1))
    webs = 140 + 10 * np.sin(x / 1.3 + across) + 10 * np.sin(y / 1.3 + down)
    webs += rng.normal(0, 4, webs.shape)
    depth = {
        "spot": (abs(x - 90) < 3) & (abs(y - 70) < 3),
        "corner": (x < 5) & (y < 5),
        "scratch": abs(x - y - 20) < 2,
        "stain": np.exp(-((x - 90) ** 2 + (y - 70) ** 2) / 50),
    }[mark]
    guard, marked = survey_of(levels(webs[:20])).guard, webs[20:] - 80 * depth
    assert not any(codes(guard, marked, passes=False))
    assert ReasonCode.BLURRED not in codes(guard, marked)
    assert all(codes(guard, blurred(marked, 1.5)))


def test_a_grey_photo_cannot_be_judged_unless_training_had_one(good):
    def reasons(training, picture):
        return survey_of(training).guard.assess(picture[None]).objections[0].if_failing

    coloured, grey = (levels(good[:20, ..., None] * x) for x in ([1.05, 1, 0.9], [1, 1, 1]))
    assert "grey" in reasons(coloured, grey[0]).text and not reasons(coloured, coloured[0])
    assert reasons(coloured, 0 * grey[0]).code == ReasonCode.EXPOSURE
    assert not reasons(np.vstack([coloured, grey]), grey[0])


def test_another_product_does_not_pass_a_model_of_tiny_varied_photos():
    rng = np.random.default_rng(0)

    def product(count, grain):
        fields = ndimage.gaussian_filter(rng.standard_normal((count, 32, 32)), (0, *grain))
        fields /= fields.std(axis=(1, 2), keepdims=True)
        exposures = rng.uniform(0.5, 1.5, (count, 1, 1))
        return levels(exposures * (110 + 25 * fields) + rng.normal(0, 2, fields.shape))

    guard = survey_of(product(200, (6, 1))).guard
    assert np.count_nonzero(codes(guard, product(300, (6, 1)))) <= 3
    assert all(codes(guard, product(50, (2, 2))))


@pytest.mark.parametrize("name", ["black", "noisy black", "white", "blurred"])
def test_five_bad_frames_among_the_good_photos_are_named_and_teach_nothing(good, fresh, name):
    frames = {
        "black": 0 * fresh[:10],
        "noisy black": np.random.default_rng(0).normal(8, 6, fresh[:10].shape),
        "white": np.full(fresh[:10].shape, 255),
        "blurred": blurred(fresh[:10], 2),
    }[name]
    survey = survey_of(np.concatenate([good, levels(frames[:5])]))
    assert survey.outliers.tolist() == [100, 101, 102, 103, 104]
    assert all(codes(survey.guard, frames[5:]))
    assert all(x.if_passing for x in survey.out_of_fold(np.arange(105) % 5)[100:])


def test_the_seed_chooses_the_exemplars_and_the_photos_of_the_reference(good, monkeypatch):
    monkeypatch.setattr("qcsvm.vision.guard.survey.MOST_EXEMPLARS", 10)
    monkeypatch.setattr("qcsvm.vision.guard.fitting._MOST_PHOTOS_IN_A_REFERENCE", 20)
    first, again, other = (survey_of(good[:40], seed=seed).guard for seed in (1, 1, 2))
    assert content_hash(first) == content_hash(again)
    assert set(first.names) != set(other.names)
    assert not np.allclose(first.reference.shape.mean, other.reference.shape.mean)


def test_black_frames_labelled_defective_stay_unusable(good):
    pictures = np.concatenate([good[:40], 0 * good[:5]])
    survey = survey_of(pictures, (np.arange(45) >= 40).astype(int))
    assert not len(survey.outliers)
    assert all(codes(survey.guard, pictures[40:], passes=False))


@pytest.mark.parametrize("has_good", [True, False])
def test_out_of_fold_reasons_are_those_of_a_guard_fitted_without_the_fold(good, has_good):
    pictures = np.concatenate([good[:48], joints(2, 12, DEFECTS)])
    pictures[[0, 4, 56]] = levels(blurred(pictures[[0, 4, 56]], 2))
    classes, groups = (np.arange(60) >= 48).astype(int), np.arange(60) // 2
    folds = groups % 2
    found = survey_of(pictures, classes, groups, has_good).out_of_fold(folds)
    own, others = np.flatnonzero(folds == 0), folds != 0
    guard = survey_of(pictures[others], classes[others], groups[others], has_good).guard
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
    reference = survey_of(pictures, jobs=2).guard.reference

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
    guard = survey_of(pictures, np.array([0, 0, 0, 0, 1, 1])).guard
    distances = guard.assess(pictures[2:3, ..., None]).distances[0]
    exemplar, picture = guard.nearest_good(distances)
    assert guard.names[exemplar] == "2.png"
    assert np.abs(np.asarray(picture, float) - pictures[2]).mean() < 2
    plain = Version1Guard(**{field: getattr(guard, field) for field in Version1Guard.model_fields})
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
