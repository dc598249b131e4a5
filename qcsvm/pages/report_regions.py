"""What a report shows of each view: its located parts, its regions, and how each region did."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from pathlib import PurePath

import numpy as np

from qcsvm.core.arrays import fixed_sample
from qcsvm.core.geometry import Frame, size_of
from qcsvm.core.verdicts import Verdict
from qcsvm.data.dataset import PhotoDataset
from qcsvm.model.branch import Branch, branch_name
from qcsvm.pages import pictures as maps
from qcsvm.pages.pictures import Shown, data_uri, thumbnail_uri
from qcsvm.results.run import RunResult
from qcsvm.vision.regions import Blanking, leading_crops

_CUT_OUTS = 12


@dataclass(frozen=True)
class RegionRow:
    """Counts of photos, out of fold."""

    name: str
    good_failed: int
    good_reviewed: int
    defective_failed: int
    defective_reviewed: int


def region_pictures(result: RunResult, dataset: PhotoDataset) -> Iterator[Shown]:
    for view in dataset.view_names:
        rows, branches = (
            dataset.rows_of(view, result.partition.training),
            result.model.branches_of(view),
        )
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
            image = maps.with_regions(picture, regions, ignored)
            yield Shown(data_uri(image, "JPEG"), " ".join(captions))


def _rectangle(branch: Branch, size: tuple[int, int]) -> list[int]:
    crops = (step for step in leading_crops(branch.transforms) if step is not branch.locator)
    frame = reduce(lambda frame, step: step.frame_after(frame), crops, Frame.whole(size))
    return [*frame.corners[0].astype(int).tolist(), *frame.size]


def cut_outs(result: RunResult, dataset: PhotoDataset) -> Iterator[Shown]:
    """Some training photos as they were located. Those that matched worst come last."""
    for view in dataset.view_names:
        if locator := result.model.branches_of(view)[0].locator:
            rows = dataset.rows_of(view, result.partition.training)
            photos = dataset.photos.take(rows)
            seen, located = [each for each, _ in locator.sightings(photos)], locator.over(photos)
            worst = np.argsort([each.match for each in seen])[: _CUT_OUTS // 3].tolist()
            others = [x for x in fixed_sample(len(rows), _CUT_OUTS).tolist() if x not in worst]
            for place in [*others[: _CUT_OUTS - len(worst)], *worst[::-1]]:
                pose, name = seen[place].pose, PurePath(dataset.names[rows[place]]).parts[-2:]
                caption = f"x {pose.x:.0f}, y {pose.y:.0f}, {round(pose.angle)}°"
                yield Shown(thumbnail_uri(located.one(place)), caption, "/".join(name))


def region_rows(result: RunResult) -> list[RegionRow]:
    table = result.out_of_fold.table
    counts: dict[str, Counter[tuple[bool, str]]] = defaultdict(Counter)
    for row, regions in enumerate(table.regions):
        for name, region in regions.items():
            key = bool(table.classes[row]), region.verdict
            counts[branch_name(table.views[row], name)][key] += 1
    columns = [
        (x, verdict) for x in (False, True) for verdict in (Verdict.DEFECTIVE, Verdict.REVIEW)
    ]
    return [RegionRow(name, *(own[key] for key in columns)) for name, own in counts.items()]
