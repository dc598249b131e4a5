"""What the photos show of themselves: their size, their colour and their depth."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import TypeVar

import numpy as np

from qcsvm.core.arrays import Mask
from qcsvm.core.errors import QcsvmError, listed
from qcsvm.core.memory import default_budget
from qcsvm.core.threads import ordered_map
from qcsvm.data.catalogue import PhotoRecord
from qcsvm.data.formats import PhotoError, Picture, upright
from qcsvm.data.images import Decoding, opened_picture, size_with_area
from qcsvm.data.masks import is_flat

_SAMPLE = 60
# One stain or one bright spot may be the only sign, so more photos are read, up to so many pixels.
_MOST_PIXELS = 1_000_000_000
# Of 255. Gray that was stored in a colour format may be off by rounding.
_LEAST_TINT = 4
_CAMERA_BITS = (10, 12, 14, 16, 18, 20, 24)
# Floats that span less than this share of their white are measurements, such as heights.
_NARROW_SPAN = 0.25
_LENGTH_OF_A_STRIP = 8  # in widths

_PHOTO_AREA = 320 * 320
_PIXEL_AREA = 100 * 100
_LEAST_SIDE_FOR_PATCHES = 16
_MUCH_SMALLER = 2


Item = TypeVar("Item")
Size = tuple[int, int]


def spread(items: Sequence[Item], most: int) -> Sequence[Item]:
    return items[:: -(-len(items) // most) or 1]


@dataclass(frozen=True)
class _PhotoMeasures:
    record: PhotoRecord
    size: Size
    has_channels: bool
    has_colour: bool
    # The largest sample, where the file leaves open which value is white.
    peak: float | None
    floor: float  # of floats; 0 and a few outliers stand for no reading
    is_float: bool
    is_cut_out: bool
    is_lossy: bool


@dataclass(frozen=True)
class PhotoSurvey:
    sizes: dict[str, Size]  # of the typical photo, by view
    decoding: Decoding
    are_strips: bool
    sentences: tuple[str, ...]


def survey_of(photos: Sequence[PhotoRecord], are_good: Mask, jobs: int) -> PhotoSurvey:
    good = {photo.label for photo, is_good in zip(photos, are_good, strict=True) if is_good}
    classes = defaultdict(list)
    for photo in photos:
        classes[photo.view, photo.label in good].append(photo)
    most = max(_SAMPLE // len(classes), 8)
    sample = [photo for own in classes.values() for photo in spread(own, most)]
    looks = list(_looks(sample, jobs))
    if not looks:
        raise QcsvmError(f"No photo can be read: {sample[0].path} {_look(sample[0])}.")
    by_view = {
        view: [look for look in looks if look.record.view == view] or looks for view, _ in classes
    }
    sentences = [line for own in by_view.values() for line in _size_by_label(own, good)]
    sentences += _possible_masks(looks)
    rest = sorted(set(photos) - set(sample), key=lambda photo: (photo.label in good, photo.name))
    looks += _further_looks(looks, rest, jobs)
    black, white, said = _levels(looks)
    decoding = Decoding(
        colour=any(look.has_colour for look in looks),
        white_level=white,
        black_level=black,
        use_alpha=2 * sum(look.is_cut_out for look in looks) > len(looks),
    )
    if decoding.use_alpha:
        said.append(
            "The photos are cut out, so transparent pixels count as black. To judge what they "
            "hide, remove data.use_alpha."
        )
    elif cut_out := [look.record.name for look in looks if look.is_cut_out]:
        said.append(
            f"The transparent pixels of {listed(cut_out, 3)} are judged too. To take them as "
            "black, set data.use_alpha."
        )
    sizes = {view: _typical_size(own) for view, own in by_view.items()}
    are_strips = all(max(size) >= _LENGTH_OF_A_STRIP * min(size) for size in sizes.values())
    return PhotoSurvey(sizes, decoding, are_strips, (*sentences, *said))


def _looks(photos: Sequence[PhotoRecord], jobs: int) -> Iterator[_PhotoMeasures]:
    return (look for look in ordered_map(_look, photos, jobs) if isinstance(look, _PhotoMeasures))


def _look(record: PhotoRecord) -> _PhotoMeasures | PhotoError:
    try:
        with opened_picture(Path(record.path), has_white_level=True) as (picture, file_format):
            return _measured(record, picture, file_format)
    except PhotoError as error:
        return error


def _measured(record: PhotoRecord, picture: Picture, file_format: str) -> _PhotoMeasures:
    samples = picture.samples
    height, width, channels = upright(samples, picture.orientation).shape
    peak, tint = float(np.nanmax(samples)), 0.0
    if channels > 1:
        red, green, blue = np.moveaxis(samples, 2, 0)
        tint = max(float((np.maximum(x, green) - np.minimum(x, green)).max()) for x in (red, blue))
    is_deep, is_float = samples.dtype != np.uint8, samples.dtype.kind == "f"
    readings = samples[np.isfinite(samples) & (samples != 0)] if is_float else ()
    return _PhotoMeasures(
        record,
        (width, height),
        has_channels=channels > 1,
        has_colour=tint > 0 and 255 * tint >= _LEAST_TINT * (peak if is_deep else 255),
        peak=peak if is_deep and picture.white is None and np.isfinite(peak) else None,
        floor=float(np.quantile(readings, 0.001)) if len(readings) else math.inf,
        is_float=is_float,
        is_cut_out=picture.is_cut_out,
        is_lossy=file_format in ("JPEG", "MPO"),
    )


def _further_looks(
    looks: list[_PhotoMeasures], rest: Sequence[PhotoRecord], jobs: int
) -> list[_PhotoMeasures]:
    seeks_colour = any(x.has_channels for x in looks) and not any(x.has_colour for x in looks)
    seeks_peak = _white_level(looks) not in (None, 65535)
    further: list[_PhotoMeasures] = []
    if seeks_colour or seeks_peak:
        area = max(width * height for width, height in (look.size for look in looks))
        for look in _looks(rest[: _MOST_PIXELS // area], jobs):
            further.append(look)
            if look.has_colour and not seeks_peak:
                break
    return further


def _levels(looks: list[_PhotoMeasures]) -> tuple[float, float | None, list[str]]:
    """Black and white, and what to say of them."""
    white = _white_level(looks)
    floor = min(look.floor for look in looks)
    peak = max((look.peak for look in looks if look.peak is not None), default=0)
    if 0 < (span := peak - floor) < _NARROW_SPAN * (white or 1) or floor < -span / 4 < 0:
        # Half the span on either side leaves room for a deeper dent and a higher burr.
        digits = 1 - math.floor(math.log10(span))
        black, top = round(floor - span / 2, digits), round(peak + span / 2, digits)
        said = (
            f"The values lie between {floor:g} and {peak:g}, so data.black_level is {black:g} and "
            f"data.white_level is {top:g}. Widen them if a defect can lie further out."
        )
        return black, top, [said]
    said = (
        f"The brightest value seen is {peak:g}, so data.white_level is {white}. "
        "Raise it if the camera can give more."
    )
    return 0.0, white, [] if white in (None, 65535) else [said]


def _white_level(looks: list[_PhotoMeasures]) -> int | None:
    """None where the default is right."""
    deep = [look for look in looks if look.peak is not None]
    peak = max((look.peak or 0 for look in deep), default=0)
    # Floats of 0 to 1 may overshoot a little.
    if not deep or (all(look.is_float for look in deep) and peak <= 2):
        return None
    depths = (8, *_CAMERA_BITS) if deep[0].is_float else _CAMERA_BITS
    white = next((2**bits - 1 for bits in depths if peak < 2**bits), int(peak))
    # Without the key, deep colour would be read at 8 bits.
    is_default = white == 65535 and not any(look.has_channels or look.is_float for look in deep)
    return None if is_default else white


def _typical_size(looks: list[_PhotoMeasures]) -> Size:
    sizes = sorted((look.size for look in looks), key=lambda size: (size[0] / size[1], size))
    return sizes[len(sizes) // 2]


def _size_by_label(looks: list[_PhotoMeasures], good_labels: set[str]) -> Iterator[str]:
    good = [look.size for look in looks if look.record.label in good_labels]
    defective = [look.size for look in looks if look.record.label not in good_labels]
    if min(len(good), len(defective)) < 3:
        return
    (usual, count), (other, _) = (Counter(own).most_common(1)[0] for own in (good, defective))
    is_mostly_apart = count / len(good) - defective.count(usual) / len(defective) >= 0.5
    areas = [[width * height for width, height in own] for own in (good, defective)]
    smaller, larger = sorted(areas, key=median)
    if is_mostly_apart or np.quantile(smaller, 0.9) < np.quantile(larger, 0.1):
        yield (
            f"The photos' sizes differ by label: good ones are like {usual[0]}×{usual[1]}, and "
            f"defective ones like {other[0]}×{other[1]}. A model may learn the size in place of "
            "the defect. Take both with one camera, and crop them alike."
        )


def _possible_masks(looks: list[_PhotoMeasures]) -> Iterator[str]:
    flat = [x.record.name for x in looks if not x.is_lossy and is_flat(x.record.path)]
    if 3 <= len(flat) < 0.9 * len(looks):
        yield (
            f"Some photos are a few plain areas, as masks are: {listed(flat, 3)}. They count as "
            "photos. If they are masks, end their names in _mask, or call their folder masks."
        )


@dataclass(frozen=True)
class PixelSizes:
    by_view: dict[str, Size]
    small: Size  # for pixels as features
    is_larger: bool  # than that, in some view
    half: Size | None  # for patches at a second scale
    suits_patches: bool

    @property
    def first(self) -> Size:
        return self.by_view[min(self.by_view)]


def pixel_sizes(survey: PhotoSurvey, count: int) -> PixelSizes:
    # The photos, and a pipeline's copies of them, must leave the memory to the search.
    room = default_budget() // (8 * count * (3 if survey.decoding.colour else 1))
    area = min(_PHOTO_AREA, room)
    by_view = {view: size_with_area(*size, area) for view, size in sorted(survey.sizes.items())}
    size = max(by_view.values(), key=lambda each: each[0] * each[1])
    small, shortest = size_with_area(*size, _PIXEL_AREA), min(map(min, by_view.values()))
    return PixelSizes(
        by_view,
        small=small,
        is_larger=small != size,
        half=(size[0] // 2, size[1] // 2) if shortest >= 3 * _LEAST_SIDE_FOR_PATCHES else None,
        suits_patches=shortest >= _LEAST_SIDE_FOR_PATCHES,
    )


def shrinking_sentences(survey: PhotoSurvey, sizes: PixelSizes) -> Iterator[str]:
    for view, (width, height) in survey.sizes.items():
        small = sizes.by_view[view]
        if (factor := width / small[0]) >= _MUCH_SMALLER:
            key = f"views.{view}.size" if len(survey.sizes) > 1 else "data.size"
            yield (
                f"Photos of {width}×{height} are shrunk to {small[0]}×{small[1]}, so a defect of "
                f"less than about {2 * factor:.0f} pixels across may vanish. To keep more, raise "
                f"{key}, or crop the photos to the part."
            )
