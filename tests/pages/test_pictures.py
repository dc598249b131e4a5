"""The pictures in the report, and the picture that `explain` writes."""

import io
from base64 import b64decode
from html.parser import HTMLParser

import numpy as np
import pytest
from bs4 import BeautifulSoup
from PIL import Image
from scipy.ndimage import binary_dilation, uniform_filter
from support.common import command, rows_of, save, spot, train, write_spots
from support.tiny_network import write_plates

from qcsvm.core.defect_map import DefectMap
from qcsvm.core.rows import Rows
from qcsvm.data.joints import draw
from qcsvm.model.file import read_model
from qcsvm.model.occlusion import has_slope, occlusion_heat, slope_heat
from qcsvm.pages.pictures import heat_layer

pytestmark = pytest.mark.slow


class Page(HTMLParser):
    def __init__(self, run):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed((run / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.text += text


def test_the_report_is_whole_and_needs_nothing_else(joint_run):
    page = Page(joint_run)
    links = [value for name, value in page.attributes if name in ("src", "href")]
    assert len(links) > 15 and all(link.startswith(("data:", "#")) for link in links)
    wanted = (
        "defective parts",
        "synthetic",
        "svm (squared_hinge)",
        "Fisher",
        "Escapes",
        "optimistic",
        "gap",
    )
    assert all(words in page.text for words in wanted)


@pytest.mark.parametrize("task", ["inspection", "classification"])
def test_hostile_names_stay_text(task, tmp_path):
    label, name = "$^{<script>alert(1)", '"><svg onload=alert(1)>{{7*7}}.png'
    write_spots(tmp_path / "parts", [("good", False), (label, True)])
    for folder in ("good", label):
        photo = save(tmp_path / "parts" / folder / name, spot(1, False))
    run = train(tmp_path, {"path": "parts", "task": task})
    page = Page(run)
    assert not page.tags & {"script", "svg"} and "onload" not in dict(page.attributes)
    assert label in page.text and name in page.text
    command("explain", run / "model.qcsvm", photo, "--out", tmp_path)


@pytest.mark.parametrize(
    "features", [["norm_scale", "fisher"], [{"patches": {"atoms": 48}}, "standardize"]]
)
def test_the_heat_lies_on_the_defect(features, joints, tmp_path):
    model = read_model(
        train(tmp_path, joints, [{"svm": {"C": 10}}], features=features) / "model.qcsvm"
    ).model
    hits, areas = [], []
    for number, defect in enumerate(["void", "crack"] * 5):
        pixels = draw((11, number), defect)
        change = uniform_filter(pixels.astype(float) - draw((11, number), None), 2)
        near = binary_dilation(np.abs(change) > 15, iterations=4)
        branch, photo = model.branches[0], Rows.of_pictures(pixels[None, ..., None])
        heat = occlusion_heat(branch, photo, 2)
        assert has_slope(branch) == ("fisher" in features)
        if has_slope(branch):
            quick = slope_heat(branch, photo)
            # The heat adds up to the whole fall from this photo's score to that of a good one.
            good = Rows.of_pictures(draw((11, number), None)[None, ..., None])
            fall = branch.judge(photo).outputs - branch.judge(good).outputs
            assert near.flat[quick.argmax()] and quick.sum() == pytest.approx(fall.item(), rel=0.4)
        hits.append(near.flat[heat.argmax()])
        areas.append(near.mean())
    assert sum(hits) >= 9 and np.mean(areas) < 0.15


def pictures_of(run, selector):
    soup = BeautifulSoup((run / "report.html").read_bytes(), "html.parser")
    return {
        figure.get_text(): b64decode(figure.img["src"].partition(",")[2])
        for figure in soup.select(selector)
    }


def test_every_mistake_of_a_pixel_model_is_shown_with_its_map(joint_run):
    pictures = pictures_of(joint_run, "section figure")
    mistakes = [x for x in rows_of(joint_run / "predictions.csv") if x["label"] != x["verdict"]]
    assert len(mistakes) > 6
    for row in mistakes:
        content = [content for caption, content in pictures.items() if row["path"] in caption][-1]
        red, green, _ = np.asarray(Image.open(io.BytesIO(content)), int).T
        assert (red - green).max() > 20


def test_a_high_limit_hides_no_heat_and_an_ordinary_map_has_none():
    scores = np.random.default_rng(0).normal(-2, 0.5, (12, 12))
    assert not np.asarray(heat_layer(DefectMap(scores), 40, (60, 60)))[..., 3].any()
    scores[5:7, 5:7] = 9
    low, high = (np.asarray(heat_layer(DefectMap(scores), x, (60, 60))) for x in (5, 40))
    assert (low == high).all() and high[30, 30, 3] > 100


def test_the_regions_picture_spells_names_and_darkens_only_ignored_areas(
    tiny_default_network, tmp_path
):
    write_plates(tmp_path / "photos", good=8, bad=0)
    regions = {"Schweißnaht": [0, 0, 20, 20], "傷": [28, 28, 20, 20]}
    views = {"all": {"regions": regions, "ignore": [[2, 2, 4, 4]]}}
    run = train(tmp_path, "photos", ["nearest_good"], features=["tokens"], views=views)
    [svg] = (content.decode() for content in pictures_of(run, ".pair figure").values())
    assert all(f">{name}</text>" in svg for name in regions) and svg.count('opacity="0.7"') == 1


def test_explain_writes_a_picture_for_each_photo_that_it_can_read(spot_model, spots, tmp_path):
    photos = spots / "good/0.png", spots / "bad/0.png", tmp_path / "absent.png"
    rows = rows_of(command("explain", spot_model, *photos, "--out", tmp_path, status=1))
    assert rows == rows_of(command("predict", spot_model, *photos, status=1))
    assert [Image.open(path).width > 900 for path in tmp_path.iterdir()] == [True, True]
