"""Synthetic defects: how they are drawn, and what a run says of them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.common import rows_of, save, summary_of, train
from support.tiny_network import plate, write_plates

import qcsvm
from qcsvm.experiment.training.planting import Flaw, planted

GRAY = np.full((200, 300, 3), 100, np.uint8)


@given(st.floats(6, 60), st.floats(0, np.pi))
def test_a_spot_and_a_scratch_have_their_size_and_contrast(length, angle):
    centre = np.array([150.3, 90.0])
    spot = planted(GRAY, Flaw("spot", 0.4), centre, length, angle)[..., 0] - 100.0
    assert spot.max() == 102 and spot.sum() / 102 == pytest.approx(np.pi * length**2 / 4, rel=0.05)
    scratch = planted(GRAY, Flaw("scratch", 0.4), centre, length, angle)[..., 0] - 100.0
    points = np.argwhere(scratch > 20)[:, ::-1] + 0.5 - centre
    assert np.ptp(points @ (np.cos(angle), np.sin(angle))) == pytest.approx(length, rel=0.1, abs=2)
    assert np.ptp(points @ (-np.sin(angle), np.cos(angle))) <= length / 16 + 2
    assert (GRAY == 100).all()


def test_a_missing_piece_takes_the_colour_round_it_even_in_a_corner():
    photo = GRAY.copy()
    photo[:5, :5] = 250
    assert (planted(photo, Flaw("missing piece", None), np.array([2.0, 2.0]), 12, 0) == 100).all()


@pytest.mark.slow
def test_a_run_without_defects_names_the_smallest_that_it_stops(tmp_path, tiny_network):
    write_plates(tmp_path / "plates", good=24, bad=3)
    features = [{"tokens": {"model": str(tiny_network), "size": 70}}]
    data = {"path": "plates", "include": "good/*", "pixels_per_mm": 10}
    run = train(tmp_path, data, ["local_svm"], features=features)
    strong, faint, *_, missing = summary_of(run)["planted_defects"]
    assert strong["is_stopped"] and strong["pixels"] <= min(faint["pixels"], 5)
    assert strong["millimetres"] == pytest.approx(strong["pixels"] / 10, abs=0.06)
    assert missing["pixels"] > strong["pixels"]
    page = (run / "report.html").read_text(encoding="utf-8")
    assert "synthetic defect" in page and "no escape rate" in page
    run = train(tmp_path, {"path": "plates"}, ["local_svm"], features=features)
    assert summary_of(run)["planted_defects"] == []


def test_the_shortest_defect_is_measured_in_each_photo_as_it_was_taken(tiny_network, tmp_path):
    def enlarged(pixels):
        return pixels.repeat(4, axis=0).repeat(4, axis=1)

    # Half of the photos are taken at four times the size, so their specks are 20 pixels, not 5.
    for path in sorted(write_plates(tmp_path / "photos", good=18, bad=12))[::2]:
        save(path.with_stem(f"{path.stem}-large"), enlarged(np.asarray(Image.open(path))))
        path.unlink()
    learners = [{"nearest_good": {"bank": 300}}]
    keys = {
        "features": [{"tokens": {"model": str(tiny_network), "size": 70}}],
        "validation": {"planted_defects": False, "holdout": 0.3},
    }

    def trained(name, length):
        data = {"path": tmp_path / "photos", "size": [84, 56]}
        run = train(tmp_path / name, data, learners, decision={"min_defect_length": length}, **keys)
        rows = rows_of(run / "predictions.csv") + rows_of(run / "holdout.csv")
        scores = {x["path"]: float(x["score"]) for x in rows if x["label"] == "bad"}
        return qcsvm.load(run / "model.qcsvm"), scores

    (_, every), (model, lenient) = trained("every", None), trained("lenient", 22)
    assert len(every) == 12
    for name, score in every.items():
        assert lenient[name] == pytest.approx(score) if "large" in name else lenient[name] < score
    speck = plate(7, (40, 30, 0))
    assert model.inspect(speck).score < model.inspect(enlarged(speck)).score / 2
