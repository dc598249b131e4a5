"""What a model made of one part, and the line of the log that says so."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from qcsvm.deploy.station.adapters.folder.known_files import Stamp
from qcsvm.deploy.station.log.lines import LogLine
from qcsvm.model.file import ModelFile
from qcsvm.model.inspector import inspect_photos
from qcsvm.model.parts import part_inspection
from qcsvm.model.results import Detail, Inspection


def views_to_gather(stored: ModelFile) -> tuple[str, ...]:
    """Empty where one photo makes a part."""
    return stored.model.views if len(stored.model.views) > 1 else ()


def sha256_of(content: bytes | None) -> str | None:
    return None if content is None else hashlib.sha256(content).hexdigest()


def detail_of(stored: ModelFile, view: str, content: bytes) -> Detail:
    try:
        return inspect_photos(stored, [content], views=[view])[0]
    # Whatever one photo brings about, its part needs a verdict and the line must go on.
    except Exception as error:
        failure = Detail.of_failure(f"the photo could not be inspected ({type(error).__name__})")
        return replace(failure, note=f"could not be inspected: {error!r}")


@dataclass(frozen=True)
class Shot:
    """One photo of a part. Only a photo from a folder has a path, a name and a stamp."""

    detail: Detail
    view: str
    content: bytes | None = field(repr=False)
    sha256: str | None
    path: str | None = None
    name: str | None = None
    stamp: Stamp | None = None

    def origin(self) -> dict[str, Any]:
        unstamped = dict.fromkeys(Stamp._fields) | {"bytes": len(self.content or b"")}
        stamp = self.stamp._asdict() if self.stamp else unstamped
        return {"image_sha256": self.sha256, "name": self.name, **stamp}


@dataclass(frozen=True)
class Outcome:
    stored: ModelFile
    part: str | None
    shots: Sequence[Shot]
    # Its photos were there before the start, or a newer photo has had its verdict.
    is_late: bool = False

    @property
    def _is_of_several(self) -> bool:
        return len(self.shots) > 1 or bool(views_to_gather(self.stored))

    @cached_property
    def inspection(self) -> Inspection:
        if not self._is_of_several:
            return self.shots[0].detail.inspection
        by_view = defaultdict(list)
        for shot in self.shots:
            by_view[shot.view].append(shot.detail.inspection)
        return part_inspection(self.stored, by_view)

    def entry(self, drift: str | None, kept: Sequence[str | None]) -> LogLine:
        """A part's line also describes its most suspect photo, so it reads as a photo's does."""
        photos: list[LogLine] = [
            {"path": shot.path, **shot.detail.inspection.fields(), **shot.origin()}
            | {"view": shot.view or None, "kept": copy}
            for shot, copy in zip(self.shots, kept, strict=True)
        ]
        verdict = self.inspection.verdict
        scored = [photo for photo in photos if photo["score"] is not None]
        ranked = sorted(scored, key=lambda photo: -photo["score"]) + photos
        worst = next((photo for photo in ranked if photo["verdict"] == verdict), ranked[0])
        return {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "part": self.part,
            **worst,
            "score": self.inspection.score,
            "verdict": verdict,
            "reason": self.inspection.reason,
            "threshold": self.stored.model.decision.threshold,
            "model_sha256": self.stored.sha256,
            "drift": drift,
            "late": self.is_late,
            **({"photos": photos} if self._is_of_several else {}),
        }
