"""Kernels with a state-space form, on any inputs of one dimension and any noise: linear time."""

from functools import cached_property, lru_cache
from math import factorial
from operator import mul
from typing import Any

import numpy as np

from mixgp.arrays import LOG_2PI, Array, as_columns
from mixgp.covariance.kernel import Kernel
from mixgp.covariance.terms import INSTANT, Terms
from mixgp.solvers.base import Score, Solver, check_pivots

MOST_STATES = 2000


@lru_cache(maxsize=16)
def _layout(shapes: tuple[tuple[int, bool], ...]) -> tuple[Array, Array, Array]:
    """`code`, `blocks` and h for terms of these orders, each of which turns or does not.

    A term is a Jordan block, whose k-th diagonal is lag^k / k! times a decay, and times a rotation
    if it turns. The table has a row of zeros, then each diagonal's cosine, sine and minus sine.
    """
    d = sum(order * (1 + turns) for order, turns in shapes)
    code, blocks, h = np.zeros((d, d), np.uint32), np.zeros((d, 2), int), np.zeros(d)
    row, first = 1, 0
    for order, turns in shapes:
        width, count = (2, 3) if turns else (1, 1)
        rotation, end = np.array([[0, 1], [2, 0]])[:width, :width], first + order * width
        for a, b in zip(*np.triu_indices(order), strict=True):
            top, left = first + a * width, first + b * width
            code[top : top + width, left : left + width] = row + (b - a) * count + rotation
        h[first], blocks[first:end] = 1, (first, end)
        row, first = row + order * count, end
    return code, blocks, h


def _transitions(rates: list[complex], orders: list[int], times: Array) -> Array:
    """The table that `_layout` describes, for the step to each time and one more of no length."""
    lags = np.zeros(len(times) + 1)
    np.subtract(times[1:], times[:-1], out=lags[1:-1])
    counts = [3 if rate.imag else 1 for rate in rates]
    table, row = np.empty((1 + sum(map(mul, orders, counts)), len(lags))), 1
    table[0] = 0.0
    for rate, order, count in zip(rates, orders, counts, strict=True):
        rows = table[row : (row := row + order * count)].reshape(order, count, -1)
        np.exp(np.multiply(lags, -rate.real, out=rows[0, 0]), out=rows[0, 0])
        if rate.imag:
            cosine, sine = np.cos(rate.imag * lags), np.sin(rate.imag * lags)
            rows[0] = rows[0, 0] * np.stack([cosine, sine, -sine])
        for k in range(1, order):
            np.multiply(rows[k - 1], lags / k if k > 1 else lags, out=rows[k])
    return table


class Chain:
    """A Kalman filter's covariances along rising times. Infinite noise marks a time unobserved.

    Given `rows` of values, it prepares for a gradient: it sweeps forward through them in place, and
    `g` has a row for each parameter after the kernel's own. Those may need a state more a term.
    """

    def __init__(self, terms: Terms, times: Array, noise: Array, rows: Array | None = None) -> None:
        from mixgp.solvers import sweeps

        orders, columns = [], []
        for rate, p in terms.items():
            used = p[:1] if rows is None else p
            orders.append(1 + max(used.nonzero()[1].tolist(), default=0))
            scaled = used[:, : orders[-1]] * [complex(factorial(k)) for k in range(orders[-1])]
            columns.append(scaled.view(float) if rate.imag else scaled.real)
        self.sweeps, self.g = sweeps, np.concatenate(columns, axis=1)
        code, blocks, self.h = _layout(
            tuple(zip(orders, (z.imag != 0 for z in terms), strict=True))
        )
        table = _transitions(list(terms), orders, times)
        h = tuple(self.h.tolist()) if len(self.h) <= sweeps.SMALL else self.h
        self.u, self.gain = np.empty((len(times), len(self.h))), np.empty(len(times))
        self._forward = table, code, blocks, h, self.u, self.gain
        self._backward = table, code.T.copy(), blocks, h, self.u, self.gain
        rows = np.zeros((1, len(times))) if rows is None else rows
        sweeps.factor(self._forward, self.g[0].copy(), np.array(noise), rows[0])
        self.sweep(rows[1:], forward=True, invert=True)
        check_pivots((self.gain.min() >= 0) / (1 + self.gain.max() * (self.g[0] @ self.h)))

    def sweep(self, rows: Array, *, forward: bool, invert: bool = False) -> Array:
        """Change the rows in place."""
        model, total = self._forward if forward else self._backward, np.zeros(len(self.h))
        if len(rows):
            self.sweeps.sweep(model, rows, total, forward, invert)
        return total

    def whiten(self, rows: Array) -> None:
        """Turn y, in place, into K^-1 y / gain: at a time unobserved, minus the posterior mean."""
        self.sweep(rows, forward=True, invert=True)
        self.sweep(rows, forward=False, invert=True)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        rows = rng.standard_normal((count, len(self.gain))) / np.sqrt(self.gain)
        self.sweep(rows, forward=True)
        return rows

    def smooth(self, rows: Array) -> tuple[Array, Array]:
        """Finish whitening rows that were swept forward. Gives the variance that later values
        explain at each time, and most of the gradient in g.
        """
        later, total = np.empty(len(self.gain)), self.sweep(rows[1:], forward=False, invert=True)
        self.sweeps.smooth(self._backward, rows[0], len(rows), later, total)
        return later, total


class StateSpace(Solver):
    """Times may repeat, and come in any order. A periodic kernel is cut off only where its
    harmonics fall below rounding, so this solver is as exact as the others.
    """

    def __init__(self, kernel: Kernel, x: Array, noise: Array | float = 0.0) -> None:
        super().__init__(kernel, x, noise)
        if not isinstance(x, np.ndarray) or x.shape[1] != 1 or kernel.states > MOST_STATES:
            raise ValueError(
                "the state-space solver needs inputs of one dimension, and a kernel made of "
                f"Matern, cosine, periodic, constant and white ones, up to {MOST_STATES} states"
            )
        self.terms, self.times = kernel.terms(), x[:, 0]
        self.order: Any = slice(None)
        self.undo: Any = slice(None)
        self.white = None
        if not (self.times[1:] > self.times[:-1]).all():
            self.order = np.argsort(self.times, kind="stable")
            self.undo = np.argsort(self.order)
        elif len(self.terms) > 1:
            self.white = self.terms.get(INSTANT)

    def _chain(self, rows: Array | None = None) -> Chain:
        terms, noise = self.terms, self.noise[self.order]
        if self.white is not None:  # where no time repeats it is only noise, and needs no state
            terms = {rate: p for rate, p in terms.items() if rate != INSTANT}
            noise = noise + self.white[0, 0].real
        return Chain(terms, self.times[self.order], noise, rows)

    @cached_property
    def _plain(self) -> Chain:
        return self._chain()

    def _rows(self, y: Array) -> Array:
        return np.array(as_columns(y)[self.order].T, float, order="C")

    def _columns(self, rows: Array, shape: tuple[int, ...]) -> Array:
        return rows.T[self.undo].reshape(shape)

    def solve(self, y: Array) -> Array:
        self._plain.whiten(rows := self._rows(y))
        return self._columns(rows * self._plain.gain, y.shape)

    def multiply(self, y: Array) -> Array:
        rows = self._rows(y) / self._plain.gain
        for forward in False, True:
            self._plain.sweep(rows, forward=forward)
        return self._columns(rows, y.shape)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self._columns(self._plain.draw(count, rng), (len(self.x), count))

    def log_density(self, y: Array) -> float:
        return self._density(self._plain, y, self.solve(y))

    def _density(self, chain: Chain, y: Array, solved: Array) -> float:
        log_determinant = -as_columns(y).shape[1] * np.log(chain.gain).sum()
        return float(-0.5 * (np.vdot(y, solved) + log_determinant + y.size * LOG_2PI))

    def score(self, y: Array) -> Score:
        """The covariance is linear in g, and the gradient in g falls out of the backward sweeps."""
        chain = self._chain(rows := self._rows(y))
        noise, in_g = chain.smooth(rows)
        # In place, since at this speed fresh memory costs as much as the recursions do.
        noise *= chain.gain
        noise += 1
        noise *= chain.gain
        noise *= -0.5 * len(rows)
        rows *= chain.gain
        noise += np.einsum("bn,bn,->n", rows, rows, 0.5)
        in_white = noise.sum()
        slopes = chain.g[1:] @ (in_g + chain.h * in_white)
        if self.white is not None:
            slopes += in_white * self.white[1:, 0].real
        solved = self._columns(rows, y.shape)
        return Score(self._density(chain, y, solved), list(slopes), noise[self.undo], -solved)

    def _with(self, targets: Array, noise: float) -> tuple[Chain, Array, Array]:
        """A chain through the inputs and the targets, and where each of those falls in it."""
        times = np.r_[self.times, targets[:, 0]]
        order = np.argsort(times, kind="stable")
        noises = np.r_[self.noise, np.full(len(targets), noise)]
        inputs, others = np.split(np.argsort(order), [len(self.x)])
        return Chain(self.terms, times[order], noises[order]), inputs, others

    def mean(self, y: Array, targets: Array) -> Array:
        chain, inputs, others = self._with(targets, np.inf)
        rows = np.zeros((as_columns(y).shape[1], len(chain.gain)))
        rows[:, inputs] = as_columns(y).T
        chain.whiten(rows)
        return -rows[:, others].T.reshape(len(targets), *y.shape[1:])

    def variance(self, targets: Array) -> Array:
        chain, _, others = self._with(targets, np.inf)
        later = chain.smooth(np.zeros((1, len(chain.gain))))[0]
        return (chain.u[others] @ chain.h - later[others]).clip(0)

    def sample(self, y: Array, targets: Array, count: int, rng: np.random.Generator) -> Array:
        """Matheron's rule: a prior draw, moved by the mean of its misfit to the values."""
        chain, inputs, others = self._with(targets, 1e-9 * self.kernel.diagonal(self.x[:1])[0])
        prior = chain.draw(count, rng).T
        return prior[others] + self.mean(y[:, None] - prior[inputs], targets)
