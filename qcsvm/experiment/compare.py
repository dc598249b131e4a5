"""Two models' verdicts on the same parts, which neither of them was trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from qcsvm.core.defect_map import DefectMap
from qcsvm.core.errors import QcsvmError, listed
from qcsvm.core.files import file_sha256
from qcsvm.core.labels import DEFECTIVE, GOOD, label_key
from qcsvm.core.text import counted
from qcsvm.data.catalogue import Catalogue, PhotoRecord, Side
from qcsvm.data.dataset import Dataset, PhotoDataset
from qcsvm.data.duplicates.grouping import FoundParts
from qcsvm.data.parts import join_groups
from qcsvm.model.file import read_model
from qcsvm.model.inspector import view_for
from qcsvm.results.audit.data_checks import audit_data
from qcsvm.results.audit.findings import distrust_of
from qcsvm.results.comparison import WAY_OUT, Contender, Pairing, require_alike, require_holdout
from qcsvm.results.labelled_data import (
    KNOWS_NO_COPIES,
    knows_no_copies,
    labelled_data,
    parts_for,
    photo_data,
    trained_classes,
)
from qcsvm.results.saved_verdicts import Example, Verdicts
from qcsvm.results.scores import score_examples


@dataclass(frozen=True)
class NamedData:
    path: Path
    good: tuple[str, ...] = ()
    include: str | None = None
    side: Side = ""


@dataclass
class _Entry:
    """What one model can say of the candidates, which go by their positions."""

    contender: Contender
    known: dict[int, Example] = field(default_factory=dict)
    dataset: Dataset | None = None
    rows: dict[int, int] = field(default_factory=dict)  # of the dataset
    trained: set[int] = field(default_factory=set)

    def read(self, dataset: Dataset, found: FoundParts, candidates: Sequence[Example]) -> None:
        place_of = {example.path: place for place, example in enumerate(candidates)}
        self.dataset = dataset
        self.rows = {place_of[name]: row for row, name in enumerate(dataset.names)}
        self.trained |= {place for place, row in self.rows.items() if found.like_training[row]}

    def verdicts(
        self, chosen: Mapping[int, Example], jobs: int
    ) -> tuple[Verdicts, dict[str, DefectMap]]:
        model, maps, found = self.contender.stored.model, {}, dict(self.known)
        places = {self.rows[place]: place for place in chosen if place not in found}
        if places and self.dataset:
            model = read_model(self.contender.model_path).model
            scored = score_examples(model, self.dataset, np.array(sorted(places)), jobs)
            for n, (row, score) in enumerate(zip(scored.rows, scored.scores.tolist(), strict=True)):
                found[places[row]] = example = replace(
                    chosen[places[row]],
                    score=score,
                    verdict=str(scored.verdicts[n]),
                    reason=scored.reasons[n],
                    reason_code=scored.inspections[n].reason_code,
                )
                if defect_map := scored.maps[n]:
                    maps[example.key] = defect_map
        examples = [
            replace(found[place], path=x.path, label=x.label, part=x.part)
            for place, x in chosen.items()
        ]
        targets = model.targets.model_copy(update={"good": (GOOD,)})
        return Verdicts(model.model_copy(update={"targets": targets}), examples), maps


def pair_up(a: Contender, b: Contender, data: NamedData | None, jobs: int) -> Pairing:
    """Where the labels of the two differ, B's count."""
    require_alike(a, b)
    entries, notes, distrust = (_Entry(a), _Entry(b)), list[str](), list[str]()
    if data:
        candidates, distrust = _from_data(entries, data, notes, jobs)
    else:
        candidates = _from_holdouts(entries, notes, jobs)
    trained = {candidates[place].part for entry in entries for place in entry.trained}
    unread = {
        example.part
        for place, example in enumerate(candidates)
        if any(place not in entry.known and place not in entry.rows for entry in entries)
    } - trained
    if trained:
        notes.append(f"Left out {counted(len(trained), 'part')} that A or B was trained on.")
    for entry in entries:
        if entry.dataset and knows_no_copies(entry.contender.stored.model):
            notes.append(f"{entry.contender.path} {KNOWS_NO_COPIES}")
    if unread:
        notes.append(
            f"Left out {counted(len(unread), 'part')} that A or B could not inspect, because a "
            f"file is gone, changed or unreadable: {listed(sorted(unread), 3)}."
        )
    left_out = trained | unread
    chosen = {place: x for place, x in enumerate(candidates) if x.part not in left_out}
    if not chosen:
        where = f"in {data.path}" if data else "of a holdout"
        raise QcsvmError(f"No part {where} is new to both models. {' '.join(notes)}\n{WAY_OUT}")
    (first, first_maps), (second, second_maps) = (x.verdicts(chosen, jobs) for x in entries)
    return Pairing(first, second, (first_maps, second_maps), notes, distrust)


def _plain_label(label: str, is_defective: bool) -> str:
    return GOOD if not is_defective else DEFECTIVE if label_key(label) == GOOD else label


def _from_data(
    entries: Sequence[_Entry], data: NamedData, notes: list[str], jobs: int
) -> tuple[list[Example], list[str]]:
    """The candidates, and the reasons to distrust them."""
    models = [entry.contender.stored for entry in entries]
    datasets = [
        labelled_data(x, data.path, data.good, data.include, data.side, jobs) for x in models
    ]
    last = datasets[-1]
    found = [parts_for(x.model, each, jobs) for x, each in zip(models, datasets, strict=True)]
    groupings = [
        dict(zip(each.names, own.grouping.part_names, strict=True))
        for each, own in zip(datasets, found, strict=True)
    ]
    names = list(groupings[1] | groupings[0])
    parts = _joined([[grouping.get(name, "") for name in names] for grouping in groupings[::-1]])
    # Those that only A could read come last. They stay as candidates, so that they are counted.
    candidates = [
        Example.unjudged(name, "", x, "", "") for name, x in zip(names, parts, strict=True)
    ]
    for row, label in enumerate(last.labels):
        sha256 = last.hashes[row] if isinstance(last, PhotoDataset) else ""
        own = _plain_label(label, last.classes[row] == 1), parts[row], last.views[row], sha256
        candidates[row] = Example.unjudged(names[row], *own)
    for entry, dataset, own_parts in zip(entries, datasets, found, strict=True):
        entry.read(dataset, own_parts, candidates)
        contender = entry.contender
        if isinstance(dataset, PhotoDataset):
            notes += [f"Left out: {problem}." for problem in dataset.store.unreadable[:3]]
        else:
            lines = {example.path for example in contender.training}
            table, given = data.path.resolve(), len(str(data.path))
            entry.trained |= {n for n, x in enumerate(names) if f"{table}{x[given:]}" in lines}
            notes.append("A model of a table does not know its training rows by their content.")
        kept = {candidates[place].part for place in entry.rows} - {parts[x] for x in entry.trained}
        if same := sorted(kept & contender.named_parts):
            notes.append(
                f"{contender.path} was trained on other photos of parts with the same names "
                f"({listed(same, 3)}). If they are the same pieces, its figures are too good."
            )
    return candidates, distrust_of(audit_data(last, found[-1], trained_classes(models[-1])))


def _joined(namings: Sequence[Sequence[str]]) -> list[str]:
    """A part for each example: what any naming takes for one part is one."""
    numbers = join_groups(len(namings[0]), namings).tolist()
    name_of: dict[int, str] = {}
    for naming in namings:
        for number, name in zip(numbers, naming, strict=True):
            if name:
                name_of.setdefault(number, name)
    return [name_of[number] for number in numbers]


def _from_holdouts(entries: Sequence[_Entry], notes: list[str], jobs: int) -> list[Example]:
    contenders = [entry.contender for entry in entries]
    require_holdout(*contenders)
    by_path = any(each.run and each.run.is_version_1 for each in contenders)

    def key(example: Example) -> str:
        return example.path if by_path else example.key

    holdouts = [
        {
            key(example): replace(example, label=_plain_label(example.label, is_defective))
            for example, is_defective in zip(held, held.is_defective, strict=True)
        }
        if (held := contender.holdout)
        else {}
        for contender in contenders
    ]
    first, second = holdouts
    if changed := sum(
        (first[x].label == GOOD) != (second[x].label == GOOD) for x in first.keys() & second
    ):
        notes.append(f"The runs label {counted(changed, 'photo')} differently. B's labels count.")
    pooled = first | second
    parts = _joined([[x[k].part if k in x else "" for k in pooled] for x in (second, first)])
    candidates = [replace(x, part=part) for x, part in zip(pooled.values(), parts, strict=True)]
    for entry, own in zip(entries, holdouts, strict=True):
        keys, names = set(map(key, entry.contender.training)), entry.contender.named_parts
        entry.known = {place: own[k] for place, k in enumerate(pooled) if k in own}
        entry.trained = {n for n, x in enumerate(candidates) if key(x) in keys or x.part in names}
    trained = {candidates[place].part for entry in entries for place in entry.trained}
    for entry in entries:
        stored = entry.contender.stored
        records = tuple(
            PhotoRecord(x.path, Path(x.path).name, x.label, view=view_for(stored.model, x.view))
            for place, x in enumerate(candidates)
            if place not in entry.known and x.part not in trained and _is_still_there(x)
        )
        if records:
            dataset = photo_data(stored, Catalogue(records), stored.model.targets, jobs)
            entry.read(dataset, parts_for(stored.model, dataset, jobs), candidates)
    return candidates


def _is_still_there(example: Example) -> bool:
    sha256 = file_sha256(example.path)
    return bool(sha256) and example.sha256 in ("", sha256)
