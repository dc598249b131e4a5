"""The good part to set beside a photo."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from qcsvm.core.arrays import Array
from qcsvm.core.files import file_sha256, printable
from qcsvm.core.labels import GOOD
from qcsvm.core.rows import Rows
from qcsvm.core.threads import ordered_map
from qcsvm.data.images import Decoding, PhotoError, resized
from qcsvm.data.store import pixel_digest
from qcsvm.model.model import Model
from qcsvm.pages.rendering import as_taken
from qcsvm.pages.review.sources import JudgedPhoto

_CANDIDATES = 30
_PASSED_TO_CHOOSE_FROM = 100
_THUMBNAIL = 24, 24


@dataclass(frozen=True)
class Similar:
    path: str
    title: str
    pixels: Array
    is_whole: bool = True  # and not the model's small preview


class SimilarInTraining:
    """By the guard's likeness, among the good training photos of other parts."""

    def __init__(self, model: Model, photos: Sequence[JudgedPhoto], folder: Path) -> None:
        """`folder` is that of the training data, which the model's names of photos start from."""
        self._model, self._folder = model, folder
        self._labelled = {printable(photo.path): photo for photo in photos if photo.label}

    def __call__(self, photo: JudgedPhoto, content: bytes, _: Array) -> Similar | None:
        model, title = self._model, "The most similar good part"
        branch = next(iter(model.branches_of(photo.view)), None)
        if not (branch and branch.guard and isinstance(branch.reader, Decoding)):
            return None
        try:
            pixels = branch.reader.read(content).pixels
        except PhotoError:
            return None
        guard_result = branch.guard_result(Rows.of_pictures(pixels[None]))
        assert guard_result is not None
        guard = branch.guard
        for exemplar in guard.most_similar(guard_result.distances[0], 0, _CANDIDATES).tolist():
            path = os.path.normpath(self._folder / guard.names[exemplar])
            other = self._labelled.get(printable(path))
            is_doubtful = other and (other.part == photo.part or other.verdict != GOOD)
            if is_doubtful or file_sha256(path) == photo.sha256:
                continue
            with suppress(PhotoError):
                digest = pixel_digest(branch.reader.read(Path(path)).pixels)
                if np.uint64(digest) in model.training_digests:
                    return Similar(path, title, as_taken(Path(path), model))
            preview = np.asarray(guard.preview(exemplar).convert("RGB"))
            return Similar(path, f"{title} (only a preview is left)", preview, is_whole=False)
        return None


class SimilarAmongPassed:
    """Without a model: by thumbnails, among some of the photos that passed most clearly."""

    def __init__(self, photos: Sequence[JudgedPhoto], jobs: int) -> None:
        passed = [x for x in photos if x.verdict == GOOD and x.path]
        passed.sort(key=lambda x: x.score or 0.0)
        clear = passed[: (len(passed) + 1) // 2]
        sample = clear[:: len(clear) // _PASSED_TO_CHOOSE_FROM + 1]
        self._passed = list(filter(None, ordered_map(self._measured, sample, jobs)))

    @staticmethod
    def _measured(photo: JudgedPhoto) -> tuple[JudgedPhoto, str, Array] | None:
        with suppress(PhotoError):
            if photo.sha256 in ("", sha256 := file_sha256(photo.path)):
                return photo, sha256, _thumbnail(as_taken(Path(photo.path), None))
        return None

    def __call__(self, photo: JudgedPhoto, _: bytes, pixels: Array) -> Similar | None:
        own = _thumbnail(pixels)
        others = [
            (float(np.square(thumbnail - own).sum()), other.path)
            for other, sha256, thumbnail in self._passed
            if sha256 != photo.sha256 and other.view == photo.view
            if not (photo.part and other.part == photo.part)
        ]
        with suppress(PhotoError):
            if others:
                path = min(others)[1]
                return Similar(
                    path, "The most similar part that passed", as_taken(Path(path), None)
                )
        return None


def _thumbnail(pixels: Array) -> Array:
    return resized(pixels, _THUMBNAIL).astype(np.float32)
