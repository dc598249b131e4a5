"""The size at which the pipelines that need no network see the photos."""

from collections.abc import Iterator
from dataclasses import dataclass

from qcsvm.core.memory import default_budget
from qcsvm.data.images import size_with_area
from qcsvm.training.autoconfig.survey import Size, Survey

_PHOTO_AREA = 320 * 320
_PIXEL_AREA = 100 * 100
_LEAST_SIDE_FOR_PATCHES = 16
_MUCH_SMALLER = 2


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


def pixel_sizes(survey: Survey, count: int) -> PixelSizes:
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


def shrinking_sentences(survey: Survey, sizes: PixelSizes) -> Iterator[str]:
    for view, (width, height) in survey.sizes.items():
        small = sizes.by_view[view]
        if (factor := width / small[0]) >= _MUCH_SMALLER:
            key = f"views.{view}.size" if len(survey.sizes) > 1 else "data.size"
            yield (
                f"Photos of {width}×{height} are shrunk to {small[0]}×{small[1]}, so a defect of "
                f"less than about {2 * factor:.0f} pixels across may vanish. To keep more, raise "
                f"{key}, or crop the photos to the part."
            )
