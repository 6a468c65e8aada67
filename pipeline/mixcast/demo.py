"""`mixcast demo`: the main job on a simulated grid, whose last two days are held back to score."""

from pathlib import Path

from mixcast import api
from mixcast.errors import InputError
from mixcast.scores import Tally
from mixcast.simulate import nodal_prices

_HORIZON = 48


def run_demo(directory: str) -> str:
    folder, prices = Path(directory), nodal_prices()
    source, store = folder / "simulated-prices.nc", folder / "forecast.zarr"
    if not source.exists():
        if folder.is_file() or any(folder.glob("*")):
            raise InputError(f"{folder} holds something else. Give the demo a new directory.")
        folder.mkdir(parents=True, exist_ok=True)
        prices.to_netcdf(source)

    past, future = prices[:-_HORIZON], prices[-_HORIZON:].values
    settings = {"horizon": _HORIZON, "at": past["time"].values[-1], "cluster": "local"}
    issue = api.forecast(source, out=store, **settings).isel(init_time=0)
    api.report(store, truth=source, out=folder / "report.html")

    naive = past.values[[hour % 24 - 24 for hour in range(_HORIZON)]]
    published = (issue[name].values for name in ("forecast_mean", "forecast_quantile", "quantile"))
    score = Tally.of(future, naive, *published).by_lead().table().loc["all"]
    return (
        f"Forecast {prices.sizes['node']} nodal prices {_HORIZON} hours ahead.\n"
        f"  CRPS      {score['crps']:.2f} USD/MWh, against {score['naive_mae']:.2f} for "
        "repeating the last day\n"
        f"  coverage  {score['coverage']:.0%} of prices fell inside the 80% interval; one "
        "issue says little, so try mixcast backtest\n"
        f"  forecast  {store}\n"
        f"  report    {folder / 'report.html'}"
    )
