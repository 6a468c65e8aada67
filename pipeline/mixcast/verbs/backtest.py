"""`mixcast backtest`: rolling issues, each from what was known at the time, and their scores."""

import logging
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mixcast.errors import InputError
from mixcast.feed import Feed, open_data
from mixcast.fitting import fit, history_window, model_settings
from mixcast.job import Issue, condition
from mixcast.product import Product
from mixcast.publishing import publish
from mixcast.records import digests_of, require_same
from mixcast.scores import nominal_coverage
from mixcast.settings import BacktestSettings
from mixcast.sources import Source
from mixcast.store.forecasts import ForecastStore, forecast_store
from mixcast.store.places import redact
from mixcast.store.root import open_dataset
from mixcast.store.schema import records
from mixcast.tasks import open_workspace
from mixcast.verbs.common import cpu_seconds, horizon_steps, optional, passing_model_store

log = logging.getLogger(__name__)

MOST_ISSUES = 10_000
_DEFAULT_COUNT = 12
_PRINTED_LEADS = 12


def run(data: Any, settings: BacktestSettings) -> xr.Dataset:
    source = open_data(data, settings)
    horizon = horizon_steps(source, settings.horizon)
    times = _init_times(source, horizon, settings)
    feed, product = (
        Feed.of(source, settings),
        Product.of(settings, source.outputs, horizon, len(times)),
    )
    first = history_window(feed, times[0], horizon, settings)[0].known.first_step
    runs = _runs_of_one_model(times, first, feed, settings)
    if feed.covariates and feed.covariates.realised:
        log.warning("the covariates are realised values, so this backtest has perfect foresight")

    work = cpu_seconds(source, fits=len(runs), issues=len(times))
    with (
        optional(forecast_store, settings.out) as store,
        open_workspace(settings, feed.locations, store, work) as workspace,
    ):
        runner = workspace.runner
        feed = feed.restaged(first, source.clock.shift(times[-1], horizon), 0, workspace)
        if store and len(store.init_times):
            _confirm(store, times, first, horizon, feed, product, settings, runner)
            return open_dataset(str(settings.out))
        issues = []
        for number, some in enumerate(runs):
            with passing_model_store(store, str(number)) as models:
                model = fit(feed, some[0], horizon, settings, workspace, models)
            issues += [Issue.at(time, horizon, model, feed) for time in some]
        conditioned = condition(issues, product, feed, runner)
        scope = _scope(times, first, horizon, feed, settings, runner) if store else {}
        made = publish(conditioned, product, feed, runner, store, backtest=scope)
    return open_dataset(str(settings.out)) if made is None else made


def describe(result: xr.Dataset, settings: BacktestSettings) -> str:
    by_lead = result["score_by_lead"].to_pandas()
    by_lead.index = pd.Index(range(1, len(by_lead) + 1))
    shown = np.unique(np.linspace(0, len(by_lead) - 1, _PRINTED_LEADS).round().astype(int))
    overall = result["score_overall"].to_pandas().rename("all").to_frame().T
    table = pd.concat([by_lead.iloc[shown], overall]).rename_axis(index=None, columns="lead")
    formats = dict.fromkeys(table, "{:.4g}".format) | {
        "relative_crps": "{:.3f}".format,
        "coverage": "{:.1%}".format,
    }
    issues = result.sizes["init_time"]
    lines = [
        f"{redact(str(settings.out))}: {issues} issues",
        table.to_string(formatters=formats),
        "relative_crps is CRPS over the seasonal naive forecast's MAE, averaged over outputs. "
        f"Coverage should be {nominal_coverage(settings.quantiles):.0%}.",
    ]
    if records(result.isel(init_time=0))[0]["data"]["realised_covariates"]:
        lines.append("The covariates were realised values: this backtest had perfect foresight.")
    return "\n".join(lines)


def _init_times(source: Source, horizon: int, settings: BacktestSettings) -> Any:
    clock, every = source.clock, settings.every or horizon
    last = source.last_observed()
    latest, count = clock.shift(last, -horizon), settings.count
    if settings.start is None:
        count, apart = count or _DEFAULT_COUNT, clock.parse_steps(every, "--every")
        start = clock.shift(latest, -apart * (count - 1))
    else:
        start = clock.parse_time(settings.start, "--start")
    if (count or 0) > MOST_ISSUES:
        raise InputError(f"--count is {count:,}, and the limit is {MOST_ISSUES:,}. Ask for fewer.")
    times = clock.init_times(start, every, count, None if count else max(latest, start))
    if len(times) > MOST_ISSUES:
        raise InputError(
            f"That is {len(times):,} issues, and the limit is {MOST_ISSUES:,}. Give --count."
        )
    if times[-1] >= last:
        raise InputError(
            f"{source.description} ends at {clock.format(last)}, so an issue at "
            f"{clock.format(times[-1])} has nothing to be scored against. Give an earlier "
            "--start or a smaller --count."
        )
    return times


def _runs_of_one_model(
    times: Any, first_step: int, feed: Feed, settings: BacktestSettings
) -> list[Any]:
    clock, starts = feed.clock, [0]
    steps = clock.step_of(times)
    for index, step in enumerate(steps):
        fitted = steps[starts[-1]]
        if settings.refit_after is None:
            life = min(fitted - first_step, max(clock.periods.get("year", 1), 12))
        else:
            life = clock.parse_steps(settings.refit_after, "--refit-after")
        if step - fitted >= life:
            starts.append(index)
    return [times[start:stop] for start, stop in pairwise([*starts, len(times)])]


def _scope(
    times: Any, first: int, horizon: int, feed: Feed, settings: BacktestSettings, runner: Any
) -> dict[str, Any]:
    """What tells this backtest from another, beyond the settings of its issues."""
    window = feed.window(times[-1], first, feed.clock.max_span(horizon))
    return {
        "start": feed.clock.format(times[0]),
        "end": feed.clock.format(times[-1]),
        "count": len(times),
        "refit_after": str(settings.refit_after),
        "data": window.fingerprint(digests_of(window, runner)),
    }


def _confirm(
    store: ForecastStore,
    times: Any,
    first: int,
    horizon: int,
    feed: Feed,
    product: Product,
    settings: BacktestSettings,
    runner: Any,
) -> None:
    record, where = store.record(store.init_times[0]) or {}, redact(str(settings.out))
    if "backtest" not in record:
        raise InputError(f"{where} holds published forecasts. Give the backtest a new --out.")
    asked = model_settings(settings) | {"horizon": horizon} | product.described()
    asked |= _scope(times, first, horizon, feed, settings, runner)
    require_same(
        f"{where}: a backtest", record["settings"] | record["backtest"], asked, "Give a new --out."
    )
    log.info("this backtest is already published, from the same data and settings")
