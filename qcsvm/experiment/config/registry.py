"""The learners and the feature steps that a config can name."""

from qcsvm.anomaly.learners import LocalSvm, NearestGood
from qcsvm.baselines.kernel import KernelLasso, Rlsc, StandardSvm
from qcsvm.baselines.knn import Knn
from qcsvm.baselines.linear import ElasticNet, L1Classifier, Lasso, Ridge
from qcsvm.baselines.sparse_coding import Sparrow, Src
from qcsvm.baselines.standardize import Standardize
from qcsvm.core.learner import Learner
from qcsvm.core.steps import Step
from qcsvm.svm.learner import Svm
from qcsvm.svm.preprocessing import Fisher, NormScale
from qcsvm.vision.adjustments import Lighting, Resize
from qcsvm.vision.align import Align
from qcsvm.vision.embedding import Embedding
from qcsvm.vision.patches import Patches
from qcsvm.vision.regions import Crop
from qcsvm.vision.tokens import Pool, Tokens

_LEARNERS: list[type[Learner]] = [
    Svm,
    NearestGood,
    LocalSvm,
    StandardSvm,
    Rlsc,
    KernelLasso,
    Lasso,
    ElasticNet,
    Ridge,
    L1Classifier,
    Knn,
    Src,
    Sparrow,
]
LEARNERS = {learner.name: learner for learner in _LEARNERS}

_STEPS: list[type[Step]] = [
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
STEPS = {step.name: step for step in _STEPS}
