"""`mixcast backtest`: rolling issues, each from what was known at the time, and their scores."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mixcast.cluster import Runner
from mixcast.errors import InputError
from mixcast.feed import Feed, open_data
from mixcast.fitting import fit
from mixcast.job import Conditioned, Issue, condition
from mixcast.model import Model
from mixcast.product import Product
from mixcast.publishing import check_publishable, publish
from mixcast.records import contents_of, fingerprint_now, require_same
from mixcast.scores import nominal_coverage
from mixcast.settings import BacktestSettings
from mixcast.sources import Source
from mixcast.store.forecasts import ForecastStore, forecast_store
from mixcast.store.places import redact
from mixcast.store.root import open_dataset
from mixcast.store.schema import records
from mixcast.strips import strips
from mixcast.tasks import Workspace, open_workspace
from mixcast.terms import history_window, model_settings
from mixcast.verbs.common import (
    cpu_seconds,
    horizon_steps,
    model_life,
    optional,
    passing_model_store,
)

log = logging.getLogger(__name__)

MOST_ISSUES = 10_000
_DEFAULT_COUNT = 12
_PRINTED_LEADS = 12
_SIDE_BY_SIDE = 256  # the most issues whose first pass a new output can waste


def run(data: Any, settings: BacktestSettings) -> xr.Dataset:
    source = open_data(data, settings)
    horizon = horizon_steps(source, settings.horizon)
    times = _init_times(source, horizon, settings)
    feed, product = (
        Feed.of(source, settings),
        Product.of(settings, source.outputs, horizon, len(times)),
    )
    first = history_window(feed, times[0], horizon, settings)[0].known.first_step
    if feed.covariates and feed.covariates.realised:
        log.warning("the covariates are realised values, so this backtest has perfect foresight")

    plan = _Plan(times, first, horizon, product, settings)
    work = cpu_seconds(source, fits=len([*plan.runs(times, feed)]), issues=len(times))
    with (
        optional(forecast_store, settings.out) as store,
        open_workspace(settings, feed.locations, store, work) as workspace,
    ):
        runner = workspace.runner
        feed = feed.restaged(first, source.clock.shift(times[-1], horizon), 0, workspace)
        if store and len(store.init_times):
            plan.confirm(store, feed, runner)
            return open_dataset(str(settings.out))
        check_publishable(times[0], horizon, product, feed, store)
        conditioned = plan.conditioned(feed, workspace, store)
        scope = plan.scope(feed, runner) if store else {}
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
    if (count or 0) > MOST_ISSUES:
        raise InputError(f"--count is {count:,}, and the limit is {MOST_ISSUES:,}. Ask for fewer.")
    if settings.start is None:
        apart = clock.steps_to_cover(every, "--every") or clock.parse_steps(every, "--every")
        later_half = (clock.slot_of(latest) - clock.slot_of(source.first_observed())) // 2
        count = count or int(np.clip(later_half // apart + 1, 1, _DEFAULT_COUNT))
        start = clock.shift(latest, -apart * (count - 1))
        # Months and local days vary in length, which can carry the last issue too far.
        late = clock.slot_of(clock.init_times(start, every, count)[-1]) - clock.slot_of(latest)
        start = clock.shift(start, -max(late, 0))
    else:
        start = clock.parse_time(settings.start, "--start")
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


@dataclass(frozen=True)
class _Plan:
    times: Any
    first_step: int
    horizon: int
    product: Product
    settings: BacktestSettings

    def runs(self, times: Any, feed: Feed) -> Iterator[Any]:
        """The times, split wherever a model grows too old, or after any outage that follows."""
        source, year = feed.source, feed.clock.periods.get("year", 1)
        life = model_life(source, self.settings.refit_after)
        steps, start = source.clock.step_of(times), 0
        for index in range(1, len(steps)):
            fitted = steps[start]
            usual = min((fitted - self.first_step) / 3, max(year, 12))
            if steps[index] - fitted >= (usual if life is None else life):
                newest = source.last_observed(feed.cutoff(times[index]))
                if feed.origin(times[index]) - feed.clock.step_of(newest) < self.horizon:
                    yield times[start:index]
                    start = index
        yield times[start:]

    def conditioned(
        self, feed: Feed, workspace: Workspace, store: ForecastStore | None
    ) -> list[Conditioned]:
        """As on a schedule, a model is replaced when it is old or meets a new output."""
        done: list[Conditioned] = []
        while len(done) < len(self.times):
            times = next(self.runs(self.times[len(done) :], feed))
            with passing_model_store(store) as models:
                model = fit(feed, times[0], self.horizon, self.settings, workspace, models)
            run = self._first_passes(times, model, feed, workspace.runner)
            done += [next(run), *takewhile(lambda each: not each.census.unfitted, run)]
        return done

    def _first_passes(
        self, times: Any, model: Model, feed: Feed, runner: Runner
    ) -> Iterator[Conditioned]:
        for batch in strips(len(times), _SIDE_BY_SIDE):
            issues = [Issue.at(time, self.horizon, model, feed) for time in times[batch]]
            yield from condition(issues, self.product, feed, runner, among=len(self.times))

    def scope(self, feed: Feed, runner: Runner) -> dict[str, Any]:
        """What tells this backtest from another, beyond the settings of its issues."""
        last_scored = feed.clock.shift(self.times[-1], self.horizon + feed.delay)
        return {
            "start": feed.clock.format(self.times[0]),
            "end": feed.clock.format(self.times[-1]),
            "count": len(self.times),
            "refit_after": model_life(feed.source, self.settings.refit_after),
            "data": contents_of(feed.window(last_scored, self.first_step, 0), runner),
        }

    def confirm(self, store: ForecastStore, feed: Feed, runner: Runner) -> None:
        """Succeed only if this run would publish what is already there."""
        record, where = store.record(store.init_times[0]) or {}, redact(str(self.settings.out))
        if "backtest" not in record:
            raise InputError(f"{where} holds published forecasts. Give the backtest a new --out.")
        what, mend = f"{where}: a backtest", "Give a new --out."
        asked = model_settings(self.settings) | {"horizon": self.horizon} | self.product.described()
        before = record["settings"] | record["backtest"]
        require_same(what, before, asked | self.scope(feed, runner), mend)
        # The scope holds only the newest vintage for each time, and issues used older ones.
        for time in self.times if feed.covariates and feed.covariates.has_vintages else ():
            record = store.record(time) or {}
            now = {"data": fingerprint_now(record, time, feed, runner)}
            require_same(what, {"data": record["data"]["fingerprint"]}, now, mend)
        log.info("this backtest is already published, from the same data and settings")
