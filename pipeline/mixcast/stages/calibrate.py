"""Stage 5: the process's forecast -> a distribution for each lead and output, in data units."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from mixcast.settings import Modelling
from mixcast.stages.infer import Process
from mixcast.stages.inputs import Known, Observed, Vintages
from mixcast.stages.mix import Mixed
from mixcast.stages.prepare import Design, Prepared


@dataclass(frozen=True)
class Past:
    """The panel's whole history, from which calibration is learned."""

    observed: Observed
    design: Design
    prepared: Prepared
    completed: NDArray  # (history, outputs): residuals with their gaps filled
    rows: NDArray  # (outputs, latents)
    series: NDArray  # (history, latents), from all outputs
    origins: NDArray  # from `past_origins`
    vintages: Vintages | None  # None where covariates are realised values


@dataclass(frozen=True)
class Marginals:
    """A distribution for each (span, output)."""

    mean: NDArray
    std: NDArray
    bounds: tuple[float, float]

    def from_normal(self, scores: NDArray) -> NDArray:
        """The values (span, outputs, n) at standard normal scores (n,) or (span, outputs, n)."""
        return np.clip(self.mean[..., None] + self.std[..., None] * scores, *self.bounds)

    def quantiles(self, levels: NDArray) -> NDArray:
        return self.from_normal(ndtri(levels))


@dataclass(frozen=True)
class Calibration:
    """What all outputs share of the way from the process's forecast to the published one."""

    def choices(self) -> dict[str, object]:
        return {}

    def outlook(self, process: Process, series: NDArray, design: Design) -> "Outlook":
        """Whatever is the same for every block of an issue, worked out once from the latents."""
        return Outlook(self)


@dataclass(frozen=True)
class Outlook:
    calibration: Calibration


def past_origins(known: Known, seed: int) -> NDArray:
    """The steps of the history from which past forecasts are made, to learn from their errors."""
    return np.arange(0)


def learn_calibration(
    past: Past, process: Process, context: int, settings: Modelling
) -> Calibration:
    return Calibration()


def calibrate(mixed: Mixed, outlook: Outlook, bounds: tuple[float, float]) -> Marginals:
    ahead = slice(len(mixed.completed), None)
    mean = mixed.prepared.restore(mixed.mean, ahead)
    return Marginals(
        np.clip(mean, *bounds), mixed.prepared.restore(mixed.mean + mixed.std, ahead) - mean, bounds
    )
