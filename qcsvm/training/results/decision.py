"""A model with its limits, and what placing them showed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from qcsvm.core.arrays import Vector
from qcsvm.model.model import Model
from qcsvm.training.fitting.limits import ExpectedRates


@dataclass(frozen=True)
class FittedDecision:
    model: Model
    expected: ExpectedRates | None = None
    # The final model's verdicts on the defective parts that it was trained on, by row.
    final_verdicts: Mapping[int, str] = field(default_factory=dict)
    # For each training example, as in `saved_verdicts.Example`.
    trained_scores: Vector | None = None
    passing_defects: Sequence[int] = ()  # rows of the dataset
