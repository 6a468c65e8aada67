"""One sweep over a mixing with a prior. f is linear in the weights given the latents, and back.

The same sweep is a Gibbs step or a mean-field update, according to what it keeps of each
conditional. Latents are whitened: tap l of latent i at pair a is `roots[i][a, l] @ latents[i]`.
"""

from itertools import permutations
from typing import NamedTuple

import numpy as np
from scipy.linalg import expm, solve_triangular

from mixgp.arrays import LOG_2PI, Array
from mixgp.covariance.parameters import Parameter
from mixgp.inference.conjugate import Expect, gamma_bound
from mixgp.inference.priors import GaussianPrior, Scales
from mixgp.multioutput.bases import thin_root
from mixgp.multioutput.filters import Lags
from mixgp.multioutput.hierarchy import DynamicMixing, padded
from mixgp.multioutput.pairs import Pairs

LARGEST = 5_000
"""Distinct values of one latent. Its covariance is decomposed densely."""
_MODULATIONS = 2


class State(NamedTuple):
    weights: Array
    """(p, m, taps * functions, columns)"""
    scales: Scales
    noise: Array
    """Its precision: one number, or one for each output."""
    latents: Array = np.empty((0, 1))
    """(r, columns)"""
    fitted: Array = np.empty(0)
    """The mean of f at the data."""


class Bilinear:
    def __init__(
        self, kernel: DynamicMixing, prior: GaussianPrior, noise: Parameter, x: Pairs, y: Array
    ) -> None:
        self.prior, self.noise, self.y = prior, noise, y
        self.shape = p, m, taps, size = kernel.weights.value.shape
        self.functions = kernel.basis(x.points)[x.index]
        unit = np.linalg.svd(self.functions, full_matrices=False)[0] * len(y) ** 0.5
        unit = np.pad(unit, ((0, 0), (0, size - unit.shape[1])))
        # Multiplying by each of these orthonormal functions, as a map of the weights.
        self.products = np.einsum(
            "an,nb,nc->abc", np.linalg.pinv(self.functions), self.functions, unit
        )
        self.rows = [np.flatnonzero(x.output == j) for j in range(p)]
        self.group = x.output if noise.value.ndim else np.zeros(len(y), int)
        self.noise_shape = 1 + np.bincount(self.group, minlength=noise.value.size) / 2
        self.roots = _roots(kernel, x)
        edges = np.cumsum([0, *(root.shape[-1] for root in self.roots)])
        self.spans = list(map(slice, edges, edges[1:]))
        self.shears = _shears(self.roots)
        self.centre = padded(np.broadcast_to(prior.mean, (p, m)), (p, m, taps * size))
        self.metric = np.kron(_tap_precision(kernel, prior), np.eye(size))

    def start(self, weights: Array) -> State:
        p, m = self.shape[:2]
        noise = 1 / self.noise.value.ravel()
        return State(weights.reshape(p, m, -1, 1), self.prior.start(p, m), noise)

    def sweep(self, state: State, keep: Expect) -> State:
        precision = np.broadcast_to(self.prior.precision(state.scales), self.shape[:2])
        noise = state.noise[self.group]
        latents = keep.gaussian(*self._latents(state.weights, noise))
        taps = self._taps(latents)
        weights = self._weights(taps, precision, noise, keep)
        fitted, errors = self._errors(self._loadings(weights), taps)
        self._slide(weights, latents, precision, keep)
        scales = self.prior.update(state.scales, self._squares(weights), len(self.metric), keep)
        if not self.noise.fixed:
            rate = self.noise.value.ravel() + errors / 2
            state = state._replace(noise=keep.gamma(self.noise_shape, rate))
        return State(weights, scales, state.noise, latents, fitted)

    def flip(self, state: State, rng: np.random.Generator) -> State:
        """A Gibbs step to the mirror image of each column of H whose prior has a mean. No data
        can tell the two apart, and no sweep would cross from one to the other.
        """
        weights, precision = state.weights.copy(), self.prior.precision(state.scales)
        gains = (precision * (self._squares(weights) - self._squares(-weights))).sum(0) / 2
        for i in np.flatnonzero(self.centre.any((0, 2))):
            weights[:, i] *= -1 if gains[i] > rng.logistic() else 1
        return state._replace(weights=weights)

    def modulate(self, state: State, rng: np.random.Generator) -> State:
        """Metropolis steps that multiply a column of H by a function of time, with the latents
        integrated out. A sweep hardly moves that way, as the latent would have to shrink to match.
        """
        p, m, taps, size = self.shape
        if size == 1:
            return state
        precision = self.prior.precision(state.scales)

        def log_density(weights: Array) -> float:
            matrix, shift = self._latents(weights, state.noise[self.group])
            lower = np.linalg.cholesky(matrix)
            centre = solve_triangular(lower, shift, lower=True, check_finite=False)
            fit = centre @ centre - np.sum(precision * self._squares(weights))
            return fit / 2 - np.log(lower.diagonal()).sum()

        weights, density = state.weights, log_density(state.weights)
        for i in rng.integers(m, size=_MODULATIONS):
            change = self.products @ rng.normal(
                0, (2 / size / self.roots[i].shape[-1]) ** 0.5, size
            )
            trial = weights.copy()
            trial[:, i] = (expm(change) @ weights[:, i].reshape(-1, size, 1)).reshape(p, -1, 1)
            proposed = log_density(trial)
            if proposed - density + p * taps * change.trace() > -rng.exponential():
                weights, density = trial, proposed
        return state._replace(weights=weights)

    def bound(self, state: State) -> float:
        """The mean-field lower bound on log p(y)."""
        p, m = self.shape[:2]
        _, errors = self._errors(self._loadings(state.weights), self._taps(state.latents))
        total = -0.5 * (state.noise @ errors + len(self.y) * LOG_2PI)
        if self.noise.fixed:
            total += 0.5 * np.log(state.noise[self.group]).sum()
        else:
            rate = self.noise.value.ravel()
            total += gamma_bound(state.noise, self.noise_shape, 1.0, rate) + np.log(rate).sum()
        for columns in state.latents, *state.weights.reshape(p, m * len(self.metric), -1):
            total += np.linalg.slogdet(columns[:, 1:])[1] + len(columns) / 2
        total += self.prior.bound(state.scales, p, m, len(self.metric))
        total += 0.5 * p * m * np.linalg.slogdet(self.metric)[1]
        squares = self.prior.precision(state.scales) * self._squares(state.weights)
        return float(total - 0.5 * (squares.sum() + np.sum(state.latents**2)))

    def _loadings(self, weights: Array) -> Array:
        """(pairs, m * taps, columns): the row of H at each pair."""
        _, m, taps, size = self.shape
        loadings = np.empty((len(self.y), m * taps, weights.shape[-1]))
        for rows, own in zip(self.rows, weights, strict=True):
            loadings[rows] = (self.functions[rows] @ own.reshape(m * taps, size, -1)).swapaxes(0, 1)
        return loadings

    def _taps(self, latents: Array) -> Array:
        """(pairs, m * taps, columns): what that row multiplies."""
        parts = zip(self.roots, self.spans, strict=True)
        return np.hstack([np.tensordot(root, latents[span], 1) for root, span in parts])

    def _latents(self, weights: Array, noise: Array) -> tuple[Array, Array]:
        """The precision of the latents given the weights, and that times their mean."""
        (_, m, taps, _), loadings = self.shape, self._loadings(weights)
        second = (noise[:, None, None] * _second(loadings)).reshape(-1, m, taps, m, taps)
        first = ((noise * self.y)[:, None] * loadings[..., 0]).reshape(-1, m, taps)
        precision, shift = np.eye(self.spans[-1].stop), np.empty(self.spans[-1].stop)
        for i, (root, span) in enumerate(zip(self.roots, self.spans, strict=True)):
            flat = root.reshape(-1, root.shape[-1]).T
            shift[span] = flat @ first[:, i].ravel()
            for k in range(i + 1):  # Cholesky reads the lower triangle alone
                weighted = second[:, i, :, k] @ self.roots[k]
                precision[span, self.spans[k]] += flat @ weighted.reshape(flat.shape[1], -1)
        return precision, shift

    def _weights(self, taps: Array, precision: Array, noise: Array, keep: Expect) -> Array:
        second, weights = _second(taps), []
        for rows, links, centre in zip(self.rows, precision, self.centre, strict=True):
            functions, prior = self.functions[rows], np.kron(np.diag(links), self.metric)
            weighted = noise[rows, None] * functions
            gram = np.tensordot(second[rows], weighted[:, :, None] * functions[:, None], (0, 0))
            shift = (taps[rows, :, 0].T * self.y[rows]) @ weighted
            gram = gram.swapaxes(1, 2).reshape(prior.shape)
            weights.append(keep.gaussian(prior + gram, prior @ centre.ravel() + shift.ravel()))
        return np.reshape(weights, (*self.centre.shape, -1))

    def _errors(self, loadings: Array, taps: Array) -> tuple[Array, Array]:
        """The mean of f, and the expected sum of squared errors behind each noise."""
        fitted = (loadings[..., 0] * taps[..., 0]).sum(1)
        squares = self.y * (self.y - 2 * fitted) + (_second(loadings) * _second(taps)).sum((1, 2))
        return fitted, np.bincount(self.group, squares, self.noise.value.size)

    def _centred(self, weights: Array) -> Array:
        return weights - padded(self.centre, weights.shape)

    def _squares(self, weights: Array) -> Array:
        centred = self._centred(weights)
        return (centred * (self.metric @ centred)).sum((2, 3))

    def _slide(self, weights: Array, latents: Array, precision: Array, keep: Expect) -> None:
        """Move, in place, along the ridges on which f is constant, where a sweep only crawls."""
        for (i, k), into in self.shears.items():  # x_i gains some x_k, and H_k loses as much H_i
            gained = into @ latents[self.spans[k]]
            lost = precision[:, k, None, None] * (self.metric @ weights[:, i])
            curvature = np.vdot(gained, gained) + np.vdot(lost, weights[:, i])
            slope = np.vdot(lost, self._centred(weights)[:, k])
            slope -= np.vdot(gained, latents[self.spans[i]])
            amount = keep.gaussian(np.array([[curvature]]), np.array([slope]))[0, 0]
            latents[self.spans[i]] += amount * gained
            weights[:, k] -= amount * weights[:, i]
        squares = (precision * self._squares(weights)).sum(0)
        for i in np.flatnonzero(~self.centre.any((0, 2))).tolist():  # H_i grows as x_i shrinks
            own = latents[self.spans[i]]
            factor = keep.stretch(self.centre[:, i].size - len(own), squares[i], np.sum(own**2))
            own /= factor
            weights[:, i] *= factor


def _second(columns: Array) -> Array:
    return columns @ columns.swapaxes(1, 2)


def _roots(kernel: DynamicMixing, x: Pairs) -> list[Array]:
    """For each latent, (pairs, taps, r): a root of the covariance of all its taps."""
    output = x.output * kernel.filter.by_output
    reads = np.stack([np.column_stack([tap.x, output]) for tap in kernel.filter.taps(x)], 1)
    distinct, index = np.unique(reads.reshape(-1, reads.shape[-1]), axis=0, return_inverse=True)
    if len(distinct) > LARGEST:
        raise ValueError(
            f"each latent has {len(distinct):,} values, past the limit of {LARGEST:,} for a "
            "prior on the mixing; fit the mixing instead"
        )
    at = Pairs(distinct[:, :-1], distinct[:, -1].astype(int))
    covariances = (
        kernel.filter.covariance(latent, i, at[:, None], at[None])[0]
        for i, latent in enumerate(kernel.latents)
    )
    return [thin_root(matrix, 1e-8)[index.reshape(reads.shape[:2])] for matrix in covariances]


def _shears(roots: list[Array]) -> dict[tuple[int, int], Array]:
    """For each latent i that can express latent k, the map from k's coordinates to i's."""
    flat, shears = [root.reshape(-1, root.shape[-1]) for root in roots], {}
    for i, k in permutations(range(len(roots)), 2):
        into = np.linalg.lstsq(flat[i], flat[k])[0]
        if np.linalg.norm(flat[i] @ into - flat[k]) < 1e-4 * np.linalg.norm(flat[k]):
            shears[i, k] = into
    return shears


def _tap_precision(kernel: DynamicMixing, prior: GaussianPrior) -> Array:
    if prior.over_lags is None:
        return np.eye(kernel.filter.size)
    if not isinstance(kernel.filter, Lags):
        raise ValueError("a prior over lags needs the filter Lags")
    covariance = prior.over_lags(kernel.filter.lags)
    return np.linalg.inv(covariance + 1e-6 * np.diag(covariance.diagonal()))
