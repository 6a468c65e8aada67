"""The first steps of every verb that runs the stages."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

from mixcast.errors import InputError
from mixcast.settings import FitSettings
from mixcast.sources import Source, Stamp
from mixcast.store.models import ModelStore, model_store

Store = TypeVar("Store")

# Rough CPU costs, which decide only whether workers are worth starting.
_SECONDS_A_FIT = 3.0
_SECONDS_A_FITTED_VALUE = 6e-8
_SECONDS_A_FORECAST_OUTPUT = 2e-4


def optional(
    opener: Callable[[str], AbstractContextManager[Store]], out: str | None
) -> AbstractContextManager[Store | None]:
    """The store at `out`, locked, or None if the result is to stay in memory."""
    return nullcontext() if out is None else opener(out)


@contextmanager
def passing_model_store(store: Any) -> Iterator[ModelStore | None]:
    """Somewhere for a model that nobody asked to keep, so that no process need hold all of it."""
    with optional(model_store, f"{store.scratch()}/model" if store else None) as models:
        yield models


def horizon_steps(source: Source, horizon: Any) -> int:
    if horizon is None:
        raise InputError("--horizon is missing: say how far ahead, as in 48h or a count of steps.")
    return source.clock.parse_steps(horizon, "--horizon")


def model_life(source: Source, refit_after: Any) -> int | None:
    return (
        None if refit_after is None else source.clock.steps_to_cover(refit_after, "--refit-after")
    )


def init_time_of(source: Source, settings: FitSettings) -> Stamp:
    if settings.at is not None:
        return source.clock.parse_time(settings.at, "--at")
    # With a delay, the last observation is what an issue that much later would have.
    delay = source.clock.parse_steps(settings.delay or 0, "--delay", allow_zero=True)
    return source.clock.shift(source.last_observed(), delay)


def cpu_seconds(source: Source, *, fits: int = 0, issues: int = 0) -> float:
    values = source.outputs.size * len(source.stack.seconds)
    a_fit = _SECONDS_A_FIT + _SECONDS_A_FITTED_VALUE * values
    return fits * a_fit + issues * source.outputs.size * _SECONDS_A_FORECAST_OUTPUT
