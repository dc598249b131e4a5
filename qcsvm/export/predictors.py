"""The predictors on vectors as ONNX expressions, arranged to keep their digits in float32."""

import numpy as np

from qcsvm.anomaly.predictor import PatchPredictor
from qcsvm.baselines.predictors import Neighbours
from qcsvm.core.arrays import Matrix, dense
from qcsvm.core.examples import Examples
from qcsvm.core.learner import Predictor
from qcsvm.export.graph import Flow, Tensor, refusal
from qcsvm.export.scorers import scored_patches
from qcsvm.svm.kernels.formulas import Gaussian, Polynomial
from qcsvm.svm.predictor import KernelExpansion, Linear

# Up to this many numbers, distances are sums of squared differences, in which nothing cancels.
_MOST_TO_SUBTRACT = 200_000
# Terms of the series of exp(x) − 1: for |x| up to ½, enough for float64.
_TERMS = 14
# Neighbours whose squared distances differ by less than this share may swap places in float32.
_CLOSE = 1e-5
_LEAST_DISTANCE = 1e-30


def predicted(predictor: Predictor, flow: Flow, learner: str) -> Flow:
    """Its tensor has a row for each example, and a column for each column of the targets."""
    if isinstance(predictor, PatchPredictor):
        return scored_patches(predictor, flow)
    if isinstance(predictor, Neighbours):
        return _neighbours(predictor, flow)
    if isinstance(predictor, Linear):
        outputs = flow.vectors @ (predictor.weights.T * flow.scale) + predictor.bias
    elif not isinstance(predictor, KernelExpansion):
        raise refusal(f"learner {learner}")
    elif not predictor.weights.size:
        outputs = flow.vectors[:, :1] * 0 + predictor.bias
    elif isinstance(predictor.kernel, Gaussian):
        outputs = _gaussian(predictor, predictor.kernel, flow.vectors)
    else:
        assert isinstance(predictor.kernel, Polynomial)
        outputs = _polynomial(predictor, predictor.kernel, flow.vectors)
    return Flow(outputs, close_calls=flow.close_calls)


def distances(vectors: Tensor, examples: Examples) -> Tensor:
    """Squared and before scaling, from each vector to each example."""
    values = dense(examples.rows.values)
    if values.size <= _MOST_TO_SUBTRACT and values.dtype != np.uint8:
        return (vectors.reshape(0, 1, -1) - values).square().reduce("Sum", 2, keep=False)
    own, rest = _distances_in_two_terms(vectors, values)
    return (own + rest).at_least(0)


def _distances_in_two_terms(vectors: Tensor, values: Matrix) -> tuple[Tensor, Tensor]:
    """‖x‖², and ‖z‖² − 2⟨x, z⟩. They are centred first, or their sum would cancel most digits."""
    centre = values.mean(axis=0)
    centre = np.rint(centre) if values.dtype == np.uint8 else centre.astype(np.float32)
    centred, others = vectors - centre, values - centre.astype(np.float64)
    rest = centred @ compact(vectors, others.T) * -2 + np.square(others).sum(axis=1)
    return centred.square().reduce("Sum", 1), rest


def compact(like: Tensor, values: Matrix) -> Tensor:
    """Whole gray levels in two bytes. From one byte, OpenVINO would round the other factor too."""
    is_small = np.abs(values).max() < 256 and (values == np.rint(values)).all()
    return like.graph.constant(values.astype(np.int16 if is_small else like.graph.real)).cast()


def _gaussian(predictor: KernelExpansion, kernel: Gaussian, vectors: Tensor) -> Tensor:
    examples, weights = predictor.vectors, predictor.weights
    factor = 0.5 * (examples.scale / kernel.sigma) ** 2
    values = dense(examples.rows.values)
    if 2 * values.var(axis=0).sum() * factor > 1:
        return (distances(vectors, examples) * -factor).op("Exp") @ weights.T + predictor.bias
    # At a large σ the kernels are nearly equal and the weights nearly cancel. What matters is the
    # share by which each kernel falls short of the highest.
    own, rest = _distances_in_two_terms(vectors, values)
    least = rest.reduce("Min", 1)
    total = _expm1((rest - least) * -factor) @ weights.T + weights.sum(axis=1)
    return ((own + least) * -factor).op("Exp") * total + predictor.bias


def _expm1(exponents: Tensor) -> Tensor:
    """exp(x) − 1 for x ≤ 0, with all its digits near 0."""
    small = exponents.at_least(-0.5)
    series = small * (1 / _TERMS)
    for term in range(_TERMS - 1, 0, -1):
        series = (series + 1) * small * (1 / term)
    return (exponents > -0.5).choose(series, exponents.op("Exp") - 1)


def _polynomial(predictor: KernelExpansion, kernel: Polynomial, vectors: Tensor) -> Tensor:
    """With c the examples' mean, the sum is its value at c and what x − c adds to that."""
    values, scale = dense(predictor.vectors.rows.evaluated()), predictor.vectors.scale
    centre = (values.mean(axis=0) / scale).astype(np.float32).astype(np.float64)
    at_centre, weights = values @ centre * scale + kernel.offset, predictor.weights
    bias = predictor.bias + weights @ at_centre**kernel.degree
    if kernel.degree == 1:
        return (vectors - centre) @ (weights @ values * scale).T + bias
    change = (vectors - centre) @ (values.T * scale)
    # aⁿ − bⁿ = (a − b) (aⁿ⁻¹ + aⁿ⁻² b + … + bⁿ⁻¹)
    products = change + at_centre
    total = products + at_centre
    for power in range(2, kernel.degree):
        total = total * products + at_centre**power
    return change * total @ weights.T + bias


def _neighbours(predictor: Neighbours, flow: Flow) -> Flow:
    squares = distances(flow.vectors, predictor.examples)
    votes = is_near = (squares * -1).is_among_highest(min(predictor.k, len(predictor.targets)))
    if predictor.weighted:
        floored = squares.at_least(_LEAST_DISTANCE)
        votes = floored.reduce("Min", 1) / floored * is_near
    furthest = (squares * is_near).reduce("Max", 1)
    is_tied = (squares - furthest).op("Abs") <= furthest * _CLOSE
    labels = np.unique(predictor.targets, axis=0, return_inverse=True)[1].ravel()
    tied_labels_differ = is_tied * ((is_tied * labels).reduce("Max", 1) > labels)
    is_close = tied_labels_differ.reduce("Max", 1) * (is_tied * (1 - is_near)).reduce("Max", 1)
    outputs = votes @ predictor.targets / votes.reduce("Sum", 1)
    return Flow(outputs, close_calls=(*flow.close_calls, is_close))
