"""Writing a PNG file for each photo, with the explanation of its verdict or its defect map."""

from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from qcsvm.core.errors import ConfigError
from qcsvm.core.files import atomic_file, write_atomically
from qcsvm.core.progress import log
from qcsvm.data.catalogue import PhotoRecord
from qcsvm.model.batch import Judged
from qcsvm.model.file import ModelFile
from qcsvm.model.inspection import Inspection
from qcsvm.model.inspector import decoding_of, identified, inspect_photos
from qcsvm.pages.pictures import map_image


def _unused_path(folder: Path, name: str, kind: str, taken: set[str]) -> Path:
    """Return the path NAME.KIND.png, numbered if that name is in `taken`, and add it there."""
    names = (f"{name}.{kind}{number if number > 1 else ''}.png" for number in count(1))
    free = next(candidate for candidate in names if candidate.casefold() not in taken)
    taken.add(free.casefold())
    return folder / free


def explain_photos(
    stored: ModelFile,
    paths: Sequence[Path],
    view: str,
    folder: Path,
    training_photos: Path,
    jobs: int,
) -> Iterator[tuple[Path, Inspection]]:
    """Inspect each photo, write a PNG that explains its score, and yield the result.

    A photo that could not be scored gets no file.
    """
    from qcsvm.pages.explanation import explanation_png

    taken: set[str] = set()
    for path in paths:
        photo_view = identified(stored.model, PhotoRecord(str(path), path.name, "", view=view)).view
        inspection = inspect_photos(stored, [path], [photo_view])[0].inspection
        if inspection.score is not None:
            photo = decoding_of(stored, photo_view).read(path)
            target = _unused_path(folder, path.stem, "explained", taken)
            picture = explanation_png(
                stored.model, photo, photo_view, path.name, training_photos, jobs
            )
            write_atomically(target, picture)
            log.info("Wrote %s.", target)
        yield path, inspection


def require_maps(stored: ModelFile) -> None:
    """Raise an error unless the model produces defect maps."""
    if not stored.model.has_maps:
        raise ConfigError(
            f"--maps needs a model of tokens, but this one is {stored.about.setting['learner']} on "
            f"{stored.about.setting['features']}. `qcsvm explain` draws a heat map for any model."
        )


def with_maps_written(stored: ModelFile, results: Judged, folder: Path) -> Judged:
    """Pass the inspection results on, and write each one's defect map below `folder`.

    A map keeps its photo's path relative to the input folder or manifest.
    """
    taken: set[str] = set()
    for record, detail in results:
        if detail.inspection.map and detail.size:
            name = Path(record.name)
            name = Path(name.name) if name.anchor or ".." in name.parts else name
            image = map_image(detail.inspection.map, stored.model.decision.threshold, detail.size)
            with atomic_file(
                _unused_path(folder, str(name.with_suffix("")), "map", taken), False
            ) as file:
                image.save(file, "PNG", compress_level=1)
        yield record, detail
