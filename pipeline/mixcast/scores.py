"""How good forecasts were, beside the seasonal naive forecast. It all adds up over blocks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

DECILES = np.arange(1, 10) / 10
_LOSSES = ("crps", "mae", "rmse", "coverage", "naive_mae", "naive_rmse")
MEANINGS = {
    "relative_crps": "CRPS over the mean absolute error of the seasonal naive forecast",
    "crps": "twice the mean pinball loss over the deciles",
    "mae": "mean absolute error of the median",
    "rmse": "root mean squared error of the mean",
    "coverage": "share of observations between the first and the last decile",
    "naive_mae": "mean absolute error of the seasonal naive forecast",
    "naive_rmse": "root mean squared error of the seasonal naive forecast",
}


@dataclass(frozen=True)
class Tally:
    """Losses summed over issues, for one block of outputs. Tallies of other issues add."""

    count: NDArray  # (lead, output)
    sums: NDArray  # (loss, lead, output)

    @classmethod
    def of(
        cls, observed: NDArray, naive: NDArray, mean: NDArray, quantiles: NDArray, levels: NDArray
    ) -> "Tally":
        """Score one issue. Arrays are (lead, output), and `quantiles` has a last axis of levels.

        Where some deciles were not published, the levels that were stand in for them.
        """
        observed, levels = observed.astype(float), np.asarray(levels)
        is_decile = np.isclose(levels[:, None], DECILES).any(axis=1)
        if is_decile.sum() == len(DECILES):
            quantiles, levels = quantiles[..., is_decile], levels[is_decile]
        miss = observed[..., None] - quantiles
        lower, upper = _interval(levels)
        losses = np.stack(
            [
                2 * np.maximum(levels * miss, (levels - 1) * miss).mean(axis=-1),
                np.abs(miss[..., levels == 0.5][..., 0] if 0.5 in levels else observed - mean),
                (observed - mean) ** 2,
                (miss[..., lower] >= 0) & (miss[..., upper] <= 0),
                np.abs(observed - naive),
                (observed - naive) ** 2,
            ]
        )
        scored = np.isfinite(losses).all(axis=0)
        return cls(scored.astype(int), np.where(scored, losses, 0))

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.count + other.count, self.sums + other.sums)

    def by_output(self) -> dict[str, NDArray]:
        """Each score in `MEANINGS`, for every output, over all leads."""
        scores = _means(self.sums.sum(axis=1), self.count.sum(axis=0))
        return {"relative_crps": _ratio(scores["crps"], scores["naive_mae"])} | scores

    def by_lead(self) -> "Scoreboard":
        count = np.vstack([self.count, self.count.sum(axis=0)])
        sums = np.concatenate([self.sums, self.sums.sum(axis=1, keepdims=True)], axis=1)
        scores = _means(sums, count)
        # One yardstick an output, so that a lead's score shows how much harder that lead is.
        relative = _ratio(scores["crps"], scores["naive_mae"][-1])
        return Scoreboard(
            count.sum(axis=1),
            sums.sum(axis=2),
            np.isfinite(relative).sum(axis=1),
            np.nansum(relative, axis=1),
        )


@dataclass(frozen=True)
class Scoreboard:
    """Losses summed over outputs, for each lead and then for all. Those of other blocks add."""

    count: NDArray
    sums: NDArray
    outputs: NDArray
    relative: NDArray

    def __add__(self, other: "Scoreboard") -> "Scoreboard":
        return Scoreboard(*(mine + vars(other)[name] for name, mine in vars(self).items()))

    def table(self) -> pd.DataFrame:
        """A column for each score in `MEANINGS`; a row for each lead from 1, and one for "all"."""
        scores = {"relative_crps": _ratio(self.relative, self.outputs)}
        leads = pd.Index([*range(1, len(self.count)), "all"], name="lead")
        return pd.DataFrame(scores | _means(self.sums, self.count), leads)


def nominal_coverage(levels: Sequence[float] | NDArray) -> float:
    """What the coverage of well calibrated quantiles at these levels would be."""
    lower, upper = _interval(np.asarray(levels))
    return float(levels[upper] - levels[lower])


def _interval(levels: NDArray) -> tuple[int, int]:
    return int(np.abs(levels - 0.1).argmin()), int(np.abs(levels - 0.9).argmin())


def _means(sums: NDArray, count: NDArray) -> dict[str, NDArray]:
    means = zip(_LOSSES, _ratio(sums, count), strict=True)
    return {name: np.sqrt(mean) if name.endswith("rmse") else mean for name, mean in means}


def _ratio(top: NDArray, bottom: NDArray) -> NDArray:
    return top / np.where(bottom > 0, bottom, np.nan)
