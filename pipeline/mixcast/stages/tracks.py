"""The process's track record: its errors one step and one season ahead, at every step.

Both are fixed filters of the data, so a forecast works them out afresh and keeps no state.
Learning and forecasting build their cases here, from a long window and from a short one.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.fft import irfft, next_fast_len, rfft

import mixgp
from mixcast.stages.features import Cases
from mixcast.stages.infer import Process
from mixcast.stages.prepare import Prepared
from mixcast.strips import strips

_DESCRIBED_LATENTS = 8
_CACHED_VALUES = 2**16


@dataclass(frozen=True)
class Tracker:
    """Arrays have the private kernel first, and then each latent's."""

    season: int
    cycles: int  # how many seasons a case looks back over
    filters: NDArray  # (2, kernels, taps): the error a step and a season ahead, as a convolution
    variances: NDArray  # (span + 1, kernels): at each lead, and last a season ahead
    loading_sizes: NDArray  # of a typical output, on the leading latents

    @classmethod
    def of(cls, process: Process, rows: NDArray, context: int, span: int, season: int) -> "Tracker":
        kernels, memory = (process.private, *process.latents), context // 2
        filters = np.zeros((2, len(kernels), memory + season), np.float32)
        filters[..., 0] = 1
        leads, places = np.unique(np.append(np.arange(span), season - 1.0), return_inverse=True)
        variances = []
        for at, kernel in enumerate(kernels):
            predictor = mixgp.predictor(kernel, memory, memory + leads)
            filters[0, at, 1 : memory + 1] = -predictor.weights[0, ::-1]
            filters[1, at, season:] = -predictor.weights[places[-1], ::-1]
            variances.append(predictor.variance[places])
        sizes = np.sqrt((rows[:, :_DESCRIBED_LATENTS] ** 2).mean(axis=0)) + 1e-12
        cycles = int(np.clip(2 * context // (3 * season), 7, 28))
        return cls(season, cycles, filters, np.array(variances).T, sizes)

    def latent_errors(self, series: NDArray) -> tuple[NDArray, NDArray]:
        """The latents' errors, and their excess over the private kernel's: (2, steps, latents)."""
        own = _convolved(self.filters[:, 1:], series)
        return own, own - _convolved(self.filters[:, :1], series)

    def spread(self, rows: NDArray) -> NDArray:
        """(span + 1, outputs): the process's standard deviation when nothing is missing."""
        shares = np.column_stack([np.maximum(1 - (rows**2).sum(axis=1), 0), rows**2])
        return np.sqrt(self.variances @ shares.T + 1e-20).astype(np.float32)

    def tracks(
        self, prepared: Prepared, completed: NDArray, rows: NDArray, excess: NDArray, first: int
    ) -> "Tracks":
        """A block's record, for cases whose origins are `first` or later."""
        stop, rows = len(completed), rows.astype(np.float32)
        starts = first + 1 - self.season, first + 1 - self.cycles * self.season
        last, steps = (slice(max(start, 0), stop) for start in starts)
        filtered = _convolved(self.filters[:, :1], completed)
        residuals = completed.astype(np.float32, copy=False)
        values = prepared.restore(residuals[steps], steps)

        def missed(kind: int, at: slice) -> NDArray:
            expected = residuals[at] - excess[kind, at] @ rows.T
            expected -= filtered[kind, at]
            return values[at.start - stop :] - prepared.restore(expected, at)

        errors = missed(1, steps)
        errors[np.isnan(prepared.values[steps])] = np.nan
        usual = prepared.restore(np.zeros((), np.float32), last)
        if starts[1] < 0:  # before the window, its first cycles repeat and no errors were seen
            errors[: self.season] = np.nan
            errors = np.pad(errors, ((-starts[1], 0), (0, 0)), constant_values=np.nan)
        # Only steps that every origin has seen may be repeated, or a case would hold its outcome.
        whole = min((first + 1) // self.season, 7) * self.season or first + 1
        earlier = values[np.arange(starts[1], 0) % whole]
        held = ((0, 0), (max(-starts[0], 0), 0))
        return Tracks(
            self,
            stop,
            np.vstack([earlier, values]).T.copy(),
            errors.T.copy(),
            np.pad(missed(0, last).T, held),
            np.pad(usual.T, held, mode="edge"),
            rows[:, :_DESCRIBED_LATENTS] / self.loading_sizes,
            self.spread(rows),
        )


@dataclass(frozen=True)
class Tracks:
    """Series (outputs, steps) in data units, that end where the window does."""

    tracker: Tracker
    window: int
    values: NDArray
    errors: NDArray
    surprises: NDArray
    usual: NDArray
    loadings: NDArray
    spread: NDArray

    def paths(self, prepared: Prepared, mean: NDArray, lagged: NDArray, steps: NDArray) -> NDArray:
        """From residual forecasts (origins, span, outputs) at `steps`, what `cases` needs."""
        paths, half = np.empty((4, *mean.shape), np.float32), self.spread[:-1] / 2
        for some in strips(len(mean), _CACHED_VALUES // half.size):
            unlagged = mean[some].astype(np.float32)
            forecast = np.add(unlagged, lagged[some], dtype=np.float32)
            residuals = (forecast, unlagged, 0 * half, forecast + half, forecast - half)
            *levels, high, low = (prepared.restore(it, steps[some]) for it in residuals)
            paths[:, some] = *levels, high - low
        return paths.transpose(0, 1, 3, 2)

    def cases(self, origins: NDArray, outputs: NDArray, paths: NDArray) -> Cases:
        """One case for each pair of origin and output, given its `paths` (4, cases, span)."""
        season, cycles = self.tracker.season, self.tracker.cycles

        def latest(series: NDArray, count: int) -> NDArray:
            windows = sliding_window_view(series, count, axis=1)
            return windows[outputs, origins - self.window]

        forecast, unlagged, usual, spread = np.ascontiguousarray(paths)
        return Cases(
            origins,
            latest(self.values, cycles * season).reshape(-1, cycles, season),
            latest(self.errors, cycles * season).reshape(-1, cycles, season),
            latest(self.surprises, season),
            np.hstack([latest(self.usual, season), usual]),
            forecast,
            unlagged,
            spread,
            (self.spread[:-1] / self.spread[-1]).T[outputs],
            self.loadings[outputs],
        )


def _convolved(filters: NDArray, series: NDArray) -> NDArray:
    """Filters (2, 1 or columns, taps) run over series (steps, columns) that start from zero."""
    size = next_fast_len(len(series) + filters.shape[-1], real=True)
    spectra = rfft(filters, size) * rfft(np.ascontiguousarray(series.T, np.float32), size)
    return irfft(spectra, size)[..., : len(series)].transpose(0, 2, 1)
