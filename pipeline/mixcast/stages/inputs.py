"""What the stages are given. Time is the first axis of every array, and outputs the second."""

from dataclasses import dataclass

from numpy.typing import NDArray

FEWEST_OBSERVATIONS = 8
"""An output with fewer than this is left out of a fit, and gets no forecast."""

State = dict[str, NDArray]
"""What a fit learned about a block: arrays whose first axis is its outputs."""


@dataclass(frozen=True)
class Known:
    """What is known in advance and shared by all outputs, over a window and the span after it."""

    first_step: int
    span: int
    periods: dict[str, float]  # of day, week and year, in steps, where longer than one
    day_fraction: NDArray
    weekday: NDArray
    year_fraction: NDArray
    holiday: NDArray
    covariates: NDArray  # (steps, covariates)

    @property
    def season(self) -> int:
        return season_of(self.periods)


@dataclass(frozen=True)
class Observed:
    """A block of outputs over a window. Neither array may be written to."""

    values: NDArray  # (window, outputs), NaN in gaps
    covariates: NDArray | None = None  # (window + span, outputs, covariates)

    def columns(self, which: slice | NDArray) -> "Observed":
        own = None if self.covariates is None else self.covariates[:, which]
        return Observed(self.values[:, which], own)


@dataclass(frozen=True)
class Vintages:
    """The covariates that past origins had for the span after them, NaN where they had none."""

    shared: NDArray  # (origins, span, covariates)
    own: NDArray | None  # (origins, span, outputs, covariates)


def season_of(periods: dict[str, float]) -> int:
    """The shortest cycle, in whole steps."""
    return round(min(periods.values(), default=1))
