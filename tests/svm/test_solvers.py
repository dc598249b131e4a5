"""The SVM's solvers against each other, against plain CVXOPT, and against the paper's theorem."""

import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from sklearn.svm import SVC
from support.common import joint_arrays
from threadpoolctl import threadpool_limits

from qcsvm.baselines.solvers.biased_svm import solve_balanced_qp
from qcsvm.core.errors import ConfigError
from qcsvm.core.rows import Rows
from qcsvm.core.steps import apply_all, fit_columns
from qcsvm.svm.certificate import Problem, certify
from qcsvm.svm.kernels.formulas import Gaussian, Polynomial
from qcsvm.svm.kernels.matrices import Matrices
from qcsvm.svm.losses import LOSSES, GeneralizedHinge, Hinge
from qcsvm.svm.preprocessing import Fisher, NormScale
from qcsvm.svm.solvers.base import StoppingCriteria
from qcsvm.svm.solvers.conjugate_gradients import conjugate_gradients, nystrom_preconditioner
from qcsvm.svm.solvers.path import solve_path

COSTS = [1, 10, 100, 1000]
PAPER_LOSSES = ["hinge", "squared_hinge", "cubic_hinge"]


@pytest.fixture(scope="module", autouse=True)
def one_blas_thread():
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="module", params=["clean", "with copies"])
def data(request):
    pixels, signs = joint_arrays(160)
    if request.param == "with copies":
        pixels = np.concatenate([pixels, pixels[:20]])
        signs = np.concatenate([signs, signs[:10], -signs[10:20]])
    rows = Rows.of_pictures(pixels[..., None])
    return apply_all(fit_columns([NormScale(), Fisher()], rows, signs[:, None]), rows), signs


USUAL_STOPPING = StoppingCriteria()


def solve(rows, signs, kernel, loss, costs, route="fast", stopping=USUAL_STOPPING, capacity=None):
    if route == "interior_point" and loss.quadratic_dual is not None:
        pytest.importorskip("cvxopt")
    gram = Matrices(rows, len(rows), capacity=capacity).gram(kernel)
    return list(solve_path(gram, signs, np.ones(len(signs)), loss, costs, route, stopping))


def gaussian(rows, sigma):
    values = rows.evaluated()
    return np.exp(-cdist(values, values, "sqeuclidean") / (2 * sigma**2))


@pytest.mark.parametrize("name", PAPER_LOSSES)
@pytest.mark.parametrize("sigma", [0.1, 0.5, 1, 10])
@pytest.mark.slow
def test_both_routes_agree_on_the_papers_grid(data, name, sigma):
    rows, signs = data
    loss, kernel = LOSSES[name], gaussian(rows, sigma)
    routes = [
        solve(rows, signs, Gaussian(sigma=sigma), loss, COSTS, r)
        for r in ("fast", "interior_point")
    ]
    for cost, fast, interior in zip(COSTS, *routes, strict=True):
        assert max(fast.gap, interior.gap) <= 1e-6
        assert fast.primal == pytest.approx(interior.primal, rel=2e-6)
        for solution in (fast, interior):
            c = signs * solution.alpha
            primal = cost * loss.value(signs * (kernel @ c)).sum() + c @ kernel @ c / 2
            assert solution.primal == pytest.approx(primal, rel=1e-8)
        # The objective is strongly convex in f, so the gaps bound how far the two can be apart.
        assert np.abs(fast.margins - interior.margins).max() <= 2 * np.sqrt(2e-6 * fast.primal)


@pytest.mark.parametrize("name", PAPER_LOSSES[:2])
def test_plain_cvxopt_finds_the_same_optimum(data, name):
    cvxopt = pytest.importorskip("cvxopt")
    rows, signs = data
    count, cost = len(signs), 100
    hessian = gaussian(rows, 0.5) * np.outer(signs, signs)
    bounds, limits = -np.eye(count), np.zeros(count)
    if name == "hinge":
        bounds, limits = np.vstack([bounds, -bounds]), np.append(limits, np.full(count, cost))
    else:
        hessian += np.eye(count) / (2 * cost)
    parts = map(cvxopt.matrix, (hessian, -np.ones(count), bounds, limits))
    expected = -cvxopt.solvers.qp(*parts, options={"show_progress": False})["primal objective"]
    found = solve(rows, signs, Gaussian(sigma=0.5), LOSSES[name], [cost])[0]
    assert found.primal == pytest.approx(expected, rel=3e-6)


@pytest.mark.parametrize(
    "loss", [*LOSSES.values(), GeneralizedHinge(1.5), GeneralizedHinge(5)], ids=repr
)
def test_the_optimality_conditions_of_theorem_3(data, loss):
    rows, signs = data
    cost = 10
    solution = solve(
        rows, signs, Gaussian(sigma=0.5), loss, [cost], stopping=StoppingCriteria(1e-9)
    )[0]
    margins = signs * (gaussian(rows, 0.5) @ (signs * solution.alpha))
    a = solution.alpha / cost
    slack = loss.value(margins) + loss.conjugate(a) + a * margins
    assert np.abs(slack).max() < 1e-6


@pytest.mark.parametrize("u", [1.5, 2.5, 3])
def test_any_exponent_matches_a_general_minimiser(u):
    rng = np.random.default_rng(0)
    rows, signs = Rows(rng.normal(size=(25, 3))), rng.choice([-1.0, 1.0], 25)
    root, loss = np.linalg.cholesky(gaussian(rows, 1)), GeneralizedHinge(u)
    best = minimize(lambda w: 3 * loss.value(signs * (root @ w)).sum() + w @ w / 2, np.zeros(25))
    found = solve(rows, signs, Gaussian(sigma=1), loss, [3], "interior_point")[0]
    assert found.primal == pytest.approx(best.fun, rel=1e-5)


def test_interior_point_residue_is_not_counted_as_support(data):
    rows, signs = data
    for name in PAPER_LOSSES:
        fast, interior = (
            len(solve(rows, signs, Gaussian(sigma=0.1), LOSSES[name], [100], route)[0].support)
            for route in ("fast", "interior_point")
        )
        assert abs(fast - interior) <= 12 and interior < len(signs)


def test_a_wrong_point_gets_no_certificate(data):
    rows, signs = data
    best = solve(rows, signs, Gaussian(sigma=0.5), LOSSES["hinge"], [10])[0]
    gram = Matrices(rows, len(rows)).gram(Gaussian(sigma=0.5))
    problem = Problem(gram, signs, np.full(len(signs), 10.0), LOSSES["hinge"])
    for alpha in (0.99 * best.alpha, np.zeros(len(signs)), np.full(len(signs), np.nan)):
        assert certify(problem, alpha).gap > 1e-5


@pytest.mark.parametrize("name", PAPER_LOSSES[:2])
def test_rows_on_demand_give_the_same_fit(name):
    rng = np.random.default_rng(0)
    signs = np.tile([-1.0, 1.0], 1000)
    rows = Rows(rng.normal(size=(2000, 4)) + 1.2 * signs[:, None])
    stored, on_demand = (
        solve(rows, signs, Gaussian(sigma=3), LOSSES[name], [10], capacity=capacity)[0]
        for capacity in (None, 400)
    )
    assert on_demand.gap <= 1e-6
    assert on_demand.primal == pytest.approx(stored.primal, rel=2e-6)


@settings(max_examples=120)
@given(
    seed=st.integers(0, 10**6),
    count=st.integers(1, 60),
    name=st.sampled_from(list(LOSSES)),
    kernel=st.sampled_from(
        [
            *(Gaussian(sigma=s) for s in (0.01, 1, 100)),
            *(Polynomial(degree=d, offset=d - 1) for d in (1, 3)),
        ]
    ),
    cost=st.sampled_from([1e-3, 1, 1e3]),
)
def test_small_degenerate_problems_are_certified(seed, count, name, kernel, cost):
    rng = np.random.default_rng(seed)
    rows, signs = Rows(rng.integers(-2, 3, (count, 2)) / 2), rng.choice([-1.0, 1.0], count)
    assert solve(rows, signs, kernel, LOSSES[name], [cost])[0].gap <= 1e-6


def overlapping_classes(count, width=12):
    rng = np.random.default_rng(0)
    signs = rng.choice([-1.0, 1.0], count)
    return Rows((rng.normal(size=(count, width)) + 0.3 * signs[:, None]) / width**0.5), signs


@pytest.mark.parametrize("sigma", [0.5, 3])
@pytest.mark.parametrize(
    ("name", "route"),
    [(name, "fast") for name in LOSSES] + [(name, "interior_point") for name in PAPER_LOSSES[:2]],
)
@pytest.mark.slow
def test_fits_large_enough_for_float32_and_conjugate_gradients_are_optimal(name, route, sigma):
    (rows, signs), loss = overlapping_classes(1200), LOSSES[name]
    kernel, costs = gaussian(rows, sigma), [1, 100]
    found = solve(rows, signs, Gaussian(sigma=sigma), loss, costs, route)
    for cost, solution in zip(costs, found, strict=True):
        c = signs * solution.alpha
        primal = cost * loss.value(signs * (kernel @ c)).sum() + c @ kernel @ c / 2
        dual = -cost * loss.conjugate(solution.alpha / cost).sum() - c @ kernel @ c / 2
        assert -1e-9 <= 1 - dual / primal <= 1e-6


def solve_by_conjugate_gradients(kernel, shift, precondition, right):
    """The solution, its residual, and the number of products that it took."""
    products = []

    def times(x):
        products.append(x)
        return kernel @ x

    def is_enough(_, residual):
        return np.linalg.norm(residual) <= 1e-10 * np.linalg.norm(right)

    return *conjugate_gradients(times, shift, precondition, right, is_enough), len(products)


@given(seed=st.integers(0, 1000), size=st.integers(1, 40), rank=st.integers(0, 5))
def test_conjugate_gradients_take_a_step_for_each_distinct_eigenvalue(seed, size, rank):
    rng = np.random.default_rng(seed)
    factor, right = rng.normal(size=(size, rank)) / size**0.5, rng.normal(size=size)
    kernel, shift = factor @ factor.T, np.ones(size)
    x, residual, steps = solve_by_conjugate_gradients(kernel, shift, np.copy, right)
    assert x == pytest.approx(np.linalg.solve(kernel + np.eye(size), right), abs=1e-8)
    assert residual == pytest.approx(right - kernel @ x - x, abs=1e-12)
    assert steps <= rank + 1


def test_conjugate_gradients_solve_a_right_side_of_zero_without_a_product():
    x, _, steps = solve_by_conjugate_gradients(np.eye(3), np.ones(3), np.copy, np.zeros(3))
    assert steps == 0 and not x.any()


@pytest.mark.parametrize(("sigma", "least_shift"), [(1, 1e-2), (10, 1e-5)])
def test_the_preconditioner_saves_most_steps_and_changes_no_solution(sigma, least_shift):
    (rows, signs), some = overlapping_classes(700), np.arange(0, 700, 2)
    kernel, shift = gaussian(rows, sigma)[np.ix_(some, some)], least_shift * (1 + some % 7)
    gram = Matrices(rows, len(rows)).gram(Gaussian(sigma=sigma))
    precondition = nystrom_preconditioner(gram, some, shift)
    x, _, steps = solve_by_conjugate_gradients(kernel, shift, precondition, signs[some])
    expected = np.linalg.solve(kernel + np.diag(shift), signs[some])
    assert x == pytest.approx(expected, abs=1e-7 * np.abs(expected).max())
    assert steps < solve_by_conjugate_gradients(kernel, shift, np.copy, signs[some])[2] / 3


def test_the_qp_with_a_bias_matches_libsvm():
    rows, signs = overlapping_classes(80)
    kernel = gaussian(rows, 1)
    signed, ones = kernel * np.outer(signs, signs), np.ones(80)
    alpha, bias = solve_balanced_qp(signed, -ones, 5 * ones, signs, 0.0)
    expected = SVC(C=5, kernel="precomputed", tol=1e-8).fit(kernel, signs).decision_function(kernel)
    assert kernel @ (signs * alpha) + bias == pytest.approx(expected, abs=1e-4)


def interior_fit_where_cvxopt_raises(error, monkeypatch):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(pytest.importorskip("cvxopt.solvers"), "qp", fail)
    return solve(*overlapping_classes(20), Gaussian(sigma=1), Hinge(), [7], "interior_point")[0]


def test_a_breakdown_at_cvxopts_first_iteration_is_uncertified_and_named(monkeypatch, caplog):
    error = ValueError("Rank(A) < p or Rank([P; A; G]) < n")
    assert interior_fit_where_cvxopt_raises(error, monkeypatch).gap == 1
    assert "C = 7 is not certified" in caplog.text and "singular" in caplog.text


def test_any_other_error_in_a_solver_is_not_hidden(monkeypatch):
    with pytest.raises(ValueError, match="a bug"):
        interior_fit_where_cvxopt_raises(ValueError("a bug"), monkeypatch)


def test_without_cvxopt_only_its_route_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "cvxopt", None)
    rows, signs = overlapping_classes(20)
    problem = Matrices(rows, 20).gram(Gaussian(sigma=1)), signs, np.ones(20)
    for loss in (*LOSSES.values(), GeneralizedHinge(1.5)):
        assert next(solve_path(*problem, loss, [1], "fast", StoppingCriteria())).gap <= 1e-6
    with pytest.raises(ConfigError, match=r"(?s)needs CVXOPT.*Windows on ARM.*solver: fast"):
        next(solve_path(*problem, Hinge(), [1], "interior_point", StoppingCriteria()))
