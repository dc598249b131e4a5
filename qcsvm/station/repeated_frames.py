"""Detects photos that were seen before, which come from a frozen camera or a client's retry.

Fresh frames differ by sensor noise nearly everywhere, even if they show the same part. So a frame
is also a repeat if most of its tiles are exactly those of an earlier one, as when a clock is drawn
over a frozen picture.
"""

import zlib
from base64 import b64decode, b64encode
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qcsvm.core.arrays import Array
from qcsvm.core.verdicts import Reason, ReasonCode, Verdict
from qcsvm.results.log_lines import LogLine, photos_of

REMEMBERED_PARTS = 1000
# A frozen camera with a fixed part ID looks like a client that retries. So a repeat counts as a
# retry only for this long, and gets a `good` verdict again only this often.
_SECONDS_TO_RETRY = 60.0
_MOST_RETRIES_OF_GOOD = 1

# A frame is cut into at most this many rows and columns of tiles, of at least 4 by 4 pixels.
_TILES_PER_SIDE, _LEAST_TILE_SIDE = 12, 4
# Two frames are the same picture if this share of their tiles with any detail is the same.
_SAME_SHARE = 0.75
# With fewer equal tiles than this, their hashes of one byte could agree by chance.
_LEAST_SAME_TILES = 6
_FLAT = 0


def tile_hashes(lattice: Array | None) -> str | None:
    """Return a hash of one byte for each tile of a (height, width, channels) picture, in Base64.

    A tile of one colour gets 0, because a black or overexposed area has no noise in any frame.
    """
    if lattice is None or min(lattice.shape[:2]) < _LEAST_TILE_SIDE:
        return None
    height, width, channels = lattice.shape
    rows, columns = (min(side // _LEAST_TILE_SIDE, _TILES_PER_SIDE) for side in (height, width))
    tile_height, tile_width = height // rows, width // columns
    grid = lattice[: rows * tile_height, : columns * tile_width]
    grid = grid.reshape(rows, tile_height, columns, tile_width, channels).swapaxes(1, 2)
    tiles = np.ascontiguousarray(grid).reshape(rows * columns, -1)
    is_flat = (tiles[:, channels:] == tiles[:, :-channels]).all(axis=1)
    hashes = np.array([zlib.crc32(tile) % 255 + 1 for tile in tiles], np.uint8)
    hashes[is_flat] = _FLAT
    return b64encode(hashes.tobytes()).decode()


def _tiles_of(photo: LogLine) -> Array:
    """Return a logged photo's tile hashes, padded with flat tiles to the greatest number."""
    hashes = b64decode(photo.get("tile_hashes") or "")
    return np.frombuffer(hashes.ljust(_TILES_PER_SIDE**2, bytes([_FLAT])), np.uint8)


def _same_pictures(tiles: Array, others: Array) -> list[int]:
    """Return the rows of `others` (photos, tiles) that show the same picture as `tiles`."""
    has_detail = tiles != _FLAT
    same = ((others == tiles) & has_detail).sum(axis=1, dtype=np.int16)
    rows = np.flatnonzero(same >= _LEAST_SAME_TILES)
    compared = ((others[rows] != _FLAT) | has_detail).sum(axis=1)
    return rows[same[rows] >= _SAME_SHARE * compared].tolist()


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


@dataclass
class _IdUse:
    """What has come under one part ID, which tells a client's retry from a client with one ID."""

    hashes: frozenset[str]  # These are of the first photos.
    is_shared: bool = False  # Other photos have come as well, so the ID is not one part's own.
    retries: int = 0


def _all_hashes(line: LogLine) -> frozenset[str]:
    return frozenset(key for photo in photos_of(line) for key in _hashes(photo))


def _frozen(view: str | None, likeness: str, source: str) -> Reason:
    frame = f"the frame of the view {view}" if view else "the frame"
    text = f"the camera may be frozen: {frame} has {likeness} pixels as {source}"
    return Reason(ReasonCode.REPEATED_FRAME, text)


class RecentFrames:
    """Remembers the photos of the latest parts, so that a repeated photo is recognized."""

    def __init__(self) -> None:
        self._by_request: OrderedDict[Hashable, _Sighting] = OrderedDict()
        self._by_hash: dict[str, _Sighting] = {}
        self._by_id: OrderedDict[Hashable, _IdUse] = OrderedDict()
        # The tile hashes of the latest photos take the rows of this array in turn.
        self._tiles = np.full((REMEMBERED_PARTS, _TILES_PER_SIDE**2), _FLAT, np.uint8)
        self._by_row: dict[int, _Sighting] = {}
        self._next_row = 0

    def _own_id(self, entry: LogLine) -> _IdUse | None:
        """Return the use of an entry's part ID so far, unless it has none or others share it."""
        use = self._by_id.get(_part_and_trigger(entry))
        return use if use and not use.is_shared else None

    def first_try(self, entry: LogLine, now: float) -> LogLine | None:
        """Return the earlier log line if this entry retries a recent request, or else None."""
        before, use = self._by_request.get(_retry_key(entry)), self._own_id(entry)
        if not (before and use and now - before.time <= _SECONDS_TO_RETRY):
            return None
        line = before.line
        is_judged = line["model_sha256"] and line["image_sha256"]
        # A camera that writes the same file again has taken another frame.
        is_overwritten = entry["name"] and entry["name"] == line["name"]
        is_spent = line["verdict"] == Verdict.GOOD and use.retries >= _MOST_RETRIES_OF_GOOD
        if is_overwritten or is_spent or not is_judged:
            return None
        use.retries += 1
        return line

    def repetition(self, entry: LogLine, now: float) -> Reason:
        """Return the reason to suspect a frozen camera, or an empty reason if there is none.

        The sign is a photo with the same pixels as an earlier photo, or as another view of this
        part. For a part that would pass, it is enough that most pixels are the same.
        """
        photos, may_resend = photos_of(entry), self._own_id(entry) is not None
        for place, photo in enumerate(photos):
            view, passes = photo["view"], entry["verdict"] == Verdict.GOOD
            for other in (other for other in photos[:place] if other["view"] != view):
                if not set(_hashes(photo)).isdisjoint(_hashes(other)):
                    return _frozen(view, "the same", f"the view {other['view']}")
                if passes and _same_pictures(_tiles_of(photo), _tiles_of(other)[None]):
                    return _frozen(view, "mostly the same", f"the view {other['view']}")
            for likeness, before in self._sightings(photo, includes_near=passes):
                if not (may_resend and _is_valid_resend(entry, view, before, now)):
                    source = f"an earlier one (verdict {before.line['number']:,})"
                    return _frozen(view, likeness, source)
        return Reason()

    def _sightings(self, photo: LogLine, includes_near: bool) -> Iterator[tuple[str, _Sighting]]:
        """Yield where a photo was seen before, each time with the words for how alike it was."""
        for key in _hashes(photo):
            if key in self._by_hash:
                yield "the same", self._by_hash[key]
        if includes_near:
            for row in _same_pictures(_tiles_of(photo), self._tiles):
                yield "mostly the same", self._by_row[row]

    def remember(self, line: LogLine, time: float) -> None:
        """Record the photos of a logged part, and forget the oldest part if too many are held."""
        request, photos = _retry_key(line), photos_of(line)
        self._by_request.pop(request, None)
        self._by_request[request] = _Sighting(line, time)
        self._remember_id(line)
        for photo in photos:
            sighting = _Sighting(line, time, photo.get("view"))
            self._by_hash |= dict.fromkeys(_hashes(photo), sighting)
            row = self._next_row % REMEMBERED_PARTS
            self._tiles[row], self._by_row[row] = _tiles_of(photo), sighting
            self._next_row = row + 1
        if len(self._by_request) > REMEMBERED_PARTS:
            oldest = self._by_request.popitem(last=False)[1].line
            for key in _all_hashes(oldest):
                if key in self._by_hash and self._by_hash[key].line is oldest:
                    del self._by_hash[key]

    def _remember_id(self, line: LogLine) -> None:
        if not line.get("part"):
            return
        key, hashes = _part_and_trigger(line), _all_hashes(line)
        use = self._by_id.pop(key, _IdUse(hashes))
        # An unreadable photo has no hash, and so says nothing about whose ID this is.
        use.is_shared |= bool(use.hashes and hashes and use.hashes.isdisjoint(hashes))
        use.hashes = use.hashes or hashes
        self._by_id[key] = use
        if len(self._by_id) > REMEMBERED_PARTS:
            self._by_id.popitem(last=False)


def _is_valid_resend(entry: LogLine, view: str | None, before: _Sighting, now: float) -> bool:
    """Return whether a repeated photo is a harmless resend of the same part and view.

    A client may soon resend a part that did not pass, as with a missing view added, or resend it
    for another product's model.
    """
    line = before.line
    is_same = _part_and_trigger(entry) == _part_and_trigger(line) and view == before.view
    had_passed = line["verdict"] == Verdict.GOOD and line["recipe"] == entry["recipe"]
    was_repeated = line["reason_code"] == ReasonCode.REPEATED_FRAME
    return is_same and not (had_passed or was_repeated) and now - before.time <= _SECONDS_TO_RETRY
