"""Mixing along orthonormal directions, which keeps the latents independent given data."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular

from mixgp.arrays import Array, as_values, is_constant
from mixgp.covariance.kernel import Constant, Evaluation, Kernel
from mixgp.covariance.parameters import Value
from mixgp.multioutput.mixing import Kronecker, mixing_matrix, mixture, pull_back, scalar_kernels
from mixgp.multioutput.pairs import Pairs
from mixgp.solvers.base import Solver
from mixgp.solvers.dense import LARGEST
from mixgp.solvers.projection import Projection
from mixgp.solvers.rotated import OnBasis
from mixgp.solvers.table import on_table


class Orthogonal(Kernel):
    """sum_i (u_i u_i') k_i + (I - U U') k_e, where U is `basis` made orthonormal by Gram-Schmidt.

    With no private kernel k_e it is the OILMM: each latent carries its own variance, and its own
    noise as a `White` term. With one, it is the model that `Decoupling` runs in blocks.
    """

    def __init__(
        self, basis: Value | Kronecker, latents: Sequence[Kernel], private: Kernel | None = None
    ) -> None:
        latents = scalar_kernels(latents)
        self.basis, self.latents = mixing_matrix(basis, len(latents)), latents
        self.private = private and scalar_kernels([private])[0]
        if np.linalg.matrix_rank(self.basis.value) < len(latents):
            raise ValueError("the columns of the basis must be linearly independent")

    @property
    def outputs(self) -> int:
        return len(self.basis.value)

    @property
    def one_noise(self) -> bool:
        return True

    def orthonormal(self) -> Evaluation:
        """U, and its pullback."""
        basis, triangle = np.linalg.qr(self.basis.value)
        signs = np.where(triangle.diagonal() < 0, -1.0, 1.0)
        basis, triangle = basis * signs, triangle * signs[:, None]

        def pullback(weights: Array) -> list[Array]:
            inner = np.tril(weights.T @ basis)
            tangent = weights - basis @ (inner + np.tril(inner, -1).T)
            return pull_back(self.basis, solve_triangular(triangle, tangent.T).T)

        return basis, pullback

    def formula(self, a: Pairs, b: Pairs) -> Evaluation:
        basis, to_basis = self.orthonormal()
        total, to_latents = mixture(basis, self.latents, a, b)
        if self.private:
            private, to_private = self.private.evaluate(a, b)
            inside, to_inside = mixture(basis, [Constant()] * len(self.latents), a, b)
            outside = (a.output == b.output) - inside
            total += outside * private

        def pullback(weights: Array) -> list[Array]:
            in_basis, *in_kernels = to_latents(weights)
            if self.private:
                in_basis -= to_inside(weights * private)[0]
                in_kernels += to_private(weights * outside)
            return [*to_basis(in_basis), *in_kernels]

        return total, pullback

    def solver(self, x: Pairs, noise: Array | float) -> Solver | None:
        reduced = len(x.points) * len(self.latents)
        most_gaps = len(x) if self.private or reduced > LARGEST else min(len(x), reduced)
        if is_constant(noise) and (self.private or np.asarray(noise).flat[0]):
            everything = np.arange(self.outputs)
            found = on_table(x, noise, everything, lambda *table: OnBasis(self, *table), most_gaps)
            if found:
                return found
        if self.private or reduced >= len(x) or not np.all(noise):
            return None
        basis, to_basis = self.orthonormal()
        return Projection(self, x, noise, basis, self.latents, lambda g: [*to_basis(g[0]), *g[1:]])


def principal_components(values: ArrayLike, count: int) -> tuple[Array, Array]:
    """A start for a mixing: the (p, count) leading directions of (n, p) values about zero, and
    the variance along each. Missing values count as zero.
    """
    table = np.nan_to_num(as_values(values))
    if table.ndim != 2 or not 0 < count <= min(table.shape):
        raise ValueError(f"values of shape {table.shape} do not have {count} components")
    _, sizes, directions = np.linalg.svd(table, full_matrices=False)
    return directions[:count].T, sizes[:count] ** 2 / len(table)
