"""`qcsvm regions`: writing the page on which a user draws regions on photos of good parts."""

import os
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from qcsvm.core.arrays import fixed_sample
from qcsvm.core.errors import ConfigError, QcsvmError
from qcsvm.core.files import printable, relative_path, short_name
from qcsvm.core.geometry import Frame
from qcsvm.core.progress import log
from qcsvm.core.records import fingerprint
from qcsvm.data.dataset import PhotoDataset
from qcsvm.experiment.config.config import ANY_VIEW, Config
from qcsvm.experiment.config.sections import Locate
from qcsvm.experiment.splits.locating import LocatedView
from qcsvm.pages.pictures import data_uri, shown
from qcsvm.pages.rendering import write_page
from qcsvm.vision.regions import MIN_REGION_SIDE, Rectangle

# The page shows this many photos of each view, with at most this many pixels on the longer side.
_PHOTOS_SHOWN = 12
_MAX_SIDE_PIXELS = 1100


@dataclass(frozen=True)
class Area:
    """A rectangle on the page: a named region to inspect, or an area to ignore."""

    name: str | None  # None for an area to ignore
    box: Rectangle


@dataclass(frozen=True)
class Canvas:
    """All that the page shows of one camera view. Rectangles are in the config's pixels."""

    view: str
    keys: dict[str, Any]  # the view's keys in the config, apart from its rectangles
    bounds: tuple[int, ...]  # the left, top, width and height that the pictures cover
    photos: list[tuple[str, str]]  # each one's name and data URI
    areas: list[Area]


def write_editor(config: Config, source: Path, out: Path, jobs: int) -> None:
    """Write the drawing page to `out`, for the config that was read from the file `source`."""
    dataset = config.load_dataset(jobs)
    if not isinstance(dataset, PhotoDataset):
        raise ConfigError(f"Regions are for photos, but {config.data.path} is a table.")
    config = config.fitted_to(dataset)
    views = [asdict(_canvas(config, dataset, x, source.parent, jobs)) for x in dataset.view_names]
    write_page(
        out,
        "editor.html",
        product=config.name,
        source=source.name,
        views=views,
        min_side=MIN_REGION_SIDE,
        # The browser keeps drafts under this key. By the time, the page tells a reload, which keeps
        # the work on show, from a newly written page, which starts from the config.
        key=fingerprint([str(out.resolve()), views])[:16],
        written_at=str(time.time_ns()),
    )


def _canvas(config: Config, dataset: PhotoDataset, view: str, folder: Path, jobs: int) -> Canvas:
    """Choose a view's good photos to show, cut out upright if the part is located."""
    is_good = dataset.classes == 0 if dataset.targets.good else np.ones(len(dataset), bool)
    rows = dataset.rows_of(view, np.flatnonzero(is_good & ~dataset.is_test))
    if not len(rows):
        raise QcsvmError(f"Regions are drawn on a good photo, but the view {view} has none.")
    own, photos = config.view(view), dataset.photos.take(rows)
    if photos.picture is None:
        raise ConfigError("Regions need photos of one size. Set data.size to resize them all.")
    keys = own.model_dump(mode="json", include={"size", "locate"}, exclude_none=True)
    areas = [*map(Area, own.regions, own.regions.values()), *(Area(None, x) for x in own.ignore)]
    frame, first = Frame.whole(photos.sizes[0]), 0
    if settings := config.locate_of(view):
        located = LocatedView.fit(dataset, view, rows, settings, config.tokens, jobs)
        if settings.reference is None:
            # The reference is the photo that matches the template best.
            first = int(np.argmax([seen.match for seen in located.sightings]))
            settings = settings.model_copy(update={"reference": dataset.file_of(rows[first])})
            before = located
            located = LocatedView.fit(dataset, view, rows, settings, config.tokens, jobs)
            areas = _carried_over(areas, before, located, first)
        keys["locate"] = _locate_keys(settings, folder)
        frame, photos = located.frame, located.locator.over(photos)
    places = list(dict.fromkeys([first, *fixed_sample(len(rows), _PHOTOS_SHOWN).tolist()]))[
        :_PHOTOS_SHOWN
    ]
    pictures = [
        (
            printable(short_name(dataset.names[rows[place]])),
            data_uri(shown(photos.one(place), min(_MAX_SIDE_PIXELS, 2 * max(frame.size))), "JPEG"),
        )
        for place in places
    ]
    bounds = *frame.corners[0].round().astype(int).tolist(), *frame.size
    return Canvas(view or ANY_VIEW, keys, bounds, pictures, areas)


def _carried_over(
    areas: list[Area], before: LocatedView, after: LocatedView, place: int
) -> list[Area]:
    """Convert rectangles from the part's usual pose to its pose in the new reference photo.

    `place` is that photo's position among the sightings of both fits.
    """
    if areas and not before.has_usual_pose:
        log.warning("The config's rectangles are left out: its parts have no usual, upright pose.")
        return []
    moved = []
    for area in areas:
        on_photo, anew = (x.locator.frame_for(x.sightings[place]).matrix for x in (before, after))
        to_photo = on_photo @ np.linalg.inv(before.frame.matrix)
        frame = Frame(after.frame.matrix @ np.linalg.inv(anew) @ to_photo, (1, 1))
        corners = frame.cropped(*area.box).corners.round().astype(int).clip(0)
        left, top = corners.min(axis=0).tolist()
        width, height = np.ptp(corners, axis=0).tolist()
        moved.append(Area(area.name, (left, top, max(width, 1), max(height, 1))))
    return moved


def _locate_keys(settings: Locate, folder: Path) -> dict[str, Any]:
    """Return the `locate` keys for the config, with the reference relative to its folder."""
    reference = relative_path(os.path.realpath(settings.reference or ""), folder.resolve())
    return settings.model_dump(exclude_none=True) | {"reference": printable(reference)}
