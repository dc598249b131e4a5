"""Sparse approximation weighted regression (Noorzad and Sturm, 2012)."""

from typing import Any

from pydantic import Field

from qcsvm.core.arrays import Matrix
from qcsvm.core.records import NotNegative
from qcsvm.learners.by_code import CodeLearner
from qcsvm.model.coded import LocalRegression, Order
from qcsvm.model.predictor import Examples


class Sparrow(CodeLearner):
    """Local regression over the training rows that a sparse code picks."""

    name = "sparrow"
    tasks = ("regression",)
    path_keys = frozenset({"order", "lambda"})
    order: Order = "constant"
    """Of the local polynomial."""
    ridge: NotNegative = Field(0.0, alias="lambda")
    """The ridge penalty on the polynomial's slopes and curvatures."""

    def parameters(self) -> dict[str, Any]:
        values = super().parameters()
        if self.order == "constant":
            del values["lambda"]
        return values

    def predictor(self, examples: Examples, targets: Matrix) -> LocalRegression:
        options = self.model_dump(include={"epsilon", "order", "ridge"})
        return LocalRegression(examples=examples, targets=targets, **options)
