"""A process seen through likelihoods that are not Gaussian, by variational inference.

The best Gaussian posterior is the prior conditioned on one made-up observation for each real one,
a site. Natural-gradient steps find the sites, so any kernel and any solver serve unchanged.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from mixgp.arrays import LOG_2PI, Array, Seed, as_columns, as_points, as_values
from mixgp.covariance.parameters import Parametrised
from mixgp.inference.likelihoods import Likelihood
from mixgp.inference.optimise import maximise
from mixgp.multioutput.pairs import Pairs, check_alike
from mixgp.process import GP

NODES = np.linspace(-7, 7, 141)
WEIGHTS = np.exp(-0.5 * NODES**2) / np.exp(-0.5 * NODES**2).sum()
"""The trapezoid rule under a normal. It resolves a sharp likelihood better than Gauss-Hermite."""


@dataclass(frozen=True, eq=False)
class Observations:
    x: Array
    y: Array
    """(n, p): as the likelihoods encode them for the process's outputs."""


class Approximation(NamedTuple):
    sites: Array
    """(2, n, p): the precision of each site, and that times its value."""
    posterior: GP
    nodes: Array
    """(n, p, nodes): quadrature nodes under the posterior of f at the data."""
    bound: float
    better: Array
    """The sites after one whole natural-gradient step."""


class GeneralisedGP(Parametrised):
    """A process and one likelihood, or a list with one for each column of the values.

    Inputs are (n,) or (n, d), values (n,) or (n, columns), and NaN is missing. The columns read
    the process's outputs in order: one each, but for a `Categorical`.
    """

    def __init__(self, process: GP, likelihood: Likelihood | Sequence[Likelihood]) -> None:
        outputs = process.kernel.outputs or 1
        if isinstance(likelihood, Likelihood):
            likelihood = [likelihood] * max(1, outputs // likelihood.width)
        if (width := sum(each.width for each in likelihood)) != outputs:
            raise ValueError(f"the likelihoods read {width} outputs, but the process has {outputs}")
        if process.noise.value.any() or process.observed:
            raise ValueError("the process must have no noise or data: the likelihoods bring both")
        self.process, self.likelihoods = process, tuple(likelihood)
        self.observed: Observations | None = None

    def condition(self, x: Any, y: ArrayLike) -> Self:
        """The posterior, given these values and any earlier ones. x may be `Pairs` or a `Grid`."""
        if isinstance(x, Pairs):
            x, y = self._tabled(x, y)
        x, y = as_points(x), self._encoded(x, y)
        if self.observed:
            check_alike(self.observed.x, x)
            x, y = np.vstack([self.observed.x, x]), np.vstack([self.observed.y, y])
        return self._replaced(observed=Observations(x, y) if np.isfinite(y).any() else None)

    @property
    def latent(self) -> GP:
        """The process f, given the data so far."""
        return self._best.posterior if self.observed else self.process

    def bound(self, x: Any, y: ArrayLike) -> float:
        """A lower bound on the log density of these values and any earlier ones."""
        given = self.condition(x, y)
        return given._best.bound if given.observed else 0.0

    def fit(self, x: Any, y: ArrayLike, iterations: int = 50) -> Self:
        """This model with the parameters that give the best bound. It is not conditioned on y."""
        start, sites = self.condition(x, y), None

        def objective(model: Self) -> tuple[float, list[Array]]:
            # At the best sites the bound has the gradient of their density, with them held still.
            nonlocal sites
            best = model._approximate(sites)
            sites = best.sites
            return best.bound, [*best.posterior._score()[1], *model._likelihood_slopes(best.nodes)]

        if start.observed is None:
            return self
        best = maximise(objective, start, iterations=iterations, scale=len(start.observed.x))
        return best._replaced(observed=self.observed)

    def log_predictive(self, x: ArrayLike, y: ArrayLike) -> Array:
        """The log density of each new value by itself, or NaN where it is missing.

        The outputs behind one categorical value are taken as independent.
        """
        encoded, (mean, spread) = self._encoded(x, y), _marginals(self.latent, x)
        each = _log_expectation(lambda z: self._log_likelihood(encoded, mean + spread * z))
        columns = [each[:, outputs].sum(1) for _, outputs in self._columns()]
        return np.where(np.isnan(as_values(y)), np.nan, self._stacked(columns).reshape(np.shape(y)))

    def sample(
        self, x: ArrayLike, count: int = 1, seed: Seed = None, *, noisy: bool = False
    ) -> Array:
        """Joint draws of E[y | f], or with `noisy` of new observations, along a last axis."""
        rng = np.random.default_rng(seed)
        f = self.latent.sample(x, count, rng).reshape(len(as_points(x)), -1, count)
        parts = ((likelihood, f[:, outputs]) for likelihood, outputs in self._columns())
        return self._stacked([each.draw(g, rng) if noisy else each.mean(g) for each, g in parts])

    def _columns(self) -> Iterator[tuple[Likelihood, slice]]:
        edges = np.cumsum([0, *(each.width for each in self.likelihoods)])
        return zip(self.likelihoods, map(slice, edges, edges[1:]), strict=True)

    def _stacked(self, columns: list[Array]) -> Array:
        return np.stack(columns, 1) if len(columns) > 1 else columns[0]

    def _tabled(self, x: Pairs, y: ArrayLike) -> tuple[Array, Array]:
        width = len(self.likelihoods)
        if np.shape(y) != x.shape or x.output.max(initial=0) >= width:
            raise ValueError(f"values must have shape {x.shape}, and outputs be below {width}")
        repeated = len(np.unique(x.index * width + x.output)) < len(x)
        points, rows = (x.x, np.arange(len(x))) if repeated else (x.points, x.index)
        table = np.full((len(points), width), np.nan)
        table[rows, x.output] = as_values(y).ravel()
        return points, table

    def _encoded(self, x: ArrayLike, y: ArrayLike) -> Array:
        y, shape = as_values(y), (len(as_points(x)), len(self.likelihoods))
        y = y[:, None] if y.ndim == 1 else y
        if y.shape != shape or np.isinf(y).any():
            raise ValueError(
                f"values at these inputs must have shape {shape}, and be finite or NaN"
            )
        return np.hstack([each.encode(y[:, j]) for j, each in enumerate(self.likelihoods)])

    def _log_likelihood(self, y: Array, f: Array) -> Array:
        known = np.nan_to_num(y)[..., None]
        parts = [each.log_density(known[:, j], f[:, j]) for each, j in self._columns()]
        return np.where(np.isnan(y)[..., None], 0.0, np.hstack(parts))

    def _likelihood_slopes(self, nodes: Array) -> Iterator[Array]:
        assert self.observed
        for likelihood, outputs in self._columns():
            y, f = self.observed.y[:, outputs], nodes[:, outputs]
            yield from likelihood.slopes(y[~np.isnan(y), None], f[~np.isnan(y)], WEIGHTS)

    @cached_property
    def _best(self) -> Approximation:
        return self._approximate(None)

    def _approximate(self, sites: Array | None) -> Approximation:
        assert self.observed
        x, y = self.observed.x, self.observed.y
        # A site cannot have negative precision, which an outlier under heavy tails asks for.
        least = 1e-5 / self.process.variance(x).reshape(y.shape).clip(1e-100)
        starts = [] if sites is None else [sites]
        if not starts:  # the prior, or its mean: under a wide prior E[exp(f)] is astronomical
            mean = self.process.mean(x).reshape(y.shape)
            starts = [np.stack([tight, tight * mean]) for tight in (least, least + 1)]
        best, step = max((self._at(start, least) for start in starts), key=lambda a: a.bound), 1.0
        for _ in range(500):
            trial = self._at((1 - step) * best.sites + step * best.better, least)
            gain = trial.bound - best.bound
            best, step = (trial, min(1.0, 2 * step)) if gain > 0 else (best, step / 4)
            if abs(gain) < 1e-8 * y.size:
                return best
        warnings.warn("the variational posterior did not converge", RuntimeWarning, stacklevel=2)
        return best

    def _at(self, sites: Array, least: Array) -> Approximation:
        assert self.observed
        x, y = self.observed.x, self.observed.y
        values, shape = (
            np.where(np.isnan(y), np.nan, sites[1] / sites[0]),
            self.process._inputs(x)[1],
        )
        posterior = self.process.condition(x, values.reshape(shape), 1 / sites[0].reshape(shape))
        mean, spread = _marginals(posterior, x)
        nodes, mean, spread = mean + spread * NODES, mean[..., 0], spread[..., 0]
        likelihood = self._log_likelihood(y, nodes)
        expected = likelihood @ WEIGHTS
        noise = np.ones(y.shape)  # of the sites, as used: the process may raise it to its floor
        noise[~np.isnan(y)] = posterior._noise()[0]
        misfit = ((values - mean) ** 2 + spread**2) / noise + np.log(noise) + LOG_2PI
        bound = posterior._evidence() + expected.sum() + 0.5 * np.nansum(misfit)
        # Stein's identities give the slopes in the mean and variance with no derivative.
        centred = likelihood - expected[..., None]
        precision = np.maximum(-(centred @ (WEIGHTS * NODES**2)) / spread**2, least)
        better = np.stack([precision, precision * mean + centred @ (WEIGHTS * NODES) / spread])
        return Approximation(sites, posterior, nodes, float(bound), better)


def _marginals(process: GP, x: ArrayLike) -> tuple[Array, Array]:
    """The mean and the standard deviation, each (n, p, 1)."""
    mean, spread = process.mean(x), np.sqrt(process.variance(x).clip(1e-100))
    return as_columns(mean)[..., None], as_columns(spread)[..., None]


def _log_expectation(logarithm: Callable[[Array], Array]) -> Array:
    """log E[exp(logarithm(z))] for a standard normal z, along a last axis.

    A new value's likelihood may be far narrower than the normal. So this closes in on the peak
    of their product, and takes nodes whose spacing grows with their distance from it.
    """
    from scipy.special import logsumexp

    peak = np.zeros((1, 1, 1))
    for width in 40.0, 0.6, 0.01, 2e-4:
        z = peak + np.linspace(-width, width, 141)
        peak = np.take_along_axis(z, (logarithm(z) - z**2 / 2).argmax(-1, keepdims=True), -1)
    steps, size = np.linspace(-16, 16, 401, retstep=True)
    z, weights = peak + 1e-5 * np.sinh(steps), 1e-5 * np.cosh(steps) * size
    return logsumexp(logarithm(z) - (z**2 + LOG_2PI) / 2, -1, weights)
