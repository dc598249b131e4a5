"""Sparse representation classification (Wright et al., 2009)."""

from qcsvm.core.arrays import Matrix
from qcsvm.learners.base import CLASSES_ONLY
from qcsvm.learners.by_code import CodeLearner
from qcsvm.model.coded import SparseRepresentation
from qcsvm.model.predictor import Examples


class Src(CodeLearner):
    """Write a row as a sparse sum of training rows; the class that explains it best wins."""

    name = "src"
    tasks = CLASSES_ONLY

    def predictor(self, examples: Examples, targets: Matrix) -> SparseRepresentation:
        return SparseRepresentation(examples=examples, targets=targets, epsilon=self.epsilon)
