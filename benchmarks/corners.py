"""Each corner of the Mixing Model Hierarchy against the ILMM, on data with a planted mixing.

python benchmarks/corners.py [--seeds N]       what each corner recovers
python benchmarks/corners.py --calibration     simulation-based calibration of the sampler
"""

import argparse
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import chisquare

import mixgp as mg
from mixgp.arrays import Array
from mixgp.multioutput.hierarchy import padded

TIMES = np.arange(120.0)
NOISE = 0.04


class Corner(NamedTuple):
    truth: mg.DynamicMixing
    start: mg.DynamicMixing
    """The same model, knowing nothing of what was planted."""
    prior: mg.GaussianPrior | None = None


def corners() -> dict[str, Corner]:
    """Output 0 sees the latent as it is, and the others through what was planted."""
    smooth, rough, ones = [mg.EQ(3.0)], [mg.Matern32(2.0)], np.ones((3, 1))
    cycle, lags = mg.Harmonics(24.0), mg.Lags(range(4))
    drift = mg.Modes(mg.EQ(30.0), TIMES[::7])
    drifting = np.stack([np.ones(120), np.cos(TIMES / 25), TIMES / 60 - 1], 1)
    drifting = np.linalg.lstsq(drift(TIMES[:, None]), drifting)[0].T.reshape(3, 1, 1, -1)
    cycling = np.reshape([[1, 0, 0], [0.3, 1, 0], [0.3, 0, 1]], (3, 1, 1, 3))
    delayed = np.reshape([[1, 0, 0, 0], [0, 0, 0, 1], [0, 0.5, 0.5, 0]], (3, 1, 4))
    switching = padded(ones, (3, 1, 4, 3))
    switching[1, 0] = [[0.5, 0.5, 0], [0, 0, 0], [0, 0, 0], [0.5, -0.5, 0]]
    switching[2, 0] = [[0, 0, 0], [0, 0, 1], [0, 0, 0], [0, 0, 0]]
    sparse = np.zeros((8, 3))
    sparse[:4, 0], sparse[3:, 1] = [1, -1, 1, 1], [1, 1, -1, 1, 1]
    scattered = np.random.default_rng(0).normal(0, 0.5, (8, 3))

    def corner(weights: Array, latents: list, prior: Any = None, **parts: Any) -> Corner:
        kernels = (mg.DynamicMixing(given, latents, **parts) for given in (weights, ones))
        return Corner(*kernels, prior)

    def filtered(planted: mg.Filter, start: mg.Filter) -> Corner:
        return Corner(*(mg.DynamicMixing(ones, smooth, each) for each in (planted, start)))

    two = [mg.EQ(2.0), mg.EQ(8.0)]
    return {
        "constant weights": Corner(
            mg.DynamicMixing(sparse[2:6, :2], two), mg.DynamicMixing(scattered[:4, :2], two)
        ),
        "a delay": filtered(mg.Smoothing([0, 4, -2], [1, 1, 2]), mg.Smoothing([0] * 3, [1.5] * 3)),
        "a slow response": filtered(mg.Relaxation([3, 0.15, 0.5]), mg.Relaxation([1] * 3)),
        "a cycling weight": corner(cycling, rough, basis=cycle),
        "a delay that switches": corner(switching, rough, filter=lags, basis=cycle),
        "a sparse pattern": Corner(
            *(mg.DynamicMixing(given, smooth * 3) for given in (sparse, scattered)),
            mg.SparsePrior(),
        ),
        "a filter, with a prior": corner(delayed, rough, mg.GaussianPrior(0.3), filter=lags),
        "a drifting weight, with a prior": corner(drifting, rough, mg.GaussianPrior(), basis=drift),
        "a delay that switches, with a prior": corner(
            switching, rough, mg.SparsePrior(0.3), filter=lags, basis=cycle
        ),
    }


def error_in_mixing(found: Array, planted: Array) -> float:
    """Relative error in (n, p, m, taps) values of H, after the best order and scale of latents."""
    found, planted = (np.moveaxis(h, 2, 0).reshape(h.shape[2], -1) for h in (found, planted))
    explained = (planted @ found.T) ** 2 / (found**2).sum(1).clip(1e-300)
    best = explained[linear_sum_assignment(-explained)].sum()
    return float(np.sqrt(max(1 - best / np.sum(planted**2), 0)))


def recover(corner: Corner, seed: int = 0, draws: int = 400) -> Iterator[tuple[str, dict]]:
    """For each method: its error in H, and in f over 30 hidden steps of output 1."""
    f = mg.GP(corner.truth).sample(TIMES, seed=seed)[..., 0]
    y = f + np.random.default_rng(seed + 1).normal(0, NOISE**0.5, f.shape)
    y[45:75, 1], planted = np.nan, corner.truth.matrix(TIMES)

    def scores(posterior: Any, matrix: Array) -> dict:
        errors = posterior.mean(mg.Grid(TIMES[45:75], [1]))[:, 0] - f[45:75, 1]
        return {"H": error_in_mixing(matrix, planted), "hidden": np.mean(errors**2) ** 0.5}

    start = corner.start
    ilmm = mg.GP(mg.Mixing(start.weights.value[..., 0, 0], start.latents), 0.2).fit(TIMES, y)
    matrix = np.broadcast_to(ilmm.kernel.matrix.value, planted.shape[:3])
    yield "ILMM", scores(ilmm.condition(TIMES, y), padded(matrix, planted.shape))
    if corner.prior is None:
        fitted = mg.GP(start, 0.2).fit(TIMES, y, iterations=60)
        found = scores(fitted.condition(TIMES, y), fitted.kernel.matrix(TIMES))
        filters = fitted.kernel.filter.parameters().items()
        yield "fitted", found | {name: parameter.value for name, parameter in filters}
        return
    model = mg.BayesianMixing(mg.GP(start, 0.1), corner.prior)
    posterior = model.variational(TIMES, y, seed=seed)
    yield "variational", scores(posterior, posterior.matrix(TIMES).mean(-1))
    posterior = model.mcmc(TIMES, y, draws, draws // 2, chains=2, seed=seed)
    r_hat, size = zip(*posterior.diagnostics().values(), strict=True)
    found = scores(posterior, posterior.matrix(TIMES).mean(-1))
    yield "MCMC", found | {"R-hat": max(r_hat), "ESS": min(size)}


def ranks(prior: str, runs: int, thin: int, assumed_variance: float = 1.0) -> Array:
    """(runs, 4): where planted quantities rank among 9 posterior draws. Right draws give uniform
    ranks. The data come from the dense process, which shares nothing with the sampler.
    """
    x, rng, found = np.arange(5.0), np.random.default_rng(0), []
    parts = {"basis": mg.Modes(mg.EQ(4.0), x), "filter": mg.Lags([0, 1])}
    start = mg.DynamicMixing(
        np.ones((2, 2)), [mg.Matern12(2.0), mg.EQ(2.0)], **(parts if prior == "process" else {})
    )
    kind = mg.SparsePrior if prior == "sparse" else mg.GaussianPrior
    for _ in range(runs):
        weights, noise = rng.standard_normal(start.weights.value.shape), 1 / rng.exponential()
        if prior == "sparse":
            weights *= (rng.standard_cauchy((2, 2)) * rng.standard_cauchy(2))[..., None, None]
        kernel = start.with_values({"weights": weights})
        y = mg.GP(kernel, noise).sample(x, seed=rng, noisy=True)[..., 0]
        model = mg.BayesianMixing(mg.GP(start, 1.0), kind(assumed_variance))
        drawn = model.mcmc(x, y, 9 * thin, 3 * thin, chains=1, seed=rng)
        every = np.r_[weights[None], drawn.weights[0, ::thin]]
        first, noises = every[..., 0, 0], np.r_[noise, drawn.noise[0, ::thin]]
        squares = (every**2).sum((1, 2, 3, 4))
        quantities = np.c_[first[:, 0, 0] ** 2, first[:, 0, 1] * first[:, 1, 1], squares, noises]
        found.append((quantities[1:] < quantities[0]).sum(0))
    return np.array(found)


def uniformity(found: Array) -> Array:
    """For each quantity, the p-value of a chi-squared test on five bins of its ranks."""
    return chisquare([np.bincount(column // 2, minlength=5) for column in found.T], axis=1).pvalue


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1, help="data sets to take the median over")
    parser.add_argument("--calibration", action="store_true")
    arguments = parser.parse_args()
    if arguments.calibration:
        for prior in "gaussian", "sparse", "process":
            print(f"{prior:10} p-values {uniformity(ranks(prior, 400, 10)).round(3)}", flush=True)
        return
    for name, corner in corners().items():
        runs = [dict(recover(corner, seed)) for seed in range(arguments.seeds)]
        for method, first in runs[0].items():
            medians = {key: np.median([run[method][key] for run in runs], 0) for key in first}
            text = "  ".join(f"{key} {value.round(2)}" for key, value in medians.items())
            print(f"{name:36} {method:12} {text}", flush=True)


if __name__ == "__main__":
    main()
