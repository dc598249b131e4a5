"""Running an exported model in onnxruntime, beside the model itself."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from qcsvm.base.arrays import Array, dense
from qcsvm.base.errors import QcsvmError, import_extra
from qcsvm.base.files import read_text
from qcsvm.data.images import Decoding, PhotoError, resized
from qcsvm.data.layouts.folders import photos_below
from qcsvm.data.rows import Rows
from qcsvm.data.tables import read_table
from qcsvm.export.onnx_model import Frame, verdict_names
from qcsvm.inspection.inspector import Inspection, inspect_photos, judge_rows
from qcsvm.model.expansion import KernelExpansion
from qcsvm.model.file import ModelFile
from qcsvm.model.model import Model

_MOST_TRIALS = 200


@dataclass(frozen=True)
class Agreement:
    count: int
    largest_difference: float
    flipped: list[str]


def own_inputs(model: Model, frame: Frame | None) -> Iterator[tuple[str, Array]]:
    """Examples that need no data: the model's own previews, and frames that it must not pass."""
    rng = np.random.default_rng(0)
    if frame is None or model.branches[0].guard is None:
        rows = rng.standard_normal((_MOST_TRIALS, model.branches[0].blank().width))
        if (
            isinstance(model.branches[0].predictor, KernelExpansion)
            and not model.branches[0].transforms
        ):
            rows = dense(
                model.branches[0].predictor.vectors.rows.take(slice(_MOST_TRIALS)).evaluated()
            )
        yield from ((f"row {number + 1}", row) for number, row in enumerate(rows))
        return
    assert (
        isinstance(model.branches[0].reader, Decoding) and model.branches[0].reader.size is not None
    )
    shape, white = (
        (*frame.size[::-1], frame.channels),
        model.branches[0].reader.white_of(frame.dtype),
    )
    trials = {"black": np.zeros(shape), "white": np.ones(shape), "noise": rng.random(shape)}
    for name, shares in trials.items():
        yield f"a {name} frame", (shares * white).astype(frame.dtype)
    for exemplar, name in enumerate(model.branches[0].guard.names[:_MOST_TRIALS]):
        preview = (
            model.branches[0].guard.preview(exemplar).convert("RGB" if frame.channels > 1 else "L")
        )
        shares = resized(np.atleast_3d(np.asarray(preview, np.float32)), frame.size) / 255
        yield f"the preview of {name}", np.rint(shares * white).astype(frame.dtype)


def inputs_from(path: Path, model: Model, frame: Frame | None) -> Iterator[tuple[str, Array]]:
    """A user's table, or their photos as the camera would deliver them."""
    reader = model.branches[0].reader
    if not isinstance(reader, Decoding):
        table = read_table(path, read_text(path), reader)
        for row, line in enumerate(table.lines):
            yield f"{path}:{line}", dense(table.values[row : row + 1])[0]
        return
    assert frame is not None
    camera = reader.model_copy(update={"size": frame.size, "colour": frame.channels > 1})
    photos = [photo for _, photo in photos_below(path)] if path.is_dir() else [str(path)]
    if not photos:
        raise QcsvmError(f"{path} holds no photos.")
    for photo in photos:
        try:
            shares = camera.read(Path(photo)).pixels.clip(0, 255) / 255
        except PhotoError as error:
            raise QcsvmError(f"{photo} {error}.") from None
        yield photo, np.rint(shares * reader.white_of(frame.dtype)).astype(frame.dtype)


def compare(stored: ModelFile, content: bytes, inputs: Iterable[tuple[str, Array]]) -> Agreement:
    runtime = import_extra("onnxruntime", "onnx")
    session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
    source, names = session.get_inputs()[0], verdict_names(stored.model)
    count, largest, flipped = 0, 0.0, []
    for name, values in inputs:
        score, verdict = session.run(None, {source.name: values.reshape(1, *source.shape[1:])})
        own = _own_result(stored, values)
        count, largest = count + 1, max(largest, abs(float(score[0]) - (own.score or 0)))
        if names[verdict[0]] != own.verdict:
            flipped.append(f"{name}: {own.verdict} became {names[verdict[0]]}")
    return Agreement(count, largest, flipped)


def _own_result(stored: ModelFile, values: Array) -> Inspection:
    if isinstance(stored.model.branches[0].reader, Decoding):
        return inspect_photos(stored, [values])[0].inspection
    return judge_rows(stored, Rows(values[None]))[0].inspection
