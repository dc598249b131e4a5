"""How many ordinary photos the guard sends to review, and how many spoiled ones it lets through.

The guard is measured alone: as if the score had passed every good and every spoiled photo, and had
failed every defective one. Each photo is measured once, and kept in WORK for the next time.
"""

import argparse
import csv
import tempfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from elpv_manifest import write_manifest
from guard_sets import load, parts_of, tile_groups
from measuring import print_header, print_row
from scoreboard import SETS, published

from qcsvm.core.arrays import fixed_sample
from qcsvm.core.verdicts import ReasonCode
from qcsvm.data.images import Decoding
from qcsvm.data.photos import Photos
from qcsvm.vision.guard.appearance import focus_of
from qcsvm.vision.guard.fitting import Measurements
from qcsvm.vision.guard.survey import MOST_EXEMPLARS, survey_photos
from qcsvm.vision.guard.traits import Traits

NAMES = [*SETS, "tile", "casting", "elpv"]
# The numbers of defective photos, of those that are spoiled, and of photos from each other set.
MOST_DEFECTIVE, SPOILED, PER_OTHER_PRODUCT = 120, 32, 5
TRAINING_SHARE = 0.75
rng = np.random.default_rng(0)


def blurred(picture, sigma=2):
    return cv2.GaussianBlur(picture, (0, 0), sigma).reshape(picture.shape)


def out_of_focus(picture):
    """Blur the picture and add its noise back, as a sensor does behind a lens out of focus."""
    noise = rng.standard_normal(picture.shape[:2], np.float32)[..., None]
    noisy = blurred(picture) + noise * np.float32(focus_of(picture[None])[0, 0] ** 0.5)
    return np.rint(noisy).clip(0, 255).astype(np.uint8)


def shaken(picture):
    """Smear the picture by 9 pixels in a random direction, as a moving camera does."""
    angle, kernel = rng.uniform(0, np.pi), np.zeros((9, 9))
    steps = np.outer([np.sin(angle), np.cos(angle)], np.linspace(-4.49, 4.49, 90))
    np.add.at(kernel, tuple(np.rint(steps + 4).astype(int)), 1 / 90)
    return cv2.filter2D(picture, -1, kernel).reshape(picture.shape)


def in_a_quarter(picture, other):
    """Replace a random quarter of the picture with another picture or a gray level."""
    down, across = (np.arange(n) * 2 // n == rng.integers(2) for n in picture.shape[:2])
    return np.where(np.outer(down, across)[..., None], other, picture)


SPOILINGS = {
    "Blurred": blurred,
    "With noise": out_of_focus,
    "Shaken": shaken,
    "Smeared": lambda picture: in_a_quarter(picture, blurred(picture, 6)),
    "Covered": lambda picture: in_a_quarter(picture, np.uint8(rng.integers(256))),
    "Black": np.zeros_like,
}
KINDS = ["Good", "Defective", *SPOILINGS, "Other product"]


def paths_of(name, options):
    """Return a set's good and defective photos, leaving out a published split's good test ones."""
    if name in SETS:
        photos = published(options.data, name)
        return photos.training, photos.defective
    if name == "elpv":
        if not (manifest := options.work / "elpv.csv").exists():
            write_manifest(manifest)
        rows = list(csv.DictReader(manifest.read_text(encoding="utf-8").splitlines()))
        sides = ["p0"], ["p67", "p100"]
        return [[Path(x["path"]) for x in rows if x["label"] in side] for side in sides]
    paths = sorted((options.data / name).rglob("*.jp*g"))
    good = [path for path in paths if {"MT_Free", "ok_front"} & set(path.parts)]
    return good, sorted(set(paths) - set(good))


def part_numbers(name, paths, options):
    """Number the photos so that those of one physical part share a number."""
    part_of = tile_groups(options) if name == "tile" else {}
    if name == "casting":
        dataset = load(name, options)
        part_of = dict(zip((Path(x).name for x in dataset.names), parts_of(dataset), strict=True))
    keys = [part_of[path.name] if part_of else str(path) for path in paths]
    return np.unique(keys, return_inverse=True)[1]


def measure(name, options, file):
    """Measure a set's photos, spoiled copies and other products, and save the arrays."""
    good, defective = paths_of(name, options)
    defective = [defective[n] for n in fixed_sample(len(defective), MOST_DEFECTIVE)]
    paths, reader = good + defective, Decoding(colour=name in SETS and name != "screw")
    size = (256, 320) if name == "tile" else reader.read(good[0]).source_size
    reader = reader.model_copy(update={"size": size, "resize": True})
    parts = part_numbers(name, paths, options)
    photos = [(x, KINDS[n >= len(good)], parts[n]) for n, x in enumerate(paths)]
    for n in len(good) + fixed_sample(len(defective), SPOILED):
        photos += [(paths[n], kind, parts[n]) for kind in SPOILINGS]
    for other in (paths_of(each, options)[0] for each in NAMES if each != name):
        photos += [(other[n], KINDS[-1], -1) for n in fixed_sample(len(other), PER_OTHER_PRODUCT)]
    pixels_of = lru_cache(1)(lambda path: reader.read(path).pixels)

    def read(row):
        path, kind, _ = photos[row]
        return SPOILINGS.get(kind, np.asarray)(pixels_of(path))

    rows = np.arange(len(photos))
    store = Photos(rows, read, lambda _: None, np.tile(read(0).shape, (len(rows), 1)), rows)
    found = survey_photos(store, [], np.ones_like(rows), rows, True, 1).measurements
    _, kinds, parts = zip(*photos, strict=True)
    measured = (
        found.thumbnails,
        found.appearances,
        found.focus,
        found.is_gray,
        *vars(found.traits).values(),
    )
    np.savez(file, kinds, parts, *measured)


@dataclass(frozen=True)
class Draw:
    """One fitted guard's reason code for each photo of a part that it was not trained on."""

    kinds: np.ndarray
    codes: np.ndarray
    outliers: int


def draw(arrays, count, seed):
    """Train on that many good photos; without a count, on all photos of 75% of the parts."""
    kinds, parts, thumbnails, appearances, focus, is_gray, *traits = arrays
    random, rows = np.random.default_rng(seed), np.arange(len(kinds))
    may_train = (random.random(parts.max() + 1) < TRAINING_SHARE)[parts] & np.isin(
        kinds, KINDS[: 1 if count else 2]
    )
    training = random.permutation(rows[may_train])[:count]
    classes = (kinds == "Defective").astype(int)
    measured = thumbnails, appearances, Traits(*traits), focus, is_gray
    measurements = Measurements(*measured, classes, parts, True, training[:MOST_EXEMPLARS], seed=0)
    fit, new = measurements.fit(np.isin(rows, training)), rows[~np.isin(parts, parts[training])]
    pairs = zip(fit.objections(new), kinds[new], strict=True)
    codes = [objection.reason(kind != "Defective").code for objection, kind in pairs]
    return Draw(kinds[new], np.array(codes), len(training) - fit.is_used.sum())


def figures(draws):
    """Return a table row: the percentage of each kind of photo that the guard got wrong."""
    kinds, codes = np.hstack([[each.kinds, each.codes] for each in draws])
    shares = [np.mean((codes[kinds == kind] != "") == (kind in KINDS[:2])) for kind in KINDS]
    shares.append(np.mean(codes[kinds == KINDS[-1]] == ReasonCode.BLURRED))
    return [f"{100 * share:.1f}" for share in shares] + [sum(each.outliers for each in draws)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with visa, mvtec, tile and casting")
    parser.add_argument("--sets", nargs="*", choices=NAMES, default=NAMES)
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir()) / "qcsvm-guard")
    parser.add_argument("--draws", type=int, default=20)
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    print_header("Set", "Good photos", *KINDS, "Other, called blurred", "Outliers")
    for name in options.sets:
        if not (file := options.work / f"{name}.npz").exists():
            measure(name, options, file)
        arrays = list(np.load(file).values())
        for count in (20, 60, None) if name == "elpv" else (20, 60):
            # Seeds that had no part in choosing the limits.
            draws = [draw(arrays, count, 1000 + seed) for seed in range(options.draws)]
            print_row(name, count or "75%", *figures(draws))


if __name__ == "__main__":
    main()
