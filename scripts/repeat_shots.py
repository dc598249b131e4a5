"""The parts that the search for repeat shots finds, and what they do to a holdout of the tiles."""

import csv
import json
import tempfile
from pathlib import Path

import numpy as np
import yaml
from guard_sets import load, parser_for, parts_of
from measuring import QCSVM, measured

from qcsvm.base.files import csv_bytes


def balanced_error(dataset, groups, seed):
    """Of an SVM on pixels, which gains much from having seen the very part."""
    labels = np.where(dataset.classes == 0, "good", "defective")
    config = {
        "data": {"path": "list.csv", "size": [32, 32]},
        "features": ["lighting", "norm_scale"],
        "learners": [{"svm": {"C": 100, "sigma": 0.5}}],
        "validation": {"holdout": 0.3, "folds": 2, "seed": seed},
    }
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), zip(dataset.names, labels, groups, strict=True)
        (folder / "list.csv").write_bytes(csv_bytes(["path", "label", "group"], rows))
        (folder / "config.yaml").write_text(yaml.safe_dump(config), encoding="utf-8")
        measured(*QCSVM, "run", folder / "config.yaml", "--out", folder / "run")
        summary = json.loads((folder / "run/summary.json").read_bytes())
    return 1 - summary["holdout"]["balanced_accuracy"]


def compare_holdouts(dataset, parts, manifest, seeds):
    with manifest.open(encoding="utf-8") as file:
        group_of = {Path(row["path"]).name: row["group"] for row in csv.DictReader(file)}
    groupings = {
        "no grouping": range(len(parts)),
        "repeat shots": parts,
        manifest.name: [group_of[Path(path).name] for path in dataset.names],
    }
    for name, groups in groupings.items():
        errors = [100 * balanced_error(dataset, groups, seed) for seed in range(seeds)]
        print(f"tile, {name}: balanced error {np.mean(errors):.1f}%,", np.round(errors, 1))


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="holdouts to draw of the tiles")
    options = parser.parse_args()
    for name in options.sets:
        dataset = load(name, options)
        parts = parts_of(dataset)
        shots = np.bincount(parts)
        print(
            f"{name}: {len(parts)} photos, {len(shots)} parts, {np.sum(shots == 6)} of six shots, "
            f"at most {shots.max()}",
            flush=True,
        )
        if name == "tile":
            compare_holdouts(dataset, parts, options.data / "tile-parts.csv", options.seeds)


if __name__ == "__main__":
    main()
