import numpy as np
import pytest
from PIL import Image
from scipy import sparse
from sklearn.decomposition import sparse_encode
from sklearn.preprocessing import StandardScaler
from support.common import (
    command,
    joint_arrays,
    photo_of,
    refusal,
    rows_of,
    save,
    spot,
    summary_of,
    train,
)

from qcsvm.core.rows import Rows
from qcsvm.experiment.config.registry import STEPS
from qcsvm.model.file import read_model
from qcsvm.svm.preprocessing import fisher_scores
from qcsvm.vision.patches import PatchCoder

NONE = np.empty((0, 0))


@pytest.fixture(scope="module")
def photos():
    return Rows.of_pictures(joint_arrays(40)[0][..., None])


@pytest.mark.parametrize(
    "form", [np.uint8, np.float32, lambda x: sparse.csr_matrix(x, dtype=float)]
)
def test_scaling_and_ranking_follow_the_papers_formulas(form):
    values = np.random.default_rng(0).integers(0, 256, (30, 8))
    values[:, 0] = 7
    signs = np.tile([1.0, -1.0, -1.0], 10)
    rows, plus, minus = Rows(form(values)), values[signs > 0, 1:], values[signs < 0, 1:]
    norm = STEPS["norm_scale"]().fit(rows, NONE).norm
    assert norm == pytest.approx(np.sqrt((values**2).sum(axis=1).mean()))
    expected = (plus.mean(0) - minus.mean(0)) ** 2 / (plus.var(0) + minus.var(0))
    assert fisher_scores(rows, signs[:, None]) == pytest.approx([0, *expected])
    standardized = STEPS["standardize"]().fit(rows, NONE).apply(rows).evaluated()
    assert standardized == pytest.approx(StandardScaler().fit_transform(values))


def test_a_score_equal_to_the_threshold_is_kept():
    rows, signs = Rows(np.array([[0], [2], [2], [4]], np.uint8)), np.array([[-1.0], [-1], [1], [1]])
    assert STEPS["fisher"](threshold=2).fit(rows, signs).columns.tolist() == [0]


def test_with_no_pixel_left_the_message_gives_the_best_score(tmp_path, spots):
    message = refusal(tmp_path, spots, features=[{"fisher": {"threshold": 1e6}}])
    assert "best score is" in message and "fisher.threshold" in message


def test_one_hopeless_pipeline_does_not_end_a_comparison(tmp_path, spots):
    run = train(tmp_path, spots, features=["norm_scale", {"fisher": {"threshold": [0.1, 1e6]}}])
    assert [row["fisher.threshold"] for row in rows_of(run / "grid.csv")] == ["0.1"]
    assert "left out" in summary_of(run)["warnings"][0]


@pytest.mark.parametrize("shift", [(0, 0), (4, -7), (-3, 12)])
def test_align_undoes_a_shift(photos, shift):
    alignment, picture = STEPS["align"]().fit(photos, 0), photos.pictures()[0]
    moved = np.roll(picture, shift, axis=(0, 1))
    inner = np.s_[8:-8, 20:-20]
    assert (alignment.of_picture(moved)[inner] == alignment.of_picture(picture)[inner]).all()


def test_lighting_undoes_exposure_and_a_gradient(photos):
    picture = photos.pictures()[0].astype(np.float32)
    exposure = STEPS["lighting"]().fit(photos, 0)
    assert exposure.of_picture(0.6 * picture) == pytest.approx(
        exposure.of_picture(picture), rel=1e-5
    )
    ramp = np.linspace(50, 150, 200)[None, :, None] * np.ones((50, 1, 1))
    assert np.ptp(STEPS["lighting"](method="gradient").fit(photos, 0).of_picture(ramp)) < 1e-3


@pytest.mark.parametrize("coding", ["soft_threshold", "nearest", "sparse"])
@pytest.mark.parametrize("dictionary", ["kmeans", "sparse_coding"])
def test_patches_match_a_naive_loop(coding, dictionary, monkeypatch):
    monkeypatch.setattr("qcsvm.vision.patches._PATCHES_TO_LEARN_FROM", 1500)
    pictures = np.stack([spot(seed, seed % 2, (16, 16)) for seed in range(10)])[..., None]
    step = STEPS["patches"](
        size=4, stride=3, atoms=6, cells=1, coding=coding, dictionary=dictionary
    )
    coder = step.fit(Rows.of_pictures(pictures), 0)
    corners = range(0, 13, 3)
    patches = np.array(
        [pictures[1, y : y + 4, x : x + 4].ravel() for y in corners for x in corners], float
    )
    patches = (patches - patches.mean(1, keepdims=True)) / np.sqrt(
        patches.var(1, keepdims=True) + 100
    )
    white, atoms = (patches - coder.mean) @ coder.whitening, coder.atoms.astype(float)
    codes = {
        "soft_threshold": np.maximum(white @ atoms.T - 0.25, 0),
        "nearest": np.eye(6)[np.linalg.norm(white[:, None] - atoms, axis=2).argmin(axis=1)],
        "sparse": sparse_encode(white, atoms, algorithm="lasso_cd", alpha=0.25, positive=True),
    }[coding]
    assert coder.of_picture(pictures[1]) == pytest.approx([*codes.mean(0), *codes.max(0)], abs=0.01)


def test_costly_features_are_computed_once_and_found_again_by_content(tmp_path, spots, monkeypatch):
    monkeypatch.setenv("QCSVM_CACHE", str(tmp_path / "cache"))
    calls, compute = [], PatchCoder.of_picture
    monkeypatch.setattr(PatchCoder, "of_picture", lambda *args: calls.append(1) or compute(*args))
    features, learners = [{"patches": {"atoms": 8}}, "standardize"], ["svm"]
    first = train(tmp_path / "first", spots, learners, features=features)
    assert 60 <= len(calls) <= 63
    next(file for file in (tmp_path / "cache").rglob("*") if file.is_file()).write_bytes(b"damaged")
    calls.clear()
    second = train(tmp_path / "second", spots, learners, features=features)
    assert len(calls) <= 4
    assert (first / "grid.csv").read_bytes() == (second / "grid.csv").read_bytes()


def test_colour_tells_parts_apart_that_are_alike_in_gray(tmp_path):
    for number in range(24):
        tint = np.array([20, -10, 0]) * (number % 2)
        pixels = (spot(number, False)[..., None] + tint).astype(np.uint8)
        save(tmp_path / "parts" / ["good", "bad"][number % 2] / f"{number}.png", pixels)
    run = train(tmp_path, {"path": "parts", "colour": True}, features=["norm_scale"])
    assert summary_of(run)["cross_validation"]["accuracy"] == 1


@pytest.mark.parametrize("crop", [None, {"left": 2, "top": 1, "width": 12, "height": 9}])
def test_flips_train_on_the_mirrored_region_and_score_only_the_photos(crop, tmp_path, spots):
    data = {"path": spots, "flips": ["horizontal", "vertical"]}
    run = train(tmp_path, data, [{"knn": {"k": 1}}], features=[{"crop": crop}] if crop else [])
    photos = np.array([Image.open(photo_of(run, row)) for row in rows_of(run / "predictions.csv")])
    assert len(photos) == 60
    regions = photos[:, 1:10, 2:14] if crop else photos
    mirrored = [regions, regions[:, :, ::-1], regions[:, ::-1], regions[:, ::-1, ::-1]]
    examples = read_model(run / "model.qcsvm").model.branches[0].predictor.examples
    assert (examples.values == np.concatenate(mirrored).reshape(240, -1)).all()


def test_what_lies_outside_the_crop_changes_nothing(tmp_path, spots):
    features = [{"crop": {"left": 2, "top": 1, "width": 14, "height": 10}}, "norm_scale"]
    model = train(tmp_path, spots, features=features) / "model.qcsvm"
    clean = spot(99, False)
    cluttered = clean.copy()
    cluttered[:, 16:] = 255
    paths = save(tmp_path / "a.png", clean), save(tmp_path / "b.png", cluttered)
    first, second = rows_of(command("predict", model, *paths))
    assert first["score"] == second["score"] and second["verdict"] == "good"
    message = refusal(
        tmp_path / "wide", spots, status=2, features=[{"crop": {"width": 99, "height": 5}}]
    )
    assert "24×16" in message
