"""One verdict for a part, from those of its photos."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from qcsvm.core.errors import ConfigError, listed
from qcsvm.core.verdicts import ReasonCode, Verdict
from qcsvm.model.branch import branch_name
from qcsvm.model.file import ModelFile
from qcsvm.model.results import Inspection

_BY_SEVERITY = Verdict.GOOD, Verdict.REVIEW, Verdict.ERROR, Verdict.DEFECTIVE


def require_parts(stored: ModelFile) -> None:
    if (task := stored.model.targets.task) != "inspection":
        raise ConfigError(f"A verdict for a part needs inspection, but the model's task is {task}.")


def most_severe(inspections: Sequence[Inspection]) -> Inspection:
    return max(inspections, key=lambda each: (_BY_SEVERITY.index(each.verdict), each.score or 0))


def _with_view_named(shot: Inspection, view: str) -> Inspection:
    """The model names it in its own reasons, but a photo that cannot be read never got there."""
    name = branch_name(view, "")
    is_named = not shot.reason or shot.reason.startswith(name)
    return shot if is_named else replace(shot, reason=f"{name}: {shot.reason}")


def part_inspection(stored: ModelFile, by_view: Mapping[str, Sequence[Inspection]]) -> Inspection:
    """A part is `good` only if it has every view, and every shot of each is."""
    require_parts(stored)
    views = stored.model.views
    shots = [
        _with_view_named(shot, view) if len(views) > 1 and view in views else shot
        for view, inspections in by_view.items()
        for shot in inspections
    ]
    if not shots:
        return Inspection(None, Verdict.ERROR, "the part has no photo", ReasonCode.MISSING_VIEW)
    scores = [shot.score for shot in shots if shot.score is not None]
    worst = replace(most_severe(shots), score=max(scores, default=None))
    present = {view.casefold() for view, inspections in by_view.items() if inspections}
    if len(views) > 1 and (missing := [view for view in views if view.casefold() not in present]):
        reason = "; ".join(filter(None, [worst.reason, f"no photo of the view {listed(missing)}"]))
        verdict = Verdict.REVIEW if worst.verdict == Verdict.GOOD else worst.verdict
        code = worst.reason_code or ReasonCode.MISSING_VIEW
        return replace(worst, verdict=verdict, reason=reason, reason_code=code)
    return worst
