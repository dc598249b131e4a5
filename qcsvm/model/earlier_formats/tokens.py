"""The backbone and the patch scorer as format version 2 stored them."""

from qcsvm.anomaly.memory_bank import MemoryBank
from qcsvm.anomaly.predictor import Blend, PatchPredictor
from qcsvm.anomaly.scorer import Calibrator, PooledSvm, TokenSvm
from qcsvm.core.records import (
    Count,
    Positive,
    Stored,
    StoredIntegers,
    StoredMatrix,
    StoredVector,
)
from qcsvm.model.earlier_formats.sampling import SamplingExtractor
from qcsvm.vision.backbones.backbone import StoredBackbone
from qcsvm.vision.backbones.files import Colour
from qcsvm.vision.backbones.transformer import SharedTransformer
from qcsvm.vision.patch_extractor import PatchExtractor


class Version2Tokens(Stored):
    """The step that turned a photo into patch tokens. It is read as a `PatchExtractor`."""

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
        backbone = StoredBackbone(arithmetic="float32", **shared)
        whole = PatchExtractor(backbone=backbone, size=self.size, token_layers=(self.place_layers,))
        if self.foreground >= 1:
            return whole
        return SamplingExtractor(**dict(whole), foreground=self.foreground)


class Version2Bank(Stored):
    """The stored tokens of good patches, a row for each, with the photo that each came from."""

    kind = "token_bank"
    tokens: StoredMatrix
    photos: StoredIntegers


class Version2Blend(Stored):
    """The weights that summed the scores of the memory bank, the patch SVM and the pooled SVM."""

    kind = "blend"
    weights: tuple[float, float, float]
    bias: float
    # This is the weight and bias of a second sum, which holds the memory bank's score alone.
    alarm: tuple[float, float] | None = None


class Version2PlaceScorer(Stored):
    """The anomaly detector on patch tokens. It is read as a `PatchPredictor`."""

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
        present = [(scorer, weight) for scorer, weight in pairs if scorer]
        scorers, weights = zip(*present, strict=True)
        blends = [Blend(weights=weights, bias=self.blend.bias)]
        if self.blend.alarm:
            bank_weight, bias = self.blend.alarm
            other_weights = [0] * (len(scorers) - 1)
            blends.append(Blend(weights=(bank_weight, *other_weights), bias=bias))
        calibrators = (Calibrator(),) * len(scorers)
        return PatchPredictor(scorers=scorers, calibrators=calibrators, blends=tuple(blends))
