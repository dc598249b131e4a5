"""What `init` found, ready for a template."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from qcsvm.core.errors import listed
from qcsvm.data.labels import distinct

MOST_ROWS_FOR_KERNELS = 20_000


@dataclass(frozen=True)
class Draft:
    template: str
    found: str
    good: tuple[str, ...]
    values: Mapping[str, Any]
    sentences: tuple[str, ...] = ()  # for the user, on what was assumed and how to undo it


def found_line(labels: Sequence[str], noun: str, are_classes: bool = True) -> str:
    counts = Counter(labels)
    commonest = sorted(distinct(counts), key=lambda label: -counts[label])
    each = listed(f"{counts[label]:,} {label!r}" for label in commonest)
    return f"Found {len(labels):,} {noun}{f': {each}' if are_classes else ''}."
