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

_DESCRIBED_LATENTS = 8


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
        targets, variances = memory + np.append(np.arange(span), season - 1.0), []
        for at, kernel in enumerate(kernels):
            predictor = mixgp.predictor(kernel, memory, targets)
            filters[0, at, 1 : memory + 1] = -predictor.weights[0, ::-1]
            filters[1, at, season:] = -predictor.weights[-1, ::-1]
            variances.append(predictor.variance)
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
        wanted = first + 1 - self.cycles * self.season
        steps = slice(max(wanted, 0), len(completed))
        errors = _convolved(self.filters[:, :1], completed)[:, steps]
        errors += excess[:, steps] @ rows.T.astype(np.float32)
        residuals = completed[steps].astype(np.float32)
        values = prepared.restore(residuals, steps)
        surprises, errors = values - prepared.restore(residuals - errors, steps)
        errors[np.isnan(prepared.values[steps])] = np.nan
        if wanted < 0:  # the first forecasts of a window had too little to go on
            errors[: self.season] = np.nan
        usual = prepared.restore(np.zeros((), np.float32), steps)

        # Before the window its first cycles repeat, and no errors were seen.
        padding, whole = ((0, 0), (max(-wanted, 0), 0)), min(len(values) // self.season, 7)
        order = np.arange(min(wanted, 0), len(values))
        order[order < 0] %= whole * self.season or len(values)
        return Tracks(
            self,
            wanted,
            np.ascontiguousarray(values.T[:, order]),
            np.pad(np.ascontiguousarray(errors.T), padding, constant_values=np.nan),
            np.pad(surprises.T, padding),
            usual.T[:, order],
            (rows[:, :_DESCRIBED_LATENTS] / self.loading_sizes).astype(np.float32),
            self.spread(rows),
        )


@dataclass(frozen=True)
class Tracks:
    """Series (outputs, steps) in data units, from the window's step `start`."""

    tracker: Tracker
    start: int
    values: NDArray
    errors: NDArray
    surprises: NDArray
    usual: NDArray
    loadings: NDArray
    spread: NDArray

    def paths(self, prepared: Prepared, mean: NDArray, lagged: NDArray, steps: NDArray) -> NDArray:
        """From residual forecasts (origins, span, outputs) at `steps`, what `cases` needs."""
        forecast, half = (mean + lagged).astype(np.float32), self.spread[:-1] / 2
        residuals = (forecast, mean.astype(np.float32), 0 * half, forecast + half, forecast - half)
        *paths, high, low = (prepared.restore(it, steps) for it in residuals)
        return np.stack([*paths, high - low]).transpose(0, 1, 3, 2)

    def cases(self, origins: NDArray, outputs: NDArray, paths: NDArray) -> Cases:
        """One case for each pair of origin and output, given its `paths` (4, cases, span)."""
        season, cycles = self.tracker.season, self.tracker.cycles

        def latest(series: NDArray, count: int) -> NDArray:
            windows = sliding_window_view(series, count, axis=1)
            return windows[outputs, origins + 1 - count - self.start]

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
