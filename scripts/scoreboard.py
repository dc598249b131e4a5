"""Measure the verdicts that a user gets from `init`, `run` and `predict`, with no edit.

DATA holds visa/ and mvtec/, and for `--large` also tile/, tile-parts.csv and casting/, as
data/README.md describes; ELPV needs the `elpv` extra. Finished rows are kept in WORK and are not
measured again, so give each version of the code a folder of its own.

Five defects of each draw are set aside for training in every row, so that the rows of a draw are
tested on the same photos. Defaults are developed on `--quick`, which sees only every second test
photo; the other half shows whether they hold.
"""

import argparse
import csv
import json
import shutil
import tempfile
from dataclasses import asdict, astuple, dataclass
from pathlib import Path

import numpy as np
import yaml
from elpv_manifest import write_manifest
from measuring import QCSVM, measured, print_header, print_row
from PIL import Image
from sklearn.metrics import roc_auc_score

SETS = ("fryum", "transistor", "screw", "juice_bottle")
# Good photos, defective ones, and draws.
ROWS = ((60, 0, 3), (60, 1, 1), (60, 5, 1), (20, 0, 3), (20, 1, 1), (20, 5, 1))
QUICK_ROWS = ((60, 0, 1), (60, 5, 1), (20, 0, 1))
LARGE = ("fryum-450", "tile", "casting", "elpv")
DEFECTS_SET_ASIDE = 5
LARGEST_SHIFT, LARGEST_TURN = 0.04, 10


@dataclass(frozen=True)
class Photos:
    training: list[Path]
    good: list[Path]
    defective: list[Path]


@dataclass(frozen=True)
class Figures:
    escapes: float
    good_not_passed: float
    false_rejects: float
    auc: float
    seconds: float  # of processor time, for one photo
    training: float  # the same for `init` and `run`, with an empty cache


def published(data: Path, name: str) -> Photos:
    if name == "fryum":
        with open(data / "visa/split_csv/1cls.csv", encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        sides = ("train", "normal"), ("test", "normal"), ("test", "anomaly")
        return Photos(
            *(
                sorted(data / "visa" / x["image"] for x in rows if (x["split"], x["label"]) == side)
                for side in sides
            )
        )
    folder = data / "mvtec" / name
    tested = sorted(folder.glob("test/*/*"))
    return Photos(
        sorted(folder.glob("train/good/*")),
        [path for path in tested if path.parent.name == "good"],
        [path for path in tested if path.parent.name != "good"],
    )


def move_at_random(source: Path, target: Path, random: np.random.Generator) -> None:
    """Shift and turn a photo. What comes into view is its own mirror image."""
    pixels = np.asarray(Image.open(source).convert("RGB"))
    height, width = pixels.shape[:2]
    margin = max(height, width) // 4
    padded = Image.fromarray(np.pad(pixels, ((margin,) * 2, (margin,) * 2, (0, 0)), "reflect"))
    shift = random.uniform(-LARGEST_SHIFT, LARGEST_SHIFT, 2) * (width, height)
    angle = random.uniform(-LARGEST_TURN, LARGEST_TURN)
    moved = padded.rotate(angle, Image.Resampling.BICUBIC, translate=tuple(shift))
    moved.crop((margin, margin, margin + width, margin + height)).save(target, "JPEG", quality=95)


class Scoreboard:
    def __init__(self, options: argparse.Namespace) -> None:
        self.data, self.work = options.data.resolve(), options.work.resolve()
        self.qcsvm = [options.python, *QCSVM[1:]]
        self.is_quick, self.is_moved, self.jobs = options.quick, options.moved, options.jobs
        self.init_options = ["--latency", options.latency] if options.latency else []
        self.suffix = ("-quick" if self.is_quick else "") + ("-moved" if self.is_moved else "")
        self.suffix += f"-{options.latency}ms" if options.latency else ""
        self.work.mkdir(parents=True, exist_ok=True)

    def train(self, source: Path, folder: Path, *init_options: object) -> float:
        """The processor time that it takes."""
        config, out = folder / "experiment.yaml", folder / "run"
        config.unlink(missing_ok=True)
        shutil.rmtree(out, ignore_errors=True)
        init = "init", source, "-o", config, *init_options, *self.init_options
        run = "run", config, "--out", out, "--jobs", self.jobs
        with tempfile.TemporaryDirectory() as cache:
            command = "env", f"QCSVM_CACHE={cache}", *self.qcsvm
            return sum(measured(*command, *words).processor_seconds for words in (init, run))

    def _lay_out(self, photos: list[Path], folder: Path, random: np.random.Generator) -> None:
        for path in photos:
            folder.mkdir(parents=True, exist_ok=True)
            target = folder / f"{path.parent.name}-{path.name}"
            if self.is_moved:
                move_at_random(path, target, random)
            else:
                shutil.copyfile(path, target)

    def figures(self, name: str, good: int, defects: int, draw: int, aside: int) -> Figures:
        folder = self.work / f"{name}-{good}-{defects}-{draw}{self.suffix}"
        if (kept := folder / "figures.json").exists():
            return Figures(**json.loads(kept.read_bytes()))
        photos, random = published(self.data, name), np.random.default_rng(draw)
        training = random.permutation(photos.training)[:good].tolist()
        known = random.permutation(photos.defective)[:aside].tolist()
        step = 2 if self.is_quick else 1
        self._lay_out(photos.good[::step], folder / "new/good", random)
        unknown = [path for path in photos.defective[::step] if path not in known]
        self._lay_out(unknown, folder / "new/defective", random)
        self._lay_out(training, folder / "photos/good", random)
        self._lay_out(known[:defects], folder / "photos/defective", random)
        figures = self._tested(folder, self.train(folder / "photos", folder))
        kept.write_text(json.dumps(asdict(figures)), "utf-8")
        return figures

    def _tested(self, folder: Path, training: float) -> Figures:
        predict = [*self.qcsvm, "predict", folder / "run/model.qcsvm", "--jobs", self.jobs]
        one = measured(*predict, next((folder / "new/good").iterdir()))
        every = measured(*predict, folder / "new", "--format", "jsonl")
        (folder / "verdicts.jsonl").write_text(every.output, "utf-8")
        lines = list(map(json.loads, every.output.splitlines()))
        is_defective = np.array([Path(x["path"]).parent.name == "defective" for x in lines])
        verdicts = np.array([line["verdict"] for line in lines])
        return Figures(
            escapes=float(np.mean(verdicts[is_defective] == "good")),
            good_not_passed=float(np.mean(verdicts[~is_defective] != "good")),
            false_rejects=float(np.mean(verdicts[~is_defective] == "defective")),
            auc=float(roc_auc_score(is_defective, [line["score"] for line in lines])),
            seconds=(every.processor_seconds - one.processor_seconds) / (len(lines) - 1),
            training=training,
        )

    def print_few_photos(self, names: list[str], rows: list[tuple[int, int, int]]) -> None:
        rates = "Escapes", "Good not passed", "False rejects", "AUC"
        print_header("Set", "Good", "Defects", *rates, "ms", "Training, s")
        means = []
        for good, defects, draws in rows:
            of_sets = []
            for name in names:
                of_sets.append(
                    mean(
                        [
                            self.figures(name, good, defects, x, DEFECTS_SET_ASIDE)
                            for x in range(draws)
                        ]
                    )
                )
                print_figures(name, good, defects, of_sets[-1])
            means.append((good, defects, mean(of_sets)))
        for row in means:
            print_figures("**mean**", *row)

    def print_large(self, names: list[str]) -> None:
        if "fryum-450" in names:
            print_figures("fryum", 450, 0, self.figures("fryum", 450, 0, 0, aside=0))
        sources = {
            "tile": (self.data / "tile-parts.csv",),
            "casting": (self.data / "casting",),
            "elpv": (self.work / "elpv.csv", "--good", "p0", "--good", "p33"),
        }
        print_header("Set, out of fold", "Escapes", "Good not passed", "AUC", "Accuracy")
        for name in (name for name in names if name in sources):
            if name == "elpv":
                write_manifest(self.work / "elpv.csv")
            (folder := self.work / name).mkdir(exist_ok=True)
            if not (folder / "run/summary.json").exists():
                self.train(sources[name][0], folder, *sources[name][1:])
            good = yaml.safe_load((folder / "experiment.yaml").read_bytes())["data"]["good"]
            print_row(name, *map(percent, out_of_fold(folder / "run/predictions.csv", good)))


def out_of_fold(predictions: Path, good: list[str]) -> tuple[float, ...]:
    """By photo. For the accuracy, each half is judged by the limit that is best on the other."""
    with open(predictions, encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    is_defective = np.array([row["label"] not in good for row in rows])
    passes = np.array([row["verdict"] == "good" for row in rows])
    scores = np.array([float(row["score"]) for row in rows])
    is_right = (scores >= scores[:, None]) == is_defective
    halves = np.random.default_rng(0).permutation(len(rows)) % 2 == np.arange(2)[:, None]
    right = sum(is_right[is_right[:, ~half].sum(axis=1).argmax(), half].sum() for half in halves)
    auc = roc_auc_score(is_defective, scores)
    return passes[is_defective].mean(), 1 - passes[~is_defective].mean(), auc, right / len(rows)


def mean(figures: list[Figures]) -> Figures:
    return Figures(*np.mean([astuple(each) for each in figures], axis=0))


def percent(share: float) -> str:
    return f"{100 * share:.1f}"


def print_figures(name: str, good: int, defects: int, figures: Figures) -> None:
    *shares, seconds, training = astuple(figures)
    print_row(name, good, defects, *map(percent, shares), f"{1000 * seconds:.0f}", round(training))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--quick", action="store_true", help="three rows, on half of the photos")
    parser.add_argument("--sets", nargs="*", choices=SETS, default=SETS)
    parser.add_argument("--rows", nargs="+", help="such as 60,0,3: good photos, defects, draws")
    parser.add_argument("--large", nargs="*", choices=LARGE, help="the rows that must not fall")
    parser.add_argument("--moved", action="store_true", help="shift and turn every photo at random")
    parser.add_argument("--latency", type=int, help="passed to `init`")
    parser.add_argument("--python", default=QCSVM[0], help="of the install that is measured")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    rows = QUICK_ROWS if options.quick else ROWS
    if options.rows:
        rows = [tuple(map(int, row.split(","))) for row in options.rows]
    scoreboard = Scoreboard(options)
    if options.sets:
        scoreboard.print_few_photos(options.sets, rows)
    if options.large is not None:
        scoreboard.print_large(options.large or LARGE)


if __name__ == "__main__":
    main()
