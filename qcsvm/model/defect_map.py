"""How suspect each place of a photo is."""

from dataclasses import dataclass

from qcsvm.base.arrays import Array


@dataclass(frozen=True, eq=False)
class DefectMap:
    # An even grid over the picture that the steps were given, on the scale of the photo's score:
    # a place at or above the threshold looks defective.
    scores: Array
    # The left, top, width and height of that picture, as shares of the whole photo.
    area: tuple[float, float, float, float] = (0.0, 0.0, 1.0, 1.0)
