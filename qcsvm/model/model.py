"""All that prediction needs: branches, and the rule that makes one verdict of their results."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import Field

from qcsvm.core.arrays import Indices, Mask, Matrix, Vector
from qcsvm.core.records import Stored, StoredIntegers
from qcsvm.core.rows import Rows
from qcsvm.data.images import Decoding
from qcsvm.data.labels import GOOD, Targets
from qcsvm.data.naming import Naming
from qcsvm.data.tables import Columns
from qcsvm.model.branch import Branch, BranchResult
from qcsvm.model.decision import ERROR, REVIEW, Decision
from qcsvm.model.defect_map import DefectMap, merged
from qcsvm.model.guard.guard import GuardResult
from qcsvm.model.guard.objection import Objection, first_of
from qcsvm.model.probability import Sigmoid


@dataclass(frozen=True)
class Judgement:
    """What the branches of one view make of some examples."""

    outputs: Matrix
    verdicts: list[tuple[str, str]]  # each with its reason
    # Sent to review by the guard, or without a score: such a verdict is no evidence of skill.
    is_unusable: Mask
    maps: Sequence[DefectMap | None]
    kinds: Sequence[str]  # empty where the part passes, is unusable, or no kind is known
    worst: Indices  # the position, among the view's branches, of the one that gave the score
    objections: Sequence[Objection]
    guard_results: Sequence[GuardResult | None] = ()  # of each of the view's branches


class Model(Stored):
    kind = "branched_model"
    branches: Annotated[tuple[Branch, ...], Field(min_length=1)]
    targets: Targets
    decision: Decision
    review_unlike: bool
    probability: Sigmoid | None = None
    naming: Naming = Field(default_factory=Naming)
    # The digests of the training photos, by which evaluation knows them again.
    training_digests: StoredIntegers

    @cached_property
    def views(self) -> tuple[str, ...]:
        """Empty where a part is one photo."""
        return tuple(dict.fromkeys(branch.view for branch in self.branches if branch.view))

    @property
    def has_maps(self) -> bool:
        return any(branch.predictor.has_maps for branch in self.branches)

    def branches_of(self, view: str) -> list[Branch]:
        return [branch for branch in self.branches if branch.view == view]

    def reader_of(self, view: str = "") -> Decoding | Columns:
        return (self.branches_of(view) or self.branches)[0].reader

    def judge(self, rows: Rows, view: str = "") -> Judgement:
        branches = self.branches_of(view)
        named_from = self.decision.threshold - self.decision.review_band
        results = [branch.judge(rows, named_from) for branch in branches]
        guard_results = [branch.guard_result(rows) for branch in branches]
        objections = [
            self._objections_of(branch, guarded, result)
            for branch, guarded, result in zip(branches, guard_results, results, strict=True)
        ]
        return self.combine(view, results, objections, guard_results)

    def _objections_of(
        self, branch: Branch, guarded: GuardResult | None, result: BranchResult
    ) -> list[Objection]:
        if branch.guard is None or guarded is None:
            return []
        if len(self.branches_of(branch.view)) == 1 or not branch.guard.goes_by_own_region:
            return guarded.objections
        pairs = zip(guarded.objections, self.decision.passes(result.outputs[:, 0]), strict=True)
        return [Objection(each.if_passing, each.reason(passes)) for each, passes in pairs]

    def probabilities(self, scores: Vector, is_unusable: Mask) -> list[float | None]:
        """None where there is none; the score of an unusable photo says nothing of its part."""
        if self.probability is None:
            return [None] * len(scores)
        pairs = zip(self.probability.probabilities(scores).tolist(), is_unusable, strict=True)
        return [None if unusable else probability for probability, unusable in pairs]

    def combine(
        self,
        view: str,
        results: Sequence[BranchResult],
        objections: Sequence[Sequence[Objection]],
        guard_results: Sequence[GuardResult | None] = (),
    ) -> Judgement:
        """The worst region gives the score, and any region's guard may ask for a review."""
        branches = self.branches_of(view)
        every = np.stack([result.outputs for result in results])
        # numpy takes a score that is not a number for the largest, so it becomes an error.
        worst = every.max(axis=2).argmax(axis=0)
        outputs = every[worst, np.arange(len(worst))]
        verdicts = self.decision.verdicts(self.targets, outputs)
        is_unusable = np.array([verdict == ERROR for verdict, _ in verdicts])
        for row, (verdict, reason) in enumerate(verdicts if branches[0].name else ()):
            if verdict != GOOD:
                verdicts[row] = verdict, _located(branches[worst[row]], reason)
        guarded = [
            (branch.name, own)
            for branch, own in zip(branches, objections, strict=True)
            if own and self.review_unlike
        ]
        objected = [
            first_of(own[row].within(name) for name, own in guarded) for row in range(len(outputs))
        ]
        for row, objection in enumerate(objected):
            if (why := objection.reason(verdicts[row][0] == GOOD)) and not is_unusable[row]:
                verdicts[row], is_unusable[row] = (REVIEW, why.text), True
        all_maps = [result.maps for result in results if result.maps]
        maps: list[DefectMap | None] = [merged(each) for each in zip(*all_maps, strict=True)]
        maps = maps or [None] * len(outputs)
        kinds = [""] * len(outputs)
        for row, (verdict, _) in enumerate(verdicts if any(x.kinds for x in results) else ()):
            if verdict != GOOD and not is_unusable[row] and (own := results[worst[row]].kinds):
                kinds[row] = own[row]
        return Judgement(
            outputs, verdicts, is_unusable, maps, kinds, worst, objected, guard_results
        )


def _located(branch: Branch, reason: str) -> str:
    return ": ".join(filter(None, [branch.name, reason]))
