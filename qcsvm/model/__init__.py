"""The model file, the rule that turns scores into verdicts, and the inspector that applies it."""

# A model file names each of its parts by a `kind`. Importing a part's class registers its kind.
import qcsvm.anomaly.composition
import qcsvm.anomaly.placed
import qcsvm.baselines.predictors
import qcsvm.baselines.standardize
import qcsvm.model.earlier_formats
import qcsvm.svm.predictor
import qcsvm.svm.preprocessing
import qcsvm.vision.adjustments
import qcsvm.vision.align
import qcsvm.vision.embedding
import qcsvm.vision.patches
import qcsvm.vision.tokens  # noqa: F401
