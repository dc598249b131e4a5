"""Numbers and tables as text, for the terminal and the pages alike."""

import math
from collections.abc import Sequence


def percent(share: float | None) -> str:
    """Format a fraction as a percentage with two decimals, or None as `n/a`."""
    return "n/a" if share is None else f"{100 * share:.2f}%"


def bound(share: float) -> str:
    """Format an upper bound as a percentage, rounded up so that the printed bound still holds."""
    return percent(math.ceil(share * 10_000 - 1e-9) / 10_000)


def aligned(rows: Sequence[Sequence[object]], left: int = 1) -> list[str]:
    """Return a table's lines, with the first `left` columns aligned left and the others right."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if place < left else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    ]


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as `1 photo` or `1,200 photos`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
