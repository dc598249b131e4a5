"""Checking that logs are as they were written."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from qcsvm.deploy.station.log.lines import Link, LogLine, is_unchanged, not_a_log, parsed, texts_in

_MOST_FAULTS = 100


def in_order(paths: Sequence[Path]) -> list[Path]:
    """The files of a rotated log from the oldest on, which is seldom the order of their names."""

    def start(path: Path) -> tuple[int, str]:
        is_empty = True
        for _, text in texts_in(path):
            if line := parsed(text):
                return line.get("number", 1), line["time"]
            is_empty = False
        if not is_empty:
            raise not_a_log(path, "throughout")
        return 0, ""

    return sorted(dict.fromkeys(paths), key=start)


class ChainCheck:
    """Follows the chain through the files of one log, and notes where it breaks."""

    def __init__(self, expected: str | None = None) -> None:
        self.faults: list[str] = []
        self.first_number: int | None = None
        self.last = Link()
        # Lines of release 1.0 that no chained line vouches for.
        self.unprotected = 0
        self._expected = expected
        self._is_chained = self._follows_fault = False

    def lines(self, paths: Sequence[Path]) -> Iterator[LogLine]:
        """Every line that can be read. The findings are complete once all are taken."""
        for path in in_order(paths):
            for place, text in texts_in(path):
                line = parsed(text)
                fault = self._fault(text, line) if line else "is not a line of a log"
                if fault and len(self.faults) < _MOST_FAULTS:
                    self.faults.append(f"Line {place:,} of {path} {fault}.")
                # A line that cannot be read also breaks the link to the next. Say it once.
                self._follows_fault = line is None
                if line:
                    self._advance(text, line)
                    yield line
        if self._expected:
            self.faults.append(
                f"No line has the hash {self._expected}: the log was cut short or written anew."
            )

    def _fault(self, text: bytes, line: LogLine) -> str | None:
        if "hash" not in line:
            return "has no hash" if self._is_chained or "previous" in line else None
        if not is_unchanged(text, line):
            return "was changed"
        is_start = self.first_number is None and line.get("continues")
        if is_start or self._follows_fault or line["previous"] == self.last.hash:
            return None
        if line["previous"] is None:
            return "begins a new chain: check that log on its own"
        if (missing := line["number"] - self.last.number - 1) > 0:
            return f"follows a gap of {missing:,} line(s)"
        if missing:
            return "is out of order, or follows a line that was added"
        return "follows a line that was changed" if self._is_chained else "follows changed lines"

    def _advance(self, text: bytes, line: LogLine) -> None:
        self.last = self.last.past(text, line)
        self.first_number = self.first_number or self.last.number
        self._is_chained |= "hash" in line
        self.unprotected = 0 if self._is_chained else self.unprotected + 1
        if self._expected and str(self.last.hash).startswith(self._expected):
            self._expected = None
