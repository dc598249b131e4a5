"""The fitted locator: from a photo to the upright part."""

from dataclasses import astuple, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from qcsvm.core.arrays import Array, Mask
from qcsvm.core.cache import FeatureCache
from qcsvm.core.geometry import Frame, Pose, shift, size_of
from qcsvm.core.progress import Progress
from qcsvm.core.records import Count, StoredIntegers, StoredMatrix
from qcsvm.core.rows import stacked
from qcsvm.core.threads import ordered_map
from qcsvm.core.verdicts import Reason
from qcsvm.data.photos import Photos
from qcsvm.data.store import pixel_digest
from qcsvm.features.base import PictureTransform, Traced
from qcsvm.features.locate.limits import PoseLimits, Sighting
from qcsvm.features.locate.template import Template

_LARGE_AREA = 500 * 500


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
    # The digests of the good photos and of the reference that it was made from.
    sources: StoredIntegers = np.empty(0, np.uint64)
    reference: str = ""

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
        from qcsvm.features.locate.belt import with_belt
        from qcsvm.features.locate.edges import Edges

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
        cache = FeatureCache(self.template, self.window, self.outline, self.fixtures)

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
