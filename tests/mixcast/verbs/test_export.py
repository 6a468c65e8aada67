import csv

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mixcast
from mixcast.errors import InputError
from mixcast.report import rows
from mixcast.store.forecasts import forecast_store
from mixcast.store.schema import forecast_template, with_values

NODES = ["=1+1", "HUB_A", "HUB_B", "Tromsø", "-5", '@x,"y"']
INITS = pd.date_range("2023-10-27 22:00", periods=3).to_numpy("M8[s]")
LEADS = np.arange(1, 5) * np.timedelta64(3600, "s")


def made_up(coords, **options):
    coords = xr.Dataset(coords=coords)
    template = forecast_template(
        INITS, LEADS, INITS[:, None] + LEADS, coords, (0.1, 0.9), **options
    )
    rng = np.random.default_rng(0)
    return with_values(
        template, {k: rng.normal(size=v.shape) for k, v in template.items() if v.ndim > 1}
    )


@pytest.fixture(scope="module")
def forecast():
    return made_up({"node": np.array(NODES, object)}, members=3, aggregates=["all"])


@pytest.fixture(scope="module")
def store(forecast, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "forecast.zarr"
    with forecast_store(path) as opened:
        values = {name: each.values for name, each in forecast.items() if each.ndim > 1}
        opened.draft(forecast, {"node": 4}).commit(values, [{}] * len(INITS))
    return path


@pytest.fixture
def exported(store, tmp_path):
    def exported(source=store, **settings):
        mixcast.export(source, out=tmp_path / "out.parquet", **settings)
        return pd.read_parquet(tmp_path / "out.parquet")

    return exported


@pytest.mark.parametrize("slab", [1, 5, 30, 10_000])
def test_every_value_keeps_its_labels_however_the_rows_are_cut(
    exported, forecast, monkeypatch, slab
):
    monkeypatch.setattr(rows, "_SLAB_ROWS", slab)
    table = exported(all_issues=True)
    order = ["init_time", "node", "lead_time"]
    expected = (
        forecast.forecast_quantile.sel(quantile=0.9).to_dataframe(dim_order=order).reset_index()
    )
    assert list(table) == [
        "init_time",
        "valid_time",
        "lead_hours",
        "node",
        "mean",
        "std",
        "q0.1",
        "q0.9",
    ]
    assert table["q0.9"].tolist() == expected.forecast_quantile.tolist()
    assert table.node.tolist() == expected.node.tolist()
    assert table.valid_time.dt.tz_convert(None).tolist() == expected.valid_time.tolist()


@pytest.mark.parametrize(
    ("settings", "days"),
    [
        ({}, [29]),
        ({"since": "2023-10-28"}, [28, 29]),
        ({"until": "2023-10-28"}, [27, 28]),
        ({"since": "2023-10-28T22:00Z", "until": "2023-10-29T00:00+02:00"}, [28]),
        ({"until": "2023-10-28", "timezone": "Europe/Oslo"}, [27]),
    ],
)
def test_the_latest_issue_or_a_range(exported, settings, days):
    assert exported(**settings).init_time.dt.tz_convert("UTC").dt.day.unique().tolist() == days


def test_outputs_by_label_and_by_pattern(exported):
    assert exported(output=["=1+1", "HUB_*"]).node.unique().tolist() == NODES[:3]


def test_a_grid_has_a_column_for_each_dimension(exported):
    grid = made_up({"lat": np.float32([40.1, 50]), "lon": [50.0, 60.0]})
    table = exported(grid, output=["40.1", "lon=50"])
    assert table["mean"].tolist() == grid.forecast_mean[-1, :, 0, 0].values.tolist()
    with pytest.raises(InputError, match="lat=50 or lon=50"):
        exported(grid, output="50")


def test_one_series_and_one_selected_issue(exported):
    assert exported(made_up({}).isel(init_time=0)).lead_hours.tolist() == [1, 2, 3, 4]


def test_aggregates_and_samples(exported, forecast):
    assert (
        exported(part="aggregates")["std"].tolist()
        == forecast.aggregate_std[-1, :, 0].values.tolist()
    )
    paths = exported(part="samples", output="HUB_A")["sample"]
    assert paths.tolist() == forecast.forecast_sample[-1, :, 1].values.ravel().tolist()


def test_csv_has_offsets_through_a_clock_change_and_no_formulas(store, tmp_path):
    day = {"since": "2023-10-29 00:00", "until": "2023-10-29 00:00"}
    mixcast.export(store, out=tmp_path / "a.csv", timezone="Europe/Oslo", **day)
    with (tmp_path / "a.csv").open(encoding="utf-8-sig") as file:
        table = list(csv.DictReader(file))
    assert [row["valid_time"][11:] for row in table[1:3]] == ["02:00:00+02:00", "02:00:00+01:00"]
    assert [row["node"] for row in table[::4]] == ["'=1+1", *NODES[1:5], "'" + NODES[5]]


def test_netcdf_holds_everything(store, forecast, tmp_path):
    mixcast.export(store, out=tmp_path / "a.nc", all_issues=True)
    with xr.open_dataset(tmp_path / "a.nc") as written:
        xr.testing.assert_equal(written, forecast)


def test_a_history_comes_back_as_it_went_in(tmp_path):
    frame = pd.DataFrame(
        {"a": [1.5, 2], "b": [3, np.nan]}, pd.date_range("2024", periods=2, freq="h")
    )
    mixcast.ingest(frame, out=tmp_path / "h.zarr")
    mixcast.export(tmp_path / "h.zarr", out=tmp_path / "h.csv.gz")
    assert mixcast.ingest(tmp_path / "h.csv.gz", out=tmp_path / "again.zarr").new_values == 3
    xr.testing.assert_equal(*(xr.open_zarr(tmp_path / name) for name in ("h.zarr", "again.zarr")))


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"output": "HUB_C"}, "Try 'HUB_"),
        ({"since": "2030-01-01"}, "runs from 2023-10-27"),
        ({"since": "01/02/2023"}, "--since 01/02/2023 is not a time"),
        ({"out": "a.xlsx"}, r"\.csv"),
    ],
)
def test_a_refusal_leaves_an_earlier_export_alone(store, tmp_path, settings, complaint):
    (tmp_path / "a.csv").write_text("earlier")
    with pytest.raises(InputError, match=complaint):
        mixcast.export(store, **{"out": tmp_path / "a.csv"} | settings)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_timezone_does_not_move_dates_to_another_day(exported, tmp_path):
    frame = pd.DataFrame({"a": [1.0, 2, 3]}, pd.date_range("2024-01-01", periods=3))
    mixcast.ingest(frame, out=tmp_path / "h.zarr")
    rows = exported(tmp_path / "h.zarr", timezone="America/Chicago", since="2024-01-02")
    assert dict(zip(rows.time.dt.day, rows.value, strict=True)) == {2: 2, 3: 3}


def test_a_selection_of_variables(exported, forecast):
    assert list(exported(forecast[["forecast_mean"]]))[-2:] == ["node", "mean"]
