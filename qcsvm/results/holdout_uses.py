"""How often a holdout has been consulted. Each look that steers a choice makes it less unseen.

A run folder records the looks at it, and so does a file beside `validation.split_file`. Runs that
share a split file therefore share one count.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from qcsvm.core.progress import log
from qcsvm.core.records import fingerprint
from qcsvm.results.folder import home_folder

_IN_A_RUN = Path(".qcsvm", "looks.jsonl")
_SAMPLE, _DIGITS = 32, 12


@dataclass(frozen=True)
class HoldoutUse:
    command: str
    # Of what was tried. To ask the same again tells nothing new.
    identity: str
    # Some hashes of the holdout's examples, by which it is known after it has grown.
    sample: list[str]


@dataclass(frozen=True)
class Consultations:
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
    """`examples` name the holdout's examples: by their content, or else by their paths."""

    def __init__(
        self, run: Path, model_sha256: str, split_file: Path | None, examples: Collection[str]
    ) -> None:
        self._files = [home_folder(run) / _IN_A_RUN]
        if split_file and split_file.is_file():
            self._files.append(split_file.with_suffix(".looks.jsonl"))
        self._keys = sorted({fingerprint(example)[:_DIGITS] for example in examples})
        self._first = self._use("run", model_sha256)

    def _use(self, command: str, *tried: object) -> HoldoutUse:
        return HoldoutUse(command, fingerprint(command, *tried)[:32], self._keys[:_SAMPLE])

    def record_run(self) -> Consultations:
        return self._with(self._first)

    def record(self, command: str, *tried: object) -> Consultations:
        return self._with(self._use(command, *tried))

    def _with(self, use: HoldoutUse) -> Consultations:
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
        uses = [self._first, *further, *(use for path in self._files for use in _uses_in(path))]
        keys = set(self._keys)
        commands = {
            use.identity: use.command
            for use in uses
            if 2 * len(keys.intersection(use.sample)) >= len(use.sample)
        }
        return Consultations(dict(Counter(commands.values())))


def _uses_in(path: Path) -> Iterator[HoldoutUse]:
    with suppress(OSError):
        for line in path.read_bytes().splitlines():
            # A kill may have cut a line short.
            with suppress(ValueError, TypeError, KeyError):
                use = json.loads(line)
                yield HoldoutUse(
                    str(use["command"]), str(use["identity"]), [*map(str, use["sample"])]
                )
