"""Time qcsvm and its peers as whole processes, from image files to the table, on two cores.

It needs the `elpv` extra, and takes about 35 minutes. Run nothing beside it.
"""

import argparse
import json
import os
import statistics
import sys
from pathlib import Path

from elpv_manifest import write_manifest
from measuring import (
    QCSVM,
    ROOT,
    Measured,
    joints_in,
    measured,
    measured_run,
    print_header,
    print_row,
)

PER_FOLD = "validation.preprocessing=per_fold"
HINGE = "learners.svm.loss=hinge"
DECODE_ONLY = (
    "import sys, pathlib, numpy, PIL.Image\n"
    "for path in pathlib.Path(sys.argv[1]).glob('*/*.png'): numpy.asarray(PIL.Image.open(path))"
)


def ours(config: str, data: Path, *overrides: str) -> tuple[Measured, float]:
    result, grid = measured_run(
        ROOT / "configs" / config, f"data.path={data}", PER_FOLD, *overrides
    )
    if any(cell["converged"] != "true" or float(cell["gap"]) > 1e-6 for cell in grid):
        sys.exit("A fit was not certified to 1e-6, so its time means nothing.")
    return result, min(float(cell["error_percent"]) for cell in grid)


def peer(name: str, words: list[object], python: str = sys.executable) -> tuple[Measured, float]:
    result = measured(python, ROOT / "scripts/peers.py", name, *words)
    said = json.loads(result.output)
    return Measured(result.seconds + said["skipped"], result.gigabytes, ""), said["error"]


def show(name: str, results: list[tuple[Measured, float]], unit: float) -> None:
    seconds = [result.seconds for result, _ in results]
    spread = f" ({min(seconds):.1f} to {max(seconds):.1f})" * (len(seconds) > 1)
    median, peak = statistics.median(seconds), max(result.gigabytes for result, _ in results)
    print_row(
        name,
        f"{median:,.1f}{spread}",
        f"{median / unit:.2f}",
        f"{peak:.2f}",
        f"{results[0][1]:.2f}",
    )


def grids(title: str, config: str, words: list[object], arguments: argparse.Namespace) -> None:
    contenders = {
        "Hand-tuned baseline, hinge": lambda: peer("hand_tuned", words),
        "qcsvm, hinge": lambda: ours(config, words[0], HINGE),
        "qcsvm, three losses": lambda: ours(config, words[0]),
    }
    # In turns, so that a slow spell of the machine meets all alike.
    rounds = [[run() for run in contenders.values()] for _ in range(arguments.repeats)]
    unit = statistics.median(results[0][0].seconds for results in rounds)
    print_header(title, "Seconds", "Over the baseline", "Peak GB", "Best error %")
    for name, results in zip(contenders, zip(*rounds, strict=True), strict=True):
        show(name, list(results), unit)
    if "slow-peers" in arguments.parts:
        show("scikit-learn, hinge (one fold, scaled up)", [peer("grid_search", words)], unit)
        if arguments.intelex:
            result = peer("intelex", words, arguments.intelex)
            show("scikit-learn-intelex, hinge (one fold, scaled up)", [result], unit)


def interior_points(joints: Path) -> None:
    plain = peer("plain_cvxopt", [joints])
    own = ours("paper-cvxopt.yaml", joints, "learners.svm.loss=[hinge,squared_hinge]")
    print_header(
        "Synthetic joints, the two QPs", "Seconds", "Over qcsvm", "Peak GB", "Best error %"
    )
    show("qcsvm, 320 fits", [own], own[0].seconds)
    show("Plain CVXOPT (one fold, scaled up)", [plain], own[0].seconds)


def prediction(work: Path, joints: Path, repeats: int) -> None:
    model, many = work / "joints.qcsvm", joints_in(work, 10_000, seed=1)
    measured(*QCSVM, "chain", "load", joints, "scale", "rank", "gram", "solve", "save", model)
    commands = {
        "Decoding 10,000 with Pillow, one thread": [sys.executable, "-c", DECODE_ONLY, many],
        "predict, 10,000": [*QCSVM, "predict", model, many],
        "predict, 10,000, --jobs 1": [*QCSVM, "predict", model, many, "--jobs", 1],
        "predict, 4,740": [*QCSVM, "predict", model, joints],
    }
    rounds = [[measured(*words) for words in commands.values()] for _ in range(repeats)]
    print_header("Synthetic joints", "Seconds", "Over decoding", "Peak GB")
    unit = statistics.median(results[0].seconds for results in rounds)
    for name, results in zip(commands, zip(*rounds, strict=True), strict=True):
        seconds = statistics.median(result.seconds for result in results)
        print_row(name, f"{seconds:.1f}", f"{seconds / unit:.2f}", f"{results[0].gigabytes:.2f}")


def main() -> None:
    parts = ["joints", "elpv", "slow-peers", "interior-point", "predict"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--work", type=Path, default=ROOT / "data/benchmark")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument(
        "--intelex", metavar="PYTHON", help="a Python with scikit-learn-intelex and pillow"
    )
    arguments = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    joints = joints_in(arguments.work, 4740)
    # The first run after an install compiles the solver, once.
    ours("paper.yaml", joints_in(arguments.work, 600))
    if "joints" in arguments.parts:
        grids("Synthetic joints", "paper.yaml", [joints], arguments)
    if "elpv" in arguments.parts:
        write_manifest(manifest := arguments.work / "elpv.csv")
        grids("ELPV", "elpv.yaml", [manifest, "--good", "p0", "p33", "--size", 100, 100], arguments)
    if "interior-point" in arguments.parts:
        interior_points(joints)
    if "predict" in arguments.parts:
        prediction(arguments.work, joints, arguments.repeats)


if __name__ == "__main__":
    main()
