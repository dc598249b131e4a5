"""How many ordinary photos the guard sends to review, and how many spoiled ones it lets through.

The guard is measured alone, as if the score of every good and every spoiled photo had passed.
"""

from collections import defaultdict
from pathlib import Path

import numpy as np
from guard_sets import NAMES, load, parser_for, parts_of, photo_paths
from scipy import ndimage

from qcsvm.base.arrays import slices
from qcsvm.data.images import Decoding
from qcsvm.data.photos import at_size, reduced
from qcsvm.data.rows import Rows
from qcsvm.model.guard.survey import survey_photos

SPOILED, MOST_NEW, DRAWS, TRAINING_SHARE = 32, 400, 5, 0.75
rng = np.random.default_rng(0)


def blurred(picture, sigma):
    return ndimage.gaussian_filter(picture, (sigma, sigma, 0))


def shaken(picture):
    """By 9 pixels, in any direction."""
    angle = rng.uniform(0, np.pi)
    steps = np.outer([np.sin(angle), np.cos(angle)], np.linspace(-4.49, 4.49, 90))
    kernel = np.zeros((9, 9, 1))
    np.add.at(kernel, tuple(np.rint(steps + 4).astype(int)), 1 / 90)
    return ndimage.convolve(picture, kernel, mode="nearest")


def in_a_quarter(picture, other):
    down, across = (np.arange(n) * 2 // n == rng.integers(2) for n in picture.shape[:2])
    return np.where(np.outer(down, across)[..., None], other, picture)


SPOILINGS = {
    "Blur σ 2": lambda picture: blurred(picture, 2),
    "Blur σ 4": lambda picture: blurred(picture, 4),
    "Shaken": shaken,
    "Smeared": lambda picture: in_a_quarter(picture, blurred(picture, 6)),
    "Covered": lambda picture: in_a_quarter(picture, rng.uniform(0, 255)),
    "Black": np.zeros_like,
}


def review_share(guard, pictures, would_pass):
    batches = (pictures[part] for part in slices(len(pictures), 32))
    assessed = (guard.assess(x, np.full(len(x), would_pass)) for x in batches)
    return np.mean([bool(reason) for each in assessed for reason in each.reasons])


def training_rows(count, is_good, parts):
    """That many good photos; without a count, all photos of three quarters of the parts."""
    is_training = (rng.random(parts.max() + 1) < TRAINING_SHARE)[parts]
    if count is None:
        return np.flatnonzero(is_training)
    return rng.permutation(np.flatnonzero(is_training & is_good))[:count]


def trials(title, pictures, classes, parts, spoiled, sources, counts=(4, 20, 100, None)):
    """A line of the table for each number of training photos."""
    for count in counts:
        shares = defaultdict(list)
        for _ in range(DRAWS):
            rows = training_rows(count, classes == 0, parts)
            rows = rows[~np.isin(rows, sources)]
            photos, names = Rows.of_pictures(pictures).take(rows), [""] * len(rows)
            guard = survey_photos(photos, names, classes[rows], parts[rows], True, 1).guard()
            for number in (0, 1):
                is_new = ~np.isin(parts, parts[rows]) & (classes == number)
                new = rng.permutation(np.flatnonzero(is_new))[:MOST_NEW]
                shares[number].append(review_share(guard, pictures[new], number == 0))
            for name, each in spoiled.items():
                shares[name].append(1 - review_share(guard, each, True))
        cells = [f"{100 * np.mean(each):.1f}" for each in shares.values()]
        print("|", " | ".join([title, str(count or "many"), *cells]), "|", flush=True)


def main():
    options = parser_for(__doc__).parse_args()
    columns = ["Set", "Training", "Good", "Defective", *SPOILINGS, "Other product"]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    paths = {name: photo_paths(name, options) for name in NAMES}
    for name in options.sets:
        dataset = load(name, options)
        pictures, classes, parts = dataset.overview.pictures(), dataset.classes, parts_of(dataset)
        size = pictures.shape[2], pictures.shape[1]
        sources = rng.permutation(np.flatnonzero(classes == 1))[:SPOILED]
        spoiled = defaultdict(list)
        for row in sources:
            picture = dataset.photos.one(row).astype(np.float32)
            for how, spoil in SPOILINGS.items():
                spoiled[how].append(reduced(np.rint(spoil(picture)).astype(np.uint8)))
        reader = Decoding(size=size, resize=True, colour=pictures.shape[3] == 3)
        for other in sorted(set(NAMES) - {name}):
            sample = paths[other][:: len(paths[other]) // 25]
            spoiled["other"] += [reader.read(Path(path)).pixels for path in sample]
        spoiled = {how: np.array(each) for how, each in spoiled.items()}
        trials(name, pictures, classes, parts, spoiled, sources)
        if name == "casting":
            by_photo = np.arange(len(parts))
            trials("casting, by photo", pictures, classes, by_photo, spoiled, sources, [100, None])
        if name == "tile":
            tiny = {how: shrunk(each) for how, each in spoiled.items()}
            trials("tile at 32×32", shrunk(pictures), classes, parts, tiny, sources, [100, None])


def shrunk(pictures):
    return np.array([at_size(picture, (32, 32)) for picture in pictures])


if __name__ == "__main__":
    main()
