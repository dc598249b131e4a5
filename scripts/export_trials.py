"""Export a model of each pipeline, with many probes, for scripts/runtimes.py.

The photos are synthetic joints, and no model has seen those that it is tried on.
"""

import argparse
from pathlib import Path

import numpy as np
import yaml
from measuring import joints_in

import qcsvm
from qcsvm.core.files import write_atomically
from qcsvm.export.agreement import Probe, checked_export, own_result, write_probes
from qcsvm.export.plan import Plan
from qcsvm.export.trials import own_trials, trials_from
from qcsvm.model.file import read_model

SMALL = {"resize": {"width": 128, "height": 32}}
SVM = {"svm": {"C": 1000, "sigma": "auto"}}
MODELS = {
    "pixels": (["norm_scale", "fisher"], SVM),
    "aligned": ([SMALL, "align", "lighting", "norm_scale", "fisher"], SVM),
    "patches": (["patches", "standardize"], SVM),
    "neighbours": ([SMALL, "standardize"], {"knn": {"k": 5, "weighted": True}}),
    "embedding": ([{"embedding": {"size": 112}}, "standardize"], SVM),
    "tokens": ([{"tokens": {"size": 168}}], "local_svm"),
}


def trained(name, photos, folder):
    features, learner = MODELS[name]
    config = {"data": {"path": str(photos)}, "features": features, "learners": [learner]}
    (folder / f"{name}.yaml").write_text(yaml.safe_dump(config | {"validation": {"folds": 3}}))
    qcsvm.run(folder / f"{name}.yaml", folder / name)
    return read_model(folder / name / "model.qcsvm")


def export(stored, precision, fresh, out):
    """The margin comes from the model's own trials, as it does without --check."""
    plan = Plan.of(stored, precision)
    result = checked_export(plan, own_trials(plan))
    results = [(trial, own_result(plan, trial)) for trial in trials_from(fresh, plan)]
    decision = stored.model.decision
    low, high = decision.pass_below - result.margin, decision.fail_from + result.margin
    probes = [
        Probe(t, x.score, "review" if low <= x.score < high else x.verdict) for t, x in results
    ]
    write_probes(plan, probes, out)
    write_atomically(out, result.content)
    print(
        f"{out}: error {result.error:.1e}, margin {result.margin:g}, {len(result.flipped)} flipped"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()
    photos, fresh = joints_in(folder, 120), joints_in(folder, 100, seed=1)
    for name in arguments.models:
        stored = trained(name, photos, folder)
        for precision in (np.float32, np.float64):
            export(stored, precision, fresh, folder / f"{name}-{precision.__name__}.onnx")


if __name__ == "__main__":
    main()
