"""The code against the paper's formulas, typed in as the paper prints them."""

import pkgutil
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import qcsvm.svm
from qcsvm.core.arrays import fixed_sample
from qcsvm.core.rows import Rows
from qcsvm.svm.certificate import Problem, certify
from qcsvm.svm.kernels.gram import ExactGram
from qcsvm.svm.losses import LOSSES, GeneralizedHinge
from qcsvm.svm.preprocessing import fisher_scores, root_mean_squared_norm
from qcsvm.svm.solvers.base import StoppingCriteria
from qcsvm.svm.solvers.path import solve_path

# For each loss: its exponent u, and the term that its dual adds to that of the hinge.
DUALS = {
    LOSSES["hinge"]: (1, lambda alpha, C: 0),
    LOSSES["squared_hinge"]: (2, lambda alpha, C: (alpha**2).sum() / (2 * C) / 2),
    LOSSES["cubic_hinge"]: (3, lambda alpha, C: 2 / np.sqrt(27 * C) * (alpha**1.5).sum()),
    GeneralizedHinge(5): (5, lambda alpha, C: 4 / (C * 5**5) ** (1 / 4) * (alpha ** (5 / 4)).sum()),
}


def kernel_and_signs(random, count):
    points = random.normal(size=(count, 8))
    signs = np.where(points[:, 0] + random.normal(0, 0.5, count) > 0, 1.0, -1.0)
    return np.exp(-cdist(points, points, "sqeuclidean") / (2 * 2.0**2)), signs


def test_every_name_in_the_map_of_the_paper_exists():
    lines = qcsvm.svm.__doc__.splitlines()
    names = [line.split()[-1] for line in lines if re.match(r" {4}.*  [\w.]+$", line)]
    assert len(names) >= 25
    for name in names:
        assert pkgutil.resolve_name(name if name.startswith("qcsvm.") else f"qcsvm.svm.{name}")


@pytest.mark.parametrize("loss", DUALS, ids=repr)
@given(seed=st.integers(0, 1000), C=st.floats(0.1, 1000))
def test_the_objectives_are_those_of_section_3(loss, seed, C):
    random = np.random.default_rng(seed)
    K, y = kernel_and_signs(random, 12)
    alpha = random.uniform(0, C, 12)
    solution = certify(Problem(ExactGram.of(K), y, np.full(12, C), loss), alpha)
    (u, term), c = DUALS[loss], alpha * y
    primal = C * (np.maximum(1 - (K @ c) * y, 0) ** u).sum() + c @ K @ c / 2
    negated_dual = (np.outer(alpha * y, alpha * y) * K).sum() / 2 + term(alpha, C) - alpha.sum()
    assert (solution.primal, -solution.dual) == pytest.approx((primal, negated_dual))
    assert solution.primal >= solution.dual  # Theorem 1


@given(seed=st.integers(0, 1000))
def test_the_norm_and_the_scores_are_those_of_section_4_2(seed):
    pixels = np.random.default_rng(seed).integers(0, 256, (15, 6), np.uint8)
    y, m = np.repeat([1.0, -1.0], [9, 6]), pixels.astype(float)
    plus, minus = m[y > 0], m[y < 0]
    scores = (plus.mean(0) - minus.mean(0)) ** 2 / (plus.var(0) + minus.var(0))
    assert root_mean_squared_norm(Rows(pixels)) == pytest.approx(np.sqrt((m**2).sum() / 15))
    assert fisher_scores(Rows(pixels), y[:, None]) == pytest.approx(scores)


@pytest.mark.parametrize("route", ["fast", "interior_point"])
def test_the_samples_inside_a_solver_move_no_score_beyond_the_tolerance(route, monkeypatch):
    K, y = kernel_and_signs(np.random.default_rng(0), 900)
    loss, solutions = LOSSES["cubic_hinge"], []
    for seed in (0, 1):
        for module in ("kernels.gram", "solvers.smooth", "solvers.interior"):
            monkeypatch.setattr(
                f"qcsvm.svm.{module}.fixed_sample",
                lambda size, count, seed=seed: fixed_sample(size, count, seed),
            )
        gram = ExactGram.of(K)
        solutions += solve_path(gram, y, np.ones(900), loss, [10], route, StoppingCriteria())
    first, second = solutions
    assert max(first.gap, second.gap) <= 1e-6
    # The primal is 1-strongly convex in f, and k(x, x) = 1, so |f(x) − f*(x)|² ≤ 2·(primal − dual).
    bound = sum(np.sqrt(2 * abs(each.primal - each.dual)) for each in solutions)
    assert 0 < np.abs(first.margins - second.margins).max() <= bound
