"""A loaded model. Every command that judges a photo does so through it."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from qcsvm.base.arrays import Array, Vector
from qcsvm.base.errors import ConfigError
from qcsvm.base.threads import ordered_map
from qcsvm.data.dataset import pixel_digest
from qcsvm.data.images import Decoding, Photo, PhotoError
from qcsvm.data.rows import Rows
from qcsvm.model.decision import ERROR
from qcsvm.model.file import ModelFile
from qcsvm.model.guard.guard import Envelope

Source = str | os.PathLike[str] | bytes | Array
_PIXELS_A_BATCH = 640_000


@dataclass(frozen=True)
class Inspection:
    """What a model makes of one photo. Only the verdict `good` passes a part."""

    score: float | None
    verdict: str
    reason: str


@dataclass(frozen=True)
class Detail:
    """An inspection, with what the commands need beside it."""

    inspection: Inspection
    outputs: Vector | None = None
    digest: int | None = None
    # The guard's measures, and what they were held to.
    likeness: tuple[Vector, Envelope] | None = None
    note: str = ""

    @classmethod
    def of_failure(cls, reason: str) -> "Detail":
        return cls(Inspection(None, ERROR, reason))


class Inspector:
    """A model that is ready to inspect photos; `qcsvm.load` gives one. Threads may share it."""

    def __init__(self, stored: ModelFile) -> None:
        self._stored = stored

    @property
    def threshold(self) -> float:
        """A part is defective from this score upwards."""
        return self._stored.model.decision.threshold

    @property
    def sha256(self) -> str:
        """The hash of the model file."""
        return self._stored.sha256

    def inspect(self, photo: str | os.PathLike[str] | Array) -> Inspection:
        """Judge a file, or a camera's frame. What cannot be read gets the verdict `error`.

        A frame has the shape (height, width), or 3 (RGB) or 4 (RGBA) channels last. It holds
        uint8, uint16, or floats from 0 to 1.
        """
        return inspect_photos(self._stored, [photo])[0].inspection


def decoding_of(stored: ModelFile) -> Decoding:
    if not isinstance(stored.model.reader, Decoding):
        raise ConfigError("This takes a model of photos, but the model was trained on a table.")
    return stored.model.reader


def _read(decoding: Decoding, source: Source) -> Photo | Detail:
    try:
        if isinstance(source, str | os.PathLike | bytes):
            return decoding.read(source if isinstance(source, bytes) else Path(source))
        return decoding.from_array(source)
    except PhotoError as error:
        return Detail.of_failure(f"the photo {error}")


def inspect_photos(
    stored: ModelFile, sources: Sequence[Source], digests: bool = False
) -> list[Detail]:
    decoding, details = decoding_of(stored), []
    read = [_read(decoding, source) for source in sources]
    # Stacking 8-bit photos with deeper ones would change their arithmetic.
    for kind, run in groupby(read, lambda each: isinstance(each, Photo) and each.pixels.dtype.str):
        if not kind:
            details += [each for each in run if isinstance(each, Detail)]
            continue
        photos = [each for each in run if isinstance(each, Photo)]
        judged = judge_rows(stored, Rows.of_pictures(np.stack([each.pixels for each in photos])))
        details += [
            Detail(
                x.inspection,
                x.outputs,
                pixel_digest(photo.pixels) if digests else None,
                x.likeness,
                photo.note,
            )
            for x, photo in zip(judged, photos, strict=True)
        ]
    return details


def judge_rows(stored: ModelFile, rows: Rows) -> list[Detail]:
    judgement = stored.model.judge(rows)
    likeness, scores = judgement.likeness, judgement.outputs.max(axis=1).tolist()
    return [
        Detail.of_failure(reason)
        if verdict == ERROR
        else Detail(
            Inspection(scores[row], verdict, reason),
            judgement.outputs[row],
            likeness=(likeness.measures[row], likeness.envelopes[row]) if likeness else None,
        )
        for row, (verdict, reason) in enumerate(judgement.verdicts)
    ]


def inspect_stream(
    stored: ModelFile, paths: Iterable[str], jobs: int, digests: bool = False
) -> Iterator[tuple[str, Detail]]:
    """Each photo's result in turn, in constant memory."""
    width, height = decoding_of(stored).size or (1, 1)
    count, remaining = min(max(_PIXELS_A_BATCH // (width * height), 1), 64), iter(paths)
    batches = iter(lambda: list(islice(remaining, count)), [])

    def work(batch: list[str]) -> list[tuple[str, Detail]]:
        return list(zip(batch, inspect_photos(stored, batch, digests), strict=True))

    for results in ordered_map(work, batches, jobs):
        yield from results
