"""Reading every photo of a catalogue once, and handing its pixels out again on demand."""

import hashlib
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from qcsvm.core.arrays import Array, Mask, slices
from qcsvm.core.budget import Budget
from qcsvm.core.errors import QcsvmError, listed
from qcsvm.core.progress import Progress
from qcsvm.core.rows import Rows
from qcsvm.core.threads import ordered_map
from qcsvm.data.catalogue import Catalogue, PhotoRecord
from qcsvm.data.images import Decoding, Photo, PhotoError
from qcsvm.data.photos import Photos, reduced, require_room, resized_mask

_PHOTOS_A_TASK = 16


def pixel_digest(pixels: Array) -> int:
    """A positive number that only copies of the same decoded photo share."""
    return int.from_bytes(hashlib.sha256(np.ascontiguousarray(pixels).data).digest()[:8]) | 1


@dataclass(frozen=True)
class PhotoFacts:
    """What decoding a photo showed."""

    sha256: str  # of the file
    digest: int  # of the pixels
    shape: tuple[int, ...]
    source_size: tuple[int, int]
    format: str
    note: str
    is_deep: bool
    brightest: float  # taken as white in an 8-bit photo


class _PicturesOnDisk:
    """Small pictures in a temporary file. Unlike a memory map, it never counts as our memory."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._places: list[tuple[int, tuple[int, ...], np.dtype]] = []

    def append(self, picture: Array) -> None:
        self._places.append((self._file.tell(), picture.shape, picture.dtype))
        self._file.write(picture.tobytes())

    def read(self, number: int) -> Array:
        start, shape, dtype = self._places[number]
        picture = np.empty(shape, dtype)
        with self._lock:
            self._file.seek(start)
            self._file.readinto(picture.data.cast("B"))
        return picture


class PhotoStore:
    """Making one reads the photos. `catalogue` then lists those that could be read.

    With a `budget`, photos of one size stay in memory. Otherwise only a reduced copy of each is
    kept, on disk, and a large photo is decoded again whenever it is asked for.
    """

    def __init__(
        self,
        catalogue: Catalogue,
        decoding_of: Callable[[PhotoRecord], Decoding],
        jobs: int,
        budget: Budget | None = None,
        as_one_type: bool = True,
    ) -> None:
        self._decoding_of, self._budget, self._count = decoding_of, budget, len(catalogue)
        self.jobs = jobs
        self._held: Array | None = None
        self._reduced = None if budget else _PicturesOnDisk()
        self.facts: list[PhotoFacts] = []
        self.unreadable: list[str] = []
        records, kept = catalogue.photos, []
        # Few at a time where they may be large, since every task's photos are in memory at once.
        parts = slices(len(records), _PHOTOS_A_TASK if budget else 4)
        batches = ordered_map(lambda part: list(map(self._attempt, records[part])), parts, jobs)
        with Progress("Reading", len(records), "photo") as progress:
            outcomes = progress.over(outcome for batch in batches for outcome in batch)
            for outcome, record in zip(outcomes, records, strict=True):
                if isinstance(outcome, PhotoError):
                    self.unreadable.append(f"{record.path} {outcome}")
                else:
                    self._keep(*outcome)
                    kept.append(replace(record, sha256=outcome[0].sha256))
        self.catalogue = replace(catalogue, photos=tuple(kept))
        # Among deeper photos, an 8-bit one must not be rounded where they are not.
        self.is_deep = any(each.is_deep for each in self.facts)
        self._dtype = np.float32 if self.is_deep and as_one_type else None
        if len({each.shape for each in self.facts}) > 1:
            self._held = None

    def _decode(self, record: PhotoRecord) -> tuple[str, Photo]:
        try:
            content = Path(record.path).read_bytes()
        except (OSError, ValueError) as error:
            raise PhotoError(f"cannot be read: {getattr(error, 'strerror', error)}") from error
        return hashlib.sha256(content).hexdigest(), self._decoding_of(record).read(content)

    def _attempt(self, record: PhotoRecord) -> tuple[PhotoFacts, Array] | PhotoError:
        try:
            sha256, photo = self._decode(record)
        except PhotoError as error:
            return error
        pixels, is_deep = photo.pixels, photo.pixels.dtype != np.uint8
        facts = PhotoFacts(
            sha256=sha256,
            digest=pixel_digest(pixels),
            shape=pixels.shape,
            source_size=photo.source_size,
            format=photo.format,
            note=photo.note,
            is_deep=is_deep,
            brightest=float(pixels.max()) if is_deep else 255.0,
        )
        return facts, pixels if self._budget else reduced(pixels)

    def _keep(self, facts: PhotoFacts, pixels: Array) -> None:
        if self._reduced:
            self._reduced.append(pixels)
        else:
            assert self._budget is not None
            if self._held is None:
                require_room(self._count, pixels, self._budget)
                self._held = np.zeros((self._count, *pixels.shape), pixels.dtype)
            elif not np.can_cast(pixels.dtype, self._held.dtype):
                require_room(self._count, pixels, self._budget)
                self._held = self._held.astype(pixels.dtype)
            if pixels.shape == self._held.shape[1:]:
                self._held[len(self.facts)] = pixels
        self.facts.append(facts)

    def _read(self, number: int) -> Array:
        if self._held is not None:
            return self._held[number]
        if (
            self._reduced
            and (small := self._read_reduced(number)).shape == self.facts[number].shape
        ):
            return small
        record = self.catalogue.photos[number]
        try:
            sha256, photo = self._decode(record)
        except PhotoError:
            sha256 = ""
        if sha256 != record.sha256:
            raise QcsvmError(f"{record.path} changed while it was in use. Start again.")
        return np.asarray(photo.pixels, self._dtype)

    def unresized(self, number: int) -> Array:
        record = self.catalogue.photos[number]
        return (
            self._decoding_of(record)
            .model_copy(update={"size": None})
            .read(Path(record.path))
            .pixels
        )

    def _read_reduced(self, number: int) -> Array:
        assert self._reduced is not None
        return np.asarray(self._reduced.read(number), self._dtype)

    def _read_mask(self, number: int) -> Mask | None:
        source, facts = self.catalogue.photos[number].mask, self.facts[number]
        if source is None:
            return None
        mask, size = source.read(facts.source_size), (facts.shape[1], facts.shape[0])
        return mask if size == facts.source_size else resized_mask(mask, size)

    def photos(self) -> Photos:
        count = len(self.facts)
        return Photos(
            np.arange(count),
            self._read,
            self._read_mask,
            np.array([each.shape for each in self.facts]),
            np.array([each.digest for each in self.facts], np.uint64),
            self._read_reduced if self._reduced else None,
            None if self._held is None else Rows.of_pictures(self._held[:count]),
        )

    def notes(self) -> list[str]:
        noted = defaultdict(list)
        for record, facts in zip(self.catalogue.photos, self.facts, strict=True):
            if facts.note:
                noted[facts.note].append(record.name)
        notes = [f"Each of {listed(names, 3)} {note}." for note, names in noted.items()]
        if self.is_deep and max(each.brightest for each in self.facts) < 64:
            notes.append(
                "No photo reaches a quarter of white. If the camera gives 10 or 12 bits in a "
                "16-bit file, set data.white_level to 1023 or 4095."
            )
        return notes
