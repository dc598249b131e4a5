import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

from qcsvm.svm.losses import LOSSES, GeneralizedHinge

ALL = [*LOSSES.values(), GeneralizedHinge(1.5), GeneralizedHinge(4.2)]


@pytest.mark.parametrize("loss", ALL, ids=repr)
@given(margin=st.floats(-20, 20), share=st.floats(0, 1))
def test_young_fenchel_inequality(loss, margin, share):
    a = np.array([share * min(loss.upper, 30)])
    assert loss.value(np.array([margin])) + loss.conjugate(a) >= -a * margin - 1e-9


@pytest.mark.parametrize("loss", ALL, ids=repr)
@pytest.mark.parametrize("a", [0.05, 0.5, 0.95])
def test_conjugate_is_the_supremum_that_defines_it(loss, a):
    best = minimize_scalar(
        lambda m: a * m + loss.value(np.array([m]))[0], bounds=(-9, 9), options={"xatol": 1e-10}
    )
    assert loss.conjugate(np.array([a]))[0] == pytest.approx(-best.fun, abs=1e-7)


@pytest.mark.parametrize("loss", ALL, ids=repr)
def test_derivatives_match_differences(loss):
    a, step = np.array([0.2, 0.7]), 1e-4
    lower, middle, upper = (loss.conjugate(a + shift) for shift in (-step, 0, step))
    first, second = loss.conjugate_derivatives(a)
    assert first == pytest.approx((upper - lower) / (2 * step), abs=1e-6)
    assert second == pytest.approx((upper - 2 * middle + lower) / step**2, abs=1e-4)
    if loss.suits_newton:
        margins = np.array([-1.5, 0.3, 2.0])
        lower, middle, upper = (loss.value(margins + shift) for shift in (-step, 0, step))
        negative_slopes, curvatures = loss.derivatives(margins)
        assert negative_slopes == pytest.approx((lower - upper) / (2 * step), abs=1e-6)
        assert curvatures == pytest.approx((upper - 2 * middle + lower) / step**2, abs=1e-4)
