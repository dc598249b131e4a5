"""Inspecting photos and parts with a loaded model, for every command and for the Python API."""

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

# A photo is given as its path, as the content of its file, or as an array of pixels.
Source = str | os.PathLike[str] | bytes | Array

_PIXELS_PER_BATCH = 640_000
_MAX_PHOTOS_PER_BATCH = 64


def require_parts(stored: ModelFile) -> None:
    """Raise an error unless the model tells good parts from defective ones."""
    if (task := stored.model.targets.task) != "inspection":
        raise ConfigError(f"A verdict for a part needs inspection, but the model's task is {task}.")


def _severity(result: Inspection | RegionResult) -> tuple[int, float]:
    return BY_SEVERITY.index(result.verdict), result.score or 0


def most_severe(inspections: Sequence[Inspection]) -> Inspection:
    """Return the inspection with the most severe verdict, and then with the highest score."""
    return max(inspections, key=_severity)


def _with_view_named(shot: Inspection, view: str) -> Inspection:
    """Put the view's name before a photo's reason, unless it is there already.

    The model names the view in its own reasons, but a photo that cannot be read never reaches the
    model.
    """
    name = branch_name(view, "")
    is_named = not shot.reason or shot.reason.startswith(name)
    return shot if is_named else replace(shot, reason=f"{name}: {shot.reason}")


def _worst_by_region(
    by_view: Mapping[str, Sequence[Inspection]], has_views: bool
) -> dict[str, RegionResult]:
    """Return each region's worst result among a part's photos.

    If the model has several views, the keys have the form `view/region`.
    """
    worst: dict[str, RegionResult] = {}
    for view, shots in by_view.items():
        for shot in shots:
            for name, result in shot.regions.items():
                key = f"{view}/{name}" if has_views else name
                worst[key] = max(worst.get(key, result), result, key=_severity)
    return worst


def part_inspection(stored: ModelFile, by_view: Mapping[str, Sequence[Inspection]]) -> Inspection:
    """Merge the results of a part's photos, listed by view, into one result for the part.

    A part is `good` only if there is a photo of every view, and all its photos are good.
    """
    require_parts(stored)
    views = stored.model.views
    named = dict(by_view)
    for view, of_view in by_view.items():
        if len(views) > 1 and view in views:
            named[view] = [_with_view_named(shot, view) for shot in of_view]
    shots = [shot for of_view in named.values() for shot in of_view]
    if not shots:
        return Inspection(None, Verdict.ERROR, "the part has no photo", ReasonCode.MISSING_VIEW)
    scores = [shot.score for shot in shots if shot.score is not None]
    worst = replace(
        most_severe(shots),
        score=max(scores, default=None),
        regions=_worst_by_region(by_view, len(views) > 1),
    )
    # The reason also covers each other view whose worst photo has the same verdict.
    worst_of_views = (most_severe(of_view) for of_view in named.values() if of_view)
    reasons = [worst.reason]
    reasons += [shot.reason for shot in worst_of_views if shot.verdict == worst.verdict]
    worst = replace(worst, reason="; ".join(filter(None, dict.fromkeys(reasons))))
    present = {view.casefold() for view, inspections in by_view.items() if inspections}
    if len(views) > 1 and (missing := [view for view in views if view.casefold() not in present]):
        reason = "; ".join(filter(None, [worst.reason, f"no photo of the view {listed(missing)}"]))
        verdict = Verdict.REVIEW if worst.verdict == Verdict.GOOD else worst.verdict
        code = worst.reason_code or ReasonCode.MISSING_VIEW
        return replace(worst, verdict=verdict, reason=reason, reason_code=code)
    return worst


class Inspector:
    """A model that is ready to inspect photos; `qcsvm.load` gives one. Threads may share it."""

    def __init__(self, stored: ModelFile, jobs: int = 1) -> None:
        self._stored, self._cores = stored, Cores(jobs)

    @property
    def name(self) -> str:
        """The name of the product, as the config's `name` gave it."""
        return self._stored.model.name

    @property
    def pass_below(self) -> float:
        """The score below which a part is good."""
        return self._stored.model.decision.pass_below

    @property
    def fail_from(self) -> float:
        """The score from which a part is defective. Between the two limits, it goes to review."""
        return self._stored.model.decision.fail_from

    @property
    def threshold(self) -> float:
        """The same as `fail_from`, or the centre of the `review_band` if there is one."""
        return self._stored.model.decision.threshold

    @property
    def sha256(self) -> str:
        """The SHA-256 hash of the model file, in hexadecimal."""
        return self._stored.sha256

    @property
    def views(self) -> tuple[str, ...]:
        """The names of the camera views that a part needs, or none if a part is one photo."""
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
    """Return the settings by which the model reads a view's photos, or refuse a table model."""
    reader = stored.model.reader_of(view)
    if not isinstance(reader, Decoding):
        raise ConfigError("This takes a model of photos, but the model was trained on a table.")
    return reader


def identified(model: Model, record: PhotoRecord) -> PhotoRecord:
    """Fill in a photo's part and view from its file name, or else from its whole path."""
    named = model.naming.named(record)
    part, view = model.naming.part_and_view(record.path.replace(os.sep, "/"))
    return replace(named, part=named.part or part, view=view_for(model, named.view or view))


def view_for(model: Model, view: str) -> str:
    """Return the model's own spelling of a view's name, or the name as given if it is unknown.

    A model without views accepts any name, and a model with a single view accepts an empty one.
    """
    if not model.views or (len(model.views) == 1 and not view):
        return model.branches[0].view
    return next((name for name in model.views if name.casefold() == view.casefold()), view)


def _read(stored: ModelFile, source: Source, view: str) -> tuple[Photo, str] | Detail:
    """Return a photo's pixels and its view, or an `error` result if either cannot be had."""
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
    stored: ModelFile,
    sources: Sequence[Source],
    views: Sequence[str] | None = None,
    keeps_lattice: bool = False,
) -> list[Detail]:
    """Read and judge photos, and return a result for each, in the same order.

    `views` names the view of each photo. A photo that cannot be read gets the verdict `error`.
    With `keeps_lattice`, each result holds a sample of the pixels, which shows a frozen camera.
    """

    def batch_key(item: tuple[Photo, str] | Detail) -> object:
        if isinstance(item, Detail):
            return None
        photo, view = item
        # Stacking 8-bit photos with deeper ones would change their arithmetic.
        return photo.pixels.dtype, photo.pixels.shape, view

    pairs = zip(sources, views or [""] * len(sources), strict=True)
    details: list[Detail] = []
    for _, batch in groupby((_read(stored, source, view) for source, view in pairs), batch_key):
        members = list(batch)
        if read := [item for item in members if isinstance(item, tuple)]:
            photos = [photo for photo, _ in read]
            rows = Rows.of_pictures(np.stack([photo.pixels for photo in photos]))
            judged = stored.model.judge(rows, read[0][1], [x.source_size for x in photos])
            for detail, photo in zip(judged, photos, strict=True):
                placed = _with_positions(stored, detail, photo)
                details.append(replace(placed, lattice=photo.lattice) if keeps_lattice else placed)
        else:
            details += [item for item in members if isinstance(item, Detail)]
    return details


def _with_positions(stored: ModelFile, detail: Detail, photo: Photo) -> Detail:
    """Add the peak, the boxes and the pose to a result, in pixels of the original photo."""
    inspection, size = detail.inspection, photo.source_size
    if inspection.map is not None:
        x, y = inspection.map.peak(size)
        threshold, passes = stored.model.decision.threshold, inspection.verdict == Verdict.GOOD
        marks = () if passes else inspection.map.marks(threshold, size)
        sizes = tuple(BoxSize.of(mark, stored.model.pixels_per_mm) for mark in marks)
        inspection = replace(
            inspection, x=x, y=y, boxes=tuple(mark.box for mark in marks), sizes=sizes
        )
    if pose := inspection.pose:
        across, down = np.divide(size, size_of(photo.pixels)).tolist()
        rounded = (round(value, 2) for value in (pose.x * across, pose.y * down, pose.angle))
        inspection = replace(inspection, pose=Pose(*rounded))
    return replace(
        detail, inspection=inspection, note=photo.note, size=size, pixels_hash=photo.pixels_hash
    )


def photos_per_batch(model: Model) -> int:
    """Return how many photos to judge at once.

    Small photos are batched to share the overhead. Large ones, and those that get defect maps, go
    one by one.
    """
    branch = model.branches[0]
    if not isinstance(branch.reader, Decoding) or branch.reader.size is None or model.has_maps:
        return 1
    width, height = branch.reader.size
    return min(max(_PIXELS_PER_BATCH // (width * height), 1), _MAX_PHOTOS_PER_BATCH)


def inspect_stream(
    stored: ModelFile, records: Iterable[PhotoRecord], jobs: int
) -> Iterator[tuple[PhotoRecord, Detail]]:
    """Judge photos on `jobs` threads and yield their results in order, in constant memory."""
    count, remaining = photos_per_batch(stored.model), iter(records)
    batches = iter(lambda: list(islice(remaining, count)), [])

    def work(batch: list[PhotoRecord]) -> list[tuple[PhotoRecord, Detail]]:
        paths = [record.path for record in batch]
        details = inspect_photos(stored, paths, [record.view for record in batch])
        return list(zip(batch, details, strict=True))

    for results in ordered_map(work, batches, jobs):
        yield from results
