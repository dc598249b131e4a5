"""A job, which is one part with its frames, and the line of the log that gives its verdict."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from enum import StrEnum
from functools import cached_property

from qcsvm.core.files import Stamp
from qcsvm.core.verdicts import Reason, ReasonCode, Verdict
from qcsvm.model.inspection import Detail, Inspection
from qcsvm.model.inspector import inspect_photos, part_inspection
from qcsvm.results.log_lines import LogLine
from qcsvm.station.recipes import Recipe, UnknownRecipe

_LIMITS = ("pass_below", "fail_from", "threshold")
_OF_THE_WHOLE_PART = "score", "verdict", "reason", "reason_code", "regions"


class LateCause(StrEnum):
    """Why a verdict may not be that of the part which is now in front of the controller."""

    BACKLOG = "backlog"  # a frame came before the start, or during an outage
    DEADLINE = "deadline"
    ABANDONED = "abandoned"  # its client has hung up
    OVERTAKEN = "overtaken"  # a newer part has had its verdict


def sha256_of(content: bytes | None) -> str | None:
    return None if content is None else hashlib.sha256(content).hexdigest()


def judge_photo(recipe: Recipe | UnknownRecipe, view: str, content: bytes) -> Detail:
    if isinstance(recipe, UnknownRecipe):
        return Detail.of_failure(recipe.reason, ReasonCode.UNKNOWN_RECIPE)
    try:
        return inspect_photos(recipe.stored, [content], views=[view])[0]
    # Whatever one photo brings about, its part needs a verdict and the line must go on.
    except Exception as error:
        failure = Detail.of_failure(f"the photo could not be inspected ({type(error).__name__})")
        return replace(failure, note=f"could not be inspected: {error!r}")


@dataclass(frozen=True)
class JudgedFrame:
    """One photo of a part, judged. Only a photo from a folder has a path, a name and a stamp."""

    detail: Detail
    view: str = ""
    content: bytes | None = field(default=None, repr=False)
    sha256: str | None = None
    path: str | None = None
    name: str | None = None
    stamp: Stamp | None = None

    def fields(self) -> LogLine:
        unstamped = dict.fromkeys(Stamp._fields) | {"bytes": len(self.content or b"")}
        return {
            "path": self.path,
            **self.detail.inspection.fields(),
            "image_sha256": self.sha256,
            "pixels_hash": self.detail.pixels_hash or None,
            "name": self.name,
            **(self.stamp._asdict() if self.stamp else unstamped),
            "view": self.view or None,
            "kept": None,
        }


@dataclass(frozen=True)
class Job:
    """One part, as an adapter hands it to the station. Times are of the station's clock."""

    recipe: Recipe | UnknownRecipe
    part: str | None
    trigger: int | None
    frames: Sequence[JudgedFrame]
    since: float  # when its first frame began to arrive
    turn: tuple[float, int]  # its place in the order of arrival
    noticed: float = math.inf  # by when its first frame had surely begun to arrive
    deliveries: int = 1  # the files or requests that brought its frames
    is_backlog: bool = False
    # Why the adapter doubts that the frames are those of one part.
    doubt: Reason = field(default_factory=Reason)
    # Asked at the moment of the verdict: has the client hung up, has a newer part begun to arrive?
    is_abandoned: Callable[[], bool] = lambda: False
    has_successor: Callable[[], bool] = lambda: False

    @property
    def _is_of_several(self) -> bool:
        return len(self.frames) > 1 or bool(self.recipe.views)

    @cached_property
    def inspection(self) -> Inspection:
        """What the model makes of the part."""
        if isinstance(self.recipe, UnknownRecipe) or not self._is_of_several:
            return self.frames[0].detail.inspection
        by_view = defaultdict(list)
        for frame in self.frames:
            by_view[frame.view].append(frame.detail.inspection)
        return part_inspection(self.recipe.stored, by_view)

    def entry(self) -> LogLine:
        """A part's line also describes its most suspect photo, so it reads as a photo's does."""
        photos = [frame.fields() for frame in self.frames]
        own = self.inspection.fields()
        scored = [photo for photo in photos if photo["score"] is not None]
        ranked = sorted(scored, key=lambda photo: -photo["score"]) + photos
        worst = next((x for x in ranked if x["verdict"] == own["verdict"]), ranked[0])
        stored = self.recipe.stored if isinstance(self.recipe, Recipe) else None
        return {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "part": self.part,
            "trigger": self.trigger,
            "recipe": self.recipe.name,
            "product": (stored and stored.model.name) or None,
            **worst,
            **{key: own[key] for key in _OF_THE_WHOLE_PART if key in own},
            **{key: stored and getattr(stored.model.decision, key) for key in _LIMITS},
            "model_sha256": stored.sha256 if stored else "",
            **({"photos": photos} if self._is_of_several else {}),
        }


def sent_to_review(entry: LogLine, reason: Reason) -> LogLine:
    return entry | {"verdict": Verdict.REVIEW, "reason": reason.text, "reason_code": reason.code}


@dataclass(frozen=True)
class LoggedVerdict:
    """A verdict that is in the log."""

    line: LogLine
    job: Job
    # No newer part has had its verdict.
    is_newest: bool
    # Nor has one begun to arrive, and the verdict is not late. A controller that compares no IDs
    # may be shown only such a verdict.
    is_current: bool
