"""Finding photos in folders, and their labels in the folders' names."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from qcsvm.base.errors import ConfigError, QcsvmError, listed
from qcsvm.data.catalogue import PhotoRecord
from qcsvm.data.labels import label_key, require_good

# The second line holds formats that we cannot decode: a photo must fail loudly, not go unseen.
PHOTO_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".dib", ".tif", ".tiff", ".gif", ".webp"),
    *(".pgm", ".ppm", ".pbm", ".pnm", ".pfm"),
    *(".heic", ".heif", ".avif", ".jp2", ".jxl", ".dng", ".raw", ".cr2", ".nef", ".exr", ".tga"),
)
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")
_SPLIT_FOLDER = re.compile(r"(train(ing)?|test(ing)?|val(id(ation)?)?)([ _-]?(data|set|images))?")


def matches(relative: str, include: str | None) -> bool:
    """Whether a glob matches the end of a path, in any case. `*` also crosses folders."""
    if include is None:
        return True
    pattern = include.replace("\\", "/").replace("**/", "*").casefold()
    return fnmatchcase(f"/{relative.casefold()}", f"*/{pattern}")


def photos_below(
    folder: Path,
    include: str | None = None,
    in_order: bool = True,
    on_error: Callable[[OSError], None] | None = None,
) -> Iterator[tuple[str, str]]:
    """Each photo's path relative to the folder, and its path to open."""

    def walk(current: str, prefix: str, above: tuple[Path, ...]) -> Iterator[tuple[str, str]]:
        try:
            with os.scandir(current) as scan:
                # os.path.isdir also answers for a link that points at itself.
                items = (
                    (item.name, os.path.isdir(item) if item.is_symlink() else item.is_dir())
                    for item in scan
                    if not (item.name.startswith(".") or item.name in _SYSTEM_FOLDERS)
                )
                start = os.path.join(current, "")
                for name, is_folder in sorted(items) if in_order else items:
                    if is_folder:
                        real = Path(start + name).resolve()
                        if not any(visited.is_relative_to(real) for visited in above):
                            yield from walk(start + name, f"{prefix}{name}/", (*above, real))
                    elif name.lower().endswith(PHOTO_SUFFIXES) and matches(prefix + name, include):
                        yield prefix + name, start + name
        except OSError as error:
            if on_error is None:
                raise
            error.filename = error.filename or current
            on_error(error)

    return walk(str(folder), "", (folder.resolve(),))


def class_folders(relative: str) -> list[str]:
    """The folders above a photo, less those such as `train` and `test_data`."""
    folders = relative.split("/")[:-1]
    return [name for name in folders if not _SPLIT_FOLDER.fullmatch(name.casefold())]


def labelled_photos(
    folder: Path, good: Sequence[str], include: str | None, needs_good: bool = True
) -> list[PhotoRecord]:
    """The photos below a folder. Labels are the folders at the depth where `good` is found."""
    found = dict(photos_below(folder, include))
    if not found:
        advice = f" that match data.include ({include})" if include else ""
        raise QcsvmError(f"{folder} holds no photos{advice}.")
    folders = {relative: class_folders(relative) for relative in found}
    layouts = {tuple(names) for names in folders.values()}
    if needs_good and any(layouts):
        require_good(good, (name for names in layouts for name in names))
    depth = _label_depth(folder, layouts, good)
    if unlabelled := [relative for relative, names in folders.items() if len(names) <= depth]:
        raise QcsvmError(
            f"In {folder}, no folder gives a label to {listed(unlabelled, 5)}.\nMove each photo "
            "into a folder such as good/ or defective/, or leave it out with data.include."
        )
    return [
        PhotoRecord(path, relative, folders[relative][depth]) for relative, path in found.items()
    ]


def _label_depth(folder: Path, layouts: set[tuple[str, ...]], good: Sequence[str]) -> int:
    keys = {label_key(label) for label in good}
    example_at: dict[int, str] = {}
    for names in sorted(layouts):
        depths = [depth for depth, name in enumerate(names) if label_key(name) in keys]
        if depths:
            example_at.setdefault(depths[0], "/".join(names))
    if len(example_at) > 1:
        raise ConfigError(
            f"In {folder}, the good label appears at different depths "
            f"({listed(example_at.values())}), so it is unclear which folders are labels.\n"
            "Move the folders, narrow data.include, or write a manifest."
        )
    return min(example_at, default=0)
