import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import onnx
import pytest
from support.common import ROOT, command, rows_of, save, spot, train, write_spots, write_table
from support.exports import RUNTIMES, Exported, session_of
from support.tiny_network import plate
from support.views import SIZES, two_welds, write_parts

import qcsvm
from qcsvm.core.errors import QcsvmError
from qcsvm.experiment.config.registry import STEPS
from qcsvm.export import agreement, trials
from qcsvm.export.onnx_model import onnx_bytes
from qcsvm.export.plan import Plan
from qcsvm.model.decision import Decision
from qcsvm.model.file import read_model

CROP = {"crop": {"left": 1, "top": 2, "width": 18, "height": 12}}
SVM = {"svm": {"C": 100, "sigma": 0.2}}
CASES = {
    "paper": ({}, ["norm_scale", "fisher"], SVM),
    "flat kernel": ({}, ["norm_scale"], {"svm": {"C": 10_000, "sigma": 10}}),
    "resized": ({"size": [17, 11]}, ["norm_scale"], {"svm": {"kernel": "polynomial", "C": 100}}),
    "colour": ({"colour": True}, [{"resize": {"width": 30, "height": 9}}, "standardize"], "lasso"),
    "lit": ({}, [CROP, {"lighting": {"method": "gradient"}}, "norm_scale"], "standard_svm"),
    "patches": ({}, [{"patches": {"atoms": 8}}, "standardize"], "svm"),
}
OTHER_FRAMES = {"resized": (1, 16), "colour": (1, 8), "paper": (3, 8), "lit": (3, 16)}


def spot_frames(channels=1, bits=8):
    frames = np.stack([spot(seed, share) for seed, share in enumerate(np.linspace(0, 1, 30))])
    frames = np.concatenate([frames, 0 * frames[:1], frames[:1, :, ::-1]])
    if channels == 3:
        frames = np.stack([frames, frames - frames // 16, frames], axis=3)
    noise = np.random.default_rng(0).integers(0, 256, frames.shape, np.uint16)
    return frames if bits == 8 else frames.astype(np.uint16) * 256 + noise


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_onnx_gives_the_models_scores_and_verdicts(case, spots, tmp_path):
    data, features, learner = CASES[case]
    sections = {"features": features, "decision": {"review_band": 0.2}}
    model = train(tmp_path, {"path": spots, **data}, [learner], **sections) / "model.qcsvm"
    inspector = qcsvm.load(model)
    for precision, (channels, bits) in (
        ("float64", OTHER_FRAMES.get(case, (1, 8))),
        ("float32", (3, 8) if case == "colour" else (1, 8)),
    ):
        pixels = spot_frames(channels, bits)
        expected = [inspector.inspect(frame) for frame in pixels]
        assert {"good", "defective", "review"} == {each.verdict for each in expected}
        is_exact = precision == "float64" and case not in ("lit", "patches") and bits == 8
        export = Exported(model, precision, "--channels", channels, "--bits", bits)
        found = export.require(expected, 1e-9 if is_exact else 1e-4, pixels=pixels)
        assert found["score"].dtype == precision


def test_the_default_is_right_in_opencv_and_numbers_its_verdicts_as_modbus(spot_model, tmp_path):
    command("export", spot_model, "-o", path := str(tmp_path / "m.onnx"))
    ends = {x.name: x.type for x in session_of(path).get_outputs()}
    assert (ends["score"], ends["verdict_code"]) == ("tensor(float)", "tensor(int64)")
    assert "verdict" not in ends
    in_opencv, inspector = RUNTIMES["in_opencv"](cv2, path), qcsvm.load(spot_model)
    codes = [in_opencv({"pixels": frame[None]})[1].item() for frame in spot_frames()]
    on_modbus = {"good": 1, "defective": 2, "review": 3}
    assert codes == [on_modbus[inspector.inspect(frame).verdict] for frame in spot_frames()]
    assert set(codes) == {1, 2, 3}


def test_float64_says_where_it_is_not_safe(spot_model):
    assert "OpenCV" in Exported(spot_model, "float64").said.stderr


def test_both_limits_are_exported(spot_model, tmp_path):
    pixels, stored = spot_frames()[:30], read_model(spot_model)
    scores = sorted(qcsvm.load(spot_model).inspect(frame).score for frame in pixels)
    low, high = (scores[n] / 2 + scores[n + 1] / 2 for n in (4, 20))
    limits = {"decision": Decision(pass_below=low, fail_from=high), "review_unlike": False}
    stored = replace(stored, model=stored.model.model_copy(update=limits))
    plan = Plan.of(stored, np.float32)
    session = session_of(onnx_bytes(plan, 0.0))
    (codes,) = session.run(["verdict_code"], {"pixels": pixels})
    assert np.bincount(codes).tolist() == [0, 5, 9, 16]
    metadata = session.get_modelmeta().custom_metadata_map
    assert [float(metadata[key]) for key in ("pass_below", "fail_from")] == [low, high]


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.slow
def test_each_step_agrees_with_its_export_or_is_refused_by_name(name, tiny_network, tmp_path):
    """A new step needs a line here only if it has no defaults, or wants a step beside it."""
    network = {"model": str(tiny_network), "size": 56}
    tokens = {"tokens": network | {"arithmetic": "float32"}}
    steps = {
        "crop": [CROP],
        "resize": [{"resize": {"width": 30, "height": 9}}],
        "patches": [{"patches": {"atoms": 8}}],
        "embedding": [{"embedding": network}],
        "tokens": [tokens, "pool"],
        "pool": [tokens, {"pool": {"pooling": "mean"}}],
    }.get(name, [name])
    for number in range(16):
        pixels = plate(number, (20 + number, 30, 0) if number % 2 else None)
        save(tmp_path / "parts" / ["good", "bad"][number % 2] / f"{number}.png", pixels)
    sections = {"features": steps, "validation": {"folds": 2}}
    model = train(tmp_path, "parts", ["ridge"], **sections) / "model.qcsvm"
    stored = read_model(model)
    plan = Plan.of(stored, np.float32)
    try:
        session = session_of(onnx_bytes(plan, 0.0))
    except QcsvmError as refusal:
        assert f"step {name}" in str(refusal)
        return
    for pixels in plate(20), plate(21, (25, 30, 0)):
        (score,) = session.run(["score"], {"pixels": pixels[None]})
        assert score.item() == pytest.approx(qcsvm.load(model).inspect(pixels).score, abs=1e-3)


@pytest.mark.parametrize("name", ["v1/pixels", "v2/pixels", "v3/places"])
def test_a_released_guard_or_sampled_background_is_exported(name, tmp_path):
    model = shutil.copy(ROOT / f"tests/fixtures/{name}.qcsvm", tmp_path / "old.qcsvm")
    Exported(model, "float32", "--check", ROOT / f"tests/fixtures/{name[:2]}/parts")


@pytest.fixture(scope="module")
def single(spot_model, spots):
    return Exported(spot_model, "float32", "--check", spots)


def test_float32_holds_standard_operators_and_no_double(single):
    model = onnx.shape_inference.infer_shapes(onnx.load(single.path))
    assert {node.domain for node in model.graph.node} == {""}
    assert "Where" not in {node.op_type for node in model.graph.node}
    types = {x.type.tensor_type.elem_type for x in model.graph.value_info}
    assert onnx.TensorProto.DOUBLE not in types | {x.data_type for x in model.graph.initializer}


def test_the_probes_hold_the_models_own_scores(single, spot_model):
    folder, inspector = single.path.with_name("float32.onnx.probes"), qcsvm.load(spot_model)
    rows = rows_of(folder / "expected.csv")
    assert {row["meaning"] for row in rows} == {"good", "defective", "review"}
    assert "No probe" not in single.said.stderr
    for row in rows:
        own = inspector.inspect(folder / row["pixels"])
        assert (float(row["score"]), row["meaning"]) == (pytest.approx(own.score), own.verdict)


def test_probes_without_a_good_part_are_pointed_out(spot_model, tmp_path, monkeypatch):
    black = trials.Trial("a black frame", {"": 0 * spot_frames()[0]})
    monkeypatch.setattr(trials, "own_trials", lambda _: [black])
    assert "No probe is a good" in command("export", spot_model, "-o", tmp_path / "m.onnx").stderr


def test_the_script_passes_each_installed_runtime_and_fails_a_wrong_score(single, capsys):
    assert RUNTIMES["main"]([str(single.path)]) == 0
    assert "0 wrong verdicts" in capsys.readouterr().out
    assert RUNTIMES["tried"](lambda _: np.array([9.0, 0]), single.path)[1] > 1


@pytest.mark.parametrize("bits", [8, 11])
def test_a_runtime_that_multiplies_in_fewer_bits_passes_nothing(bits, single):
    """As OpenVINO does on a processor with bfloat16 (8 bits), and a GPU in float16 (11)."""
    model = onnx.load(single.path)
    factors = {x for node in model.graph.node if node.op_type == "MatMul" for x in node.input}
    for constant in (x for x in model.graph.initializer if x.name in factors):
        share, exponent = np.frexp(onnx.numpy_helper.to_array(constant))
        constant.raw_data = np.ldexp(np.rint(share * 2**bits), exponent - bits).tobytes()
    session = session_of(model.SerializeToString())
    assert set(session.run(["verdict_code"], {"pixels": spot_frames()})[0]) == {4}


def test_a_score_within_the_measured_error_of_the_threshold_gets_review(tmp_path):
    values = np.linspace(-1, 1, 40)[:, None]
    table = write_table(tmp_path / "t.csv", values, np.where(values[:, 0] > 0, "bad", "good"))
    export = Exported(
        train(tmp_path, {"path": table, "good": ["good"]}, ["ridge"]) / "model.qcsvm", "float32"
    )
    margin, near = float(export.metadata["margin"]), np.linspace(-3e-4, 3e-4, 41)
    found = export(features=np.float32([*near, np.nan, np.inf])[:, None])
    wanted = [
        "review" if abs(x) <= margin else "good" if x < 0 else "defective" for x in found["score"]
    ]
    assert found["verdict"] == [*wanted[:-2], "error", "error"]
    assert len(set(found["verdict"])) == 4 and f"within {margin:g}" in export.said.stderr


def test_scores_that_float32_cannot_hold_are_not_written(tmp_path):
    values = 1e7 + np.linspace(-1, 1, 40)[:, None]
    table = write_table(tmp_path / "t.csv", values, np.where(values[:, 0] > 1e7, "bad", "good"))
    model = train(tmp_path, table, ["ridge"], features=["standardize"]) / "model.qcsvm"
    words = "export", model, "-o", tmp_path / "m.onnx"
    assert "--precision float64" in command(*words, status=1).stderr
    assert not list(tmp_path.glob("m.onnx*"))
    command(*words, "--precision", "float64")


def test_a_flipped_verdict_writes_nothing(spot_model, tmp_path, monkeypatch):
    monkeypatch.setattr(agreement, "own_result", lambda *_: qcsvm.Inspection(1.0, "defective", ""))
    words = "export", spot_model, "-o", tmp_path / "m.onnx", "--precision", "float64"
    said = command(*words, status=1).stderr
    assert "defective became" in said and not list(tmp_path.iterdir())


@pytest.mark.parametrize("learner", ["svm", {"knn": {"k": 3, "weighted": True}}])
def test_a_table_of_several_classes(learner, tmp_path):
    values = np.random.default_rng(0).normal(size=(90, 3))
    labels = np.array(["a", "b", "c"])[values.argmax(axis=1)]
    old = write_table(tmp_path / "old.csv", values[:60], labels[:60])
    table = write_table(tmp_path / "all.csv", values, labels)
    model = train(tmp_path, old, [learner], decision={"review_band": 1}) / "model.qcsvm"
    rows = rows_of(command("predict", model, table))
    for precision in ("float64", "float32"):
        export = Exported(model, precision, "--check", table)
        found = export(features=values.astype(precision))
        assert found["verdict"] == [row["verdict"] for row in rows]
        assert found["score"] == pytest.approx([float(row["score"]) for row in rows], abs=1e-4)
    assert RUNTIMES["main"]([str(export.path)]) == 0


def test_a_tie_for_the_last_neighbour_gets_review(tmp_path):
    values = np.arange(12.0)[:, None]
    table = write_table(tmp_path / "t.csv", values, ["good"] * 6 + ["bad"] * 6)
    model = train(tmp_path, table, [{"knn": {"k": 1}}], features=[]) / "model.qcsvm"
    found = Exported(model, "float32")(features=np.float32([[2.5], [5.4], [5.5], [5.6]]))
    assert found["verdict"] == ["good", "good", "review", "bad"]


def test_a_part_of_two_views_and_one_view_alone(tmp_path):
    write_parts(tmp_path, range(32))
    data = {"path": "list.csv", "view_pattern": r"_(\w+)\.", "part_pattern": r"p\d+"}
    model = train(tmp_path, data, [{"svm": {"C": 100}}]) / "model.qcsvm"
    shots = {
        view: np.stack([spot((n, place), n >> place & 1, size) for n in range(100, 112)])
        for place, (view, size) in enumerate(SIZES.items())
    }
    shots["side"][:2] = 0
    inspector = qcsvm.load(model)
    parts = [inspector.inspect_part({x: shots[x][n] for x in shots}) for n in range(12)]
    assert [part.verdict for part in parts[:2]] == ["review", "defective"]
    export = Exported(model, "float32", "--check", tmp_path)
    export.require(parts, 1e-4, pixels_top=shots["top"], pixels_side=shots["side"])
    assert RUNTIMES["main"]([str(export.path)]) == 0
    sides = [inspector.inspect(frame, "side") for frame in shots["side"]]
    Exported(model, "float64", "--view", "Side").require(sides, 1e-9, pixels=shots["side"])
    said = command("export", model, "-o", export.path, "--view", "back", status=2).stderr
    assert "side, top" in said


@pytest.mark.slow
def test_regions_an_ignored_area_the_kind_and_the_probability(tmp_path):
    for number in range(120):
        weld = [None, 0, None, 1][number % 4]
        folder = {None: "good", 0: "first", 1: "second"}[weld]
        save(tmp_path / "parts" / folder / f"{number}.png", two_welds(number, weld))
    view = {"regions": {"all": [0, 0, 48, 16], "left": [0, 0, 24, 16]}, "ignore": [[16, 12, 8, 4]]}
    model = (
        train(
            tmp_path,
            "parts",
            [{"svm": {"C": 100}}],
            views={"all": view},
            decision={"defect_share": 0.1},
        )
        / "model.qcsvm"
    )
    pixels = np.stack([two_welds(n, [None, 0, 1][n % 3]) for n in range(200, 215)])
    pixels[0] = 0
    expected = list(map(qcsvm.load(model).inspect, pixels))
    export = Exported(model, "float32")
    found, kinds = (
        export.require(expected, 1e-4, pixels=pixels),
        json.loads(export.metadata["kinds"]),
    )
    assert [[*kinds, None][number] for number in found["kind"]] == [x.kind for x in expected]
    assert {x.kind for x in expected} == {None, "first", "second"}
    probabilities = [-1 if x.probability is None else x.probability for x in expected]
    assert found["probability"] == pytest.approx(probabilities, abs=1e-4)


def test_photos_of_any_size_at_the_size_given(tmp_path):
    save(write_spots(tmp_path / "parts") / "good/large.png", spot(0, False, (30, 20)))
    features = [{"resize": {"width": 24, "height": 16}}, "norm_scale"]
    model = train(tmp_path, "parts", features=features) / "model.qcsvm"
    pixels = np.stack([spot(number, number % 2, (420, 280)) for number in range(4)])
    expected = list(map(qcsvm.load(model).inspect, pixels))
    Exported(model, "float32", "--size", 420, 280).require(expected, 1e-4, pixels=pixels)


@pytest.mark.parametrize(
    ("name", "words"), [("sparse_representation", "src"), ("local_regression", "sparrow")]
)
def test_what_cannot_be_exported_is_refused_by_name(name, words, tmp_path):
    model = ROOT / f"tests/fixtures/v1/{name}.qcsvm"
    assert words in command("export", model, "-o", tmp_path / "m.onnx", status=1).stderr
    assert not list(tmp_path.iterdir())


def test_a_model_of_deep_photos_takes_deep_frames(tmp_path):
    for number in range(24):
        pixels = spot(number, number % 2).astype(np.uint16) * 16
        save(tmp_path / "parts" / ["good", "bad"][number % 2] / f"{number}.png", pixels)
    model = train(tmp_path, {"path": "parts", "white_level": 4095}) / "model.qcsvm"
    Exported(model, "float64").require(
        [qcsvm.load(model).inspect(pixels)], 1e-5, pixels=pixels[None]
    )
