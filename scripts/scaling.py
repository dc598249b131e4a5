"""Time and memory at 1, 3 and 10 times the paper's size, on synthetic joints, within 8 GB."""

import argparse
from pathlib import Path

from measuring import ROOT, joints_in, measured_run, print_header, print_row

WORK = {
    "exact": (
        "Exact, hinge, C 100, sigma 0.5",
        ["learners.svm.loss=hinge", "learners.svm.C=100", "learners.svm.sigma=0.5"],
    ),
    "nystrom": ("The whole grid, nystrom 500", ["learners.svm.nystrom=500"]),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=ROOT / "data/benchmark")
    parser.add_argument("--times", nargs="+", type=int, default=[1, 3, 10])
    parser.add_argument("--parts", nargs="+", choices=WORK, default=list(WORK))
    arguments = parser.parse_args()
    print_header("Work", "Photos", "Seconds", "Peak GB", "Certified", "Best error %", "Vectors")
    for name, overrides in (WORK[part] for part in arguments.parts):
        for count in (4740 * factor for factor in arguments.times):
            result, grid = measured_run(
                ROOT / "configs/paper.yaml",
                f"data.path={joints_in(arguments.work, count)}",
                "validation.preprocessing=per_fold",
                "resources.memory=8GB",
                *overrides,
            )
            certified = [cell for cell in grid if cell["converged"] == "true"]
            best = min(certified, key=lambda cell: float(cell["error_percent"]))
            print_row(
                *(name, f"{count:,}", f"{result.seconds:.0f}", f"{result.gigabytes:.1f}"),
                f"{len(certified)} of {len(grid)}",
                *(f"{float(best['error_percent']):.2f}", f"{int(best['nonzeros']):,}"),
            )
