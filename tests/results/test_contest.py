"""The test between losses and learners, and the account of a tie."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from qcsvm.baselines.knn import Knn
from qcsvm.core.folds import Folds
from qcsvm.results.contest import Contest, holm
from qcsvm.results.criteria import ERROR, MISRANKED
from qcsvm.results.grid import CrossValidationResult, FoldResult, Setting, choose
from qcsvm.svm.learner import Svm
from qcsvm.vision.pipeline import Pipeline

LOSSES = ("hinge", "squared_hinge", "cubic_hinge")


def dealt(signs, count, repeats, rng):
    rows, numbers = np.arange(len(signs)), []
    for _ in range(repeats):
        numbers.append(np.argsort(np.lexsort((rng.random(len(signs)), signs))) % count)
    return Folds(numbers[0], signs[:, None], rows, rows, further_numbers=tuple(numbers[1:]))


def contest_of(scorers, folds, criterion=ERROR, sizes=None):
    """`scorers` pairs each learner with a function from training and held-out rows to scores."""
    splits = [(folds.train(x), folds.test(x)) for x in range(len(folds.outer))]
    results = []
    for (learner, scorer), size in zip(scorers, sizes or [1] * len(scorers), strict=True):
        fits = [FoldResult(scorer(*rows)[:, None], 1, size, 0.0, True, None) for rows in splits]
        setting = Setting(0, Pipeline(()), learner)
        results.append(CrossValidationResult.of(setting, fits, folds, criterion))
    return Contest.of(results, choose(results), {}, folds, criterion, "best")


def nearest_mean(values, signs):
    def scores(train, test):
        first, second = (values[train][signs[train] == sign].mean(axis=0) for sign in (-1, 1))
        return (values[test] - (first + second) / 2) @ (second - first)

    return scores


def simulated(seed, strengths, repeats, criterion=ERROR, defective_share=0.5):
    """Learners that are really trained, each on features of its own."""
    rng = np.random.default_rng(seed)
    signs = np.where(np.arange(200) < 200 * defective_share, 1.0, -1.0)
    views = [rng.normal(size=(200, 5)) + each * signs[:, None] for each in strengths]
    scorers = [(Svm(loss=LOSSES[n], C=1), nearest_mean(x, signs)) for n, x in enumerate(views)]
    return contest_of(scorers, dealt(signs, 10, repeats, rng), criterion)


def finds_a_difference(contest):
    return any(each.difference and each.difference.is_significant for each in contest.contenders)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learners", "repeats", "criterion", "share"),
    [(2, 1, ERROR, 0.5), (3, 3, ERROR, 0.5), (2, 1, MISRANKED, 0.85)],
)
def test_equally_good_learners_are_seldom_called_different(learners, repeats, criterion, share):
    trials = [simulated(seed, [0.4] * learners, repeats, criterion, share) for seed in range(300)]
    assert np.mean(list(map(finds_a_difference, trials))) <= 0.07


def test_a_real_difference_is_found_and_put_in_words():
    trials = [simulated(seed, [0.7, 0.2], 1) for seed in range(20)]
    assert all(map(finds_a_difference, trials))
    assert simulated(0, [0.7, 0.2, 0.7], 1).sentence.endswith(
        "is better than svm (squared_hinge), but cannot be told apart from svm (cubic_hinge)."
    )


def test_the_figures_are_nadeau_and_bengios():
    rng = np.random.default_rng(0)
    signs = np.resize([1.0, -1.0], 100)
    folds, scores = dealt(signs, 5, 2, rng), signs + rng.normal(size=(2, 100)) * [[0.7], [2]]
    scorers = [(Svm(loss=LOSSES[n], C=1), lambda _, test, n=n: scores[n, test]) for n in (0, 1)]
    found = contest_of(scorers, folds).contenders[1].difference
    wrong = 100.0 * (scores * signs < 0)
    by_fold = [(wrong[1] - wrong[0])[x == fold].mean() for x in folds.repeats for fold in range(5)]
    spread = np.sqrt((1 / 10 + 20 / 80) * np.var(by_fold, ddof=1))
    assert found.p_value == pytest.approx(2 * stats.t.sf(np.mean(by_fold) / spread, 9))
    interval = stats.t.interval(0.95, 9, np.mean(by_fold), spread)
    assert (found.low, found.high) == pytest.approx(interval)


def test_one_more_error_in_each_of_three_folds_proves_nothing():
    signs = np.resize([1.0, -1.0], 60)
    folds = dealt(signs, 3, 1, np.random.default_rng(0))
    scorers = [
        (Svm(C=1), lambda _, test: signs[test]),
        (Knn(k=1), lambda _, test: np.where(test == test[0], -1, 1) * signs[test]),
    ]
    assert not finds_a_difference(contest_of(scorers, folds))


@given(st.lists(st.floats(0, 0.2), min_size=1, max_size=6))
def test_holms_method_rejects_as_its_steps_do(p_values):
    rejected = []
    for step, p_value in enumerate(sorted(p_values)):
        if p_value * (len(p_values) - step) >= 0.05:
            break
        rejected.append(p_value)
    adjusted, levels = holm(np.array(p_values))
    assert (adjusted < 0.05).tolist() == [each in rejected for each in p_values]
    assert (np.array(p_values) < levels).tolist() == (adjusted < 0.05).tolist()


@pytest.mark.parametrize(
    ("learners", "sizes", "broken_by"),
    [
        ([Svm(C=10), Svm(C=1)], [1, 2], "regularisation"),
        ([Svm(C=1), Knn(k=1)], [2, 1], "size"),
        ([Svm(C=1), Svm(loss="squared_hinge", C=1)], [1, 1], "order"),
    ],
)
def test_a_tie_says_what_broke_it(learners, sizes, broken_by):
    signs = np.resize([1.0, -1.0], 12)
    folds = dealt(signs, 3, 1, np.random.default_rng(0))
    contest = contest_of([(x, lambda _, test: signs[test]) for x in learners], folds, sizes=sizes)
    assert (contest.tie.grid_rows, contest.tie.broken_by) == ([0, 1], broken_by)
    assert not finds_a_difference(contest)
