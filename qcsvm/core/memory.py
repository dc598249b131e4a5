"""How much memory this process may use."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

DEFAULT_SHARE = 0.7
# The interpreter, the libraries and the compiled code.
PROGRAM_BYTES = 350_000_000


def default_budget() -> int:
    return int(DEFAULT_SHARE * min(psutil.virtual_memory().total, *_limits(), sys.maxsize))


def _limits() -> Iterator[int]:
    """What containers, batch schedulers and `ulimit` allow on Linux."""
    if sys.platform == "linux":
        address_space = psutil.Process().rlimit(psutil.RLIMIT_AS)[0]
        if address_space > 0:
            yield address_space
        with contextlib.suppress(OSError):
            yield from cgroup_limits(Path("/proc/self/cgroup").read_text(), Path("/sys/fs/cgroup"))


def cgroup_limits(membership: str, root: Path) -> Iterator[int]:
    """The limits of a process's control groups, version 1 or 2, and of all groups above them."""
    for line in membership.splitlines():
        group = Path(line.split(":", 2)[2].lstrip("/"))
        for level in (group, *group.parents):
            for file in (
                root / level / "memory.max",
                root / level / "memory.high",  # above it, a job is slowed almost to a halt
                root / "memory" / level / "memory.limit_in_bytes",
            ):
                with contextlib.suppress(OSError, ValueError):
                    yield int(file.read_text())


def gigabytes(count: float) -> str:
    return f"{count / 1e9:,.2f} GB"
