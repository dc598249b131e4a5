"""`run --from`: which known defects fare better or worse than they did in an earlier run."""

from dataclasses import replace
from pathlib import Path

from qcsvm.core.errors import ConfigError
from qcsvm.core.files import printable
from qcsvm.core.verdicts import Verdict
from qcsvm.data.dataset import Dataset, PhotoDataset
from qcsvm.data.images import Decoding
from qcsvm.model.file import ModelFile, read_model
from qcsvm.model.inspector import inspect_stream
from qcsvm.results.defect_trials import ChangedVerdict, Retraining
from qcsvm.results.run import RunResult
from qcsvm.results.scores import with_cached_tokens

# These are ordered from the worst verdict for a defective part to the best.
_VERDICTS = Verdict.GOOD, Verdict.REVIEW, Verdict.DEFECTIVE


def earlier_model(run: Path, dataset: Dataset) -> ModelFile:
    """Open the model of the run that `--from` names, or refuse it before any training starts."""
    if not (run / "summary.json").is_file():
        raise ConfigError(
            f"--from takes a finished run, but {run} has no summary.json. Name a folder that "
            "`qcsvm run` wrote."
        )
    stored = read_model(run / "model.qcsvm")
    sides = {
        "this config": (isinstance(dataset, PhotoDataset), dataset.targets.task),
        str(run): (isinstance(stored.model.reader_of(), Decoding), stored.model.targets.task),
    }
    for name, side in sides.items():
        if side != (True, "inspection"):
            raise ConfigError(
                f"--from compares verdicts on photos of defects, but {name} is not an inspection "
                "of photos. Leave out --from."
            )
    return stored


def changed_verdicts(result: RunResult, name: str, earlier: ModelFile, jobs: int) -> Retraining:
    """Compare the new model with an earlier run's, on every photo that is labelled defective."""
    dataset, final = result.dataset, dict(result.decision.final_verdicts)
    assert isinstance(dataset, PhotoDataset)
    if held := result.holdout:
        final |= zip(held.scored.rows.tolist(), held.scored.verdicts.tolist(), strict=True)
    now = {row: str(final[row]) for row in sorted(final) if dataset.classes[row] == 1}
    stored = replace(earlier, model=with_cached_tokens(earlier.model))
    results = inspect_stream(stored, [dataset.catalogue.photos[row] for row in now], jobs)
    changes = [
        ChangedVerdict(printable(record.name), str(detail.inspection.verdict), verdict)
        for (record, detail), verdict in zip(results, now.values(), strict=True)
        if detail.inspection.verdict in _VERDICTS and verdict in _VERDICTS
    ]
    better = [x for x in changes if _VERDICTS.index(x.now) > _VERDICTS.index(x.before)]
    worse = [x for x in changes if _VERDICTS.index(x.now) < _VERDICTS.index(x.before)]
    return Retraining(printable(name), stored.sha256, len(changes), better, worse)
