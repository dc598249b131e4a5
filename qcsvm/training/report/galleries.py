"""The photos that a report shows."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from qcsvm.core.arrays import Indices, Mask, Vector
from qcsvm.core.files import printable
from qcsvm.core.rows import Rows
from qcsvm.data.dataset import PhotoDataset
from qcsvm.data.labels import DEFECTIVE, GOOD, distinct, predicted_classes
from qcsvm.model.decision import REVIEW
from qcsvm.training.report import maps
from qcsvm.training.report.pictures import Shown, data_uri, thumbnail_uri
from qcsvm.training.results.run import RunResult

_MOST_THUMBNAILS = 12
_MOST_WITH_MAPS = 6
_CANDIDATES = 30


@dataclass(frozen=True)
class Gallery:
    title: str
    words: str
    # Each case is a thumbnail; or, with a map, the photo under it, a close-up and a good part.
    cases: list[list[Shown]]

    @property
    def thumbnails(self) -> list[Shown]:
        return [case[0] for case in self.cases if len(case) == 1]


class Galleries:
    """Over the examples that were scored out of fold, and then those of the holdout."""

    def __init__(self, result: RunResult, dataset: PhotoDataset) -> None:
        self._result, self._dataset = result, dataset
        both = [each.scored for each in (result.out_of_fold, result.holdout) if each]
        self._rows = np.concatenate([each.rows for each in both])
        self._outputs = np.vstack([each.outputs for each in both])
        self._scores = np.concatenate([each.scores for each in both])
        self._verdicts = np.concatenate([each.verdicts for each in both])
        self._reasons = [reason for each in both for reason in each.reasons]
        self._maps = [one for each in both for one in each.maps]
        self._labels = np.array(dataset.labels)[self._rows]
        self._truth = dataset.classes[self._rows]
        self._most = _MOST_WITH_MAPS if result.model.has_maps else _MOST_THUMBNAILS

    def __iter__(self) -> Iterator[Gallery]:
        truth, verdicts, scores = self._truth, self._verdicts, self._scores
        yield self._typical()
        if self._dataset.targets.task != "inspection":
            yield self._worst("Mistakes", predicted_classes(self._outputs) != truth, -abs(scores))
            return
        if truth.any():
            yield self._worst("Escapes", (truth == 1) & (verdicts == GOOD), scores)
        is_rejected = (truth == 0) & (verdicts == DEFECTIVE)
        yield self._worst("False rejects", is_rejected, -scores)
        if self._result.model.has_maps and (room := self._most - is_rejected.sum()) > 0:
            passed = np.flatnonzero((truth == 0) & (verdicts == GOOD))
            nearest = passed[np.argsort(-scores[passed])[:room]]
            yield Gallery("Good parts that came nearest to failing", "", self._cases(nearest))
        if (verdicts == REVIEW).any():
            yield self._worst("Sent to review", verdicts == REVIEW, -scores)

    def _typical(self) -> Gallery:
        """The photos of the most ordinary score for each label; with maps, for each defect's."""
        has_defects = self._result.model.has_maps and self._truth.any()
        kinds = distinct(self._labels[self._truth > 0 if has_defects else slice(None)].tolist())
        places: list[int] = []
        for kind in kinds[: self._most]:
            members = np.flatnonzero(self._labels == kind)
            order = np.argsort(np.abs(self._scores[members] - np.median(self._scores[members])))
            places += members[order[: max(1, self._most // 2 // len(kinds))]].tolist()
        return Gallery(f"Typical {'defects' if has_defects else 'photos'}", "", self._cases(places))

    def _worst(self, title: str, is_member: Mask, rank: Vector) -> Gallery:
        members = np.flatnonzero(is_member)
        places = members[np.argsort(rank[members], kind="stable")[: self._most]]
        where = "out of fold" + " and in the holdout" * bool(self._result.holdout)
        words = f"{len(members):,} photo{'s' * (len(members) > 1)} in all, {where}."
        words += f" These are the worst {len(places)}." * (len(places) < len(members))
        return Gallery(title, words if len(members) else "There were none.", self._cases(places))

    def _cases(self, places: Indices | list[int]) -> list[list[Shown]]:
        return [self._case(int(place)) for place in places]

    def _name(self, row: int) -> str:
        return "/".join(PurePath(self._dataset.names[row]).parts[-2:])

    def _case(self, place: int) -> list[Shown]:
        row, defect_map, model = self._rows[place], self._maps[place], self._result.model
        is_mistaken = not model.targets.good and self._verdicts[place] != self._labels[place]
        words = [
            self._labels[place] + f" taken for {self._verdicts[place]}" * bool(is_mistaken),
            f"score {self._scores[place]:.2f}",
            "holdout" * (place >= len(self._result.out_of_fold.scored.rows)),
            self._reasons[place],
        ]
        caption, picture = ", ".join(filter(None, words)), self._dataset.photos.one(row)
        if defect_map is None:
            return [Shown(thumbnail_uri(picture), caption, self._name(row))]
        drawn = maps.overlay(picture, defect_map, model.decision.threshold)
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
        guard_result, parts = (
            branch.guard_result(photo),
            self._result.partition.grouping.parts,
        )
        assert branch.guard is not None and guard_result is not None
        row_of = {printable(name): number for number, name in enumerate(self._dataset.names)}
        exemplars = branch.guard.most_similar(guard_result.distances[0], 0, _CANDIDATES)
        others = (row_of[branch.guard.names[exemplar]] for exemplar in exemplars)
        return next(
            (x for x in others if parts[x] != parts[row] and not self._dataset.classes[x]), None
        )


def region_pictures(result: RunResult, dataset: PhotoDataset) -> Iterator[Shown]:
    for name in dataset.view_names:
        view, rows = result.config.view(name), dataset.rows_of(name, result.partition.training)
        if name or view.regions or view.ignore:
            picture = dataset.photos.one(rows[dataset.classes[rows].argmin()])
            caption = f"The view {name}." if name else ""
            caption += " Regions are framed." * bool(view.regions)
            caption += " Dark areas are ignored." * bool(view.ignore)
            image = maps.with_regions(picture, view.regions, view.ignore)
            yield Shown(data_uri(image, "JPEG"), caption.strip())
