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

    def shared(self, series: NDArray, origins: NDArray) -> NDArray:
        """What each latent adds to the private kernel's forecast: (origins, span, latents)."""
        memory = self.private.shape[1]
        padded = np.pad(series.T.astype(np.float32), ((0, 0), (memory - 1, 0)))
        windows = np.lib.stride_tricks.sliding_window_view(padded, memory, axis=1)[:, origins]
        return ((self.latents - self.private) @ windows.transpose(0, 2, 1)).transpose(2, 1, 0)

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
    kernels = (process.private, *process.latents)
    weights = np.array([mixgp.predictor(k, memory, span).weights for k in kernels], np.float32)
    return Hindcaster(weights[0], weights[1:])
