"""Time a first run on tokens, and the run after 10% more photos.

Usage: python scripts/retraining.py VISA

VISA is the published VisA folder, or one class of it. The first run has good parts alone and an
empty cache. Corrections then add a tenth as many photos, a quarter of them defective.
"""

import argparse
import os
import random
import resource
import tempfile
from pathlib import Path

from measuring import QCSVM, measured, print_header, print_row

from qcsvm.base.files import csv_bytes


def timed_run(config, out, *options):
    """Seconds on the clock and of the processor. Other work on the machine moves only the first."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = measured(*QCSVM, "run", config, "--out", out, *options).seconds
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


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
        first = timed_run(config, work / "a")
        second = timed_run(config, work / "b", "--set", "data.corrections=more.csv")
    print_header("", f"First run, {count} photos", f"With {len(added)} more", "Ratio")
    for name, before, after in zip(("Clock", "Processor"), first, second, strict=True):
        print_row(name, f"{before:.0f} s", f"{after:.0f} s", f"{after / before:.2f}")


if __name__ == "__main__":
    main()
