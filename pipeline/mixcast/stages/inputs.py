"""What the stages are given. Time is the first axis of every array, and outputs the second."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

FEWEST_OBSERVATIONS = 8
"""An output with fewer than this is left out of a fit, and gets no forecast."""

State = dict[str, NDArray]
"""What a fit learned about a block: arrays whose first axis is its outputs."""


@dataclass(frozen=True)
class Known:
    """What is known in advance and shared by all outputs, over a window and the span after it."""

    steps: NDArray  # on the clock
    span: int
    periods: dict[str, float]  # of day, week and year, in steps, where longer than one
    day_fraction: NDArray
    weekday: NDArray
    year_fraction: NDArray
    holiday: NDArray
    covariates: NDArray  # (steps, covariates)

    @property
    def first_step(self) -> int:
        return int(self.steps[0])

    @property
    def season(self) -> int:
        return season_of(self.periods)

    def at(self, steps: NDArray) -> "Known":
        """These steps end to end, as if they were a window with no span."""
        arrays = {name: it[steps] for name, it in vars(self).items() if isinstance(it, np.ndarray)}
        return replace(self, span=0, **arrays)


@dataclass(frozen=True)
class Observed:
    """A block of outputs over a window. Neither array may be written to."""

    values: NDArray  # (window, outputs), NaN in gaps
    covariates: NDArray | None = None  # (window + span, outputs, covariates)

    def columns(self, which: slice | NDArray) -> "Observed":
        own = None if self.covariates is None else self.covariates[:, which]
        return Observed(self.values[:, which], own)

    def at(self, steps: NDArray) -> "Observed":
        own = None if self.covariates is None else self.covariates[steps]
        return Observed(self.values[steps], own)


@dataclass(frozen=True)
class Vintages:
    """The covariates that past origins had for the span after them, NaN where they had none."""

    shared: NDArray  # (origins, span, covariates)
    own: NDArray | None  # (origins, span, outputs, covariates)


def season_of(periods: dict[str, float]) -> int:
    """The shortest cycle, in whole steps."""
    return round(min(periods.values(), default=1))
