"""The parts of labelled data as a saved model counts them, and those that it was trained on."""

from dataclasses import replace

import numpy as np

from qcsvm.core.arrays import Indices
from qcsvm.data.dataset import Dataset, PhotoDataset
from qcsvm.data.duplicates.grouping import FoundParts, find_parts
from qcsvm.model.file import ModelFile
from qcsvm.model.model import Model

KNOWS_NO_COPIES = (
    "knows only the exact copies of its training photos. Train it again with this release, and it "
    "knows those that were saved again, resized, turned or cropped too."
)


def knows_no_copies(model: Model) -> bool:
    """As is true of the models of formats 1 and 2."""
    return bool(len(model.training_digests)) and not model.training_signatures


def trained_classes(stored: ModelFile) -> Indices:
    """Empty where the file does not say."""
    return stored.model.targets.class_numbers(list(stored.about.data.get("training_labels", ())))


def parts_for(model: Model, dataset: Dataset, jobs: int) -> FoundParts:
    naming = model.naming
    if knows_no_copies(model):
        # Its config left near-copies apart only because that was the default.
        naming = naming.model_copy(update={"group_near_copies": True})
    found = find_parts(dataset, naming, jobs, model.training_signatures)
    if not isinstance(dataset, PhotoDataset):
        return found
    is_exact = np.isin(dataset.photos.digests, model.training_digests)
    near, like = found.near_training | is_exact, found.like_training | is_exact
    return replace(found, near_training=near, like_training=like)
