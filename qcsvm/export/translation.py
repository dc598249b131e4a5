"""The parts of a model as ONNX expressions. The arithmetic is float64, as in the model itself."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qcsvm.base.arrays import Matrix, dense
from qcsvm.base.errors import QcsvmError
from qcsvm.data.images import LUMA
from qcsvm.export.graph import Tensor
from qcsvm.features.base import Transform
from qcsvm.features.crop import Region
from qcsvm.features.fisher import Selection
from qcsvm.features.lighting import MEAN_LEVEL, EvenLight, light_basis
from qcsvm.features.norm_scale import Scaling
from qcsvm.features.patches import CONTRAST_FLOOR, PatchCoder
from qcsvm.features.resize import Resizing
from qcsvm.features.standardize import Standardization
from qcsvm.kernels.formulas import Gaussian, Polynomial
from qcsvm.model.expansion import KernelExpansion, Linear
from qcsvm.model.guard.guard import ROUGHNESS_ROW_STEP, Envelope, Guard, cell_members
from qcsvm.model.predictor import Examples, Predictor

# Pillow resizes 8-bit photos with weights of this many binary places.
_WEIGHT_BITS = 22


@dataclass(frozen=True)
class Flow:
    """Pictures of shape (count, channels, height, width), or else a vector for each example."""

    tensor: Tensor
    picture: tuple[int, int, int] | None = None  # height, width, channels
    is_eight_bit: bool = False

    @property
    def vectors(self) -> Tensor:
        return self.tensor.transpose(0, 2, 3, 1).reshape(0, -1) if self.picture else self.tensor

    @property
    def shape(self) -> tuple[int, int, int]:
        assert self.picture is not None
        return self.picture


def refusal(what: str) -> QcsvmError:
    return QcsvmError(
        f"The model's {what} cannot be exported to ONNX. Train without it, or run the model with "
        "qcsvm watch or qcsvm.load."
    )


def gray(flow: Flow) -> Flow:
    weights = np.rint(LUMA * 65536) / 65536 if flow.is_eight_bit else LUMA
    levels = (flow.tensor * weights.reshape(3, 1, 1)).reduce("Sum", 1)
    return Flow(
        levels.rounded() if flow.is_eight_bit else levels, (*flow.shape[:2], 1), flow.is_eight_bit
    )


def _bilinear(length: int, new_length: int, is_eight_bit: bool) -> Matrix:
    ratio = length / new_length
    offsets = np.arange(length) + 0.5 - (np.arange(new_length)[:, None] + 0.5) * ratio
    weights = (1 - np.abs(offsets) / max(ratio, 1)).clip(0)
    weights /= weights.sum(axis=1, keepdims=True)
    return np.floor(weights * 2**_WEIGHT_BITS + 0.5) / 2**_WEIGHT_BITS if is_eight_bit else weights


def resize(flow: Flow, size: tuple[int, int]) -> Flow:
    """Pillow's very steps: across, then down, rounding after each."""
    (height, width, channels), tensor = flow.shape, flow.tensor
    for is_across, length, new_length in zip((True, False), (width, height), size, strict=True):
        if length != new_length:
            weights = _bilinear(length, new_length, flow.is_eight_bit)
            tensor = tensor @ weights.T if is_across else tensor.after(weights)
            tensor = tensor.rounded() if flow.is_eight_bit else tensor
    return replace(flow, tensor=tensor, picture=(size[1], size[0], channels))


def _crop(step: Region, flow: Flow) -> Flow:
    tensor = flow.tensor.take(step.top + np.arange(step.height), 2)
    tensor = tensor.take(step.left + np.arange(step.width), 3)
    return replace(flow, tensor=tensor, picture=(step.height, step.width, flow.shape[2]))


def _lighting(step: EvenLight, flow: Flow) -> Flow:
    height, width, _ = flow.shape
    basis = light_basis(step.method, height, width)
    light = (flow.tensor.reduce("Mean", 1).reshape(0, -1) @ basis @ basis.T).at_least(1)
    return Flow(flow.tensor * MEAN_LEVEL / light.reshape(0, 1, height, width), flow.picture)


def _patches(step: PatchCoder, flow: Flow) -> Flow:
    if step.coding != "soft_threshold":
        raise refusal(f"step patches with the coding {step.coding}")
    numbers = np.arange(np.prod(flow.shape)).reshape(flow.shape)
    windows, (matrix, offset) = step.windows(numbers), step.filters
    means, maxima, vectors = [], [], flow.vectors
    for cell in step.cells(*windows.shape[:2]):
        patches = vectors.take(windows[cell].reshape(-1, len(matrix)), 1)
        patches -= patches.reduce("Mean", 2)
        patches /= ((patches * patches).reduce("Mean", 2) + CONTRAST_FLOOR).op("Sqrt")
        codes = (patches @ matrix - offset - step.sparsity).at_least(0)
        means += [codes.reduce("Mean", 1, keep=False)] if step.pooling != "max" else []
        maxima += [codes.reduce("Max", 1, keep=False)] if step.pooling != "mean" else []
    return Flow(vectors.graph.node("Concat", *means, *maxima, axis=1))


_STEPS: dict[type[Transform], Callable[[Any, Flow], Flow]] = {
    Region: _crop,
    Resizing: lambda step, flow: resize(flow, step.size),
    EvenLight: _lighting,
    PatchCoder: _patches,
    Scaling: lambda step, flow: Flow(flow.vectors / step.norm),
    Selection: lambda step, flow: Flow(flow.vectors.take(step.columns, 1)),
    Standardization: lambda step, flow: Flow((flow.vectors - step.centre) * step.factor),
}


def transformed(step: Transform, flow: Flow) -> Flow:
    if type(step) not in _STEPS:
        raise refusal(f"step {step.kind}")
    return _STEPS[type(step)](step, flow)


def _products(vectors: Tensor, examples: Examples) -> Tensor:
    # Stored in their own type, since 8-bit pixels would take eight times the room as float64.
    stored = vectors.graph.constant(dense(examples.rows.values).T).cast(np.float64)
    return vectors @ stored * examples.scale


def _distances(vectors: Tensor, examples: Examples) -> Tensor:
    norms = (dense(examples.rows.evaluated()) ** 2).sum(axis=1)
    own = (vectors * vectors).reduce("Sum", 1)
    return (own + norms - _products(vectors, examples) * 2).at_least(0)


def predicted(predictor: Predictor, vectors: Tensor, learner: str) -> Tensor:
    if isinstance(predictor, Linear):
        return vectors @ predictor.weights.T + predictor.bias
    if not isinstance(predictor, KernelExpansion):
        raise refusal(f"learner {learner}")
    kernel = predictor.kernel
    if isinstance(kernel, Gaussian):
        kernels = (_distances(vectors, predictor.vectors) * (-0.5 / kernel.sigma**2)).op("Exp")
    else:
        assert isinstance(kernel, Polynomial)
        shifted = _products(vectors, predictor.vectors) + kernel.offset
        kernels = shifted.op("Pow", np.float64(kernel.degree))
    return kernels @ predictor.weights.T + predictor.bias


def is_unlike(guard: Guard, flow: Flow, would_pass: Tensor) -> Tensor:
    """Both the argument and the result have the shape (count, 1)."""
    (height, width, _), graph = flow.shape, flow.tensor.graph
    down, across = cell_members(height, guard.grid[0]), cell_members(width, guard.grid[1])
    means = (flow.tensor @ across.T).after(down) / np.outer(down.sum(axis=1), across.sum(axis=1))
    small = means.rounded().at_least(0).at_most(255).reshape(0, -1)
    brightness = small.reduce("Mean", 1)
    contrast = ((small - brightness) * (small - brightness)).reduce("Mean", 1).op("Sqrt")
    rows = flow.tensor.take(np.arange(0, height, ROUGHNESS_ROW_STEP), 2)
    steps = rows.take(np.arange(1, width), 3) - rows.take(np.arange(width - 1), 3)
    roughness = steps.op("Abs").reshape(0, -1).reduce("Mean", 1) if width > 1 else brightness * 0
    distances = _distances(small, guard.exemplars) / guard.exemplars.rows.width

    def excess(envelope: Envelope, nearest: Tensor) -> Tensor:
        distance = nearest.reduce("Min", 1).op("Sqrt")
        measures = graph.node("Concat", distance, brightness, contrast, roughness, axis=1)
        return (measures - envelope.high).op("Max", (measures - envelope.low) * -1).reduce("Max", 1)

    worst = excess(guard.overall, distances)
    if guard.good is not None:
        to_good = distances.take(np.flatnonzero(guard.classes == 0), 1)
        worst = would_pass.op("Where", excess(guard.good, to_good), worst)
    return (worst <= 0).op("Not")
