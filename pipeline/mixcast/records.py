"""What made an issue, and whether a second run would make the same one."""

import hashlib
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
from dask import delayed

import mixcast
from mixcast.cluster import Runner
from mixcast.errors import InputError
from mixcast.feed import Feed, Window, digest
from mixcast.job import Conditioned
from mixcast.product import Product
from mixcast.sources import Outputs, Stamp

_NAMED = 100
_DIGESTS = {
    "data": "other data",
    "model": "another history or model",
    "aggregates": "other aggregates",
}


def record_of(conditioned: Conditioned, product: Product, feed: Feed) -> dict[str, Any]:
    issue, census, source = conditioned.issue, conditioned.census, feed.source
    about, window, clock = issue.model.about, issue.window, feed.clock
    skipped = skipped_outputs(conditioned, source.outputs)
    return {
        "versions": versions(),
        "settings": about.settings | {"horizon": len(issue.lead_rows)} | product.described(),
        "model": {
            "id": about.id,
            "init_time": about.init_time,
            "span": about.span,
            **issue.model.choices(),
        },
        "data": {
            "source": source.description,
            "step": clock.label,
            "timezone": clock.timezone,
            "first": clock.format(clock.stamp_of(window.known.first_step)),
            "last": clock.format(window.cutoff),
            "steps": window.steps,
            "exact_steps": window.steps if issue.exact_steps is None else issue.exact_steps,
            "fingerprint": window.fingerprint(census.digests),
            "covariates": about.covariates,
            "realised_covariates": bool(feed.covariates and feed.covariates.realised),
            "notes": list(source.notes),
        },
        "skipped": {"count": len(skipped), "outputs": source.outputs.names(skipped[:_NAMED])},
        "screened": census.screened,
        "members": product.members,
    }


def skipped_outputs(conditioned: Conditioned, outputs: Outputs) -> np.ndarray:
    pairs = zip(outputs.blocks, conditioned.census.skipped, strict=True)
    found = [outputs.flat_indices(block)[some] for block, some in pairs if len(some)]
    return np.concatenate([np.arange(0), *found])


@cache
def versions() -> dict[str, str]:
    libraries = ("numpy", "scipy", "xarray", "zarr", "dask")
    return {"mixcast": mixcast.__version__} | {name: version(name) for name in libraries}


def digests_of(window: Window, runner: Runner) -> list[bytes]:
    return list(runner.compute(*map(delayed(digest), window.blocks()), stage=""))


def contents_of(window: Window, runner: Runner) -> str:
    """Identifies the values and the labels of a result that is written once."""
    labels = [index.tolist() for index in window.source.outputs.labels.values()]
    text = f"{window.fingerprint(digests_of(window, runner))} {labels}"
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def fingerprint_now(record: Mapping[str, Any], init_time: Stamp, feed: Feed, runner: Runner) -> str:
    """What a published issue would record of its data, if it were made again."""
    first = feed.origin(init_time) + 1 - record["data"]["steps"]
    needed = feed.reach(init_time, record["settings"]["horizon"])
    window = feed.window(init_time, first, record["model"]["span"], needed)
    return window.fingerprint(digests_of(window, runner))


def require_same(what: str, before: Mapping[str, Any], now: Mapping[str, Any], mend: str) -> None:
    """Refuse to pass off what is already published as the result of other data or settings."""
    for key, value in now.items():
        if before.get(key) != value:
            cause = _DIGESTS.get(key, f"{key} {before.get(key)}, not {value}")
            raise InputError(f"{what} is already published, and was made with {cause}. {mend}")
