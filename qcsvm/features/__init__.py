"""Feature steps, one to a file: what a config says, and the transform that fitting it gives."""

from qcsvm.features.align import Align
from qcsvm.features.base import Step
from qcsvm.features.crop import Crop
from qcsvm.features.embedding import Embedding
from qcsvm.features.fisher import Fisher
from qcsvm.features.lighting import Lighting
from qcsvm.features.norm_scale import NormScale
from qcsvm.features.patches import Patches
from qcsvm.features.pool import Pool
from qcsvm.features.resize import Resize
from qcsvm.features.standardize import Standardize
from qcsvm.features.tokens import Tokens

_ALL: list[type[Step]] = [
    Crop,
    Resize,
    Align,
    Lighting,
    Patches,
    Embedding,
    Tokens,
    Pool,
    NormScale,
    Fisher,
    Standardize,
]
STEPS = {step.name: step for step in _ALL}
