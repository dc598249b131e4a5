"""Detects photos that were seen before, which come from a frozen camera or a client's retry."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import NamedTuple

from qcsvm.core.verdicts import Reason, ReasonCode, Verdict
from qcsvm.results.log_lines import LogLine, photos_of

REMEMBERED_PARTS = 1000
# A repeat counts as a retry only for this long. Otherwise a frozen camera that always sends the
# same part ID would get its `good` verdict for ever.
_SECONDS_TO_RETRY = 60.0


class _Sighting(NamedTuple):
    """The log line in which a photo was last seen, and the time on the station's clock."""

    line: LogLine
    time: float
    view: str | None = None


def _hashes(photo: LogLine) -> list[str]:
    """Return the hashes of a logged photo's pixels and of its file, or [] if it was unreadable.

    The file's hash is needed because gray and colour models decode one file to different pixels.
    """
    return [photo["pixels_hash"], photo["image_sha256"]] if photo.get("pixels_hash") else []


def _part_and_trigger(line: LogLine) -> tuple[str | None, int | None]:
    return line.get("part"), line.get("trigger")


def _retry_key(line: LogLine) -> Hashable:
    """Return a key that a request and its retry share: the part, trigger, recipe and photos."""
    frames = {
        (photo.get("view"), photo.get("pixels_hash") or photo["image_sha256"])
        for photo in photos_of(line)
    }
    return _part_and_trigger(line), line.get("recipe"), frozenset(frames)


class RecentFrames:
    """Remembers the photos of the latest parts, so that a repeated photo is recognized.

    Only identical pixels match, so sensor noise is enough to tell two real shots apart.
    """

    def __init__(self) -> None:
        self._by_request: OrderedDict[Hashable, _Sighting] = OrderedDict()
        self._by_hash: dict[str, _Sighting] = {}

    def first_try(self, entry: LogLine, now: float) -> LogLine | None:
        """Return the earlier log line if this entry retries a recent request, or else None."""
        before = self._by_request.get(_retry_key(entry))
        is_retry = before and entry["part"] and now - before.time <= _SECONDS_TO_RETRY
        is_judged = before and before.line["model_sha256"] and before.line["image_sha256"]
        return before.line if before and is_retry and is_judged else None

    def repetition(self, entry: LogLine, now: float) -> Reason:
        """Return the reason to suspect a frozen camera, or an empty reason if there is none.

        The sign is a photo with the same pixels as an earlier photo, or as another view of this
        part.
        """
        views: dict[str, str | None] = {}
        for photo in photos_of(entry):
            view = photo["view"]
            for key in _hashes(photo):
                before = self._by_hash.get(key)
                if views.setdefault(key, view) != view:
                    source = f"the view {views[key]}"
                elif before and not _is_valid_resend(entry, view, before, now):
                    source = f"an earlier one (verdict {before.line['number']:,})"
                else:
                    continue
                frame = f"the frame of the view {view}" if view else "the frame"
                text = f"the camera may be frozen: {frame} has the same pixels as {source}"
                return Reason(ReasonCode.REPEATED_FRAME, text)
        return Reason()

    def remember(self, line: LogLine, time: float) -> None:
        """Record the photos of a logged part, and forget the oldest part if too many are held."""
        request, photos = _retry_key(line), photos_of(line)
        self._by_request.pop(request, None)
        self._by_request[request] = _Sighting(line, time)
        for photo in photos:
            sighting = _Sighting(line, time, photo.get("view"))
            self._by_hash |= dict.fromkeys(_hashes(photo), sighting)
        if len(self._by_request) > REMEMBERED_PARTS:
            oldest = self._by_request.popitem(last=False)[1].line
            for key in (key for photo in photos_of(oldest) for key in _hashes(photo)):
                if key in self._by_hash and self._by_hash[key].line is oldest:
                    del self._by_hash[key]


def _is_valid_resend(entry: LogLine, view: str | None, before: _Sighting, now: float) -> bool:
    """Return whether a repeated photo is a harmless resend of the same part and view.

    A client may soon resend a part that did not pass, as with a missing view added, or resend it
    for another product's model.
    """
    line = before.line
    is_same = (
        entry["part"]
        and _part_and_trigger(entry) == _part_and_trigger(line)
        and view == before.view
    )
    had_passed = line["verdict"] == Verdict.GOOD and line["recipe"] == entry["recipe"]
    was_repeated = line["reason_code"] == ReasonCode.REPEATED_FRAME
    return is_same and not (had_passed or was_repeated) and now - before.time <= _SECONDS_TO_RETRY
