"""Finding photos by the paths that a tool or a person wrote, often on another machine."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from urllib.parse import unquote

from qcsvm.core.labels import label_key
from qcsvm.data.layouts.folders import is_picture, photos_below

# Label Studio gives an address on its server, and puts a prefix before the name of an upload.
_ADDRESS = re.compile(r"/data/(upload|local-files)/|/?upload/\d+/|\w{2,}://")
_UPLOAD_PREFIX = re.compile(r"(?<=/)[0-9a-f]{8}-(?=[^/]+$)")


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
