"""Locating the part in the photos of one view, and placing the view's rectangles on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from qcsvm.core.arrays import Array, Indices, Mask
from qcsvm.core.cache import Cache
from qcsvm.core.errors import ConfigError, QcsvmError
from qcsvm.core.geometry import Frame, Pose, median_pose, size_of, wrapped
from qcsvm.core.progress import caution
from qcsvm.core.records import fingerprint
from qcsvm.core.verdicts import Reason
from qcsvm.data.dataset import PhotoDataset
from qcsvm.data.images import PhotoError
from qcsvm.data.photos import Photos
from qcsvm.experiment.config.sections import Locate, View
from qcsvm.vision.locate.constants import TUNING
from qcsvm.vision.locate.locator import Locator
from qcsvm.vision.locate.pose_limits import PoseLimits, Sighting
from qcsvm.vision.regions import Rectangle
from qcsvm.vision.tokens import Tokens

_MIN_SIDE_PIXELS = 32
# A median correlation with the template below this gets a warning.
_POOR_MATCH = 0.5
# If parts are tilted or vary in angle by more than this, a rectangle that was measured on a photo
# does not mark the same area of the upright part.
_MAX_TILT_DEGREES = 10
_MAX_SCATTER_DEGREES = 20


class _DistinctPhotos(Sequence[Array]):
    """A sequence of distinct photos, sorted by content hash and decoded only on demand."""

    def __init__(self, photos: Photos) -> None:
        self.photos = photos.take(np.unique(photos.digests, return_index=True)[1])

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, row: Any) -> Any:
        return self.photos.one(range(len(self))[row])


@dataclass(frozen=True)
class LocatedView:
    """A locator that was fitted for one camera view, and where it found the part in each photo."""

    settings: Locate
    fitted: Locator  # its limits on the pose come from a sample of the photos only
    reference: Array | None
    # These two have an entry for each of the view's training photos.
    sightings: list[Sighting]
    is_good: Mask

    @classmethod
    def fit(
        cls,
        dataset: PhotoDataset,
        view: str,
        rows: Indices,
        settings: Locate,
        tokens: Tokens | None,
        jobs: int,
    ) -> "LocatedView":
        """Fit a locator to the good photos among `rows`, and find the part in all of them.

        In a task that has no good class, it is fitted to all the photos. The network of the
        config's `tokens` step, if it has one, tells the part from the belt.
        """
        photos, is_good = dataset.photos.take(rows), np.ones(len(rows), bool)
        if dataset.targets.good:
            is_good = dataset.classes[rows] == 0
        if not is_good.any():
            raise QcsvmError(f"locate learns from good photos, but the view {view} has none.")
        if min(size := photos.sizes[0]) < _MIN_SIDE_PIXELS:
            raise ConfigError(
                f"locate takes photos of at least {_MIN_SIDE_PIXELS} pixels a side, but these are "
                f"{size[0]}×{size[1]}. Raise data.size, or remove locate."
            )
        good = _DistinctPhotos(photos.take(np.flatnonzero(is_good)))
        reference = _reference(dataset, view, settings)
        locator = _locator(good, tokens, reference)
        sightings = [seen for seen, _ in locator.sightings(photos, jobs)]
        if np.median(np.array([seen.match for seen in sightings])[is_good]) < _POOR_MATCH:
            caution(
                "The good photos%s match one another poorly, so the part may be located wrongly. "
                "Check the cut-outs in the report, or remove locate.",
                view and f" of the view {view}",
            )
        return cls(settings, locator, reference, sightings, is_good)

    def _limits(self, among: Mask) -> PoseLimits:
        """Fit the limits on shift and turn to the selected photos, or else to all good ones."""
        good = [
            self.sightings[row] for row in np.flatnonzero(among if among.any() else self.is_good)
        ]
        limits = PoseLimits.fit(good, self.fitted.template)
        return limits.allowing(self.settings.max_shift, self.settings.max_turn)

    @cached_property
    def locator(self) -> Locator:
        """The locator for the model, with limits on the pose that are fitted to all good photos."""
        return self.fitted.with_limits(self._limits(self.is_good))

    def out_of_fold(self, folds: Indices) -> tuple[tuple[Pose, Reason], ...]:
        """Return each photo's pose, and any fault of it by limits fitted to the other folds."""
        limits = {
            fold: self._limits(self.is_good & (folds != fold)) for fold in set(folds.tolist())
        }
        return tuple(
            (seen.pose, limits[fold].reason(seen, self.fitted.template))
            for seen, fold in zip(self.sightings, folds.tolist(), strict=True)
        )

    def as_trained(self, rows: Indices) -> tuple[tuple[Pose, Reason], ...]:
        """Return some photos' poses, and any fault of each by the final model's limits."""
        seen = (self.sightings[row] for row in rows)
        return tuple((x.pose, self.locator.limits.reason(x, self.fitted.template)) for x in seen)

    @cached_property
    def frame(self) -> Frame:
        """The place of the part's cut-out, in the coordinates that a config's rectangles use.

        Those are the pixels of the reference photo with its part set upright, or else of a photo in
        which the part has its usual pose.
        """
        template = self.fitted.template
        if self.reference is not None:
            pose = self.fitted.sight(self.reference).pose
            # The centre is kept far enough from the corner that no coordinate becomes negative.
            least = 0.6 * np.array(size_of(template.plane)) / template.scale
            x, y = np.maximum((pose.x, pose.y), least).round()
            return self.fitted.frame.at(Pose(x, y, 0))
        if not self.has_usual_pose:
            raise ConfigError(
                "Regions and ignored areas count pixels of a photo in which the part lies as "
                "usual, but these parts have no usual, upright pose. Draw them with "
                "`qcsvm regions`, which also sets locate.reference."
            )
        return self.fitted.frame.at(median_pose(self._good_poses, template.period))

    @property
    def _good_poses(self) -> list[Pose]:
        return [self.sightings[row].pose for row in np.flatnonzero(self.is_good)]

    @property
    def has_usual_pose(self) -> bool:
        """Whether the good parts lie at much the same angle, and that angle is nearly upright."""
        period = self.fitted.template.period or 360
        usual = median_pose(self._good_poses, period).angle
        turns = wrapped(np.array([pose.angle for pose in self._good_poses]) - usual, period)
        return bool(
            abs(wrapped(usual, 90)) <= _MAX_TILT_DEGREES
            and np.median(abs(turns)) <= _MAX_SCATTER_DEGREES
        )

    def on_cut_out(self, view: View) -> View:
        """Return a view's settings with the rectangles converted to pixels of the part's cut-out.

        An ignored area outside the cut-out is dropped, and a region outside it is an error.
        """
        regions = {name: self._rectangle(area) for name, area in view.regions.items()}
        for name in (name for name, area in regions.items() if area is None):
            raise ConfigError(
                f"The region {name}, {list(view.regions[name])}, lies beside the located part. "
                "Draw it on the part with `qcsvm regions`."
            )
        ignore = tuple(filter(None, map(self._rectangle, view.ignore)))
        return view.model_copy(update={"regions": regions, "ignore": ignore})

    def _rectangle(self, area: Rectangle) -> Rectangle | None:
        """Return the part of a config's rectangle that lies on the cut-out, or None."""
        to_cut_out = self.frame.inverse(area[2:])
        corners = to_cut_out.cropped(*area).corners.round().clip(0, self.frame.size)
        start, sides = corners.min(axis=0).astype(int), np.ptp(corners, axis=0).astype(int)
        return (*start.tolist(), *sides.tolist()) if sides.all() else None


def _locator(good: _DistinctPhotos, tokens: Tokens | None, reference: Array | None) -> Locator:
    """Fit a locator to the good photos, or take the one that the cache holds for them."""
    from qcsvm.vision.locate.fitting import fit_locator

    backbone = tokens.surveying_backbone() if tokens else None
    key = fingerprint(good.photos.take(slice(TUNING.outline_photos)).content_key, reference)
    return Cache(Locator.kind, backbone).get(key, lambda: fit_locator(good, backbone, reference))


def _reference(dataset: PhotoDataset, view: str, settings: Locate) -> Array | None:
    """Return the pixels of the photo that `locate.reference` names, or None without one."""
    if settings.reference is None:
        return None
    try:
        return dataset.reader_of(view).read(settings.reference).pixels
    except PhotoError as error:
        raise ConfigError(
            f"locate.reference: {settings.reference} {error}. It is the photo on which the regions "
            "were drawn: put it back, or draw them again with `qcsvm regions`."
        ) from None
