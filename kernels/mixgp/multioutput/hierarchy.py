"""The Mixing Model Hierarchy in one kernel: instantaneous or not, constant or varying."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import product
from operator import add

import numpy as np
from numpy.typing import ArrayLike

from mixgp.arrays import Array, as_points
from mixgp.covariance.kernel import Evaluation, Kernel
from mixgp.covariance.parameters import Parametrised, Value, real
from mixgp.multioutput.bases import Basis, Harmonics
from mixgp.multioutput.filters import Filter, Lags
from mixgp.multioutput.mixing import scalar_kernels
from mixgp.multioutput.pairs import Pairs


class DynamicMixing(Kernel):
    """f_j(t) = sum of W[j, i, l, b] basis_b(t) tap_l(x_i)(t), over latents, taps and functions.

    With no `filter` the mixing is instantaneous, and with no `basis` it is constant. `weights`
    are (p, m, taps, functions); any last axes that are left out are filled with zeros after a
    first entry, so that a (p, m) matrix starts a fit from the ILMM.
    """

    def __init__(
        self,
        weights: Value,
        latents: Sequence[Kernel],
        filter: Filter | None = None,
        basis: Basis | None = None,
    ) -> None:
        given, filter, basis = real(weights), filter or Lags([0]), basis or Harmonics(count=0)
        shape = (len(np.atleast_1d(given.value)), len(latents), filter.size, basis.size)
        if given.value.ndim < 2 or given.value.shape != shape[: given.value.ndim]:
            raise ValueError(f"the weights must have shape {shape}, not {given.value.shape}")
        if any(p.value.shape not in (shape[:1], shape[:2]) for p in filter.parameters().values()):
            raise ValueError(f"a filter's parameters must have shape {shape[:1]} or {shape[:2]}")
        self.weights = replace(given, value=padded(given.value, shape))
        self.latents, self.filter, self.basis = scalar_kernels(latents), filter, basis

    @property
    def outputs(self) -> int:
        return len(self.weights.value)

    def matrix(self, x: ArrayLike) -> Array:
        """(n, p, m, taps): H at each input."""
        return np.einsum("jilb,nb->njil", self.weights.value, self.basis(as_points(x)))

    def formula(self, a: Pairs, b: Pairs) -> Evaluation:
        (left, to_left), (right, to_right) = self._loadings(a), self._loadings(b)
        terms = [
            (i, k, n, *self.filter.covariance(latent, i, here, there))
            for i, latent in enumerate(self.latents)
            for (k, here), (n, there) in product(*(enumerate(self.filter.taps(x)) for x in (a, b)))
        ]

        def pullback(weights: Array) -> list[Array]:
            on_left, on_right = np.zeros(left.shape), np.zeros(right.shape)
            in_latents = [_zeros(latent) for latent in self.latents]
            in_filter = _zeros(self.filter)
            for i, k, n, value, back in terms:
                weighted = weights * value
                on_left[i, k] += _summed_like(weighted * right[i, n], left[i, k])
                on_right[i, n] += _summed_like(weighted * left[i, k], right[i, n])
                parts = back(weights * left[i, k] * right[i, n])
                for total, part in zip(in_filter + in_latents[i], parts, strict=True):
                    total += part
            in_weights = to_left(on_left) + to_right(on_right)
            return [in_weights, *(g for latent in in_latents for g in latent), *in_filter]

        return reduce(add, (left[i, k] * c * right[i, n] for i, k, n, c, _ in terms)), pullback

    def _loadings(self, x: Pairs) -> tuple[Array, Callable[[Array], Array]]:
        """(m, taps, ...): the row of H that belongs to each pair, and its pullback."""
        functions = self.basis(x.points)[x.index]

        def pullback(weights: Array) -> Array:
            total = np.zeros(self.weights.value.shape)
            np.add.at(total, x.output, np.einsum("il...,...b->...ilb", weights, functions))
            return total

        return np.einsum("...ilb,...b->il...", self.weights.value[x.output], functions), pullback


def padded(weights: Array, shape: tuple[int, ...]) -> Array:
    """Weights with their missing last axes, along which all but the first entry are zero."""
    whole = np.zeros(shape)
    whole.reshape(*weights.shape, -1)[..., 0] = weights
    return whole


def _zeros(model: Parametrised) -> list[Array]:
    return [np.zeros(parameter.value.shape) for parameter in model.parameters().values()]


def _summed_like(terms: Array, like: Array) -> Array:
    return terms.sum(tuple(np.flatnonzero(np.equal(like.shape, 1))), keepdims=True)
