"""How often a holdout has been consulted. Each look that steers a choice makes it less unseen.

A run folder records the looks at it, and so does a file beside `validation.split_file`. Runs that
share a split file therefore share one count.
"""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from qcsvm.core.progress import log
from qcsvm.core.records import fingerprint
from qcsvm.results.folder import home_folder
from qcsvm.results.scores import ScoreTable

_FILE_IN_RUN = Path(".qcsvm", "looks.jsonl")
# A recorded look identifies its holdout by this many hashes of examples, cut to a few digits.
_SAMPLE_SIZE = 32
_HASH_DIGITS = 12


@dataclass(frozen=True)
class HoldoutUse:
    """One look at a holdout, as a line of the file that records them."""

    command: str
    # This is a hash of what was tried. Trying the same again tells nothing new, and counts once.
    identity: str
    # These hashes of some of the holdout's examples identify it even after it has grown.
    sample: list[str]


@dataclass(frozen=True)
class Consultations:
    """How many times each command has looked at a holdout."""

    by_command: dict[str, int]

    @property
    def count(self) -> int:
        return sum(self.by_command.values())

    @property
    def words(self) -> str:
        if self.count < 2:
            return "This holdout has been consulted once."
        causes = ", ".join(f"{count:,} by {name}" for name, count in self.by_command.items())
        return (
            f"This holdout has been consulted {self.count:,} times ({causes}). If what it showed "
            "steered a choice, its figures are optimistic; new parts would settle that."
        )


class HoldoutUses:
    """The record of the looks at one run's holdout, in the run folder and beside its split file."""

    def __init__(
        self, run: Path, model_sha256: str, split_file: Path | None, holdout: ScoreTable
    ) -> None:
        self._files = [home_folder(run) / _FILE_IN_RUN]
        if split_file and split_file.is_file():
            self._files.append(split_file.with_suffix(".looks.jsonl"))
        examples = zip(holdout.hashes, holdout.names, strict=True)
        self._keys = sorted(
            {fingerprint(sha256 or name)[:_HASH_DIGITS] for sha256, name in examples}
        )
        self._first = self._use("run", model_sha256)

    def _use(self, command: str, *tried: object) -> HoldoutUse:
        return HoldoutUse(command, fingerprint(command, *tried)[:32], self._keys[:_SAMPLE_SIZE])

    def record_run(self) -> Consultations:
        """Record the run's own look at its holdout, and return the count so far."""
        return self._append(self._first)

    def record(self, command: str, *tried: object) -> Consultations:
        """Record that a command tried something on the holdout, and return the count so far."""
        return self._append(self._use(command, *tried))

    def _append(self, use: HoldoutUse) -> Consultations:
        for path in self._files:
            recorded = {each.identity for each in _uses_in(path)}
            # Release 1.0 did not record the run's own look.
            new = {x.identity: x for x in (self._first, use) if x.identity not in recorded}
            try:
                path.parent.mkdir(exist_ok=True)
                with path.open("a", encoding="utf-8") as file:
                    file.write("".join(f"{json.dumps(asdict(x))}\n" for x in new.values()))
            except OSError as error:
                log.warning("This look at the holdout is not in %s: %s.", path, error.strerror)
        return self.count(use)

    def count(self, *further: HoldoutUse) -> Consultations:
        """Count the distinct looks at this holdout, including any `further` that are not recorded.

        A look belongs to this holdout if at least half of its sample is still in it.
        """
        uses = [self._first, *further, *(use for path in self._files for use in _uses_in(path))]
        keys = set(self._keys)
        commands = {
            use.identity: use.command
            for use in uses
            if 2 * len(keys.intersection(use.sample)) >= len(use.sample)
        }
        return Consultations(dict(Counter(commands.values())))


def _uses_in(path: Path) -> Iterator[HoldoutUse]:
    """Yield the looks that a file records, passing over any line that cannot be read."""
    with suppress(OSError):
        for line in path.read_bytes().splitlines():
            # A kill may have cut a line short.
            with suppress(ValueError, TypeError, KeyError):
                use = json.loads(line)
                yield HoldoutUse(
                    str(use["command"]), str(use["identity"]), [*map(str, use["sample"])]
                )
