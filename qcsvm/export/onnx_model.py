"""A model as ONNX, from raw pixels to score and verdict."""

import json
from dataclasses import dataclass

import numpy as np

from qcsvm.base.errors import ConfigError
from qcsvm.base.limits import MAX_PIXELS
from qcsvm.data.images import Decoding
from qcsvm.data.labels import GOOD
from qcsvm.export.graph import Graph, Tensor
from qcsvm.export.translation import Flow, gray, is_unlike, predicted, resize, transformed
from qcsvm.features.regions import leading_crops
from qcsvm.model.decision import ERROR, REVIEW
from qcsvm.model.file import ModelFile
from qcsvm.model.model import Model


@dataclass(frozen=True)
class Frame:
    """What the camera delivers."""

    size: tuple[int, int]
    channels: int
    bits: int

    @property
    def dtype(self) -> type:
        return np.uint8 if self.bits == 8 else np.uint16


def frame_for(
    stored: ModelFile, size: tuple[int, int] | None, channels: int | None, bits: int | None
) -> Frame | None:
    """None for a model of tables."""
    reader = stored.model.reader_of()
    if len(stored.model.branches) > 1:
        raise ConfigError("A model of several views or regions cannot be exported.")
    if not isinstance(reader, Decoding):
        return None
    assert reader.size is not None
    width, height = size or stored.about.data["usual_size"]
    if (width, height) != reader.size and not reader.resize:
        raise ConfigError(
            f"The model takes {reader.size[0]}×{reader.size[1]} only: it has no data.size."
        )
    if width * height > MAX_PIXELS:
        raise ConfigError(f"--size is above the limit of {MAX_PIXELS:,} pixels.")
    channels = channels or (3 if reader.colour else 1)
    return Frame((width, height), channels, bits or stored.about.data["bits"])


def verdict_names(model: Model) -> list[str]:
    """By their numbers in the output `verdict`."""
    return [*model.targets.classes, REVIEW, ERROR] if model.targets.classes else ["", REVIEW, ERROR]


def onnx_bytes(stored: ModelFile, frame: Frame | None) -> bytes:
    model, graph = stored.model, Graph()
    if frame is None:
        source = Tensor(graph, "features"), np.float64, (model.branches[0].blank().width,)
        flow = Flow(source[0])
    else:
        channels = (frame.channels,) * (frame.channels > 1)
        source = Tensor(graph, "pixels"), frame.dtype, (*frame.size[::-1], *channels)  # type: ignore[assignment]
        reader = model.reader_of()
        assert isinstance(reader, Decoding)
        flow = _decoded(source[0], frame, reader)
    flows = [flow]
    for step in model.branches[0].transforms:
        flows.append(transformed(step, flows[-1]))
    outputs = predicted(
        model.branches[0].predictor, flows[-1].vectors, stored.about.setting["learner"]
    )
    score = outputs.reduce("Max", 1)
    verdict = _verdict(
        model, outputs, score, flows[len(leading_crops(model.branches[0].transforms))]
    )
    metadata = {
        "verdicts": json.dumps(verdict_names(model)),
        "threshold": repr(model.decision.threshold),
        "model_sha256": stored.sha256,
    }
    results = {"score": (score.reshape(-1), np.float64), "verdict": (verdict.reshape(-1), np.int64)}
    return graph.serialised(source, results, metadata)


def _decoded(pixels: Tensor, frame: Frame, reader: Decoding) -> Flow:
    (width, height), size = frame.size, reader.size
    assert size is not None
    tensor = pixels.cast(np.float64).reshape(0, height, width, frame.channels).transpose(0, 3, 1, 2)
    if frame.bits > 8:
        tensor = tensor * 255 / reader.white_of(frame.dtype)
    flow = Flow(tensor, (height, width, frame.channels), frame.bits == 8)
    flow = resize(gray(flow) if frame.channels > 1 and not reader.colour else flow, size)
    if reader.colour and frame.channels == 1:
        return Flow(flow.tensor.take([0, 0, 0], 1), (*flow.shape[:2], 3), flow.is_eight_bit)
    return flow


def _verdict(model: Model, outputs: Tensor, score: Tensor, region: Flow) -> Tensor:
    names, decision, targets = verdict_names(model), model.decision, model.targets
    review, error = np.int64(len(names) - 2), np.int64(len(names) - 1)
    if targets.width > 1:
        verdict = outputs.op("ArgMax", axis=1, select_last_index=1)
        is_winner = verdict.op("Equal", np.arange(targets.width, dtype=np.int64))
        lead = score - is_winner.op("Where", np.float64(-np.inf), outputs).reduce("Max", 1)
    else:
        verdict = (score < decision.threshold).op(
            "Where", np.int64(0), np.int64(bool(targets.classes))
        )
        lead = (score - decision.threshold).op("Abs")
    if decision.review_band and targets.classes:
        verdict = (lead <= decision.review_band).op("Where", review, verdict)
    if model.branches[0].guard and model.review_unlike:
        would_pass = verdict.op("Equal", np.int64(names.index(GOOD) if GOOD in names else -1))
        verdict = is_unlike(model.branches[0].guard, region, would_pass).op(
            "Where", review, verdict
        )
    return (outputs.op("Abs").reduce("Sum", 1) < np.inf).op("Where", verdict, error)
