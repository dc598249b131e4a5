"""Measure the promises of docs/sign-off.md and docs/line.md on synthetic joints."""

import argparse
import json
import logging
import os
import tempfile
from pathlib import Path

import numpy as np
from measuring import QCSVM, ROOT, joints_in, measured, print_header, print_row
from scipy.ndimage import gaussian_filter

import qcsvm
from qcsvm.data.images import Decoding
from qcsvm.model.file import read_model
from qcsvm.model.inspector import inspect_photos
from qcsvm.station.drift import DriftMonitor

CHANGES = {
    "10% darker": lambda pixels: 0.9 * pixels,
    "5% darker": lambda pixels: 0.95 * pixels,
    "Out of focus (sigma 0.5 pixels)": lambda pixels: gaussian_filter(pixels, (0.5, 0.5, 0)),
    "Fixture moved by 3 pixels": lambda pixels: np.roll(pixels, 3, axis=0),
}


def trained(paths, work, **overrides):
    work.mkdir()
    lines = [f"{path},{path.parent.name}" for path in paths]
    (work / "photos.csv").write_text("\n".join(["path,label", *lines]), encoding="utf-8")
    grid = {"loss": "squared_hinge", "C": [1, 10, 100], "sigma": [0.1, 0.2, 0.5]}
    overrides |= {"data.path": work / "photos.csv", "learners": [{"svm": grid}], "validation": {}}
    qcsvm.run(ROOT / "configs/paper.yaml", work / "run", overrides=overrides)
    return work / "run/model.qcsvm"


def details_of(model, frames):
    stored = read_model(model)
    batches = (frames[start : start + 64] for start in range(0, len(frames), 64))
    return [detail for batch in batches for detail in inspect_photos(stored, batch)]


def escapes(pool, fresh, work, repeats):
    """Whole runs, the choice of a setting included, each on its own draw from the pool."""
    defects = [frame for label, frame in fresh if label != "good"]
    print_header("Promised", "Training photos", "Runs that kept it", "Mean escapes", "Worst")
    for rate, count in ((0.05, 600), (0.01, 1200)):
        rates = []
        for repeat in range(repeats):
            paths = np.random.default_rng(repeat).choice(pool, count, replace=False)
            rule = {"max_escape_rate": rate, "review_unlike": False}
            model = trained(paths, work / f"{rate}-{repeat}", decision=rule)
            rates.append(
                np.mean([x.inspection.verdict == "good" for x in details_of(model, defects)])
            )
        kept = f"{sum(each <= rate for each in rates)} of {repeats}"
        print_row(f"{rate:.0%}", f"{count:,}", kept, f"{np.mean(rates):.2%}", f"{max(rates):.2%}")


def drift(model, frames):
    rng, usual = np.random.default_rng(0), details_of(model, frames)
    unlike = np.mean([detail.inspection.verdict == "review" for detail in usual])

    def alarms(details, count):
        monitor = DriftMonitor()
        return (
            monitor.observe(*details[each].guard_results[0][1:])
            for each in rng.integers(len(details), size=count)
        )

    false_alarms = sum(map(bool, alarms(usual, 200_000)))
    print(f"\n{unlike:.2%} of {len(frames):,} ordinary photos went to review.")
    print(f"{false_alarms} false drift alarms in 200,000 random draws from them.")
    print_header("Change", "Median delay, in photos", "Longest of 100")
    for name, change in CHANGES.items():
        changed = [np.rint(change(frame.astype(float))).astype(np.uint8) for frame in frames[::10]]
        details = details_of(model, changed)
        delays = [
            next((n for n, x in enumerate(alarms(details, 5000), 1) if x), 5000) for _ in range(100)
        ]
        print_row(name, f"{np.median(delays):.0f}", max(delays))


def watch_memory(model, pool, work):
    print_header("Photos watched", "Logged", "Seconds", "Peak MB")
    for count in (10_000, 100_000):
        (folder := work / f"in-{count}").mkdir()
        for number in range(count):
            os.symlink(pool[number % len(pool)], folder / f"{number}.png")
        log = work / f"{count}.jsonl"
        result = measured(*QCSVM, "watch", model, folder, "--once", "--log", log)
        with log.open("rb") as lines:
            logged = len({json.loads(line)["path"] for line in lines})
        print_row(
            f"{count:,}", f"{logged:,}", f"{result.seconds:.0f}", f"{1000 * result.gigabytes:.0f}"
        )


if __name__ == "__main__":
    parts = ["escapes", "drift", "watch"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--work", type=Path, default=ROOT / "data/benchmark")
    parser.add_argument("--repeats", type=int, default=40)
    arguments = parser.parse_args()
    logging.getLogger("qcsvm").setLevel(logging.ERROR)
    work, needs_fresh = arguments.work.resolve(), arguments.parts != ["watch"]
    pool = sorted(joints_in(work, 14_220).glob("*/*.png"))
    unseen = sorted(joints_in(work, 10_000, 1).glob("*/*.png")) if needs_fresh else []
    fresh = [(path.parent.name, Decoding().read(path).pixels) for path in unseen]
    with tempfile.TemporaryDirectory() as folder:
        model = trained(pool[::7], Path(folder) / "line")
        if "escapes" in arguments.parts:
            escapes(pool, fresh, Path(folder), arguments.repeats)
        if "drift" in arguments.parts:
            drift(model, [frame for _, frame in fresh])
        if "watch" in arguments.parts:
            watch_memory(model, pool, Path(folder))
