"""A saved model's figures on labelled data."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np

from qcsvm.core.text import bound, counted, percent
from qcsvm.data.dataset import Dataset, PhotoDataset
from qcsvm.data.duplicates.grouping import FoundParts
from qcsvm.model.file import ModelFile
from qcsvm.results.assessment import Assessment
from qcsvm.results.audit.data_checks import HARMLESS_SHARE_OF_COPIES, audit_data
from qcsvm.results.audit.findings import Finding, distrust_of
from qcsvm.results.bounds import parts_needed, upper_bound
from qcsvm.results.labelled_data import KNOWS_NO_COPIES, knows_no_copies, parts_for, trained_classes
from qcsvm.results.rates import InspectionFigures
from qcsvm.results.readiness import Readiness, readiness_of
from qcsvm.results.scores import score_examples

# With the lamp out nothing escapes either, and that must not pass a gate.
_USUAL_REVIEW_LIMIT = 0.5


@dataclass(frozen=True)
class Limits:
    """Shares of parts. With any of them, an evaluation is a gate."""

    escape: float | None = None
    false_reject: float | None = None
    review: float | None = None
    on_bound: bool = True

    @property
    def is_gate(self) -> bool:
        return any(limit is not None for limit in (self.escape, self.false_reject, self.review))


@dataclass(frozen=True)
class Evaluation:
    dataset: Dataset
    assessment: Assessment
    findings: list[Finding]
    readiness: Readiness | None
    training_photos: int
    unreadable: list[str]
    model_sha256: str
    time: str

    def as_json(self) -> dict[str, Any]:
        return self.assessment.as_json() | {
            "training_photos": self.training_photos,
            "unreadable": self.unreadable,
            "readiness": self.readiness and asdict(self.readiness),
            "audit": [asdict(finding) for finding in self.findings],
            "model_sha256": self.model_sha256,
            "data_fingerprint": self.dataset.fingerprint,
            "time": self.time,
        }


def evaluate(stored: ModelFile, dataset: Dataset, limits: Limits, jobs: int) -> Evaluation:
    model = stored.model
    found = parts_for(model, dataset, jobs)
    table = score_examples(model, dataset, found.grouping, np.arange(len(dataset)), jobs)
    assessment = Assessment.of(table, dataset)
    findings = [
        *(
            Finding("own_run", f"The model's own run: {x}", [], "distrust")
            for x in stored.about.distrust
        ),
        *audit_data(dataset, found, trained_classes(stored)),
        *_leaks(dataset, found),
    ]
    if knows_no_copies(model):
        findings.append(Finding("format", f"This model {KNOWS_NO_COPIES}"))
    # A limit of 0 checks master parts, and no number of parts could show it.
    readiness = readiness_of(
        assessment.figures,
        True,
        (0 < (limits.escape or 0) < 1 and limits.escape) or model.decision.max_escape_rate,
        (0 < (limits.false_reject or 0) < 1 and limits.false_reject)
        or model.decision.max_false_reject_rate,
        distrust_of(findings),
    )
    now = datetime.now(UTC).isoformat(timespec="seconds")
    return Evaluation(
        dataset,
        assessment,
        findings,
        readiness,
        int(found.near_training.sum()),
        dataset.store.unreadable if isinstance(dataset, PhotoDataset) else [],
        stored.sha256,
        now,
    )


def _leaks(dataset: Dataset, found: FoundParts) -> Iterator[Finding]:
    is_warped = found.like_training & ~found.near_training
    for is_seen, what, harmless in (
        (found.near_training, "training photos, or copies of them", 0.0),
        # A few parts may share a texture by nature, as solar cells from one ingot do.
        (is_warped, "repeat shots or warped copies of training photos", HARMLESS_SHARE_OF_COPIES),
    ):
        if seen := [dataset.names[row] for row in np.flatnonzero(is_seen).tolist()]:
            yield Finding(
                "leak",
                f"{len(seen):,} of the {len(dataset):,} photos are {what}, so these figures are "
                "too good.",
                [[name] for name in seen],
                "distrust" if is_seen.mean() > harmless else "warning",
            )


def broken_limits(result: Evaluation, limits: Limits) -> list[str]:
    """Why the evaluation fails its gate; nothing if it passes, or if there is no gate."""
    figures = result.assessment.figures
    if not (limits.is_gate and isinstance(figures, InspectionFigures)):
        return []
    good, defective = figures.good_parts, figures.defective_parts
    broken = ["The figures are not to be trusted."] if distrust_of(result.findings) else []
    for words, limit, misses, count in (
        ("escape rate", limits.escape, figures.escaped_parts, figures.tested_defective_parts),
        ("false reject rate", limits.false_reject, figures.rejected_parts, good),
    ):
        if limit is not None and not count:
            broken.append(f"The data has no parts by which to check the {words}.")
        elif limit is not None:
            broken += _above(words, misses, count, limit, limits.on_bound)
    review = _USUAL_REVIEW_LIMIT if limits.review is None else limits.review
    on_bound = limits.on_bound and limits.review is not None
    # A defect that its score sends to review is stopped. Only master parts must do better.
    unjudged = figures.unusable_defective_parts if review else figures.reviewed_defective_parts
    return [
        *broken,
        *_above("good parts' review rate", figures.reviewed_good_parts, good, review, on_bound),
        *_above("defective parts' review rate", unjudged, defective, review, on_bound=False),
    ]


def _above(words: str, misses: int, count: int, limit: float, on_bound: bool) -> Iterator[str]:
    """A limit of 0 checks master parts and is exact, since no number of parts could show it."""
    if count and misses / count > limit:
        yield f"The {words} is {percent(misses / count)}, above the limit of {percent(limit)}."
    elif count and on_bound and 0 < limit < (upper := upper_bound(misses, count)):
        more = counted(parts_needed(misses, limit) - count, "more part")
        yield (
            f"The 95% bound of the {words} is {bound(upper)}, above the limit of {percent(limit)}. "
            f"It takes {more} without a mistake."
        )
