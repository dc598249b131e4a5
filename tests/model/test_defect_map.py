import numpy as np
import pytest

from qcsvm.core.defect_map import DefectMap
from qcsvm.model.branch import without_small_marks

SIZE = (200, 200)


def scratch(height):
    """Ten cells of ten pixels, of which one stands out a little."""
    scores = np.zeros((20, 20), np.float32)
    scores[5, 4:14] = 0.8 * height
    scores[5, 8] = height
    return scores


@pytest.mark.parametrize("height", [3.1, 5, 40])
def test_a_mark_has_its_size_however_far_it_passes_the_limit(height):
    (mark,) = DefectMap(scratch(height)).marks(3, SIZE)
    assert (mark.box, mark.area) == ((40, 50, 140, 60), 1000)


def test_two_peaks_of_one_mark_count_once():
    scores = scratch(3.2)
    scores[5, 12] = 3.1
    assert DefectMap(scores).boxes(3, SIZE) == ((40, 50, 140, 60),)


def test_a_faint_mark_does_not_take_in_a_gross_one_beside_it():
    scores = scratch(20)
    scores[6:9, 8] = 2, 2, 3.5
    assert DefectMap(scores).boxes(3, SIZE) == ((40, 50, 140, 60), (80, 80, 90, 90))


def test_the_length_that_is_reported_is_the_one_that_a_decision_ignores():
    scores, sides = scratch(3.1), np.array([10.0, 10.0])
    (mark,) = DefectMap(scores).marks(3, SIZE)
    assert without_small_marks(scores, sides, 0.99 * mark.length).max() == scores.max()
    assert without_small_marks(scores, sides, 1.01 * mark.length).max() == 0
