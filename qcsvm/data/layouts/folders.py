"""Finding photos in folders."""

import os
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

# The last row lists formats that cannot be decoded. Such a photo must cause an error, and not be
# overlooked.
PHOTO_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".dib", ".tif", ".tiff", ".gif", ".webp"),
    *(".pgm", ".ppm", ".pbm", ".pnm", ".pfm"),
    *(".heic", ".heif", ".avif", ".jp2", ".jxl", ".dng", ".raw", ".cr2", ".nef", ".exr", ".tga"),
)
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")


def matches(relative: str, include: str | None) -> bool:
    """Return whether a glob matches the end of a path, ignoring case. `*` also crosses folders."""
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
    """Yield each image file below a folder, as its relative name and its path.

    Masks are included.
    """
    return (
        (name, path)
        for name, path in files_below(folder, in_order, on_error)
        if is_picture(name) and matches(name, include)
    )


def is_picture(name: str) -> bool:
    """Return whether a file name has the suffix of an image format, even one that cannot be
    decoded.
    """
    return name.lower().endswith(PHOTO_SUFFIXES)


def is_listed_photo(relative: str, include: str | None) -> bool:
    """Return whether a relative path names a visible image file that matches `include`."""
    is_hidden = any(map(_is_hidden, relative.split("/")))
    return not is_hidden and is_picture(relative) and matches(relative, include)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def files_below(
    folder: Path, in_order: bool = True, on_error: Callable[[OSError], None] | None = None
) -> Iterator[tuple[str, str]]:
    """Yield each file below a folder that is not hidden, as its relative name and its path.

    Symbolic links are followed, unless they make a loop. A folder that cannot be listed raises its
    error, or passes it to `on_error`.
    """

    def walk(current: str, prefix: str, above: tuple[Path, ...]) -> Iterator[tuple[str, str]]:
        try:
            with os.scandir(current) as scan:
                # os.path.isdir also answers for a link that points at itself.
                items = (
                    (item.name, os.path.isdir(item) if item.is_symlink() else item.is_dir())
                    for item in scan
                    if not _is_hidden(item.name)
                )
                start = os.path.join(current, "")
                for name, is_folder in sorted(items) if in_order else items:
                    if is_folder:
                        real = Path(start + name).resolve()
                        if not any(visited.is_relative_to(real) for visited in above):
                            yield from walk(start + name, f"{prefix}{name}/", (*above, real))
                    else:
                        yield prefix + name, start + name
        except OSError as error:
            if on_error is None:
                raise
            error.filename = error.filename or current
            on_error(error)

    return walk(str(folder), "", (folder.resolve(),))
