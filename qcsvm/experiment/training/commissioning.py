"""Trying a model on good photos that it never saw, after changing them as a line would.

The commissioning test shifts, turns, relights and softens them, and planting draws defects into
them. Both use a model whose predictor, guard and limits on light and pose left out one fold.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from qcsvm.core.arrays import Array, Indices, Mask
from qcsvm.core.folds import KEPT_FOLD
from qcsvm.core.geometry import Frame, shift, size_of, turn
from qcsvm.core.opencv import cv2
from qcsvm.core.progress import Progress
from qcsvm.core.rows import Rows
from qcsvm.core.threads import one_blas_thread, ordered_map
from qcsvm.core.verdicts import Verdict
from qcsvm.data.dataset import PhotoDataset
from qcsvm.experiment.training.branch import TrainedBranch
from qcsvm.experiment.training.planting import (
    first_to_hold_for_all,
    planted_defects,
    takes_planting,
)
from qcsvm.model.branch import Branch, branch_name
from qcsvm.model.inspection import Detail, Inspection
from qcsvm.model.model import Model
from qcsvm.results.defect_trials import Change, PlantedDefect, Tolerance
from qcsvm.results.scores import ScoreTable, with_cached_tokens
from qcsvm.vision.guard.appearance import GRAIN, focus_of
from qcsvm.vision.guard.light import WHITE, LightSurvey

_MOST_PHOTOS = 3
# The amounts to try of each change, the largest first. A shift is in percent of the photo's shorter
# side, a turn in degrees, light in percent, and softening is a Gaussian blur's sigma in pixels.
_AMOUNTS: dict[Change, tuple[float, ...]] = {
    "shift": (10, 3, 1),
    "turn": (10, 3, 1),
    "less light": (30, 20, 10),
    "more light": (30, 20, 10),
    "softening": (2, 1, 0.5),
}


def changed(
    photo: Array, change: Change, amount: float, number: int, border: str
) -> tuple[Array, Mask]:
    """Return a photo shifted, turned, relit or softened by an amount, and its made-up pixels.

    `number` picks the direction of a shift or a turn, so that each photo of a trial has another.
    What comes into view is made up, in the way that `border` names: "reflect" or "replicate".
    """
    size, nothing = size_of(photo), np.zeros(photo.shape[:2], bool)
    if change == "softening":
        return _softened(photo, amount, number), nothing
    if change in ("less light", "more light"):
        gain = 1 + (amount if change == "more light" else -amount) / 100
        return _as_levels(photo * np.float32(gain), photo), nothing
    if change == "shift":
        # Whole pixels need no interpolation, which would soften the photo as well.
        across, down = [(1, 0), (0, 1), (-1, 0), (0, -1)][number % 4]
        pixels = _shift_in_pixels(photo, amount)
        frame, order = Frame(shift(across * pixels, down * pixels), size), "nearest"
    else:
        middle = np.divide(size, 2)
        matrix = shift(*middle) @ turn(-amount if number % 2 else amount) @ shift(*-middle)
        frame, order = Frame(matrix, size), "lanczos4"
    is_made_up = frame.sample(np.ones(nothing.shape, np.uint8), order="nearest") == 0
    return frame.sample(photo, border, order), is_made_up


def _softened(photo: Array, sigma: float, seed: int) -> Array:
    """Blur a photo, but give its noise back, since a lens out of focus leaves the sensor's."""
    soft = cv2.GaussianBlur(photo.astype(np.float32), (0, 0), sigma).reshape(photo.shape)
    before, after = (focus_of(each[None])[0, GRAIN] for each in (photo, soft))
    noise = np.random.default_rng(seed).standard_normal(photo.shape, np.float32)
    if (photo == photo[..., :1]).all():
        noise = noise[..., :1]
    return _as_levels(soft + noise * np.float32(max(before - after, 0) ** 0.5), photo)


def _as_levels(values: Array, like: Array) -> Array:
    levels = values.clip(0, WHITE)
    return levels.round().astype(np.uint8) if like.dtype == np.uint8 else levels


def _would_pass(found: Detail, is_made_up: Mask, limit: float) -> bool:
    """Tell whether a changed photo is good, or is stopped only by its score at made-up pixels."""
    heat = found.inspection.map
    if found.inspection.verdict == Verdict.GOOD:
        return True
    if heat is None or found.objection.if_passing or not is_made_up.any():
        return False
    size = size_of(is_made_up)
    cell = math.ceil(max(np.multiply(heat.area[2:], size) / size_of(heat.scores)))
    # A patch sees its neighbours too, so those beside the made-up pixels do not count either.
    is_near = cv2.dilate(is_made_up.astype(np.uint8), np.ones((4 * cell + 1,) * 2, np.uint8)) > 0
    return not is_near.all() and bool(heat.over_photo(size)[~is_near].max() < limit)


def _shift_in_pixels(photo: Array, percent: float) -> int:
    return max(round(percent / 100 * min(size_of(photo))), 1)


@dataclass(frozen=True)
class UnseenPhotos:
    """A few good photos of one view that pass, and a model of that view which never saw them."""

    model: Model
    trained: Sequence[TrainedBranch]  # the training of each of that model's branches
    dataset: PhotoDataset
    rows: Indices  # the photos, by their positions among the view's training photos

    @classmethod
    def of(
        cls,
        table: ScoreTable,
        trained: Sequence[TrainedBranch],
        dataset: PhotoDataset,
        light: LightSurvey | None,
    ) -> "UnseenPhotos | None":
        """Choose the photos from the out-of-fold `table`, or return None if no good photo passes.

        `trained` holds the branches of one view.
        """
        search = trained[0].search
        places = np.searchsorted(table.dataset_rows, search.rows)
        is_candidate, numbers = (table.passes & ~table.is_defective)[places], search.folds.numbers
        counts = np.bincount(numbers, is_candidate).clip(max=_MOST_PHOTOS - 1)
        if not counts.any():
            return None
        # Any other fold than the one whose fits the search has kept must be fitted again.
        fold = KEPT_FOLD if counts[KEPT_FOLD] == counts.max() else int(counts.argmax())
        rows = np.flatnonzero(is_candidate & (numbers == fold))
        # A photo that barely passes would be stopped by any change, so typical ones are taken.
        scores = table.scores[places]
        oddness = np.abs(scores[rows] - np.median(scores[is_candidate]))
        is_odd_in_light = _is_outside_the_light(trained[0], numbers != fold)[rows]
        rows = rows[np.lexsort((oddness, is_odd_in_light))[:_MOST_PHOTOS]]
        final = table.model.branches_of(search.view)
        branches = [_without_fold(*pair, fold) for pair in zip(final, trained, strict=True)]
        # The regions must share one locator and one correction, or each would run its own.
        if located := trained[0].located:
            locator = replace(located, is_good=located.is_good & (numbers != fold)).locator
            branches = [
                x.model_copy(update={"transforms": (locator, *x.transforms[1:])}) for x in branches
            ]
        if light:
            correction = light.correction(numbers != fold)
            branches = [branch.with_light(correction) for branch in branches]
        model = with_cached_tokens(table.model.model_copy(update={"branches": tuple(branches)}))
        return cls(model, trained, dataset, rows)

    def planted_defects(self, jobs: int) -> Iterator[PlantedDefect]:
        """Yield the smallest synthetic defects that each branch without known defects stops."""
        for branch, training in zip(self.model.branches, self.trained, strict=True):
            if takes_planting(training):
                yield from planted_defects(
                    self.model, branch, training, self.dataset, self.rows, jobs
                )

    def tolerances(self, jobs: int) -> list[Tolerance]:
        """Find how much of each change leaves all the photos `good`, and what stops the next."""
        view, located = self.trained[0].search.view, self.trained[0].located
        rows = self.trained[0].search.rows[self.rows]
        photos, sizes = list(map(self.dataset.photos.one, rows)), self.dataset.source_sizes(rows)
        border = located.fitted.border if located else "reflect"
        enlargement = math.sqrt(math.prod(sizes[0]) / math.prod(size_of(photos[0])))

        def tried(change: Change) -> Tolerance:
            amounts, stops = _AMOUNTS[change], dict[int, Inspection]()

            def passes(number: int, step: int) -> bool:
                photo, is_made_up = changed(photos[number], change, amounts[step], number, border)
                (found,) = self.model.judge(Rows.of_pictures(photo[None]), view, [sizes[number]])
                if not (is_good := _would_pass(found, is_made_up, self.model.decision.pass_below)):
                    stops[step] = found.inspection
                return is_good

            def as_taken(step: int) -> float | None:
                """Return an amount with its pixels counted in the photo before any resizing."""
                if not 0 <= step < len(amounts):
                    return None
                if change == "shift":
                    return round(enlargement * _shift_in_pixels(photos[0], amounts[step]))
                return round(amounts[step] * (enlargement if change == "softening" else 1), 1)

            step = first_to_hold_for_all(passes, len(photos), len(amounts))
            stop = stops.get(step - 1)
            return Tolerance(
                view=branch_name(view, ""),
                change=change,
                photos=len(photos),
                passes_up_to=as_taken(step),
                stopped_at=as_taken(step - 1),
                verdict=str(stop.verdict) if stop else None,
                reason_code=str(stop.reason_code) if stop else None,
            )

        with Progress("Commissioning", len(_AMOUNTS), "change") as progress:
            return list(progress.over(ordered_map(tried, _AMOUNTS, jobs)))


def _is_outside_the_light(trained: TrainedBranch, is_training: Mask) -> Mask:
    """Flag the photos that are brighter or darker than all those in `is_training`.

    To a model of the latter, such a photo is in changed light before any change is made to it.
    """
    if not trained.guard:
        return np.zeros_like(is_training)
    brightness = trained.guard.survey.measurements.appearances[:, 0]
    known = brightness[is_training]
    return np.asarray((brightness < known.min(initial=WHITE)) | (brightness > known.max(initial=0)))


def _without_fold(final: Branch, trained: TrainedBranch, fold: int) -> Branch:
    """Return a branch on the final one's scale, with the steps, predictor and guard of a fold."""
    features, search = trained.features, trained.search
    with one_blas_thread:
        predictor = features.trainer.fit(search.chosen.setting.learner, fold).predictor()
    own = {
        "transforms": (*features.photo_transforms, *features.trainer.transforms(fold)),
        "predictor": predictor,
        "guard": trained.guard and trained.guard.survey.fitted_to(search.folds.numbers != fold),
        "kind_classifier": None,
    }
    return final.model_copy(update=own)
