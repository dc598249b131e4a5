"""All that prediction needs: branches, and the rule that makes one verdict of their results."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import Field

from qcsvm.core.arrays import Matrix
from qcsvm.core.defect_map import merged
from qcsvm.core.labels import Targets
from qcsvm.core.records import Positive, Stored, StoredIntegers
from qcsvm.core.rows import Rows
from qcsvm.core.steps import SharedSteps
from qcsvm.core.threads import cores_for_this_task, thread_pool
from qcsvm.core.verdicts import Objection, Reason, ReasonCode, Verdict, first_of
from qcsvm.data.catalogue import Naming
from qcsvm.data.images import Decoding
from qcsvm.data.signatures import StoredSignatures
from qcsvm.data.tables import Columns
from qcsvm.model.branch import Branch, BranchResult, branch_name
from qcsvm.model.decision import Decision, Sigmoid
from qcsvm.model.inspection import Detail, Inspection, RegionResult
from qcsvm.vision.guard.guard import GuardResult
from qcsvm.vision.regions import leading_crops


class Model(Stored):
    kind = "branched_model"
    name: str = ""  # of the product
    branches: Annotated[tuple[Branch, ...], Field(min_length=1)]
    targets: Targets
    decision: Decision
    review_unlike: bool
    probability: Sigmoid | None = None
    naming: Naming = Field(default_factory=Naming)
    pixels_per_mm: Positive | None = None
    # The digests of the training photos, by which evaluation knows them again.
    training_digests: StoredIntegers
    # And their signatures, by which it knows their copies.
    training_signatures: tuple[StoredSignatures, ...] = ()

    @cached_property
    def views(self) -> tuple[str, ...]:
        """Empty where a part is one photo."""
        return tuple(dict.fromkeys(branch.view for branch in self.branches if branch.view))

    @property
    def has_maps(self) -> bool:
        return any(branch.predictor.has_maps for branch in self.branches)

    @property
    def is_guarded(self) -> bool:
        """Whether anything but its score can stop a part."""
        return any(x.locator or (x.guard and self.review_unlike) for x in self.branches)

    def branches_of(self, view: str) -> list[Branch]:
        return [branch for branch in self.branches if branch.view == view]

    def reader_of(self, view: str = "") -> Decoding | Columns:
        return (self.branches_of(view) or self.branches)[0].reader

    def judge(self, rows: Rows, view: str = "") -> list[Detail]:
        """The result for each row. Every door to a verdict leads here."""
        branches, steps = self.branches_of(view), SharedSteps(rows)
        results, guard_results = self._results_of(branches, steps)
        objections = [
            self._objections_of(branch, guarded, result)
            for branch, guarded, result in zip(branches, guard_results, results, strict=True)
        ]
        details = self.combine(view, results, objections)
        guarded = [(x.name, each) for x, each in zip(branches, guard_results, strict=True) if each]
        for row, detail in enumerate(details if guarded else ()):
            if detail.inspection.score is not None:
                passes = bool(self.decision.passes(detail.outputs).all())
                measured = tuple((name, *each.measured(row, passes)) for name, each in guarded)
                details[row] = replace(detail, guard_results=measured)
        return details

    def _results_of(
        self, branches: Sequence[Branch], steps: SharedSteps
    ) -> tuple[list[BranchResult], list[GuardResult | None]]:
        def judged() -> list[BranchResult]:
            return [branch.judge(steps, self.decision.pass_below) for branch in branches]

        def guarded() -> list[GuardResult | None]:
            return [branch.guard_result(steps) for branch in branches]

        if not self.has_maps or cores_for_this_task() == 1:
            return judged(), guarded()
        # Both need the located part. The guards then use the core that resizing leaves idle.
        for branch in branches:
            steps.after(leading_crops(branch.transforms))
        with thread_pool(1) as pool:
            guards = pool.submit(guarded)
            return judged(), guards.result()

    def _objections_of(
        self, branch: Branch, guarded: GuardResult | None, result: BranchResult
    ) -> list[Objection]:
        if branch.guard is None or guarded is None:
            return []
        if len(self.branches_of(branch.view)) == 1 or not branch.guard.goes_by_own_region:
            return guarded.objections
        pairs = zip(guarded.objections, self.decision.passes(result.outputs[:, 0]), strict=True)
        return [Objection(each.if_passing, each.reason(passes)) for each, passes in pairs]

    def combine(
        self, view: str, results: Sequence[BranchResult], objections: Sequence[Sequence[Objection]]
    ) -> list[Detail]:
        """The worst region gives the score. The pose, or any region's guard, may stop a part."""
        branches = self.branches_of(view)
        every = np.stack([result.outputs for result in results])
        # numpy takes a score that is not a number for the largest, so it becomes an error.
        worst = every.max(axis=2).argmax(axis=0)
        outputs = every[worst, np.arange(len(worst))]
        guarded = [x for x in zip(branches, objections, strict=True) if x[1] and self.review_unlike]
        details = []
        for row, (verdict, reason) in enumerate(self.decision.verdicts(self.targets, outputs)):
            place, score = int(worst[row]), float(outputs[row].max())
            pose, finding = results[0].findings[row] if results[0].findings else (None, Reason())
            objection = first_of(own[row].within(branch.name) for branch, own in guarded)
            objection = _with_finding(objection, finding, branches[0])
            regions = self._regions(branches, every[:, row]) if verdict != Verdict.ERROR else {}
            if verdict != Verdict.GOOD:
                reason = _in_full(reason, verdict, branches[place], regions, finding)
            if verdict == Verdict.ERROR:
                inspection = Inspection(None, verdict, reason.text, reason.code)
            else:
                if why := objection.reason(verdict == Verdict.GOOD):
                    verdict, reason = Verdict.REVIEW, why
                # The score of an unusable photo says nothing of its part.
                is_usable, kinds = not reason.code.is_unusable, results[place].kinds
                if not is_usable:
                    regions = {name: replace(x, verdict=verdict) for name, x in regions.items()}
                maps = [result.maps[row] for result in results if result.maps]
                probability, share = self._probability(score) if is_usable else (None, None)
                inspection = Inspection(
                    score,
                    verdict,
                    reason.text,
                    reason.code,
                    kind=(kinds[row] or None) if kinds and reason and is_usable else None,
                    probability=probability,
                    defect_share=share,
                    pose=None if finding.code == ReasonCode.NO_PART else pose,
                    regions=regions,
                    map=merged(maps) if maps else None,
                )
            details.append(
                Detail(inspection, outputs=outputs[row], branch=place, objection=objection)
            )
        return details

    def _regions(self, branches: Sequence[Branch], outputs: Matrix) -> dict[str, RegionResult]:
        """For one photo, from a row of outputs for each branch."""
        if not branches[0].region:
            return {}
        verdicts = self.decision.verdicts(self.targets, outputs)
        return {
            branch.region: RegionResult(float(own.max()), verdict)
            for branch, own, (verdict, _) in zip(branches, outputs, verdicts, strict=True)
        }

    def _probability(self, score: float) -> tuple[float | None, float | None]:
        """With the share of defects on the line that it assumes."""
        if (sigmoid := self.probability) is None:
            return None, None
        share = sigmoid.line_share or sigmoid.defect_share
        return float(sigmoid.probabilities(np.array([score]))[0]), share


def _with_finding(objection: Objection, finding: Reason, branch: Branch) -> Objection:
    """What locating found comes before the guard, which has seen a poor cut-out."""
    if not finding or branch.locator is None:
        return objection
    # A scene always shows something. Where that is not the part, its score still counts.
    voids_score = finding.code.is_unusable and not branch.locator.template.is_scene
    own = Objection(finding, finding if voids_score else Reason())
    own = own.within(branch_name(branch.view, ""))
    return Objection(own.if_passing, own.if_failing or objection.if_failing)


def _in_full(
    reason: Reason,
    verdict: str,
    worst: Branch,
    regions: Mapping[str, RegionResult],
    finding: Reason,
) -> Reason:
    """The score's reason, with every region that did not pass, and with what locating found."""
    ranked = sorted(regions, key=lambda name: -regions[name].score)
    others = [name for name in ranked if name != worst.region]
    alike = [branch_name("", name) for name in others if regions[name].verdict == verdict]
    milder = [
        branch_name("", x) for x in others if regions[x].verdict not in (verdict, Verdict.GOOD)
    ]
    where = ", ".join(filter(None, [worst.name, *alike]))
    clauses = [": ".join(filter(None, [where, reason.text]))]
    clauses += [f"for review: {', '.join(milder)}"] if milder else []
    if finding and verdict == Verdict.REVIEW:
        return Reason(finding.code, "; ".join([finding.text, *clauses]))
    return Reason(reason.code, "; ".join(filter(None, [*clauses, finding.text])))
