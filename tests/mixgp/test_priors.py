import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.special import logsumexp

import mixgp as mg

X = np.arange(12.0)
LATENTS = [mg.Matern12(3.0), mg.EQ(3.0)]
ILMM = mg.GP(mg.Mixing([[1, 0.5], [-0.5, 1], [1, 1]], LATENTS), [0.1] * 3)
Y = ILMM.sample(X, seed=0, noisy=True)[..., 0]
Y[3:6, 1] = np.nan


@pytest.fixture(scope="module")
def one_weight():
    """A model with a single free weight, and its posterior by quadrature on the dense process."""
    process = mg.GP(mg.Mixing([[1.0], [0.5]], LATENTS[:1]), mg.fixed(0.5), mean=mg.fixed(0.2))
    model = mg.BayesianMixing(process, mg.GaussianPrior([[0], [1]], mean=[[1], [0]]))
    grid = np.linspace(-4, 4, 161)
    given = [process.with_values({"kernel.matrix": [[1], [h]]}) for h in grid]
    joint = np.array([f.log_density(X, Y[:, ::2]) for f in given]) - grid**2 / 2
    evidence = logsumexp(joint) + np.log(0.05 / (2 * np.pi) ** 0.5)
    return model, grid, np.exp(joint - logsumexp(joint)), given, evidence


def test_mcmc_matches_quadrature_in_the_weight_and_in_predictions(one_weight):
    model, grid, mass, given, _ = one_weight
    posterior = model.mcmc(X, Y[:, ::2], seed=0)
    drawn, mean = posterior.weights[:, :, 1].ravel(), mass @ grid
    assert drawn.mean() == pytest.approx(mean, abs=0.03)
    assert drawn.var() == pytest.approx(mass @ (grid - mean) ** 2, rel=0.15)
    assert np.allclose(posterior.weights[:, :, 0], 1)
    assert all(r < 1.02 and size > 300 for r, size in posterior.diagnostics().values())

    given = [f.condition(X, Y[:, ::2]) for f in given]
    means, variances = np.stack([(f.mean([12.5])[0], f.variance([12.5])[0]) for f in given], 1)
    mean, variance = mass @ means, mass @ (variances + (means - mass @ means) ** 2)
    draws = posterior.sample([12.5], 4000, 0)[0]
    assert np.allclose([posterior.mean([12.5])[0], draws.mean(-1)], mean, atol=0.06)
    assert np.allclose([posterior.variance([12.5])[0], draws.var(-1)], variance, rtol=0.15)


def test_variational_inference_finds_the_weight_and_bounds_the_evidence(one_weight):
    model, grid, mass, _, evidence = one_weight
    posterior = model.variational(X, Y[:, ::2], seed=0)
    assert posterior.weights[:, :, 1].mean() == pytest.approx(mass @ grid, abs=0.08)
    assert evidence - 0.6 < posterior.bounds[-1] < evidence


def test_the_bound_is_nearly_tight_when_only_the_noise_is_unknown():
    prior = mg.GaussianPrior(0.0, ILMM.kernel.matrix.value / 100)
    model = mg.BayesianMixing(mg.GP(ILMM.kernel, 2.0), prior)
    kernel, noises = mg.Mixing(prior.mean, LATENTS), np.geomspace(0.05, 20, 200)
    joint = [mg.GP(kernel, s).log_density(X, Y) + np.log(2 / s) - 2 / s for s in noises]
    evidence = logsumexp(joint) + np.log(np.log(noises[1] / noises[0]))
    assert model.variational(X, Y).bounds[-1] == pytest.approx(evidence, abs=0.01)


@pytest.mark.parametrize("prior", [mg.GaussianPrior, mg.SparsePrior])
@pytest.mark.parametrize("basis", [None, mg.Modes(mg.EQ(8.0), X)])
@pytest.mark.parametrize(
    "filter",
    [None, mg.Lags([0, 1]), mg.Smoothing([0, 0.2, 0.4], [0.3] * 3), mg.Relaxation([1, 2, 3])],
)
def test_every_prior_filter_and_basis_raises_its_bound_and_samples(prior, basis, filter):
    kernel = mg.DynamicMixing(ILMM.kernel.matrix.value, [mg.EQ(1.0), mg.EQ(3.0)], filter, basis)
    prior = prior(over_lags=mg.EQ() if isinstance(filter, mg.Lags) else None)
    model = mg.BayesianMixing(mg.GP(kernel, [0.1] * 3), prior)
    bounds = model.variational(X, Y, iterations=25).bounds
    assert len(bounds) > 5
    assert (np.diff(bounds) > -1e-6).all()
    drawn = model.mcmc(X, Y, draws=20, warmup=20, chains=1, seed=0)
    assert np.std(drawn.fitted[0].mean(0) - Y[~np.isnan(Y)]) < 0.6 * np.nanstd(Y)


def test_an_output_never_seen_keeps_its_prior():
    y = np.where([False, False, True], np.nan, Y)
    drawn = mg.BayesianMixing(ILMM, mg.GaussianPrior(4.0)).variational(X, y, 4000, seed=0)
    assert np.allclose(drawn.weights[0, :, 2].var(0), 4, rtol=0.1)


def test_a_seed_repeats_the_draws():
    first, second = (mg.BayesianMixing(ILMM).mcmc(X, Y, 5, 0, seed=3) for _ in range(2))
    assert np.array_equal(first.weights, second.weights)


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda: mg.BayesianMixing(mg.GP(mg.EQ(), 0.1)), "needs a Mixing"),
        (lambda: mg.BayesianMixing(mg.GP(ILMM.kernel)), "with noise"),
        (lambda: mg.BayesianMixing(ILMM).mcmc(X, Y * np.nan), "every value is missing"),
        (lambda: mg.BayesianMixing(ILMM).mcmc(np.arange(6000), np.ones((6000, 3))), "limit"),
        (lambda: mg.BayesianMixing(ILMM).variational(X, Y).diagnostics(), "independent"),
        (lambda: mg.GaussianPrior(-1.0), "not negative"),
    ],
)
def test_what_cannot_be_inferred_says_why(run, message):
    with pytest.raises(ValueError, match=message):
        run()


@pytest.mark.parametrize("memory", [0.0, 0.5, 0.9])
def test_the_effective_size_of_an_autoregression_is_its_known_one(memory):
    chains = lfilter([1], [1, -memory], np.random.default_rng(0).normal(size=(4, 10_000)))
    expected = 40_000 * (1 - memory) / (1 + memory)
    assert mg.effective_sample_size(chains) == pytest.approx(expected, rel=0.15)
    assert mg.r_hat(chains) < 1.01


@pytest.mark.parametrize("fault", ["shifted", "wider", "drifting"])
def test_r_hat_notices_a_chain_that_is(fault):
    chains = np.random.default_rng(0).normal(size=(4, 500))
    faults = {"shifted": 2, "wider": 3 * chains[0], "drifting": np.linspace(-3, 3, 500)}
    chains[0] += faults[fault]
    assert mg.r_hat(chains) > 1.05


def test_chains_visit_both_signs_in_the_ratio_that_a_prior_mean_gives_them():
    x = np.arange(12.0)
    process = mg.GP(mg.Mixing([[1.0]], [mg.EQ(2.0)]), mg.fixed(0.01))
    model = mg.BayesianMixing(process, mg.GaussianPrior(1.0, 0.4))
    weights = model.mcmc(x, np.sin(x / 2)[:, None], 1000, 20, 1, seed=0).weights.ravel()
    expected = np.mean(1 / (1 + np.exp(-0.8 * np.abs(weights))))
    assert np.mean(weights > 0) == pytest.approx(expected, abs=0.05)
