"""The pictures in the report, and the picture that `explain` writes."""

from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import binary_dilation, uniform_filter
from support.common import command, rows_of, save, spot, train, write_spots

from qcsvm.core.rows import Rows
from qcsvm.data.joints import draw
from qcsvm.model.file import read_model
from qcsvm.model.occlusion import occlusion_heat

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
        heat = occlusion_heat(model.branches[0], Rows.of_pictures(pixels[None, ..., None]), 2)
        hits.append(near.flat[heat.argmax()])
        areas.append(near.mean())
    assert sum(hits) >= 9 and np.mean(areas) < 0.15


def test_explain_writes_a_picture_for_each_photo_that_it_can_read(spot_model, spots, tmp_path):
    photos = spots / "good/0.png", spots / "bad/0.png", tmp_path / "absent.png"
    rows = rows_of(command("explain", spot_model, *photos, "--out", tmp_path, status=1))
    assert rows == rows_of(command("predict", spot_model, *photos, status=1))
    assert [Image.open(path).width > 900 for path in tmp_path.iterdir()] == [True, True]
