"""What a model finds out about a located part reaches the log, HTTP and MQTT."""

import json
from contextlib import closing

import jsonschema
import numpy as np
import pytest
from support.common import command, save, train
from support.line import Mosquitto, Subscriber, entries, needs_broker, running

pytestmark = pytest.mark.slow

VIEWS = "top", "side"
REGIONS = {"left": [36, 28, 24, 24], "right": [60, 28, 24, 24]}


def bracket(seed, shift=(0, 0), is_defective=False):
    """A synthetic part with two holes on a dark belt. A defect darkens its right half."""
    pixels = np.full((80, 120), 40.0)
    pixels[28:52, 36:84] = 180
    pixels[31:39, 39:47] = pixels[44:49, 50:55] = 60
    pixels[36:44, 68:76] -= 50 * is_defective
    noise = np.random.default_rng(seed).normal(0, 3, pixels.shape)
    return (np.roll(pixels, shift[::-1], (0, 1)) + noise).astype(np.uint8)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("located")
    for part, shift in enumerate(np.random.default_rng(0).integers(-8, 9, (30, 2)).tolist()):
        for place, view in enumerate(VIEWS):
            pixels = bracket((part, place), shift, part % 3 == 0)
            save(folder / f"parts/{'good' if part % 3 else 'bad'}/{part}_{view}.png", pixels)
    data = {"path": "parts", "part_pattern": r"(\d+)_", "view_pattern": "_(top|side)"}
    views = {"top": {"regions": REGIONS}, "side": {"regions": {"right": REGIONS["right"]}}}
    return train(folder, data, locate={}, views=views) / "model.qcsvm"


@needs_broker
def test_pose_regions_and_reason_code_are_those_of_predict(model, tmp_path):
    pytest.importorskip("paho.mqtt")
    tops = [
        bracket(100),
        bracket(101, (5, -3), is_defective=True),
        np.tile(bracket(102)[:20], (4, 1)),
    ]
    log, answers = tmp_path / "log", []
    with (
        Mosquitto(tmp_path) as broker,
        closing(Subscriber(broker.port)) as subscriber,
        running("serve", model, "--port", 0, "--log", log, "--mqtt", broker.url) as process,
    ):
        for part, top in enumerate(tops):
            files = {
                view: save(tmp_path / f"in/{part}_{view}.png", pixels).read_bytes()
                for view, pixels in zip(VIEWS, (top, bracket(200 + part)), strict=True)
            }
            answers.append(process.client.form(("part", str(part)), *files.items()))
        assert subscriber.distinct(3) == entries(log) == answers
        document = process.client.ask("/openapi.json")[1]
    printed = command("predict", model, tmp_path / "in", "--by", "part", "--format", "jsonl").stdout
    for answer, row in zip(answers, map(json.loads, printed.splitlines()), strict=True):
        assert all(answer.get(key) == row.get(key) for key in ("pose", "regions", "reason_code"))
        jsonschema.validate(answer, document | {"$ref": "#/components/schemas/Verdict"})
    good, defective, empty = answers
    assert [x["reason_code"] for x in answers] == ["", "high_score", "no_part"]
    assert {name: x["verdict"] for name, x in defective["regions"].items()} == {
        "top/left": "good",
        "top/right": "defective",
        "side/right": "good",
    }
    moved = [defective["pose"][key] - good["photos"][0]["pose"][key] for key in "xy"]
    assert moved == pytest.approx([5, -3], abs=0.5) and "pose" not in empty
