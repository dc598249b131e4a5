"""The audit of a config's data. `run` and `audit` share it, so they agree."""

import json
from dataclasses import replace
from pathlib import Path

from qcsvm.core.errors import ConfigError, QcsvmError
from qcsvm.core.progress import log
from qcsvm.data.catalogue import Naming
from qcsvm.data.dataset import Dataset
from qcsvm.data.duplicates.grouping import find_parts
from qcsvm.experiment.config.config import Config
from qcsvm.experiment.splits.partition import correction_findings, with_holdout
from qcsvm.results.audit.data_checks import audit_data, too_few
from qcsvm.results.audit.findings import Finding
from qcsvm.results.audit.run_checks import split_findings
from qcsvm.results.folder import default_folder
from qcsvm.results.run import Partition

# These checks need the scores of a run.
_AFTER_A_RUN = ("suspect_good", "one_class", "mislabelled")
# These checks repeat messages from the readers of the data, which name files in full.
_QUOTING_READERS = ("layout", "skipped", "decoding")
# These are reasons to stop and add data, so a run says them before it trains.
OF_THE_SPLIT = ("too_few", "leak", "holdout_lacks_kind")


def audited(config: Config, dataset: Dataset, jobs: int) -> tuple[Partition, list[Finding]]:
    """The partition has its holdout, but no folds yet. Nothing is written."""
    found = find_parts(dataset, Naming.of(config.data), jobs)
    partition = with_holdout(dataset, found.grouping, config.validation)
    findings = [
        *audit_data(dataset, found, dataset.classes[partition.training]),
        *too_few(dataset, found.grouping, partition.training, config.validation.folds),
        *split_findings(dataset, partition),
        *correction_findings(dataset, partition),
    ]
    return partition, [_without_folder(finding, dataset) for finding in findings]


def _without_folder(finding: Finding, dataset: Dataset) -> Finding:
    """Make a finding's paths relative, if it quotes a message from the readers of the data."""
    if finding.check not in _QUOTING_READERS:
        return finding
    files = [[dataset.without_folder(file) for file in case] for case in finding.files]
    return replace(finding, message=dataset.without_folder(finding.message), files=files)


def full_audit(
    config: Config, config_path: Path, run_folder: Path | None, jobs: int
) -> list[Finding]:
    """With what a finished run on the same data adds."""
    if run_folder and not (run_folder / "summary.json").is_file():
        raise ConfigError(f"{run_folder} is not a finished run: it has no summary.json.")
    dataset = config.load_dataset(jobs)
    _, findings = audited(config, dataset, jobs)
    for folder in [run_folder] if run_folder else [config_path.parent, default_folder(config_path)]:
        if (path := folder / "summary.json").is_file():
            try:
                summary = json.loads(path.read_bytes())
                if summary["data"]["fingerprint"] == dataset.fingerprint:
                    later = [Finding(**each) for each in summary["audit"]]
                    return findings + [each for each in later if each.check in _AFTER_A_RUN]
                problem = f"The run in {folder} was made on other data."
            except (ValueError, KeyError, TypeError):
                problem = f"{path} is not the summary of a run."
            if run_folder:
                raise QcsvmError(problem)
    log.info("After a run, --run FOLDER also lists the photos most likely to be mislabelled.")
    return findings
