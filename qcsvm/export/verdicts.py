"""The part of an exported graph that turns scores and objections into a verdict code.

A verdict code is a position in the list that `verdict_names` gives. A flag is 1 for yes and 0 for
no. Unless a comment says otherwise, each tensor here has the shape (photos, 1).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

import numpy as np

from qcsvm.core.verdicts import BY_SEVERITY, Objection, Reason, Verdict, regions_needed
from qcsvm.export.graph import Tensor
from qcsvm.model.decision import overrule
from qcsvm.model.model import Model

# The outputs `kind` and `probability` hold this value where a photo has none.
ABSENT = -1

# The graph tests its runtime by multiplying a vector with a square matrix of this side.
_PRECISION_TEST_SIDE = 64
# The largest error of that product is a hundred times less than this in float32, and ten times
# more in 16-bit and 8-bit arithmetic.
_PRECISION_TEST_TOLERANCE = 3e-5


@dataclass(frozen=True)
class ObjectionFlags:
    """Flags that say whether a guard objects to a photo if its score passes, and if it fails."""

    if_passing: Tensor
    if_failing: Tensor
    # If this is set, `if_failing` counts only when more than half of the regions have it.
    takes_most_regions: bool = False


@dataclass(frozen=True)
class BranchTensors:
    """What the graph has computed for one region of a photo, before any verdict is given."""

    outputs: Tensor  # (photos, outputs)
    objection: ObjectionFlags | None = None
    # Each of these flags says that rounding may have changed a choice, such as a nearest neighbour.
    close_calls: tuple[Tensor, ...] = ()
    # This is the position of the kind of defect in the export's list of kinds.
    kind: Tensor | None = None


@dataclass(frozen=True)
class Outcome:
    """The score, verdict code, kind of defect and probability of a region, a view or a part."""

    score: Tensor
    verdict: Tensor
    kind: Tensor
    probability: Tensor

    def replaced_where(self, flag: Tensor, other: "Outcome") -> "Outcome":
        """Take the other outcome where the flag is 1, but always keep the higher score."""
        return Outcome(
            score=self.score.at_least(other.score),
            verdict=flag.choose(other.verdict, self.verdict),
            kind=flag.choose(other.kind, self.kind),
            probability=flag.choose(other.probability, self.probability),
        )


def verdict_names(model: Model) -> list[str | None]:
    """Return the meaning of each verdict code. Code 0 has none, so an empty buffer cannot pass."""
    return [None, *(model.targets.classes or [""]), Verdict.REVIEW, Verdict.ERROR]


def any_of(flags: Sequence[Tensor]) -> Tensor:
    """Return a flag that is 1 wherever at least one of the given flags is."""
    return reduce(Tensor.at_least, flags)


def is_finite(values: Tensor) -> Tensor:
    """Flag each row of a matrix that holds neither an infinity nor a NaN."""
    return values.op("Abs").reduce("Sum", 1) < np.finfo(values.graph.real).max


def predicted_class(outputs: Tensor, width: int, threshold: float = 0.0) -> Tensor:
    """Return the number of the winning class in each row of `width` outputs.

    A single output is compared with the threshold. A tie goes to the later class.
    """
    if width == 1:
        return outputs >= threshold
    return (outputs.equals(outputs.reduce("Max", 1)) * np.arange(width)).reduce("Max", 1)


def verdict_by_score(model: Model, outputs: Tensor, margin: float) -> Tensor:
    """Return the verdict code that the score alone gives, with review `margin` around a limit."""
    targets, decision = model.targets, model.decision
    score = outputs.reduce("Max", 1)
    if not targets.classes:
        return score.filled_with(1)
    verdict = predicted_class(outputs, targets.width, decision.fail_from) + 1
    if targets.width == 1:
        is_near = (score >= decision.pass_below - margin) * (score < decision.fail_from + margin)
    # The lead of one class over another holds the errors of two scores.
    elif band := decision.review_band + 2 * margin:
        is_near = score - outputs.highest(2).reduce("Min", 1) <= band
    else:
        return verdict
    return is_near.choose(_code_of(model, Verdict.REVIEW), verdict)


def is_good(model: Model, verdict: Tensor) -> Tensor:
    """Flag each verdict code that means `good`."""
    return verdict.look_up([name == Verdict.GOOD for name in verdict_names(model)])


def outcome_of_view(
    model: Model, branches: Sequence[BranchTensors], margin: float, table_rows: Tensor | None = None
) -> Outcome:
    """Merge the regions of one photo into its outcome, as `Model.combine` does outside a graph.

    A score within `margin` of a limit gets review. A model of tables also gives its input.
    """
    worst = reduce(_worse_region, [_outcome_of_region(model, x, margin) for x in branches])
    verdict, is_overruled = _overruled(model, worst.verdict, _merged_objection(branches))
    # Some runtimes' Max and Min drop a NaN, so a table's row is tested as well as the outputs.
    tested = [branch.outputs for branch in branches] + ([table_rows] if table_rows else [])
    is_valid = _if_runtime_is_exact(reduce(Tensor.at_most, map(is_finite, tested)))
    is_usable = is_valid * (1 - is_overruled)
    has_kind = is_usable * (1 - is_good(model, verdict))
    return replace(
        worst,
        verdict=is_valid.choose(verdict, _code_of(model, Verdict.ERROR)),
        kind=has_kind.choose(worst.kind, ABSENT),
        probability=is_usable.choose(worst.probability, ABSENT),
    )


def outcome_of_part(model: Model, views: Sequence[Outcome]) -> Outcome:
    """Return the outcome of the view with the most severe verdict, and then the highest score."""
    names = verdict_names(model)
    severities = [BY_SEVERITY.index(name) if name in BY_SEVERITY else 0 for name in names]
    worst = views[0]
    for view in views[1:]:
        # Half a step of severity breaks a tie, and cannot outweigh a whole step.
        severity = view.verdict.look_up(severities) + (view.score > worst.score) * 0.5
        worst = worst.replaced_where(severity > worst.verdict.look_up(severities), view)
    return worst


def _code_of(model: Model, verdict: str) -> int:
    # Only the last two codes are searched, because a class may have the same name.
    return verdict_names(model).index(verdict, -2)


def _outcome_of_region(model: Model, branch: BranchTensors, margin: float) -> Outcome:
    score = branch.outputs.reduce("Max", 1)
    absent = probability = score.filled_with(ABSENT)
    if sigmoid := model.probability:
        probability = (score * sigmoid.slope + sigmoid.log_odds(np.zeros(1))).op("Sigmoid")
    verdict = verdict_by_score(model, branch.outputs, margin)
    return Outcome(score, verdict, branch.kind or absent, probability)


def _worse_region(first: Outcome, second: Outcome) -> Outcome:
    return first.replaced_where(second.score > first.score, second)


def _merged_objection(branches: Sequence[BranchTensors]) -> ObjectionFlags:
    """Merge the objections to a photo's regions into one. A close call objects at any score."""
    never = branches[0].outputs.reduce("Max", 1).filled_with(0)
    is_close = any_of([never, *(flag for branch in branches for flag in branch.close_calls)])
    regions = [branch.objection for branch in branches if branch.objection]
    needed = regions_needed(len(regions), all(region.takes_most_regions for region in regions))
    failing_count = sum((region.if_failing for region in regions), never)
    return ObjectionFlags(
        if_passing=any_of([is_close, *(region.if_passing for region in regions)]),
        if_failing=any_of([is_close, failing_count >= needed]),
    )


def _overruled(model: Model, by_score: Tensor, objection: ObjectionFlags) -> tuple[Tensor, Tensor]:
    """Return the final verdict code, and a flag that says whether the objection gave it.

    The graph does not repeat the rule. It looks both up in tables that the model's own rule fills,
    with an entry for each verdict by score and each pair of flags.
    """
    codes, is_overruled = [], []
    cases = product(enumerate(verdict_names(model)), (False, True), (False, True))
    for (code, name), if_passing, if_failing in cases:
        ruling = overrule(name or "", Reason(), Objection.of_flags(if_passing, if_failing))
        codes.append(_code_of(model, ruling.verdict) if ruling.is_overruled else code)
        is_overruled.append(ruling.is_overruled)
    case = by_score * 4 + objection.if_passing * 2 + objection.if_failing
    return case.look_up(codes), case.look_up(is_overruled)


def _if_runtime_is_exact(flag: Tensor) -> Tensor:
    """Return the flag, or 0 in a runtime that multiplies matrices in fewer bits than float32 has.

    The test's product depends on the flag, so no runtime can work it out beforehand in more bits.
    """
    side = _PRECISION_TEST_SIDE
    row, *matrix = np.sin(np.arange(side * (side + 1)) ** 2).reshape(-1, side)
    errors = (flag * row) @ matrix + -row @ matrix
    return errors.op("Abs").reduce("Max", 1) < _PRECISION_TEST_TOLERANCE
