"""Stage 3: the latent processes. Their kernels are fitted here, and mixgp conditions them."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

import mixgp
from mixcast.stages.project import bridge
from mixgp import Kernel, Matern12, Matern32, Periodic, White

_FEWEST_CYCLES = 1.3
_COLUMNS = 96
_REDRAWS = 3
_ITERATIONS = 60
_REFINEMENTS = 12  # more fit the past better, and forecast no better
_CASES = 1_500
_MEMORY = 840
_LEADS = 10
_STIFFNESS = 3.0
_TOLERANCE = 1e-6  # of the gap solver: results are published in single precision


@dataclass(frozen=True)
class Process:
    """The fitted kernels: one for each latent, and one for whatever is left of every output."""

    latents: tuple[Kernel, ...]
    private: Kernel
    unmixing: mixgp.Unmixing | None = None  # in families that couple the leading latents

    def starting_at(self, step: int) -> "Process":
        """For series that begin at this step of the clock, on which a mixing may depend."""
        return replace(self, unmixing=self.unmixing and replace(self.unmixing, start=step))

    def decoupling(
        self, context: int, span: int | None, samples: int = 0, seed: int = 0
    ) -> mixgp.Decoupling:
        """For the `span` steps after a context or, with no span, for the context's own gaps."""
        parts = self.latents, self.private, context, span, samples, seed, _TOLERANCE
        return mixgp.Coupled(self.unmixing, *parts) if self.unmixing else mixgp.Decoupling(*parts)


def starting_kernel(periods: dict[str, float], steps: int) -> Kernel:
    """Slow drift, quick wander and cycles that fade, for a series of unit variance.

    A cycle that has hardly come round again in these `steps` could not be fitted, and is left out.
    """
    repeated = {name: it for name, it in periods.items() if steps >= _FEWEST_CYCLES * it}
    if day := periods.get("day"):
        kernel = (
            0.2 * Matern12(20 * day)
            + 0.05 * Matern32(1.5 * day)
            + 0.01 * Matern32(0.15 * day)
            + 0.2 * Periodic(day, 1.0) * Matern12(60 * day)
            + 0.05 * Periodic(day, 1.5) * Matern32(1.5 * day)
            + 0.005 * Periodic(day, 0.3) * Matern12(8 * day)
        )
        if week := repeated.get("week"):
            kernel += 0.05 * Periodic(week, 0.3) * Matern12(18 * week)
            kernel += 0.001 * Periodic(week, 0.03) * Matern12(18 * week)
        return kernel + 0.001 * White()
    kernel = 0.3 * Matern12(60.0) + 0.1 * Matern32(3.0) + 0.03 * White()
    for period in repeated.values():
        kernel += 0.2 * Periodic(period, 1.0) * Matern12(40 * period)
    return kernel


def fit_kernel(
    start: Kernel, series: NDArray, context: int, seed: int, *, warm: bool = False
) -> Kernel:
    """Fit one kernel to series (steps, count), cut into stretches as long as the context."""
    columns = _stretches(series, context, seed)
    if not np.nan_to_num(columns).any():
        return start if warm else 1e-6 * start
    kernel = mixgp.fit_kernel(start, bridge(columns), iterations=_ITERATIONS, rescale=not warm)
    if np.isnan(columns).mean() < 0.01:
        return kernel
    # Gaps filled with anything smooth would pass for a lack of noise, so fill them with draws.
    for redraw in range(_REDRAWS):
        smoother = Process((), kernel).decoupling(len(columns), None, 1, seed + redraw)
        drawn = smoother.run(columns, np.empty((columns.shape[1], 0))).paths
        assert drawn is not None
        kernel = mixgp.fit_kernel(kernel, drawn[..., 0], iterations=_ITERATIONS // _REDRAWS)
    return kernel


def fit_to_forecasts(start: Kernel, series: NDArray, context: int, span: int, seed: int) -> Kernel:
    """Fit one kernel to the errors of its forecasts of series (steps, count) over the span."""
    rng, steps = np.random.default_rng(seed), len(series)
    memory = min(context, steps, max(_MEMORY, context // 2))
    first = min(memory // 6, steps // 3)
    origins, columns = np.nonzero(~np.isnan(series[first : steps - span]))
    if not (len(origins) > span and start.stationary):
        return fit_kernel(start, series, context, seed)
    if not np.nan_to_num(series).any():
        return 1e-6 * start

    some = rng.choice(len(origins), min(_CASES, len(origins)), replace=False)
    origins, columns = first + origins[some], columns[some]
    padded = np.pad(bridge(series.astype(np.float32)).T, ((0, 0), (memory - 1, 0)))
    contexts = sliding_window_view(np.ascontiguousarray(padded), memory, axis=1)[columns, origins]
    leads = np.unique((np.linspace(1, span**0.7, _LEADS) ** (1 / 0.7)).round().astype(int))
    outcomes = series[origins[:, None] + leads, columns[:, None]].astype(np.float32)

    # Stormy spells count for more than calm ones, but not in proportion.
    lag = min(max(span, 2), memory // 8 + 1)
    latest = contexts[:, -7 * lag :]
    changes = np.abs(latest[:, lag:] - latest[:, :-lag]).mean(axis=1, keepdims=True)
    typical = float(changes.mean()) + 1e-12
    sizes = typical * np.sqrt(changes / typical + 0.05)
    variance = np.nanmean(series**2) / start.diagonal([0.0])[0]
    fitted = mixgp.fit_forecasts(
        mixgp.scaled(start, variance / typical**2),
        contexts / sizes,
        outcomes / sizes,
        leads,
        iterations=_REFINEMENTS,
        stiffness=_STIFFNESS / steps,
    )
    return mixgp.scaled(fitted, typical**2)


def fit_separable(
    start: Kernel, latents: NDArray, private: NDArray, context: int, seed: int
) -> Process:
    """One kernel in time for every direction, which differ only in their variance."""
    sizes = [_roughness(series) for series in (*latents.T, private)]
    alike = np.hstack([latents / sizes[:-1], private[:, : latents.shape[1] + 1] / sizes[-1]])
    kernel = fit_kernel(start, alike, context, seed)
    *shared, rest = (mixgp.scaled(kernel, size**2) for size in sizes)
    return Process(tuple(shared), rest)


def _roughness(series: NDArray) -> float:
    steps = np.diff(series, axis=0)
    steps = steps[np.isfinite(steps)]
    return max(float(steps.std()) if steps.size else 0.0, 1e-6)


def private_series(completed: NDArray, seen: NDArray, rows: NDArray, latents: NDArray) -> NDArray:
    """What the latents leave of a panel's outputs, NaN in gaps, at the private kernel's scale."""
    varying = completed.std(axis=0) > 0
    # Projecting off the basis also removes part of the private variance.
    share = 1 - (rows[varying] ** 2).sum() / max(varying.sum(), 1)
    if share < 1e-6:  # the latents are everything, and this kernel only guides the gap solver
        return np.where(seen, completed, np.nan)[:, varying]
    return np.where(seen, (completed - latents @ rows.T) / np.sqrt(share), np.nan)[:, varying]


def _stretches(series: NDArray, context: int, seed: int) -> NDArray:
    """Up to `_COLUMNS` stretches as columns, preferring those with the fewest gaps."""
    length = min(context, len(series))
    count = -(-len(series) * 2 // length) // 2
    starts = np.linspace(len(series) - length, 0, count).astype(int)
    columns = np.hstack([series[start : start + length] for start in starts])
    missing = np.isnan(columns).mean(axis=0)
    order = np.lexsort([np.random.default_rng(seed).random(len(missing)), missing.round(1)])
    usable = order[missing[order] <= missing.min(initial=1) + 0.2]
    return columns[:, usable[:_COLUMNS]].astype(float)
