import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mixgp import Decoupling, Matern12, Matern32, Periodic, White
from mixgp.decoupled import patterns

N, H = 40, 4
PRIVATE = 0.3 * Matern12(6.0) + 0.2 * Periodic(8.0) * Matern12(50.0) + 0.05 * White()


def latent_kernels(m):
    return [PRIVATE + (4.0 / (i + 1)) * Matern32(4.0 + 3 * i) for i in range(m)]


class Problem:
    """Data from the model, and their posterior by conditioning one big Gaussian."""

    def __init__(self, p=9, m=3, seed=0, times=None, private=PRIVATE):
        rng = np.random.default_rng(seed)
        self.times = np.arange(N + H, dtype=float) if times is None else times
        self.latents, self.private, self.p = latent_kernels(m), private, p
        self.basis = np.linalg.qr(rng.standard_normal((p, p)))[0][:, :m]
        self.prior = np.kron(private(self.times), np.eye(p) - self.basis @ self.basis.T)
        for kernel, column in zip(self.latents, self.basis.T, strict=True):
            self.prior += np.kron(kernel(self.times), np.outer(column, column))
        drawn = np.linalg.cholesky(self.prior) @ rng.standard_normal(len(self.prior))
        self.values = drawn.reshape(-1, p)[:N]

    def exact(self):
        seen = np.flatnonzero(np.isfinite(self.values))
        weights = np.linalg.solve(self.prior[np.ix_(seen, seen)], self.prior[seen]).T
        covariance = self.prior - weights @ self.prior[seen]
        mean = weights @ self.values.ravel()[seen]
        return mean.reshape(-1, self.p), covariance.diagonal().reshape(-1, self.p), covariance

    def model(self, smooth=False, **options):
        private = None if len(self.latents) == self.p else self.private
        targets = None if smooth else self.times[N:]
        return Decoupling(self.latents, private, self.times[:N], targets, **options)

    def in_blocks(self, model, width=4):
        """As a scheduler would run it, with everything pickled on the way."""

        def sent(thing):
            return pickle.loads(pickle.dumps(thing))

        cuts = [slice(start, start + width) for start in range(0, self.p, width)]
        blocks = [(self.values[:, cut], self.basis[cut], i) for i, cut in enumerate(cuts)]
        summary = sent(model).solve(sum(sent(sent(model).summarise(*block)) for block in blocks))
        latents = range(len(self.latents))
        posterior = sum(sent(model).infer(sent(summary), latents[k::2]) for k in (1, 0))
        mixed = [sent(model).mix(sent(posterior), *block) for block in blocks]
        fields = zip(*mixed, strict=True)
        return [None if f[0] is None else np.concatenate(f, axis=1) for f in fields]


GAPS = {
    "none": [],
    "one value": [np.s_[-1, 2]],
    "one output late": [np.s_[-6:, 0]],
    "one output wholly missing": [np.s_[:, 5]],
    "one output just begun": [np.s_[:-5, 1]],
    "times missing for all": [np.s_[10:14], np.s_[-2:]],
    "most times missing for all": [np.s_[3:30]],
    "times missing for all, and one output late": [np.s_[10:14], np.s_[-2:], np.s_[-7:, 3]],
    "everything": [np.s_[:]],
    "a whole block missing": [np.s_[:, 4:8]],
    "a whole block late": [np.s_[-5:, :4], np.s_[7, 1]],
    "all but one late": [np.s_[-6:, 1:]],
    "all but one late, unevenly": [np.s_[-6:, 1:], np.s_[-9:, 3], np.s_[-8:, 6], np.s_[4, 2]],
}
ONE_OUTPUT_AT_MOST = list(GAPS)[:9]


def with_gaps(name, **options):
    problem = Problem(**options)
    for gap in GAPS[name]:
        problem.values[gap] = np.nan
    return problem


@pytest.mark.parametrize("m", [0, 3, 9])
@pytest.mark.parametrize("gaps", GAPS)
def test_forecast_and_completed_context_equal_the_dense_means(gaps, m):
    problem = with_gaps(gaps, m=m)
    mean, _, completed, _ = problem.in_blocks(problem.model())
    np.testing.assert_allclose(np.vstack([completed, mean]), problem.exact()[0], atol=1e-8)


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("m", [0, 3, 9])
@pytest.mark.parametrize("gaps", GAPS)
def test_variance_follows_the_dense_one(gaps, m, smooth):
    problem = with_gaps(gaps, m=m)
    exact = problem.exact()[1][slice(N) if smooth else slice(N, None)]
    variance = problem.in_blocks(problem.model(smooth))[1]
    if m == 0 or ("output" not in gaps and "value" not in gaps and gaps in ONE_OUTPUT_AT_MOST):
        np.testing.assert_allclose(variance, exact, atol=1e-8)
    else:
        spread = np.sqrt(exact.clip(0))
        np.testing.assert_allclose(np.sqrt(variance), spread, rtol=0.25, atol=1e-6)
        assert variance.sum() == pytest.approx(exact.sum(), rel=0.15)


@pytest.mark.parametrize("gaps", ["one output late", *list(GAPS)[-3:]])
def test_gaps_widen_a_forecast_through_the_latents_when_the_private_process_is_white(gaps):
    problem = with_gaps(gaps, m=6, private=0.05 * White())
    variance = problem.in_blocks(problem.model())[1]
    np.testing.assert_allclose(variance, problem.exact()[1][N:], rtol=0.2)


@pytest.mark.parametrize("gaps", ONE_OUTPUT_AT_MOST[1:5])
def test_a_lone_silent_output_has_its_exact_variance(gaps):
    problem = with_gaps(gaps)
    output = GAPS[gaps][0][1]
    variance = problem.in_blocks(problem.model())[1]
    np.testing.assert_allclose(variance[:, output], problem.exact()[1][N:, output], atol=1e-8)


@given(st.integers(1, 8), st.integers(0, 8), st.floats(0, 0.9), st.integers(0, 99), st.booleans())
def test_any_scatter_of_gaps_on_any_times_gives_the_dense_mean(p, m, share, seed, regular):
    rng = np.random.default_rng(seed)
    times = None if regular else np.cumsum(rng.uniform(0.1, 2, N + H))
    problem = Problem(p, min(m, p), seed, times)
    problem.values[rng.random((N, p)) < share] = np.nan
    mean, _, completed, _ = problem.in_blocks(problem.model(), width=3)
    np.testing.assert_allclose(np.vstack([completed, mean]), problem.exact()[0], atol=1e-7)


@pytest.mark.parametrize("gaps", ["none", "times missing for all"])
def test_paths_have_the_dense_covariance_across_blocks(gaps):
    problem = with_gaps(gaps)
    paths = problem.in_blocks(problem.model(samples=20_000))[3].reshape(H * problem.p, -1)
    exact = problem.exact()[2][-len(paths) :, -len(paths) :]
    scale = np.sqrt(np.outer(exact.diagonal(), exact.diagonal()))
    np.testing.assert_allclose(np.cov(paths) / scale, exact / scale, atol=0.04)


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("gaps", GAPS)
def test_paths_have_the_stated_mean_and_variance(gaps, smooth):
    problem = with_gaps(gaps)
    mean, variance, _, paths = problem.in_blocks(problem.model(smooth, samples=3000))
    assert (np.abs(paths.mean(2) - mean) <= 0.1 * np.sqrt(variance) + 1e-9).all()
    np.testing.assert_allclose(paths.var(2), variance, rtol=0.15, atol=1e-12)


def test_a_sum_along_a_latent_widens_when_nearly_every_output_is_late():
    problem = with_gaps("all but one late", p=30)
    weights = problem.basis[:, 0]
    first = problem.exact()[2][N * 30 : (N + 1) * 30, N * 30 : (N + 1) * 30]
    paths = problem.in_blocks(problem.model(samples=2000))[3]
    assert (weights @ paths[0]).std() == pytest.approx(np.sqrt(weights @ first @ weights), rel=0.2)


def test_the_seed_alone_decides_the_paths():
    problem = with_gaps("all but one late")
    first, again, other = (
        problem.in_blocks(problem.model(samples=2, seed=s))[3] for s in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)


def test_the_latents_are_the_projection_of_the_completed_data():
    problem = with_gaps("times missing for all, and one output late")
    model = problem.model()
    posterior = model.infer(model.summarise(problem.values, problem.basis))
    projected = problem.exact()[0] @ problem.basis
    np.testing.assert_allclose(np.vstack([posterior.series, posterior.mean]), projected, atol=1e-8)


def test_one_wide_block_gives_what_narrow_ones_do():
    rng = np.random.default_rng(0)
    problem = Problem()
    problem.p, problem.basis = 600, np.linalg.qr(rng.standard_normal((600, 3)))[0]
    problem.values = np.where(rng.random((N, 600)) < 0.1, np.nan, rng.standard_normal((N, 600)))
    wide, narrow = (problem.in_blocks(problem.model(), width) for width in (600, 150))
    np.testing.assert_allclose(wide[:2], narrow[:2], atol=1e-9)


def test_a_summary_does_not_grow_with_outputs_that_share_a_pattern():
    basis = np.linalg.qr(np.random.default_rng(0).standard_normal((5000, 2)))[0]
    values = np.ones((N, 5000))
    values[-5:, 100:] = np.nan
    summary = Decoupling(latent_kernels(2), PRIVATE, N, H).summarise(values, basis)
    assert len(pickle.dumps(summary)) < 3000


def test_too_many_gaps_are_refused_with_a_context_that_works(monkeypatch):
    monkeypatch.setattr(patterns, "MEMORY", 1000)
    problem = Problem()
    problem.values[np.random.default_rng(0).random((N, 9)) < 0.3] = np.nan
    summary = problem.model().summarise(problem.values, problem.basis)
    length = summary.longest_context
    with pytest.raises(ValueError, match=f"last {length} steps"):
        problem.model().solve(summary)
    shorter = Decoupling(problem.latents, PRIVATE, length, H)
    mean = shorter.run(problem.values[-length:], problem.basis).mean
    problem.values[:-length] = np.nan
    np.testing.assert_allclose(mean, problem.exact()[0][N:], atol=1e-8)


def test_the_block_is_left_as_it_was_given():
    problem = with_gaps("one output late")
    before = problem.values.copy()
    problem.model().run(problem.values, problem.basis)
    np.testing.assert_array_equal(problem.values, before)


def test_a_kernel_without_noise_gets_the_floor():
    values = np.tile([1.0, 2.0, 0.0, -3.0], 50)[:, None]
    mixed = Decoupling([], Periodic(4.0), 200, 4).run(values, np.zeros((1, 0)))
    np.testing.assert_allclose(mixed.mean, values[:4], atol=1e-4)


def test_misuse_is_named():
    problem = Problem()
    model = problem.model()
    summary = model.summarise(problem.values, problem.basis)
    with pytest.raises(ValueError, match="must have shape"):
        model.summarise(problem.values[1:], problem.basis)
    with pytest.raises(ValueError, match="must be orthonormal"):
        model.run(problem.values, 2 * problem.basis)
    with pytest.raises(ValueError, match="all the latents"):
        model.mix(model.infer(summary, [0]), problem.values, problem.basis)
    with pytest.raises(ValueError, match="before solving"):
        model.solve(summary) + summary
    with pytest.raises(ValueError, match="none twice"):
        Decoupling([], PRIVATE, [0.0, 0.0], 1)
    problem.values[0, 0] = np.inf
    with pytest.raises(ValueError, match="finite"):
        model.summarise(problem.values, problem.basis)
