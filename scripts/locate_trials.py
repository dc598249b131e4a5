"""How well parts are located, and how many photos the pose and the guard then stop.

Both are measured alone: as if the score had passed every good and every blurred photo, and had
failed every defective one.
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from guard_trials import blurred
from measuring import print_header, print_row
from scoreboard import LARGEST_SHIFT, LARGEST_TURN, SETS, published

from qcsvm.core.geometry import Frame, Pose, shift, size_of
from qcsvm.core.opencv import cv2
from qcsvm.data.images import Decoding
from qcsvm.data.photos import Photos
from qcsvm.vision.guard.survey import survey_photos
from qcsvm.vision.locate.fitting import fit_locator
from qcsvm.vision.tokens import Tokens

MOST_GOOD, MOST_DEFECTIVE, BLURRED, MOVED = 150, 40, 10, 10


def moved(picture, random):
    """Return the picture shifted and turned at random, and its frame in the original."""
    size = np.array(size_of(picture))
    centre = size * (0.5 + random.uniform(-LARGEST_SHIFT, LARGEST_SHIFT, 2))
    pose = Pose(*centre, random.uniform(-LARGEST_TURN, LARGEST_TURN))
    frame = Frame(shift(*-size / 2), size_of(picture)).at(pose)
    return frame.sample(picture, "reflect", "cubic"), frame


def guard_of(pictures):
    """Fit a guard to good pictures, and return it with the size at which it sees them."""
    rows = np.arange(len(pictures))
    survey = survey_photos(Photos.of(pictures), list(map(str, rows)), 0 * rows, rows, True, 1)
    return survey.guard, survey.size


def draw(good, defective, count, seed, found):
    """Train on `count` random good photos, and add the results on the others to `found`."""
    random = np.random.default_rng(seed)
    shuffled = [good[number] for number in random.permutation(len(good))]
    training, new = shuffled[:count], shuffled[count:]
    start = time.process_time()
    locator = fit_locator(training, Tokens().surveying_backbone())
    found["fit"].append(time.process_time() - start)
    guard, size = guard_of(list(map(locator.of_picture, training)))
    soft = map(blurred, new[:BLURRED])
    for kind, pictures in ("good", new), ("defective", defective), ("blurred", soft):
        for picture in pictures:
            start = time.process_time()
            part = locator.locate(picture)
            found["locate"].append(time.process_time() - start)
            objection = guard.assess(part.picture[None], size).objections[0]
            found[kind].append((part.reason, objection.reason(kind != "defective")))
    for picture in new[:MOVED]:
        other, frame = moved(picture, random)
        before, after = (locator.sight(each).pose for each in (picture, other))
        found["error"].append(np.hypot(*frame.to_source((after.x, after.y)) - (before.x, before.y)))


def figures(found):
    """Return a table row: the percentages of photos stopped, the error and the times."""
    pose, guard = np.array([list(map(bool, pair)) for pair in found["good"]]).T
    unusable = [any(x.code.is_unusable for x in pair) for pair in found["defective"]]
    shares = pose, guard & ~pose, unusable, list(map(any, found["blurred"]))
    return [
        *(f"{100 * np.mean(each):.1f}" for each in shares),
        f"{np.median(found['error']):.1f}",
        f"{1000 * np.median(found['locate']):.0f}",
        f"{np.median(found['fit']):.1f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with visa and mvtec")
    parser.add_argument("--sets", nargs="*", choices=SETS, default=SETS)
    parser.add_argument("--counts", nargs="+", type=int, default=[20, 60], help="of good photos")
    parser.add_argument("--moved", action="store_true", help="shift and turn every photo at random")
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--reasons", action="store_true", help="list those given to good photos")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    stops = "Good: pose", "Good: guard", "Defective: unusable", "Blurred: stopped"
    print_header("Set", "Good photos", *stops, "Error, pixels", "ms", "Fit, s")
    for name in options.sets:
        photos, reader = published(options.data, name), Decoding(colour=name != "screw")
        paths = (photos.training + photos.good)[:MOST_GOOD]
        step, random = -(-len(photos.defective) // MOST_DEFECTIVE), np.random.default_rng(0)
        good, defective = (
            [
                moved(x.pixels, random)[0] if options.moved else x.pixels
                for x in map(reader.read, own)
            ]
            for own in (paths, photos.defective[::step])
        )
        for count in options.counts:
            found = defaultdict(list)
            for seed in range(options.draws):
                draw(good, defective, count, seed, found)
            print_row(name, count, *figures(found))
            for pose, guard in filter(any, found["good"]) if options.reasons else ():
                print(" ", (pose or guard).text)


if __name__ == "__main__":
    main()
