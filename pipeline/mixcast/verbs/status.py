"""`mixcast status`: whether a schedule is keeping up, and how well it has forecast lately."""

import math
import os
from typing import Any

from mixcast.errors import InputError, TryAgainError
from mixcast.settings import StatusSettings
from mixcast.sources import parse_duration
from mixcast.store.forecasts import format_time
from mixcast.store.root import open_dataset
from mixcast.store.status import status_of

# "Lately" reaches back far enough that most of its issues have been observed to their last lead.
_RECENT_HORIZONS = 10


def run(store: Any, settings: StatusSettings) -> dict[str, Any]:
    if not isinstance(store, str | os.PathLike):
        raise InputError("status needs the path or the URL of a store.")
    status = status_of(store)
    is_stale = status["latest"] is None
    if settings.max_age is not None:
        limit = parse_duration(settings.max_age, "--max-age").seconds
        is_stale |= (status["age_seconds"] or 0) > limit
    if settings.truth is not None and status["latest"]:
        status["skill"] = _recent_skill(store, settings)
    return status | {"stale": is_stale, "exit_status": TryAgainError.exit_status * is_stale}


def describe(status: dict[str, Any], settings: StatusSettings) -> str:
    lines = {"store": status["store"], "latest": status["latest"] or "nothing is published yet"}
    if (age := status["age_seconds"]) is not None:
        lines["age"] = f"{age / 3600:,.1f} h" if abs(age) < 2 * 86400 else f"{age / 86400:,.1f} d"
        if status["stale"]:
            lines["age"] += f": STALE, older than {settings.max_age}"
    if "issues" in status:
        lines["issues"] = "{issues:,}, of {outputs:,} outputs and {leads} leads".format(**status)
        lines["skipped"] = f"{status['skipped']:,} outputs in the latest"
    if "model" in status:
        lines["model"] = "{id}, fitted at {init_time}".format(**status["model"])
    lock = status["lock"]
    lines["lock"] = (
        "held by process {pid} on {host} since {since}".format(**lock) if lock else "free"
    )
    if skill := status.get("skill"):
        lines["scored"] = "{issues} of the issues since {since}".format(**skill)
        if skill["relative_crps"] is not None:
            lines["skill"] = f"CRPS {skill['relative_crps']:.3f} of the seasonal naive error"
        lines["coverage"] = "{coverage:.0%} in the {nominal_coverage:.0%} interval".format(**skill)
    elif "skill" in status:
        lines["scored"] = "nothing that was forecast has been observed yet"
    return "\n".join(f"{name:<9} {text}" for name, text in lines.items())


def _recent_skill(store: Any, settings: StatusSettings) -> dict[str, Any] | None:
    from mixcast.report.review import Review
    from mixcast.scores import nominal_coverage

    forecast = open_dataset(store, chunks=None)
    times = forecast["init_time"].values
    horizon = forecast["valid_time"][-1].values[-1] - times[-1]
    recent = forecast.isel(init_time=times >= times[-1] - _RECENT_HORIZONS * horizon)
    review = Review(recent, settings.truth, settings)
    if (found := review.assessment) is None:
        return None
    scores = found.table.loc["all"]
    return {
        "since": format_time(recent["init_time"].values[0]),
        "issues": found.issues,
        "nominal_coverage": round(nominal_coverage(review.levels), 6),
    } | {name: float(value) if math.isfinite(value) else None for name, value in scores.items()}
