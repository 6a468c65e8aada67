"""The inputs of a multi-output process: pairs of an input and an output's number."""

from collections.abc import Callable
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mixgp.arrays import Array, as_points


class Pairs:
    """Unrelated pairs: output `output[k]` at input `x[k]`.

    Each distinct input is kept once, in `points`, so that a scalar kernel is evaluated once for
    it. Pairs are indexed, and broadcast, like an array of their own shape.
    """

    points: Array
    """(u, d): the inputs."""
    index: Array
    """For each pair, its row of `points`."""
    output: Array
    """For each pair, the number of its output."""

    def __init__(self, x: ArrayLike, output: ArrayLike) -> None:
        self.points, self.index = np.unique(as_points(x), axis=0, return_inverse=True)
        self.output = _as_outputs(output)
        if self.output.shape != self.index.shape:
            raise ValueError(
                f"{len(self.index)} inputs cannot pair with {self.output.size} outputs"
            )

    @staticmethod
    def of(points: Array, index: Array, output: Array) -> "Pairs":
        pairs = object.__new__(Pairs)
        pairs.points, pairs.index, pairs.output = points, index, output
        return pairs

    @property
    def x(self) -> Array:
        """The input of each pair, with its dimensions along a last axis."""
        return self.points[self.index]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape in which values at these pairs are given and returned."""
        return self.index.shape

    @cached_property
    def outputs(self) -> Array:
        """The outputs that appear."""
        return np.flatnonzero(np.bincount(self.output.ravel()))

    def moved(self, points: Array) -> "Pairs":
        """The same pairs with other inputs in place of `points`: delayed ones, say."""
        return Pairs.of(points, self.index, self.output)

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, key: Any) -> "Pairs":
        return Pairs.of(self.points, self.index[key], self.output[key])


class Grid(Pairs):
    """The same outputs at every input. Values on it have shape (inputs, outputs).

    `outputs` is a count, for all of them, or the numbers of a subset.
    """

    def __init__(self, x: ArrayLike, outputs: Any) -> None:
        self.points = as_points(x)
        self.outputs = _as_outputs(np.arange(outputs) if np.ndim(outputs) == 0 else outputs)

    @cached_property
    def index(self) -> Array:  # type: ignore[override]
        return np.repeat(np.arange(len(self.points)), len(self.outputs))

    @cached_property
    def output(self) -> Array:  # type: ignore[override]
        return np.tile(self.outputs, len(self.points))

    def __len__(self) -> int:
        return len(self.points) * len(self.outputs)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.points), len(self.outputs)


Inputs = Array | Pairs


def check_alike(first: Inputs, second: Inputs) -> None:
    if isinstance(first, Pairs) != isinstance(second, Pairs):
        raise ValueError("pairs and bare inputs do not compare: use one or the other throughout")
    a, b = ((x.points if isinstance(x, Pairs) else x).shape[1] for x in (first, second))
    if a != b:
        raise ValueError(f"inputs of {a} and {b} dimensions do not compare")


def join(first: Inputs, second: Inputs) -> Inputs:
    """One set of inputs after another."""
    if isinstance(first, Pairs) and isinstance(second, Pairs):
        return Pairs(np.vstack([first.x, second.x]), np.r_[first.output, second.output])
    return np.concatenate([first, second])


def gather(table: Array, *indices: Array) -> tuple[Array, Callable[[Array], Array]]:
    """`table[indices]`, and the function that sums weights on the result back into the table."""

    def scatter(weights: Array) -> Array:
        flat: Any = sum(i * prod(table.shape[k + 1 :]) for k, i in enumerate(indices))
        flat = np.reshape(flat, (1,) * (weights.ndim - np.ndim(flat)) + np.shape(flat))
        repeated = tuple(axis for axis, size in enumerate(flat.shape) if size == 1)
        flat, weights = np.broadcast_arrays(flat, weights.sum(repeated, keepdims=True))
        return np.bincount(flat.ravel(), weights.ravel(), table.size).reshape(table.shape)

    return table[indices], scatter


def _as_outputs(output: Any) -> Array:
    numbers = np.atleast_1d(output)
    if numbers.size and (numbers.dtype.kind not in "iu" or numbers.min() < 0):
        raise ValueError("outputs are numbered by whole numbers from 0")
    return numbers.astype(np.intp)
