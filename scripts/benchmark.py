"""Time qcsvm and its peers as whole processes, from image files to the table, on two cores.

It needs the `elpv` extra, and takes about 35 minutes. --parts, --rows and --repeats run less:
`--parts joints --repeats 1` takes about a minute. Run nothing beside it.
"""

import argparse
import compileall
import importlib.util
import json
import os
import statistics
import sys
from dataclasses import replace
from functools import partial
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
# For each of qcsvm's rows in the table of a grid: its title, and the keys that it sets.
OUR_ROWS = {
    "hinge": ("qcsvm, hinge", [HINGE]),
    "losses": ("qcsvm, three losses", []),
    "nested": ("qcsvm, hinge, nested", [HINGE, "validation.nested=true"]),
    "repeated": ("qcsvm, hinge, five repeats", [HINGE, "validation.repeats=5"]),
}
SLOW_ROWS = ["scikit-learn", "intelex"]
IMPORTS_ONLY = "import click, numpy, PIL.Image; from pydantic import BaseModel"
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
    seconds = result.seconds + said["skipped"]
    processor_seconds = result.processor_seconds * seconds / result.seconds
    return replace(result, seconds=seconds, processor_seconds=processor_seconds), said["error"]


def show(name: str, results: list[tuple[Measured, float]], unit: float) -> None:
    seconds = [result.seconds for result, _ in results]
    spread = f" ({min(seconds):.1f} to {max(seconds):.1f})" if len(seconds) > 1 else ""
    median, peak = statistics.median(seconds), max(result.gigabytes for result, _ in results)
    print_row(
        name,
        f"{median:,.1f}{spread}",
        f"{median / unit:.2f}",
        f"{statistics.median(result.processor_seconds for result, _ in results):,.1f}",
        f"{peak:.2f}",
        f"{results[0][1]:.2f}",
    )


def grids(title: str, config: str, words: list[object], arguments: argparse.Namespace) -> None:
    own = {row: OUR_ROWS[row] for row in arguments.rows if row in OUR_ROWS}
    contenders = {"Hand-tuned baseline, hinge": partial(peer, "hand_tuned", words)}
    contenders |= {name: partial(ours, config, words[0], *keys) for name, keys in own.values()}
    # In turns, so that a slow spell of the machine meets all alike.
    rounds = [[run() for run in contenders.values()] for _ in range(arguments.repeats)]
    unit = statistics.median(results[0][0].seconds for results in rounds)
    print_header(
        title, "Seconds", "Over the baseline", "Processor seconds", "Peak GB", "Best error %"
    )
    for name, results in zip(contenders, zip(*rounds, strict=True), strict=True):
        show(name, list(results), unit)
    if "scikit-learn" in arguments.rows:
        show("scikit-learn, hinge (one fold, scaled up)", [peer("grid_search", words)], unit)
    if "intelex" in arguments.rows:
        result = peer("intelex", words, arguments.intelex)
        show("Intel's extension, hinge (one fold, scaled up)", [result], unit)


def interior_points(joints: Path, is_quick: bool) -> None:
    plain = peer("plain_cvxopt_diagonal" if is_quick else "plain_cvxopt", [joints])
    own = ours("paper-cvxopt.yaml", joints, "learners.svm.loss=[hinge,squared_hinge]")
    print_header(
        "Synthetic joints, the two QPs",
        "Seconds",
        "Over qcsvm",
        "Processor seconds",
        "Peak GB",
        "Best error %",
    )
    show("qcsvm, 320 fits", [own], own[0].seconds)
    timed = "8 QPs" if is_quick else "one fold"
    show(f"Plain CVXOPT ({timed}, scaled up)", [plain], own[0].seconds)


def model_of(work: Path, joints: Path) -> Path:
    model = work / "joints.qcsvm"
    measured(*QCSVM, "chain", "load", joints, "scale", "rank", "gram", "solve", "save", model)
    return model


def compare(commands: dict[str, list[object]], over: str, repeats: int) -> None:
    """The medians of some turns, over that of the first command."""
    rounds = [[measured(*words) for words in commands.values()] for _ in range(repeats)]
    print_header("Synthetic joints", "Seconds", f"Over {over}", "Peak GB")
    unit = statistics.median(results[0].seconds for results in rounds)
    for name, results in zip(commands, zip(*rounds, strict=True), strict=True):
        seconds = statistics.median(result.seconds for result in results)
        print_row(name, f"{seconds:.2f}", f"{seconds / unit:.2f}", f"{results[0].gigabytes:.2f}")


def many_photos(work: Path, joints: Path, repeats: int) -> None:
    model, many = model_of(work, joints), joints_in(work, 10_000, seed=1)
    commands = {
        "Decoding 10,000 with Pillow, one thread": [sys.executable, "-c", DECODE_ONLY, many],
        "predict, 10,000": [*QCSVM, "predict", model, many],
        "predict, 10,000, --jobs 1": [*QCSVM, "predict", model, many, "--jobs", 1],
    }
    compare(commands, "decoding", repeats)


def one_photo(work: Path, joints: Path) -> None:
    photo = min(joints.glob("*/*.png"))
    commands = {
        "Importing click, numpy, Pillow and pydantic": [sys.executable, "-c", IMPORTS_ONLY],
        "predict, one photo": [*QCSVM, "predict", model_of(work, joints), photo],
    }
    compare(commands, "importing", 7)


def main() -> None:
    parts = ["joints", "elpv", "interior-point", "predict", "one-photo"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", choices=parts, default=parts)
    parser.add_argument("--quick", action="store_true", help="time 8 plain QPs, and not 32")
    parser.add_argument("--work", type=Path, default=ROOT / "data/benchmark")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument(
        "--rows",
        nargs="*",
        choices=[*OUR_ROWS, *SLOW_ROWS],
        default=list(OUR_ROWS),
        help="the rows of the grids' tables, beside the baseline; by default qcsvm's",
    )
    parser.add_argument(
        "--intelex",
        metavar="PYTHON",
        default=sys.executable,
        help="a Python with scikit-learn-intelex and pillow, if this one lacks them",
    )
    arguments = parser.parse_args()
    lacks_intelex = arguments.intelex == sys.executable and not importlib.util.find_spec(
        "sklearnex"
    )
    if "intelex" in arguments.rows and lacks_intelex:
        parser.error("the row intelex needs `pip install scikit-learn-intelex`, or --intelex")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    joints = joints_in(arguments.work, 4740)
    # pip compiles the modules as it installs them, and the first run compiles the solvers, once.
    compileall.compile_dir(ROOT / "qcsvm", quiet=1)
    ours("paper.yaml", joints, "validation.folds=2", "learners.svm.sigma=0.5")
    if "joints" in arguments.parts:
        grids("Synthetic joints", "paper.yaml", [joints], arguments)
    if "elpv" in arguments.parts:
        write_manifest(manifest := arguments.work / "elpv.csv")
        grids("ELPV", "elpv.yaml", [manifest, "--good", "p0", "p33", "--size", 100, 100], arguments)
    if "interior-point" in arguments.parts:
        interior_points(joints, arguments.quick)
    if "predict" in arguments.parts:
        many_photos(arguments.work, joints, arguments.repeats)
    if "one-photo" in arguments.parts:
        one_photo(arguments.work, joints)


if __name__ == "__main__":
    main()
