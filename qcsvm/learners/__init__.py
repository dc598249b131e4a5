"""Learners, one to a file. Each yields its fits along a regularisation path."""

from qcsvm.learners.base import Learner
from qcsvm.learners.elastic_net import ElasticNet
from qcsvm.learners.kernel_lasso import KernelLasso
from qcsvm.learners.knn import Knn
from qcsvm.learners.l1_classifier import L1Classifier
from qcsvm.learners.lasso import Lasso
from qcsvm.learners.local_svm import LocalSvm
from qcsvm.learners.nearest_good import NearestGood
from qcsvm.learners.ridge import Ridge
from qcsvm.learners.rlsc import Rlsc
from qcsvm.learners.sparrow import Sparrow
from qcsvm.learners.src import Src
from qcsvm.learners.standard_svm import StandardSvm
from qcsvm.learners.svm import Svm

_ALL: list[type[Learner]] = [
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
LEARNERS = {learner.name: learner for learner in _ALL}
