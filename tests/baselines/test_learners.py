"""Each learner against an independent solution."""

import sys

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog, minimize
from scipy.spatial.distance import cdist
from sklearn import linear_model, neighbors, svm
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import PolynomialFeatures
from support.common import command, fits, rows_of, summary_of, train, write_table

from qcsvm.core.labels import signs_of
from qcsvm.core.rows import Rows
from qcsvm.experiment.config.registry import LEARNERS

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(80, 6)) + 0.5, RNG.normal(size=(15, 6)) + 0.5
VALUES = X[:, 0] - 2 * X[:, 1] + 0.5 * X[:, 2] ** 2 + 0.7 * RNG.normal(size=80)
SIGNS = np.sign(VALUES)


def one(name, targets, values=X, new=NEW, **parameters):
    (fit,) = fits([LEARNERS[name].model_validate(parameters)], values, targets, new)
    assert fit.converged
    assert fit.predictor().outputs(Rows(new)) == pytest.approx(fit.outputs, abs=1e-8)
    return fit


def scores(name, targets, **parameters):
    return one(name, targets, **parameters).outputs[:, 0]


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix])
def test_the_lasso_path_matches_least_angle_regression(form):
    penalties = [50, 10, 0.5]
    path = [LEARNERS["lasso"].model_validate({"lambda": penalty}) for penalty in penalties]
    for penalty, fit in zip(penalties, fits(path, form(X), VALUES, form(NEW)), strict=True):
        expected = linear_model.LassoLars(penalty / len(X)).fit(X, VALUES)
        assert fit.gap <= 1e-6 and fit.nonzeros == np.count_nonzero(expected.coef_)
        assert fit.outputs[:, 0] == pytest.approx(expected.predict(NEW), abs=1e-4)


@pytest.mark.parametrize("count", [80, 4])
def test_ridge_matches_scikit_learn_when_long_and_when_wide(count):
    expected = linear_model.Ridge(3).fit(X[:count], VALUES[:count]).predict(NEW)
    assert scores("ridge", VALUES[:count], values=X[:count], **{"lambda": 3}) == pytest.approx(
        expected
    )


def test_the_elastic_net_is_a_lasso_on_more_rows():
    mean = X.mean(axis=0)
    taller = np.vstack([X - mean, 2 * np.eye(6)]), np.append(VALUES - VALUES.mean(), np.zeros(6))
    weights = linear_model.LassoLars(10 / 86, fit_intercept=False).fit(*taller).coef_
    found = scores("elastic_net", VALUES, lambda2=4, **{"lambda": 20})
    assert found == pytest.approx((NEW - mean) @ weights + VALUES.mean(), abs=1e-4)


@pytest.mark.parametrize("loss", ["logistic", "squared_hinge", "hinge"])
def test_l1_classifiers_reach_the_optimum_of_a_general_solver(loss):
    signed = SIGNS[:, None] * np.column_stack([X, np.ones(80)])
    split = np.hstack([signed, -signed])
    value = {
        "logistic": lambda margins: np.logaddexp(0, -margins).sum(),
        "squared_hinge": lambda margins: (np.maximum(1 - margins, 0) ** 2).sum(),
        "hinge": lambda margins: np.maximum(1 - margins, 0).sum(),
    }[loss]
    if loss == "hinge":
        best = linprog([3] * 14 + [1] * 80, -np.hstack([split, np.eye(80)]), -np.ones(80))
    else:
        best = minimize(
            lambda w: value(split @ w) + 3 * w.sum(),
            np.zeros(14),
            bounds=[(0, None)] * 14,
            tol=1e-13,
        )
    linear = one("l1_classifier", SIGNS, loss=loss, **{"lambda": 3}).predictor()
    weights = np.append(linear.weights, linear.bias)
    assert value(signed @ weights) + 3 * np.abs(weights).sum() == pytest.approx(best.fun, rel=2e-6)


def test_rlsc_is_kernel_ridge_regression():
    expected = KernelRidge(0.3, kernel="rbf", gamma=1 / 8).fit(X, SIGNS).predict(NEW)
    assert scores("rlsc", SIGNS, sigma=2, **{"lambda": 0.3}) == pytest.approx(expected)


def test_the_kernel_lasso_is_the_lasso_on_kernel_columns():
    expected = linear_model.LassoLars(0.5 / 80).fit(rbf_kernel(X, gamma=1 / 8), SIGNS)
    fit = one("kernel_lasso", SIGNS, sigma=2, **{"lambda": 0.5})
    assert fit.nonzeros == np.count_nonzero(expected.coef_) < 40
    assert fit.outputs[:, 0] == pytest.approx(expected.predict(rbf_kernel(NEW, X, 1 / 8)), abs=1e-4)


@pytest.mark.parametrize("weight", [1, "balanced"])
def test_the_standard_svm_matches_libsvm_on_its_own_kernel(weight):
    expected = svm.SVC(C=5, gamma=1 / 8, tol=1e-8, class_weight=None if weight == 1 else weight)
    found = scores("standard_svm", SIGNS, C=5, sigma=2, class_weight=weight)
    assert found == pytest.approx(expected.fit(X, SIGNS).decision_function(NEW), abs=1e-4)


@pytest.mark.parametrize("cost", [1, 100])
def test_the_standard_svm_is_certified_where_many_rows_lie_on_the_margin(cost, monkeypatch):
    monkeypatch.setitem(sys.modules, "cvxopt", None)
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.choice([-1.0, 1.0], 300), rng.uniform(-1, 1, (300, 5))])
    signs = values[:, 0] * np.where(rng.random(300) < 0.15, -1, 1)
    setting = LEARNERS["standard_svm"](kernel="linear", C=cost)
    (fit,) = fits([setting], values, signs, values)
    # The first column decides alone, which puts every row that it gets right on the margin.
    assert fit.converged and fit.outputs[:, 0] == pytest.approx(values[:, 0], abs=1e-4)


@pytest.mark.parametrize("weight", [4, "balanced"])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "logistic"])
def test_the_linear_svm_matches_liblinear_with_class_weights(loss, weight):
    options = {"C": 0.5, "fit_intercept": False, "tol": 1e-10, "max_iter": 10**6}
    options["class_weight"] = {1: weight, -1: 1} if weight == 4 else weight
    is_logistic = loss == "logistic"
    peer = (
        linear_model.LogisticRegression(**options)
        if is_logistic
        else svm.LinearSVC(loss=loss, **options)
    )
    found = scores(
        "svm", SIGNS, C=0.5, kernel="linear", loss=loss, class_weight=weight, tolerance=1e-11
    )
    assert found == pytest.approx(peer.fit(X, SIGNS).decision_function(NEW), abs=1e-3)


@pytest.mark.parametrize("cap", ["max_support_vectors", "nystrom"])
def test_a_capped_svm_is_optimal_over_the_vectors_that_it_keeps(cap):
    fit = one("svm", SIGNS, C=5, sigma=2, loss="squared_hinge", **{cap: 10})
    vectors = fit.predictor().vectors.rows.evaluated()
    assert fit.nonzeros == len(vectors) == 10
    whiten = np.linalg.inv(np.linalg.cholesky(rbf_kernel(vectors, gamma=1 / 8))).T
    train_part, new_part = (rbf_kernel(values, vectors, 1 / 8) @ whiten for values in (X, NEW))
    expected = svm.LinearSVC(C=5, fit_intercept=False, tol=1e-10).fit(train_part, SIGNS)
    assert fit.outputs[:, 0] == pytest.approx(expected.decision_function(new_part), abs=5e-3)


@pytest.mark.parametrize("weighted", [False, True])
def test_knn_matches_scikit_learn(weighted):
    peer = neighbors.KNeighborsRegressor(4, weights=(lambda d: d**-2.0) if weighted else "uniform")
    found = scores("knn", VALUES, k=4, weighted=weighted)
    assert found == pytest.approx(peer.fit(X, VALUES).predict(NEW))


def sparse_code(row, epsilon):
    """By a linear program, or by a general solver where a residual is allowed."""
    atoms = (X / np.linalg.norm(X, axis=1, keepdims=True)).T
    split, row = np.hstack([atoms, -atoms]), row / np.linalg.norm(row)
    parts = linprog(np.ones(160), A_eq=split, b_eq=row).x
    if epsilon:
        near = {"type": "ineq", "fun": lambda a: epsilon**2 - ((row - split @ a) ** 2).sum()}
        near["jac"] = lambda a: 2 * (row - split @ a) @ split
        options = {"jac": np.ones_like, "bounds": [(0, None)] * 160, "tol": 1e-13}
        parts = minimize(np.sum, parts, constraints=near, options={"maxiter": 500}, **options).x
    return atoms, row, parts[:80] - parts[80:]


@pytest.mark.parametrize("epsilon", [0, 0.2])
def test_src_follows_wrights_rule_on_the_optimal_code(epsilon):
    found = scores("src", SIGNS, new=NEW[:4], epsilon=epsilon)
    for row, score in zip(NEW[:4], found, strict=True):
        atoms, unit, code = sparse_code(row, epsilon)
        left = [np.linalg.norm(unit - atoms @ (code * (sign == SIGNS))) for sign in (-1, 1)]
        assert score == pytest.approx(left[0] - left[1], abs=1e-4)


@pytest.mark.parametrize(("order", "ridge"), [("constant", 0), ("linear", 0.5), ("quadratic", 0.5)])
def test_sparrow_is_scikit_learns_ridge_on_the_rows_of_the_optimal_code(order, ridge):
    found = scores("sparrow", VALUES, new=NEW[:4], order=order, epsilon=0, **{"lambda": ridge})
    for row, score in zip(NEW[:4], found, strict=True):
        code = sparse_code(row, 0)[2]
        used = np.abs(code) > 1e-9
        closeness = cdist([row], X[used], "seuclidean", V=X.var(axis=0))[0] ** -2
        weights = closeness / closeness.max() * abs(code[used]) / np.linalg.norm(X[used], axis=1)
        degree = ["constant", "linear", "quadratic"].index(order)
        terms = PolynomialFeatures(degree).fit_transform(X[used] - row)
        peer = linear_model.Ridge(ridge or 1).fit(terms, VALUES[used], sample_weight=weights)
        assert score == pytest.approx(peer.intercept_, abs=1e-6)


def test_linear_sparrow_recovers_a_plane_that_constant_sparrow_misses():
    # With a column of ones, a code has as many rows as a plane has coefficients.
    values, new = (np.column_stack([each[:, :3], np.ones(len(each))]) for each in (X, NEW))
    plane = np.array([1.0, -2.0, 0.5, 3.0])
    linear, constant = (
        scores("sparrow", values @ plane, values=values, new=new, order=order, epsilon=0)
        for order in ("linear", "constant")
    )
    assert linear == pytest.approx(new @ plane, abs=1e-6)
    assert np.abs(constant - new @ plane).max() > 0.1


ON_VECTORS = [name for name, learner in LEARNERS.items() if not learner.takes_tokens]


@pytest.mark.parametrize("name", ON_VECTORS)
@pytest.mark.slow
def test_every_learner_runs_from_a_config_and_predicts_from_its_file(name, tmp_path):
    rng = np.random.default_rng(1)
    classes = np.arange(120) % 3
    values = 0.6 * rng.normal(size=(120, 5)) + 3 * np.eye(5)[classes]
    is_regression = name == "sparrow"
    labels = values[:, 0] if is_regression else np.array(["ok", "crack", "void"])[classes]
    table = write_table(tmp_path / "train.csv", values[:90], labels[:90])
    test = write_table(tmp_path / "test.csv", values[90:], labels[90:])
    task = "regression" if is_regression else "classification"
    run = train(tmp_path, {"path": table, "test": test, "task": task}, [name])
    holdout = summary_of(run)["holdout"]
    assert holdout["mse"] < 0.5 if is_regression else holdout["accuracy"] > 0.9
    assert all(row["converged"] == "true" for row in rows_of(run / "grid.csv"))
    predicted, held = (
        rows_of(command("predict", run / "model.qcsvm", test)),
        rows_of(run / "holdout.csv"),
    )
    assert [(x["score"], x["verdict"]) for x in predicted] == [
        (x["score"], x["verdict"]) for x in held
    ]


@pytest.mark.parametrize("name", sorted(set(ON_VECTORS) - {"sparrow"}))
@pytest.mark.slow
def test_every_classifier_learns_from_photos(name, spots, tmp_path):
    run = train(tmp_path, spots, [name], validation={"holdout": 0.2})
    assert summary_of(run)["holdout"]["accuracy"] == 1


@pytest.mark.parametrize("class_count", [2, 3])
def test_a_cubic_hinge_that_starts_from_the_squared_one_reaches_its_own_optimum(class_count):
    classes = np.digitize(VALUES, np.quantile(VALUES, np.arange(1, class_count) / class_count))
    targets = signs_of(classes, class_count)
    settings = [
        LEARNERS["svm"](loss=loss, C=cost, sigma=2, class_weight=weight, tolerance=1e-10)
        for loss, costs in (("squared_hinge", [1, 100]), ("cubic_hinge", [1, 10, 100]))
        for weight in (1, 3)
        for cost in costs
    ]
    for setting, fit in zip(settings, fits(settings, X, targets, NEW), strict=True):
        (alone,) = fits([setting], X, targets, NEW)
        assert fit.converged
        assert fit.outputs == pytest.approx(alone.outputs, abs=1e-4)
