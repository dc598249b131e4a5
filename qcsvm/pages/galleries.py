"""The photos that a report shows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import PurePath

import numpy as np
from PIL import Image

from qcsvm.baselines.standardize import Standardization
from qcsvm.core.arrays import Array, Mask, Vector, fixed_sample
from qcsvm.core.files import printable
from qcsvm.core.labels import distinct, predicted_classes
from qcsvm.core.rows import Rows
from qcsvm.core.steps import apply_all
from qcsvm.core.text import counted
from qcsvm.core.verdicts import Verdict
from qcsvm.data.dataset import PhotoDataset
from qcsvm.pages import pictures as maps
from qcsvm.pages.pictures import Shown, coloured, data_uri, thumbnail_uri
from qcsvm.results.run import BranchSearch, RunResult
from qcsvm.results.scores import ScoreTable
from qcsvm.svm.preprocessing import Scaling, Selection, fisher_scores
from qcsvm.vision.steps import PictureTransform, photos_after

_MOST_THUMBNAILS = 12
_MOST_WITH_MAPS = 6
_MOST_LISTED = 100
_CANDIDATES = 30

_MOST_FOR_A_MAP = 1000


@dataclass(frozen=True)
class Gallery:
    title: str
    words: str
    # Each case is a thumbnail; or, with a map, the photo under it, a close-up and a good part.
    cases: list[list[Shown]]
    listed: Sequence[str] = ()  # the cases that have no picture

    @property
    def thumbnails(self) -> list[Shown]:
        return [case[0] for case in self.cases if len(case) == 1]


def galleries_of(result: RunResult, dataset: PhotoDataset) -> Iterator[Gallery]:
    """The holdout's mistakes come first, since the report leads with its figures."""
    most = _MOST_WITH_MAPS if result.model.has_maps else _MOST_THUMBNAILS
    folded = _Side(
        result, dataset, result.out_of_fold.table, "in cross-validation", "predictions.csv"
    )
    sides = [folded]
    if result.holdout:
        sides.insert(
            0, _Side(result, dataset, result.holdout.table, "in the holdout", "holdout.csv")
        )
    yield (folded if folded.truth.any() else sides[0]).typical(most)
    for number, side in enumerate(sides, 1):
        yield from side.mistakes(most // number)


class _Side:
    """The galleries of one side of the split, so that each count agrees with its figures."""

    def __init__(
        self, result: RunResult, dataset: PhotoDataset, table: ScoreTable, where: str, file: str
    ) -> None:
        self._result, self._dataset, self._where, self._file = result, dataset, where, file
        self._table, self._shots = table, table.shots
        self._labels, self.truth = table.labels, table.classes

    def typical(self, most: int) -> Gallery:
        """The photos of the most ordinary score for each label; with maps, for each defect's."""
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
        members = np.flatnonzero(is_member)
        places = members[np.argsort(rank[members], kind="stable")].tolist()
        parts = len(np.unique(self._shots.parts[members]))
        words = f"{counted(parts, 'part')}, in {counted(len(places), 'photo')}."
        if len(places) > most:
            words += " The worst are shown, and the others are listed."
        listed = [
            f"{self._name(self._table.dataset_rows[place])}: {self._caption(place)}"
            for place in places[most : most + _MOST_LISTED]
        ]
        if rest := places[most + _MOST_LISTED :]:
            listed.append(f"and {len(rest):,} more, in {self._file}")
        cases = [self._case(place) for place in places[:most]]
        return Gallery(f"{title} {self._where}", words if places else "None.", cases, listed)

    def _name(self, row: int) -> str:
        return "/".join(PurePath(self._dataset.names[row]).parts[-2:])

    def _caption(self, place: int) -> str:
        table, labelled = self._table, f"labelled {self._labels[place]}"
        words = labelled, f"verdict {table.verdicts[place]}", f"score {table.scores[place]:.4g}"
        return ", ".join(filter(None, [*words, table.reasons[place]]))

    def _case(self, place: int) -> list[Shown]:
        row, defect_map = self._table.dataset_rows[place], self._table.maps[place]
        caption, picture = self._caption(place), self._dataset.photos.one(row)
        if defect_map is None:
            return [Shown(thumbnail_uri(picture), caption, self._name(row))]
        drawn = maps.overlay(picture, defect_map, self._result.model.decision.threshold)
        case = [
            Shown(data_uri(drawn, "JPEG"), caption, self._name(row)),
            Shown(data_uri(maps.close_up(picture, defect_map), "JPEG"), "The most suspect place"),
        ]
        if (good := self._nearest_good(row, Rows.of_pictures(picture[None]))) is not None:
            similar = data_uri(maps.shown(self._dataset.photos.one(good)), "JPEG")
            case.append(Shown(similar, "The most similar good part", self._name(good)))
        return case

    def _nearest_good(self, row: int, photo: Rows) -> int | None:
        """Among the training photos of other parts."""
        branch = self._result.model.branches_of(self._dataset.views[row])[0]
        guard_result, parts = branch.guard_result(photo), self._result.partition.grouping.parts
        assert branch.guard is not None and guard_result is not None
        row_of = {printable(name): number for number, name in enumerate(self._dataset.names)}
        exemplars = branch.guard.most_similar(guard_result.distances[0], 0, _CANDIDATES)
        others = (row_of[branch.guard.names[exemplar]] for exemplar in exemplars)
        return next(
            (x for x in others if parts[x] != parts[row] and not self._dataset.classes[x]), None
        )


def fisher_maps(search: BranchSearch, dataset: PhotoDataset) -> list[Shown]:
    """Where the model chose no pixels, the scores of the plain photos."""
    steps = [each for each in search.transforms if not isinstance(each, PictureTransform)]
    pictures = photos_after(search.transforms, dataset.photos.take(search.rows[:1])).pictures()
    row = Rows.of_pictures(pictures)
    transforms = list(
        takewhile(lambda each: isinstance(each, Scaling | Selection | Standardization), steps)
    )
    for place, transform in enumerate(transforms):
        before = apply_all(transforms[:place], row)
        if isinstance(transform, Selection) and row.picture and before.width == row.width:
            kept = np.zeros(row.width, bool)
            kept[transform.columns] = True
            mask = Image.fromarray(np.uint8(255) * kept.reshape(row.picture).any(axis=2))
            caption = (
                f"The {len(transform.columns):,} of {row.width:,} pixels that were kept (white)"
            )
            return [
                _score_map(transform.scores.reshape(row.picture)),
                Shown(data_uri(mask), caption),
            ]
    sample = fixed_sample(len(search.rows), _MOST_FOR_A_MAP)
    pictures = dataset.photos.take(search.rows[sample]).overview().pictures()
    scores = fisher_scores(Rows.of_pictures(pictures), search.folds.targets[sample])
    remark = " This model does not choose pixels by it."
    return [_score_map(scores.reshape(pictures.shape[1:]), remark)]


def _score_map(scores: Array, remark: str = "") -> Shown:
    top = float(np.quantile(scores, 0.999)) or 1.0
    image = coloured(scores.max(axis=2) / top)
    image.thumbnail((800, 800))
    return Shown(data_uri(image), f"Fisher score, from 0 (violet) to {top:.2g} (yellow).{remark}")
