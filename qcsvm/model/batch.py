"""Judging all the photos, video frames or table rows in the files and folders that a user names."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from qcsvm.core.arrays import Array, slices
from qcsvm.core.errors import QcsvmError
from qcsvm.core.progress import log
from qcsvm.core.rows import Rows
from qcsvm.core.threads import ordered_map
from qcsvm.data.catalogue import PhotoRecord, SkippedFile
from qcsvm.data.folders import is_video
from qcsvm.data.formats import PhotoError
from qcsvm.data.tables import Columns, read_table
from qcsvm.data.videos import frames_of
from qcsvm.model.file import ModelFile
from qcsvm.model.inspection import Detail, Inspection
from qcsvm.model.inspector import identified, inspect_photos, inspect_stream, part_inspection

Judged = Iterator[tuple[PhotoRecord, Detail]]
_ROWS_PER_BATCH = 4096


def judge_paths(stored: ModelFile, paths: Sequence[str], include: str | None, jobs: int) -> Judged:
    """Yield each photo, frame or table row at the given paths, with the model's result for it.

    Whatever cannot be read, including an empty folder, gets the verdict `error`. `include` is a
    pattern that the names of photos must match.
    """
    reader = stored.model.reader_of()
    if isinstance(reader, Columns):
        return (result for path in paths for result in _judge_table(stored, reader, Path(path)))
    return _judge_photos(stored, paths, include, jobs)


def _failure(path: object, reason: object) -> tuple[PhotoRecord, Detail]:
    return PhotoRecord(str(path), str(path), ""), Detail.of_failure(" ".join(str(reason).split()))


def _judge_table(stored: ModelFile, columns: Columns, path: Path) -> Judged:
    try:
        table = read_table(path, columns)
    except (QcsvmError, OSError) as error:
        yield _failure(path, error)
        return
    for part in slices(len(table.lines), _ROWS_PER_BATCH):
        groups = table.groups[part] or [""] * (part.stop - part.start)
        details = stored.model.judge(Rows(table.values).take(part))
        for line, group, detail in zip(table.lines[part], groups, details, strict=True):
            yield PhotoRecord(f"{path}:{line}", "", "", group), detail


def _photos_at(
    path: str, include: str | None, skipped: list[SkippedFile], on_error: Callable[[OSError], None]
) -> Iterable[PhotoRecord]:
    # One photo should not wait for the import of every layout's reader.
    if path.lower().endswith((".png", ".jpg", ".jpeg", ".bmp", ".tif")) and Path(path).is_file():
        return [PhotoRecord(path, Path(path).name, "")]
    from qcsvm.data.layouts import photos_at

    return photos_at(path, include, skipped, on_error)


def _judge_photos(
    stored: ModelFile, paths: Sequence[str], include: str | None, jobs: int
) -> Judged:
    failures: list[tuple[PhotoRecord, Detail]] = []
    skipped: list[SkippedFile] = []

    def photos(path: str) -> Iterator[PhotoRecord]:
        unlisted: list[OSError] = []
        found = 0
        try:
            for record in _photos_at(path, include, skipped, unlisted.append):
                found += 1
                yield identified(stored.model, record)
        except (QcsvmError, OSError) as error:
            failures.append(_failure(path, error))
            return
        for unread in unlisted:
            failures.append(_failure(unread.filename, f"cannot be listed: {unread.strerror}"))
        if not (found or unlisted):
            matching = f" that match {include}" if include else ""
            failures.append(_failure(path, f"the folder holds no photos{matching}"))

    notes: set[str] = set()
    records = (record for path in paths for record in photos(path))
    for are_videos, alike in groupby(records, lambda record: is_video(record.path)):
        for record, detail in (_judge_videos if are_videos else inspect_stream)(
            stored, alike, jobs
        ):
            log_note_once(record.path, detail, notes)
            yield record, detail
    if skipped:
        from qcsvm.data.layouts import log_skipped

        log_skipped(skipped)
    yield from failures


def _frames(videos: Iterable[PhotoRecord]) -> Iterator[tuple[PhotoRecord, Array | PhotoError]]:
    """Yield each frame of the videos as `PATH:NUMBER`, counting from 0, and any failure."""
    for video in videos:
        try:
            for number, pixels in enumerate(frames_of(video.path)):
                # The name is that of the photo which the frame would be, and so names its map.
                name = f"{video.name}.{number:06}.png"
                yield replace(video, path=f"{video.path}:{number}", name=name), pixels
        except PhotoError as error:
            yield video, error


def _judge_videos(stored: ModelFile, videos: Iterable[PhotoRecord], jobs: int) -> Judged:
    def judge(frame: tuple[PhotoRecord, Array | PhotoError]) -> tuple[PhotoRecord, Detail]:
        record, pixels = frame
        if isinstance(pixels, PhotoError):
            return record, Detail.of_failure(f"the video {pixels}")
        return record, inspect_photos(stored, [pixels], [record.view])[0]

    return ordered_map(judge, _frames(videos), jobs)


def log_note_once(path: str, detail: Detail, seen: set[str]) -> None:
    """Warn of anything unusual in how a photo was read, unless it is already in `seen`."""
    if detail.note and detail.note not in seen:
        seen.add(detail.note)
        log.warning("%s %s. This is said once.", path, detail.note)


def by_part(
    stored: ModelFile, results: Iterable[tuple[PhotoRecord, Detail]]
) -> Iterator[tuple[str, Inspection]]:
    """Group the results of photos by part, and yield each part's name and overall result.

    A photo that belongs to no named part or group counts as a part by itself.
    """
    parts: dict[str, dict[str, list[Inspection]]] = defaultdict(lambda: defaultdict(list))
    for record, detail in results:
        name = record.part or record.group or record.pattern_group or record.path
        parts[name][record.view].append(replace(detail.inspection, map=None))
    return ((name, part_inspection(stored, by_view)) for name, by_view in parts.items())
