"""Stage 1: observations -> residuals of a common scale, and the way back.

In order: screen out glitches, transform, take away the mean, and divide by each output's scale.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mixcast.stages import regressors, screen
from mixcast.stages.inputs import FEWEST_OBSERVATIONS, Known, Observed, State
from mixcast.stages.mean import Regression
from mixcast.stages.transforms import TRANSFORMS, Bounds

_LARGEST_RESIDUAL = 30.0  # beyond this, one output would move the latents of all the others
_WANDER = 0.6  # how far the level may stray from the mean, in the residuals' deviations
_SETTLED = 7  # seasons, whose median is the present level
_MOST_LEVELS = 2_000
_LEAST_SCALE = 1e-6  # of the output's width: about the rounding of its mean


@dataclass(frozen=True)
class Recipe:
    """The choices that all outputs share."""

    season: int
    recent: int  # the latest steps, which scales are taken from
    latents: int = 0
    plain: bool = False
    transform: str = "none"
    bounds: Bounds = (0.0, 1.0)  # of the logit
    weekly: bool = False
    annual: bool = False
    holidays: bool = False
    half_life: float | None = None
    trend_from: int | None = None  # the step at which the trend is zero, if there is one
    covariates: dict[str, NDArray] | None = None
    jumpiness: float | None = None  # None: nothing is screened

    def choices(self) -> dict[str, object]:
        """What is logged, and recorded with each issue."""
        return {"transform": self.transform, "annual": self.annual}

    def design(self, known: Known) -> "Design":
        """Whatever is the same for every block of a window, worked out once."""
        steps = known.steps[:, None]
        columns = [np.ones(steps.shape)]
        if not self.plain:
            columns += regressors.calendar(known, self.weekly, self.annual)
        if self.holidays:
            columns.append(regressors.holidays(known))
        if self.covariates:
            columns += regressors.shared_covariates(known, self.covariates)
        if self.trend_from is not None:
            columns.append((steps - self.trend_from) / known.periods["year"])
        matrix = np.hstack(columns, dtype=np.float32)
        return Design(self, known, Regression(known, matrix, self.half_life))


@dataclass(frozen=True)
class Design:
    recipe: Recipe
    known: Known
    regression: Regression

    def mean(self, state: State, covariates: NDArray | None) -> NDArray:
        return self.regression.predict(state, None if self.recipe.plain else covariates)


@dataclass(frozen=True)
class Prepared:
    """A block, ready for the process."""

    state: State
    values: NDArray  # (window, outputs): what was observed, less what was screened out
    residuals: NDArray  # the same, as the process sees them; zero for outputs never fitted
    screened: NDArray  # (outputs,): how many values were screened out
    transform: str
    mean: NDArray  # (window + span, outputs), on the transform's scale
    unit: NDArray  # (outputs,): a residual of one, on the transform's scale

    @property
    def fitted(self) -> NDArray:
        """Which outputs had any data when the model was fitted."""
        return self.state["scale"] > 0

    def restore(
        self, residuals: NDArray, steps: slice | NDArray, outputs: slice | NDArray = slice(None)
    ) -> NDArray:
        """Residuals in data units. Their last axes are those of `mean[steps, outputs]`."""
        standard = self.mean[steps, outputs] + self.unit[outputs] * residuals
        standard = TRANSFORMS[self.transform].inverse(standard)
        standard *= self.state["width"][outputs].astype(standard.dtype)
        standard += self.state["centre"][outputs].astype(standard.dtype)
        return standard

    def columns(self, which: slice | NDArray) -> "Prepared":
        return Prepared(
            {name: array[which] for name, array in self.state.items()},
            self.values[:, which],
            self.residuals[:, which],
            self.screened[which],
            self.transform,
            self.mean[:, which],
            self.unit[which],
        )


def prepare(block: Observed, design: Design, state: State | None = None) -> Prepared:
    """Standardise a block. Without a `state`, learn it from the block first."""
    recipe, values, learning = design.recipe, block.values, state is None
    transform, state = TRANSFORMS[recipe.transform], dict(state or {})

    screened = np.zeros(values.shape[1], int)
    if recipe.jumpiness is not None:
        if learning:
            state["jump"] = screen.longest_jump(values[-recipe.recent :], recipe.jumpiness)
        glitches = screen.find_glitches(values, state["jump"], recipe.season)
        if glitches.any():
            values, screened = np.where(glitches, np.nan, values), glitches.sum(axis=0)

    if learning:
        levels = screen.thinned(values[-recipe.recent :], _MOST_LEVELS)
        state["centre"], state["width"] = transform.place(levels, recipe.bounds)
    width = np.where(state["width"] > 0, state["width"], 1)
    standard = (values - state["centre"].astype(values.dtype)) / width.astype(values.dtype)
    standard = transform.forward(standard.astype(np.float32, copy=False))

    if learning:
        standard = standard if recipe.plain else _tamed(standard, recipe.recent)
        state |= design.regression.learn(standard, None if recipe.plain else block.covariates)
    mean = design.mean(state, block.covariates)
    residuals = standard - mean[: len(values)]

    if learning:
        scale, size = _scale(residuals[-recipe.recent :], recipe.season)
        state["scale"], state["wander"] = width * scale, (_WANDER * size).astype(np.float32)
    elif design.known.span and not recipe.plain:
        # The process returns to the mean, so after a lasting change of level the mean must move.
        level = screen.column_quantiles(residuals[-max(_SETTLED * recipe.season, 12) :], [0.5])[0]
        change = (level - level.clip(-state["wander"], state["wander"])).astype(np.float32)
        mean += change
        residuals -= change
    fitted = state["scale"] > 0
    unit = np.where(fitted, state["scale"] / width, 1).astype(np.float32)
    residuals /= unit
    residuals[:, ~fitted] = 0
    if learning:
        residuals[:, unit < 2 * _LEAST_SCALE] *= 0  # a constant has no part in any latent
        if not recipe.plain:
            residuals.clip(-_LARGEST_RESIDUAL, _LARGEST_RESIDUAL, out=residuals)
    elif not recipe.plain:
        # An output far from where it was fitted is scaled down, so it is followed and harms none.
        excess = np.fmax(np.fmax.reduce(np.abs(residuals), axis=0) / _LARGEST_RESIDUAL, 1)
        residuals /= excess
        unit *= excess
    return Prepared(state, values, residuals, screened, recipe.transform, mean, unit)


def _tamed(values: NDArray, recent: int) -> NDArray:
    """Held within a few times the recent range, so that no wild stretch decides the fit."""
    levels = screen.thinned(values[-recent:], _MOST_LEVELS)
    low, high = screen.column_quantiles(levels, [0.02, 0.98]).astype(np.float32)
    reach = np.where(high > low, 5 * (high - low), np.inf)
    return values.clip(low - reach, high + reach)


def _scale(residuals: NDArray, season: int) -> tuple[NDArray, NDArray]:
    """The size of the change from one season to the next, and that of the residuals."""
    lag = season if len(residuals) > 2 * season else 1
    changes = 1.5 * _root_mean_square(residuals[lag:] - residuals[:-lag])[0]
    size, count = _root_mean_square(residuals)
    scale = np.maximum(np.where(changes > 0, changes, size), np.maximum(size / 50, _LEAST_SCALE))
    return np.where(count >= FEWEST_OBSERVATIONS, scale, 0), size


def _root_mean_square(values: NDArray) -> tuple[NDArray, NDArray]:
    gaps, count = np.isnan(values), np.full(values.shape[1], len(values))
    if gaps.any():
        values, count = np.where(gaps, 0, values), count - gaps.sum(axis=0)
    return np.sqrt(np.einsum("tj,tj->j", values, values) / np.maximum(count, 1)), count
