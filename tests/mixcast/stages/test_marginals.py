import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import ndtri

from mixcast.stages.marginals import SCORES, Marginals

knots = arrays(float, (2, 3, len(SCORES)), elements=st.floats(-100, 100)).map(np.sort)


def test_a_gaussian_is_met_exactly():
    marginals, levels = Marginals(1e6 + 2 * SCORES[None, None]), np.array([1e-5, 0.03, 0.5, 0.77])
    np.testing.assert_allclose(
        marginals.quantiles(levels)[0, 0] - 1e6, 2 * ndtri(levels), atol=1e-8
    )
    np.testing.assert_allclose([marginals.mean - 1e6 + 1, marginals.std - 1], 1, rtol=1e-5)


@given(knots)
def test_quantiles_never_fall_and_stay_within_the_ends(knots):
    quantiles = Marginals(knots).from_normal(np.linspace(-9, 9, 200))
    assert (np.diff(quantiles) >= 0).all()
    assert (knots[..., :1] <= quantiles).all()
    assert (quantiles <= knots[..., -1:]).all()


@given(knots)
def test_mean_and_spread_are_those_of_the_quantiles(knots):
    marginals = Marginals(knots)
    draws = marginals.quantiles((np.arange(20_000) + 0.5) / 20_000)
    np.testing.assert_allclose(marginals.mean, draws.mean(axis=-1), atol=0.02)
    np.testing.assert_allclose(marginals.std, draws.std(axis=-1), atol=0.2)


@given(knots)
def test_scores_for_each_value_agree_with_shared_ones(knots):
    marginals, scores = Marginals(knots), np.linspace(-7, 7, 30)
    each = marginals.from_normal(np.broadcast_to(scores, (2, 3, 30)))
    np.testing.assert_array_equal(each, marginals.from_normal(scores))
