import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import norm

import mixcast
from mixcast import InputError, TryAgainError
from mixcast.store.schema import records


def assert_same_numbers(one, other):
    xr.testing.assert_equal(one.drop_vars("record").load(), other.drop_vars("record").load())


def at(load, step):
    return load.time.values[step]


@pytest.mark.parametrize("family", ["slfm", "oilmm", "separable", "igp"])
def test_blocks_with_gaps_give_the_mean_of_the_dense_process(load, quick, small_blocks, family):
    small_blocks(2)
    load[-40:-30, 1] = load[-3:, 4] = load[-20] = np.nan
    model = mixcast.fit(load, family=family, **quick)
    issue = mixcast.forecast(load, model=model).isel(init_time=0)

    from mixcast.feed import Feed, open_data
    from mixcast.settings import ForecastSettings
    from mixcast.stages.prepare import prepare

    settings = ForecastSettings()
    feed = Feed.of(open_data(load, settings), settings)
    window = feed.window(at(load, -1), feed.origin(at(load, -1)) - 95, 6)
    state = model.states.read({"node": np.arange(6)})
    prepared = prepare(
        window.sample(np.arange(6)).compute(), model.recipe.design(window.known), state
    )
    basis, steps = state["rows"] @ model.rotation, np.arange(102.0)
    np.testing.assert_allclose(basis.T @ basis, np.eye(basis.shape[1]), atol=1e-10)
    dense = np.kron(model.process.private(steps), np.eye(6) - basis @ basis.T)
    for kernel, direction in zip(model.process.latents, basis.T, strict=True):
        dense += np.kron(kernel(steps), np.outer(direction, direction))
    seen = np.flatnonzero(np.isfinite(prepared.residuals))
    weights = np.linalg.solve(dense[np.ix_(seen, seen)], dense[seen, -36:]).T
    mean = (weights @ prepared.residuals.ravel()[seen]).reshape(6, 6)
    std = np.sqrt(np.diag(dense[-36:, -36:] - weights @ dense[seen, -36:])).reshape(6, 6)
    expected = prepared.restore(mean, slice(96, None))
    np.testing.assert_allclose(issue.forecast_mean, expected, atol=0.02)
    upper = prepared.restore(mean + norm.ppf(0.9) * std, slice(96, None))
    np.testing.assert_allclose(
        issue.forecast_quantile.sel(quantile=0.9) - expected, upper - expected, rtol=0.1
    )


def test_output_dimensions_come_back_in_their_own_order_with_their_coordinates(load, quick):
    coords = {"lon": [10.0, 5.0], "time": load.time, "lat": [1, 2, 3]}
    grid = xr.DataArray(load.values.reshape(-1, 2, 3).transpose(1, 0, 2), coords, name="load")
    issue = mixcast.forecast(grid.assign_coords(height=("lat", [7, 8, 9])).chunk(lon=1), **quick)
    assert issue.forecast_mean.dims == ("init_time", "lead_time", "lon", "lat")
    assert issue.height.values.tolist() == [7, 8, 9]
    flat = mixcast.forecast(load, **quick).forecast_mean
    np.testing.assert_allclose(issue.forecast_mean.values.reshape(flat.shape), flat, rtol=1e-5)


def test_several_variables_are_forecast_jointly(load, quick):
    both = xr.Dataset({"load": load, "price": load / 3})
    with pytest.raises(InputError, match="--variable"):
        mixcast.forecast(both, **quick)
    mean = mixcast.forecast(both, variable=["price", "load"], **quick).forecast_mean
    np.testing.assert_allclose(mean.sel(variable="load"), 3 * mean.sel(variable="price"), rtol=1e-4)


@pytest.mark.filterwarnings("error")
def test_a_later_run_appends_and_the_store_matches_memory(load, quick, tmp_path):
    for step in (-30, -1):
        mixcast.forecast(load, at=at(load, step), out=tmp_path / "out", samples=3, **quick)
    store = xr.open_zarr(tmp_path / "out")
    assert (store.init_time.values == at(load, [-30, -1])).all()
    assert_same_numbers(store.isel(init_time=[1]), mixcast.forecast(load, samples=3, **quick))


def test_the_same_run_again_changes_nothing_even_once_the_data_have_grown(
    load, quick, tmp_path, snapshot
):
    mixcast.forecast(load[:-5], out=tmp_path / "out", **quick)
    before = snapshot(tmp_path)
    mixcast.forecast(load, at=at(load, -6), out=tmp_path / "out", **quick)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("revised", "changes", "cause"),
    [
        (-2, {}, "other data"),
        (3, {}, "another history"),
        (None, {"latents": 1}, "latents 2, not 1"),
        (None, {"seed": 1}, "seed"),
        (None, {"quantiles": [0.5]}, "quantiles"),
        (None, {"at": "2024-01-20T00:00Z"}, "before the latest issue"),
    ],
)
def test_a_different_run_at_the_same_time_is_refused(
    load, quick, tmp_path, snapshot, revised, changes, cause
):
    mixcast.forecast(load, out=tmp_path / "out", **quick)
    before = snapshot(tmp_path)
    if revised is not None:
        load[revised, 0] += 1
    with pytest.raises(InputError, match=cause):
        mixcast.forecast(load, out=tmp_path / "out", **quick | changes)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("spoil", "changes", "cause"),
    [
        (lambda load: load[:9], {}, "too short"),
        (lambda load: load[0].drop_vars("time"), {}, "time"),
        (lambda load: load * np.nan, {}, "all are missing"),
        (lambda load: xr.concat([load, load[-2:] + 1], "time"), {}, "2024-01-21"),
        (None, {"horizon": None}, "--horizon is missing"),
        (None, {"horizon": "90min"}, "--horizon"),
        (None, {"horizon": 100_000}, "limit"),
        (None, {"at": "2031-01-01"}, "newest observation"),
        (None, {"holidays": "Atlantis"}, "--holidays"),
        (None, {"kernel": "Matern12("}, "--kernel"),
        (None, {"model": "nowhere.zarr"}, "nowhere.zarr"),
    ],
)
def test_what_cannot_be_forecast_names_the_cause_and_writes_nothing(
    load, quick, tmp_path, spoil, changes, cause
):
    with pytest.raises(InputError, match=cause):
        mixcast.forecast(spoil(load) if spoil else load, out=tmp_path / "out", **quick | changes)
    assert not list(tmp_path.iterdir())


def test_a_saved_model_gives_exactly_what_fitting_at_once_does(load, tmp_path):
    settings = {"horizon": "12h", "timezone": "Europe/Paris", "holidays": "FR"}
    load[-9:-4, 2] = np.nan
    mixcast.fit(load, out=tmp_path / "model", **settings)
    saved = mixcast.forecast(load, model=tmp_path / "model", samples=2)
    xr.testing.assert_identical(saved, mixcast.forecast(load, samples=2, **settings))


class TestWithASavedModel:
    @pytest.fixture
    def job(self, load, quick, tmp_path):
        places = {"model": tmp_path / "model", "out": tmp_path / "out"}
        mixcast.fit(load[:-48], out=places["model"], **quick)
        mixcast.forecast(load[:-48], **places)
        return places

    def fitted_at(self, job):
        return [record["model"]["init_time"] for record in records(xr.open_zarr(job["out"]))]

    def test_only_the_context_is_read(self, load, job):
        assert_same_numbers(
            *(mixcast.forecast(data, model=job["model"]) for data in (load, load[-96:]))
        )

    def test_a_model_from_the_future_is_refused(self, load, job):
        with pytest.raises(InputError, match="has seen that issue's future"):
            mixcast.forecast(load, model=job["model"], at=at(load, -60))

    @pytest.mark.parametrize(
        "changes", [{"latents": 1}, {"horizon": 7}, {"timezone": "Asia/Tokyo"}]
    )
    def test_other_settings_are_refused_unless_it_may_be_refitted(self, load, job, changes):
        with pytest.raises(InputError, match="was fitted with"):
            mixcast.forecast(load, model=job["model"], **changes)
        issue = mixcast.forecast(load, model=job["model"], refit_after="1y", **changes)
        assert records(issue)[0]["model"]["init_time"] == "2024-01-21T23:00Z"

    def test_outputs_are_matched_by_label(self, load, job):
        shuffled = mixcast.forecast(load[:, ::-1], **job)
        assert_same_numbers(shuffled, mixcast.forecast(load, model=job["model"]))

    def test_a_retired_output_becomes_nan(self, load, job):
        mean = mixcast.forecast(load.drop_sel(node="n2"), **job).forecast_mean
        assert (
            mean.isnull().any("lead_time")[0].values.tolist() == [False, False, True] + [False] * 3
        )
        assert len(set(self.fitted_at(job))) == 1

    def test_a_new_output_is_fitted_and_joins_the_store(self, load, job):
        before = xr.open_zarr(job["out"]).load()
        new = (2 * load[:, :1]).assign_coords(node=["new"]).where(load.time > at(load, -100))
        mixcast.forecast(xr.concat([new, load], "node"), **job)
        after = xr.open_zarr(job["out"])
        assert_same_numbers(after.isel(init_time=[0], node=slice(6)), before)
        mean = after.forecast_mean.sel(node="new")
        assert mean[0].isnull().all()
        np.testing.assert_allclose(mean[1], 2 * after.forecast_mean[1, :, 0], rtol=0.05)
        assert mixcast.forecast(xr.concat([new, load], "node"), **job).sizes["node"] == 7

    def test_missed_issues_are_caught_up_in_order_and_an_old_model_is_replaced(self, load, job):
        mixcast.forecast(load, catch_up="12h", refit_after="36h", **job)
        assert (xr.open_zarr(job["out"]).init_time.values == at(load, slice(-49, None, 12))).all()
        assert self.fitted_at(job) == ["2024-01-19T23:00Z"] * 3 + ["2024-01-21T11:00Z"] * 2

    def test_stale_input_asks_for_another_try(self, load, job):
        with pytest.raises(TryAgainError, match="--max-age"):
            mixcast.forecast(load, max_age="3h", **job)
        with pytest.raises(TryAgainError, match="--max-age"):
            mixcast.forecast(load[:-5], max_age="3h", at=at(load, -1), **job)
        assert mixcast.forecast(load[:-3], max_age="3h", at=at(load, -1), **job).sizes["node"] == 6


def test_now_is_the_latest_step_however_late_the_data(make_load, quick):
    now = pd.Timestamp.now("UTC").tz_localize(None).floor("h")
    issue = mixcast.forecast(make_load(start=now - pd.Timedelta("22D")), at="now", **quick)
    assert issue.init_time.values[0] >= now
    assert np.isfinite(issue.forecast_mean).all()


def test_the_callers_client_gives_the_same_numbers_as_this_process(load, quick, small_blocks):
    from distributed import Client, get_task_stream

    small_blocks(2)
    load[-30:-20, 1] = np.nan
    options = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp://"}
    with Client(processes=False, n_workers=2, **options), get_task_stream() as stream:
        remote = mixcast.forecast(load, samples=4, **quick)
    assert stream.data
    xr.testing.assert_identical(remote, mixcast.forecast(load, samples=4, cluster="none", **quick))


def test_the_record_says_what_made_the_issue(load, quick):
    record = json.loads(mixcast.forecast(load, **quick).record.item())
    assert record["versions"]["mixcast"] == mixcast.__version__
    assert record["settings"]["horizon"] == 6
    assert (record["data"]["first"], record["data"]["last"]) == (
        "2024-01-18T00:00Z",
        "2024-01-21T23:00Z",
    )
