"""Telling a new part from a frame that came before: a frozen camera's, or a client's retry."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import NamedTuple

from qcsvm.core.verdicts import Reason, ReasonCode, Verdict
from qcsvm.results.log_lines import LogLine, photos_of

REMEMBERED_PARTS = 1000
# Or a frozen camera that always sends one ID would get its `good` for ever.
_SECONDS_TO_RETRY = 60.0


class _Sighting(NamedTuple):
    line: LogLine
    time: float
    view: str | None = None


def _hashes(photo: LogLine) -> list[str]:
    """The file's hash too, because a gray and a colour recipe make other pixels of one file."""
    return [photo["pixels_hash"], photo["image_sha256"]] if photo.get("pixels_hash") else []


def _owner(line: LogLine) -> tuple[str | None, int | None]:
    return line.get("part"), line.get("trigger")


def _request(line: LogLine) -> Hashable:
    """What a retry has in common with the first try."""
    frames = {(x.get("view"), x.get("pixels_hash") or x["image_sha256"]) for x in photos_of(line)}
    return _owner(line), line.get("recipe"), frozenset(frames)


class RecentFrames:
    """The frames of the latest parts. Only equal pixels match, so noise tells two shots apart."""

    def __init__(self) -> None:
        self._by_request: OrderedDict[Hashable, _Sighting] = OrderedDict()
        self._by_hash: dict[str, _Sighting] = {}

    def first_try(self, entry: LogLine, now: float) -> LogLine | None:
        """The line that this part has already got for these frames."""
        before = self._by_request.get(_request(entry))
        is_retry = before and entry["part"] and now - before.time <= _SECONDS_TO_RETRY
        is_judged = before and before.line["model_sha256"] and before.line["image_sha256"]
        return before.line if before and is_retry and is_judged else None

    def repetition(self, entry: LogLine, now: float) -> Reason:
        views: dict[str, str | None] = {}
        for photo in photos_of(entry):
            view = photo["view"]
            for key in _hashes(photo):
                before = self._by_hash.get(key)
                if views.setdefault(key, view) != view:
                    source = f"the view {views[key]}"
                elif before and not _completes(entry, view, before, now):
                    source = f"an earlier one (verdict {before.line['number']:,})"
                else:
                    continue
                frame = f"the frame of the view {view}" if view else "the frame"
                text = f"the camera may be frozen: {frame} has the same pixels as {source}"
                return Reason(ReasonCode.REPEATED_FRAME, text)
        return Reason()

    def remember(self, line: LogLine, time: float) -> None:
        request, photos = _request(line), photos_of(line)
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


def _completes(entry: LogLine, view: str | None, before: _Sighting, now: float) -> bool:
    """Whether a part is sent again with a view that it lacked, or for another recipe."""
    line = before.line
    is_same = entry["part"] and _owner(entry) == _owner(line) and view == before.view
    had_passed = line["verdict"] == Verdict.GOOD and line["recipe"] == entry["recipe"]
    was_repeated = line["reason_code"] == ReasonCode.REPEATED_FRAME
    return is_same and not (had_passed or was_repeated) and now - before.time <= _SECONDS_TO_RETRY
