"""Stage 1: observations -> residuals of a common scale, and the way back."""

import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mixcast.settings import Preparing
from mixcast.stages.inputs import FEWEST_OBSERVATIONS, Known, Observed, State


@dataclass(frozen=True)
class Recipe:
    """The choices that all outputs share."""

    season: int
    latents: int

    def choices(self) -> dict[str, object]:
        """What is logged, and recorded with each issue."""
        return {"transform": "none"}

    def design(self, known: Known) -> "Design":
        """Whatever is the same for every block of a window, worked out once."""
        return Design(self, known)


@dataclass(frozen=True)
class Design:
    recipe: Recipe
    known: Known


@dataclass(frozen=True)
class Prepared:
    """A block, ready for the process."""

    state: State
    values: NDArray  # (window, outputs): what was observed, less what was screened out
    residuals: NDArray  # the same, as the process sees them; zero for outputs never fitted
    screened: NDArray  # (outputs,): how many values were screened out

    @property
    def fitted(self) -> NDArray:
        """Which outputs had any data when the model was fitted."""
        return self.state["scale"] > 0

    def restore(self, residuals: NDArray, steps: slice | NDArray) -> NDArray:
        """Residuals (..., steps, outputs) at these steps of the window or span, in data units."""
        return self.state["centre"] + self.state["scale"] * residuals


def choose_recipe(panel: Observed, known: Known, settings: Preparing) -> Recipe:
    latents = min(30, panel.values.shape[1] // 2)
    return Recipe(known.season, latents if settings.latents is None else settings.latents)


def prepare(block: Observed, design: Design, state: State | None = None) -> Prepared:
    """Standardise a block. Without a `state`, learn it from the block first."""
    state = state or _learn(block.values, design.recipe.season)
    fitted = state["scale"] > 0
    residuals = (block.values - state["centre"]) / np.where(fitted, state["scale"], 1)
    residuals = np.where(fitted, residuals, 0).astype(np.float32)
    return Prepared(state, block.values, residuals, np.zeros(len(fitted), int))


def _learn(values: NDArray, season: int) -> State:
    recent = values[-8760:].astype(float)
    lag = season if len(recent) > 2 * season else 1
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # empty outputs
        centre = np.nanmean(recent, axis=0)
        spread = np.fmax(np.nanstd(recent[lag:] - recent[:-lag], axis=0), np.nanstd(recent, 0) / 50)
    scale = np.where(spread > 0, spread, 1e-9 * np.where(centre == 0, 1, np.abs(centre)))
    enough = np.isfinite(recent).sum(axis=0) >= FEWEST_OBSERVATIONS
    return {"centre": np.where(enough, centre, 0), "scale": np.where(enough, scale, 0)}
