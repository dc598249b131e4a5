"""The cache keys of photos that have been through processing steps."""

from dataclasses import replace
from itertools import product

import numpy as np

from qcsvm.data.photos import Photos


def keys_after(steps):
    photos = Photos.of([np.full((4, 4, 1), level, np.uint8) for level in (0, 1, 0)])
    for step in steps:
        photos = replace(photos, keys=photos.keys_after(step))
    return [photos.key(row) for row in range(len(photos))]


def test_every_sequence_of_steps_gives_each_photo_a_key_of_its_own():
    sequences = [steps for count in range(4) for steps in product(("blur", "crop"), repeat=count)]
    keys = [key for steps in sequences for key in keys_after(steps)[:2]]
    assert len(set(keys)) == 2 * len(sequences)


def test_the_same_pixels_after_the_same_steps_share_a_key():
    keys = keys_after(["blur", "crop"])
    assert keys[0] == keys[2] == keys_after(["blur", "crop"])[0]
