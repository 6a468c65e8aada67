"""Nodal prices of a small simulated power network.

In a DC power flow, a node's price is the system's energy price less each congested line's shadow
price times the node's share of the flow on it. Few lines congest, so the prices are of low rank.
"""

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

CONGESTED_LINES = 4


def nodal_prices(nodes: int = 60, days: int = 120, seed: int = 0) -> xr.DataArray:
    """Hourly prices on (time, node)."""
    rng = np.random.default_rng(seed)
    time = pd.date_range("2025-03-01", periods=24 * days, freq="h")
    sites = rng.uniform(size=(nodes, 2))
    transfer = _transfer_factors(sites)

    hour, weekend = time.hour.to_numpy(), time.day_of_week.to_numpy() >= 5
    peaks = np.exp(-(((hour - 8) / 2.5) ** 2)) + 1.4 * np.exp(-(((hour - 18) / 3) ** 2))
    load = 1 + 0.25 * peaks - 0.1 * weekend + 0.05 * _weather(rng, len(time), hours=96)
    wind = 0.7 / (1 + np.exp(-_weather(rng, len(time), hours=40)))
    # Wind farms lie in the west and cities in the east, so power flows across the middle.
    farms, cities = (1 - sites[:, 0]) ** 3, sites[:, 0] ** 2 * rng.uniform(0.5, 1.5, nodes)
    injection = (
        np.outer(wind, farms / farms.sum())
        - np.outer(load, cities / cities.sum())
        + (load - wind)[:, None] / nodes
    )
    flow = injection @ transfer.T
    lines = np.argsort(np.abs(flow).mean(axis=0))[-CONGESTED_LINES:]
    limit = np.quantile(np.abs(flow[:, lines]), rng.uniform(0.5, 0.8), axis=0)
    shadow = 150 * np.sign(flow[:, lines]) * np.maximum(np.abs(flow[:, lines]) / limit - 1, 0)
    energy = 14 * np.exp(1.3 * (load - 0.6 * wind)) + 0.8 * rng.normal(size=len(time))
    price = energy[:, None] - shadow @ transfer[lines] + 0.3 * rng.normal(size=injection.shape)
    return xr.DataArray(
        price.astype(np.float32),
        coords={"time": time, "node": np.array([f"bus-{i:02}" for i in range(nodes)], object)},
        name="price",
        attrs={"units": "USD/MWh", "long_name": "simulated nodal price"},
    )


def _transfer_factors(sites: NDArray) -> NDArray:
    """Flow on each line for a unit injected at each node, with lines between near neighbours."""
    distance = np.linalg.norm(sites[:, None] - sites, axis=-1)
    west_to_east = np.argsort(sites[:, 0])
    # Joining each site to its two nearest western neighbours keeps the network connected.
    lines = [
        (site, west_to_east[other])
        for count, site in enumerate(west_to_east)
        for other in np.argsort(distance[site, west_to_east[:count]])[:2]
    ]
    start, end = np.transpose(lines)
    incidence = np.eye(len(sites))[start] - np.eye(len(sites))[end]
    branch = incidence / distance[start, end][:, None]
    return branch @ np.linalg.pinv(incidence.T @ branch)


def _weather(rng: np.random.Generator, length: int, hours: float) -> NDArray:
    """A smooth series of unit variance that wanders over about so many hours."""
    lags = np.arange(8 * int(hours))
    response = lags * np.exp(-lags / hours)
    shocks = rng.normal(size=length + len(lags) - 1)
    return np.convolve(shocks, response / np.linalg.norm(response), mode="valid")
