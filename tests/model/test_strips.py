"""Strips from a line camera, whose length varies."""

import numpy as np
import pytest
from support.common import command, save, train

import qcsvm


@pytest.mark.parametrize("is_upright", [True, False])
@pytest.mark.slow
def test_a_strip_of_another_length_scores_as_its_worst_window(is_upright, tiny_network, tmp_path):
    def strip(seed, length, spot=None):
        pixels = np.random.default_rng(seed).normal(140, 5, (length, 28)).astype(np.uint8)
        if spot:
            pixels[spot - 3 : spot + 3, 10:16] = 0
        return pixels if is_upright else pixels.T

    for number in range(12):
        save(tmp_path / f"parts/good/{number}.png", strip(number, 280))
    features = [{"tokens": {"model": str(tiny_network), "size": 84}}]
    run = train(
        tmp_path, {"path": "parts", "any_length": True}, ["nearest_good"], features=features
    )
    inspector, axis = qcsvm.load(run / "model.qcsvm"), int(not is_upright)
    long = strip(20, 532)
    halves = (long.take(range(start, start + 280), axis) for start in (0, 252))
    assert inspector.inspect(long).score == max(inspector.inspect(x).score for x in halves)
    for length, spot in (100, 90), (900, 270), (900, 880):
        found = inspector.inspect(strip(21, length, spot))
        assert found.verdict == "defective" and abs((found.y, found.x)[axis] - spot) < 10
    words = "export", run / "model.qcsvm", "-o", tmp_path / "model.onnx", "--check"
    assert "another length" in command(*words, save(tmp_path / "long.png", long), status=1).stderr
