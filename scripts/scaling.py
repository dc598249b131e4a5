"""Time and memory at other sizes than the paper's 4,740 examples, on synthetic data, within 8 GB.

The parts `exact` and `nystrom` run grids on the joints. The part `doors` fits one setting through
`run`, `chain` and the estimators, by both solver routes, on the joints and on a table.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from measuring import QCSVM, ROOT, joints_in, measured, measured_run, print_header, print_row

GRIDS = {
    "exact": (
        "Exact, hinge, C 100, sigma 0.5",
        ["learners.svm.loss=hinge", "learners.svm.C=100", "learners.svm.sigma=0.5"],
    ),
    "nystrom": ("The whole grid, nystrom 500", ["learners.svm.nystrom=500"]),
}
ROUTES = ("fast", "interior_point")
TABLE_COLUMNS = 20
# This runs as a process of its own, with the data, the estimator's name and the route as arguments.
ESTIMATOR = """
import sys, pathlib, numpy, PIL.Image
from sklearn.pipeline import make_pipeline
from qcsvm import estimators
data, name, route = pathlib.Path(sys.argv[1]), sys.argv[2], sys.argv[3]
if data.is_dir():
    paths = sorted(data.glob("*/*.png"))
    X = numpy.array([numpy.asarray(PIL.Image.open(path)).ravel() for path in paths])
    y = [path.parent.name != "good" for path in paths]
else:
    table = numpy.loadtxt(data, delimiter=",", skiprows=1)
    X, y = table[:, :-1], table[:, -1]
if name == "SVMGridSearch":
    estimators.SVMGridSearch(C=100, sigma=0.5, norm_scale=True, fisher_threshold=0.1).fit(X, y)
else:
    svm = estimators.SVMClassifier(C=100, sigma=0.5, solver=route)
    make_pipeline(estimators.NormScaler(), estimators.FisherSelector(), svm).fit(X, y)
"""


def table_in(work: Path, count: int) -> Path:
    """Write a table of two overlapping normal classes, and return its path."""
    labels, path = np.arange(count) % 2, work / f"table-{count}.csv"
    values = np.random.default_rng(0).normal(size=(count, TABLE_COLUMNS)) + 0.8 * labels[:, None]
    header = ",".join([*(f"x{column}" for column in range(TABLE_COLUMNS)), "label"])
    work.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, np.column_stack([values, labels]), "%.5g", ",", header=header, comments="")
    return path


def door_commands(data: Path, route: str, scratch: Path) -> Iterator[tuple[str, list[object]]]:
    """Yield each way to fit the hinge at C 100 and sigma 0.5: its name, and its command."""
    config = scratch / "config.yaml"
    config.write_text(
        f"data: {{path: '{data.resolve()}'}}\n"
        "features: [norm_scale, fisher]\n"
        f"learners: [svm: {{C: 100, sigma: 0.5, solver: {route}}}]\n"
        "resources: {memory: 8 GB}\n",
        encoding="utf-8",
    )
    yield "run, 10 folds", [*QCSVM, "run", config, "--out", scratch / "run"]
    if data.is_dir():
        stages = "scale", "rank", "gram", "solve", "--solver", route, "save", scratch / "m.qcsvm"
        yield "chain", [*QCSVM, "chain", "load", data, *stages]
    yield "SVMClassifier", [sys.executable, "-c", ESTIMATOR, data, "SVMClassifier", route]
    if route == "fast":
        words = [sys.executable, "-c", ESTIMATOR, data, "SVMGridSearch", route]
        yield "SVMGridSearch, 10 folds", words


def doors(work: Path, count: int, arguments: argparse.Namespace) -> None:
    for kind in arguments.data:
        data = joints_in(work, count) if kind == "photos" else table_in(work, count)
        for route in arguments.routes:
            with tempfile.TemporaryDirectory() as scratch:
                for name, words in door_commands(data, route, Path(scratch)):
                    result = measured(*words)
                    figures = result.seconds, result.processor_seconds, result.gigabytes
                    print_row(name, kind, f"{count:,}", route, *(f"{x:.1f}" for x in figures))


def grid(work: Path, count: int, name: str, overrides: list[str]) -> None:
    result, cells = measured_run(
        ROOT / "configs/paper.yaml",
        f"data.path={joints_in(work, count)}",
        "validation.preprocessing=per_fold",
        "resources.memory=8GB",
        *overrides,
    )
    certified = [cell for cell in cells if cell["converged"] == "true"]
    best = min(certified, key=lambda cell: float(cell["error_percent"]))
    print_row(
        *(name, f"{count:,}", f"{result.seconds:.0f}", f"{result.gigabytes:.1f}"),
        f"{len(certified)} of {len(cells)}",
        *(f"{float(best['error_percent']):.2f}", f"{int(best['nonzeros']):,}"),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=ROOT / "data/benchmark")
    parser.add_argument("--times", nargs="+", type=float, default=[1, 3, 10])
    parser.add_argument("--parts", nargs="+", choices=[*GRIDS, "doors"], default=list(GRIDS))
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=ROUTES, help="for doors")
    kinds = ["photos", "table"]
    parser.add_argument("--data", nargs="+", choices=kinds, default=kinds, help="for doors")
    arguments = parser.parse_args()
    counts = [round(4740 * factor) for factor in arguments.times]
    for part in arguments.parts:
        if part == "doors":
            print_header("Door", "Data", "Examples", "Route", "Seconds", "Processor", "Peak GB")
        else:
            print_header(
                "Work", "Photos", "Seconds", "Peak GB", "Certified", "Best error %", "Vectors"
            )
        for count in counts:
            if part == "doors":
                doors(arguments.work, count, arguments)
            else:
                grid(arguments.work, count, *GRIDS[part])
