"""One view or region of a model: its steps, its predictor and its guard."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import numpy as np

from qcsvm.core.arrays import Array, Matrix, slices
from qcsvm.core.defect_map import DefectMap, FramedMap, above_half_the_rise, length_of
from qcsvm.core.geometry import Frame, Pose, size_of
from qcsvm.core.learner import Predictor
from qcsvm.core.records import Positive, Stored
from qcsvm.core.rows import Rows
from qcsvm.core.steps import SharedSteps, Transform, apply_all
from qcsvm.core.verdicts import Reason
from qcsvm.data.images import Decoding, Size
from qcsvm.data.tables import Columns
from qcsvm.model.kinds import KindClassifier, descriptions
from qcsvm.model.strips import StripWindows
from qcsvm.vision.guard.guard import Guard, GuardResult
from qcsvm.vision.regions import leading_crops

if TYPE_CHECKING:
    from qcsvm.vision.locate.locator import Locator

_TABLE_ROWS_A_BATCH = 256
_SIZE_OF_A_TRIAL = 64, 64

# More marks than this are a rash, or a fault of the whole surface.
MOST_IGNORED = 3


@dataclass(frozen=True)
class BranchResult:
    """On the scale that all branches of a model share."""

    outputs: Matrix
    maps: Sequence[FramedMap] = ()
    # This names each photo's kind of defect, with an empty name where the photo passes.
    kinds: Sequence[str] | None = None
    # A branch that locates the part gives each photo's pose, and what is wrong with that pose.
    findings: Sequence[tuple[Pose, Reason]] = ()

    def location_of(self, row: int) -> tuple[Pose | None, Reason]:
        """Return the part's pose in one photo, if it was located, and any fault of that pose."""
        return self.findings[row] if self.findings else (None, Reason())


class Branch(Stored):
    kind = "branch"
    view: str = ""
    region: str = ""
    reader: Decoding | Columns
    transforms: tuple[Transform, ...]
    predictor: Predictor
    guard: Guard | None
    # The size at which the guard sees the region; None for the region as it is.
    guard_size: Size | None = None
    # The score is the predictor's output less the centre, over the spread.
    centre: float = 0.0
    spread: Positive = 1.0
    kind_classifier: KindClassifier | None = None
    # In pixels of the photo as it is read. Shorter marks are left out of the score.
    least_mark_length: Positive | None = None

    @property
    def name(self) -> str:
        return branch_name(self.view, self.region)

    @property
    def locator(self) -> "Locator | None":
        """The step that finds the part in the photo, if the branch has one."""
        # The step is known by its kind, because importing its class would import OpenCV.
        locators = (step for step in self.transforms if step.kind == "locate")
        return cast("Locator | None", next(locators, None))

    def judge(self, rows: Rows | SharedSteps, named_from: float = np.inf) -> BranchResult:
        """A kind is named only from that score upwards, since most parts have no defect."""
        steps = SharedSteps.of(rows)
        if windows := self._windows_for(steps.rows):
            return self._judge_strips(steps.rows, windows, named_from)
        outputs: list[Matrix] = []
        maps: list[DefectMap] = []
        kinds: list[str] = []
        with np.errstate(all="ignore"):
            for features in self._batches(steps):
                prediction = self.predictor.predict(features)
                outputs.append(prediction.outputs)
                maps += prediction.maps or ()
                if self.kind_classifier:
                    is_named = self.rescaled(prediction.outputs[:, 0]) >= named_from
                    described = descriptions(features, prediction.maps)
                    kinds += self.kind_classifier.kinds_of(described, is_named)
            traced = steps.after(self.transforms if steps.rows.picture else ())
            sizes = [frame.size for frame in steps.after(()).frames]
            result = self.result_of(np.concatenate(outputs), maps, traced.frames, sizes)
        return replace(result, kinds=kinds or None, findings=traced.findings)

    def _windows_for(self, rows: Rows) -> StripWindows | None:
        """None but for strips of another length than in training."""
        reader = self.reader
        if not (
            isinstance(reader, Decoding) and reader.any_length and reader.size and rows.picture
        ):
            return None
        size = rows.picture[1], rows.picture[0]
        is_whole = size != reader.size and not leading_crops(self.transforms)
        return StripWindows(size, reader.size) if is_whole else None

    def _judge_strips(self, rows: Rows, windows: StripWindows, named_from: float) -> BranchResult:
        """The worst window of each decides."""
        pictures = map(windows.pictures, rows.pictures())
        results = [self.judge(Rows.of_pictures(each), named_from) for each in pictures]
        worst = [(each, int(each.outputs.max(axis=1).argmax())) for each in results]
        return BranchResult(
            np.array([each.outputs[row] for each, row in worst]),
            [windows.joined(each.maps) for each in results if each.maps],
            [each.kinds[row] for each, row in worst if each.kinds] or None,
        )

    def _batches(self, steps: SharedSteps) -> Iterator[Rows]:
        """The features, in the batches that the predictor takes."""
        if (rows := steps.rows).picture is None:
            parts = slices(len(rows), _TABLE_ROWS_A_BATCH)
            return (apply_all(self.transforms, rows.take(part)) for part in parts)
        features = steps.after(self.transforms).values
        # BLAS rounds floats by the size of the batch, and a photo must have one score.
        is_exact = isinstance(features, Rows) and features.values.dtype == np.uint8
        return map(features.take, slices(len(rows), len(rows) if is_exact else 1))

    def rescaled(self, outputs: Array) -> Array:
        return (outputs - self.centre) / self.spread

    def result_of(
        self,
        outputs: Matrix,
        maps: Sequence[DefectMap],
        frames: Sequence[Frame],
        sizes: Sequence[Size],
    ) -> BranchResult:
        """From a predictor's results. Each map covers a frame, in a photo of that size."""
        outputs, framed = self.rescaled(outputs), []
        for row, own in enumerate(maps):
            scores = kept = self.rescaled(own.scores)
            if self.least_mark_length:
                cell = frames[row].resized(size_of(scores)).pixel_sides
                kept = without_small_marks(scores, cell, self.least_mark_length)
                outputs[row] -= scores.max() - kept.max()
            framed.append(FramedMap.of(kept, frames[row], sizes[row]))
        return BranchResult(outputs, framed)

    def region_of(self, rows: Rows | SharedSteps) -> Array:
        """The pictures of the located part, within the leading crops."""
        region: Rows = SharedSteps.of(rows).after(leading_crops(self.transforms)).values
        return region.pictures()

    def guard_result(self, rows: Rows | SharedSteps) -> GuardResult | None:
        if not (self.guard and isinstance(self.reader, Decoding)):
            return None
        pictures = self.region_of(rows)
        if windows := self._windows_for(SharedSteps.of(rows).rows):
            pictures = np.stack([x[len(x) // 2] for x in map(windows.pictures, pictures)])
        return self.guard.assess(pictures, self.guard_size)

    def blank(self) -> Rows:
        """One row of zeros, of a shape that the branch reads."""
        if isinstance(self.reader, Columns):
            return Rows(np.zeros((1, self.reader.width)))
        width, height = self.reader.size or _SIZE_OF_A_TRIAL
        channels = 3 if self.reader.colour else 1
        return Rows.of_pictures(np.zeros((1, height, width, channels), np.uint8))


def branch_name(view: str, region: str) -> str:
    """As a message names it; empty where a model has neither views nor regions."""
    return ", ".join(f"{what} {x}" for what, x in (("view", view), ("region", region)) if x)


def without_small_marks(scores: Array, cell_sides: Array, least_length: float) -> Array:
    """The map, cut off at the highest peak that counts.

    A mark is the area round a peak that stays above half of the peak's rise over the map's usual
    level. A fault of the whole part raises that level, so it is never cut off.
    """
    from scipy import ndimage

    usual, is_ignored = np.median(scores), np.zeros(scores.shape, bool)
    is_peak = scores == ndimage.maximum_filter(scores, 3)
    for ignored in range(MOST_IGNORED + 1):
        others = np.where(is_peak & ~is_ignored, scores, usual)
        if (height := others.max()) <= usual or ignored == MOST_IGNORED:
            break
        areas, _ = ndimage.label(above_half_the_rise(scores, usual, height), np.ones((3, 3)))
        mark = areas == areas.flat[others.argmax()]
        if length_of(mark, cell_sides) >= least_length:
            break
        is_ignored |= mark
    return np.minimum(scores, height)
