import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mixcast
from mixcast.errors import InputError
from mixcast.report import page


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for key, value in attrs if key in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture
def report(tmp_path, monkeypatch):
    for fewer in ("_FANS", "_WORST_FANS", "_LATENTS"):
        monkeypatch.setattr(page, fewer, 1)
    return lambda store, **settings: Page(
        mixcast.report(store, out=tmp_path / "r.html", **settings)
    )


@pytest.mark.filterwarnings("error::UserWarning")
def test_labels_stay_text_and_the_page_needs_no_network(report, backtest, prices):
    written = report(backtest, output="*")
    assert {*prices.node.values, "Backtest of <b>price", "Calibration"} <= set(written.texts)
    assert "script" not in written.tags
    images = [link for link in written.links if not link.startswith("#")]
    assert len(images) >= 10
    for image in images:
        drawing = ElementTree.fromstring(
            base64.b64decode(image.removeprefix("data:image/svg+xml;base64,"))
        )
        assert not drawing.findall(".//{*}script")


def test_the_worst_output_comes_first_with_its_score(report, backtest):
    scores = xr.open_zarr(backtest).score_relative_crps.to_pandas()
    texts = report(backtest).texts
    at = texts.index(scores.idxmax(), texts.index("Relative CRPS"))
    assert float(texts[at + 1]) == pytest.approx(scores.max(), rel=0.01)
    assert texts[at - 1].startswith("Naive MAE")


def test_without_outcomes_it_says_so_and_names_what_was_skipped(report, prices, forecast_of):
    text = " ".join(report(forecast_of(prices.where(prices.node != "D"))).texts)
    assert "No outcomes are known" in text
    assert "skipped 1 output with too little recent data: D" in text


def test_one_series_one_lead_and_one_quantile(report, prices, forecast_of):
    series = prices.isel(node=3, drop=True)
    forecast = forecast_of(series[:-5], horizon=1, quantiles=[0.9], latents=None)
    assert {"the series", "1 hour", "Skill by lead"} <= set(report(forecast, truth=series).texts)


def test_a_monthly_grid_in_a_360_day_calendar(report, forecast_of):
    time = xr.date_range("2000", periods=60, freq="MS", calendar="360_day")
    values = np.random.default_rng(0).normal(size=(60, 2, 3))
    grid = xr.DataArray(values, {"time": time, "y": [1, 2], "x": [1, 2, 3]})
    texts = report(forecast_of(grid[:-2]), truth=grid).texts
    assert {"Mean, 4 months ahead", "Worst outputs"} <= set(texts)


def test_aggregates_get_charts(report, prices, forecast_of):
    weights = pd.DataFrame({"aggregate": "Hub", "output": ["B", "C"], "weight": 0.5})
    assert {"Hub", "<Q1>"} <= set(
        report(forecast_of(prices, aggregates=weights), heading="<Q1>").texts
    )


def test_a_report_never_overwrites_data(backtest, tmp_path):
    with pytest.raises(InputError, match=r"\.html"):
        mixcast.report(backtest, out=tmp_path / "prices.csv")


def test_screened_values_are_counted_by_output(report, prices, forecast_of):
    forecast = forecast_of(prices)
    texts = report(forecast.assign(screened=forecast.screened + 7 * (forecast.node == "C"))).texts
    assert texts[texts.index("Values screened") + 1 :][:2] == ["C", "7"]
