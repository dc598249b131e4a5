"""Locating: the pose that is found, the findings on it, and where `init` turns it on."""

import json
import re
from functools import partial

import numpy as np
import pytest
import yaml
from PIL import Image
from scipy import ndimage
from support.boards import (
    CENTRE,
    SIZE,
    board,
    nut,
    photo,
    photos,
    place,
    poses,
    washer,
    write_boards,
)
from support.common import command, refusal, save, train, write_config

import qcsvm
from qcsvm.core.cache import content_hash
from qcsvm.core.geometry import Pose, wrapped
from qcsvm.core.verdicts import ReasonCode
from qcsvm.model.file import read_model
from qcsvm.vision.locate.fitting import fit_locator, useful_locator
from qcsvm.vision.locate.pose_limits import PoseLimits, Sighting

pytestmark = pytest.mark.slow

LEARNERS = ["nearest_good"]


def errors(locator, pictures, true, period=360):
    """In pixels and degrees. The locator chooses its own centre and upright, once for all."""
    found = [locator.sight(picture).pose for picture in pictures]
    turns = np.array([pose.angle for pose in found]) - true[:, 2]
    centres = [
        np.linalg.inv(pose.matrix) @ (*CENTRE + own[:2], 1)
        for pose, own in zip(found, true, strict=True)
    ]
    shifts = np.linalg.norm(centres - np.median(centres, axis=0), axis=1)
    return shifts.max(), np.abs(wrapped(turns - turns[0], period)).max()


@pytest.mark.parametrize(
    ("shape", "period"), [(board, 360), (partial(board, lamp=False), 180), (nut, 60), (washer, 0)]
)
def test_a_part_is_found_at_any_angle_to_within_a_pixel(shape, period):
    locator = fit_locator(photos(0, 12, shape=shape))
    new = photos(1, 30, shape=shape)
    shift, turn = errors(locator, new, poses(1, 30), period or 360)
    assert locator.template.period == period and not locator.template.is_scene
    assert shift < 1 and (turn < 1 or not period)
    assert not any(locator.locate(picture).reason for picture in new)
    cut_outs = np.array([locator.of_picture(picture) for picture in new], float)
    assert cut_outs[0].size < 0.3 * new[0].size and cut_outs.std(axis=0).mean() < 5


def test_a_square_part_is_cut_out_along_its_sides():
    def chip(draw):
        middle = np.divide(draw.im.size, 2)
        draw.regular_polygon((*middle, middle[1] / 2), 4, fill=(170, 170, 175))

    for seed in range(3):
        locator = fit_locator(photos(seed, 6, shape=chip))
        assert abs(wrapped(locator.sight(photo(7, (0, 0, 0), shape=chip)).pose.angle, 90)) < 3


def perforated(seed, pose, slip=0):
    """A scene that fills the photo: rows of holes, and a block that slips along them."""
    down, across = np.indices((400, 400))
    levels = np.where(np.hypot(down % 40 - 20, across % 40 - 20) < 8, 40.0, 170.0)
    levels[150 + slip : 230 + slip, 160:240] = 20
    turned = ndimage.shift(ndimage.rotate(levels, pose[2], reshape=False, order=1), pose[1::-1])
    noise = np.random.default_rng(seed).normal(0, 3, (240, 240))
    return (turned[80:320, 80:320] + noise).clip(0, 255).astype(np.uint8)[..., None]


def test_a_repeating_scene_is_not_found_one_row_too_far():
    locator = fit_locator([perforated(n, x, n % 5 - 2) for n, x in enumerate(poses(0, 12, 8, 8))])
    assert locator.template.is_scene
    for number, pose in enumerate(poses(1, 18, 8, 8)):
        usual, slipped = (locator.sight(perforated(number, pose, x)).pose for x in (0, number))
        assert np.hypot(usual.x - slipped.x, usual.y - slipped.y) < 2


@pytest.mark.parametrize("count", [20, 60])
@pytest.mark.parametrize("scatter", ["normal", "uniform"])
def test_under_one_good_pose_in_a_hundred_is_outside_the_learnt_range(count, scatter):
    template, random = fit_locator(photos(0, 3)).template, np.random.default_rng(0)
    stopped = []
    for _ in range(100):
        drawn = (getattr(random, scatter)(size=(count + 50, 3)) * (30, 30, 10)).tolist()
        seen = [Sighting(Pose(*each), 1.0) for each in drawn]
        limits = PoseLimits.fit(seen[:count], template)
        stopped += [bool(limits.reason(each, template)) for each in seen[count:]]
    assert np.mean(stopped) < 0.01


def test_a_loose_piece_of_the_product_is_kept_in_view_and_a_mark_on_the_belt_is_not():
    kits = photos(0, 8, 4, 4, marks=[((0, 60), 8)])
    assert fit_locator(kits).template.is_scene
    belts = photos(0, 8)
    for picture in belts:
        picture[10:26, 10:26] = 255
    assert not fit_locator(belts).template.is_scene


def texture(seed):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(0, 200, (200, 200)), 2)
    return (field + 120).clip(0, 255).astype(np.uint8)[..., None]


def test_it_is_used_only_where_it_helps():
    loose = [photo(n, (-60, -40, 9 * n), (55, 40 - 7 * n, 0), shape=nut) for n in range(10)]
    assert useful_locator(photos(0, 10, 1, 0.5))
    assert useful_locator([perforated(n, pose) for n, pose in enumerate(poses(0, 10, 8, 8))])
    assert not useful_locator([perforated(n, np.zeros(3)) for n in range(10)])
    assert not useful_locator([texture(n) for n in range(10)])
    assert not useful_locator(loose)


@pytest.fixture(scope="module")
def features(tiny_network):
    return [{"tokens": {"model": str(tiny_network), "size": 98}}]


@pytest.fixture(scope="module")
def run(tmp_path_factory, features):
    folder = tmp_path_factory.mktemp("boards")
    write_boards(folder / "parts", shift=5, turn=3)
    return train(folder, {"path": "parts", "colour": True}, LEARNERS, features=features, locate={})


@pytest.mark.parametrize(
    ("parts", "code", "words"),
    [
        ([(30, 0, 0)], ReasonCode.OUT_OF_POSITION, r"shifted (29|30|31) pixels to the right"),
        ([(0, -25, -40)], ReasonCode.OUT_OF_POSITION, r"2\d pixels up .* turned (39|40|41)° clock"),
        ([(0, 0, 180)], ReasonCode.OUT_OF_POSITION, r"turned (179|180)°"),
        ([], ReasonCode.NO_PART, "no part"),
        ([(-110, 0, 0)], ReasonCode.PART_CUT_OFF, r"about [34]\d% of it"),
        ([(0, 0, 0), (-60, -66, 0)], ReasonCode.SEVERAL_PARTS, "a second part"),
    ],
)
def test_a_sound_part_that_lies_wrongly_goes_to_review_and_says_how(parts, code, words, run):
    result = qcsvm.load(run / "model.qcsvm").inspect(photo(7, *parts))
    assert (result.verdict, result.reason_code) == ("review", code)
    assert re.search(words, result.reason), result.reason
    assert (result.pose is None) == (code == ReasonCode.NO_PART)


def test_an_object_on_the_belt_is_noticed_and_dust_is_not(run):
    inspector, pixels = qcsvm.load(run / "model.qcsvm"), photo(7, (0, 0, 0))
    clean = inspector.inspect(pixels)
    pixels[20, 200] = 120
    assert (inspector.inspect(pixels).score, clean.verdict) == (pytest.approx(clean.score), "good")
    pixels[16:26, 196:206] = 180
    result = inspector.inspect(pixels)
    assert (result.verdict, result.reason_code) == ("review", ReasonCode.FOREIGN_OBJECT)


@pytest.mark.parametrize("pose", [(3, -4, 2), (25, 10, 70)])
def test_a_defect_stays_defective_at_any_pose_and_its_box_is_on_it(pose, run, tmp_path):
    path = save(tmp_path / "new.png", photo(7, pose, marks=[((5, 20), 5)]))
    row = json.loads(command("predict", run / "model.qcsvm", path, "--format", "jsonl").stdout)
    assert (row["verdict"], row["reason_code"]) == ("defective", "high_score")
    assert list(row["pose"].values()) == pytest.approx([*CENTRE + pose[:2], pose[2]], abs=1.5)
    x, y = place(np.array(pose), (5, 20))
    left, top, right, bottom = row["boxes"][0]
    assert left - 5 < x < right + 5 and top - 5 < y < bottom + 5
    assert np.hypot(row["x"] - x, row["y"] - y) < 14


def test_info_and_the_report_show_what_is_located(run):
    facts = json.loads(command("info", run / "model.qcsvm", "--format", "json").stdout)["locate"]
    assert facts["pose"]["x"][0] < CENTRE[0] - 5 < CENTRE[0] + 5 < facts["pose"]["x"][1] < 135
    assert (
        "cut out at {}×{}".format(*facts["cut_out"]) in command("info", run / "model.qcsvm").stdout
    )
    assert (run / "report.html").read_text(encoding="utf-8").count("°") >= 12


def test_typed_limits_replace_the_learnt_ones_and_the_pose_is_in_the_cameras_pixels(
    run, features, tmp_path
):
    data = {"path": run.parent / "parts", "colour": True, "size": [SIZE[0] // 2, SIZE[1] // 2]}
    locate = {"max_shift": 20, "max_turn": 180}
    own = train(tmp_path, data, LEARNERS, features=features, locate=locate)
    inspector = qcsvm.load(own / "model.qcsvm")
    near, far = (inspector.inspect(photo(7, (x, 0, 90))) for x in (30, 50))
    assert (near.pose.x, near.pose.angle) == pytest.approx((CENTRE[0] + 30, 90), abs=1.5)
    assert "shifted" not in near.reason and "turned" not in near.reason and "shifted" in far.reason


def test_a_locator_depends_on_its_photos_alone(features, tmp_path, monkeypatch):
    def locator(project, out):
        data = {"path": "parts", "colour": True}
        config = write_config(project, data, LEARNERS, features=features, locate={})
        command("run", config, "--out", project / "runs" / out)
        model = read_model(project / "runs" / out / "model.qcsvm").model
        return content_hash(model.branches[0].locator)

    grown, fresh = tmp_path / "grown", tmp_path / "fresh"
    write_boards(grown / "parts", 14)
    before = locator(grown, "first")
    write_boards(grown / "parts", 4, seed=1)
    beside_an_earlier_run = locator(grown, "second")
    # The same photos in another order, with no earlier run and an empty cache.
    for number, path in enumerate(sorted((grown / "parts/good").iterdir())):
        save(fresh / f"parts/good/{99 - number}.png", np.asarray(Image.open(path)))
    monkeypatch.setenv("QCSVM_CACHE", str(tmp_path / "empty"))
    assert locator(fresh, "only") == beside_an_earlier_run != before


def test_init_locates_parts_and_leaves_textures_alone(tiny_default_network, tmp_path):
    write_boards(tmp_path / "boards", 8)
    for number in range(8):
        save(tmp_path / f"cloth/good/{number}.png", texture(number)[..., 0])
    for name in "boards", "cloth":
        command("init", tmp_path / name, "-o", config := tmp_path / f"{name}.yaml")
        assert ("locate" in yaml.safe_load(config.read_bytes())) == (name == "boards")


def test_what_cannot_be_located_is_refused_by_name(spots, run, features, tmp_path):
    assert "at least 32 pixels" in refusal(tmp_path, spots, status=2, locate={})
    keys = {"features": features, "locate": {"reference": "gone.png"}}
    assert "locate.reference" in refusal(tmp_path, run.parent / "parts", LEARNERS, 2, **keys)
