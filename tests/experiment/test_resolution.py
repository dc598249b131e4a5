"""The trial that lowers the network's resolution, on synthetic plates."""

import numpy as np
import pytest

from qcsvm.data.photos import Photos
from qcsvm.experiment.init.resolution import lowest_size

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("tiny_default_network")]


def plate(seed, pattern=0):
    """A plain plate. The pattern is so fine that shrinking the photo by a quarter blurs it away."""
    levels = np.random.default_rng(seed).normal(170, 1, (280, 280))
    levels[100:130, 100:130] += pattern * (-1) ** np.indices((30, 30)).sum(axis=0)
    return levels.round().astype(np.uint8)[..., None]


GOOD = Photos.of([plate(seed) for seed in range(8)])


def test_a_plain_part_gets_the_lowest_size():
    size, reason = lowest_size(GOOD, list, 280, 168, jobs=1)
    assert size == 168 and "synthetic defects" in reason


def test_a_real_defect_that_needs_the_finest_size_keeps_it():
    size, reason = lowest_size(GOOD, lambda: [plate(9, pattern=6)], 280, 168, jobs=1)
    assert size == 280 and "0 of 1 real" in reason and "1 of 1 real" in reason


def test_a_defect_that_no_size_sees_and_too_few_photos_keep_the_finest_size():
    assert lowest_size(GOOD, lambda: [plate(0)], 280, 168, jobs=1)[0] == 280
    assert lowest_size(GOOD.take(slice(7)), list, 280, 168, jobs=1)[0] == 280
