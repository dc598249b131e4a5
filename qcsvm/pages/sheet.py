"""The sign-off sheet: one page to print, from a run or from an evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from qcsvm.core.errors import ConfigError
from qcsvm.core.packing import pack
from qcsvm.core.text import counted
from qcsvm.data.dataset import PhotoDataset
from qcsvm.data.joints import is_synthetic
from qcsvm.model.file import ModelFile, read_model
from qcsvm.pages.rendering import require_page_name, write_page
from qcsvm.results.agreement import Agreement, agreement_of
from qcsvm.results.audit.findings import Finding, case_words
from qcsvm.results.evaluation import Evaluation
from qcsvm.results.rates import InspectionFigures
from qcsvm.results.readiness import Readiness
from qcsvm.results.saved_run import SavedRun, ThresholdChange, require_inspection
from qcsvm.version import __version__

# What one page has room for.
_MOST_KINDS = 8
_MOST_FINDINGS = 6
_SEVERITIES = ("distrust", "warning", "note")


@dataclass(frozen=True)
class Sheet:
    model_path: Path
    stored: ModelFile
    data_path: str
    fingerprint: str
    is_synthetic: bool
    basis: str  # which parts the figures count
    figures: InspectionFigures
    agreement: Agreement | None
    readiness: Readiness | None
    findings: Sequence[Finding]
    looks: str = ""
    failures: Sequence[str] = ()

    def _first_case(self, finding: Finding) -> str:
        first, rest = case_words(finding.files[0], 2, Path(self.data_path)), finding.files[1:]
        return f"{first}, and {len(rest):,} more" if rest else first

    def write(self, path: Path) -> None:
        findings = sorted(self.findings, key=lambda finding: _SEVERITIES.index(finding.severity))
        kinds = self.figures.by_kind
        most_severe = sorted(
            kinds, key=lambda x: (-kinds[x].escaped_parts, -kinds[x].defective_parts)
        )
        shown = {kind: own for kind, own in kinds.items() if kind in most_severe[:_MOST_KINDS]}
        write_page(
            path,
            "sheet.html",
            sheet=self,
            figures=replace(self.figures, by_kind=shown),
            further_kinds=len(kinds) - len(shown),
            findings=findings[:_MOST_FINDINGS],
            further_findings=len(findings[_MOST_FINDINGS:]),
            first_case=self._first_case,
            date=datetime.now().astimezone().strftime("%Y-%m-%d %H:%M UTC%z"),
            version=__version__,
        )


def require_sheet(stored: ModelFile, model_path: Path, path: Path) -> None:
    require_inspection(stored, model_path, "A sign-off sheet")
    require_page_name(path)


def sheet_of_run(run: SavedRun, model_path: Path | None) -> Sheet:
    """`model_path` names the run's model under another rule."""
    stored = read_model(model_path, to_predict=False) if model_path else run.stored
    decision, own = stored.model.decision, run.stored.model
    if model_path and pack(own.model_copy(update={"decision": decision}), {}) != pack(
        stored.model, {}
    ):
        raise ConfigError(
            f"{model_path} is not the model of {run.path} under another rule.\nName the run that "
            "`threshold` made it from, or take new parts to `evaluate --sheet`."
        )
    change = ThresholdChange.of(run, decision)
    tested, data = change.holdout or change.out_of_fold, run.stored.about.data
    looks = ""
    basis = "The training parts, cross-validated. No parts were set aside, so this is optimistic"
    if change.holdout:
        basis = "The holdout, which was set aside before anything was fitted or chosen"
        looks = (run.looks.count() if decision == own.decision else run.look_with(decision)).words
    return Sheet(
        model_path=model_path or run.model_path,
        stored=stored,
        data_path=str(run.data_path),
        fingerprint=data["fingerprint"],
        is_synthetic=data["synthetic"],
        basis=basis,
        figures=tested.inspection_figures,
        agreement=agreement_of(tested.shots, tested.keys, tested.is_defective, tested.passes),
        readiness=change.readiness,
        findings=[*(Finding("format", caution) for caution in run.cautions), *run.findings],
        looks=looks,
    )


def sheet_of_evaluation(
    model_path: Path, stored: ModelFile, data: Path, result: Evaluation, broken: Sequence[str]
) -> Sheet:
    """`broken` names the limits that the figures do not keep."""
    dataset, table, failures = result.dataset, result.assessment.table, list(broken)
    if unreadable := result.unreadable:
        count = counted(len(unreadable), "photo")
        failures.append(f"{count} could not be read. The first: {unreadable[0]}")
    return Sheet(
        model_path=model_path,
        stored=stored,
        data_path=str(data.resolve()),
        fingerprint=dataset.fingerprint,
        is_synthetic=isinstance(dataset, PhotoDataset) and is_synthetic(dataset.file_of(0)),
        basis=f"The labelled parts that qcsvm evaluate inspected at {result.time}",
        figures=table.inspection_figures,
        agreement=agreement_of(table.shots, table.keys, table.is_defective, table.passes),
        readiness=result.readiness,
        findings=result.findings,
        failures=failures,
    )
