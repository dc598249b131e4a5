"""Error rates as text, for the terminal and the report alike."""

from collections.abc import Sequence

from qcsvm.core.text import aligned, bound, counted, percent
from qcsvm.results.rates import ClassFigures, Escapes, Figures, InspectionFigures, RegressionFigures


def rate_rows(figures: InspectionFigures) -> list[tuple[str, str, str, str]]:
    """Return a table row for each sort of error: its name, count of parts, rate and 95% bound."""

    def row(what: str, misses: int, count: int, upper: float) -> tuple[str, str, str, str]:
        if not count:
            return what, "not measured", "", ""
        return what, f"{misses:,} of {count:,}", percent(misses / count), bound(upper)

    def escapes(what: str, counts: Escapes) -> tuple[str, str, str, str]:
        return row(
            what, counts.escaped_parts, counts.tested_defective_parts, counts.escape_rate_upper
        )

    kinds, good = figures.by_kind if len(figures.by_kind) > 1 else {}, figures.good_parts
    return [
        escapes("Escapes", figures),
        *(escapes(f"  {kind}", counts) for kind, counts in kinds.items()),
        row("False rejects", figures.rejected_parts, good, figures.false_reject_rate_upper),
        row("Good, not passed", figures.not_passed_parts, good, figures.not_passed_rate_upper),
    ]


def overall_line(figures: Figures) -> str:
    """Return one line with the overall figures, such as accuracy, AUC and reviews."""
    if isinstance(figures, RegressionFigures):
        return f"Mean squared error {figures.mse:.4g}, mean absolute error {figures.mae:.4g}."
    scores = [("ROC AUC", figures.roc_auc), ("kappa", figures.kappa)]
    parts = [f"{name} {value:.3f}" for name, value in scores if value is not None]
    line = ", ".join([f"Accuracy {percent(figures.accuracy)}", *parts])
    if figures.accuracy is None:
        line = "No defect was tested"
    if figures.parts != figures.count:
        line += f", over {figures.count:,} examples of {counted(figures.parts, 'part')}"
    if figures.reviews and isinstance(figures, InspectionFigures):
        good, defective = figures.reviewed_good_parts, figures.reviewed_defective_parts
        return f"{line}. To review: {good:,} good and {counted(defective, 'defective part')}."
    return f"{line}; {figures.reviews:,} sent to review." if figures.reviews else f"{line}."


def figure_lines(
    figures: Figures, with_confusion: bool = True, notes: Sequence[str] = ()
) -> list[str]:
    """Return the error rates as lines for the terminal, with any notes after the overall line."""
    lines = []
    if isinstance(figures, InspectionFigures):
        lines += aligned([("", "parts", "rate", "95% bound"), *rate_rows(figures)])
    lines += [overall_line(figures), *notes]
    if isinstance(figures, ClassFigures) and with_confusion:
        lines += ["", *confusion_lines("label \\ verdict", figures.confusion)]
    return lines


def confusion_lines(corner: str, confusion: dict[str, dict[str, int]]) -> list[str]:
    """Return a confusion matrix as aligned lines, with `corner` as its top left cell."""
    header = [corner, *next(iter(confusion.values()))]
    return aligned([header, *([name, *row.values()] for name, row in confusion.items())])
