"""The fitted locator: from a photo to the upright part."""

from dataclasses import astuple, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from qcsvm.core.arrays import Array, Mask
from qcsvm.core.cache import Cache
from qcsvm.core.geometry import Frame, Pose, shift, size_of
from qcsvm.core.opencv import cv2
from qcsvm.core.progress import Progress
from qcsvm.core.records import Count, StoredIntegers, StoredMatrix
from qcsvm.core.rows import stacked
from qcsvm.core.steps import Traced
from qcsvm.core.threads import ordered_map
from qcsvm.core.verdicts import Reason
from qcsvm.data.photos import Photos
from qcsvm.data.store import pixel_digest
from qcsvm.vision.locate.edges import Edges
from qcsvm.vision.locate.matching import Matcher, Template
from qcsvm.vision.locate.pose_limits import PoseLimits, Sighting
from qcsvm.vision.steps import PictureTransform

_LARGE_AREA = 500 * 500

_SPECK = (5, 5)  # dust is smaller than this, in pixels of the edges
_OF_A_SECOND_PART = 0.3  # the least share of the first part's edges that it shows
_POOR_MATCH = 0.6
_NOISE = 3.5  # its strongest edges are at most so many times its usual ones


@dataclass(frozen=True)
class Located:
    picture: Array  # the cut-out
    frame: Frame  # of the cut-out, in the photo
    sighting: Sighting
    reason: Reason

    @property
    def pose(self) -> Pose:
        return self.sighting.pose


class Locator(PictureTransform):
    kind = "locate"
    selects_area = follows_content = True
    template: Template
    # The cut-out's left, top, width and height, in pixels of the photo from the part's centre.
    window: tuple[int, int, Count, Count]
    # Both are None where the part or its scene fills the photo.
    outline: StoredMatrix | None  # over the window, reduced: 1 where a good part may reach
    fixtures: StoredMatrix | None  # over the photo, reduced: the edges that do not move
    limits: PoseLimits
    # A typical cut-out as a JPEG file, for the caller of an export to match.
    pattern: StoredIntegers = np.empty(0, np.uint8)

    @property
    def frame(self) -> Frame:
        """Of the cut-out, round the upright part's centre."""
        return Frame(shift(*self.window[:2]), self.window[2:])

    @property
    def interpolation(self) -> str:
        """Linear blurs each photo by another amount, which only a large cut-out can afford."""
        return "linear" if self.window[2] * self.window[3] > _LARGE_AREA else "cubic"

    @property
    def border(self) -> str:
        """A mirrored scene is still the scene, but a mirrored part would be a second one."""
        return "reflect" if self.template.is_scene else "replicate"

    @cached_property
    def part_mask(self) -> Mask:
        """The pixels of the cut-out that good parts reach, with a margin. The rest is belt."""
        if self.outline is None:
            return np.ones(self.frame.size[::-1], bool)
        enlarged = Frame.whole(size_of(self.outline)).resized(self.frame.size)
        return enlarged.sample(self.outline.astype(np.uint8), "replicate", "nearest") > 0

    def with_limits(self, limits: PoseLimits) -> "Locator":
        return self.model_copy(update={"limits": limits})

    def sight(self, picture: Array) -> Sighting:
        from qcsvm.vision.locate.edges import Edges

        edges, matcher = Edges.of(picture, self.template.scale), self.template.matcher
        match = matcher.find(edges)
        seen = Sighting(match.pose, match.correlation)
        if self.outline is None or self.fixtures is None:
            return seen
        frame = self.frame.resized(size_of(self.outline)).at(match.pose)
        return with_belt(seen, edges, self.outline, frame, self.fixtures, matcher)

    def frame_for(self, seen: Sighting) -> Frame:
        """Without a part, the cut-out shows the place where parts usually lie."""
        is_found = seen.match >= self.template.least_match
        return self.frame.at(seen.pose if is_found else Pose(*self.template.usual_pose))

    def _cut_out(self, picture: Array, seen: Sighting) -> Array:
        return self.frame_for(seen).sample(picture, self.border, self.interpolation)

    def locate(self, picture: Array) -> Located:
        seen = self.sight(picture)
        reason = self.limits.reason(seen, self.template)
        return Located(self._cut_out(picture, seen), self.frame_for(seen), seen, reason)

    def of_picture(self, picture: Array) -> Array:
        return self.locate(picture).picture

    def framed(self, picture: Array) -> tuple[Array, Frame]:
        located = self.locate(picture)
        return located.picture, located.frame

    def frame_after(self, frame: Frame) -> Frame:
        return frame.then(self.frame.at(Pose(*self.template.usual_pose)))

    def traced(self, before: Traced) -> Traced:
        found = [self.locate(picture) for picture in before.values.pictures()]
        return Traced(
            stacked((each.picture for each in found), len(found)),
            tuple(frame.then(x.frame) for frame, x in zip(before.frames, found, strict=True)),
            tuple((each.pose, each.reason) for each in found),
        )

    def sightings(self, photos: Photos, jobs: int = 1) -> list[tuple[Sighting, int]]:
        """For photos of a data set, from the cache; each with the digest of its cut-out."""
        cache = Cache(self.template, self.window, self.outline, self.fixtures)

        def measured(row: int) -> tuple[Any, int]:
            seen = self.sight(picture := photos.one(row))
            return astuple(seen), pixel_digest(self._cut_out(picture, seen))

        def cached(row: int) -> tuple[Sighting, int]:
            (pose, *rest), digest = cache.get(photos.key(row), lambda: measured(row))
            return Sighting(Pose(*pose), *rest), digest

        with Progress("Locating", len(photos), "photo") as progress:
            return list(progress.over(ordered_map(cached, range(len(photos)), jobs)))

    def over(self, photos: Photos) -> Photos:
        found = dict(zip(photos.index.tolist(), self.sightings(photos), strict=True))
        # By their pixels, so that cut-outs keep their cached features when only the limits change.
        keys = photos.keys.copy()
        keys[list(found)] = np.array([digest for _, digest in found.values()], np.uint64)
        cut_outs = photos.changed(
            lambda number: self._cut_out(photos.read(number), found[number][0]),
            lambda number: self.frame_for(found[number][0]),
            keys,
            [self.frame.size] * len(photos),
        )
        return replace(cut_outs, outline=self.part_mask)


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
