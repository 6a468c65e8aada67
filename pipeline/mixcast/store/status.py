"""The state of a store, as plain data for people and for monitors."""

from typing import Any

import numpy as np

from mixcast.errors import InputError
from mixcast.store.forecasts import format_time, read_record
from mixcast.store.models import SavedModel
from mixcast.store.places import Location, place_at
from mixcast.store.root import Root, kind_of, require_root


def status_of(location: Location) -> dict[str, Any]:
    """Reads a few keys, however many issues there are, and takes no lock."""
    place = place_at(location)
    status = {"store": place.url, "kind": kind_of(location), "lock": place.holder()}
    if status["kind"] is None and status["lock"]:  # its first run is under way
        return status | {"latest": None, "age_seconds": None}
    root = require_root(location, str(status["kind"] or "forecast"))
    if status["kind"] == "forecast":
        return status | _of_forecasts(root)
    if status["kind"] == "history":
        return status | _latest(root.read("time", {"time": slice(-1, None)})[0])
    if status["kind"] == "model":
        about = SavedModel(root).metadata["about"]
        model = {key: about[key] for key in ("id", "init_time")}
        return status | _latest(about["init_time"]) | {"model": model}
    raise InputError(
        f"{place.url}: a {status['kind']} store never changes, so it has no status. Give a "
        "forecast, model or history store."
    )


def _of_forecasts(root: Root) -> dict[str, Any]:
    sizes = root.arrays["forecast_mean"].sizes
    issues, leads = sizes.pop("init_time"), sizes.pop("lead_time")
    record = read_record(root, issues - 1)
    return _latest(root.read("init_time", {"init_time": slice(-1, None)})[0]) | {
        "issues": issues,
        "leads": leads,
        "outputs": int(np.prod(list(sizes.values()))),
        "skipped": record["skipped"]["count"],
        "model": record["model"],
    }


def _latest(stamp: Any) -> dict[str, Any]:
    """A time in a model calendar has no age."""
    text = stamp if isinstance(stamp, str) else format_time(stamp)
    if hasattr(stamp, "calendar"):
        return {"latest": text, "age_seconds": None}
    age = np.datetime64("now") - np.datetime64(text.removesuffix("Z"))
    return {"latest": text, "age_seconds": int(age / np.timedelta64(1, "s"))}
