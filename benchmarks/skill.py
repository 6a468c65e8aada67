"""Forecast skill with default settings: the scored tasks, other kinds of data, and an ablation.

The score is CRPS over the error of repeating the last season, averaged over outputs. Peers run
only if their interpreter is given, on the same issues and outputs as mixcast is scored on.
"""

import argparse
import logging
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tasks
import xarray as xr
from threadpoolctl import threadpool_limits

import mixcast
from mixcast.scores import DECILES

ABLATIONS: dict[str, dict[str, Any]] = {
    "default": {},
    "no lags": {"lags": False},
    "independent outputs": {"latents": 0},
    "no transform": {"transform": "none"},
    "no yearly mean": {"annual": False},
    "the process alone": {"plain": True},
    "independent processes alone": {"plain": True, "latents": 0},
}


def wind(folder: Path) -> tasks.Task:
    rolling = {"start": "2013-01-01T00:00Z", "every": "8d", "count": 40, "horizon": 24}
    covariates = xr.load_dataset(folder / "wind_speed.nc")
    return xr.load_dataarray(folder / "wind_power.nc"), rolling | {"covariates": covariates}


def week(folder: Path) -> tasks.Task:
    data, settings = tasks.demand(folder)
    return data, settings | {"horizon": 168, "every": "30d", "count": 12}


def daily(folder: Path) -> tasks.Task:
    data = tasks.demand(folder)[0].resample(time="D").mean()
    return data, {"start": "2024-01-03", "every": "15d", "count": 24, "horizon": 14}


def quarter_hourly(folder: Path) -> tasks.Task:
    """Semi-synthetic: hourly demand, interpolated, with 0.5% of noise."""
    hourly, settings = tasks.demand(folder)
    data = hourly.sel(time=slice("2023", None))[:, ::3].resample(time="15min").interpolate("cubic")
    data *= 1 + 0.005 * np.random.default_rng(0).normal(size=data.shape)
    return data, settings | {"horizon": 96, "every": "30d", "count": 12}


def grid(folder: Path) -> tasks.Task:
    data = xr.open_zarr(folder / "grids" / "air_temperature.zarr")["air"].load()
    return data, {"start": "2014-07-01T00:00Z", "every": "7d", "count": 24, "horizon": 8}


def monthly(folder: Path) -> tasks.Task:
    data = xr.load_dataset(folder / "grids" / "ostia_monthly.nc")["surface_temperature"]
    return data, {"every": 1, "count": 10, "horizon": 6}


@dataclass(frozen=True)
class Case:
    load: Callable[[Path], tasks.Task]
    seasons: tuple[int, ...] = (24, 168)
    stride: int = 1  # between the outputs that are scored
    peers: tuple[str, ...] = ("statsforecast",)
    truth: Callable[[Path], tasks.Task] | None = None  # if it is not what was given


LINE = "{score:6.4f} {coverage:8.1%} {seconds:7.1f}"
BOTH = ("chronos", "lightgbm")
CASES = {
    "demand": Case(tasks.demand, peers=BOTH),
    "zonal": Case(tasks.zonal, peers=BOTH),
    "nodal": Case(tasks.nodal, stride=8, peers=BOTH),
    "weather": Case(tasks.weather, peers=BOTH),
    "raw": Case(partial(tasks.demand, file="us_demand_raw.nc"), peers=(), truth=tasks.demand),
    "wind": Case(wind, peers=("lightgbm",)),
    "week": Case(week, stride=15),
    "15min": Case(quarter_hourly, (96, 672), stride=7),
    "daily": Case(daily, (7,), stride=15),
    "grid": Case(grid, (4,), stride=150),
    "monthly": Case(monthly, (12,), stride=300),
}


def score(values: np.ndarray, origins: np.ndarray, season: int, deciles: np.ndarray) -> dict:
    leads = np.arange(1, deciles.shape[1] + 1)
    observed = values[origins[:, None] + leads]
    naive = values[origins[:, None] + leads - season * -(-leads // season)]
    miss = observed[..., None] - deciles
    crps = 2 * np.maximum(DECILES * miss, (DECILES - 1) * miss).mean(axis=-1)
    relative = np.nanmean(crps, (0, 1)) / np.nanmean(np.abs(observed - naive), (0, 1))
    inside = (miss[..., 0] >= 0) & (miss[..., -1] <= 0)
    return {"score": relative.mean(), "coverage": inside[~np.isnan(observed)].mean()}


def run_case(
    case: Case, folder: Path, pythons: dict[str, Path], changes: dict[str, Any]
) -> Iterator[tuple[str, dict]]:
    data, settings = case.load(folder)
    start = time.process_time()
    result = mixcast.backtest(data, cluster="none", **settings | changes)
    seconds = time.process_time() - start

    values = (case.truth(folder)[0] if case.truth else data).values.reshape(len(data), -1)
    scored = np.flatnonzero(~np.isnan(values).all(axis=0))[:: case.stride]
    values, horizon = values[:, scored], result.sizes["lead_time"]
    origins = data.get_index("time").get_indexer(result["init_time"].values, method="nearest")
    deciles = result["forecast_quantile"].sel(quantile=DECILES).values
    deciles = deciles.reshape(len(origins), horizon, -1, len(DECILES))[:, :, scored]
    judge = partial(score, values, origins, case.seasons[0])
    yield "mixcast", judge(deciles) | {"seconds": seconds}

    known = np.empty((len(data), 1, 0))
    if isinstance(given := settings.get("covariates"), xr.Dataset):
        known = given.to_array().transpose("time", ..., "variable").values
    elif given is not None:
        known = given.values[:, None]
    task = {"values": values, "origins": origins, "horizon": horizon, "seasons": case.seasons}
    for peer in set(case.peers) & set(pythons):
        answer = run_peer(pythons[peer], peer, task | {"covariates": known})
        for name in (name for name in answer if not name.endswith(" seconds")):
            yield name, judge(answer[name]) | {"seconds": float(answer[f"{name} seconds"])}


def run_peer(python: Path, peer: str, task: dict[str, Any]) -> dict[str, np.ndarray]:
    with tempfile.TemporaryDirectory() as scratch:
        given, answer = Path(scratch, "task.npz"), Path(scratch, "answer.npz")
        np.savez(given, **task)
        line = [python, Path(__file__).with_name("skill_peers.py"), peer, given, answer]
        subprocess.run(line, check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
        return dict(np.load(answer))


def fill_error(folder: Path) -> float:
    """RMSE over the weeks that the competition left blank in all 20 zones."""
    gappy, whole, temperature = (
        xr.load_dataarray(folder / f"gefcom_{name}.nc")
        for name in ("load_gaps", "load", "temperature")
    )
    filled = mixcast.fill(gappy, covariates=temperature, cluster="none")["filled"]
    return float(np.sqrt(np.mean((filled.values - whole.values)[gappy.isnull().values] ** 2)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)} and fill; by default all")
    parser.add_argument("--ablation", action="store_true", help="turn parts of the model off")
    for peer in (*BOTH, "statsforecast"):
        parser.add_argument(f"--{peer}", type=Path, metavar="PYTHON", help="an interpreter with it")
    arguments = vars(parser.parse_args())
    folder, names, ablation = (arguments.pop(key) for key in ("data", "cases", "ablation"))
    pythons = {peer: python for peer, python in arguments.items() if python}
    logging.getLogger("mixcast").setLevel(logging.ERROR)

    print(f"{'case':8} {'model':28} {'score':>6} {'coverage':>8} {'CPU s':>7}")
    for name in names or (tasks.TASKS if ablation else [*CASES, "fill"]):
        if name == "fill":
            print(f"fill: RMSE {fill_error(folder):,.0f}; the organisers' benchmark has 9,173")
            continue
        for label, changes in ABLATIONS.items() if ablation else [("", {})]:
            for model, row in run_case(CASES[name], folder, pythons, changes):
                print(f"{name:8} {label or model:28}", LINE.format(**row), flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
