"""Synthetic photos, spoiled and not, with a guard that is fitted to them."""

import numpy as np
from scipy import ndimage

from qcsvm.core.verdicts import ReasonCode
from qcsvm.data.joints import draw
from qcsvm.data.photos import Photos
from qcsvm.vision.guard.survey import survey_photos


def levels(pictures):
    return np.rint(np.clip(pictures, 0, 255)).astype(np.uint8)


def joints(seed, count, defects=(None,)):
    return np.array([draw((seed, n), defects[n % len(defects)]) for n in range(count)])


def survey_of(pictures, classes=None, groups=None, has_good=True, jobs=1, seed=0):
    count = len(pictures)
    pictures, rows = pictures.reshape(*pictures.shape[:3], -1), np.arange(count)
    shapes = np.tile(pictures.shape[1:], (count, 1))
    return survey_photos(
        Photos(rows, pictures.__getitem__, lambda _: None, shapes, rows),
        [f"{number}.png" for number in range(count)],
        np.zeros(count, int) if classes is None else classes,
        np.arange(count) if groups is None else groups,
        has_good,
        jobs,
        seed=seed,
    )


def in_a_quarter(pictures, others):
    spoiled = pictures.astype(float)
    spoiled[:, 25:, 100:] = np.broadcast_to(others, pictures.shape)[:, 25:, 100:]
    return spoiled


def blurred(pictures, sigma):
    return ndimage.gaussian_filter(pictures.astype(float), (0, sigma, sigma))


def other_product(like):
    """Soft blobs at the same exposure, which a measure of sharpness alone would call blurred."""
    fields = blurred(np.random.default_rng(0).standard_normal(like.shape), 5)
    return like.mean() + 1.5 * like.std() * fields / fields.std()


SPOILINGS = {
    "blurred": (lambda x: blurred(x, 1), ReasonCode.BLURRED),
    "shaken across": (lambda x: ndimage.uniform_filter1d(x, 9, axis=2), ReasonCode.BLURRED),
    "shaken down": (lambda x: ndimage.uniform_filter1d(x, 5, axis=1), ReasonCode.BLURRED),
    "smeared": (lambda x: in_a_quarter(x, blurred(x, 3)), ReasonCode.UNLIKE_TRAINING),
    "covered": (lambda x: in_a_quarter(x, x.mean()), ReasonCode.UNLIKE_TRAINING),
    "overexposed": (lambda x: 4.0 * x, ReasonCode.EXPOSURE),
    "another product": (other_product, ReasonCode.OTHER_PRODUCT),
    "black": (lambda x: 0 * x, ReasonCode.EXPOSURE),
}
