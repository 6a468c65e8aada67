"""Learning lags and calibration from the forecasts that the process would have made."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from mixcast.settings import Modelling
from mixcast.stages.calibrate import Calibration
from mixcast.stages.ensemble import Lessons
from mixcast.stages.examples import Draw, Examples, Record, examples
from mixcast.stages.hindcast import Hindcaster, hindcaster
from mixcast.stages.infer import Process
from mixcast.stages.inputs import Known, Vintages
from mixcast.stages.lags import MOST_LAGGED, lag_features, learn_lags
from mixcast.stages.opinion import worth_asking
from mixcast.stages.prepare import Design, Prepared
from mixcast.stages.regressors import MEMORY_CYCLES
from mixcast.stages.tracks import Tracker

GROUPS = 2  # of outputs, whose past forecasts are described in a task each
_MOST_ORIGINS = 3_000
_FEWEST_ORIGINS = 8
_MOST_HINDCASTS = 2**22  # values held at once, which limits the outputs that are learned from
_MOST_CASES = 54_000
_CASES_A_SPELL = 600
_ALIKE = 15  # how much more often an origin at the fit's time of day is drawn
_CASE_VALUES = 2**19  # of recent history, described at once
_LEADS_A_CASE = 4


@dataclass(frozen=True)
class Past:
    """The panel's whole history, from which calibration is learned."""

    design: Design
    prepared: Prepared
    covariates: NDArray | None  # the outputs' own
    completed: NDArray  # (history, outputs): residuals with their gaps filled
    rows: NDArray  # (outputs, latents)
    series: NDArray  # (history, latents), from all outputs
    origins: NDArray  # from `past_origins`
    vintages: Vintages | None  # None where covariates are realised values

    @property
    def spells(self) -> float:
        """About how many independent forecasts it holds."""
        known = self.design.known
        return max(float(np.ptp(self.origins) / np.sqrt(known.span * known.season)), 1.0)


def past_origins(known: Known, seed: int) -> NDArray:
    """The steps of the history from which past forecasts are made, to learn from their errors.

    Up to half are at the time of day of the fit, as most later issues will be.
    """
    steps, rng = len(known.weekday) - known.span, np.random.default_rng(seed)
    first = max(min(7 * known.season, steps // 3), steps - max(3 * 8_766, 365 * known.season))
    possible = rng.permutation(np.arange(first, steps - known.span))
    count = int(np.clip(_MOST_ORIGINS * 100 / known.span, 200, _MOST_ORIGINS))
    alike = possible[_like_the_fit(possible, known)][: count // 2]
    return np.union1d(alike, possible[: count - len(alike)])


def _like_the_fit(origins: NDArray, known: Known) -> NDArray:
    return (len(known.weekday) - known.span - 1 - origins) % known.season == 0


@dataclass(frozen=True)
class Review:
    """What the latents say of the past origins, and which cases each group of outputs gives."""

    calibration: Calibration
    filters: Hindcaster
    shared: NDArray
    excess: NDArray
    lagged: NDArray
    groups: list[tuple[NDArray, list[Draw]]]


def review(past: Past, process: Process, context: int, settings: Modelling) -> Review | None:
    """Learn the lags, and draw a sample of past forecasts for the networks to learn from."""
    origins, known = past.origins, past.design.known
    varying = np.flatnonzero(np.fmax.reduce(np.abs(past.prepared.residuals)) > 0)
    if settings.plain or len(origins) < _FEWEST_ORIGINS or not len(varying):
        return None
    rng = np.random.default_rng(settings.seed)
    context = min(context, 2 * len(past.series))
    tracker = Tracker.of(process, past.rows, context, known.span, known.season)
    filters = hindcaster(process, context, known.span)
    latent_errors, excess = tracker.latent_errors(past.series)
    shared = filters.shared(past.series, origins)
    lags, lagged = _lags(past, filters, shared, latent_errors, settings)
    yearly = bool(np.ptp(origins) > 1.4 * known.periods.get("year", np.inf))

    # Outputs take turns, a few at a time, so that memory does not grow with the panel.
    width = max(_MOST_HINDCASTS // (len(origins) * known.span), 1)
    chosen = np.sort(rng.permutation(varying)[: GROUPS * width])
    cases = min(_MOST_CASES, 60 * len(origins), round(_CASES_A_SPELL * past.spells))
    cases = min(cases, len(origins) * len(chosen) * -(-known.span // 3))
    cases = min(cases, 80 * _CASE_VALUES // (tracker.cycles * known.season))
    groups = [
        (some, _draws(past, tracker, len(some), cases * len(some) // len(chosen), rng))
        for some in np.array_split(chosen, -(-len(chosen) // width))
    ]
    return Review(Calibration(vars(tracker), lags, yearly), filters, shared, excess, lagged, groups)


def describe_group(past: Past, reviewed: Review | None, number: int) -> list[Examples]:
    if reviewed is None or number >= len(reviewed.groups):
        return []
    (some, draws), calibration, lagged = (
        reviewed.groups[number],
        reviewed.calibration,
        reviewed.lagged,
    )
    prepared, rows = past.prepared.columns(some), past.rows[some]
    completed, tracker = past.completed.take(some, axis=1), Tracker(**calibration.tracker or {})
    tracks = tracker.tracks(prepared, completed, rows, reviewed.excess, past.origins[0])
    mean = reviewed.filters.forecasts(completed, rows, reviewed.shared, past.origins)
    foreseen, steps = _as_foreseen(past, prepared, some)
    paths = tracks.paths(foreseen, mean, lagged @ rows[:, : lagged.shape[2]].T, steps)
    known, record = past.design.known, Record(prepared.values, tracks, past.origins, paths)
    driven = known.covariates.shape[1] > 0 or past.covariates is not None
    opinion = worth_asking(known, past.spells, driven)
    return examples(record, draws, known, calibration.yearly, opinion)


def gather_lessons(past: Past, reviewed: Review | None, groups: list[list[Examples]]) -> Lessons:
    parts = [part for group in groups for part in group]
    if reviewed is None or sum(len(part.rows(part.upright)) for part in parts) < _FEWEST_ORIGINS:
        return Lessons(Calibration())
    return Lessons(reviewed.calibration, Examples.joined(parts), past.spells)


def _draws(
    past: Past, tracker: Tracker, outputs: int, count: int, rng: np.random.Generator
) -> list[Draw]:
    batches = 3 * (1 + count * tracker.cycles * tracker.season // (3 * _CASE_VALUES))
    size, span = -(-count // batches), past.design.known.span
    odds = np.where(_like_the_fit(past.origins, past.design.known), _ALIKE, 1)
    return [
        (
            rng.choice(len(odds), size, p=odds / odds.sum()),
            rng.integers(outputs, size=size),
            rng.integers(span, size=(size, min(_LEADS_A_CASE, span))),
        )
        for _ in range(batches)
    ]


def _lags(
    past: Past, filters: Hindcaster, shared: NDArray, errors: NDArray, settings: Modelling
) -> tuple[dict[str, NDArray] | None, NDArray]:
    origins, known, series = past.origins, past.design.known, past.series[:, :MOST_LAGGED]
    none = None, np.zeros((len(origins), known.span, 0), np.float32)
    if settings.lags is False or series.shape[1] < 2:
        return none
    forecasts = filters.forecasts(
        series, np.eye(series.shape[1]), shared[..., :MOST_LAGGED], origins
    )
    misses = series[origins[:, None] + np.arange(1, known.span + 1)] - forecasts
    features = lag_features(errors[0], errors[1], origins, known.season)
    overlap = len(origins) * known.season / 2 / np.ptp(origins)
    return learn_lags(features, misses, overlap, bool(settings.lags)) or none


def _as_foreseen(past: Past, prepared: Prepared, outputs: NDArray) -> tuple[Prepared, NDArray]:
    """A block whose mean, at the steps (origins, span), is what each origin would have expected."""
    known, vintages = past.design.known, past.vintages
    steps = past.origins[:, None] + np.arange(1, known.span + 1)
    if vintages is None:
        return prepared, steps

    def spliced(realised: NDArray, forecast: NDArray) -> NDArray:
        ahead = realised[:, -known.span :]
        np.copyto(ahead, forecast, where=~np.isnan(forecast))
        return np.concatenate(realised)

    # Each origin's span, after enough of its past for running means, end to end as one window.
    reach = np.arange(1 - MEMORY_CYCLES * known.season, known.span + 1)
    means = []
    for some in np.array_split(np.arange(len(steps)), 1 + len(steps) * len(reach) // 2**14):
        at, own = np.maximum(past.origins[some, None] + reach, 0), None
        shared = spliced(known.covariates[at], vintages.shared[some])
        if past.covariates is not None and vintages.own is not None:
            own = spliced(past.covariates[:, outputs][at], vintages.own[some][:, :, outputs])
        design = past.design.recipe.design(replace(known.at(at.ravel()), covariates=shared))
        means.append(design.mean(prepared.state, own).reshape(*at.shape, -1)[:, -known.span :])
    mean = np.concatenate(means).reshape(steps.size, -1)
    return replace(prepared, mean=mean), np.arange(steps.size).reshape(steps.shape)
