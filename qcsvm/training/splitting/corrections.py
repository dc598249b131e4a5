"""What corrections may do to the holdout, and what they did."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Indices, Mask
from qcsvm.data.catalogue import Catalogue, PhotoRecord
from qcsvm.data.dataset import Dataset, PhotoDataset
from qcsvm.data.labels import label_key, one_spelling
from qcsvm.evaluation.audit.findings import Finding
from qcsvm.evaluation.metrics.wording import counted
from qcsvm.training.results.partition import Partition


def catalogue_of(dataset: Dataset) -> Catalogue:
    return dataset.catalogue if isinstance(dataset, PhotoDataset) else Catalogue(())


def corrected_rows(dataset: Dataset) -> list[int]:
    photos = catalogue_of(dataset).photos
    return [row for row, photo in enumerate(photos) if photo.label_before is not None]


@dataclass(frozen=True)
class Uncorrected:
    """The examples that nothing pins, as they were before any correction.

    The holdout is drawn among these, so that a correction moves no photo into it or out of it.
    """

    rows: Indices  # -1 for a photo that was dropped since
    labels: list[str]
    groups: Indices
    dropped: list[PhotoRecord]

    @classmethod
    def of(cls, dataset: Dataset, groups: Indices, is_new: Mask) -> "Uncorrected":
        catalogue = catalogue_of(dataset)
        rows, labels, numbers = list(range(len(dataset))), list(dataset.labels), groups.tolist()
        for row in corrected_rows(dataset):
            labels[row] = catalogue.photos[row].label_before or labels[row]
        new_groups, dropped = set(groups[is_new].tolist()), []
        group_of = {_key(x): group for x, group in zip(catalogue.photos, numbers, strict=False)}
        for place, photo in catalogue.unusable:
            if _key(photo) not in group_of and not photo.side:
                new_groups.add(len(rows))
            group = group_of.setdefault(_key(photo), len(rows))
            rows.insert(place, -1)
            labels.insert(place, photo.label)
            numbers.insert(place, group)
            if group in new_groups:
                dropped.append(photo)
        kept = np.isin(numbers, list(new_groups))
        spelt = np.array(one_spelling(labels))[kept].tolist()
        return cls(np.array(rows)[kept], spelt, np.array(numbers)[kept], dropped)


def _key(photo: PhotoRecord) -> str:
    return photo.group or photo.pattern_group or photo.part or photo.sha256


def correction_findings(dataset: Dataset, partition: Partition) -> Iterator[Finding]:
    catalogue, rows = catalogue_of(dataset), corrected_rows(dataset)
    if not (rows or catalogue.unusable):
        return
    photos, held = catalogue.photos, set(partition.holdout.tolist())
    added = [[f"{photos[x].path} (added)"] for x in rows if not photos[x].label_before]
    changed = {
        row: [f"{photos[row].path} ({before}, now {photos[row].label})"]
        for row in rows
        if (before := photos[row].label_before)
        and label_key(before) != label_key(photos[row].label)
    }
    dropped = [[f"{photo.path} (dropped)"] for _, photo in catalogue.unusable]
    message = (
        f"The corrections relabelled {counted(len(changed), 'photo')}, added {len(added):,} to "
        f"train on, and dropped {len(dropped):,} as unusable."
    )
    yield Finding("corrections", message, [*changed.values(), *added, *dropped], "note")
    relabelled = [case for row, case in changed.items() if row in held]
    removed = [[f"{path} (dropped)"] for path in partition.unusable_in_holdout]
    if relabelled or removed:
        yield Finding(
            "holdout_corrected",
            f"In the holdout, the corrections changed {counted(len(relabelled), 'label')} and "
            f"dropped {counted(len(removed), 'photo')}. If only a model's mistakes got a second "
            "look, that flatters the figures.",
            relabelled + removed,
        )
