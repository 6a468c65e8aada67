"""Outputs that are independent, or fixed mixtures of independent latents."""

from collections.abc import Sequence

import numpy as np

from mixgp.arrays import Array
from mixgp.covariance.kernel import Evaluation, Kernel
from mixgp.covariance.parameters import Value, real
from mixgp.multioutput.pairs import Pairs, gather


def scalar_kernels(kernels: Sequence[Kernel]) -> tuple[Kernel, ...]:
    if not all(isinstance(kernel, Kernel) and kernel.outputs is None for kernel in kernels):
        raise ValueError("each latent or output needs a scalar kernel")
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


class Mixing(Kernel):
    """f = H x, for a (p, m) matrix H and independent latents x: the ILMM."""

    def __init__(self, matrix: Value, latents: Sequence[Kernel]) -> None:
        self.matrix, self.latents = real(matrix), scalar_kernels(latents)
        if self.matrix.value.shape[1:] != (len(latents),):
            shape = self.matrix.value.shape
            raise ValueError(f"a matrix of shape {shape} cannot mix {len(latents)} latents")

    @property
    def outputs(self) -> int:
        return len(self.matrix.value)

    def formula(self, a: Pairs, b: Pairs) -> Evaluation:
        return mixture(self.matrix.value, self.latents, a, b)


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
