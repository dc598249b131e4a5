"""From the outputs of branches to the number of a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from qcsvm.export.graph import Tensor
from qcsvm.model.model import Model

# In place of a kind or a probability.
NONE = -1
# No verdict, good, defective, review and error, by how grave each is for a part.
_SEVERITY = np.array([0, 0, 3, 1, 2])
_TEST_SIDE = 64
# Float32 stays a hundred times below it; 16-bit and 8-bit arithmetic lie ten times above.
_TEST_TOLERANCE = 3e-5


def any_of(flags: Sequence[Tensor]) -> Tensor:
    return reduce(Tensor.at_least, flags)


def is_finite(values: Tensor) -> Tensor:
    return values.op("Abs").reduce("Sum", 1) < np.finfo(values.graph.real).max


@dataclass(frozen=True)
class Finding:
    """Of a region, a view or a part. Each field has the shape (count, 1)."""

    score: Tensor
    verdict: Tensor
    kind: Tensor
    probability: Tensor

    def replaced(self, flag: Tensor, other: "Finding") -> "Finding":
        pairs = zip(vars(other).values(), vars(self).values(), strict=True)
        chosen = Finding(*(flag.choose(*pair) for pair in pairs))
        return replace(chosen, score=self.score.at_least(other.score))


def predicted_class(outputs: Tensor, width: int, threshold: float = 0.0) -> Tensor:
    """A tie goes to the later class."""
    if width == 1:
        return outputs >= threshold
    return (outputs.equals(outputs.reduce("Max", 1)) * np.arange(width)).reduce("Max", 1)


def decided(model: Model, outputs: Tensor, margin: float) -> Tensor:
    """The number of the class, or of `review` between the limits to_float32 by the margin."""
    targets, decision, score = model.targets, model.decision, outputs.reduce("Max", 1)
    if not targets.classes:
        return (score < 0) * 0 + 1
    verdict = predicted_class(outputs, targets.width, decision.fail_from) + 1
    if targets.width == 1:
        is_near = (score >= decision.pass_below - margin) * (score < decision.fail_from + margin)
    # The lead of one class over another holds the errors of two scores.
    elif band := decision.review_band + 2 * margin:
        is_near = score - outputs.highest(2).reduce("Min", 1) <= band
    else:
        return verdict
    return is_near.choose(len(targets.classes) + 1, verdict)


def probability_of(model: Model, score: Tensor) -> Tensor:
    if model.probability is None:
        return score * 0 + NONE
    at_zero = model.probability.log_odds(np.zeros(1))
    return (score * model.probability.slope + at_zero).op("Sigmoid")


def worse_region(first: Finding, second: Finding) -> Finding:
    return first.replaced(second.score > first.score, second)


def graver_view(first: Finding, second: Finding) -> Finding:
    own, other = (
        (each.verdict.equals(np.arange(len(_SEVERITY))) * _SEVERITY).reduce("Sum", 1)
        for each in (first, second)
    )
    return first.replaced(other + (second.score > first.score) * 0.5 > own, second)


def if_exact(flag: Tensor) -> Tensor:
    """The flag, or 0 in a runtime that multiplies matrices in fewer bits than float32 has.

    The product depends on the flag, so no runtime can work it out beforehand, in more bits.
    """
    row, *matrix = np.sin(np.arange(_TEST_SIDE * (_TEST_SIDE + 1)) ** 2).reshape(-1, _TEST_SIDE)
    errors = (flag * row) @ matrix + -row @ matrix
    return errors.op("Abs").reduce("Max", 1) < _TEST_TOLERANCE
