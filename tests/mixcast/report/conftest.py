import pytest

import mixcast
from mixcast.simulate import nodal_prices

QUICK = {"latents": 2, "plain": True, "cluster": "none"}


@pytest.fixture(scope="session")
def prices():
    labels = ["<script>alert(1)</script>", r"$\frac$ & 東京", "A\x1b", "B", "C", "D"]
    return nodal_prices(6, 20).assign_coords(node=labels).rename("<b>price")


@pytest.fixture(scope="session")
def backtest(prices, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "backtest.zarr"
    mixcast.backtest(prices, horizon=12, every="1d", count=3, out=path, **QUICK)
    return path


@pytest.fixture
def forecast_of():
    return lambda data, **settings: mixcast.forecast(data, **{"horizon": 4} | QUICK | settings)
