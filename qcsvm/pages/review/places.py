"""Where the part, its regions and the suspect places lie in a photo on the review page.

Positions are given as shares of the photo's width and height, so they hold at any size.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Array, Matrix
from qcsvm.core.defect_map import DefectMap
from qcsvm.core.geometry import Frame, Size, scaling, size_of
from qcsvm.core.rows import Rows
from qcsvm.core.steps import SharedSteps
from qcsvm.model.branch import Branch, branch_name
from qcsvm.vision.regions import leading_crops

# The page shows this share of the photo's width and height around a single point.
_CLOSE_UP_SHARE = 0.25
# A whole region is shown with a margin, in a view that is this many times its size.
_REGION_MARGIN = 1.3


@dataclass(frozen=True)
class Layout:
    """The areas of one photo that a model inspects. They move and turn with a located part."""

    steps: SharedSteps  # This holds the photo as the model reads it, and what was cut out of it.
    size: Size  # This is the photo's width and height as the model reads it.
    # Each frame maps a region's pixels to shares of the photo. Without regions, the name is empty.
    frames: Mapping[str, Frame]

    @classmethod
    def of(cls, branches: Sequence[Branch], pixels: Array) -> "Layout":
        """Find the regions of one view's branches in a photo, given as the model reads it."""
        steps, size = SharedSteps(Rows.of_pictures(pixels[None])), size_of(pixels)
        in_shares = Frame(scaling(1 / size[0], 1 / size[1]), size)
        frames = {
            branch.region: in_shares.then(steps.after(leading_crops(branch.transforms)).frames[0])
            for branch in branches
        }
        return cls(steps, size, frames)

    @property
    def outlines(self) -> list[tuple[str, list[list[float]]]]:
        """The name and the four corners of each named region."""
        return [(name, x.corners.round(5).tolist()) for name, x in self.frames.items() if name]

    def onto(self, other: "Layout", region: str) -> Matrix:
        """Return the 3×3 affine map that lays a region of this photo over that of the other."""
        return other.frames[region].matrix @ np.linalg.inv(self.frames[region].matrix)

    def regions_named(self, reason: str) -> dict[int, str]:
        """Return the regions that a verdict's reason names, by their position in its text."""
        found = {}
        # One name may begin with another. The longer one comes later here, and so wins.
        for name in sorted(filter(None, self.frames), key=len):
            if match := re.search(rf"{re.escape(branch_name('', name))}([:,;]|$)", reason):
                found[match.start()] = name
        return found


@dataclass(frozen=True)
class Place:
    """A place to which the page's Find button goes."""

    words: str  # This completes the sentence "This is ...".
    x: float
    y: float
    span: float = _CLOSE_UP_SHARE  # This share of the photo's sides is shown.


def places_in_reason(
    reason: str, size: Size, layout: Layout | None, defect_map: DefectMap | None, pass_below: float
) -> list[Place]:
    """Return the points and regions that a verdict's reason names, in the order of its text.

    They are read from the text, because a log or a run's table keeps nothing else of them. Points
    count pixels of the photo as the model read it, or without a `layout`, of a photo of `size`.
    """
    width, height = layout.size if layout else size
    found = {
        match.start(): Place(
            "the place that the reason names", int(match[1]) / width, int(match[2]) / height
        )
        for match in re.finditer(r"at x (-?\d+), y (-?\d+)", reason)
    }
    if layout:
        for start, name in layout.regions_named(reason).items():
            found[start] = _place_in_region(name, layout.frames[name], defect_map, pass_below)
    return [found[start] for start in sorted(found)]


def _place_in_region(
    name: str, frame: Frame, defect_map: DefectMap | None, pass_below: float
) -> Place:
    """Return a region's highest score if that is too high to pass, or else the whole region."""
    if defect_map:
        score, x, y = max(_cells_within(defect_map, frame), default=(-np.inf, 0.0, 0.0))
        if score >= pass_below:
            return Place(f"the most suspect place in the region {name}", x, y)
    x, y = frame.corners.mean(axis=0).tolist()
    span = _REGION_MARGIN * float(np.ptp(frame.corners, axis=0).max())
    return Place(f"the region {name}", x, y, min(span, 1.0))


def _cells_within(defect_map: DefectMap, frame: Frame) -> Iterator[tuple[float, float, float]]:
    """Return the score and the centre (x, y) of each cell of a map that lies in a region."""
    rows, columns = np.indices(defect_map.scores.shape).reshape(2, -1)
    in_grid = (np.column_stack([columns, rows]) + 0.5) / size_of(defect_map.scores)
    centres = in_grid * defect_map.area[2:] + defect_map.area[:2]
    in_region = frame.inverse((1, 1)).to_source(centres)
    is_inside = ((in_region >= 0) & (in_region <= frame.size)).all(axis=1)
    scores = defect_map.scores.ravel()[is_inside]
    return zip(scores.tolist(), *centres[is_inside].T.tolist(), strict=True)
