"""Measure the tables of docs/small-defects.md, through `init` and `run` with no edit.

DATA holds visa/, tile/, tile-parts.csv and casting/, as data/README.md describes; ELPV needs the
`elpv` extra. The first pass of the network over all of them takes about half an hour on one core.
`speed` and `memory` use an empty cache of their own.
"""

import argparse
import csv
import json
import os
import tempfile
from pathlib import Path

import numpy as np
from elpv_manifest import write_manifest
from measuring import QCSVM, measured, print_header, print_row
from PIL import Image

from qcsvm.core.files import csv_bytes

DRAWS = 3


class Trials:
    def __init__(self, data: Path, work: Path, jobs: int) -> None:
        self.data, self.work, self.jobs = data.resolve(), work.resolve(), jobs
        self.work.mkdir(parents=True, exist_ok=True)

    def run(self, name, source, *init_options, sets=()):
        """The run's summary, and how long it took."""
        config, out = self.work / f"{name}.yaml", self.work / name
        if not config.exists():
            measured(*QCSVM, "init", source, "-o", config, *init_options)
        options = [word for each in sets for word in ("--set", each)]
        result = measured(*QCSVM, "run", config, "--out", out, "--jobs", self.jobs, *options)
        return json.loads((out / "summary.json").read_bytes()), result

    def visa_manifest(self, name, good=None, defects=0, seed=0):
        """The published split, with fewer good photos or with defects moved to training."""
        folder, random = self.data / "visa", np.random.default_rng(seed)
        with open(folder / "split_csv/1cls.csv", encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        training = [row for row in rows if row["split"] == "train"]
        kept = random.permutation(training)[:good].tolist()
        for row in random.permutation([row for row in rows if row["label"] != "normal"])[:defects]:
            kept.append(row | {"split": "train"})
            rows.remove(row)
        kept += [row for row in rows if row["split"] == "test"]
        lines = [(str(folder / row["image"]), row["label"], row["split"]) for row in kept]
        path = self.work / f"{name}.csv"
        path.write_bytes(csv_bytes(["path", "label", "split"], lines))
        return path

    def visa(self):
        held = self.run("visa", self.data / "visa")[0]["holdout"]
        found = held["localisation"]
        print_row("VisA, good parts only: AUC", percent(held["roc_auc"]), 98)
        near = found["peak_near_defect"] / found["masked_photos"]
        print_row("The peak lies within 3% of the width from the mask", percent(near), 90)

    def _draws(self, name, **choice):
        aucs = []
        for seed in range(DRAWS):
            manifest = self.visa_manifest(f"{name}-{seed}", seed=seed, **choice)
            aucs.append(self.run(manifest.stem, manifest)[0]["holdout"]["roc_auc"])
        return f"{percent(np.mean(aucs))} ({', '.join(map(percent, aucs))})"

    def few_good(self):
        print_row("VisA, 4 good photos: AUC", self._draws("few-good", good=4), 94)

    def few_defects(self):
        print_row("VisA, 10 defects, no masks: AUC", self._draws("few-defects", defects=10), 99.5)

    def tile(self):
        summary = self.run("tile", self.data / "tile-parts.csv")[0]
        print_row("Tiles, out of fold: AUC", out_of_fold(summary, "roc_auc"), 96)
        for each in summary["unseen_kinds"]:
            aucs = f"{percent(each['auc_if_unseen'])} ({percent(each['auc_if_seen'])} if seen)"
            print_row(f"Tiles, {each['kind']} left out of training: AUC", aucs, "")

    def casting(self):
        sets = ["data.group_warped_copies=true"]
        summary = self.run("casting", self.data / "casting", sets=sets)[0]
        print_row("Casting, copies grouped, out of fold: accuracy", out_of_fold(summary), 98)

    def elpv(self):
        write_manifest(manifest := self.work / "elpv.csv")
        for rule, good, target in (("0.5", ["p0", "p33"], 90), ("0", ["p0"], 87)):
            options = [word for label in good for word in ("--good", label)]
            summary = self.run(f"elpv-{rule}", manifest, *options)[0]
            print_row(f"ELPV, p > {rule}, out of fold: accuracy", out_of_fold(summary), target)

    def speck(self):
        """Synthetic brushed plates of 2 MP, and specks of 5 × 5 pixels."""
        folder, random, places = self.work / "plates", np.random.default_rng(0), {}
        lines = []
        for number in range(24):
            pixels = 150 + random.normal(0, 6, (1250, 1)) + random.normal(0, 6, (1250, 1600))
            path, label = folder / f"{number}.png", "speck" if number >= 18 else "good"
            if label == "speck":
                x, y = places[str(path)] = random.integers(20, [1580, 1230])
                pixels[y - 2 : y + 3, x - 2 : x + 3] -= 90
            folder.mkdir(exist_ok=True)
            Image.fromarray(pixels.astype(np.uint8)).save(path)
            lines.append((str(path), label, "train" if number < 12 else "test"))
        (self.work / "speck.csv").write_bytes(csv_bytes(["path", "label", "split"], lines))
        auc = self.run("speck", self.work / "speck.csv")[0]["holdout"]["roc_auc"]
        model = self.work / "speck/model.qcsvm"
        output = measured(*QCSVM, "predict", model, *places, "--format", "jsonl").output
        found = sum(
            line["verdict"] == "defective"
            and np.hypot(*(places[line["path"]] - [line["x"], line["y"]])) < 48
            for line in map(json.loads, output.splitlines())
        )
        print_row("Specks of 5 pixels in 2 MP", f"{found} of 6 found; AUC {percent(auc)}", "")

    def speed(self):
        """From the 450 training photos of VisA to a model; and a photo, from its file."""
        manifest = self.visa_manifest("speed")
        lines = manifest.read_text(encoding="utf-8").splitlines()
        tested = [next(csv.reader([x]))[0] for x in lines if x.endswith(",test")][:41]
        manifest.write_text("\n".join(x for x in lines if not x.endswith(",test")), "utf-8")
        with tempfile.TemporaryDirectory() as cache:
            os.environ["QCSVM_CACHE"] = cache
            result = self.run("speed", manifest)[1]
        model = self.work / "speed/model.qcsvm"
        one, many = (
            measured(*QCSVM, "predict", model, *photos, "--jobs", 1).seconds
            for photos in (tested[:1], tested)
        )
        print_row("From files to a model", f"{result.seconds:.0f} s, {result.gigabytes:.1f} GB", "")
        print_row("A photo", f"{(many - one) / 40:.3f} s", "")
        print_row("The model file", f"{model.stat().st_size / 1e6:.1f} MB", "40 MB")

    def memory(self):
        """5,000 photos of 1.5 MP: VisA's good ones, shifted in several ways."""
        sources = sorted((self.data / "visa").glob("*/Data/Images/Normal/*"))
        (folder := self.work / "many/good").mkdir(parents=True, exist_ok=True)
        for number in range(5000):
            pixels = np.asarray(Image.open(sources[number % len(sources)]))
            shift = 9 * (number // len(sources))
            Image.fromarray(np.roll(pixels, shift, axis=1)).save(folder / f"{number}.jpg")
        with tempfile.TemporaryDirectory() as cache:
            os.environ["QCSVM_CACHE"] = cache
            result = self.run("memory", folder.parent)[1]
        print_row("5,000 photos of 1.5 MP", f"{result.gigabytes:.1f} GB", "4 GB")


def percent(share):
    return f"{100 * share:.1f}"


def out_of_fold(summary, figure="accuracy"):
    held = f" ({percent(summary['holdout'][figure])} on the holdout)" if summary["holdout"] else ""
    return percent(summary["cross_validation"][figure]) + held


def main():
    usual = ["visa", "few_good", "few_defects", "tile", "casting", "elpv", "speck"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", nargs="+", choices=[*usual, "speed", "memory"], default=usual)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    trials = Trials(options.data, options.work, options.jobs)
    print_header("Data and figure", "Measured", "Target")
    for name in options.only:
        getattr(trials, name)()


if __name__ == "__main__":
    main()
