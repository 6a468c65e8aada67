"""Scales, singular cases and misuse: each gives the right answer or says what is wrong."""

import numpy as np
import pytest

from mixgp import (
    EQ,
    GP,
    LMC,
    SLFM,
    BayesianMixing,
    Coregion,
    Dense,
    Grid,
    Independent,
    Inducing,
    Kernel,
    Kronecker,
    Linear,
    Matern32,
    MatrixValued,
    Mixing,
    Orthogonal,
    RationalQuadratic,
    Separable,
    StateSpace,
    White,
    log_density,
    principal_components,
)
from mixgp.testing import check_gradient, check_process

RNG = np.random.default_rng(0)
X, H = np.linspace(0, 10, 30), RNG.standard_normal((3, 2))
WAVE = np.sin(X)
Y = np.c_[WAVE, 2 * WAVE, np.cos(X)] + 0.1 * RNG.standard_normal((30, 3))
ROUGH = Matern32() + 0.1 * White()


@pytest.mark.parametrize("private", [None, Matern32()])
@pytest.mark.parametrize("y", [Y, np.where(Y > 1.5, np.nan, Y)], ids=["complete", "gaps"])
def test_equal_noises_on_an_orthogonal_basis_each_have_their_own_gradient(private, y):
    kernel = Orthogonal(H, [EQ(), EQ(2.0)], private)
    fast, dense = GP(kernel, [0.1] * 3), GP(kernel, [0.1] * 3, solver=Dense)
    np.testing.assert_allclose(fast.gradient(X, y)[1]["noise"], dense.gradient(X, y)[1]["noise"])


@pytest.mark.parametrize(
    "kernel", [Independent([1e18 * EQ(), EQ()]), Separable(Coregion(np.diag([1e9, 1.0])), EQ())]
)
def test_a_huge_output_does_not_raise_the_noise_floor_of_a_small_one(kernel):
    prior = GP(kernel, 1e-3)
    assert prior.sample(X, 500, seed=0)[:, 1].std() == pytest.approx(1, abs=0.1)
    alone = GP(EQ(), 1e-3).condition(X, WAVE).mean(X)
    np.testing.assert_allclose(prior.condition(X, np.c_[1e9 * WAVE, WAVE]).mean(X)[:, 1], alone)


def test_one_noise_below_the_floor_of_only_some_outputs_has_the_right_gradient():
    prior, y = GP(Independent([1e5 * EQ(), 1.0 * EQ()]), 0.01), Y[:, :2] * [300, 1]
    check_gradient(lambda f: f.log_density(X, y), prior, prior.gradient(X, y)[1], step=1e-4)


@pytest.mark.parametrize("unit", [1e-9, 1e-3, 1e3, 1e9])
@pytest.mark.parametrize(
    ("prior", "y"),
    [
        (GP(1.0 * EQ(), 0.1, mean=0.0), 50 + Y[:, 0]),
        (GP(Mixing(H, [1.0 * EQ(), 1.0 * EQ(2.0)]), [0.1] * 3), Y),
        (GP(Orthogonal(H, [1.0 * EQ(), 1.0 * EQ(2.0)]), 0.1), Y),
    ],
    ids=["level", "ILMM", "OILMM"],
)
def test_a_fit_does_not_depend_on_the_units_of_the_values(prior, y, unit):
    found = prior.fit(X, unit * y).log_density(X, unit * y) + y.size * np.log(unit)
    assert found == pytest.approx(prior.fit(X, y).log_density(X, y), abs=0.1)


def test_a_posterior_keeps_its_own_copy_of_the_values():
    posterior = GP(EQ(), 0.1).condition(X, y := WAVE.copy())
    y[:] = 0
    assert posterior.mean(X).any()


def test_kernels_that_a_new_kernel_keeps_in_a_list_are_fitted():
    class Both(Kernel):
        def __init__(self):
            self.parts = [EQ(), Matern32()]

        def formula(self, a, b):
            return sum(self.parts).formula(a, b)

    check_process(GP(Both(), 0.1), X, X[:2])


def test_a_trend_in_calendar_years_keeps_the_noise_it_was_given():
    kernel, years = Linear() + EQ(), 2000 + X
    expected = kernel(years) @ np.linalg.solve(kernel(years) + 0.01 * np.eye(30), WAVE)
    found = GP(kernel, 0.01).condition(years, WAVE).mean(years)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_an_output_without_variance_can_be_drawn_and_have_inducing_points():
    prior = GP(Mixing(H * [[1], [0], [1]], [EQ(), EQ()]), [0.1] * 3)
    assert np.abs(prior.sample(X, seed=0)[:, 1]).max() < 1e-20
    sparse = GP(prior.kernel, prior.noise, solver=Inducing(X))
    assert sparse.log_density(X, Y) == pytest.approx(prior.log_density(X, Y))


@pytest.mark.parametrize("solver", [Dense, StateSpace])
@pytest.mark.parametrize("repeated", range(0, 30, 5))
def test_white_alone_cannot_explain_two_values_at_one_input(solver, repeated):
    with pytest.raises(ValueError, match="give the process some noise"):
        GP(ROUGH, solver=solver).log_density(np.r_[X, X[repeated]], np.r_[WAVE, 3.0])


def test_masked_values_are_missing():
    prior, masked = GP(EQ(), 0.1), np.ma.masked_greater(np.r_[1e30, WAVE[1:]], 5)
    assert prior.log_density(X, masked) == prior.log_density(X[1:], WAVE[1:])
    with pytest.raises(ValueError, match="fill the gaps"):
        log_density(ROUGH, masked)


def test_kronecker_factors_serve_the_lmc_and_the_slfm():
    matrix, private = Kronecker(H[:2, :1], H[1:]), [GP(Matern32())] * 4
    check_process(GP(LMC(matrix, [EQ()], [2]), 0.1), X[::5], X[:2])
    check_process(SLFM(matrix, [GP(EQ(), mean=1.0), GP(ROUGH)], private, 0.1), X[::5], X[:2])


def test_an_ilmm_too_long_to_condition_on_can_still_be_drawn():
    prior, x = GP(Mixing(H, [Matern32(), Matern32(2.0)]), 0.1), np.arange(20_000.0)
    y = prior.sample(x, seed=0)[..., 0]
    np.testing.assert_allclose(np.cov(y.T), H @ H.T, atol=0.1)
    with pytest.raises(ValueError, match="the limit is 20,000"):
        prior.log_density(x, y)


def test_known_variances_count_towards_the_floor():
    assert GP(EQ()).log_density(X, WAVE, 1e-4) == pytest.approx(GP(EQ(), 1e-4).log_density(X, WAVE))


def test_the_lmc_takes_a_prior_on_its_mixing():
    model = BayesianMixing(GP(LMC(H, [EQ()], [2]), 0.1))
    assert np.abs(model.variational(X, Y, draws=4, seed=0).mean(X) - Y).mean() < 0.2


def test_no_targets_give_no_draws():
    assert GP(Mixing(H, [EQ(), EQ()]), 0.1).condition(X, Y).sample([], 2).shape == (0, 3, 2)


SEEN = GP(Matern32(), 0.1, solver=StateSpace).condition(X, WAVE)
TWO = Independent([EQ(), EQ()])
MISUSE = {
    "1 and 2 dimensions": lambda: SEEN.mean(np.ones((2, 2))),
    "2 and 1 dimensions": lambda: Linear()(np.ones((2, 2)), X),
    "pairs and bare inputs": lambda: SEEN.mean(Grid(X, 2)),
    "turn dates into": lambda: SEEN.mean(np.arange(3).astype("datetime64[h]")),
    "a row for each": lambda: GP(TWO, mean=lambda x: np.array([x[:, 0], -x[:, 0]])).mean(X),
    "one column or": lambda: GP(EQ(), mean=np.sin).mean(np.ones((3, 2))),
    "variances of shape": lambda: GP(TWO).condition(X, Y[:, :2], np.ones(30)),
    "needs a kernel": lambda: GP(EQ),
    "in a list": lambda: Mixing(H, EQ()),
    "must be a GP": lambda: SLFM(H, [EQ()] * 2, [EQ()] * 3),
    "the shape is one number": lambda: RationalQuadratic(1.0, [1.0, 2.0]),
    "must return shape": lambda: GP(MatrixValued(lambda a, b: np.eye(2), 2)).variance(X),
    "do not have 1 components": lambda: principal_components(WAVE, 1),
    "outputs of the same latents": lambda: GP(Mixing(H, [ROUGH] * 2)).log_density(X, Y),
}


@pytest.mark.parametrize("message", MISUSE)
def test_misuse_is_named(message):
    with pytest.raises(ValueError, match=message):
        MISUSE[message]()
