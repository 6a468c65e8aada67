"""Kernels with a state-space form, on any inputs of one dimension and any noise: linear time."""

from functools import cached_property
from math import factorial
from typing import Any

import numpy as np

from mixgp.arrays import LOG_2PI, Array, as_columns
from mixgp.covariance.kernel import Kernel
from mixgp.covariance.terms import Terms
from mixgp.solvers.base import Score, Solver

MOST_STATES = 2000


class Chain:
    """A Kalman filter's covariances along rising times. Infinite noise marks a time unobserved."""

    def __init__(self, terms: Terms, times: Array, noise: Array, *, derivatives: bool) -> None:
        from mixgp.solvers import sweeps

        self.sweeps = sweeps
        self._realise(terms, np.diff(times, prepend=times[0], append=times[-1]), derivatives)
        self.u, self.gain = np.empty((len(times), len(self.h))), np.empty(len(times))
        sweeps.factor(*self._forward, self.g[0], np.array(noise), self.u, self.gain)
        if not 0 <= self.gain.min() <= self.gain.max() < np.inf:
            raise np.linalg.LinAlgError("the covariance is not positive definite")

    def _realise(self, terms: Terms, lags: Array, derivatives: bool) -> None:
        """Give each term a Jordan block. A derivative's polynomial may need one degree more."""
        used = {z: p if derivatives else p[:1] for z, p in terms.items()}
        orders = {z: 1 + np.flatnonzero(p.any(0)).max(initial=0) for z, p in used.items()}
        d = sum(order * (2 if z.imag else 1) for z, order in orders.items())
        table = np.empty((1 + sum(q * (3 if z.imag else 1) for z, q in orders.items()), len(lags)))
        code, blocks, self.h = np.zeros((d, d), np.uint32), np.zeros((d, 2), int), np.zeros(d)
        table[0], row, state, columns = 0.0, 1, 0, []
        for z, order in orders.items():
            width, count = (2, 3) if z.imag else (1, 1)
            rows = table[row : row + order * count].reshape(order, count, -1)
            np.exp(-z.real * lags, out=rows[0, 0])
            if z.imag:
                cosine, sine = np.cos(z.imag * lags), np.sin(z.imag * lags)
                rows[0] = rows[0, 0] * np.stack([cosine, sine, -sine])
            for k in range(1, order):
                np.multiply(rows[k - 1], lags / k, out=rows[k])
            rotation = np.array([[0, 1], [2, 0]])[:width, :width]
            for a, b in zip(*np.triu_indices(order), strict=True):
                top, left = state + a * width, state + b * width
                code[top : top + width, left : left + width] = row + (b - a) * count + rotation
            scaled = used[z][:, :order] * [factorial(k) for k in range(order)]
            columns.append(scaled.astype(complex).view(float) if z.imag else scaled.real)
            self.h[state], blocks[state : state + order * width] = 1, (state, state + order * width)
            row, state = row + order * count, state + order * width
        self.g = np.ascontiguousarray(np.hstack(columns))
        h = tuple(self.h) if d <= self.sweeps.SMALL else self.h
        self._forward, self._backward = (table, code, blocks, h), (table, code.T.copy(), blocks, h)

    def sweep(self, source: Array, feedback: Array, *, forward: bool) -> tuple[Array, Array]:
        heard, total = np.empty(source.shape), np.zeros(len(self.h))
        model, source = self._forward if forward else self._backward, np.ascontiguousarray(source)
        self.sweeps.sweep(*model, self.u, source, feedback, heard, total, forward)
        return heard, total

    def residuals(self, rows: Array) -> tuple[Array, Array]:
        """K^-1 y over the gain, which where nothing is observed is minus the posterior mean."""
        innovations = rows - self.sweep(rows * self.gain, self.gain, forward=True)[0]
        later, total = self.sweep(innovations * self.gain, self.gain, forward=False)
        innovations -= later
        return innovations, total

    def colour(self, innovations: Array) -> Array:
        """The values that have these innovations."""
        quiet = np.zeros(len(self.gain))
        return innovations + self.sweep(innovations * self.gain, quiet, forward=True)[0]

    def smooth(self) -> tuple[Array, Array]:
        later, total = np.empty(len(self.gain)), np.zeros(len(self.h))
        self.sweeps.smooth(*self._backward, self.u, self.gain, later, total)
        return later, total


class StateSpace(Solver):
    """Times may repeat, and come in any order. A periodic kernel is cut off only where its
    harmonics fall below rounding, so this solver is as exact as the others.
    """

    def __init__(self, kernel: Kernel, x: Array, noise: Array | float = 0.0) -> None:
        super().__init__(kernel, x, noise)
        if not isinstance(x, np.ndarray) or x.shape[1] != 1 or kernel.states > MOST_STATES:
            raise ValueError(
                "the state-space solver needs inputs of one dimension, and a kernel made of Matern, "
                f"cosine, periodic, constant and white ones with at most {MOST_STATES} states"
            )
        self.terms, self.times = kernel.terms(), x[:, 0]
        self.order: Any = slice(None)
        self.undo: Any = slice(None)
        if (self.times[1:] < self.times[:-1]).any():
            self.order = np.argsort(self.times, kind="stable")
            self.undo = np.argsort(self.order)

    def _chain(self, *, derivatives: bool) -> Chain:
        times, noise = self.times[self.order], self.noise[self.order]
        return Chain(self.terms, times, noise, derivatives=derivatives)

    @cached_property
    def _plain(self) -> Chain:
        return self._chain(derivatives=False)

    def _rows(self, y: Array) -> Array:
        return as_columns(y)[self.order].T

    def _columns(self, rows: Array, shape: tuple[int, ...]) -> Array:
        return rows.T[self.undo].reshape(shape)

    def solve(self, y: Array) -> Array:
        return self._columns(self._plain.residuals(self._rows(y))[0] * self._plain.gain, y.shape)

    def multiply(self, y: Array) -> Array:
        chain, rows = self._plain, self._rows(y)
        later = chain.sweep(rows, np.zeros(len(y)), forward=False)[0]
        return self._columns(chain.colour(rows / chain.gain + later), y.shape)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        innovations = rng.standard_normal((count, len(self.x))) / np.sqrt(self._plain.gain)
        return self._columns(self._plain.colour(innovations), (len(self.x), count))

    def log_density(self, y: Array) -> float:
        return self._density(self._plain, y, self.solve(y))

    def _density(self, chain: Chain, y: Array, solved: Array) -> float:
        log_determinant = -as_columns(y).shape[1] * np.log(chain.gain).sum()
        return float(-0.5 * (np.vdot(y, solved) + log_determinant + y.size * LOG_2PI))

    def score(self, y: Array) -> Score:
        """The covariance is linear in g, and the gradient in g falls out of the backward sweeps."""
        chain, rows = self._chain(derivatives=True), self._rows(y)
        solved, from_values = chain.residuals(rows)
        solved *= chain.gain
        later, from_determinant = chain.smooth()
        precision = chain.gain * (1 + chain.gain * later)
        noise = 0.5 * (np.einsum("bn,bn->n", solved, solved) - len(rows) * precision)
        slopes = chain.g[1:] @ (from_values + len(rows) * from_determinant + chain.h * noise.sum())
        shapes = [parameter.value.shape for parameter in self.kernel.parameters().values()]
        kernel = [slope.reshape(shape) for slope, shape in zip(slopes, shapes, strict=True)]
        solved = self._columns(solved, y.shape)
        return Score(self._density(chain, y, solved), kernel, noise[self.undo], -solved)

    def _with(self, targets: Array, noise: float) -> tuple[Chain, Array, Array]:
        """A chain through the inputs and the targets, and where each of those falls in it."""
        times = np.r_[self.times, targets[:, 0]]
        order = np.argsort(times, kind="stable")
        noises = np.r_[self.noise, np.full(len(targets), noise)]
        inputs, others = np.split(np.argsort(order), [len(self.x)])
        return Chain(self.terms, times[order], noises[order], derivatives=False), inputs, others

    def mean(self, y: Array, targets: Array) -> Array:
        chain, inputs, others = self._with(targets, np.inf)
        rows = np.zeros((as_columns(y).shape[1], len(chain.gain)))
        rows[:, inputs] = as_columns(y).T
        return -chain.residuals(rows)[0][:, others].T.reshape(len(targets), *y.shape[1:])

    def variance(self, targets: Array) -> Array:
        chain, _, others = self._with(targets, np.inf)
        return (chain.u[others] @ chain.h - chain.smooth()[0][others]).clip(0)

    def sample(self, y: Array, targets: Array, count: int, rng: np.random.Generator) -> Array:
        """Matheron's rule: a prior draw, moved by the mean of its misfit to the values."""
        chain, inputs, others = self._with(targets, 1e-9 * self.kernel.diagonal(self.x[:1])[0])
        prior = chain.colour(rng.standard_normal((count, len(chain.gain))) / np.sqrt(chain.gain)).T
        return prior[others] + self.mean(y[:, None] - prior[inputs], targets)
