"""Time a first run on tokens, and the run after 10% more photos.

Usage: python scripts/retraining.py VISA

VISA is the published VisA folder, or one class of it. The first run has good parts alone and an
empty cache. Corrections then add a tenth as many photos, a quarter of them defective.
"""

import argparse
import os
import random
import tempfile
from pathlib import Path

from measuring import QCSVM, measured, print_header, print_row

from qcsvm.base.files import csv_bytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("visa", type=Path)
    parser.add_argument("--photos", type=int, default=410, help="good photos of the first run")
    options = parser.parse_args()
    folder = next(options.visa.resolve().glob("**/Images/Normal")).parent
    good, defective = (sorted((folder / name).glob("*.JPG")) for name in ("Normal", "Anomaly"))
    random.Random(0).shuffle(good)
    count, more = options.photos, options.photos // 10
    added = [(path, "defective") for path in random.Random(0).sample(defective, more // 4)]
    added += [(path, "good") for path in good[count : count + more - len(added)]]

    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        os.environ["QCSVM_CACHE"] = str(work / "cache")
        for sheet, rows in (("first", [(path, "good") for path in good[:count]]), ("more", added)):
            (work / f"{sheet}.csv").write_bytes(csv_bytes(["path", "label"], rows))
        config = work / "experiment.yaml"
        measured(*QCSVM, "init", work / "first.csv", "-o", config)
        first = measured(*QCSVM, "run", config, "--out", work / "a")
        corrections = "--set", "data.corrections=more.csv"
        second = measured(*QCSVM, "run", config, "--out", work / "b", *corrections)
    print_header("Photos", "First run, s", "Added", "Second run, s", "Ratio")
    ratio = f"{second.seconds / first.seconds:.2f}"
    print_row(count, f"{first.seconds:.0f}", len(added), f"{second.seconds:.0f}", ratio)


if __name__ == "__main__":
    main()
