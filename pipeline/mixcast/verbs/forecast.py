"""`mixcast forecast`: fit or load a model, and publish whichever issues are due."""

import logging
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import xarray as xr

from mixcast.errors import InputError, TryAgainError
from mixcast.feed import Feed, open_data
from mixcast.fitting import fit
from mixcast.job import Issue, condition
from mixcast.jobfile import flag
from mixcast.model import Model, mixing_digest
from mixcast.product import Product
from mixcast.publishing import check_publishable, publish
from mixcast.records import digests_of, fingerprint_now, require_same
from mixcast.settings import ForecastSettings
from mixcast.sources import Source, Stamp, parse_duration
from mixcast.sources.outputs import extend_coords
from mixcast.store.forecasts import ForecastStore, forecast_store, open_issue
from mixcast.store.models import model_store, open_model
from mixcast.store.places import redact
from mixcast.tasks import Workspace, open_workspace
from mixcast.terms import history_window, identify, model_settings
from mixcast.verbs.common import (
    cpu_seconds,
    horizon_steps,
    init_time_of,
    model_life,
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
    life = model_life(source, settings.refit_after)
    _check_freshness(source, init_time, settings)

    with optional(forecast_store, settings.out) as store:
        # Outputs that only the model knows are gaps, and the store's order is final.
        for layout in (model.outputs if model else None, store.layout if store else None):
            source = source.aligned(layout.coords, layout.chunks) if layout else source
        feed, product = Feed.of(source, settings), Product.of(settings, source.outputs, horizon)
        published = store.record(init_time) if store else None
        due = [] if published else _due(store, source, init_time, settings)
        work = cpu_seconds(source, fits=bool(due) and model is None, issues=len(due))
        saved = [settings.model] if model and isinstance(settings.model, str) else []
        with open_workspace(settings, [*feed.locations, *saved], store, work) as workspace:
            job = _Job(feed, product, horizon, life, settings, workspace, store, model)
            if published:
                job.confirm(init_time, published)
            else:
                job.catch_up(due[:-1])
                made = job.issue(init_time)
    return made if settings.out is None else open_issue(settings.out, init_time)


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
    life: int | None  # the age in steps at which a model is replaced
    settings: ForecastSettings
    workspace: Workspace
    store: ForecastStore | None
    model: Model | None

    def catch_up(self, times: list[Stamp]) -> None:
        """An issue that can no longer be made must not hold up all those after it."""
        # A model from after a missed issue has seen its future, and is too new to replace.
        unsaved = self.settings.model_copy(update={"model": None})
        life = sys.maxsize if self.life is None else self.life
        earlier = replace(self, model=None, life=life, settings=unsaved)
        for time in times:
            try:
                (earlier if self.model and self.model.init_time > time else self).issue(time)
            except InputError as error:
                log.warning(
                    "skipping the missed issue of %s: %s", self.feed.clock.format(time), error
                )

    def issue(self, init_time: Stamp) -> Any:
        model, runner = self.model, self.workspace.runner
        if model and model.init_time > init_time:
            raise InputError(
                f"The model was fitted at {model.about.init_time}, after "
                f"{self.feed.clock.format(init_time)}, so it has seen that issue's future. "
                "Give a later --at, or fit a model with this one."
            )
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

        now = {"data": fingerprint_now(record, init_time, feed, runner)}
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
        change = next(_changes(model, self.feed, self.horizon, self.settings), None)
        if change and self.life is None:
            raise InputError(
                f"The model was fitted with {change}. Use what it was fitted with, or fit it again."
            )
        if change:
            log.info("fitting again, since the model was fitted with %s", change)
            return True
        age = self.feed.clock.step_of(init_time) - self.feed.clock.step_of(model.init_time)
        return self.life is not None and age >= self.life

    def _fit(self, init_time: Stamp, previous: Model | None) -> tuple[Model, Feed]:
        settings, feed = self.settings, self.feed
        check_publishable(init_time, self.horizon, self.product, feed, self.store)
        horizon = max(self.horizon, previous.about.horizon if previous else 0)
        known = history_window(feed, init_time, horizon, settings)[0].known
        feed = feed.restaged(known.first_step, init_time, known.span, self.workspace)
        with (
            model_store(settings.model)
            if isinstance(settings.model, str)
            else passing_model_store(self.store)
        ) as models:
            model = fit(feed, init_time, horizon, settings, self.workspace, models, previous)
        if previous or self.life is not None:
            self.model = model
        return model, feed


def _changes(model: Model, feed: Feed, horizon: int, settings: ForecastSettings) -> Iterator[str]:
    """How the job differs from the one that a model was fitted for."""
    about, source = model.about, feed.source
    # These are compared as they were found, whether or not a setting had to name them.
    found = {
        "variable": (about.variable, source.name),
        "timezone": (model.clock.timezone, feed.clock.timezone),
        "covariates": (about.covariates, feed.covariate_names),
    }
    given = {key: (about.settings[key], value) for key, value in model_settings(settings).items()}
    if settings.refit_after is None:
        del given["seed"]  # any seed can draw paths from a model
    for key, (fitted, asked) in (given | found).items():
        if fitted != asked:
            before = f"no {flag(key)}" if fitted is None else f"{flag(key)} {fitted}"
            yield f"{before}, not {'without' if asked is None else asked}"
    # Digests go by position, and the model's outputs may be in another order than the store's.
    coords = extend_coords(model.outputs.coords, source.outputs.coords, model.outputs.dims)
    layout = replace(model.outputs, coords=coords)
    if about.mixing != mixing_digest(settings.mixing, layout):
        yield "a different --mixing"
    if about.units and source.units and about.units != source.units:
        yield f"data in {about.units}, not {source.units}"
    if horizon > about.horizon:
        yield f"--horizon {about.horizon}, not {horizon}"


def _given_model(settings: ForecastSettings) -> Model | None:
    given = settings.model
    if given is None or isinstance(given, Model):
        return given
    if not isinstance(given, str):
        raise InputError(f"--model cannot be {given!r}. Give a path, or what fit returned.")
    if settings.out and Path(given).resolve() == Path(settings.out).resolve():
        raise InputError(f"--model and --out are both {redact(given)}. Give each its own path.")
    saved = open_model(given, missing_ok=settings.refit_after is not None)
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
    times: Any = store.init_times if store else []
    if store and len(times):
        if "backtest" in (store.record(times[0]) or {}):
            raise InputError(
                f"{redact(str(settings.out))} holds a backtest. Give the forecast a new --out."
            )
        store.check_next(init_time)
    if settings.catch_up is None:
        return [init_time]
    latest = times[-1] if len(times) else init_time
    missed = source.clock.init_times(latest, settings.catch_up, None, init_time, "--catch-up")[1:]
    return [*missed[missed < init_time], init_time]
