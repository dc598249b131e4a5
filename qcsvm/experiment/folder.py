"""A run folder: one run at a time, and no file overwritten that a run did not write."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from qcsvm.base.errors import ConfigError, QcsvmError, listed
from qcsvm.base.files import atomic_file, write_atomically

FILES = (
    "config.yaml",
    "grid.csv",
    "predictions.csv",
    "holdout.csv",
    "model.qcsvm",
    "report.html",
    "summary.json",
)


def default_folder(config_path: Path) -> Path:
    return Path("runs") / config_path.stem


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._state = path / ".qcsvm"
        self.journal = self._state / "journal.sqlite"
        # The hashes of what runs wrote here.
        self._record = self._state / "written.json"

    def _hashes(self) -> dict[str, str]:
        hashes = {}
        for name in FILES:
            if (self.path / name).is_file():
                with (self.path / name).open("rb") as file:
                    hashes[name] = hashlib.file_digest(file, "sha256").hexdigest()
            elif (self.path / name).exists():
                hashes[name] = "not a file"
        return hashes

    def own_files(self) -> dict[str, str]:
        """The hashes of the files that a run would replace, all of which runs must have written."""
        if self.path.exists() and not self.path.is_dir():
            raise ConfigError(f"{self.path} is a file, but a run needs a folder. Change --out.")
        hashes, written = self._hashes(), set()
        with suppress(OSError, ValueError, TypeError):
            written = set(json.loads(self._record.read_bytes()))
        if foreign := [name for name, digest in hashes.items() if digest not in written]:
            raise ConfigError(
                f"{self.path} holds {listed(foreign)}, which no run wrote or which was changed "
                "since. A run overwrites only its own files.\nMove them, or choose another --out."
            )
        return hashes

    @contextmanager
    def locked(self) -> Iterator[None]:
        self._state.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self._state / "lock").acquire(timeout=0)
        except Timeout:
            raise QcsvmError(
                f"Another run is using {self.path}. Wait for it, or choose another --out."
            ) from None
        with lock:
            for leftover in self.path.glob(".qcsvm-*.partial"):
                leftover.unlink()
            yield

    def write(self, files: dict[str, bytes]) -> None:
        """No file is replaced until all are on the disk; summary.json is the last."""
        before = self.own_files()
        after = [hashlib.sha256(content).hexdigest() for content in files.values()]
        write_atomically(self._record, json.dumps([*before.values(), *after]).encode())
        with ExitStack() as stack:
            for name in reversed(FILES):
                if name in files:
                    file = stack.enter_context(atomic_file(self.path / name))
                    file.write(files[name])
                    file.flush()
        for name in before.keys() - files.keys():
            (self.path / name).unlink()
