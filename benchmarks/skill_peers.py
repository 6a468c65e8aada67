"""The peers' side of skill.py, which runs this file in their own environments.

Each peer gets values (time, outputs), origins, a horizon, the seasons in steps and covariates
(time, outputs or 1, covariates). It gives deciles (origins, horizon, outputs, 9) for each model.
"""

import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

Array = np.ndarray
Models = Iterator[tuple[str, Callable[[], Any]]]
DECILES = np.arange(1, 10) / 10
CONTEXT = 2048


def chronos(
    values: Array, origins: Array, horizon: int, seasons: Array, covariates: Array
) -> Models:
    import torch
    from chronos import Chronos2Pipeline

    torch.set_num_threads(1)
    model = Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")

    def issue(stop: int) -> Array:
        past = slice(max(stop - CONTEXT, 0), stop)
        shared = {str(at): series for at, series in enumerate(covariates[:, 0].T)}
        task = {
            "target": values[past].T,
            "past_covariates": {name: series[past] for name, series in shared.items()},
            "future_covariates": {name: series[stop:][:horizon] for name, series in shared.items()},
        }
        deciles, _ = model.predict_quantiles([task], horizon, DECILES.tolist())
        return deciles[0].numpy().transpose(1, 0, 2)

    yield "Chronos-2", lambda: [issue(origin + 1) for origin in origins]


def lightgbm(
    values: Array, origins: Array, horizon: int, seasons: Array, covariates: Array
) -> Models:
    """One untuned model a decile, for all outputs and leads, on lags and the covariates."""
    import lightgbm as lgb

    day, size, first = seasons[0], values.shape[1], origins[0]
    scale = np.nanmean(np.abs(values[day : first + 1] - values[: first + 1 - day]), axis=0)

    def table(origin: Array, lead: Array, output: Array) -> tuple[Array, Array]:
        valid = origin + lead
        level = np.nanmean([values[origin - back, output] for back in range(day)], axis=0)
        same = valid - day * -(-lead // day)
        steps = [origin, origin - 1, origin - day, *(same - day * back for back in range(7))]
        lags = [(values[step, output] - level) / scale[output] for step in steps]
        own = output % covariates.shape[1]
        known = [*covariates[valid, own].T, *(covariates[valid, own] - covariates[same, own]).T]
        clock = [lead, output, level / scale[output], *(valid % it for it in (day, 7 * day))]
        return np.column_stack([*lags, *known, *clock]), level

    def forecast() -> Array:
        rng, rows = np.random.default_rng(0), 200_000
        origin = rng.integers(8 * day, first - horizon, rows)
        lead, output = rng.integers(1, horizon + 1, rows), rng.integers(size, size=rows)
        features, level = table(origin, lead, output)
        target = (values[origin + lead, output] - level) / scale[output]
        data = lgb.Dataset(features[np.isfinite(target)], target[np.isfinite(target)])
        grid = np.meshgrid(origins, np.arange(1, horizon + 1), np.arange(size), indexing="ij")
        features, level = table(*(axis.ravel() for axis in grid))
        options = {"objective": "quantile", "num_threads": 1, "verbose": -1}
        deciles = [lgb.train(options | {"alpha": it}, data).predict(features) for it in DECILES]
        deciles = level + scale[grid[2].ravel()] * np.sort(deciles, axis=0)
        return deciles.T.reshape(*grid[0].shape, -1)

    yield "LightGBM", forecast


def statsforecast(
    values: Array, origins: Array, horizon: int, seasons: Array, covariates: Array
) -> Models:
    from statsforecast.models import MSTL, AutoETS, AutoTheta, SeasonalNaive

    context = min(CONTEXT, 60 * seasons[-1])
    widths = [20, 40, 60, 80]
    names = [*(f"lo-{it}" for it in widths[::-1]), "mean", *(f"hi-{it}" for it in widths)]
    models = [SeasonalNaive(seasons[0]), AutoTheta(seasons[0]), MSTL(seasons.tolist())]
    if seasons[0] <= 12:  # beyond that it takes minutes a series
        models.append(AutoETS(int(seasons[0])))

    def deciles(model: Any, series: Array) -> Array:
        forecast = model.forecast(series[-context:].astype(float), horizon, level=widths)
        return np.sort([forecast[name] for name in names], axis=0).T

    def issues(model: Any) -> Array:
        by_output = [[deciles(model, it) for it in values[: origin + 1].T] for origin in origins]
        return np.swapaxes(by_output, 1, 2)

    for model in models:
        yield type(model).__name__, lambda model=model: issues(model)


if __name__ == "__main__":
    peer, given, result = sys.argv[1:]
    arrays = dict(np.load(given))
    results = {}
    for name, work in globals()[peer](**arrays | {"horizon": int(arrays["horizon"])}):
        start = time.process_time()
        results[name] = np.array(work())
        results[f"{name} seconds"] = time.process_time() - start
    np.savez(result, **results)
