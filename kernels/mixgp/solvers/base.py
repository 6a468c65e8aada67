"""The interface that every solver meets. No covariance matrix appears in it."""

from typing import Any, NamedTuple

import numpy as np

from mixgp.arrays import Array, root, unit_vectors
from mixgp.covariance.kernel import Evaluation, Kernel
from mixgp.multioutput.pairs import Pairs

NOISE_FLOOR = 1e-6
"""The least noise, as a share of the kernel's variance. Periodic kernels lose accuracy below it."""


def floor_share(kernel: Kernel) -> float:
    """A trend's variance may dwarf any real noise, and its solver is dense, so it has far less."""
    return NOISE_FLOOR if kernel.stationary or kernel.outputs else 1e-10


def noise_floor(kernel: Kernel, x: Any, *, extra: bool = False) -> Evaluation:
    """The noise that each output needs beyond the kernel's own white part, and its pullback.

    With `extra`, the white part does not count. The kernel is probed at the input farthest from
    the origin, where one that is not stationary tends to be largest.
    """
    points = x.points if isinstance(x, Pairs) else x
    if not len(points):
        points = np.zeros((1, points.shape[1]))
    here = points[0 if kernel.stationary else np.abs(points).sum(1).argmax()]
    probes: Any = np.array([[here], [here if extra else np.nextafter(here, np.inf)]])
    first = probes[:1]
    if isinstance(x, Pairs):
        outputs = np.arange(kernel.outputs or x.outputs.max(initial=0) + 1)
        first = Pairs.of(first[0], 0 * outputs[None], outputs[None])
        probes = Pairs.of(probes[:, 0], *np.meshgrid([0, 1], outputs, indexing="ij"))
    (variance, smooth), pullback = kernel.evaluate(first, probes)
    share = floor_share(kernel)
    shortfall = share * variance - (variance - smooth)
    floor = np.where(variance > 0, shortfall.clip(0), 1e-100)
    return floor, lambda w: pullback(np.outer([share - 1, 1], w * (shortfall > 0)))


def check_pivots(shares: Array | float) -> None:
    """Each value must keep a share of its variance given the others, beyond mere rounding."""
    if not np.min(shares, initial=1.0) > 1e-13:
        raise np.linalg.LinAlgError(
            "the covariance is singular, or not positive. White cannot tell apart values at the "
            "same input, or outputs of the same latents: give the process some noise"
        )


class Score(NamedTuple):
    """A log density and its gradients."""

    value: float
    kernel: list[Array]
    """In each of the kernel's parameters."""
    noise: Array
    """In the noise variance at each input. A fast solver may give only each output's sum."""
    values: Array
    """In the observed values."""


class Solver:
    """A factorisation of the covariance of y = f(x) + noise, where f has zero mean.

    Values have shape (n,), or (n, B) for B independent draws. A solver defines `solve`,
    `log_density` and `score`, and overrides whichever other methods it can do faster.
    """

    def __init__(self, kernel: Kernel, x: Any, noise: Array | float = 0.0) -> None:
        self.kernel, self.x, self.noise = kernel, x, np.broadcast_to(noise, len(x))

    def solve(self, y: Array) -> Array:
        """The inverse of the covariance, applied to y."""
        raise NotImplementedError

    def log_density(self, y: Array) -> float:
        raise NotImplementedError

    def score(self, y: Array) -> Score:
        raise NotImplementedError

    def multiply(self, y: Array) -> Array:
        """The covariance, applied to y."""
        return self.mean_from(y, self.x) + (self.noise * y.T).T

    def precision(self, positions: Array) -> Array:
        """The inverse of the covariance, in the given rows and columns."""
        return self.solve(unit_vectors(len(self.x), positions))[positions]

    def cross(self, targets: Any) -> Array:
        """(n, h): the covariance of y with f at the targets."""
        return self.kernel(self.x, targets)

    def regression(self, targets: Any) -> tuple[Array, Array]:
        """The weights (h, n) of y in the mean at the targets, and the variance that it explains."""
        cross = self.cross(targets)
        weights = self.solve(cross).T
        return weights, np.einsum("hn,nh->h", weights, cross)

    def mean_from(self, solved: Array, targets: Any) -> Array:
        parts = [self.cross(targets[part]).T @ solved for part in self._batches(targets)]
        return np.concatenate(parts)

    def mean(self, y: Array, targets: Any) -> Array:
        """The posterior mean of f at the targets."""
        return self.mean_from(self.solve(y), targets)

    def variance(self, targets: Any) -> Array:
        """The posterior variance of f at the targets."""
        crosses = (self.cross(targets[part]) for part in self._batches(targets))
        explained = [np.einsum("nh,nh->h", cross, self.solve(cross)) for cross in crosses]
        return (self.kernel.diagonal(targets) - np.concatenate(explained)).clip(0)

    def covariance(self, targets: Any) -> Array:
        """The posterior covariance of f at the targets."""
        cross = self.cross(targets)
        return self.kernel(targets) - cross.T @ self.solve(cross)

    def sample(self, y: Array, targets: Any, count: int, rng: np.random.Generator) -> Array:
        """(h, count): joint posterior draws of f at the targets."""
        normal = rng.standard_normal((len(targets), count))
        return self.mean(y, targets)[:, None] + root(self.covariance(targets)) @ normal

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """(n, count): draws of y from the prior."""
        return root(self.multiply(np.eye(len(self.x)))) @ rng.standard_normal((len(self.x), count))

    def _batches(self, items: Any, width: int = 0, entries: int = 2_000_000) -> list[slice]:
        """Slices of the items, so many to a slice that by `width` (or n) they fill `entries`."""
        size = max(1, entries // max(width or len(self.x), 1))
        return [slice(start, start + size) for start in range(0, max(len(items), 1), size)]
