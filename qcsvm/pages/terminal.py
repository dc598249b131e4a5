"""The summary of a finished run that is printed in the terminal."""

from collections.abc import Iterator

from qcsvm.core.text import aligned
from qcsvm.pages.pivot import pivots, setting_words
from qcsvm.results.defect_trials import Retraining, planted_lines
from qcsvm.results.findings import finding_lines
from qcsvm.results.grid import CrossValidationResult
from qcsvm.results.readiness import readiness_lines
from qcsvm.results.run import BranchSearch, RunResult


def result_lines(result: RunResult, retraining: Retraining | None) -> Iterator[str]:
    """Yield the lines of a run's summary: error rates, settings tried, and audit findings."""
    if result.readiness and result.readiness.comes_first:
        yield from readiness_lines(result.readiness)
    if holdout := result.holdout:
        yield f"Holdout ({holdout.figures.count:,} examples, scored by the saved model):"
        yield from (*holdout.lines(), "")
    out_of_fold = result.out_of_fold
    yield "Cross-validation (optimistic, because these examples also made the choice):"
    yield from out_of_fold.lines(with_confusion=False)
    if result.model.targets.good:
        yield from result.rule_lines()
    if retraining:
        yield from retraining.lines()
    yield from planted_lines(result.planted_defects)
    for search in result.searches:
        if search.name:
            yield from ("", f"For the {search.name}:")
        if not search.has_one_class:
            yield from _grid_lines(search)
        certificate = search.certificate
        gap = "" if certificate.gap is None else f", duality gap {certificate.gap:.1e}"
        yield from ("", f"Chosen: {setting_words(search.chosen, search.cv_results)}")
        yield f"Refitted on {len(search.rows):,} examples: {certificate.nonzeros:,} non-zeros{gap}."
        if seconds := search.seconds(search.chosen) if search.chosen.maps else None:
            yield f"A photo took {1000 * seconds:,.0f} ms on one core, once it was read."
        if search.learning_curve:
            yield search.learning_curve.sentence
    if result.findings:
        yield from ("", "Audit (summary.json names every file):")
        yield from finding_lines(result.findings, result.data_path, 2)


def _grid_lines(search: BranchSearch) -> Iterator[str]:
    """Yield text tables of the cross-validated cost and model size of every setting tried."""
    criterion, folds = search.criteria[-1], search.folds.count

    def entry(cv_result: CrossValidationResult | None) -> str:
        if cv_result is None:
            return ""
        mark = "*" if cv_result is search.chosen else " " if cv_result.converged else "!"
        return f"{criterion.spelt(cv_result.cost)}{mark}{f'({cv_result.nonzeros:,})':>8}"

    words = criterion.words[0].upper() + criterion.words[1:]
    yield from ("", f"{words} over {folds} folds (support vectors or non-zero weights)")
    for pivot in pivots(search.cv_results):
        rows = [[*heads, *map(entry, cv_results)] for heads, cv_results in pivot.rows]
        header = [*pivot.row_keys, *pivot.columns]
        yield from ("", pivot.title)
        yield from aligned([header, *rows] if any(header) else rows, len(pivot.row_keys))
    count = len(search.cv_results)
    certified = sum(cv_result.converged for cv_result in search.cv_results)
    marks = "* chosen; ! not certified" if certified < count else "* chosen"
    yield ""
    yield (
        f"{marks}. {certified:,} of {count:,} settings are certified on every fold "
        f"({count * folds:,} fits)."
    )
