"""A cheap look at what lies beside the part."""

from dataclasses import replace

import numpy as np

from qcsvm.core.arrays import Array, Mask
from qcsvm.core.geometry import Frame
from qcsvm.core.opencv import cv2
from qcsvm.features.locate.edges import Edges
from qcsvm.features.locate.limits import Sighting
from qcsvm.features.locate.matching import Matcher

_SPECK = (5, 5)  # dust is smaller than this, in pixels of the edges
_OF_A_SECOND_PART = 0.3  # the least share of the first part's edges that it shows
_POOR_MATCH = 0.6
_NOISE = 3.5  # its strongest edges are at most so many times its usual ones


def covered(edges: Edges, outline: Array, frame: Frame) -> Mask:
    """The pixels of the edges that an outline covers, which has this frame in the photo."""
    return frame.inverse(edges.size).then(edges.frame).sample(outline, order="nearest") > 0


def with_belt(
    seen: Sighting, edges: Edges, outline: Array, frame: Frame, fixtures: Array, matcher: Matcher
) -> Sighting:
    """`fixtures` are the edges that every photo has in the same place, such as a belt's rails."""
    in_photo = edges.seen_in(frame, np.ones(edges.strength.shape, np.uint8)) > 0
    cut_off = float(np.mean(~in_photo[outline > 0]))
    part = covered(edges, outline, frame)
    if not part.any():
        return replace(seen, cut_off=cut_off)
    stray = np.where(part, 0, np.maximum(edges.strength - fixtures, 0)).astype(np.float32)
    _, strongest, _, place = cv2.minMaxLoc(cv2.blur(stray, _SPECK))
    own = edges.strength[part]
    # Edges are matched at any contrast, so the noise of an empty belt can pass for a poor match.
    if seen.match < _POOR_MATCH and np.quantile(own, 0.99) < _NOISE * np.median(edges.strength):
        return replace(seen, match=0.0)
    has_room = stray.sum() > _OF_A_SECOND_PART * own.sum()
    x, y = edges.frame.to_source(np.add(place, 0.5)).tolist()
    return replace(
        seen,
        cut_off=cut_off,
        stray_edges=strongest / max(float(np.quantile(own, 0.95)), 1e-6),
        stray_place=(x, y),
        second_match=matcher.find(replace(edges, strength=stray)).correlation if has_room else 0.0,
    )
