"""Writing a picture for each photo: its explanation, or its defect map."""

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


def _unused(folder: Path, name: str, kind: str, taken: set[str]) -> Path:
    """NAME.kind.png, with a number where an earlier photo had that name."""
    names = (f"{name}.{kind}{number if number > 1 else ''}.png" for number in count(1))
    free = next(each for each in names if each.casefold() not in taken)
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
    from qcsvm.pages.explanation import explanation_png

    taken: set[str] = set()
    for path in paths:
        own = identified(stored.model, PhotoRecord(str(path), path.name, "", view=view)).view
        inspection = inspect_photos(stored, [path], [own])[0].inspection
        if inspection.score is not None:
            photo = decoding_of(stored, own).read(path)
            target = _unused(folder, path.stem, "explained", taken)
            picture = explanation_png(stored.model, photo, own, path.name, training_photos, jobs)
            write_atomically(target, picture)
            log.info("Wrote %s.", target)
        yield path, inspection


def require_maps(stored: ModelFile) -> None:
    if not stored.model.has_maps:
        raise ConfigError(
            f"--maps needs a model of tokens, but this one is {stored.about.setting['learner']} on "
            f"{stored.about.setting['features']}. `qcsvm explain` draws a heat map for any model."
        )


def with_maps_written(stored: ModelFile, results: Judged, folder: Path) -> Judged:
    """A map lies where its photo does below the folder or the manifest that was named."""
    taken: set[str] = set()
    for record, detail in results:
        if detail.inspection.map and detail.size:
            name = Path(record.name)
            name = Path(name.name) if name.anchor or ".." in name.parts else name
            image = map_image(detail.inspection.map, stored.model.decision.threshold, detail.size)
            with atomic_file(
                _unused(folder, str(name.with_suffix("")), "map", taken), False
            ) as file:
                image.save(file, "PNG", compress_level=1)
        yield record, detail
