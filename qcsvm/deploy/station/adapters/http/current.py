"""The model in use, which follows its file."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from qcsvm.core.errors import QcsvmError
from qcsvm.core.progress import log
from qcsvm.deploy.station.adapters.folder.known_files import stamp_of
from qcsvm.model.file import ModelFile, read_model

_SECONDS_BETWEEN_LOOKS = 0.25


class CurrentModel:
    """A request takes `stored` once, so one model judges it from start to end."""

    def __init__(self, path: Path, check: Callable[[ModelFile], None]) -> None:
        self._path, self._check = path, check
        self._tried = self._seen = stamp_of(str(path))
        self.stored = self._read()
        # Why the file as it is now is not in use.
        self.refusal: str | None = None

    def _read(self) -> ModelFile:
        stored = read_model(self._path)
        self._check(stored)
        return stored

    def look(self) -> None:
        before, self._seen = self._seen, stamp_of(str(self._path))
        # A file that changed since the last look may still be being copied.
        if self._seen != before or self._seen == self._tried:
            return
        self._tried = self._seen
        try:
            stored = self._read()
        except (QcsvmError, MemoryError) as error:
            self.refusal = " ".join(str(error).split()) or "There is no memory for a second model."
            log.warning("%s The model %s stays in use.", self.refusal, self.stored.sha256[:12])
            return
        if stored.sha256 != self.stored.sha256:
            log.info("Took up the model %s.", stored.sha256[:12])
            self.stored = stored
        self.refusal = None

    @contextmanager
    def following(self) -> Iterator[None]:
        """On a thread of its own, for loading may take seconds."""
        has_ended = threading.Event()

        def follow() -> None:
            while not has_ended.wait(_SECONDS_BETWEEN_LOOKS):
                self.look()

        threading.Thread(target=follow, daemon=True).start()
        try:
            yield
        finally:
            has_ended.set()
