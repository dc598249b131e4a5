"""Whether `init` has the part located, in each view."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image

from qcsvm.core.arrays import Array
from qcsvm.data.catalogue import PhotoRecord
from qcsvm.data.images import PhotoError
from qcsvm.features.locate.fitting import TRIAL_PHOTOS, useful_locator
from qcsvm.features.locate.locator import Locator
from qcsvm.training.autoconfig.survey import Survey, spread


def sample_of(photos: Sequence[PhotoRecord], survey: Survey, most: int) -> list[Array]:
    """Without those that cannot be read."""
    pictures = []
    for photo in spread(photos, most):
        with suppress(PhotoError):
            pictures.append(survey.decoding.read(Path(photo.path)).pixels)
    return pictures


def locators_of(
    photos: Sequence[PhotoRecord], good: Sequence[PhotoRecord], survey: Survey
) -> dict[str, Locator]:
    """For the views in which locating helps. They are trials: the run fits its own."""
    locators = {}
    for view in survey.sizes:
        sample = sample_of([x for x in good if x.view == view], survey, TRIAL_PHOTOS)
        locator = useful_locator(sample)
        if locator and len({*_sizes([x for x in photos if x.view == view])}) <= 1:
            locators[view] = locator
    return locators


def _sizes(photos: Sequence[PhotoRecord]) -> Iterator[tuple[int, int]]:
    """From the headers alone."""
    unreadable = OSError, ValueError, Image.DecompressionBombError
    for photo in photos:
        with suppress(*unreadable), Image.open(photo.path) as image:
            yield image.size


def locating_sentences(locators: Mapping[str, Locator]) -> Iterator[str]:
    for view, locator in locators.items():
        width, height = locator.frame.size
        yield (
            f"The part{view and f' in the view {view}'} is located first, and cut out upright at "
            f"about {width}×{height} pixels. One that lies unlike the good ones does not pass."
        )
