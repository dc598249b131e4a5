import json

import numpy as np
import pytest
from helpers import command, rows_of, save, spot, train, write_table

import qcsvm

onnx = pytest.importorskip("onnx")
runtime = pytest.importorskip("onnxruntime")
CROP = {"crop": {"left": 1, "top": 2, "width": 18, "height": 12}}
CASES = {
    "paper": ({}, ["norm_scale", "fisher"], "svm"),
    "resized": ({"size": [17, 11]}, ["norm_scale"], {"svm": {"kernel": "polynomial"}}),
    "colour": ({"colour": True}, [{"resize": {"width": 30, "height": 9}}, "standardize"], "lasso"),
    "lit": ({}, [CROP, {"lighting": {"method": "gradient"}}, "norm_scale"], "standard_svm"),
    "patches": ({}, [{"patches": {"atoms": 8}}, "standardize"], "svm"),
}


def exported(model, *words):
    target = model.with_suffix(".onnx")
    assert " 0 verdicts flipped" in command("export", model, "-o", target, *words).stdout
    onnx.checker.check_model(target, full_check=True)
    session = runtime.InferenceSession(target, providers=["CPUExecutionProvider"])
    return session, json.loads(session.get_modelmeta().custom_metadata_map["verdicts"])


@pytest.mark.parametrize("case", CASES)
def test_onnx_gives_the_models_scores_and_verdicts(case, spots, tmp_path):
    data, features, learner = CASES[case]
    run = train(
        tmp_path,
        {"path": spots, **data},
        [learner],
        features=features,
        decision={"review_band": 0.2},
    )
    inspector, rng = qcsvm.load(run / "model.qcsvm"), np.random.default_rng(0)
    frames = np.stack([spot(seed, share) for seed, share in enumerate(np.linspace(0, 1, 30))])
    frames = np.concatenate([frames, 0 * frames[:1], frames[:1, :, ::-1]])
    colour = np.stack([frames, frames - frames // 16, frames], axis=3)
    deep = frames.astype(np.uint16) * 256 + rng.integers(0, 256, frames.shape, np.uint16)
    for pixels, channels, bits in ((frames, 1, 8), (colour, 3, 8), (deep, 1, 16)):
        session, names = exported(
            run / "model.qcsvm", "--channels", channels, "--bits", bits, "--check", spots
        )
        scores, verdicts = session.run(["score", "verdict"], {"pixels": pixels})
        expected = [inspector.inspect(frame) for frame in pixels]
        is_float32 = case in ("lit", "patches") or bits == 16
        assert scores == pytest.approx(
            [x.score for x in expected], abs=1e-4 if is_float32 else 1e-9
        )
        assert [names[number] for number in verdicts] == [each.verdict for each in expected]
        assert {"good", "defective", "review"} == {each.verdict for each in expected}


def test_a_table_of_several_classes(tmp_path):
    values = np.random.default_rng(0).normal(size=(60, 3))
    table = write_table(
        tmp_path / "t.csv", values, np.array(["a", "b", "c"])[values.argmax(axis=1)]
    )
    model = train(tmp_path, table, ["svm"], decision={"review_band": 1}) / "model.qcsvm"
    session, names = exported(model, "--check", table)
    verdicts = [names[number] for number in session.run(["verdict"], {"features": values})[0]]
    assert verdicts == [row["verdict"] for row in rows_of(command("predict", model, table))]


@pytest.mark.parametrize(
    ("features", "learner", "name"), [(["align"], "ridge", "align"), ([], "knn", "knn")]
)
def test_what_cannot_be_exported_is_refused_by_name(features, learner, name, spots, tmp_path):
    model = train(tmp_path, spots, [learner], features=features) / "model.qcsvm"
    assert name in command("export", model, "-o", tmp_path / "m.onnx", status=1).stderr
    assert not (tmp_path / "m.onnx").exists()


def test_a_model_of_deep_photos_takes_deep_frames(tmp_path):
    for number in range(24):
        pixels = spot(number, number % 2).astype(np.uint16) * 16
        save(tmp_path / "parts" / ["good", "bad"][number % 2] / f"{number}.png", pixels)
    model = train(tmp_path, {"path": "parts", "white_level": 4095}) / "model.qcsvm"
    (score,) = exported(model)[0].run(["score"], {"pixels": pixels[None]})
    assert score[0] == pytest.approx(qcsvm.load(model).inspect(pixels).score, abs=1e-5)
