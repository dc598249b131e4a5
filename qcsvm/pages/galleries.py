"""The pictures in a run's report: example photos, mistakes and regions."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import PurePath

import numpy as np

from qcsvm.core.arrays import Mask, Vector, fixed_sample
from qcsvm.core.files import printable
from qcsvm.core.geometry import Frame, size_of
from qcsvm.core.labels import distinct, predicted_classes
from qcsvm.core.rows import Rows
from qcsvm.core.text import counted
from qcsvm.core.verdicts import Verdict
from qcsvm.data.dataset import PhotoDataset
from qcsvm.model.branch import Branch, branch_name
from qcsvm.pages import pictures as drawing
from qcsvm.pages.pictures import CaptionedPicture, data_uri, thumbnail_uri
from qcsvm.results.run import RunResult
from qcsvm.results.scores import ScoreTable
from qcsvm.vision.regions import Blanking, leading_crops

_MAX_THUMBNAILS = 12
_MAX_CASES_WITH_MAPS = 6
_MAX_CASES_LISTED = 100
_SIMILAR_CANDIDATES = 30

_MAX_CUT_OUTS = 12


@dataclass(frozen=True)
class Gallery:
    """A titled group of example photos in the report, such as the false rejects."""

    title: str
    words: str
    # A case is one thumbnail, or else a photo under its defect map, a close-up and a good part.
    cases: list[list[CaptionedPicture]]
    listed: Sequence[str] = ()  # These further cases are named, but not pictured.

    @property
    def thumbnails(self) -> list[CaptionedPicture]:
        """The pictures of those cases that have no defect map, and so only one picture."""
        return [case[0] for case in self.cases if len(case) == 1]


def galleries_of(result: RunResult, dataset: PhotoDataset) -> Iterator[Gallery]:
    """Yield the report's galleries: typical photos, and then the model's mistakes.

    Mistakes on the holdout come before those in cross-validation, as the report's figures do.
    """
    most = _MAX_CASES_WITH_MAPS if result.model.has_maps else _MAX_THUMBNAILS
    out_of_fold = _Side(
        result, dataset, result.out_of_fold.table, "in cross-validation", "predictions.csv"
    )
    sides = [out_of_fold]
    if result.holdout:
        sides.insert(
            0, _Side(result, dataset, result.holdout.table, "in the holdout", "holdout.csv")
        )
    yield (out_of_fold if out_of_fold.truth.any() else sides[0]).typical(most)
    for number, side in enumerate(sides, 1):
        yield from side.mistakes(most // number)


class _Side:
    """Builds the galleries for either the holdout or the cross-validated training photos.

    The two are kept apart, so that a gallery's counts agree with the error rates reported.
    """

    def __init__(
        self, result: RunResult, dataset: PhotoDataset, table: ScoreTable, where: str, file: str
    ) -> None:
        self._result, self._dataset, self._where, self._file = result, dataset, where, file
        self._table, self._shots = table, table.shots
        self._labels, self.truth = table.labels, table.classes

    def typical(self, most: int) -> Gallery:
        """Return a gallery of the photos whose scores are nearest to their label's median.

        If the model draws defect maps and there are defects, only defects are shown.
        """
        has_defects, scores = self._result.model.has_maps and self.truth.any(), self._table.scores
        kinds = distinct(self._labels[self.truth > 0 if has_defects else slice(None)].tolist())
        places: list[int] = []
        for kind in kinds[:most]:
            members = np.flatnonzero(self._labels == kind)
            order = np.argsort(np.abs(scores[members] - np.median(scores[members])))
            places += members[order[: max(1, most // 2 // len(kinds))]].tolist()
        title = f"Typical {'defects' if has_defects else 'photos'} {self._where}"
        return Gallery(title, "", [self._case(place) for place in places])

    def mistakes(self, most: int) -> Iterator[Gallery]:
        """Yield galleries of wrong, reviewed and narrowly passed photos, up to `most` in each."""
        scores, verdicts, shots = self._table.scores, self._table.verdicts, self._shots
        if self._dataset.targets.task != "inspection":
            is_wrong = predicted_classes(self._table.outputs) != self.truth
            yield self._worst("Mistakes", is_wrong, -abs(scores), most)
            return
        is_defective, passes = self.truth == 1, verdicts == Verdict.GOOD
        is_good = ~shots.of_defective_parts(is_defective)
        if is_defective.any():
            defects = shots.take(~is_good)
            escaped = np.unique(defects.parts)[defects.any_shot(passes[~is_good]).all(axis=1)]
            is_escape = is_defective & passes & np.isin(shots.parts, escaped)
            yield self._worst("Escapes", is_escape, scores, most)
        yield self._worst("False rejects", is_good & (verdicts == Verdict.DEFECTIVE), -scores, most)
        for name, is_own, rank in (("Defective", ~is_good, scores), ("Good", is_good, -scores)):
            if (is_reviewed := is_own & (verdicts == Verdict.REVIEW)).any():
                yield self._worst(f"{name} parts sent to review", is_reviewed, rank, most // 2)
        if self._result.model.has_maps and is_good.any() and passes[is_good].all():
            nearest = np.flatnonzero(is_good)[np.argsort(-scores[is_good])[: most // 2]]
            title = f"Good parts that passed most narrowly {self._where}"
            yield Gallery(title, "", [self._case(place) for place in nearest.tolist()])

    def _worst(self, title: str, is_member: Mask, rank: Vector, most: int) -> Gallery:
        """Return a gallery that shows the `most` members of lowest rank, and lists the rest."""
        members = np.flatnonzero(is_member)
        places = members[np.argsort(rank[members], kind="stable")].tolist()
        parts = len(np.unique(self._shots.parts[members]))
        words = f"{counted(parts, 'part')}, in {counted(len(places), 'photo')}."
        if len(places) > most:
            words += " The worst are shown, and the others are listed."
        listed = [
            f"{self._name(self._table.dataset_rows[place])}: {self._caption(place)}"
            for place in places[most : most + _MAX_CASES_LISTED]
        ]
        if rest := places[most + _MAX_CASES_LISTED :]:
            listed.append(f"and {len(rest):,} more, in {self._file}")
        cases = [self._case(place) for place in places[:most]]
        return Gallery(f"{title} {self._where}", words if places else "None.", cases, listed)

    def _name(self, row: int) -> str:
        return "/".join(PurePath(self._dataset.names[row]).parts[-2:])

    def _caption(self, place: int) -> str:
        table, labelled = self._table, f"labelled {self._labels[place]}"
        words = labelled, f"verdict {table.verdicts[place]}", f"score {table.scores[place]:.4g}"
        return ", ".join(filter(None, [*words, table.reasons[place]]))

    def _case(self, place: int) -> list[CaptionedPicture]:
        """Return the pictures that show the photo in this row of the score table."""
        row, defect_map = self._table.dataset_rows[place], self._table.maps[place]
        caption, picture = self._caption(place), self._dataset.photos.one(row)
        if defect_map is None:
            return [CaptionedPicture(thumbnail_uri(picture), caption, self._name(row))]
        drawn = drawing.overlay(picture, defect_map, self._result.model.decision.threshold)
        case = [
            CaptionedPicture(data_uri(drawn, "JPEG"), caption, self._name(row)),
            CaptionedPicture(
                data_uri(drawing.close_up(picture, defect_map), "JPEG"), "The most suspect place"
            ),
        ]
        if (good := self._nearest_good(row, Rows.of_pictures(picture[None]))) is not None:
            similar = data_uri(drawing.shown(self._dataset.photos.one(good)), "JPEG")
            case.append(CaptionedPicture(similar, "The most similar good part", self._name(good)))
        return case

    def _nearest_good(self, row: int, photo: Rows) -> int | None:
        """Return the data set row of the most similar good training photo of another part."""
        branch = self._result.model.branches_of(self._dataset.views[row])[0]
        guard_result, parts = branch.guard_result(photo), self._result.partition.grouping.parts
        assert branch.guard is not None and guard_result is not None
        row_of = {printable(name): number for number, name in enumerate(self._dataset.names)}
        exemplars = branch.guard.most_similar(guard_result.distances[0], 0, _SIMILAR_CANDIDATES)
        others = (row_of[branch.guard.names[exemplar]] for exemplar in exemplars)
        return next(
            (
                other
                for other in others
                if parts[other] != parts[row] and not self._dataset.classes[other]
            ),
            None,
        )


@dataclass(frozen=True)
class RegionRow:
    """How many good and defective photos one region failed or sent to review, out of fold."""

    name: str
    good_failed: int
    good_reviewed: int
    defective_failed: int
    defective_reviewed: int


def region_pictures(result: RunResult, dataset: PhotoDataset) -> Iterator[CaptionedPicture]:
    """Yield a training photo for each camera view, with its regions and ignored areas drawn in."""
    for view in dataset.view_names:
        rows = dataset.rows_of(view, result.partition.training)
        branches = result.model.branches_of(view)
        picture = dataset.photos.one(rows[dataset.classes[rows].argmin()])
        if locator := branches[0].locator:
            picture = locator.of_picture(picture)
        regions = {x.region: _rectangle(x, size_of(picture)) for x in branches if x.region}
        steps = (step for step in branches[0].transforms if isinstance(step, Blanking))
        ignored = [area for step in steps for area in step.areas]
        if view or regions or ignored:
            captions = [f"The view {view}."] if view else []
            captions += ["Regions are framed."] if regions else []
            captions += ["Dark areas are ignored."] if ignored else []
            image = drawing.with_regions(picture, regions, ignored)
            yield CaptionedPicture(data_uri(image, "JPEG"), " ".join(captions))


def _rectangle(branch: Branch, size: tuple[int, int]) -> list[int]:
    """Return the (left, top, width, height) that a branch of the model crops from a picture."""
    crops = (step for step in leading_crops(branch.transforms) if step is not branch.locator)
    frame = reduce(lambda frame, step: step.frame_after(frame), crops, Frame.whole(size))
    return [*frame.corners[0].astype(int).tolist(), *frame.size]


def cut_outs(result: RunResult, dataset: PhotoDataset) -> Iterator[CaptionedPicture]:
    """Yield thumbnails of some training parts, as they were located and cut out of their photos.

    Those that matched the locator's template worst come last.
    """
    for view in dataset.view_names:
        if locator := result.model.branches_of(view)[0].locator:
            rows = dataset.rows_of(view, result.partition.training)
            photos = dataset.photos.take(rows)
            seen, located = (
                [sighting for sighting, _ in locator.sightings(photos)],
                locator.over(photos),
            )
            worst = np.argsort([sighting.match for sighting in seen])[: _MAX_CUT_OUTS // 3].tolist()
            others = [x for x in fixed_sample(len(rows), _MAX_CUT_OUTS).tolist() if x not in worst]
            for place in [*others[: _MAX_CUT_OUTS - len(worst)], *worst[::-1]]:
                pose, name = seen[place].pose, PurePath(dataset.names[rows[place]]).parts[-2:]
                caption = f"x {pose.x:.0f}, y {pose.y:.0f}, {round(pose.angle)}°"
                yield CaptionedPicture(thumbnail_uri(located.one(place)), caption, "/".join(name))


def region_rows(result: RunResult) -> list[RegionRow]:
    """Count, for each inspected region, the photos that it failed or sent to review."""
    table = result.out_of_fold.table
    counts: dict[str, Counter[tuple[bool, str]]] = defaultdict(Counter)
    for row, regions in enumerate(table.regions):
        for name, region in regions.items():
            key = bool(table.classes[row]), region.verdict
            counts[branch_name(table.views[row], name)][key] += 1
    columns = [
        (x, verdict) for x in (False, True) for verdict in (Verdict.DEFECTIVE, Verdict.REVIEW)
    ]
    return [RegionRow(name, *(tally[key] for key in columns)) for name, tally in counts.items()]
