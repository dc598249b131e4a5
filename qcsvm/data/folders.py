"""Finding photos on disk: by walking a folder, or by a path written on another machine."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote

from qcsvm.core.labels import label_key

# The last row lists formats that cannot be decoded. Such a photo must cause an error, and not be
# overlooked.
PHOTO_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".dib", ".tif", ".tiff", ".gif", ".webp"),
    *(".pgm", ".ppm", ".pbm", ".pnm", ".pfm"),
    *(".heic", ".heif", ".avif", ".jp2", ".jxl", ".dng", ".raw", ".cr2", ".nef", ".exr", ".tga"),
)
_VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".asf", ".flv", ".ogv", ".3gp"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".mjpg", ".mjpeg", ".h264", ".h265", ".hevc"),
)
# Windows leaves these in folders of photos. Like hidden files, they are not the user's own.
_SYSTEM_FILES = ("thumbs.db", "desktop.ini")
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")
# Label Studio gives an address on its server, and puts a prefix before the name of an upload.
_ADDRESS = re.compile(r"/data/(upload|local-files)/|/?upload/\d+/|\w{2,}://")
_UPLOAD_PREFIX = re.compile(r"(?<=/)[0-9a-f]{8}-(?=[^/]+$)")


def data_folder(data: Path) -> Path:
    """Return the data's folder: `data.path` itself, or the folder of a manifest or a table."""
    return data if data.is_dir() else data.parent


def matches(relative: str, include: str | None) -> bool:
    """Return whether a glob matches the end of a path, ignoring case. `*` also crosses folders."""
    if include is None:
        return True
    pattern = include.replace("\\", "/").replace("**/", "*").casefold()
    return fnmatchcase(f"/{relative.casefold()}", f"*/{pattern}")


def photos_below(
    folder: Path,
    include: str | None = None,
    on_error: Callable[[OSError], None] | None = None,
) -> Iterator[tuple[str, str]]:
    """Yield each image file below a folder, as its relative name and its path.

    Masks are included.
    """
    return (
        (name, path)
        for name, path in files_below(folder, on_error=on_error)
        if is_picture(name) and matches(name, include)
    )


def is_picture(name: str) -> bool:
    """Return whether a file name has the suffix of an image format, readable or not."""
    return name.lower().endswith(PHOTO_SUFFIXES)


def is_video(name: str) -> bool:
    """Return whether a file name has the suffix of a video format."""
    return name.lower().endswith(_VIDEO_SUFFIXES)


def why_no_photo(name: str) -> str:
    """Return the reason to show for a file that is left out because it is not a photo."""
    return "a video, which only `qcsvm predict` reads" if is_video(name) else "not a photo"


def is_listed_photo(relative: str, include: str | None) -> bool:
    """Return whether a relative path names a visible image file that matches `include`."""
    is_hidden = any(map(_is_hidden, relative.split("/")))
    return not is_hidden and is_picture(relative) and matches(relative, include)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS or name.lower() in _SYSTEM_FILES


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


def is_address(written: str) -> bool:
    """Return whether a path is a URL, or an address on Label Studio's server."""
    return bool(_ADDRESS.match(written))


def path_in(written: str) -> str:
    """Return the file path inside a URL, without its query and escapes. A plain path is unchanged.

    For example, `/data/local-files/?d=a%20b.png` gives `a b.png`.
    """
    if not is_address(written):
        return written
    return unquote(written.partition("?d=")[2] or written.partition("?")[0])


def stem_key(file: str) -> str:
    """Return a file name without its case and image suffix, so that `P1.png` equals `p1.jpg`."""
    return label_key(os.path.splitext(file)[0] if is_picture(file) else file)


class PhotoFinder:
    """An index of photos by file name, to resolve paths that were written on another machine.

    Two file names count as the same if `key` gives the same result for both.
    """

    def __init__(self, names: Iterable[str], key: Callable[[str], str] = label_key) -> None:
        self._key, self._by_file, self._uploads = key, defaultdict(list), defaultdict(list)
        for name in names:
            file = name.rpartition("/")[2]
            self._by_file[key(file)].append(name)
            self._uploads[_as_uploaded(file)].append(name)

    @classmethod
    def below(cls, folder: Path) -> "PhotoFinder":
        return cls(name for name, _ in photos_below(folder, on_error=lambda _: None))

    def named_as(self, path: str) -> list[str]:
        """Return the photos that have the same file name as a path, in whichever folder."""
        return self._by_file.get(self._key(path.rpartition("/")[2]), [])

    def find(self, written: str, near: str = "") -> list[str]:
        """Return the photos that best fit a written path. More than one means that it is ambiguous.

        Of the photos with that file name, those win that share the most folder names with `written`
        and with `near`, the name of the file in which the path was written.
        """
        path = path_in(written).replace("\\", "/")
        named = self.named_as(path)
        if not named and (is_address(written) or _UPLOAD_PREFIX.search(path)):
            bare = _UPLOAD_PREFIX.sub("", path).rpartition("/")[2]
            named = self.named_as(bare) or self._uploads.get(_as_uploaded(bare), [])
        if len(named) < 2:
            return named
        folders, near = path.casefold().split("/")[:-1], near.casefold()
        hints = {*folders, *re.split(r"[/_.]", near), *near.split("/")}
        above = [name.casefold().split("/")[:-1] for name in named]
        ranks = [(len(hints.intersection(names)), names == folders) for names in above]
        best = max(ranks)
        return [name for name, rank in zip(named, ranks, strict=True) if rank == best]

    def relocated(self, written: Collection[str]) -> dict[str, str]:
        """Return the present name of each of a manifest's paths, after the photos have been moved.

        One path must end in the other, so `day2/1.png` is never taken for `day1/1.png`. The result
        is empty unless most paths are found, since the photos may simply be missing.
        """
        found, claims = {}, defaultdict(set)
        for path in set(written):
            fitting = [x for x in self.named_as(path) if _end_alike(path, x)]
            if len(fitting) == 1:
                found[path] = fitting[0]
                claims[fitting[0]].add(label_key(path))
        found = {path: name for path, name in found.items() if len(claims[name]) == 1}
        return found if 2 * len(found) > len(set(written)) else {}


def _as_uploaded(file: str) -> str:
    """Return a file name as Label Studio stores it: underscores for spaces, and no brackets."""
    return re.sub(r"[^-\w.]", "", label_key(file.replace(" ", "_")))


def _end_alike(first: str, second: str) -> bool:
    """Return whether the shorter of two paths is the end of the longer one."""
    steps = (reversed(label_key(path).removeprefix("./").split("/")) for path in (first, second))
    return all(one == other for one, other in zip(*steps, strict=False))
