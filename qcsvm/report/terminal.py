"""A run's result as text."""

from collections.abc import Iterator

from qcsvm.audit.findings import finding_lines
from qcsvm.metrics.wording import aligned, figure_lines
from qcsvm.report.pivot import cell_words, pivots
from qcsvm.results.run import RunResult
from qcsvm.search.selection import Cell


def result_lines(result: RunResult) -> Iterator[str]:
    criterion, summary = result.criteria[-1], result.summary

    def entry(cell: Cell | None) -> str:
        if cell is None:
            return ""
        mark = "*" if cell is result.chosen else " " if cell.converged else "!"
        return f"{criterion.spelt(cell.cost)}{mark}{f'({cell.nonzeros:,})':>8}"

    folds = result.features.folds.count
    yield f"{criterion.words.capitalize()} over {folds} folds (support vectors or non-zero weights)"
    for pivot in pivots(result.cells):
        rows = [[*heads, *map(entry, cells)] for heads, cells in pivot.rows]
        header = [*pivot.row_keys, *pivot.columns]
        yield from ("", pivot.title)
        yield from aligned([header, *rows] if any(header) else rows, len(pivot.row_keys))
    fits = summary["fits"]
    yield ""
    yield (
        f"* chosen{'; ! not certified' * (fits['certified_settings'] < fits['settings'])}. "
        f"{fits['certified_settings']:,} of {fits['settings']:,} settings are certified on every "
        f"fold ({fits['total']:,} fits)."
    )
    yield from ("", f"Chosen: {cell_words(result.chosen, result.cells)}")
    certificate = summary["certificate"]
    gap = "" if certificate["gap"] is None else f", duality gap {certificate['gap']:.1e}"
    threshold = f", threshold {summary['threshold']:.4g}" if result.model.targets.good else ""
    rows, nonzeros = summary["data"]["training"], certificate["nonzeros"]
    yield f"Refitted on {rows:,} rows: {nonzeros:,} non-zeros{gap}{threshold}."
    yield from ("", "Cross-validation (optimistic, because these rows also made the choice):")
    yield from figure_lines(summary["cross_validation"], with_confusion=False)
    if summary["holdout"]:
        yield from (
            "",
            f"Holdout ({summary['holdout']['count']:,} rows, scored once by the saved model):",
        )
        yield from figure_lines(summary["holdout"])
    if result.findings:
        yield from ("", "Audit (summary.json names every file):")
        yield from finding_lines(result.findings, most_cases=2)
