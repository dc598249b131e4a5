"""An export's steps on pictures, and its guard, against the model's own."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.common import save, train
from support.exports import Exported, session_of
from support.guards import SPOILINGS, joints, levels, survey_of

import qcsvm
from qcsvm.data.images import Decoding
from qcsvm.data.joints import DEFECTS
from qcsvm.export import measures
from qcsvm.export.graph import Graph, joined
from qcsvm.export.pictures import CameraFormat, decoded
from qcsvm.vision.guard.appearance import block_side, focus_of, shrunk
from qcsvm.vision.guard.traits import traits_of


@settings(max_examples=25)
@given(
    sides=st.tuples(*[st.integers(1, 90)] * 4),
    channels=st.sampled_from([1, 3]),
    is_colour=st.booleans(),
    bits=st.sampled_from([8, 16]),
)
def test_float32_makes_pillows_very_pixels(sides, channels, is_colour, bits):
    frame, graph = CameraFormat(sides[:2], channels, bits), Graph(np.float32)
    reader = Decoding(size=sides[2:], resize=True, colour=is_colour)
    flow = decoded(graph.input("x", frame.dtype, [1, *frame.shape]), frame, reader)
    graph.output("y", flow.vectors, np.float32, [1, "length"])
    pixels = np.random.default_rng(0).integers(0, 256, frame.shape, frame.dtype)
    # A camera that repeats each byte gives 8-bit photos all the same.
    pixels *= 1 if bits == 8 else 257
    (found,) = session_of(graph.serialised({})).run(None, {"x": pixels[None]})
    assert np.array_equal(found[0], reader.from_array(pixels).pixels.ravel())


@settings(max_examples=8)
@given(
    st.tuples(st.integers(1, 130), st.integers(1, 130)),
    st.sampled_from([1, 3]),
    st.sampled_from([np.float32, np.float64]),
)
def test_the_guard_measures_the_same_departures(size, channels, real):
    frame, graph, rng = CameraFormat(size, channels, 8), Graph(real), np.random.default_rng(0)
    pictures = levels(rng.random((9, *size[::-1], channels)) * np.c_[:270:30][..., None, None])
    reference, exposure = survey_of(pictures[3:]).guard.reference, rng.uniform(0, 99, (2, 9))
    pixels = graph.input("x", np.uint8, [9, *frame.shape])
    flow = decoded(pixels, frame, Decoding(colour=channels > 1))
    found = measures.departures(reference, flow, *map(graph.numbers, exposure[..., None]))
    found = joined([found, *measures.focus_of(flow)], 1)
    graph.output("y", found, real, [9, 8])
    session = session_of(graph.serialised({}))
    (found,) = session.run(None, {"x": pictures.reshape(9, *frame.shape)})
    expected = reference.departures(traits_of(pictures, *exposure))
    expected = np.hstack([expected, focus_of(pictures)])
    assert found == pytest.approx(expected, rel=1e-5, abs=5e-5)


@pytest.mark.parametrize(("size", "channels"), [((421, 283), 3), ((701, 403), 1)])
def test_the_guard_shrinks_to_the_very_same_pixels(size, channels):
    frame, graph, side = CameraFormat(size, channels, 8), Graph(np.float32), block_side(*size)
    given = graph.input("x", np.uint8, [1, *frame.shape])
    flow = measures.shrunk(decoded(given, frame, Decoding(colour=channels > 1)))
    graph.output("y", flow.vectors, np.float32, [1, "length"])
    pixels = np.random.default_rng(0).integers(0, 256, frame.shape, np.uint8)
    (found,) = session_of(graph.serialised({})).run(None, {"x": pixels[None]})
    expected = shrunk(np.atleast_3d(pixels), (size[0] // side, size[1] // side))
    assert side > 1 and np.array_equal(found[0], expected.ravel())


def test_spoiled_photos_get_the_models_verdicts(tmp_path):
    for label, pictures in ("good", joints(0, 30)), ("defective", joints(2, 12, DEFECTS)):
        for number, picture in enumerate(pictures):
            save(tmp_path / f"parts/{label}/{number}.png", picture)
    model = train(tmp_path, "parts") / "model.qcsvm"
    fresh = joints(1, 6, (None, None, *DEFECTS))
    pixels = np.concatenate([fresh, *(levels(spoil(fresh)) for spoil, _ in SPOILINGS.values())])
    expected = list(map(qcsvm.load(model).inspect, pixels))
    assert {x.reason_code for x in expected} > {"blurred", "exposure", "other_product"}
    for precision in ("float64", "float32"):
        Exported(model, precision).require(expected, 1e-4, pixels=pixels)


def test_align_undoes_the_same_shifts(tmp_path):
    def shifted(number):
        rng = np.random.default_rng(number)
        scene = np.kron(np.random.default_rng(0).integers(40, 160, (10, 13)), np.ones((4, 4)))
        scene[16:20, 20:26] += 70 * (number % 2)
        top, left = rng.integers(2, 8, 2)
        return np.uint8(scene[top : top + 28, left : left + 37] + rng.normal(0, 3, (28, 37)))

    for number in range(24):
        save(tmp_path / "parts" / ["good", "bad"][number % 2] / f"{number}.png", shifted(number))
    features = ["align", "lighting", "norm_scale", "fisher"]
    model = train(tmp_path, "parts", features=features) / "model.qcsvm"
    inspector, pixels = qcsvm.load(model), np.stack([shifted(n) for n in range(100, 130)])
    found = Exported(model, "float32").require(
        list(map(inspector.inspect, pixels)), 1e-4, pixels=pixels
    )
    assert {"good", "defective"} <= set(found["verdict"])
