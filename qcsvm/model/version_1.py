"""A model as format version 1 stored it."""

from qcsvm.core.records import Stored, StoredIntegers
from qcsvm.data.images import Decoding
from qcsvm.data.labels import Targets
from qcsvm.data.tables import Columns
from qcsvm.features.base import Transform
from qcsvm.model.branch import Branch
from qcsvm.model.decision import Decision
from qcsvm.model.guard.guard import Guard
from qcsvm.model.model import Model
from qcsvm.model.predictor import Predictor


class Version1Model(Stored):
    kind = "model"
    reader: Decoding | Columns
    transforms: tuple[Transform, ...]
    predictor: Predictor
    targets: Targets
    decision: Decision
    guard: Guard | None
    review_unlike: bool
    training_digests: StoredIntegers

    def migrated(self) -> Model:
        branch = Branch(
            reader=self.reader,
            transforms=self.transforms,
            predictor=self.predictor,
            guard=self.guard,
        )
        return Model(
            branches=(branch,),
            targets=self.targets,
            decision=self.decision,
            review_unlike=self.review_unlike,
            training_digests=self.training_digests,
        )
