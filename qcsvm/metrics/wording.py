"""The figures in words, for the terminal and the report alike."""

import math
from collections.abc import Sequence

from qcsvm.metrics.bounds import parts_needed
from qcsvm.metrics.figures import Figures


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{100 * share:.2f}%"


def bound(share: float) -> str:
    """Rounded up, so that the printed bound still holds."""
    return percent(math.ceil(share * 10_000 - 1e-9) / 10_000)


def aligned(rows: Sequence[Sequence[object]], left: int = 1) -> list[str]:
    """Lines of a table whose first `left` columns are text."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if place < left else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    ]


def rate_rows(figures: Figures) -> list[tuple[str, str, str, str]]:
    """What was missed, how many of how many, the rate, and its bound."""

    def row(what: str, part: Figures, miss: str, of: str) -> tuple[str, str, str, str]:
        count = f"{part[miss + 's']:,} of {part[of]:,}"
        return what, count, percent(part[f"{miss}_rate"]), bound(part[f"{miss}_rate_upper"])

    kinds = figures["by_kind"] if len(figures["by_kind"]) > 1 else {}
    return [
        row("Escapes", figures, "escape", "defective"),
        *(row(f"  {kind}", part, "escape", "defective") for kind, part in kinds.items()),
        row("False rejects", figures, "false_reject", "good"),
    ]


def overall_line(figures: Figures) -> str:
    if "mse" in figures:
        return f"Mean squared error {figures['mse']:.4g}, mean absolute error {figures['mae']:.4g}."
    scores = [("ROC AUC", figures["roc_auc"]), ("kappa", figures["kappa"])]
    parts = [f"{name} {value:.3f}" for name, value in scores if value is not None]
    reviews = f"; {figures['reviews']:,} sent to review" if figures["reviews"] else ""
    return ", ".join([f"Accuracy {percent(figures['accuracy'])}", *parts]) + f"{reviews}."


def figure_lines(figures: Figures, with_confusion: bool = True) -> list[str]:
    lines = [overall_line(figures)]
    if "escapes" in figures:
        lines += aligned([("", "count", "rate", "95% bound"), *rate_rows(figures)])
    if "confusion" in figures and with_confusion:
        confusion = figures["confusion"]
        header = ["label \\ verdict", *next(iter(confusion.values()))]
        lines += [
            "",
            *aligned([header, *([name, *row.values()] for name, row in confusion.items())]),
        ]
    return lines


def shortfall(figures: Figures, rate: float, where: str) -> str | None:
    """Why the figures do not show the escape rate, and what would."""
    if figures["escape_rate_upper"] <= rate:
        return None
    escapes, count = figures["escapes"], figures["defective"]
    return (
        f"{where} cannot show an escape rate of {100 * rate:g}%: {escapes:,} of {count:,} "
        f"defective parts escaped, which shows only {bound(figures['escape_rate_upper'])}. It "
        f"takes {parts_needed(escapes, rate) - count:,} more defective parts, if none escapes."
    )
