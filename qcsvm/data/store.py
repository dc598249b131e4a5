"""Reading every photo of a catalogue once, and handing its pixels out again on demand."""

import hashlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from qcsvm.core.arrays import Array, Mask, slices
from qcsvm.core.cache import Cache, content_hash
from qcsvm.core.errors import QcsvmError, listed
from qcsvm.core.memory import Budget
from qcsvm.core.progress import Progress
from qcsvm.core.rows import Rows
from qcsvm.core.threads import ordered_map
from qcsvm.data.catalogue import Catalogue, PhotoRecord
from qcsvm.data.images import Decoding, Photo, PhotoError
from qcsvm.data.photos import Photos, is_reduced, reduced, require_room, resized_mask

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

    @classmethod
    def of(cls, photo: Photo, sha256: str) -> Self:
        pixels, is_deep = photo.pixels, photo.pixels.dtype != np.uint8
        return cls(
            sha256=sha256,
            digest=pixel_digest(pixels),
            shape=pixels.shape,
            source_size=photo.source_size,
            format=photo.format,
            note=photo.note,
            is_deep=is_deep,
            brightest=float(pixels.max()) if is_deep else 255.0,
        )


def _content_of(record: PhotoRecord) -> bytes:
    try:
        return Path(record.path).read_bytes()
    except (OSError, ValueError) as error:
        raise PhotoError(f"cannot be read: {getattr(error, 'strerror', error)}") from error


class PhotoStore:
    """Making one reads the photos. `catalogue` then lists those that could be read.

    With a `budget`, photos of one size stay in memory. Otherwise the cache keeps a reduced copy
    of each for this run and later ones, and a large photo is decoded whenever it is asked for.
    """

    def __init__(
        self,
        catalogue: Catalogue,
        decoding_of: Callable[[PhotoRecord], Decoding],
        jobs: int,
        budget: Budget | None = None,
        as_one_type: bool = True,
    ) -> None:
        self._decoding_of, self._count = decoding_of, len(catalogue)
        self.jobs = jobs
        self._held: Array | None = None
        self._cache = None if budget else Cache("photos")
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
                    facts, pixels = outcome
                    if budget:
                        self._hold(pixels, budget)
                    self.facts.append(facts)
                    kept.append(replace(record, sha256=facts.sha256))
        self.catalogue = replace(catalogue, photos=tuple(kept))
        # Among deeper photos, an 8-bit one must not be rounded where they are not.
        self.is_deep = any(each.is_deep for each in self.facts)
        self._dtype = np.float32 if self.is_deep and as_one_type else None
        if len({each.shape for each in self.facts}) > 1:
            self._held = None

    def _attempt(self, record: PhotoRecord) -> tuple[PhotoFacts, Array] | PhotoError:
        try:
            content = _content_of(record)
            sha256, decoding = hashlib.sha256(content).hexdigest(), self._decoding_of(record)
            if self._cache is None:
                photo = decoding.read(content)
                return PhotoFacts.of(photo, sha256), photo.pixels
            return self._cached(record, sha256, lambda: decoding.read(content))
        except PhotoError as error:
            return error

    def _cached(
        self, record: PhotoRecord, sha256: str, decoded: Callable[[], Photo]
    ) -> tuple[PhotoFacts, Array]:
        """With the reduced picture."""

        def computed() -> tuple[tuple[Any, ...], Array]:
            photo = decoded()
            return astuple(PhotoFacts.of(photo, sha256)), reduced(photo.pixels)

        assert self._cache is not None
        facts, small = self._cache.get(content_hash((sha256, self._decoding_of(record))), computed)
        return PhotoFacts(*facts), small

    def _hold(self, pixels: Array, budget: Budget) -> None:
        if self._held is None:
            require_room(self._count, pixels, budget)
            self._held = np.zeros((self._count, *pixels.shape), pixels.dtype)
        elif not np.can_cast(pixels.dtype, self._held.dtype):
            require_room(self._count, pixels, budget)
            self._held = self._held.astype(pixels.dtype)
        if pixels.shape == self._held.shape[1:]:
            self._held[len(self.facts)] = pixels

    def _read(self, number: int) -> Array:
        if self._held is not None:
            return self._held[number]
        if self._cache and is_reduced(self.facts[number].shape):
            return self._read_reduced(number)
        return np.asarray(self._decoded_again(number).pixels, self._dtype)

    def _decoded_again(self, number: int) -> Photo:
        record = self.catalogue.photos[number]
        with suppress(PhotoError):
            if hashlib.sha256(content := _content_of(record)).hexdigest() == record.sha256:
                return self._decoding_of(record).read(content)
        raise QcsvmError(f"{record.path} changed while it was in use. Start again.")

    def unresized(self, number: int) -> Array:
        record = self.catalogue.photos[number]
        return (
            self._decoding_of(record)
            .model_copy(update={"size": None})
            .read(Path(record.path))
            .pixels
        )

    def _read_reduced(self, number: int) -> Array:
        record = self.catalogue.photos[number]
        _, small = self._cached(record, record.sha256, lambda: self._decoded_again(number))
        return np.asarray(small, self._dtype)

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
            self._read_reduced if self._cache else None,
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
