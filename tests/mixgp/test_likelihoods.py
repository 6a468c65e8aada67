import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import mixgp as mg

X, TARGETS = np.linspace(0, 4, 6), np.array([0.5, 2.2, 5.0])
LABELS, COUNTS = np.array([0, 0, 1, 1, 0, 1.0]), np.array([0, 2, 5, 3, np.nan, 1])
REALS, CLASSES = np.array([0.1, 0.4, 0.6, 6.0, 0.3, -0.2]), np.array([0, 0, 1, 2, 2, 1.0])


def stick_breaking(y, f):
    past = expit(f)
    shares = np.stack([1 - past[:, 0], past[:, 0] * (1 - past[:, 1]), past.prod(1)], 1)
    return np.log(shares[np.arange(len(y)), y[:, 0].astype(int)])


def unalike(y, f):
    return (
        stats.bernoulli.logpmf(y[:, :1], expit(f[:, 0]))
        + np.nan_to_num(stats.poisson.logpmf(y[:, 1:2], np.exp(f[:, 1])))
        + stats.t.logpdf(y[:, 2:], 4, f[:, 2], 0.8)
    )


CASES = {
    "Bernoulli": (
        mg.EQ(),
        mg.Bernoulli(),
        LABELS,
        lambda y, f: stats.bernoulli.logpmf(y, expit(f[:, 0])),
    ),
    "Poisson": (
        mg.Matern32(2.0),
        mg.Poisson(),
        COUNTS,
        lambda y, f: np.nan_to_num(stats.poisson.logpmf(y, np.exp(f[:, 0]))),
    ),
    "Student-t with an outlier": (
        mg.EQ(2.0),
        mg.StudentT(0.5),
        REALS,
        lambda y, f: stats.t.logpdf(y, 4, f[:, 0], 0.5),
    ),
    "categorical": (
        mg.Mixing([[1, 0], [0.6, 0.8]], [mg.EQ(), mg.EQ(2.0)]),
        mg.Categorical(3),
        CLASSES,
        stick_breaking,
    ),
    "one of each, on a time-varying mixing": (
        mg.DynamicMixing(np.full((3, 1, 1, 3), 0.5), [mg.EQ(2.0)], basis=mg.Harmonics(9.0)),
        [mg.Bernoulli(), mg.Poisson(), mg.StudentT(0.8)],
        np.c_[LABELS, COUNTS, REALS],
        unalike,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_posterior_and_bound_match_importance_sampling(name):
    kernel, likelihood, y, log_likelihood = CASES[name]
    draws = mg.GP(kernel).sample(np.r_[X, TARGETS], 100_000, 0).reshape(9, -1, 100_000)
    log_weights = log_likelihood(y.reshape(6, -1), draws[:6]).sum(0)
    evidence = logsumexp(log_weights) - np.log(100_000)
    weights = np.exp(log_weights - logsumexp(log_weights))
    mean = draws[6:] @ weights
    spread = np.sqrt(draws[6:] ** 2 @ weights - mean**2)

    model = mg.GeneralisedGP(mg.GP(kernel), likelihood)
    latent = model.condition(X, y).latent
    assert (np.abs(latent.mean(TARGETS).reshape(3, -1) - mean) < 0.08 * spread).all()
    assert np.allclose(latent.variance(TARGETS).reshape(3, -1) ** 0.5, spread, rtol=0.1)
    assert evidence - 0.15 < model.bound(X, y) < evidence + 0.03


def test_a_gaussian_likelihood_gives_the_exact_process():
    exact, model = (
        mg.GP(mg.EQ(), 0.3, 1.0),
        mg.GeneralisedGP(mg.GP(mg.EQ(), mean=1.0), mg.Gaussian(0.3)),
    )
    assert model.bound(X, REALS) == pytest.approx(exact.log_density(X, REALS), abs=1e-4)
    found = model.condition(X, REALS).log_predictive(TARGETS[:1], [0.3])
    assert found == pytest.approx(exact.condition(X, REALS).log_density(TARGETS[:1], [0.3]), 1e-4)


def test_conditioning_in_two_goes_equals_one():
    model = mg.GeneralisedGP(mg.GP(mg.EQ()), mg.Bernoulli())
    twice = model.condition(X[:2], LABELS[:2]).condition(X[2:], LABELS[2:])
    assert np.allclose(twice.latent.mean(X), model.condition(X, LABELS).latent.mean(X))


@pytest.mark.parametrize("solver", [mg.StateSpace, mg.Inducing(X)])
def test_another_solver_gives_the_same_answer(solver):
    plain, other = (mg.GP(mg.Matern32(), solver=s) for s in (mg.Dense, solver))
    bounds = [mg.GeneralisedGP(f, mg.Poisson()).bound(X, COUNTS) for f in (plain, other)]
    assert bounds[0] == pytest.approx(bounds[1], abs=1e-3)


def test_fitting_ends_where_the_bound_is_flat():
    x, rng = np.linspace(0, 10, 40), np.random.default_rng(0)
    y = np.c_[rng.poisson(np.exp(1 + np.sin(x))), np.sin(x) + rng.normal(0, 0.3, 40)]
    process = mg.GP(mg.Mixing([[0.5], [0.5]], [mg.EQ(3.0)]), mean=[0.0, 0.0])
    fitted = mg.GeneralisedGP(process, [mg.Poisson(), mg.Gaussian()]).fit(x, y)
    assert fitted.likelihoods[1].noise.value == pytest.approx(np.var(y[:, 1] - np.sin(x)), rel=0.2)
    best = fitted.bound(x, y)
    for name, parameter in fitted.parameters().items():
        for factor in [] if parameter.fixed else [0.95, 1.05]:
            assert fitted.with_values({name: parameter.value * factor}).bound(x, y) < best + 1e-3


def test_heavy_tails_ignore_outliers_and_learn_the_scale():
    x, rng = np.linspace(0, 10, 80), np.random.default_rng(0)
    y = np.sin(x) + rng.normal(0, 0.05, 80) + 50 * (np.arange(80) % 16 == 5)
    fitted = mg.GeneralisedGP(mg.GP(mg.EQ()), mg.StudentT()).fit(x, y)
    assert np.abs(fitted.condition(x, y).latent.mean(x) - np.sin(x)).max() < 0.12
    assert fitted.likelihoods[0].scale.value < 0.1


def test_counts_far_from_the_prior_are_reached():
    posterior = mg.GeneralisedGP(mg.GP(mg.EQ()), mg.Poisson()).condition(X, np.full(6, 20_000))
    assert np.allclose(np.exp(posterior.latent.mean(X)), 20_000, rtol=0.005)


def test_drawn_classes_follow_the_predictive_probabilities():
    process = mg.GP(mg.Independent([4 * mg.EQ()] * 2))
    posterior = mg.GeneralisedGP(process, mg.Categorical(3)).condition(X, CLASSES)
    shares = np.exp(posterior.log_predictive([2.0] * 3, [0, 1, 2]))
    drawn = posterior.sample([2.0], 20_000, 0, noisy=True)[0]
    assert shares.sum() == pytest.approx(1)
    assert np.allclose(np.bincount(drawn) / 20_000, shares, atol=0.015)
    assert posterior.sample([2.0], 20_000, 0).mean() == pytest.approx(shares @ [0, 1, 2], abs=0.02)


def test_values_that_are_all_missing_leave_the_prior():
    model = mg.GeneralisedGP(mg.GP(mg.EQ()), mg.Poisson())
    assert np.allclose(model.condition(X, X * np.nan).latent.variance(X), 1)


@pytest.mark.parametrize(
    ("likelihood", "y", "message"),
    [
        (mg.Bernoulli(), 2 * LABELS - 1, "-1.0 is not a label"),
        (mg.Poisson(), REALS, "0.1 is not a count"),
        (mg.Categorical(3), CLASSES, "read 2 outputs"),
        (mg.StudentT(), REALS[1:], "must have shape"),
    ],
)
def test_values_that_a_likelihood_cannot_give_are_refused(likelihood, y, message):
    with pytest.raises(ValueError, match=message):
        mg.GeneralisedGP(mg.GP(mg.EQ()), likelihood).condition(X, y)


@pytest.mark.parametrize(("level", "variance"), [(7, 50.0), (12, 1.0), (12, 150.0)])
def test_large_counts_pin_the_rate_however_wide_the_prior(level, variance):
    counts = np.round(np.exp(level + np.sin(X)))
    f = mg.GeneralisedGP(mg.GP(variance * mg.Matern32()), mg.Poisson()).condition(X, counts).latent
    np.testing.assert_allclose(f.mean(X), np.log(counts), atol=1e-2)
    np.testing.assert_allclose(f.variance(X), np.maximum(1 / counts, 1e-6 * variance), rtol=0.1)


@pytest.mark.parametrize("y", [0.55, 9.0])
def test_a_likelihood_far_narrower_than_the_process_has_its_predictive_density(y):
    found = mg.GeneralisedGP(mg.GP(mg.EQ()), mg.Gaussian(1e-6)).log_predictive([0.0], [y])
    assert found == pytest.approx(stats.norm.logpdf(y, 0, np.sqrt(1 + 1e-6)))


def test_masked_counts_are_missing():
    model, masked = mg.GeneralisedGP(mg.GP(mg.EQ()), mg.Poisson()), np.nan_to_num(COUNTS, nan=999)
    assert model.bound(X, np.ma.masked_equal(masked, 999)) == model.bound(X, COUNTS)


def test_a_fit_to_large_counts_does_not_explain_them_by_the_noise_floor():
    x = np.linspace(0, 10, 15)
    model, counts = (
        mg.GeneralisedGP(mg.GP(1.0 * mg.EQ()), mg.Poisson()),
        3000 * (2 + np.sin(x)) // 1,
    )
    found = model.fit(x, counts).condition(x, counts).latent.mean(x)
    np.testing.assert_allclose(found, np.log(counts), atol=0.03)


def test_pairs_and_subsets_are_tables_with_gaps():
    kernel = mg.Mixing([[1.0], [0.5]], [mg.EQ()])
    model = mg.GeneralisedGP(mg.GP(kernel), [mg.Bernoulli(), mg.Poisson()])
    table = np.c_[LABELS * np.nan, COUNTS]
    assert model.bound(mg.Grid(X, [1]), COUNTS[:, None]) == model.bound(X, table)
    twice = model.bound(mg.Pairs(np.r_[X, X], [1] * 12), np.r_[COUNTS, COUNTS])
    assert twice == pytest.approx(model.condition(X, table).bound(X, table))
