"""Telling that a file has changed, without reading it."""

import os
from typing import NamedTuple


class Stamp(NamedTuple):
    """A file's size, times and inode. The fields are keys of the log."""

    bytes: int
    modified_ns: int
    # A program can set the time of modification back, but not this one. Release 1.0 logged neither
    # this nor the inode.
    changed_ns: int | None
    inode: int | None


def stamp_of(path: str | os.PathLike[str]) -> Stamp | None:
    """None for a file that is gone. A link that leads nowhere is there, and must get `error`."""
    for follows_links in (True, False):
        try:
            status = os.stat(path, follow_symlinks=follows_links)
        except OSError:
            continue
        return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
    return None
