"""The whole audit of a config's data, with what a finished run adds to it."""

import json
from collections.abc import Sequence
from pathlib import Path

from qcsvm.audit.copies import find_copies
from qcsvm.audit.findings import AFTER_A_RUN, Finding, audit_data
from qcsvm.base.errors import ConfigError, QcsvmError
from qcsvm.base.progress import log
from qcsvm.config.config import read_config
from qcsvm.data.dataset import load_dataset
from qcsvm.experiment.folder import default_folder


def full_audit(
    config_path: Path, overrides: Sequence[str], run_folder: Path | None, jobs: int
) -> list[Finding]:
    config = read_config(config_path, overrides)
    if run_folder and not (run_folder / "summary.json").is_file():
        raise ConfigError(f"{run_folder} is not a finished run: it has no summary.json.")
    dataset = load_dataset(config.data, jobs, config.memory)
    copies = find_copies(dataset.rows, dataset.digests, jobs)
    findings = audit_data(dataset, config.data, config.validation.folds, copies)
    for folder in [run_folder] if run_folder else [config_path.parent, default_folder(config_path)]:
        if (path := folder / "summary.json").is_file():
            try:
                summary = json.loads(path.read_bytes())
                if summary["data"]["fingerprint"] == dataset.fingerprint:
                    later = [Finding(**each) for each in summary["audit"]]
                    return findings + [each for each in later if each.check in AFTER_A_RUN]
                problem = f"The run in {folder} was made on other data."
            except (ValueError, KeyError, TypeError):
                problem = f"{path} is not the summary of a run."
            if run_folder:
                raise QcsvmError(problem)
    log.info("After a run, --run FOLDER also lists the photos most likely to be mislabelled.")
    return findings
