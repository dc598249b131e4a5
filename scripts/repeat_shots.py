"""The parts that the search for repeat shots finds, and what they do to a holdout of the tiles."""

import csv
from pathlib import Path

import numpy as np
from guard_sets import load, parser_for, parts_of
from PIL import Image
from sklearn.svm import SVC

from qcsvm.data.parts import stratified_split


def kernel_of(paths):
    """Of pixels, on which an SVM gains much from having seen the very part."""
    small = (Image.open(path).convert("L").resize((32, 32), Image.Resampling.BOX) for path in paths)
    pixels = np.array([np.ravel(each) for each in small], float)
    pixels -= pixels.mean(axis=1, keepdims=True)
    pixels /= np.linalg.norm(pixels, axis=1, keepdims=True)
    distances = 2 - 2 * pixels @ pixels.T
    return np.exp(-distances / np.median(distances))


def balanced_error(kernel, classes, groups, seed):
    is_held = stratified_split(classes, classes, groups, [0.8, 0.2], seed) == 1
    svm = SVC(C=100, kernel="precomputed", class_weight="balanced")
    svm.fit(kernel[np.ix_(~is_held, ~is_held)], classes[~is_held])
    truth, guess = classes[is_held], svm.predict(kernel[np.ix_(is_held, ~is_held)])
    return np.mean([np.mean(guess[truth == each] != each) for each in (0, 1)])


def compare_holdouts(paths, classes, parts, manifest, seeds):
    with manifest.open(encoding="utf-8") as file:
        group_of = {Path(row["path"]).name: row["group"] for row in csv.DictReader(file)}
    groupings = {
        "no grouping": np.arange(len(parts)),
        "repeat shots": parts,
        manifest.name: np.array([group_of[Path(path).name] for path in paths]),
    }
    kernel = kernel_of(paths)
    for name, groups in groupings.items():
        errors = [100 * balanced_error(kernel, classes, groups, seed) for seed in range(seeds)]
        spread = np.std(errors, ddof=1) / seeds**0.5
        print(f"tile, {name}: balanced error {np.mean(errors):.1f}% ± {spread:.1f}", flush=True)


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--seeds", type=int, default=30, help="holdouts to draw of the tiles")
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
            manifest = options.data / "tile-parts.csv"
            compare_holdouts(dataset.names, dataset.classes, parts, manifest, options.seeds)


if __name__ == "__main__":
    main()
