"""What became of each kind of defect when it was left out of training."""

from dataclasses import dataclass

from qcsvm.evaluation.metrics.figures import roc_auc
from qcsvm.training.results.run import RunResult


@dataclass(frozen=True)
class UnseenKind:
    """Photos count as caught from `pass_below` upwards, without the guard's help."""

    kind: str
    branch: str
    photos: int
    caught_if_seen: int
    caught_if_unseen: int
    auc_if_seen: float | None
    auc_if_unseen: float | None


def unseen_kinds_of(result: RunResult) -> list[UnseenKind]:
    threshold, found = result.model.decision.pass_below, []
    for search, branch in zip(result.searches, result.model.branches, strict=True):
        for each in search.unseen_kinds:
            seen, unseen = (
                int((branch.rescaled(scores[each.is_defective]) >= threshold).sum())
                for scores in (each.seen, each.unseen)
            )
            aucs = roc_auc(each.seen, each.is_defective), roc_auc(each.unseen, each.is_defective)
            photos = int(each.is_defective.sum())
            found.append(UnseenKind(each.kind, search.name, photos, seen, unseen, *aucs))
    return found
