"""A loaded model. Every command that judges a photo does so through it."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path, PurePath

import numpy as np

from qcsvm.core.arrays import Array
from qcsvm.core.errors import ConfigError, listed
from qcsvm.core.geometry import Pose, size_of
from qcsvm.core.rows import Rows
from qcsvm.core.threads import Cores, ordered_map
from qcsvm.core.verdicts import BY_SEVERITY, ReasonCode, Verdict
from qcsvm.data.catalogue import PhotoRecord
from qcsvm.data.images import Decoding, Photo, PhotoError
from qcsvm.model.branch import branch_name
from qcsvm.model.file import ModelFile
from qcsvm.model.inspection import BoxSize, Detail, Inspection, RegionResult
from qcsvm.model.model import Model

_PIXELS_A_BATCH = 640_000


def require_parts(stored: ModelFile) -> None:
    if (task := stored.model.targets.task) != "inspection":
        raise ConfigError(f"A verdict for a part needs inspection, but the model's task is {task}.")


def _severity(result: Inspection | RegionResult) -> tuple[int, float]:
    return BY_SEVERITY.index(result.verdict), result.score or 0


def most_severe(inspections: Sequence[Inspection]) -> Inspection:
    return max(inspections, key=_severity)


def _with_view_named(shot: Inspection, view: str) -> Inspection:
    """The model names it in its own reasons, but a photo that cannot be read never got there."""
    name = branch_name(view, "")
    is_named = not shot.reason or shot.reason.startswith(name)
    return shot if is_named else replace(shot, reason=f"{name}: {shot.reason}")


def _regions(
    by_view: Mapping[str, Sequence[Inspection]], has_views: bool
) -> dict[str, RegionResult]:
    """Each region's worst result among the shots; with several views, as `view/region`."""
    results = [
        (f"{view}/{name}" if has_views else name, result)
        for view, shots in by_view.items()
        for shot in shots
        for name, result in shot.regions.items()
    ]
    return dict(results) | dict(sorted(results, key=lambda pair: _severity(pair[1])))


def part_inspection(stored: ModelFile, by_view: Mapping[str, Sequence[Inspection]]) -> Inspection:
    """A part is `good` only if it has every view, and every shot of each is."""
    require_parts(stored)
    views = stored.model.views
    named = {
        view: [_with_view_named(x, view) if len(views) > 1 and view in views else x for x in own]
        for view, own in by_view.items()
    }
    shots = [shot for own in named.values() for shot in own]
    if not shots:
        return Inspection(None, Verdict.ERROR, "the part has no photo", ReasonCode.MISSING_VIEW)
    scores = [shot.score for shot in shots if shot.score is not None]
    worst = replace(
        most_severe(shots),
        score=max(scores, default=None),
        regions=_regions(by_view, len(views) > 1),
    )
    # Each view that is as bad as the worst is named, by its own worst shot.
    alike = (most_severe(own) for own in named.values() if own)
    reasons = [worst.reason, *(x.reason for x in alike if x.verdict == worst.verdict)]
    worst = replace(worst, reason="; ".join(filter(None, dict.fromkeys(reasons))))
    present = {view.casefold() for view, inspections in by_view.items() if inspections}
    if len(views) > 1 and (missing := [view for view in views if view.casefold() not in present]):
        reason = "; ".join(filter(None, [worst.reason, f"no photo of the view {listed(missing)}"]))
        verdict = Verdict.REVIEW if worst.verdict == Verdict.GOOD else worst.verdict
        code = worst.reason_code or ReasonCode.MISSING_VIEW
        return replace(worst, verdict=verdict, reason=reason, reason_code=code)
    return worst


Source = str | os.PathLike[str] | bytes | Array


class Inspector:
    """A model that is ready to inspect photos; `qcsvm.load` gives one. Threads may share it."""

    def __init__(self, stored: ModelFile, jobs: int = 1) -> None:
        self._stored, self._cores = stored, Cores(jobs)

    @property
    def name(self) -> str:
        """The product, as the config's `name` gave it."""
        return self._stored.model.name

    @property
    def pass_below(self) -> float:
        """A part is good only below this score."""
        return self._stored.model.decision.pass_below

    @property
    def fail_from(self) -> float:
        """A part is defective from this score upwards. Between the limits, it goes to review."""
        return self._stored.model.decision.fail_from

    @property
    def threshold(self) -> float:
        """`fail_from`; with a `review_band`, the centre of that band."""
        return self._stored.model.decision.threshold

    @property
    def sha256(self) -> str:
        """The hash of the model file."""
        return self._stored.sha256

    @property
    def views(self) -> tuple[str, ...]:
        """The views that a part needs; empty where a part is one photo."""
        return self._stored.model.views

    def inspect(self, photo: str | os.PathLike[str] | Array, view: str | None = None) -> Inspection:
        """Judge a file, or a camera's frame. What cannot be read gets the verdict `error`.

        A frame has the shape (height, width), or 3 (RGB) or 4 (RGBA) channels last. It holds
        uint8, uint16, or floats from 0 to 1. A file's view may be left to its name.
        """
        with self._cores.task():
            return inspect_photos(self._stored, [photo], [view or ""])[0].inspection

    def inspect_part(self, photos: Mapping[str, str | os.PathLike[str] | Array]) -> Inspection:
        """Judge a part by a photo of each view. With a view missing, it is never `good`."""
        by_view = {view: [self.inspect(photo, view)] for view, photo in photos.items()}
        return part_inspection(self._stored, by_view)


def decoding_of(stored: ModelFile, view: str = "") -> Decoding:
    reader = stored.model.reader_of(view)
    if not isinstance(reader, Decoding):
        raise ConfigError("This takes a model of photos, but the model was trained on a table.")
    return reader


def identified(model: Model, record: PhotoRecord) -> PhotoRecord:
    """With the part and the view that the model finds in its name, or else in its whole path."""
    named = model.naming.named(record)
    part, view = model.naming.part_and_view(record.path.replace(os.sep, "/"))
    return replace(named, part=named.part or part, view=view_for(model, named.view or view))


def view_for(model: Model, view: str) -> str:
    """The model's own spelling. A model without views takes any, and one of a single view none."""
    if not model.views or (len(model.views) == 1 and not view):
        return model.branches[0].view
    return next((own for own in model.views if own.casefold() == view.casefold()), view)


def _read(stored: ModelFile, source: Source, view: str) -> tuple[Photo, str] | Detail:
    model = stored.model
    if not view and len(model.views) > 1 and isinstance(source, str | os.PathLike):
        view = identified(model, PhotoRecord(os.fspath(source), PurePath(source).name, "")).view
    if not model.branches_of(view := view_for(model, view)):
        problem = f"the view {view!r} is unknown" if view else "the photo's view is not known"
        reason = f"{problem}; the model has {listed(model.views)}"
        return Detail.of_failure(reason, ReasonCode.UNKNOWN_VIEW)
    decoding = decoding_of(stored, view)
    try:
        if isinstance(source, str | os.PathLike | bytes):
            return decoding.read(source if isinstance(source, bytes) else Path(source)), view
        return decoding.from_array(source), view
    except PhotoError as error:
        return Detail.of_failure(f"the photo {error}")


def inspect_photos(
    stored: ModelFile, sources: Sequence[Source], views: Sequence[str] | None = None
) -> list[Detail]:
    def batch_key(each: tuple[Photo, str] | Detail) -> object:
        # Stacking 8-bit photos with deeper ones would change their arithmetic.
        return isinstance(each, tuple) and (each[0].pixels.dtype, each[0].pixels.shape, each[1])

    pairs = zip(sources, views or [""] * len(sources), strict=True)
    details: list[Detail] = []
    for _, batch in groupby((_read(stored, source, view) for source, view in pairs), batch_key):
        members = list(batch)
        if read := [each for each in members if isinstance(each, tuple)]:
            photos = [photo for photo, _ in read]
            rows = Rows.of_pictures(np.stack([photo.pixels for photo in photos]))
            judged = stored.model.judge(rows, read[0][1])
            details += [_placed(stored, *pair) for pair in zip(judged, photos, strict=True)]
        else:
            details += [each for each in members if isinstance(each, Detail)]
    return details


def _placed(stored: ModelFile, detail: Detail, photo: Photo) -> Detail:
    """With its places in pixels of the photo as it was taken, before any resizing."""
    inspection, size = detail.inspection, photo.source_size
    if inspection.map is not None:
        x, y = inspection.map.peak(size)
        threshold, passes = stored.model.decision.threshold, inspection.verdict == Verdict.GOOD
        marks = () if passes else inspection.map.marks(threshold, size)
        sizes = tuple(BoxSize.of(mark, stored.model.pixels_per_mm) for mark in marks)
        inspection = replace(inspection, x=x, y=y, boxes=tuple(m.box for m in marks), sizes=sizes)
    if pose := inspection.pose:
        across, down = np.divide(size, size_of(photo.pixels)).tolist()
        rounded = (round(value, 2) for value in (pose.x * across, pose.y * down, pose.angle))
        inspection = replace(inspection, pose=Pose(*rounded))
    return replace(
        detail, inspection=inspection, note=photo.note, size=size, pixels_hash=photo.pixels_hash
    )


def photos_a_batch(model: Model) -> int:
    """Many small photos share the overhead; large ones, and those with maps, go one by one."""
    branch = model.branches[0]
    if not isinstance(branch.reader, Decoding) or branch.reader.size is None or model.has_maps:
        return 1
    return min(max(_PIXELS_A_BATCH // (branch.reader.size[0] * branch.reader.size[1]), 1), 64)


def inspect_stream(
    stored: ModelFile, records: Iterable[PhotoRecord], jobs: int
) -> Iterator[tuple[PhotoRecord, Detail]]:
    """Each photo's result in turn, in constant memory."""
    count, remaining = photos_a_batch(stored.model), iter(records)
    batches = iter(lambda: list(islice(remaining, count)), [])

    def work(batch: list[PhotoRecord]) -> list[tuple[PhotoRecord, Detail]]:
        details = inspect_photos(stored, [x.path for x in batch], [x.view for x in batch])
        return list(zip(batch, details, strict=True))

    for results in ordered_map(work, batches, jobs):
        yield from results
