"""The parts that format version 2 stored otherwise. Each gives the scores that it gave."""

from qcsvm.core.records import Count, Positive, Stored, StoredIntegers, StoredMatrix, StoredVector
from qcsvm.features.backbones.backbone import StoredBackbone
from qcsvm.features.backbones.files import Colour
from qcsvm.features.backbones.transformer import SharedTransformer
from qcsvm.features.patch_extractor import PatchExtractor
from qcsvm.model.patch_predictor import Blend, PatchPredictor
from qcsvm.model.scorers.base import Calibrator
from qcsvm.model.scorers.memory_bank import MemoryBank
from qcsvm.model.scorers.svms import PooledSvm, TokenSvm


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
