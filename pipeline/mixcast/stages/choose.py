"""Choosing the recipe: each candidate is fitted to earlier history and scored on the latest."""

import logging
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mixcast.errors import InputError
from mixcast.settings import Modelling
from mixcast.stages import regressors, screen, spans
from mixcast.stages.hindcast import hindcaster
from mixcast.stages.infer import Process, fit_to_forecasts, starting_kernel
from mixcast.stages.inputs import Known, Observed
from mixcast.stages.prepare import Design, Prepared, Recipe, prepare
from mixcast.stages.project import bridge

log = logging.getLogger(__name__)

MOST_LATENTS = 16
_HELD_OUT = 0.25  # of the history, and at most a year
_TRIAL_OUTPUTS = 32
_TRIAL_ORIGINS = 200
_MARGIN = 0.01  # by which a candidate must beat the first
_FEWEST_YEARS = 1.8  # for a yearly mean to be tried
_FEWEST_WEEKS = 20  # for a weekly one; until then the kernel does it alone


def choose_recipe(
    panel: Observed, known: Known, context: int, settings: Modelling, filling: bool = False
) -> Recipe:
    """Settle what the settings leave open. For `filling`, all of the history counts alike."""
    recent = len(panel.values) if filling else spans.kernel_steps(context)
    most = panel.values.shape[1] // 2
    _check_bounds(panel.values[-recent:], settings.bounds)
    if settings.plain:
        latents = min(30, most) if settings.latents is None else settings.latents
        return Recipe(known.season, recent, latents, plain=True)

    steps, year = len(panel.values), known.periods.get("year")
    driven = known.covariates.shape[1] > 0 or panel.covariates is not None
    first = Recipe(
        known.season,
        recent,
        bounds=settings.bounds if settings.bounds and _bounded(settings) else (0, 1),
        weekly=steps > _FEWEST_WEEKS * known.periods.get("week", np.inf),
        holidays=bool(known.holiday[:steps].any()),
        trend_from=known.first_step + steps if driven and steps > 2 * (year or np.inf) else None,
        covariates=_covariates(known, steps),
        jumpiness=screen.jumpiness(panel.values[-recent:]) if settings.screen else None,
    )

    def with_annual(recipe: Recipe, annual: bool) -> Recipe:
        # A mean that knows nothing of the time of year must follow it, by forgetting.
        forgets = year and "week" in known.periods and not (annual or driven or filling)
        return replace(recipe, annual=annual, half_life=year / 3 if year and forgets else None)

    trial = _Trial(panel, known, context)
    transforms = _transforms(panel, settings)
    if filling and settings.transform == "auto":
        transforms = ["none"]  # a filled value is a mean, which a transform would bias
    recipe = with_annual(replace(first, transform=transforms[0]), bool(settings.annual and year))
    if settings.annual is None and steps >= _FEWEST_YEARS * (year or np.inf):
        both = [recipe, with_annual(recipe, True)]
        recipe = trial.best(both if recipe.half_life else both[::-1])
    recipe = trial.best([replace(recipe, transform=transform) for transform in transforms])
    if settings.latents is not None:
        return replace(recipe, latents=settings.latents)
    latest = np.arange(steps)[-recent:]
    prepared = prepare(panel.at(latest), recipe.design(known.at(latest)))
    return replace(recipe, latents=_shared_directions(prepared, known.season, most))


def _check_bounds(values: NDArray, bounds: tuple[float, float] | None) -> None:
    """A few readings may stray past a limit. Most of an output's cannot."""
    if bounds is None:
        return
    middles = screen.column_quantiles(screen.thinned(values, 2_000), [0.5])[0]
    middles = middles[~np.isnan(screen.thinned(values, 2_000)).all(axis=0)]
    outside = middles[~np.isclose(middles, middles.clip(*bounds), rtol=0.01, atol=1e-3)]
    if len(outside) > 0.1 * len(middles):
        raise InputError(
            f"--bounds is {bounds[0]:g},{bounds[1]:g}, but some outputs mostly lie outside it, "
            f"near {outside[0]:.4g} for one. Give limits in the data's units that hold for all."
        )


def _bounded(settings: Modelling) -> bool:
    return settings.bounds is not None and bool(np.isfinite(settings.bounds).all())


def _covariates(known: Known, steps: int) -> dict[str, NDArray] | None:
    covariates = known.covariates[:steps]
    return regressors.summarise_covariates(covariates) if covariates.shape[1] else None


def _transforms(panel: Observed, settings: Modelling) -> list[str]:
    if settings.transform == "logit" and not _bounded(settings):
        raise InputError("--transform logit needs two finite limits. Give them, as --bounds 0,1.")
    if settings.transform != "auto":
        return [settings.transform]
    if settings.mixing is not None:  # it is given in the outputs' own units
        return ["none"]
    positive = (panel.values < 0).mean() < 1e-3  # all but for glitches
    return [*["log"] * int(positive), "asinh", "none", *["logit"] * _bounded(settings)]


class _Trial:
    """Forecasts of the held-out history by a quick stand-in: a few outputs, each on its own."""

    def __init__(self, panel: Observed, known: Known, context: int) -> None:
        steps, size = panel.values.shape
        held = min(_HELD_OUT * steps, max(known.periods.get("year", 0), 50 * known.span))
        self.split, self.known = steps - int(held), known
        self.memory = min(context // 2, self.split)
        self.sample = panel.columns(slice(None, None, -(-size // _TRIAL_OUTPUTS)))
        origins = np.arange(self.split - 1, steps - known.span)
        self.origins = np.random.default_rng(0).permutation(origins)[:_TRIAL_ORIGINS]
        self.errors: dict[tuple[str, bool], NDArray] = {}
        self.designs: dict[bool, list[Design]] = {}

    def best(self, candidates: list[Recipe]) -> Recipe:
        if len(candidates) == 1 or len(self.origins) < 2:
            return candidates[0]
        errors = np.array([self._errors(candidate) for candidate in candidates])
        errors = errors[:, (errors > 0).all(axis=0)]
        if not errors.size:
            return candidates[0]
        scores = np.log(errors / errors[0]).clip(-0.5, 0.5).mean(axis=1)
        for candidate, score in zip(candidates, scores, strict=True):
            log.debug("validation: %s has an error of %.3f", candidate.choices(), np.exp(score))
        return candidates[np.argmin(scores + _MARGIN * (np.arange(len(scores)) > 0))]

    def _errors(self, recipe: Recipe) -> NDArray:
        """Each output's absolute error."""
        if (key := (recipe.transform, recipe.annual)) in self.errors:
            return self.errors[key]
        known, earlier = self.known, np.arange(self.split)
        if recipe.annual not in self.designs:  # transforms share a regression, and its factors
            self.designs[recipe.annual] = [recipe.design(it) for it in (known.at(earlier), known)]
        part, whole = (replace(it, recipe=recipe) for it in self.designs[recipe.annual])
        fitted = prepare(self.sample.at(earlier), part)
        prepared = prepare(self.sample, whole, fitted.state)
        series = fitted.residuals[-recipe.recent :]
        kernel = fit_to_forecasts(
            starting_kernel(known.periods, self.split), series, self.memory, known.span, 0
        )
        forecasts = hindcaster(Process((), kernel), self.memory, known.span).forecasts(
            bridge(prepared.residuals),
            np.empty((len(prepared.unit), 0)),
            np.empty((len(self.origins), known.span, 0), np.float32),
            self.origins,
        )
        ahead = self.origins[:, None] + np.arange(1, known.span + 1)
        misses = np.abs(prepared.restore(forecasts, ahead) - prepared.values[ahead])
        return self.errors.setdefault(key, np.nansum(misses, axis=(0, 1), dtype=float))


def _shared_directions(prepared: Prepared, season: int, most: int) -> int:
    """How many principal components of the earlier history stand out in the latest too."""
    residuals = bridge(prepared.residuals).astype(float)
    lag = season if len(residuals) > 4 * season else 1
    changes = residuals[lag:] - residuals[:-lag]
    earlier, latest = np.split(
        changes[:, changes.any(axis=0)], [int(len(changes) * (1 - _HELD_OUT))]
    )
    axes = np.linalg.eigh(earlier.T @ earlier)[1][:, ::-1]
    variances = ((latest @ axes) ** 2).sum(axis=0)
    count = max(min(MOST_LATENTS, most, len(variances) - 1), 0)
    standing = [at + 1 for at in range(count) if variances[at] > 1.3 * variances[at + 1 :].mean()]
    return max(standing, default=0)
