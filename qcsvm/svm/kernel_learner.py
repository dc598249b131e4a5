"""What the kernel learners share: the kernel's parameters, class weights, and their fits."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from qcsvm.core.arrays import Indices, Matrix, Vector, fixed_sample
from qcsvm.core.distances import Points
from qcsvm.core.examples import Examples
from qcsvm.core.learner import CLASSES_ONLY, Fit
from qcsvm.core.records import NotNegative, Positive
from qcsvm.core.rows import Rows
from qcsvm.svm.certificate import LinearSolution
from qcsvm.svm.kernels.formulas import Gaussian, Kernel, Polynomial
from qcsvm.svm.kernels.gram import Gram
from qcsvm.svm.predictor import KernelExpansion
from qcsvm.svm.vector_learner import Fold, Iterative, PositiveOrAuto, VectorLearner

# `sigma: auto` tries these multiples of the median distance between training rows.
_SIGMAS_OVER_MEDIAN = (0.25, 0.5, 1, 2, 4)
_ROWS_FOR_MEDIAN = 400
_PARAMETERS_OF_KERNEL = {"gaussian": {"sigma"}, "linear": set(), "polynomial": {"degree", "offset"}}

ClassWeight = Positive | Literal["balanced"]


def class_weights(signs: Vector, class_weight: ClassWeight) -> Vector:
    """Return each row's weight in the loss: `class_weight` for a label of +1, and 1 for −1.

    With `balanced`, both classes get the same total weight, and the mean weight is 1.
    """
    if class_weight != "balanced":
        return np.where(signs > 0, class_weight, 1.0)
    return len(signs) / (2 * np.where(signs > 0, (signs > 0).sum(), (signs < 0).sum()))


def median_distance(rows: Rows, seed: int = 0) -> float:
    """Return the median Euclidean distance between distinct rows, from a random sample."""
    sample = rows.take(fixed_sample(len(rows), _ROWS_FOR_MEDIAN, seed))
    distances = Points.of(sample).pairwise()
    apart = distances[distances > 1e-12 * distances.max()]
    return rows.scale * float(np.sqrt(np.median(apart))) if len(apart) else 1.0


class KernelLearner(Iterative, VectorLearner):
    """The base of learners whose model is a weighted sum of kernels at training rows."""

    uses_distances = True
    kernel: Literal["gaussian", "linear", "polynomial"] = "gaussian"
    """The kernel k(x, z): exp(−‖x − z‖²/2σ²), ⟨x, z⟩, or (⟨x, z⟩ + offset)^degree."""
    sigma: PositiveOrAuto = "auto"
    """The Gaussian kernel's width. `auto` tries five values around the median distance."""
    degree: Annotated[int, Field(ge=1, le=20)] = 3
    """The exponent of the polynomial kernel."""
    offset: NotNegative = 1.0
    """The constant that the polynomial kernel adds to the inner product."""

    def parameters(self) -> dict[str, Any]:
        unused = {"sigma", "degree", "offset"} - _PARAMETERS_OF_KERNEL[self.kernel]
        return {key: value for key, value in super().parameters().items() if key not in unused}

    def resolved(self, probe: Callable[[], Fold]) -> Sequence[Self]:
        if self.kernel != "gaussian" or self.sigma != "auto":
            return super().resolved(probe)
        median = median_distance(probe().matrices.train, probe().seed)
        sigmas = [float(f"{median * factor:.2g}") for factor in _SIGMAS_OVER_MEDIAN]
        settings = [self.model_copy(update={"sigma": sigma}) for sigma in sigmas]
        return [each for setting in settings for each in setting.resolved(probe)]

    def timing_key(self) -> str:
        return self.kernel

    @property
    def formula(self) -> Kernel:
        """The kernel function that this setting's parameters describe."""
        if self.kernel == "gaussian":
            assert self.sigma != "auto"
            return Gaussian(sigma=self.sigma)
        if self.kernel == "linear":
            return Polynomial(degree=1, offset=0)
        return Polynomial(degree=self.degree, offset=self.offset)

    def fit_of(self, fold: Fold, gram: Gram, solutions: Sequence[LinearSolution]) -> Fit:
        """Score a fold's held-out rows with solved coefficients, and return that as a `Fit`.

        There is one solution for each column of the targets, with a coefficient for each training
        row.
        """
        coefficients = np.array([solution.weights for solution in solutions])
        bias = np.array([solution.bias for solution in solutions])
        support = np.flatnonzero(coefficients.any(axis=0))
        outputs = np.stack([gram.held_out(support, row[support]) for row in coefficients], axis=1)
        expansions = [gram.expansion(support, row[support]) for row in coefficients]
        vectors: Indices = expansions[0][0]
        weights: Matrix = np.array([expansion[1] for expansion in expansions])
        train, gap = fold.matrices.train, max(solution.gap for solution in solutions)

        def predictor() -> KernelExpansion:
            examples = Examples.of(train.take(vectors))
            return KernelExpansion(
                kernel=self.formula, vectors=examples, weights=weights, bias=bias
            )

        size = len(vectors) * train.width + weights.size
        converged = gap <= self.tolerance
        return Fit(outputs + bias, len(vectors), size, gap, converged, predictor, support=vectors)


class MarginLearner(KernelLearner):
    """The base of the SVM classifiers, which have a parameter C and may weight their classes."""

    tasks = CLASSES_ONLY
    default_axes: ClassVar[dict[str, list[Any]]] = {"C": [1, 10, 100, 1000]}
    C: Positive
    """The weight of the training loss against smoothness. A larger C fits more closely."""
    class_weight: ClassWeight = 1.0
    """The weight of a defective part against a good one. `balanced` evens out the classes."""

    def flexibility(self) -> float:
        return self.C

    def row_weights(self, signs: Vector) -> Vector:
        """Return the class weight of each training row, given its label of ±1."""
        return class_weights(signs, self.class_weight)
