import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mixgp as mg
from mixgp.testing import check_kernel, check_process

rng = np.random.default_rng(0)
X = np.sort(rng.uniform(0, 10, 9))
SMOOTH = [mg.EQ(1.5), mg.EQ(0.7)]
FILTERS = {
    "instantaneous": (None, [mg.Matern32(2.0), 0.5 * mg.Periodic(3.0) + mg.Linear()]),
    "lags": (mg.Lags([0, 0.5, 2]), [mg.Matern12(2.0), mg.RationalQuadratic()]),
    "smoothing": (mg.Smoothing(rng.normal(size=(3, 2)), [0.3, 1.0, 2.0]), SMOOTH),
    "relaxation": (mg.Relaxation(rng.uniform(0.2, 3, (3, 2))), SMOOTH),
}
BASES = {
    "constant": mg.Harmonics(count=0),
    "harmonics": mg.Harmonics(4.0, 2),
    "modes": mg.Modes(mg.EQ(4.0), np.arange(12)),
}


@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize("kind", FILTERS)
def test_every_filter_with_every_basis_conforms(kind, basis):
    (filter, latents), basis = FILTERS[kind], BASES[basis]
    weights = np.random.default_rng(1).normal(size=(3, 2, filter.size if filter else 1, basis.size))
    kernel = mg.DynamicMixing(weights, latents, filter, basis)
    check_kernel(kernel, X)
    check_kernel(kernel, mg.Pairs(X, np.arange(9) % 3))
    check_process(mg.GP(kernel + mg.Independent([mg.Matern12()] * 3), 0.1), X[:6], X[6:])


@pytest.mark.parametrize("length", [1.0, [1.0, 2.0]])
def test_smoothing_takes_inputs_of_two_dimensions(length):
    kernel = mg.DynamicMixing([[1], [2]], [mg.EQ(length)], mg.Smoothing([0, 1], [0.5, 1]))
    check_kernel(kernel, np.c_[X, np.sin(X)])


def test_a_matrix_starts_as_the_ilmm():
    matrix = rng.normal(size=(3, 2))
    kernel = mg.DynamicMixing(matrix, SMOOTH, mg.Lags([0, 1]), mg.Harmonics(4.0))
    assert np.allclose(kernel(mg.Grid(X, 3)), mg.Mixing(matrix, SMOOTH)(mg.Grid(X, 3)))


def test_lags_and_a_basis_are_the_stated_linear_map_of_the_latent():
    weights, x = rng.normal(size=(2, 1, 3, 3)), np.arange(6)
    kernel = mg.DynamicMixing(weights, [mg.Matern12(2.0)], mg.Lags([0, 1, 3]), mg.Harmonics(5.0))
    linear = np.zeros((6, 2, 9))
    for t in x:
        functions = [1, np.cos(2 * np.pi * t / 5), np.sin(2 * np.pi * t / 5)]
        linear[t][:, t + 3 - np.array([0, 1, 3])] = weights[:, 0] @ functions
    linear = linear.reshape(12, 9)
    assert np.allclose(kernel(mg.Grid(x, 2)), linear @ mg.Matern12(2.0)(np.arange(9)) @ linear.T)


def by_quadrature(responses, reaches, length, lag):
    """The double integral of g_0(s) g_1(s') k(lag - s + s')."""
    nodes, weights = np.polynomial.legendre.leggauss(300)
    s = [low + (high - low) * (nodes + 1) / 2 for low, high in reaches]
    left, right = (responses(j, s[j]) * weights * np.ptp(reaches[j]) / 2 for j in range(2))
    return left @ mg.EQ(length)(lag - s[0], -s[1]) @ right


def between_outputs(filter, length, lag):
    kernel = mg.DynamicMixing([[1], [1]], [mg.EQ(length)], filter)
    return kernel(mg.Pairs([lag], [0]), mg.Pairs([0], [1])).item()


sizes, shifts = st.floats(0.4, 3), st.floats(-6, 6)


@given(st.tuples(shifts, shifts), st.tuples(sizes, sizes), sizes, shifts)
def test_smoothing_matches_quadrature(delays, widths, length, lag):
    def window(j, s):
        return np.exp(-0.5 * ((s - delays[j]) / widths[j]) ** 2) / (widths[j] * (2 * np.pi) ** 0.5)

    reaches = [(d - 8 * w, d + 8 * w) for d, w in zip(delays, widths, strict=True)]
    found = between_outputs(mg.Smoothing(delays, widths), length, lag)
    assert found == pytest.approx(by_quadrature(window, reaches, length, lag), abs=1e-9)


@given(st.tuples(sizes, sizes), sizes, shifts)
def test_the_latent_force_matches_quadrature(rates, length, lag):
    reaches = [(0, 25 / rate) for rate in rates]
    expected = by_quadrature(lambda j, s: rates[j] * np.exp(-rates[j] * s), reaches, length, lag)
    assert between_outputs(mg.Relaxation(rates), length, lag) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("lag", [-1e6, -1.0, 0.0, 1.0, 1e6])
def test_a_very_fast_response_is_the_latent_itself_and_does_not_overflow(lag):
    found = between_outputs(mg.Relaxation([1e7, 1e7]), 1.0, lag)
    assert found == pytest.approx(np.exp(-0.5 * lag**2), abs=1e-6)


def test_modes_with_normal_weights_have_their_kernel():
    functions = BASES["modes"](X[:, None])
    assert np.allclose(functions @ functions.T, mg.EQ(4.0)(X), atol=2e-3)


def test_modes_refuse_an_input_where_they_would_fade_to_zero():
    with pytest.raises(ValueError, match="knots are too far"):
        BASES["modes"](np.array([[30.0]]))


def test_fixed_weights_stay_fixed_when_padded():
    assert mg.DynamicMixing(mg.fixed([[1.0]]), SMOOTH[:1], mg.Lags([0, 1])).weights.fixed


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: mg.DynamicMixing(np.ones((3, 1)), SMOOTH), "must have shape"),
        (lambda: mg.DynamicMixing(np.ones((3, 2, 2)), SMOOTH, mg.Lags([0])), "must have shape"),
        (lambda: mg.DynamicMixing(np.ones((3, 2)), SMOOTH, mg.Relaxation([1, 1])), "filter's"),
        (lambda: mg.Lags([]), "list of finite numbers"),
        (lambda: mg.Harmonics(0.0), "positive period"),
        (
            lambda: mg.GP(mg.DynamicMixing([[1]], [mg.Matern12()], mg.Relaxation([1]))).variance(X),
            "plain EQ",
        ),
    ],
)
def test_a_model_that_makes_no_sense_says_why(build, message):
    with pytest.raises(ValueError, match=message):
        build()
