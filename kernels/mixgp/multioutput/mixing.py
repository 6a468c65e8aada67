"""Outputs that are independent, or fixed mixtures of independent latents."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from mixgp.arrays import Array
from mixgp.covariance.kernel import Evaluation, Kernel
from mixgp.covariance.parameters import Parameter, Parametrised, Value, real
from mixgp.multioutput.pairs import Pairs, gather
from mixgp.solvers.base import Solver
from mixgp.solvers.independent import Apart
from mixgp.solvers.projection import Projection


def scalar_kernels(kernels: Sequence[Kernel]) -> tuple[Kernel, ...]:
    if isinstance(kernels, Kernel) or not all(
        isinstance(kernel, Kernel) and kernel.outputs is None for kernel in kernels
    ):
        raise ValueError("each latent or output needs a scalar kernel, in a list")
    return tuple(kernels)


def mixture(matrix: Array, latents: Sequence[Kernel], a: Pairs, b: Pairs) -> Evaluation:
    """sum_i H[j, i] H[j', i] k_i(x, x'). The pullback gives H's gradient, then the latents'."""
    terms = [latent.evaluate(a, b) for latent in latents]
    total = np.zeros(np.broadcast_shapes(a.index.shape, b.index.shape))
    for column, (value, _) in zip(matrix.T, terms, strict=True):
        total += column[a.output] * value * column[b.output]

    def pullback(weights: Array) -> list[Array]:
        in_matrix, in_latents = np.zeros(matrix.shape), []
        for i, (value, back) in enumerate(terms):
            left, to_left = gather(matrix[:, i], a.output)
            right, to_right = gather(matrix[:, i], b.output)
            weighted = weights * value
            in_matrix[:, i] = to_left(weighted * right) + to_right(weighted * left)
            in_latents += back(weights * left * right)
        return [in_matrix, *in_latents]

    return total, pullback


class Kronecker(Parametrised):
    """A mixing matrix for outputs on a grid: the Kronecker product of one factor for each axis."""

    def __init__(self, *factors: Value) -> None:
        self.factors = tuple(map(real, factors))
        if {factor.value.ndim for factor in self.factors} != {2}:
            raise ValueError("each factor of a Kronecker product must be a matrix")

    @property
    def value(self) -> Array:
        return reduce(np.kron, (factor.value for factor in self.factors))


def mixing_matrix(matrix: Value | Kronecker, count: int) -> Parameter | Kronecker:
    checked = matrix if isinstance(matrix, Kronecker) else real(matrix)
    if not count or checked.value.shape[1:] != (count,):
        raise ValueError(f"a matrix of shape {checked.value.shape} cannot mix {count} latents")
    return checked


def pull_back(matrix: Parameter | Kronecker, gradient: Array) -> list[Array]:
    """From the gradient in a mixing matrix to those in its parameters."""
    if isinstance(matrix, Parameter):
        return [gradient]
    factors, k = [factor.value for factor in matrix.factors], len(matrix.factors)
    by_axis = gradient.reshape(np.transpose([factor.shape for factor in factors]).ravel())

    def in_factor(i: int) -> Array:
        others = [part for j in range(k) if j != i for part in (factors[j], [j, k + j])]
        return np.einsum(by_axis, list(range(2 * k)), *others, [i, k + i])

    return [in_factor(i) for i in range(k)]


class Mixing(Kernel):
    """f = H x, for a (p, m) matrix H and independent latents x: the ILMM."""

    def __init__(self, matrix: Value | Kronecker, latents: Sequence[Kernel]) -> None:
        latents = scalar_kernels(latents)
        self.matrix, self.latents = mixing_matrix(matrix, len(latents)), latents

    @property
    def outputs(self) -> int:
        return len(self.matrix.value)

    @property
    def columns(self) -> tuple[Kernel, ...]:
        """The kernel behind each column of H."""
        return self.latents

    def to_parameters(self, gradients: list[Array]) -> list[Array]:
        """From gradients in H and in each column's kernel, to those in the parameters."""
        return [*pull_back(self.matrix, gradients[0]), *gradients[1:]]

    def formula(self, a: Pairs, b: Pairs) -> Evaluation:
        total, pullback = mixture(self.matrix.value, self.columns, a, b)
        return total, lambda weights: self.to_parameters(pullback(weights))

    def solver(self, x: Pairs, noise: Array | float) -> Solver | None:
        if len(np.unique(x.index)) * len(self.columns) > len(x) or not np.all(noise):
            return None
        return Projection(self, x, noise, self.matrix.value, self.columns, self.to_parameters)


class LMC(Mixing):
    """The linear model of coregionalisation: `ranks[q]` columns of H in turn share kernel q."""

    def __init__(
        self, matrix: Value | Kronecker, latents: Sequence[Kernel], ranks: Sequence[int]
    ) -> None:
        if len(ranks) != len(latents) or min(ranks, default=0) < 1:
            raise ValueError("each kernel needs a rank of at least 1")
        self.matrix, self.latents = mixing_matrix(matrix, sum(ranks)), scalar_kernels(latents)
        self.ranks = tuple(ranks)

    @property
    def columns(self) -> tuple[Kernel, ...]:
        shared = zip(self.latents, self.ranks, strict=True)
        return tuple(kernel for kernel, rank in shared for _ in range(rank))

    def to_parameters(self, gradients: list[Array]) -> list[Array]:
        summed, rest = pull_back(self.matrix, gradients[0]), iter(gradients[1:])
        for kernel, rank in zip(self.latents, self.ranks, strict=True):
            copies = [[next(rest) for _ in kernel.parameters()] for _ in range(rank)]
            summed += [np.sum(parts, axis=0) for parts in zip(*copies, strict=True)]
        return summed


class Independent(Kernel):
    """Unrelated outputs, with a kernel each."""

    def __init__(self, kernels: Sequence[Kernel]) -> None:
        self.kernels = scalar_kernels(kernels)

    @property
    def outputs(self) -> int:
        return len(self.kernels)

    def formula(self, a: Pairs, b: Pairs) -> Evaluation:
        same = a.output == b.output
        left, right, output = (
            np.broadcast_to(i, same.shape)[same] for i in (a.index, b.index, a.output)
        )
        values, pullbacks = np.empty(len(output)), []
        for j, kernel in enumerate(self.kernels):
            own = np.flatnonzero(output == j)
            values[own], back = kernel.formula(a.points[left[own]], b.points[right[own]])
            pullbacks.append((own, back))
        total = np.zeros(same.shape)
        total[same] = values

        def pullback(weights: Array) -> list[Array]:
            on_same = weights[same]
            return [gradient for own, back in pullbacks for gradient in back(on_same[own])]

        return total, pullback

    def solver(self, x: Pairs, noise: Array | float) -> Solver:
        return Apart(self, x, noise, self.kernels)
