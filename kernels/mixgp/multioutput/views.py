"""Conversions between a scalar kernel on pairs and a kernel whose values are p x p matrices."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mixgp.arrays import Array
from mixgp.covariance.kernel import Evaluation, Kernel
from mixgp.covariance.parameters import Value, real
from mixgp.multioutput.pairs import Grid, Pairs, gather


def matrix_valued(kernel: Kernel) -> Callable[[ArrayLike, ArrayLike], Array]:
    """The function from n and n' inputs to their (n, n', p, p) covariances."""

    def blocks(a: ArrayLike, b: ArrayLike) -> Array:
        left, right = Grid(a, kernel.outputs or 1), Grid(b, kernel.outputs or 1)
        return kernel(left, right).reshape(left.shape + right.shape).swapaxes(1, 2)

    return blocks


class MatrixValued(Kernel):
    """A kernel on pairs, from any function of (n, d) and (n', d) inputs to (n, n', p, p).

    The function takes the values of `parameters` as further arguments. Their gradients are found
    by central differences, so a kernel with many of them is better written with its own `formula`.
    """

    def __init__(self, function: Callable[..., Array], count: int, *parameters: Value) -> None:
        self.function, self.count = function, count
        self.arguments = tuple(map(real, parameters))

    @property
    def outputs(self) -> int:
        return self.count

    def formula(self, a: Pairs, b: Pairs) -> Evaluation:
        (left, i), (right, j) = (np.unique(x.index, return_inverse=True) for x in (a, b))
        values = [argument.value for argument in self.arguments]

        def table(arguments: list[Any]) -> Array:
            blocks = self.function(a.points[left], b.points[right], *arguments)
            if np.shape(blocks) != (shape := (len(left), len(right), self.count, self.count)):
                raise ValueError(f"the function must return shape {shape}, not {np.shape(blocks)}")
            return blocks

        def slope(k: int, entry: tuple[int, ...], weights: Array) -> float:
            step = np.zeros(values[k].shape)
            step[entry] = 1e-5 * (abs(values[k][entry]) or 1.0)
            up, down = (
                table([*values[:k], values[k] + s, *values[k + 1 :]]) for s in (step, -step)
            )
            return np.vdot(weights, up - down) / (2 * step[entry])

        value, scatter = gather(table(values), i, j, a.output, b.output)

        def pullback(weights: Array) -> list[Array]:
            summed = scatter(weights)
            return [
                np.reshape([slope(k, entry, summed) for entry in np.ndindex(v.shape)], v.shape)
                for k, v in enumerate(values)
            ]

        return value, pullback
