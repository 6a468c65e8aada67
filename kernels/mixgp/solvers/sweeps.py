"""The recursions of the state-space solver.

The covariance of inputs i > j is h' A_i ... A_(j+1) g, where entry (a, b) of the transition A_i is
`table[code[a, b], i]`. A is block diagonal, and `blocks[a]` gives the ends of a's block. A small h
is passed as a tuple: its length is then known when compiling, and every loop over states unrolls.

A `model` is (table, code, blocks, h, u, gain). Each recursion mostly waits on its own last step, so
`factor` and `smooth` also make an inverse sweep through one row of `values`, at little cost.
"""

from typing import Any

import numpy as np
from numba import carray, types
from numba.core import cgutils
from numba.extending import intrinsic

from mixgp.arrays import Array
from mixgp.solvers.compiled import compiled, inlined

SMALL = 4


def _on_stack(typing_context: Any) -> Any:
    """Room for a small matrix on the stack, from where the compiler can move it into registers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_data_type(types.float64), size=SMALL**2)

    return types.CPointer(types.float64)(), generate


_stack: Any = intrinsic(_on_stack)


@inlined
def _zeros(room: Any, rows: int, d: int) -> Array:
    matrix = carray(room, (rows, d)) if d <= SMALL else np.empty((rows, d))
    for a in range(rows):
        for b in range(d):
            matrix[a, b] = 0.0
    return matrix


@inlined
def _span(blocks: Array, a: int, d: int) -> tuple[int, int]:
    return (0, d) if d <= SMALL else (blocks[a, 0], blocks[a, 1])


@inlined
def _propagate(matrix: Array, half: Array, step: Array, code: Array, blocks: Array, d: int) -> None:
    """matrix <- A matrix A', for a symmetric matrix."""
    for a in range(d):
        for c in range(d):
            half[a, c] = 0.0
        first, last = _span(blocks, a, d)
        for b in range(first, last):
            entry = step[code[a, b]]
            for c in range(d):
                half[a, c] += entry * matrix[b, c]
    for a in range(d):
        first, last = _span(blocks, a, d)
        for c in range(a + 1):
            total = 0.0
            for b in range(first, last):
                total += step[code[a, b]] * half[c, b]
            matrix[a, c] = matrix[c, a] = total


@inlined
def _filter(
    states: Array,
    model: tuple[Any, ...],
    i: Any,
    values: Array,
    total: Array,
    forward: bool,
    invert: bool,
) -> None:
    """Input i's turn in a sweep. It hears the state and then adds to it: forward, it hears through
    h and adds along u; backward, the reverse. `total` gathers the state times what was added.
    """
    table, code, blocks, h, u, gain = model
    d, given, heard = len(h), values[i], 0.0
    for a in range(d):
        heard += states[0, a] * (h[a] if forward else u[i, a])
    values[i] = given - heard if invert else given + heard
    added = gain[i] * (given - heard if invert else given)
    for a in range(d):
        total[a] += added * states[0, a]
        states[1, a] = states[0, a] + added * (u[i, a] if forward else h[a])
    step = i + np.uint64(forward)
    for a in range(d):
        moved = 0.0
        first, end = _span(blocks, a, d)
        for b in range(first, end):
            moved += table[code[a, b], step] * states[1, b]
        states[0, a] = moved


@compiled
def sweep(model: tuple[Any, ...], rows: Array, total: Array, forward: bool, invert: bool) -> None:
    """With K = L D L', apply L (forward) or D L' D^-1 (backward), or the inverse, to each row."""
    n = rows.shape[1]
    for values in rows:
        states = _zeros(_stack(), 2, len(model[3]))
        for k in range(n):
            i = np.uint64(k if forward else n - 1 - k)
            _filter(states, model, i, values, total, forward, invert)


@compiled
def factor(model: tuple[Any, ...], g: Array, noise: Array, values: Array) -> None:
    """The Kalman filter's covariances. Fills `u` with each input's covariance with the state, given
    earlier values, and `gain` with the inverse variance of its innovation.
    """
    table, code, blocks, h, u, gain = model
    d = len(h)
    explained, half = _zeros(_stack(), d, d), _zeros(_stack(), d, d)
    states, unused = _zeros(_stack(), 2, d), _zeros(_stack(), 1, d)[0]
    for i in range(np.uint64(len(noise))):
        _propagate(explained, half, table[:, i], code, blocks, d)
        variance = noise[i]
        for a in range(d):
            left = g[a]
            for b in range(d):
                left -= explained[a, b] * h[b]
            u[i, a] = left
            variance += h[a] * left
        gain[i] = inverse = 1.0 / variance
        for a in range(d):
            for b in range(d):
                explained[a, b] += u[i, a] * u[i, b] * inverse
        _filter(states, model, np.uint64(i), values, unused, True, True)


@compiled
def smooth(model: tuple[Any, ...], values: Array, count: int, later: Array, total: Array) -> None:
    """The smoother's information N about the state from later values (Bryson and Frazier). Fills
    `later` with u' N u, the variance that they explain, and adds `count` N u gain to `total`.
    """
    table, code, blocks, h, u, gain = model
    d, n = len(h), len(gain)
    information, half = _zeros(_stack(), d, d), _zeros(_stack(), d, d)
    states, along = _zeros(_stack(), 2, d), _zeros(_stack(), 1, d)[0]
    for k in range(n):
        i = np.uint64(n - 1 - k)
        explained = 0.0
        for a in range(d):
            entry = 0.0
            for b in range(d):
                entry += information[a, b] * u[i, b]
            explained += entry * u[i, a]
            along[a] = entry * gain[i]
            total[a] += count * along[a]
        later[i] = explained
        precision = gain[i] * (1.0 + gain[i] * explained)
        for a in range(d):
            for b in range(d):
                information[a, b] += h[a] * (precision * h[b] - along[b]) - along[a] * h[b]
        _propagate(information, half, table[:, i], code, blocks, d)
        _filter(states, model, i, values, total, False, True)
