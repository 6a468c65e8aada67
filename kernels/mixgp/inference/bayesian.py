"""A mixing with a prior on its weights, by MCMC or by variational inference."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mixgp.arrays import Array, Seed, as_points
from mixgp.inference.bilinear import Bilinear
from mixgp.inference.conjugate import Draw, Expect
from mixgp.inference.diagnostics import effective_sample_size, r_hat
from mixgp.inference.priors import GaussianPrior
from mixgp.multioutput.hierarchy import DynamicMixing
from mixgp.multioutput.mixing import Mixing
from mixgp.multioutput.pairs import Pairs
from mixgp.process import GP

COMPONENTS = 64
"""How many draws of the weights a prediction averages over. Each costs one factorisation."""


@dataclass(frozen=True, eq=False)
class MixingPosterior:
    """Draws of the weights and the noise. Given one, f is an exact Gaussian process."""

    process: GP
    """Conditioned on the data, with the weights that inference started from."""
    weights: Array
    """(chains, draws, p, m, taps, functions). Arbitrary signs and orders are made to agree."""
    noise: Array
    """(chains, draws), or (chains, draws, p)."""
    fitted: Array | None = None
    """From MCMC, (chains, draws, observations): f at the data, less its prior mean."""
    bounds: Array | None = None
    """From variational inference, the lower bound on log p(y) after each sweep."""

    def diagnostics(self) -> dict[str, tuple[float, float]]:
        """The worst R-hat and effective sample size among the weights, noises and fitted values."""
        if self.fitted is None:
            raise ValueError("variational draws are independent: see `bounds` for convergence")
        named = {"weights": self.weights, "fitted": self.fitted}
        named |= {} if self.process.noise.fixed else {"noise": self.noise}
        return {
            name: (float(r_hat(draws).max()), float(effective_sample_size(draws).min()))
            for name, draws in named.items()
        }

    def matrix(self, x: ArrayLike) -> Array:
        """(n, p, m, taps, draws): H at each input."""
        functions = self.process.kernel.basis(as_points(x))  # type: ignore[attr-defined]
        return np.einsum("sjilb,nb->njils", np.concatenate(self.weights), functions)

    def mean(self, x: Any) -> Array:
        return np.mean([self._given(k).mean(x) for k in self._spaced(COMPONENTS)], axis=0)

    def variance(self, x: Any, *, noisy: bool = False) -> Array:
        given = map(self._given, self._spaced(COMPONENTS))
        means, variances = np.stack([(f.mean(x), f.variance(x, noisy=noisy)) for f in given], 1)
        return variances.mean(0) + means.var(0)

    def sample(self, x: Any, count: int = 1, seed: Seed = None, *, noisy: bool = False) -> Array:
        """Joint draws of f, or with `noisy` of new observations, along a last axis."""
        rng = np.random.default_rng(seed)
        chosen = rng.choice(self._spaced(COMPONENTS), count)
        parts = zip(*np.unique(chosen, return_counts=True), strict=True)
        draws = [self._given(k).sample(x, share, rng, noisy=noisy) for k, share in parts]
        return np.concatenate(draws, -1)[..., rng.permutation(count)]

    def _spaced(self, count: int) -> Array:
        total = self.noise.shape[0] * self.noise.shape[1]
        return np.linspace(0, total - 1, min(count, total)).astype(int)

    def _given(self, k: int) -> GP:
        at = divmod(k, self.noise.shape[1])
        return self.process.with_values(
            {"kernel.weights": self.weights[at], "noise": self.noise[at]}
        )


class BayesianMixing:
    """A process whose kernel is a `Mixing` or `DynamicMixing`, with a prior on the weights.

    The kernel's weights are where inference starts. The latents, filter and mean stay as they
    are, so fit them first. Unless the noise is fixed, its precision has an exponential prior
    whose mean is one over the process's noise.
    """

    def __init__(self, process: GP, prior: GaussianPrior | None = None) -> None:
        kernel = process.kernel
        if isinstance(kernel, Mixing):
            kernel = DynamicMixing(kernel.matrix.value, kernel.columns)
        if not isinstance(kernel, DynamicMixing):
            raise ValueError("a prior on the mixing needs a Mixing or a DynamicMixing kernel")
        if process.observed or not process.noise.value.all():
            raise ValueError("a prior on the mixing needs a process with noise, not conditioned")
        if process.noise.written_as == "bounded":
            raise ValueError("the noise has a prior here, so it may be fixed but not bounded")
        self.kernel, self.prior = kernel, prior or GaussianPrior()
        self.process = GP(kernel, process.noise, process.prior_mean)

    def mcmc(
        self,
        x: Any,
        y: ArrayLike,
        draws: int = 500,
        warmup: int = 250,
        chains: int = 4,
        seed: Seed = None,
    ) -> MixingPosterior:
        """Gibbs sampling, from starts scattered about the kernel's weights."""
        if min(draws, chains) < 1 or warmup < 0:
            raise ValueError("draws and chains must be at least 1, and warmup not negative")
        (process, model), rng = self._given(x, y), np.random.default_rng(seed)
        start, keep, kept = self.kernel.weights.value, Draw(rng), []
        for _ in range(chains):
            state = model.start(start + rng.normal(0, 0.5 * np.mean(start**2) ** 0.5, start.shape))
            for step in range(warmup + draws):
                state = model.sweep(model.modulate(model.flip(state, rng), rng), keep)
                if step >= warmup:
                    kept.append((state.weights, 1 / state.noise, state.fitted))
        weights, noise, fitted = map(np.array, zip(*kept, strict=True))
        return MixingPosterior(
            process,
            self._aligned(weights[..., 0]).reshape(chains, draws, *start.shape),
            noise.reshape(chains, draws, *process.noise.value.shape),
            fitted=fitted.reshape(chains, draws, -1),
        )

    def variational(
        self, x: Any, y: ArrayLike, draws: int = 500, iterations: int = 1000, seed: Seed = None
    ) -> MixingPosterior:
        """Mean field between latents, weights and scales. It understates the weights' spread."""
        if min(draws, iterations) < 1 or not self.kernel.weights.value.any():
            raise ValueError("variational inference needs draws, iterations and a start not zero")
        (process, model), rng = self._given(x, y), np.random.default_rng(seed)
        state, bounds = model.start(self.kernel.weights.value), [-np.inf]
        for _ in range(iterations):
            state = model.sweep(state, Expect())
            bounds.append(model.bound(state))
            if bounds[-1] - bounds[-2] < 1e-6 * len(model.y):
                break
        normal = rng.standard_normal((draws, model.shape[0], state.weights.shape[-1]))
        normal[..., 0] = 1.0
        weights = np.einsum("jiwc,sjc->sjiw", state.weights, normal)
        noise = np.tile(1 / state.noise, (draws, 1))
        if not process.noise.fixed:
            noise *= model.noise_shape / rng.gamma(model.noise_shape, size=noise.shape)
        return MixingPosterior(
            process,
            weights.reshape(1, draws, *model.shape),
            noise.reshape(1, draws, *process.noise.value.shape),
            bounds=np.array(bounds[1:]),
        )

    def _given(self, x: Any, y: ArrayLike) -> tuple[GP, Bilinear]:
        process = self.process.condition(x, y)
        if not (data := process.observed):
            raise ValueError("every value is missing")
        assert isinstance(data.x, Pairs)
        residual = data.y - self.process.mean(data.x).ravel()
        return process, Bilinear(self.kernel, self.prior, process.noise, data.x, residual)

    def _aligned(self, weights: Array) -> Array:
        """Undo what no data can tell, in (draws, p, m, ...) weights: signs, and twins' order."""
        from scipy.optimize import linear_sum_assignment

        links = weights.shape[1:3]
        symmetric = ~np.broadcast_to(self.prior.mean, links).any(0)
        filters = [p.value for p in self.kernel.filter.parameters().values() if p.value.ndim == 2]
        traits = np.vstack([np.broadcast_to(self.prior.variance, links), *filters]).T.tolist()
        kinds = list(
            zip(self.kernel.latents, traits, np.where(symmetric, -1, range(links[1])), strict=True)
        )
        twins = np.array([[a == b for a in kinds] for b in kinds])
        aligned = []
        for draw, overlap in zip(
            weights, np.einsum("jiw,sjkw->sik", weights[-1], weights), strict=True
        ):
            places, order = linear_sum_assignment(np.where(twins, -np.abs(overlap), np.inf))
            flipped = symmetric & (overlap[places, order] < 0)
            aligned.append(draw[:, order] * np.where(flipped, -1, 1)[:, None])
        return np.array(aligned)
