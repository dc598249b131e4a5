"""Time a first run on tokens, and the run after 10% more photos.

Usage: python scripts/retraining.py VISA

VISA is the published VisA folder, or one class of it. The first run has good parts alone and an
empty cache. Corrections then add a tenth as many photos: once all good, and once a quarter of them
defective, which brings in the SVMs. Only the cache of tokens saves time.
"""

import argparse
import json
import os
import random
import tempfile
from pathlib import Path

from measuring import QCSVM, measured, print_header, print_row

from qcsvm.core.files import csv_bytes

STAGES = ("read", "audit", "features", "search", "refit")


def timed_run(config, out, *options):
    """The seconds of the whole process, and of its stages."""
    seconds = measured(*QCSVM, "run", config, "--out", out, *options).seconds
    timings = json.loads((out / "summary.json").read_bytes())["timings"]
    return seconds, *(timings[stage] for stage in STAGES)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("visa", type=Path)
    parser.add_argument("--photos", type=int, default=410, help="good photos of the first run")
    options = parser.parse_args()
    folder = next(options.visa.resolve().glob("**/Images/Normal")).parent
    good, defective = (sorted((folder / name).glob("*.JPG")) for name in ("Normal", "Anomaly"))
    random.Random(0).shuffle(good)
    count, more = options.photos, options.photos // 10
    labelled = [(path, "good") for path in good]
    defects = [(path, "defective") for path in random.Random(0).sample(defective, more // 4)]
    sheets = {
        "first": labelled[:count],
        "more-good": labelled[count : count + more],
        "more-mixed": (defects + labelled[count + more :])[:more],
    }
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        os.environ["QCSVM_CACHE"] = str(work / "cache")
        for sheet, rows in sheets.items():
            (work / f"{sheet}.csv").write_bytes(csv_bytes(["path", "label"], rows))
        config = work / "experiment.yaml"
        measured(*QCSVM, "init", work / "first.csv", "-o", config)
        times = {"first": timed_run(config, work / "first")}
        for sheet in ("more-good", "more-mixed"):
            corrections = f"data.corrections={work / sheet}.csv"
            times[sheet] = timed_run(config, work / sheet, "--set", corrections)
    print_header("Run", "Photos", "Over the first", "Seconds", *STAGES)
    for sheet, seconds in times.items():
        ratio = f"{seconds[0] / times['first'][0]:.2f}"
        print_row(sheet, len(sheets[sheet]), ratio, *(f"{each:.0f}" for each in seconds))


if __name__ == "__main__":
    main()
