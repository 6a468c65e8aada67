"""`mixcast fit`: a model, saved for later forecasts."""

from typing import Any

from mixcast.feed import Feed, open_data
from mixcast.fitting import fit
from mixcast.model import Model
from mixcast.settings import FitSettings
from mixcast.store.models import model_store
from mixcast.store.places import redact
from mixcast.tasks import open_workspace
from mixcast.terms import history_window
from mixcast.verbs.common import cpu_seconds, horizon_steps, init_time_of, optional


def run(data: Any, settings: FitSettings) -> Model:
    source = open_data(data, settings)
    horizon, init_time = horizon_steps(source, settings.horizon), init_time_of(source, settings)
    feed = Feed.of(source, settings)
    window, _ = history_window(feed, init_time, horizon, settings)
    with (
        optional(model_store, settings.out) as store,
        open_workspace(settings, feed.locations, store, cpu_seconds(source, fits=1)) as workspace,
    ):
        feed = feed.restaged(window.known.first_step, init_time, window.known.span, workspace)
        return fit(feed, init_time, horizon, settings, workspace, store)


def describe(model: Model, settings: FitSettings) -> str:
    return f"{redact(str(settings.out))}: {model!r}"
