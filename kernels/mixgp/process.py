"""The Gaussian process: one class for one output or many, before or after seeing data."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mixgp.arrays import Array, Seed, as_values
from mixgp.covariance.kernel import Evaluation, Kernel
from mixgp.covariance.parameters import Parametrised, Value, variance_of
from mixgp.inference.optimise import maximise
from mixgp.inference.start import in_units_of_data
from mixgp.means import Mean, as_mean, per_output
from mixgp.multioutput.pairs import Grid, Inputs, Pairs, check_alike, gather, join
from mixgp.solvers import factorise
from mixgp.solvers.base import Solver, noise_floor


@dataclass(frozen=True, eq=False, repr=False)
class Observations:
    """Flat values at their inputs. A missing value is a pair that is not there."""

    x: Inputs
    y: Array
    variance: Array
    """Known noise in each value, on top of the process's own."""

    def __add__(self, other: "Observations") -> "Observations":
        variance = np.r_[self.variance, other.variance]
        return Observations(join(self.x, other.x), np.r_[self.y, other.y], variance)


class GP(Parametrised):
    """A process f, observed as y = f + noise.

    With a scalar kernel, inputs x are (n,) or (n, d) and values (n,). With a kernel on pairs, x is
    `Pairs` and values are flat; or x is a `Grid` or bare inputs, and f is vector-valued, with
    values of shape (n, p). NaN marks a missing value.

    `noise` is a variance, or one for each output; zero stays zero when fitting. `mean` is None,
    levels to fit, a known function or a `Mean`. `solver` is called with (kernel, x, noise), and by
    default picks the quickest exact one.
    """

    def __init__(
        self,
        kernel: Kernel,
        noise: Value = 0.0,
        mean: Any = None,
        solver: Callable[..., Solver] = factorise,
    ) -> None:
        if not isinstance(kernel, Kernel):
            raise ValueError(f"a process needs a kernel, such as EQ(1.0), not {kernel!r}")
        self.kernel = kernel
        self.noise = variance_of(noise)
        self.prior_mean = as_mean(mean)
        self.solver = solver
        self.observed: Observations | None = None

    def condition(self, x: Any, y: ArrayLike, variance: ArrayLike = 0.0) -> Self:
        """The posterior, which is a process like any other. `variance` is known extra noise."""
        return self._given(x, as_values(y).copy(), variance)

    def _given(self, x: Any, y: ArrayLike, variance: ArrayLike) -> Self:
        """The same, for use at once: it may share memory with y."""
        x, shape = self._inputs(x)
        if np.shape(y) != shape:
            raise ValueError(f"values at these inputs must have shape {shape}, not {np.shape(y)}")
        y, variance = as_values(y).ravel(), as_values(variance).copy()
        if variance.ndim and variance.shape not in (shape, shape[1:], (shape[0], 1)[: len(shape)]):
            raise ValueError(f"variances of shape {variance.shape} do not suit values of {shape}")
        missing = ~np.isfinite(y)
        new = Observations(x, y, np.broadcast_to(variance, shape).reshape(-1))
        if missing.any():
            new = Observations(x[~missing], y[~missing], new.variance[~missing])
        known = new.variance if variance.ndim else variance
        if np.isinf(y[missing]).any() or not (np.isfinite(known) & (known >= 0)).all():
            raise ValueError("values must be finite or NaN, and variances finite and not negative")
        if not len(new.y):
            return self
        return self._replaced(observed=self.observed + new if self.observed else new)

    @property
    def prior(self) -> Self:
        """This process before it saw any data."""
        return self._replaced(observed=None)

    def log_density(self, x: Any, y: ArrayLike, variance: ArrayLike = 0.0) -> float:
        """log p(y), given whatever this process has been conditioned on."""
        return self._given(x, y, variance)._evidence() - self._evidence()

    def gradient(
        self, x: Any, y: ArrayLike, variance: ArrayLike = 0.0
    ) -> tuple[float, dict[str, Array]]:
        """The log density, and its gradient in each parameter that is not fixed."""
        (value, after), (known, before) = self._given(x, y, variance)._score(), self._score()
        changes = zip(self.parameters().items(), after, before, strict=True)
        return value - known, {name: a - b for (name, p), a, b in changes if not p.fixed}

    def fit(self, x: Any, y: ArrayLike, variance: ArrayLike = 0.0, iterations: int = 200) -> Self:
        """This process with the parameters of greatest likelihood. It is not conditioned on y."""
        start = self.condition(x, y, variance)
        if start.observed is None:
            return self
        start = in_units_of_data(start) if iterations else start
        # A mixing has long flat ridges, on which the usual tolerance stops the search early.
        count = len(start._data.y)
        best = maximise(GP._score, start, iterations=iterations, scale=count, tolerance=5e-10)
        return best._replaced(observed=self.observed)

    def mean(self, x: Any) -> Array:
        x, shape = self._inputs(x)
        mean = self._prior_mean(x)[0]
        if self.observed:
            mean = mean + self._factorised.mean(self._residual, x)
        return np.array(mean).reshape(shape)

    def variance(self, x: Any, *, noisy: bool = False) -> Array:
        """The variance of f, or with `noisy` of a new observation."""
        x, shape = self._inputs(x)
        variance = self._factorised.variance(x) if self.observed else self.kernel.diagonal(x)
        return (variance + noisy * per_output(self.noise.value, x)[0]).reshape(shape)

    def covariance(self, x: Any) -> Array:
        """The covariance of f, with the shape of the values twice over: (n, n) or (n, p, n, p)."""
        x, shape = self._inputs(x)
        matrix = self._factorised.covariance(x) if self.observed else self.kernel(x)
        return matrix.reshape(shape + shape)

    def spatial_covariance(self, x: Any) -> Array:
        """(n, p, p): the covariance between the outputs at each input."""
        grid = x if isinstance(x, Grid) else Grid(x, self.kernel.outputs or 1)
        p = len(grid.outputs)
        pieces = np.array_split(grid.points, max(1, len(grid.points) // max(1, 200 // p)))
        if not isinstance(x, Grid) and self.kernel.outputs is None:
            return self.variance(x)[:, None, None]
        blocks = (self.covariance(Grid(piece, grid.outputs)) for piece in pieces)
        return np.concatenate([np.einsum("titj->tij", block) for block in blocks])

    def sample(self, x: Any, count: int = 1, seed: Seed = None, *, noisy: bool = False) -> Array:
        """Joint draws of f, or with `noisy` of new observations, along a last axis."""
        (x, shape), rng = self._inputs(x), np.random.default_rng(seed)
        if not len(x):
            return np.zeros((*shape, count))
        if self.observed:
            draws = self._factorised.sample(self._residual, x, count, rng)
        else:
            jitter = per_output(self._floor(x, extra=True)[0], x)[0]
            draws = factorise(self.kernel, x, jitter).draw(count, rng)
        if noisy:
            spread = np.sqrt(per_output(self.noise.value, x)[0])
            draws = draws + spread[:, None] * rng.standard_normal(draws.shape)
        return (draws + self._prior_mean(x)[0][:, None]).reshape(*shape, count)

    def __repr__(self) -> str:
        seen = f", given {len(self.observed.y)} values" if self.observed else ""
        return f"GP({self.kernel}, noise={self.noise}, mean={self.prior_mean}){seen}"

    def _inputs(self, x: Any) -> tuple[Inputs, tuple[int, ...]]:
        """Flat inputs, and the shape of values at them."""
        if self.kernel.outputs and not isinstance(x, Pairs):
            x = Grid(x, self.kernel.outputs)
        x = self.kernel.inputs(x)
        if self.observed and len(x):
            check_alike(self.observed.x, x)
        return x, x.shape if isinstance(x, Pairs) else (len(x),)

    def _prior_mean(self, x: Inputs) -> Evaluation:
        """The mean, and a pullback that covers all the parameters of the process."""
        value, pullback = self.prior_mean.evaluate(x)
        others = [np.zeros(())] * (len(self.kernel.parameters()) + 1)
        return value, lambda weights: [*others, *pullback(weights)]

    @property
    def _data(self) -> Observations:
        assert self.observed
        return self.observed

    @cached_property
    def _residual(self) -> Array:
        return self._data.y - self._prior_mean(self._data.x)[0]

    def _floor(self, x: Inputs, *, extra: bool = False) -> Evaluation:
        """The least noise: one for each output, since their sizes may differ, or one for all."""
        floors, pullback = noise_floor(self.kernel, x, extra=extra)
        if self.noise.value.shape not in ((), floors.shape):
            raise ValueError(f"the noise {self.noise} must be one number, or one for each output")
        if self.noise.value.ndim or not self.kernel.one_noise:
            return floors, pullback
        floor, scatter = gather(floors, np.array(floors.argmax()))
        return floor, lambda weights: pullback(scatter(weights))

    def _noise(self) -> Evaluation:
        """The noise in each observation, and a pullback to the kernel and `noise`."""
        own, known = self.noise.value, self._data.variance
        floor, to_kernel = self._floor(self._data.x)
        if has_known := known.any():
            floor = floor - known.min()
        raised = floor > own
        noise, to_noise = per_output(np.maximum(own, floor) if raised.any() else own, self._data.x)

        def pullback(weights: Array) -> list[Array]:
            summed = to_noise(weights)
            if not raised.any():
                return [*[np.zeros(())] * len(self.kernel.parameters()), summed]
            in_own = summed * ~raised
            return [*to_kernel(np.asarray(summed * raised)), in_own if own.ndim else in_own.sum()]

        return (noise + known if has_known else noise), pullback

    @cached_property
    def _factorised(self) -> Solver:
        return self.solver(self.kernel, self._data.x, self._noise()[0])

    def _evidence(self) -> float:
        return self._factorised.log_density(self._residual) if self.observed else 0.0

    def _score(self) -> tuple[float, list[Array]]:
        """The log density of all that has been observed, and its gradient in every parameter."""
        gradients = [np.zeros(p.value.shape) for p in self.parameters().values()]
        if not self.observed:
            return 0.0, gradients
        (noise, through_noise), (x, y) = self._noise(), (self.observed.x, self.observed.y)
        if type(self.prior_mean) is Mean:
            score, in_mean = self.solver(self.kernel, x, noise).score(y), []
        else:
            mean, through_mean = self._prior_mean(x)
            score = self.solver(self.kernel, x, noise).score(y - mean)
            in_mean = through_mean(-score.values)
        for parts in score.kernel, through_noise(score.noise), in_mean:
            for total, part in zip(gradients, parts, strict=False):
                total += part
        return score.value, gradients
