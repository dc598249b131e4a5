"""The whole audit of a config's data, with what a finished run adds to it."""

import json
from pathlib import Path

import numpy as np

from qcsvm.core.errors import ConfigError, QcsvmError
from qcsvm.core.progress import log
from qcsvm.data.duplicates.grouping import find_parts
from qcsvm.data.naming import Naming
from qcsvm.evaluation.audit.data_checks import audit_data, too_few
from qcsvm.evaluation.audit.findings import Finding
from qcsvm.evaluation.audit.score_checks import AFTER_A_RUN
from qcsvm.training.config.config import Config
from qcsvm.training.folder import default_folder


def full_audit(
    config: Config, config_path: Path, run_folder: Path | None, jobs: int
) -> list[Finding]:
    if run_folder and not (run_folder / "summary.json").is_file():
        raise ConfigError(f"{run_folder} is not a finished run: it has no summary.json.")
    dataset = config.load_dataset(jobs)
    grouping, copies = find_parts(
        dataset, Naming.of(config.data), config.has_tokens, jobs, always_search=True
    )
    findings = audit_data(dataset, grouping, copies, dataset.classes[~dataset.is_test])
    findings += too_few(
        dataset, grouping, np.flatnonzero(~dataset.is_test), config.validation.folds
    )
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
