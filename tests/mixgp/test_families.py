import numpy as np
import pytest

from mixgp import (
    EQ,
    GP,
    LMC,
    SLFM,
    Coregion,
    Decoupling,
    Dense,
    Grid,
    Independent,
    Inducing,
    Kronecker,
    LinearMean,
    Matern12,
    Matern32,
    Matern52,
    MatrixValued,
    Mixing,
    OnCoordinates,
    Orthogonal,
    Pairs,
    Separable,
    White,
    factorise,
    matrix_valued,
    positive,
    principal_components,
)
from mixgp.testing import check_kernel, check_process, check_solver

RNG = np.random.default_rng(0)
P = 6
H = RNG.standard_normal((P, 2))
LATENTS = [1.5 * Matern32(2.0), Matern52(1.0) + 0.1 * White()]
FACTORS = Kronecker(RNG.standard_normal((2, 1)), RNG.standard_normal((3, 2)))
X, TARGETS = np.sort(RNG.uniform(0, 8, 9)), np.array([-1.0, 3.3, 9.0])


def rotating(a, b, length):
    return np.exp(-((a - b.T) ** 2) / length**2)[..., None, None] * (H @ H.T)


KERNELS = {
    "independent": Independent([*LATENTS, EQ(), EQ(2.0), Matern12(), 2.0 * EQ()]),
    "ILMM": Mixing(H, LATENTS),
    "ILMM, Kronecker": Mixing(FACTORS, LATENTS),
    "ILMM, a repeated column": Mixing(H[:, [0, 0]], LATENTS),
    "OILMM": Orthogonal(H, LATENTS),
    "OILMM, Kronecker": Orthogonal(FACTORS, LATENTS),
    "decoupled SLFM": Orthogonal(H, LATENTS, 0.3 * Matern12(3.0)),
    "separable, free": Separable(Coregion(RNG.standard_normal((P, P))), Matern32(2.0)),
    "separable, low rank": Separable(Coregion(H), EQ(2.0)),
    "separable, low rank and specific": Separable(Coregion(H, np.full(P, 0.2)), EQ(2.0)),
    "separable, coordinates": Separable(OnCoordinates(EQ([1.0, 2.0]), H), 2.0 * Matern12()),
    "LMC": LMC(np.c_[H, H[::-1, 0]], LATENTS, [2, 1]),
    "a sum of separables": Separable(Coregion(H, 0.1), EQ())
    + Separable(Coregion(H[::-1]), Matern12()),
    "shared and own": Matern32() + Coregion(H) * EQ(),
    "matrix-valued": MatrixValued(rotating, P, positive(2.0)),
}
INPUTS = {
    "grid": Grid(X, P),
    "subset": Grid(X, [4, 0, 2]),
    "gaps": Grid(X, P)[RNG.permutation(9 * P)[:-8]],
    "one output absent": Grid(X, [0, 1, 2, 3, 5])[2:],
    "unrelated": Pairs(RNG.uniform(0, 8, 20), RNG.integers(P, size=20)),
    "repeats": Pairs(RNG.choice(X[:3], 30), RNG.integers(P, size=30)),
}


@pytest.mark.parametrize("name", KERNELS)
def test_kernel_conforms(name):
    check_kernel(KERNELS[name], X)


@pytest.mark.parametrize("inputs", INPUTS)
@pytest.mark.parametrize("name", KERNELS)
def test_the_fast_path_equals_dense(name, inputs):
    x = INPUTS[inputs]
    check_solver(factorise, KERNELS[name], x, Grid(np.r_[TARGETS, X[2]], P), 0.2)
    check_solver(factorise, KERNELS[name], x, INPUTS["unrelated"][:4], 0.1 + x.output / 10)


@pytest.mark.parametrize("noise", [0.2, np.linspace(0.1, 0.4, P)], ids=["shared", "by output"])
@pytest.mark.parametrize("inputs", ["grid", "one output absent"])
@pytest.mark.parametrize(
    "name", ["independent", "ILMM", "OILMM", "decoupled SLFM", "separable, free", "LMC"]
)
def test_process_conforms(name, inputs, noise):
    check_process(GP(KERNELS[name], noise, mean=np.arange(P)), INPUTS[inputs], TARGETS)


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("independent", "unrelated"),
        ("ILMM", "gaps"),
        ("ILMM", "repeats"),
        ("LMC", "grid"),
        ("OILMM", "grid"),
        ("OILMM", "subset"),
        ("decoupled SLFM", "gaps"),
        ("separable, free", "subset"),
        ("separable, free", "gaps"),
    ],
)
def test_structure_is_used(name, inputs):
    assert not isinstance(factorise(KERNELS[name], INPUTS[inputs], 0.1), Dense)


@pytest.mark.parametrize("regular", [True, False])
def test_long_series_use_the_scalar_solvers_inside(regular):
    x = np.arange(210.0) ** (1 if regular else 1.01)
    for kernel in (
        Separable(Coregion(H[:2, :1]), Matern32(5.0)),
        Orthogonal(H[:2, :1], [EQ()], EQ(9)),
    ):
        check_solver(factorise, kernel, Grid(x, 2)[3:], [3.0, 215.0], 0.1)


def test_outputs_of_very_different_sizes_each_keep_their_own_noise():
    sizes = np.logspace(-4, 5, P)
    y, noise = RNG.standard_normal((9, P)), np.full(P, 0.1)
    plain = GP(Mixing(H, LATENTS), noise).condition(X, y)
    scaled = GP(Mixing(H * sizes[:, None], LATENTS), noise * sizes**2).condition(X, y * sizes)
    np.testing.assert_allclose(scaled.mean(TARGETS) / sizes, plain.mean(TARGETS), atol=1e-9)


def test_an_slfm_mixes_the_means_of_its_parts():
    latents = [GP(EQ(), mean=LinearMean(np.sin, [2.0])), GP(Matern12(), mean=1.0)]
    private = [GP(0.1 * Matern32(1.0 + j), mean=np.cos if j else 3.0) for j in range(P)]
    process = SLFM(H, latents, private, noise=0.1)
    own = np.c_[np.full(9, 3.0), np.tile(np.cos(X)[:, None], P - 1)]
    np.testing.assert_allclose(process.mean(X), np.c_[2 * np.sin(X), np.ones(9)] @ H.T + own)
    np.testing.assert_allclose(process.spatial_covariance(X)[0], H @ H.T + 0.1 * np.eye(P))
    check_process(process, X, TARGETS)


def test_inducing_points_serve_many_outputs():
    kernel = KERNELS["separable, low rank and specific"] * Matern12(5.0)
    check_solver(Inducing(X), kernel, X, TARGETS, 0.2, tolerance=1e-6)


def test_the_two_views_convert_both_ways():
    kernel = KERNELS["LMC"]
    blocks = matrix_valued(kernel)
    assert blocks(X, TARGETS)[4, 1, 2, 5] == kernel(Pairs(X[4], 2), Pairs(TARGETS[1], 5))
    np.testing.assert_allclose(MatrixValued(blocks, P)(INPUTS["gaps"]), kernel(INPUTS["gaps"]))


def test_the_lmc_is_a_sum_of_separable_kernels():
    parts = Separable(Coregion(H), LATENTS[0]) + Separable(Coregion(H[::-1, :1]), LATENTS[1])
    np.testing.assert_allclose(KERNELS["LMC"](INPUTS["grid"]), parts(INPUTS["grid"]))


def test_the_three_steps_and_the_process_are_one_model():
    latents, private = [k + 0.1 * White() for k in LATENTS], Matern12(3.0) + 0.2 * White()
    basis, y = np.linalg.qr(H)[0], RNG.standard_normal((9, P))
    y[4] = np.nan
    mixed = Decoupling(latents, private, X, TARGETS).run(y, basis)
    posterior = GP(Orthogonal(basis, latents, private)).condition(X, y)
    np.testing.assert_allclose(mixed.mean, posterior.mean(TARGETS), atol=1e-10)
    np.testing.assert_allclose(mixed.variance, posterior.variance(TARGETS), atol=1e-10)


def test_thousands_of_gaps_are_iterated_on_to_the_same_mean():
    x, basis = np.arange(100.0), RNG.standard_normal((60, 2))
    prior = GP(Orthogonal(basis, LATENTS, 0.3 * Matern12(3.0)), 0.1)
    y = prior.sample(x, seed=0, noisy=True)[..., 0]
    y[RNG.random(y.shape) < 0.2] = np.nan
    posterior = prior.condition(x, y)
    iterated = posterior.mean(TARGETS)
    posterior.variance(TARGETS)  # factorises the gaps, and later means use that
    np.testing.assert_allclose(iterated, posterior.mean(TARGETS), atol=1e-8)


@pytest.mark.parametrize("family", [Mixing, Orthogonal])
def test_likelihood_finds_the_planted_mixing_from_a_random_start(family):
    rng, x = np.random.default_rng(1), np.arange(60.0)
    y = GP(Mixing(H, [EQ(2.0), EQ(8.0)]), 0.01).sample(x, seed=1, noisy=True)[..., 0]
    start = family(rng.standard_normal((P, 2)), [1.0 * EQ(3.0), 1.0 * EQ(5.0)])
    fitted = GP(start, 1.0).fit(x, y)
    found = next(iter(fitted.parameters().values())).value
    assert np.abs(H - found @ np.linalg.lstsq(found, H)[0]).max() < 0.1
    assert fitted.noise.value == pytest.approx(0.01, rel=0.3)


def test_principal_components_span_low_rank_values():
    basis, variances = principal_components(RNG.standard_normal((50, 2)) @ H.T, 3)
    np.testing.assert_allclose(basis[:, :2] @ basis[:, :2].T @ H, H, atol=1e-10)
    assert variances[2] < 1e-20 < variances[1] < variances[0]


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Mixing(H, [EQ()]), "cannot mix 1 latents"),
        (lambda: Mixing(H, [EQ(), KERNELS["ILMM"]]), "scalar kernel"),
        (lambda: Orthogonal(H[:, [0, 0]], LATENTS), "independent"),
        (lambda: KERNELS["ILMM"] + Independent([EQ()]), "numbers of outputs"),
        (lambda: KERNELS["ILMM"](Pairs(0.0, P)), "no output 6"),
        (lambda: KERNELS["ILMM"](X), "takes Pairs"),
        (lambda: Pairs(X, [0, 1]), "cannot pair"),
        (lambda: Pairs(0.0, -1), "whole numbers"),
        (lambda: GP(KERNELS["ILMM"]).condition(X, np.zeros((P, 9))), r"shape \(9, 6\)"),
        (lambda: GP(KERNELS["ILMM"], [1.0, 1.0]).log_density(X, np.zeros((9, P))), "each output"),
    ],
)
def test_misuse_is_named(build, cause):
    with pytest.raises(ValueError, match=cause):
        build()
