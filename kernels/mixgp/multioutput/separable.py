"""Kernels between outputs, and their product with a kernel between inputs."""

import numpy as np
from numpy.typing import ArrayLike

from mixgp.arrays import Array, as_points
from mixgp.covariance.kernel import Evaluation, Kernel, Product
from mixgp.covariance.parameters import Value, real, variance_of
from mixgp.multioutput.mixing import scalar_kernels
from mixgp.multioutput.pairs import Pairs, gather
from mixgp.solvers.base import Solver
from mixgp.solvers.kronecker import Diagonalised
from mixgp.solvers.table import on_table


class OutputKernel(Kernel):
    """A covariance between outputs that ignores the inputs."""

    def matrix(self) -> Evaluation:
        """The (p, p) covariance, and its pullback."""
        raise NotImplementedError

    def formula(self, a: Pairs, b: Pairs) -> Evaluation:
        table, pullback = self.matrix()
        value, scatter = gather(table, a.output, b.output)
        return value, lambda weights: pullback(scatter(weights))


class Coregion(OutputKernel):
    """W W' + diag(specific), for a (p, r) factor W: low-rank, or with r = p any covariance."""

    def __init__(self, factor: Value, specific: Value = 0.0) -> None:
        self.factor = real(factor)
        self.specific = variance_of(specific)
        if self.factor.value.ndim != 2 or self.specific.value.shape not in ((), (self.outputs,)):
            raise ValueError("the factor must be (p, r), and `specific` one number or p of them")

    @property
    def outputs(self) -> int:
        return len(self.factor.value)

    def matrix(self) -> Evaluation:
        factor, specific = self.factor.value, self.specific.value

        def pullback(weights: Array) -> list[Array]:
            diagonal = weights.diagonal() if specific.ndim else weights.trace()
            return [(weights + weights.T) @ factor, diagonal]

        return factor @ factor.T + specific * np.eye(len(factor)), pullback


class OnCoordinates(OutputKernel):
    """A scalar kernel on the outputs' own coordinates, such as their places on a map."""

    def __init__(self, kernel: Kernel, coordinates: ArrayLike) -> None:
        (self.kernel,), self.coordinates = scalar_kernels([kernel]), as_points(coordinates).copy()

    @property
    def outputs(self) -> int:
        return len(self.coordinates)

    def matrix(self) -> Evaluation:
        return self.kernel.evaluate(self.coordinates[:, None], self.coordinates[None])


class Separable(Kernel):
    """k_o(j, j') k(x, x'): the intrinsic model of coregionalisation."""

    def __init__(self, between_outputs: OutputKernel, between_inputs: Kernel) -> None:
        if not isinstance(between_outputs, OutputKernel):
            raise ValueError("the first kernel must be between outputs: Coregion or OnCoordinates")
        self.between_outputs = between_outputs
        (self.between_inputs,) = scalar_kernels([between_inputs])

    @property
    def outputs(self) -> int | None:
        return self.between_outputs.outputs

    def formula(self, a: Pairs, b: Pairs) -> Evaluation:
        return Product(self.between_outputs, self.between_inputs).formula(a, b)

    def solver(self, x: Pairs, noise: Array | float) -> Solver | None:
        if not np.all(noise):
            return None
        present = np.unique(x.outputs)
        return on_table(x, noise, present, lambda *table: Diagonalised(self, *table), len(x) // 2)
