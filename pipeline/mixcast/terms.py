"""The terms of a fit: which settings shape it, what it reads, and what identifies the result."""

import hashlib
import json
from typing import Any

from mixcast.errors import InputError
from mixcast.families import check_family
from mixcast.feed import Feed, Window
from mixcast.model import mixing_digest
from mixcast.settings import Modelling
from mixcast.sources import Stamp
from mixcast.sources.durations import duration_text
from mixcast.stages import spans

_FEWEST_STEPS = 12


def model_settings(settings: Modelling) -> dict[str, Any]:
    """The settings that shape a model, as JSON. Data that they name is identified by its values."""
    keys = {"variable", "timezone", *Modelling.model_fields} - {"covariates", "mixing"}
    values = {key: getattr(settings, key) for key in sorted(keys)}
    durations = (key for key in ("context", "delay", "covariate_delay") if values[key] is not None)
    return json.loads(json.dumps(values | {key: duration_text(values[key]) for key in durations}))


def history_window(
    feed: Feed, init_time: Stamp, horizon: int, settings: Modelling
) -> tuple[Window, int]:
    """What a fit at `init_time` reads, and the length of its context."""
    clock, source = feed.clock, feed.source
    span = clock.max_span(horizon + feed.delay)
    context = spans.context_steps(clock.periods, span)
    if settings.context is not None:
        context = clock.parse_steps(settings.context, "--context")
    spans.check(context, span)
    check_family(settings.family, source.description, source.outputs.size, span, clock.periods)
    first, last = map(
        clock.step_of, (source.first_observed(), source.last_observed(feed.cutoff(init_time)))
    )
    if last - first + 1 < (fewest := max(_FEWEST_STEPS, 2 * horizon)):
        raise InputError(
            f"{source.description}: the history is too short. It has {last - first + 1} steps of "
            f"{clock.label} up to {clock.format(init_time)}, and a horizon of {horizon} needs "
            f"{fewest}. Give more history, a later init_time or a shorter --horizon."
        )
    feed.require_recent(init_time, context)
    first = max(first, feed.origin(init_time) + 1 - spans.history_steps(clock.periods, context))
    return feed.window(init_time, int(first), span), context


def identify(window: Window, digests: list[bytes], horizon: int, settings: Modelling) -> str:
    """A model's id: the same for the same history and settings."""
    given = mixing_digest(settings.mixing, window.source.outputs)
    parts = [window.fingerprint(digests), window.known.first_step, horizon, given]
    return hashlib.sha256(json.dumps([*parts, model_settings(settings)]).encode()).hexdigest()[:12]
