"""What the process would have forecast from past origins. It is linear, so these are cheap."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

import mixgp
from mixcast.stages.infer import Process


@dataclass(frozen=True)
class Hindcaster:
    """The weights that turn the steps up to an origin into the mean of the span after it."""

    private: NDArray  # (span, memory)
    latents: NDArray  # (latents, span, memory)
    unmixing: mixgp.Unmixing | None  # with it, the leading weights are those of its own latents

    def shared(self, series: NDArray, origins: NDArray) -> NDArray:
        """What each latent adds to the private kernel's forecast: (origins, span, latents)."""
        shared = _applied(self.latents - self.private, series, origins)
        if self.unmixing:
            count = len(self.unmixing.latents)
            leading = series[:, :count]
            own = _applied(self.latents[:count], self.unmixing.unmix(leading), origins)
            together = self.unmixing.remix(own[..., None], leading, origins)[..., 0]
            shared[..., :count] = together - _applied(self.private, leading, origins)
        return shared

    def forecasts(
        self, completed: NDArray, rows: NDArray, shared: NDArray, origins: NDArray
    ) -> NDArray:
        """A block's forecasts, (origins, span, outputs). Before the window, residuals are zero."""
        completed, memory = completed.astype(np.float32, copy=False), self.private.shape[1]
        forecasts = shared @ rows.T.astype(np.float32)
        for forecast, stop in zip(forecasts, origins + 1, strict=True):
            forecast += self.private[:, -stop:] @ completed[max(stop - memory, 0) : stop]
        return forecasts


@lru_cache(maxsize=4)
def hindcaster(process: Process, memory: int, span: int) -> Hindcaster:
    leading = process.unmixing.latents if process.unmixing else ()
    kernels = (process.private, *leading, *process.latents[len(leading) :])
    weights = np.array([mixgp.predictor(k, memory, span).weights for k in kernels], np.float32)
    return Hindcaster(weights[0], weights[1:], process.unmixing)


def _applied(weights: NDArray, series: NDArray, origins: NDArray) -> NDArray:
    memory = weights.shape[-1]
    padded = np.pad(np.ascontiguousarray(series.T, np.float32), ((0, 0), (memory - 1, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, memory, axis=1)
    applied = np.empty((len(origins), weights.shape[-2], len(windows)), np.float32)
    for at, own in enumerate(np.broadcast_to(weights, (len(windows), *weights.shape[-2:]))):
        applied[..., at] = windows[at, origins] @ own.T
    return applied
