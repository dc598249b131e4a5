"""The predictors on feature vectors as ONNX expressions, arranged to lose few digits in float32."""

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

# If the stored examples have at most this many values in all, distances are computed as sums of
# squared differences, which takes more memory but loses no digits.
_MAX_VALUES_TO_SUBTRACT = 200_000
# This many terms of the series of exp(x) − 1 are exact in float64 for |x| up to ½.
_SERIES_TERMS = 14
# Neighbours whose squared distances differ by less than this share may swap places in float32.
_TIE_TOLERANCE = 1e-5
# Squared distances are raised to this before they are divided by.
_LEAST_DISTANCE = 1e-30


def predicted(predictor: Predictor, flow: Flow, learner: str) -> Flow:
    """Apply a fitted predictor to features, giving outputs of the shape (examples, outputs).

    `learner` is the name by which the error calls a predictor that cannot be exported.
    """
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
    """Return the squared distance from each vector to each stored example, before any scaling."""
    values = dense(examples.rows.values)
    if values.size <= _MAX_VALUES_TO_SUBTRACT and values.dtype != np.uint8:
        return (vectors.reshape(0, 1, -1) - values).square().reduce("Sum", 2, keep=False)
    squared_norms, rest = _distances_in_two_terms(vectors, values)
    return (squared_norms + rest).at_least(0)


def _distances_in_two_terms(vectors: Tensor, values: Matrix) -> tuple[Tensor, Tensor]:
    """Split the squared distances from vectors x to rows z into ‖x‖² and ‖z‖² − 2⟨x, z⟩.

    Both x and z are centred first, because otherwise the sum of the two terms would cancel most
    digits.
    """
    centre = values.mean(axis=0)
    centre = np.rint(centre) if values.dtype == np.uint8 else centre.astype(np.float32)
    centred, others = vectors - centre, values - centre.astype(np.float64)
    rest = centred @ compact(vectors, others.T) * -2 + np.square(others).sum(axis=1)
    return centred.square().reduce("Sum", 1), rest


def compact(like: Tensor, values: Matrix) -> Tensor:
    """Add a matrix to the graph as a constant, stored in 16 bits if it holds whole gray levels.

    One byte would do, but OpenVINO would then round the other factor of a product to 8 bits too.
    """
    is_small = np.abs(values).max() < 256 and (values == np.rint(values)).all()
    return like.graph.constant(values.astype(np.int16 if is_small else like.graph.real)).cast()


def _gaussian(predictor: KernelExpansion, kernel: Gaussian, vectors: Tensor) -> Tensor:
    """Return the outputs of a kernel expansion with the Gaussian kernel."""
    examples, weights = predictor.vectors, predictor.weights
    factor = 0.5 * (examples.scale / kernel.sigma) ** 2
    values = dense(examples.rows.values)
    if 2 * values.var(axis=0).sum() * factor > 1:
        return (distances(vectors, examples) * -factor).op("Exp") @ weights.T + predictor.bias
    # At a large σ the kernels are nearly equal and the weights nearly cancel. What matters is the
    # share by which each kernel falls short of the highest.
    squared_norms, rest = _distances_in_two_terms(vectors, values)
    least = rest.reduce("Min", 1)
    total = _expm1((rest - least) * -factor) @ weights.T + weights.sum(axis=1)
    return ((squared_norms + least) * -factor).op("Exp") * total + predictor.bias


def _expm1(exponents: Tensor) -> Tensor:
    """Return exp(x) − 1 for x ≤ 0, without the loss of digits that subtracting causes near 0."""
    small = exponents.at_least(-0.5)
    series = small * (1 / _SERIES_TERMS)
    for term in range(_SERIES_TERMS - 1, 0, -1):
        series = (series + 1) * small * (1 / term)
    return (exponents > -0.5).choose(series, exponents.op("Exp") - 1)


def _polynomial(predictor: KernelExpansion, kernel: Polynomial, vectors: Tensor) -> Tensor:
    """Return the outputs of a kernel expansion with the polynomial kernel.

    To keep digits, the output at x is computed as the output at the mean c of the stored examples,
    plus the change that x − c makes.
    """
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
    """Return the vote of the k nearest neighbours, and flag where a near tie could change it."""
    squares = distances(flow.vectors, predictor.examples)
    votes = is_near = (squares * -1).is_among_highest(min(predictor.k, len(predictor.targets)))
    if predictor.weighted:
        floored = squares.at_least(_LEAST_DISTANCE)
        votes = floored.reduce("Min", 1) / floored * is_near
    furthest = (squares * is_near).reduce("Max", 1)
    is_tied = (squares - furthest).op("Abs") <= furthest * _TIE_TOLERANCE
    labels = np.unique(predictor.targets, axis=0, return_inverse=True)[1].ravel()
    tied_labels_differ = is_tied * ((is_tied * labels).reduce("Max", 1) > labels)
    is_close = tied_labels_differ.reduce("Max", 1) * (is_tied * (1 - is_near)).reduce("Max", 1)
    outputs = votes @ predictor.targets / votes.reduce("Sum", 1)
    return Flow(outputs, close_calls=(*flow.close_calls, is_close))
