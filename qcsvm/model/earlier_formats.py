"""A model as format version 1 stored it."""

from qcsvm.anomaly.memory_bank import MemoryBank
from qcsvm.anomaly.predictor import Blend, PatchPredictor
from qcsvm.anomaly.scorer import Calibrator, PooledSvm, TokenSvm
from qcsvm.core.labels import Targets
from qcsvm.core.learner import Predictor
from qcsvm.core.records import (
    Count,
    NotNegative,
    Positive,
    Rate,
    Stored,
    StoredIntegers,
    StoredMatrix,
    StoredVector,
)
from qcsvm.core.steps import Transform
from qcsvm.data.images import Decoding
from qcsvm.data.tables import Columns
from qcsvm.model.branch import Branch
from qcsvm.model.decision import Decision
from qcsvm.model.model import Model
from qcsvm.vision.backbones.backbone import StoredBackbone
from qcsvm.vision.backbones.files import Colour
from qcsvm.vision.backbones.transformer import SharedTransformer
from qcsvm.vision.guard.guard import Guard
from qcsvm.vision.patch_extractor import PatchExtractor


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


class Version2Tokens(Stored):
    kind = "tokens"
    source: str
    revision: str | None
    sha256: str
    network: SharedTransformer
    mean: Colour
    deviation: Colour
    size: Count
    foreground: Positive
    layers: tuple[Count, ...]
    place_layers: tuple[Count, ...]
    probe: StoredVector

    def migrated(self) -> PatchExtractor:
        shared = {key: value for key, value in self if key in StoredBackbone.model_fields}
        return PatchExtractor(
            backbone=StoredBackbone(arithmetic="float32", **shared),
            size=self.size,
            foreground=self.foreground,
            token_layers=(self.place_layers,),
        )


class Version2Bank(Stored):
    kind = "token_bank"
    tokens: StoredMatrix
    photos: StoredIntegers


class Version2Blend(Stored):
    kind = "blend"
    weights: tuple[float, float, float]
    bias: float
    alarm: tuple[float, float] | None = None


class Version2PlaceScorer(Stored):
    kind = "place_scorer"
    bank: Version2Bank
    svm: TokenSvm | None = None
    pooled: PooledSvm | None = None
    top: Count
    blend: Version2Blend

    def migrated(self) -> PatchPredictor:
        bank = MemoryBank(layer=0, tokens=self.bank.tokens, top=self.top)
        svm = self.svm and self.svm.model_copy(update={"top": self.top})
        pairs = zip((bank, svm, self.pooled), self.blend.weights, strict=True)
        scorers, weights = zip(*(pair for pair in pairs if pair[0]), strict=True)
        blends = [Blend(weights=weights, bias=self.blend.bias)]
        if alarm := self.blend.alarm:
            blends.append(Blend(weights=(alarm[0], *[0] * len(scorers[1:])), bias=alarm[1]))
        calibrators = (Calibrator(),) * len(scorers)
        return PatchPredictor(scorers=scorers, calibrators=calibrators, blends=tuple(blends))


class ThresholdDecision(Stored):
    """A decision as format versions 1 and 2 stored it."""

    kind = "decision"
    threshold: float = 0.0
    review_band: NotNegative = 0.0
    max_escape_rate: Rate | None = None
    max_false_reject_rate: Rate | None = None

    def migrated(self) -> Decision:
        return Decision(
            pass_below=self.threshold,
            fail_from=self.threshold,
            max_escape_rate=self.max_escape_rate,
            max_false_reject_rate=self.max_false_reject_rate,
        ).with_band(self.review_band)
