import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mixgp as mg

N, H, P = 14, 4, 5
KERNELS = tuple(k + 0.1 * mg.White() for k in (mg.Matern12(9.0), mg.EQ(2.0), mg.Periodic(5.0)))
PRIVATE = 0.3 * mg.Matern12(3.0)
SHAPES = {
    "constant": ((0,), mg.Harmonics(count=0)),
    "time-varying": ((0,), mg.Harmonics(5.0)),
    "convolutional": ((0, 1, 3), mg.Harmonics(count=0)),
    "both": ((0, 2), mg.Harmonics(7.5)),
}


def example(shape, seed):
    """Two coupled projections, a third that is not, and two directions outside the basis."""
    rng, (lags, basis) = np.random.default_rng(seed), SHAPES[shape]
    weights = rng.uniform(-0.15, 0.15, (len(lags), basis.size, 2, 2))
    weights[0, 0] += [[1, 0.5], [-0.3, 1]]
    unmixing = mg.Unmixing(weights, KERNELS[:2], lags, basis, start=1003)
    return unmixing, np.linalg.qr(rng.normal(size=(P, 3)))[0], rng.normal(size=(N, P))


def dense_prior(unmixing, basis):
    n = N + H
    inverse = np.zeros((n, 2, n, 2))
    for lag, weights in zip(unmixing.lags, unmixing.weights, strict=True):
        for t in range(lag, n):
            functions = unmixing.basis(np.array([[1003.0 + t]]))[0]
            inverse[t, :, t - lag] = np.tensordot(functions, weights, 1)
    mixing = np.kron(np.eye(n), basis[:, :2]) @ np.linalg.inv(inverse.reshape(2 * n, -1))
    rest = mg.Orthogonal(basis, [mg.Constant(mg.fixed(0))] * 2 + [KERNELS[2]], PRIVATE)
    latents = mg.Independent(KERNELS[:2])(mg.Grid(np.arange(n), 2))
    return mixing @ latents @ mixing.T + rest(mg.Grid(np.arange(n), P))


def dense_forecast(unmixing, basis, values):
    prior, seen = dense_prior(unmixing, basis), np.flatnonzero(~np.isnan(values))
    weights = np.linalg.solve(prior[seen][:, seen], prior[seen, N * P :]).T
    return weights @ values.ravel()[seen], prior[N * P :, N * P :] - weights @ prior[seen, N * P :]


def in_blocks(model, values, basis):
    blocks = [(values[:, at], basis[at], i) for i, at in enumerate([slice(2), slice(2, P)])]
    summary = model.solve(sum(model.summarise(*block) for block in blocks))
    posterior = sum(model.infer(summary, [i]) for i in (2, 0, 1))
    return [model.mix(posterior, *block) for block in blocks]


@pytest.mark.parametrize("shape", SHAPES)
@given(seed=st.integers(0, 99), late=st.sampled_from([0, 1, 5, N]))
def test_blocks_give_the_dense_forecast_however_late_the_data(shape, seed, late):
    unmixing, basis, values = example(shape, seed)
    values[N - late :] = np.nan
    mean, covariance = dense_forecast(unmixing, basis, values)
    parts = in_blocks(mg.Coupled(unmixing, KERNELS, PRIVATE, N, H), values, basis)
    assert np.allclose(np.hstack([it.mean for it in parts]).ravel(), mean, atol=1e-4)
    variance = np.hstack([it.variance for it in parts]).ravel()
    assert np.allclose(variance, covariance.diagonal(), atol=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
def test_paths_are_joint_over_leads_and_blocks(shape):
    unmixing, basis, values = example(shape, 0)
    parts = in_blocks(mg.Coupled(unmixing, KERNELS, PRIVATE, N, H, 40_000), values, basis)
    paths = np.hstack([it.paths for it in parts]).reshape(H * P, -1)
    covariance = dense_forecast(unmixing, basis, values)[1]
    assert np.allclose(np.cov(paths), covariance, atol=0.03 * covariance.max())


def test_a_constant_unmixing_is_the_ilmm():
    unmixing, basis, values = example("constant", 0)
    matrix = basis[:, :2] @ np.linalg.inv(unmixing.weights[0, 0])
    rest = mg.Orthogonal(basis, [mg.Constant(mg.fixed(0))] * 2 + [KERNELS[2]], PRIVATE)
    ilmm = mg.GP(mg.Mixing(matrix, KERNELS[:2]) + rest).condition(np.arange(N), values)
    found = mg.Coupled(unmixing, KERNELS, PRIVATE, N, H).run(values, basis)
    assert np.allclose(found.mean, ilmm.mean(np.arange(N, N + H)), atol=1e-4)


@pytest.mark.parametrize("shape", list(SHAPES)[:3])
def test_fitting_recovers_planted_weights(shape):
    planted = example(shape, 0)[0]
    planted.weights[1:] *= 2 - 2 * np.eye(2)
    latents = np.hstack([mg.draw(kernel, 3000, seed=i) for i, kernel in enumerate(KERNELS[:2])])
    series = planted.remix(latents[None, ..., None], np.empty((0, 2)), np.array([-1]))[0, ..., 0]
    assert np.allclose(planted.unmix(series), latents)
    found = mg.Unmixing.fit(series, KERNELS[:2], planted.lags, planted.basis, 1003, 500).weights
    scales = (planted.weights[0, 0].diagonal() / found[0, 0].diagonal())[:, None]
    assert np.allclose(found * scales, planted.weights, atol=0.06)


def test_a_filter_fitted_to_series_that_explode_dies_away():
    series = np.zeros((300, 2))
    for t, shock in enumerate(np.random.default_rng(0).normal(size=series.shape)):
        series[t] = 1.02 * series[t - 1, ::-1] + shock
    fitted = mg.Unmixing.fit(series, [1.0 * mg.White()] * 2, [0, 1], spread=10)
    onward = fitted.remix(np.zeros((1, 500, 2, 1)), series, np.array([299]))
    assert np.abs(onward[0, -1]).max() < 1e-3 * np.abs(series[-1]).max()


def test_a_coupled_model_does_not_smooth():
    with pytest.raises(ValueError, match="counts of steps"):
        mg.Coupled(example("constant", 0)[0], KERNELS, PRIVATE, N)
