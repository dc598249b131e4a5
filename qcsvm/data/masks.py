"""Where in a photo its defects are."""

from typing import Protocol

from qcsvm.base.arrays import Mask


class MaskSource(Protocol):
    def read(self, size: tuple[int, int]) -> Mask:
        """True on a defect, as (height, width), for the upright photo of this (width, height)."""
