"""Reading the station's log of verdicts, whose lines are JSON and chained by their hashes."""

import gzip
import hashlib
import json
import os
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from qcsvm.core.errors import ConfigError

LogLine = dict[str, Any]
# No line of a log has more bytes than this.
LONGEST_LINE = 1_000_000
_FIRST_STEP_BYTES = 2**14
_LINE_START = b'{"time": '
_HASH_KEY = b', "hash": '


@dataclass(frozen=True)
class Link:
    """The end of a log's chain of hashes: the number and the hash of its last line."""

    number: int = 0
    hash: str | None = None

    def past(self, text: bytes, line: LogLine) -> "Link":
        """Return the end of the chain after one more line, given as its bytes and as parsed."""
        if "hash" in line:
            return Link(line["number"], line["hash"])
        # Release 1.0 wrote no hashes. The first chained line vouches for all of its lines.
        return Link(self.number + 1, _digest((self.hash or "").encode() + text))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def chained(entry: LogLine, last: Link) -> LogLine:
    """Return a log entry with its number, the previous line's hash and its own hash added."""
    line = entry | {"number": last.number + 1, "previous": last.hash}
    return line | {"hash": _digest(json.dumps(line).encode()[:-1])}


def is_unchanged(text: bytes, line: LogLine) -> bool:
    """Whether a line's hash matches the bytes before its key, and nothing follows the hash."""
    covered, _, rest = text.rpartition(_HASH_KEY)
    return rest == f'"{_digest(covered)}"}}'.encode() and "previous" in line


def bare(raw: bytes) -> bytes:
    """Return a line without the byte order mark and white space that editors may put around it."""
    return raw.removeprefix(BOM_UTF8).strip()


def parsed(text: bytes) -> LogLine | None:
    """Return the fields of a log line, or None if it is not a line that qcsvm would write."""
    try:
        line = json.loads(text)
        is_sound = (
            datetime.fromisoformat(line["time"]).tzinfo is not None
            and all(isinstance(line[key], str) for key in ("verdict", "reason", "model_sha256"))
            and {"path", "score", "threshold", "drift"} <= line.keys()
            and all(
                {"name", "image_sha256", "bytes", "modified_ns"} <= photo.keys()
                for photo in photos_of(line)
            )
            and ("hash" not in line or (type(line["number"]), type(line["hash"])) == (int, str))
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
    return line if is_sound else None


def is_torn(raw: bytes) -> bool:
    """Whether a line is incomplete, because its writer was killed or is still writing it."""
    start = raw.rstrip(b"\0")[: len(_LINE_START)]
    # A whole log whose lines end in carriage returns must not be cut off as one torn line.
    is_open = not raw.endswith(b"\n") and b"\r" not in raw and len(raw) < LONGEST_LINE
    return is_open and _LINE_START.startswith(start) and parsed(raw) is None


def texts_in(path: Path) -> Iterator[tuple[int, bytes]]:
    """Yield the number and the bytes of each complete line in a log, which may be gzipped."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            for place, raw in enumerate(iter(lambda: file.readline(LONGEST_LINE), b""), 1):
                if (text := bare(raw)) and not is_torn(raw):
                    yield place, text
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise ConfigError(f"{path} cannot be unpacked: {error}.") from error


def not_a_log(path: Path, where: str) -> ConfigError:
    """Return the error for a file that is not a log, or is damaged at the place described."""
    return ConfigError(
        f"{path} is not a log of qcsvm watch or serve, or is damaged {where}. Choose another log."
    )


def texts_and_lines(path: Path) -> Iterator[tuple[bytes, LogLine]]:
    """Yield each line of a log as its bytes and its fields. A damaged line raises an error."""
    for place, text in texts_in(path):
        if (line := parsed(text)) is None:
            raise not_a_log(path, f"in line {place:,}")
        yield text, line


def read_log(path: Path) -> Iterator[LogLine]:
    """Yield the fields of each line in a log of any release, without checking its hashes."""
    return (line for _, line in texts_and_lines(path))


def lines_after(path: Path, number: int) -> Iterator[LogLine]:
    """Yield the lines of an unpacked log whose numbers are above `number`, and read few others."""
    with path.open("rb") as file:
        start, step = file.seek(0, os.SEEK_END), _FIRST_STEP_BYTES
        # Ever longer steps back from the end find a line that is not wanted. The first line that
        # is read after each step is skipped, because the step may have landed inside it.
        while start := max(0, start - step):
            file.seek(start)
            file.readline(LONGEST_LINE)
            line = parsed(bare(file.readline(LONGEST_LINE)))
            if line and line.get("number", 0) <= number:
                break
            step *= 2
        else:
            file.seek(0)
        for raw in iter(lambda: file.readline(LONGEST_LINE), b""):
            if (text := bare(raw)) and not is_torn(raw):
                if (line := parsed(text)) is None:
                    raise not_a_log(path, "among its newest lines")
                if line.get("number", 0) > number:
                    yield line


def photos_of(line: LogLine) -> list[LogLine]:
    """Return what a log line says of each photo. Only a part with views has more than one."""
    return line.get("photos", [line])
