"""A saved model's figures on labelled data."""

from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np

from qcsvm.core.errors import listed
from qcsvm.core.progress import log
from qcsvm.data.dataset import Dataset, PhotoDataset
from qcsvm.data.duplicates.grouping import find_parts
from qcsvm.data.parts import Grouping
from qcsvm.evaluation.audit.data_checks import audit_data
from qcsvm.evaluation.audit.findings import Finding, distrust_of
from qcsvm.evaluation.metrics.assessment import Assessment
from qcsvm.evaluation.metrics.figures import InspectionFigures
from qcsvm.evaluation.metrics.readiness import Readiness, readiness_of
from qcsvm.evaluation.metrics.wording import bound, percent
from qcsvm.evaluation.scoring import score_examples
from qcsvm.model.file import ModelFile


@dataclass(frozen=True)
class Limits:
    escape: float | None = None
    false_reject: float | None = None
    review: float | None = None
    on_bound: bool = False


@dataclass(frozen=True)
class Evaluation:
    dataset: Dataset
    grouping: Grouping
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
    grouping, copies = find_parts(dataset, model.naming, model.has_maps, jobs)
    scored = score_examples(model, dataset, np.arange(len(dataset)), jobs)
    assessment = Assessment.of(model, dataset, grouping, scored)
    trained = model.targets.class_numbers(list(stored.about.data.get("training_labels", ())))
    findings, seen, unreadable = audit_data(dataset, grouping, copies, trained), [], []
    if isinstance(dataset, PhotoDataset):
        unreadable = dataset.store.unreadable
        is_seen = np.isin(dataset.photos.digests, model.training_digests)
        seen = [dataset.names[row] for row in np.flatnonzero(is_seen).tolist()]
    if seen:
        message = f"{len(seen):,} of the {len(dataset):,} photos are training photos"
        log.warning("%s (%s), so these figures are too good.", message, listed(seen, 3))
        findings.append(Finding("leak", f"{message}.", [[name] for name in seen], "distrust"))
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
        grouping,
        assessment,
        findings,
        readiness,
        len(seen),
        unreadable,
        stored.sha256,
        now,
    )


def broken_limits(figures: InspectionFigures, limits: Limits) -> list[str]:
    """All rates count parts."""
    broken = []
    for words, limit, rate, upper in (
        ("escape rate", limits.escape, figures.part_escape_rate, figures.escape_rate_upper),
        (
            "false reject rate",
            limits.false_reject,
            figures.part_false_reject_rate,
            figures.false_reject_rate_upper,
        ),
    ):
        if limit is None:
            continue
        if rate is None:
            broken.append(f"The data has no parts by which to check the {words}.")
        elif (upper if limits.on_bound else rate) > limit:
            found = f"'s bound is {bound(upper)}" if limits.on_bound else f" is {percent(rate)}"
            broken.append(f"The {words}{found}, above the limit of {percent(limit)}.")
    for name, reviewed, count in (
        ("good", figures.reviewed_good_parts, figures.good_parts),
        ("defective", figures.reviewed_defective_parts, figures.defective_parts),
    ):
        if limits.review is not None and count and reviewed / count > limits.review:
            broken.append(
                f"The review rate is {percent(reviewed / count)} for {name} parts, above the limit "
                f"of {percent(limits.review)}."
            )
    return broken
