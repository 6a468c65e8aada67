"""A square mixing, held as its inverse. Complete series then turn back into their latents, so
every corner of the hierarchy costs only m scalar problems and a determinant.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mixgp.arrays import Array
from mixgp.covariance.kernel import Kernel
from mixgp.multioutput.bases import Harmonics
from mixgp.series import predictor

_MOST_GROWTH = 0.98
"""Each step, by whatever the lags alone carry forward. Above 1 a forecast would explode."""


@dataclass(frozen=True, eq=False)
class Unmixing:
    """x(t) = sum_l B_l(t) y(t - lag_l) on whole steps, for m series y and independent latents x.

    So y = H x, where H is constant or repeats with the `basis`, and is instantaneous or, with lags
    after the first, a causal filter of endless reach. Series are zero before their first row.
    """

    weights: Array
    """(lags, functions, latents, series): B."""
    latents: tuple[Kernel, ...]
    lags: tuple[int, ...] = (0,)
    basis: Harmonics = Harmonics(count=0)  # noqa: RUF009 (it is immutable)
    start: int = 0
    """The time of a series' first row."""

    def __post_init__(self) -> None:
        shape = (len(self.lags), self.basis.size, len(self.latents), len(self.latents))
        if self.weights.shape != shape or self.lags[0] or (np.diff(self.lags) < 1).any():
            raise ValueError(f"the weights must have shape {shape}, and the lags rise from 0")

    def unmix(self, series: Array) -> Array:
        """(n, m): the latents behind complete (n, m) series."""
        return np.einsum("nlbj,lbij->ni", self._features(series), self.weights, optimize=True)

    def remix(self, latents: Array, series: Array, origins: Array) -> Array:
        """(origins, h, m, columns): the series after each origin, from such latents."""
        reach, (count, h, m, columns) = self.lags[-1], latents.shape
        whole = np.empty((count, reach + h, m, columns))
        past = np.pad(series, ((reach, 0), (0, 0)))[origins[:, None] + 1 + np.arange(reach)]
        whole[:, :reach] = past[..., None]
        for t in range(h):
            now, *before = np.einsum("ob,lbij->loij", self._at(origins + 1 + t), self.weights)
            pairs = zip(before, self.lags[1:], strict=True)
            carried = sum(matrix @ whole[:, reach + t - lag] for matrix, lag in pairs)
            whole[:, reach + t] = np.linalg.inv(now) @ (latents[:, t] - carried)
        return whole[:, reach:]

    @classmethod
    def fit(
        cls,
        series: Array,
        latents: Sequence[Kernel],
        lags: Sequence[int] = (0,),
        basis: Harmonics = Harmonics(count=0),  # noqa: B008
        start: int = 0,
        longest: int = 2_000,
        spread: float = 0.1,
    ) -> "Unmixing":
        """The most probable weights, given a kernel for each latent, near B = I.

        A priori each weight moves its latent's surprises by about `spread` of their size. A
        series' own past is left to its kernel. Stretches of `longest` steps count as independent.
        """
        if len(lags) > 1 and basis.count:
            raise ValueError("a filter that varies cannot be kept stable here: use DynamicMixing")
        (n, m), reach = series.shape, lags[-1]
        if n <= reach or not np.isfinite(series).all() or not series[reach:].any(0).all():
            raise ValueError("the series must be complete, longer than the lags, and not zero")
        blank = cls(
            np.zeros((len(lags), basis.size, m, m)), tuple(latents), tuple(lags), basis, start
        )
        count = -(-(n - reach) // longest)
        used = np.arange(reach + (n - reach) % count, n)
        features = blank._features(series)[used].reshape(count, len(used) // count, -1)
        grams = np.array([_gram(kernel, features.swapaxes(0, 1)) for kernel in latents])
        grams *= len(used) / np.einsum("iii->i", grams[:, :m, :m])[:, None, None]
        shrinkage = np.einsum("idd->id", grams).clip(1e-9) / (len(used) * spread**2)
        own_past = np.kron(np.repeat(np.sign(lags), basis.size), np.eye(m))
        shrinkage *= 1 + 1e12 * own_past
        rows = _most_probable(grams, shrinkage, blank._at(used))
        weights = rows.reshape(m, len(lags), basis.size, m).transpose(1, 2, 0, 3)
        return replace(blank, weights=_stable(weights, np.array(lags)))

    def _at(self, rows: Array) -> Array:
        return self.basis((self.start + rows[:, None]) % self.basis.period)

    def _features(self, series: Array) -> Array:
        """(n, lags, functions, series): what the weights multiply."""
        padded, rows = np.pad(series, ((self.lags[-1], 0), (0, 0))), np.arange(len(series))
        lagged = padded[rows[:, None] + self.lags[-1] - np.array(self.lags)]
        return lagged[:, :, None] * self._at(rows)[:, None, :, None]


def _gram(kernel: Kernel, features: Array) -> Array:
    """F' K^-1 F, summed over the stretches of (steps, stretches, D) features."""
    solved = predictor(kernel, len(features), 1).solver.solve(features.reshape(len(features), -1))
    return np.tensordot(features, solved.reshape(features.shape), ((0, 1), (0, 1)))


def _most_probable(grams: Array, shrinkage: Array, functions: Array) -> Array:
    """The (m, D) rows b_i that maximise sum_t log |det B_0(t)| - sum_i b_i' G_i b_i / 2, with a
    penalty on their distance from I. The quadratic part is whitened, so L-BFGS needs few steps.
    """
    from scipy.optimize import minimize

    (m, size), (steps, width) = shrinkage.shape, functions.shape
    centre, curvature = np.eye(m, size), grams + shrinkage[:, None] * np.eye(size)
    whitening = np.linalg.inv(np.linalg.cholesky(curvature / steps)).mT
    functions, repeats = np.unique(functions.round(9), axis=0, return_counts=True)

    def rows(point: Array) -> Array:
        return centre + np.matvec(whitening, point.reshape(m, size))

    def loss(point: Array) -> tuple[float, Array]:
        b = rows(point)
        now = np.einsum("tb,ibj->tij", functions, b[:, : width * m].reshape(m, width, m))
        misfit, pull = np.matvec(grams, b), shrinkage * (b - centre)
        value = np.sum(b * misfit + (b - centre) * pull) / 2 - repeats @ np.linalg.slogdet(now)[1]
        push = np.einsum("t,tb,tji->ibj", repeats, functions, np.linalg.pinv(now)).reshape(m, -1)
        slope = misfit + pull - np.pad(push, ((0, 0), (0, size - width * m)))
        return value / steps, np.vecmat(slope, whitening).ravel() / steps

    return rows(minimize(loss, np.zeros(m * size), jac=True, method="L-BFGS-B", tol=1e-10).x)


def _stable(weights: Array, lags: Array) -> Array:
    """The weights, with the later lags damped if the filter would not die away."""
    m, reach = weights.shape[-1], lags[-1]
    companion = np.eye(reach * m, k=-m)
    for lag, matrix in zip(lags[1:], weights[1:, 0], strict=True):
        companion[:m, (lag - 1) * m : lag * m] = -np.linalg.solve(weights[0, 0], matrix)
    growth = np.abs(np.linalg.eigvals(companion)).max(initial=_MOST_GROWTH)
    return weights * (_MOST_GROWTH / growth) ** lags[:, None, None, None]
