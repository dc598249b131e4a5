"""How many ordinary photos the guard sends to review, and how many spoiled ones it lets through.

The guard is measured alone, as if the score of every good and every spoiled photo had passed.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from guard_sets import NAMES, load, parser_for, parts_of, photo_paths, tile_groups
from measuring import print_header, print_row
from scipy import ndimage

from qcsvm.core.rows import Rows
from qcsvm.data.images import Decoding
from qcsvm.data.photos import at_size, reduced
from qcsvm.model.guard.survey import MOST_EXEMPLARS, GuardSurvey, exemplar_distances, survey_photos

SPOILED, DRAWS, TRAINING_SHARE = 32, 20, 0.75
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
KINDS = ["Good", "Defective", *SPOILINGS, "Other product"]


@dataclass(frozen=True)
class Specimens:
    """A set's photos and then the spoiled ones, each measured once for all draws."""

    survey: GuardSurvey
    kinds: np.ndarray  # "Good", "Defective", or how the photo was spoiled
    parts: np.ndarray  # a spoiled photo has that of its source

    @classmethod
    def of(cls, pictures, kinds, parts):
        # As one class of defects, for which the survey makes no large previews.
        names, classes = [""] * len(parts), np.ones(len(parts), int)
        survey = survey_photos(Rows.of_pictures(pictures), names, classes, parts, True, 1)
        return cls(survey, kinds, parts)

    def reasons(self, training):
        """Why a guard of the training rows would send each photo to review."""
        exemplars, rows = training[:MOST_EXEMPLARS], np.arange(len(self.parts))
        measurements = replace(
            self.survey.measurements,
            classes=(self.kinds == "Defective").astype(int),
            groups=self.parts,
            exemplars=exemplars,
            distances=exemplar_distances(self.survey.thumbnails, exemplars, self.parts),
        )
        fit = measurements.fit(np.isin(rows, training))
        return np.array(fit.reasons(rows, self.kinds != "Defective"))

    def draw(self, count, seed):
        """That many good photos; without a count, all photos of three quarters of the parts."""
        sides, order = np.random.default_rng(seed).spawn(2)
        is_training = (sides.random(self.parts.max() + 1) < TRAINING_SHARE)[self.parts]
        kinds = ["Good"] if count else ["Good", "Defective"]
        return order.permutation(np.flatnonzero(is_training & np.isin(self.kinds, kinds)))[:count]


def shares_for(specimens, count, black_frames=0):
    """For each kind, of the parts that training never saw, over all draws."""
    kinds, parts, found = specimens.kinds, specimens.parts, defaultdict(list)
    black = np.flatnonzero(kinds == "Black")[:black_frames]
    for seed in range(DRAWS):
        training = np.append(specimens.draw(count, seed), black)
        is_review = specimens.reasons(training) != ""
        is_new = ~np.isin(parts, parts[training])
        for kind in KINDS:
            found[kind].extend(is_review[is_new & (kinds == kind)] == (kind in KINDS[:2]))
    return [f"{100 * np.mean(found[kind]):.1f}" for kind in KINDS]


def print_trials(title, specimens):
    for count in (4, 20, 100, None):
        print_row(title, count or "75%", *shares_for(specimens, count))
    print_row(title, "100 + 5 black", *shares_for(specimens, 100, 5))


def parts_in(name, dataset, options):
    if name == "tile":
        group_of = tile_groups(options)
        groups = [group_of[Path(path).name] for path in dataset.names]
        return np.unique(groups, return_inverse=True)[1]
    return parts_of(dataset) if name == "casting" else np.arange(len(dataset))


def pictures_of(name, options):
    """Also the kind and the part of each."""
    dataset = load(name, options)
    pictures, parts = list(dataset.overview.pictures()), list(parts_in(name, dataset, options))
    kinds = [KINDS[number] for number in dataset.classes]
    for row in rng.permutation(np.flatnonzero(dataset.classes == 1))[:SPOILED]:
        picture = dataset.photos.one(row).astype(np.float32)
        pictures += [reduced(np.rint(x(picture)).astype(np.uint8)) for x in SPOILINGS.values()]
        kinds, parts = [*kinds, *SPOILINGS], parts + [parts[row]] * len(SPOILINGS)
    height, width, channels = pictures[0].shape
    reader = Decoding(size=(width, height), resize=True, colour=channels == 3)
    for other in sorted(set(NAMES) - {name}):
        paths = photo_paths(other, options)
        pictures += [reader.read(Path(path)).pixels for path in paths[:: len(paths) // 25]]
    others = len(pictures) - len(kinds)
    parts += range(max(parts) + 1, max(parts) + 1 + others)
    return np.array(pictures), np.array(kinds + [KINDS[-1]] * others), np.array(parts)


def main():
    options = parser_for(__doc__).parse_args()
    print_header("Set", "Training", *KINDS)
    for name in options.sets:
        pictures, kinds, parts = pictures_of(name, options)
        print_trials(name, specimens := Specimens.of(pictures, kinds, parts))
        if name == "casting":
            print_trials("casting, by photo", replace(specimens, parts=np.arange(len(parts))))
        if name == "tile":
            tiny = np.array([at_size(picture, (32, 32)) for picture in pictures])
            print_trials("tile at 32×32", Specimens.of(tiny, kinds, parts))


if __name__ == "__main__":
    main()
