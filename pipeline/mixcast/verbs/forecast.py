"""`mixcast forecast`: fit or load a model, and publish whichever issues are due."""

import logging
from dataclasses import dataclass
from typing import Any

import xarray as xr

from mixcast.errors import InputError, TryAgainError
from mixcast.feed import Feed, open_data
from mixcast.fitting import fit, history_window, identify, model_settings
from mixcast.job import Issue, condition
from mixcast.jobfile import flag
from mixcast.model import Model
from mixcast.product import Product
from mixcast.publishing import publish
from mixcast.records import digests_of, require_same
from mixcast.settings import ForecastSettings
from mixcast.sources import Source, Stamp, parse_duration
from mixcast.store.forecasts import ForecastStore, forecast_store, open_issue
from mixcast.store.models import model_store, open_model
from mixcast.store.places import redact
from mixcast.tasks import Workspace, open_workspace
from mixcast.verbs.common import (
    cpu_seconds,
    horizon_steps,
    init_time_of,
    optional,
    passing_model_store,
)

log = logging.getLogger(__name__)


def run(data: Any, settings: ForecastSettings) -> xr.Dataset:
    model = _given_model(settings)
    settings = _with_model_settings(settings, model)
    source = open_data(data, settings)
    if model and model.about.settings["timezone"] == settings.timezone:
        source = source.with_clock(model.clock)
    horizon, init_time = horizon_steps(source, settings.horizon), init_time_of(source, settings)
    _check_freshness(source, init_time, settings)

    with optional(forecast_store, settings.out) as store:
        # Outputs that only the model knows are gaps, and the store's order is final.
        for layout in (model.outputs if model else None, store.layout if store else None):
            source = source.aligned(layout.coords, layout.chunks) if layout else source
        feed, product = Feed.of(source, settings), Product.of(settings, source.outputs, horizon)
        published = store.record(init_time) if store else None
        due = [] if published else _due(store, source, init_time, settings)
        work = cpu_seconds(source, fits=bool(due) and model is None, issues=len(due))
        with open_workspace(settings, feed.locations, store, work) as workspace:
            job = _Job(feed, product, horizon, settings, workspace, store, model)
            if published:
                job.confirm(init_time, published)
            made = [job.issue(time, is_missed=time != init_time) for time in due]
    if settings.out is None:
        return made[-1]
    return open_issue(settings.out, init_time)


def describe(issue: xr.Dataset, settings: ForecastSettings) -> str:
    mean = issue["forecast_mean"]
    time = issue.indexes["init_time"][0].strftime("%Y-%m-%dT%H:%MZ")
    leads = mean.sizes["lead_time"]
    return (
        f"{redact(str(settings.out))}: issue {time}, {mean.size // leads:,} outputs, {leads} leads"
    )


@dataclass
class _Job:
    feed: Feed
    product: Product
    horizon: int
    settings: ForecastSettings
    workspace: Workspace
    store: ForecastStore | None
    model: Model | None

    def issue(self, init_time: Stamp, is_missed: bool) -> Any:
        model, runner = self.model, self.workspace.runner
        if model and model.init_time > init_time:
            if not is_missed:
                raise InputError(
                    f"The model was fitted at {model.about.init_time}, after "
                    f"{self.feed.clock.format(init_time)}, so it has seen that issue's future. "
                    "Give a later --at, or fit a model with this one."
                )
            model = None
        if model is None or self._is_outdated(model, init_time):
            model, feed = self._fit(init_time, model)
        else:
            self.feed.require_recent(init_time, model.about.context)
            first = self.feed.origin(init_time) - model.about.context
            feed = self.feed.restaged(first, init_time, model.about.span, self.workspace)

        issue = Issue.at(init_time, self.horizon, model, feed)
        conditioned = condition([issue], self.product, feed, runner)
        if (new := conditioned[0].census.unfitted) and not self._was_fitted_now(model, init_time):
            log.info("fitting again, for %d new outputs", new)
            model, feed = self._fit(init_time, model)
            issue = Issue.at(init_time, self.horizon, model, feed)
            conditioned = condition([issue], self.product, feed, runner)
        return publish(conditioned, self.product, feed, runner, self.store)

    def confirm(self, init_time: Stamp, record: dict[str, Any]) -> None:
        """Succeed only if this run would publish what is already there."""
        feed, runner, model = self.feed, self.workspace.runner, self.model
        what = f"{redact(str(self.settings.out))}: the issue of {feed.clock.format(init_time)}"
        mend = "An issue never changes: give a later --at, or a new --out."
        asked = model_settings(self.settings) | {"horizon": self.horizon} | self.product.described()
        require_same(what, record["settings"], asked, mend)

        first = feed.origin(init_time) + 1 - record["data"]["steps"]
        needed = (
            feed.clock.step_of(init_time)
            + feed.clock.leads(init_time, self.horizon).offsets.max()
            - feed.origin(init_time)
        )
        window = feed.window(init_time, first, record["model"]["span"], int(needed))
        now = {"data": window.fingerprint(digests_of(window, runner))}
        if model is None:
            history, _ = history_window(feed, init_time, self.horizon, self.settings)
            now["model"] = identify(
                history, digests_of(history, runner), self.horizon, self.settings
            )
        elif model.init_time <= init_time:
            now["model"] = model.about.id
        before = {"data": record["data"]["fingerprint"], "model": record["model"]["id"]}
        require_same(what, before, now, mend)
        log.info("this issue is already published, from the same data and settings")

    def _was_fitted_now(self, model: Model, init_time: Stamp) -> bool:
        return model.init_time == init_time and model.outputs.size == self.feed.source.outputs.size

    def _is_outdated(self, model: Model, init_time: Stamp) -> bool:
        settings, about, clock = self.settings, model.about, self.feed.clock
        asked = model_settings(settings) | {"covariates": self.feed.covariate_names}
        fitted = about.settings | {"covariates": about.covariates}
        changes = [
            f"{flag(key)} {fitted[key]}, not {asked[key]}"
            for key in asked
            if asked[key] != fitted[key]
        ]
        if self.horizon > about.horizon:
            changes.append(f"--horizon {about.horizon}, not {self.horizon}")
        if changes and settings.refit_after is None:
            raise InputError(
                f"The model was fitted with {changes[0]}. Use the settings that it was fitted "
                "with, or fit it again."
            )
        if settings.refit_after is None:
            return False
        age = clock.step_of(init_time) - clock.step_of(model.init_time)
        return bool(changes) or age >= clock.parse_steps(settings.refit_after, "--refit-after")

    def _fit(self, init_time: Stamp, previous: Model | None) -> tuple[Model, Feed]:
        settings = self.settings
        horizon = max(self.horizon, previous.about.horizon if previous else 0)
        window, _ = history_window(self.feed, init_time, horizon, settings)
        feed = self.feed.restaged(
            window.known.first_step, init_time, window.known.span, self.workspace
        )
        is_newest = self.model is None or self.model.init_time <= init_time
        opened: Any = passing_model_store(self.store, str(feed.origin(init_time)))
        if is_newest and isinstance(settings.model, str):
            opened = model_store(settings.model)
        with opened as models:
            model = fit(feed, init_time, horizon, settings, self.workspace, models, previous)
        if is_newest and (settings.model is not None or settings.refit_after is not None):
            self.model = model
        return model, feed


def _given_model(settings: ForecastSettings) -> Model | None:
    if settings.model is None or isinstance(settings.model, Model):
        return settings.model
    saved = open_model(settings.model, missing_ok=settings.refit_after is not None)
    return Model.load(saved) if saved else None


def _with_model_settings(settings: ForecastSettings, model: Model | None) -> ForecastSettings:
    """Whatever is not given is as the model was fitted."""
    if model is None:
        return settings
    fitted = model.about.settings | {"horizon": model.about.horizon}
    given = {key: getattr(settings, key) for key in settings.model_fields_set}
    return ForecastSettings.model_validate(fitted | given)


def _check_freshness(source: Source, init_time: Stamp, settings: ForecastSettings) -> None:
    if settings.max_age is None:
        return
    clock = source.clock
    reference = clock.parse_time("now") if settings.at is None else init_time
    newest = source.last_observed(reference)
    age = (clock.slot_of(reference) - clock.slot_of(newest)) * clock.step_hours * 3600
    if age > parse_duration(settings.max_age, "--max-age").seconds:
        raise TryAgainError(
            f"{source.description}: the newest observation, of {clock.format(newest)}, is older "
            f"than --max-age {settings.max_age}. Run again once newer data have arrived."
        )


def _due(
    store: ForecastStore | None, source: Source, init_time: Stamp, settings: ForecastSettings
) -> list[Stamp]:
    if store is None:
        return [init_time]
    times = store.init_times
    if len(times) and "backtest" in (store.record(times[0]) or {}):
        raise InputError(
            f"{redact(str(settings.out))} holds a backtest. Give the forecast a new --out."
        )
    store.check_next(init_time)
    if settings.catch_up is None or not len(times):
        return [init_time]
    missed = source.clock.init_times(times[-1], settings.catch_up, until=init_time)[1:]
    return [*(time for time in missed if time < init_time), init_time]
