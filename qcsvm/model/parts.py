"""One verdict for a part, from those of its photos."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from qcsvm.core.errors import ConfigError, listed
from qcsvm.core.verdicts import ReasonCode, Verdict
from qcsvm.model.branch import branch_name
from qcsvm.model.file import ModelFile
from qcsvm.model.results import Inspection, RegionResult

_BY_SEVERITY = Verdict.GOOD, Verdict.REVIEW, Verdict.ERROR, Verdict.DEFECTIVE


def require_parts(stored: ModelFile) -> None:
    if (task := stored.model.targets.task) != "inspection":
        raise ConfigError(f"A verdict for a part needs inspection, but the model's task is {task}.")


def _severity(result: Inspection | RegionResult) -> tuple[int, float]:
    return _BY_SEVERITY.index(result.verdict), result.score or 0


def most_severe(inspections: Sequence[Inspection]) -> Inspection:
    return max(inspections, key=_severity)


def _with_view_named(shot: Inspection, view: str) -> Inspection:
    """The model names it in its own reasons, but a photo that cannot be read never got there."""
    name = branch_name(view, "")
    is_named = not shot.reason or shot.reason.startswith(name)
    return shot if is_named else replace(shot, reason=f"{name}: {shot.reason}")


def _regions(
    by_view: Mapping[str, Sequence[Inspection]], has_views: bool
) -> dict[str, RegionResult]:
    """Each region's worst result among the shots; with several views, as `view/region`."""
    results = [
        (f"{view}/{name}" if has_views else name, result)
        for view, shots in by_view.items()
        for shot in shots
        for name, result in shot.regions.items()
    ]
    return dict(results) | dict(sorted(results, key=lambda pair: _severity(pair[1])))


def part_inspection(stored: ModelFile, by_view: Mapping[str, Sequence[Inspection]]) -> Inspection:
    """A part is `good` only if it has every view, and every shot of each is."""
    require_parts(stored)
    views = stored.model.views
    named = {
        view: [_with_view_named(x, view) if len(views) > 1 and view in views else x for x in own]
        for view, own in by_view.items()
    }
    shots = [shot for own in named.values() for shot in own]
    if not shots:
        return Inspection(None, Verdict.ERROR, "the part has no photo", ReasonCode.MISSING_VIEW)
    scores = [shot.score for shot in shots if shot.score is not None]
    worst = replace(
        most_severe(shots),
        score=max(scores, default=None),
        regions=_regions(by_view, len(views) > 1),
    )
    # Each view that is as bad as the worst is named, by its own worst shot.
    alike = (most_severe(own) for own in named.values() if own)
    reasons = [worst.reason, *(x.reason for x in alike if x.verdict == worst.verdict)]
    worst = replace(worst, reason="; ".join(filter(None, dict.fromkeys(reasons))))
    present = {view.casefold() for view, inspections in by_view.items() if inspections}
    if len(views) > 1 and (missing := [view for view in views if view.casefold() not in present]):
        reason = "; ".join(filter(None, [worst.reason, f"no photo of the view {listed(missing)}"]))
        verdict = Verdict.REVIEW if worst.verdict == Verdict.GOOD else worst.verdict
        code = worst.reason_code or ReasonCode.MISSING_VIEW
        return replace(worst, verdict=verdict, reason=reason, reason_code=code)
    return worst
