"""Redo the talk's experiments, and print their tables."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from measuring import ROOT, measured_run, print_header, print_row

# The tables whose columns have very different ranges.
UNSCALED = {"diabetes", "liver-disorders"}
LINEAR = [
    "australian_scale",
    "colon-cancer",
    "diabetes",
    "heart_scale",
    "ionosphere_scale",
    "liver-disorders",
    "mushrooms",
]
BY_EXAMPLE = ["dna.scale", "glass.scale", "iris", "vowel.scale", "wine.scale"]
REGRESSION = ["abalone", "bodyfat", "housing_scale", "mpg_scale"]


def grid_of(config, table, *overrides):
    steps = ["features=[standardize]"] if table.name in UNSCALED else []
    grid = measured_run(ROOT / "configs/talk" / config, f"data.path={table}", *steps, *overrides)[1]
    if failed := sum(cell["converged"] != "true" for cell in grid):
        print(f"{table.name}: {failed} of {len(grid)} settings were not certified")
    return [cell for cell in grid if cell["converged"] == "true"]


def best(grid, **wanted):
    cells = [cell for cell in grid if wanted.items() <= cell.items()]
    return min(cells, key=lambda x: (float(x.get("mse") or x["error_percent"]), int(x["nonzeros"])))


def accuracy(cell):
    return f"{100 - float(cell['error_percent']):.1f}"


def linear(folder):
    columns = {
        "lasso": {"learner": "lasso"},
        "SVM": {"learner": "standard_svm"},
        "ℓ1 squared hinge": {"loss": "squared_hinge"},
        "ℓ1 logistic": {"loss": "logistic"},
        "ridge": {"learner": "ridge"},
    }
    print_header("Accuracy % (non-zeros)", *columns)
    for name in LINEAR:
        grid = grid_of("linear.yaml", folder / name)
        cells = [best(grid, **wanted) for wanted in columns.values()]
        print_row(name, *(f"{accuracy(cell)} ({cell['nonzeros']})" for cell in cells))


def by_example(folder):
    print_header("Accuracy %", "kNN (k)", "SRC, basis pursuit", "SRC, de-noising (epsilon)")
    for name in BY_EXAMPLE:
        grid = grid_of("by-example.yaml", folder / name)
        knn, exact = best(grid, learner="knn"), best(grid, epsilon="0")
        noisy = best([cell for cell in grid if cell is not exact], learner="src")
        print_row(
            name,
            f"{accuracy(knn)} ({knn['k']})",
            accuracy(exact),
            f"{accuracy(noisy)} ({noisy['epsilon']})",
        )


def sparrow(folder):
    columns = {
        "kNN": {"weighted": "false"},
        "weighted kNN": {"weighted": "true"},
        "constant": {"order": "constant"},
        "linear": {"order": "linear", "lambda": "0"},
        "linear, best ridge": {"order": "linear"},
        "quadratic, best ridge": {"order": "quadratic"},
    }
    print_header("Mean squared error", *columns)
    for name in REGRESSION:
        grid = grid_of("sparrow.yaml", folder / name)
        print_row(
            name, *(f"{float(best(grid, **wanted)['mse']):.3g}" for wanted in columns.values())
        )


def sparsity(folder):
    grids = {
        name: grid_of("sparsity.yaml", folder / name)
        for name in ("australian_scale", "heart_scale")
    }
    for title, key in (("Support vectors at C", "C"), ("Lasso's non-zeros at lambda", "lambda")):
        values = [cell[key] for cell in grids["heart_scale"] if cell[key]]
        print_header(title, *values)
        for name, grid in grids.items():
            counts = {cell[key]: cell["nonzeros"] for cell in grid}
            print_row(name, *(counts.get(value, "") for value in values))
    lines, sizes = (folder / "a4a").read_bytes().splitlines(), [250, 500, 1000, 2000, 4000]
    learners = "learners=[standard_svm: {kernel: linear, C: 1}, lasso: {lambda: 10}]"
    grids = []
    with tempfile.TemporaryDirectory() as work:
        for size in sizes:
            (part := Path(work) / "part").write_bytes(b"\n".join(lines[:size]))
            grids.append(grid_of("sparsity.yaml", part, learners))
    print_header("On the first n rows of a4a", *map(str, sizes))
    for title, cells in zip(
        ["Support vectors", "Lasso's non-zeros"], zip(*grids, strict=True), strict=True
    ):
        print_row(title, *(cell["nonzeros"] for cell in cells))


def long_table(_):
    """A synthetic table of covertype's shape: 10 numbers and two one-hot codes in 54 columns."""
    rng, count = np.random.default_rng(0), 581_012
    numbers, areas, soils = (
        rng.random((count, 10)),
        rng.integers(11, 15, count),
        rng.integers(15, 55, count),
    )
    truth = numbers @ rng.normal(size=10) + rng.normal(size=55)[soils] + rng.normal(size=count)
    form = "%d " + " ".join(f"{column}:%.4f" for column in range(1, 11)) + " %d:1 %d:1"
    with tempfile.TemporaryDirectory() as work:
        table = Path(work) / "long"
        np.savetxt(
            table, np.column_stack([1 + (truth > np.median(truth)), numbers, areas, soils]), form
        )
        result, grid = measured_run(
            ROOT / "configs/talk/linear.yaml", f"data.path={table}", "learners=[lasso]"
        )
    print_header("Synthetic, 581,012 × 54", "Certified", "Seconds", "Peak GB")
    certified = f"{sum(cell['converged'] == 'true' for cell in grid)} of {len(grid)}"
    print_row(
        "The lasso's path, 10 folds", certified, f"{result.seconds:.0f}", f"{result.gigabytes:.2f}"
    )


if __name__ == "__main__":
    parts = {each.__name__: each for each in (linear, by_example, sparrow, sparsity, long_table)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, help="the folder of tables; see data/README.md")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments.tables)
