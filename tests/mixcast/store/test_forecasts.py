import pickle

import cftime
import numpy as np
import pytest
import xarray as xr
import zarr

from mixcast.errors import InputError, MixcastError
from mixcast.store.filled import filled_store
from mixcast.store.forecasts import forecast_store
from mixcast.store.places import Disk
from mixcast.store.schema import filled_template, forecast_template, placeholder, with_values


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.zarr"


def test_a_plain_reader_sees_what_was_published(stores, out):
    options = {"members": 3, "aggregates": ["north"], "attrs": {"units": "MW"}}
    issues = [stores.issue(0, **options), stores.issue(6, 7, 30, **options)]
    for issue in issues:
        stores.publish(out, issue)
    xr.testing.assert_identical(stores.seen(out), stores.joined(*issues))
    xr.testing.assert_identical(stores.seen(out, consolidated=False), stores.joined(*issues))


def test_the_store_tells_its_layout_times_and_records(stores, path):
    coords = xr.Dataset(
        coords={
            "y": ("y", np.float32([50.5, 49.5, 48.5]), {"units": "km", "range": np.array([0, 9])}),
            "x": np.int16([3, 1]),
            "land": (("y", "x"), np.eye(3, 2, dtype=bool)),
            "opened": ("x", np.array(["2001-02-03", "NaT"], "M8[s]")),
            "owner": ("x", np.array(["Ørsted", "007"], object)),
            "height": 2.0,
        }
    )
    issue = stores.issue(0, 5, coords=coords, dims=("y", "x"))
    stores.publish(path, issue, {"y": 2, "x": 1})
    with forecast_store(path) as store:
        xr.testing.assert_identical(store.layout.coords, coords)
        assert list(store.layout.chunks.items()) == [("y", 2), ("x", 1)]
        np.testing.assert_array_equal(store.init_times, issue.init_time)
        assert store.record(store.init_times[1]) == {"hour": 5}
        assert store.record(store.init_times[1] + 1) is None
    xr.testing.assert_equal(stores.seen(path), issue)
    assert xr.open_zarr(path).chunks["y"] == (2, 1)


def test_a_single_series_has_no_output_dimension(stores, path):
    issue = stores.issue(0, coords=xr.Dataset())
    stores.publish(path, issue, {})
    xr.testing.assert_equal(stores.seen(path), issue)


def test_a_model_calendar_with_leads_in_months(stores, path):
    def issue(month):
        times = np.array([cftime.Datetime360Day(2040, month + k, 30) for k in range(3)])
        coords = xr.Dataset(coords={"node": ["a"]})
        return forecast_template(times[:1], np.array([1, 2]), times[None, 1:], coords, [0.5])

    for month in (1, 2):
        stores.publish(path, issue(month))
    xr.testing.assert_equal(stores.seen(path), stores.joined(issue(1), issue(2)))
    with pytest.raises(InputError, match="360_day calendar"):
        stores.publish(path, stores.issue(0))


def test_new_outputs_and_aggregates_join_and_read_nan_in_earlier_issues(stores, out):
    first = stores.issue(0, nodes="abc", aggregates=["x", "y"])
    second = stores.issue(1, nodes="abcde", aggregates=["z", "x"])
    stores.publish(out, first)
    stores.publish(out, second)
    xr.testing.assert_equal(stores.seen(out), stores.joined(first, second))


def test_further_variables_may_come_go_and_change_size(stores, path):
    for hour, latents in enumerate([0, 2, 100, 1]):
        issue = stores.issue(hour)
        if latents:
            issue["weight"] = placeholder({"init_time": 1, "latent": latents}).fillna(1)
        stores.publish(path, issue)
    assert stores.seen(path).weight.count("latent").values.tolist() == [0, 2, 100, 1]


def test_a_reader_that_opened_earlier_keeps_its_whole_view(stores, path):
    stores.publish(path, stores.issue(0))
    early = xr.open_zarr(path)
    stores.publish(path, stores.issue(1, nodes="abcd"))
    xr.testing.assert_equal(early.load(), stores.issue(0))


@pytest.mark.parametrize(
    ("hour", "options", "message"),
    [
        (5, {}, "2024-01-01T05:00Z is already published"),
        (4, {}, "before the latest issue.*new --out"),
        (6, {"leads": 3}, "2 lead times.*3 lead times.*--horizon"),
        (6, {"quantiles": (0.2, 0.8)}, "0.1,0.9.*0.2,0.8.*--quantiles"),
        (6, {"members": 4}, "0 samples.*4 samples.*--samples"),
        (6, {"aggregates": ["x"]}, "no aggregates.*--aggregates"),
        (6, {"attrs": {"units": "GW"}}, "units 'GW'"),
        (6, {"name": "price"}, "variable 'price'"),
        (6, {"coords": xr.Dataset(coords={"zone": [1]})}, "output dimensions"),
    ],
)
def test_an_issue_that_does_not_fit_changes_nothing(stores, path, hour, options, message):
    stores.publish(path, stores.issue(5))
    before = stores.contents(path)
    with pytest.raises(InputError, match=message):
        stores.publish(path, stores.issue(hour, **options))
    assert stores.contents(path) == before


def test_outputs_in_another_order_never_relabel_earlier_issues(stores, path):
    stores.publish(path, stores.issue(0))
    with pytest.raises(ValueError, match="must begin with those in the store"):
        stores.publish(path, stores.issue(1, nodes="cab"))


def test_a_source_coordinate_may_not_take_a_name_of_the_schema(stores):
    with pytest.raises(InputError, match="'quantile'"):
        stores.issue(0, coords=xr.Dataset(coords={"quantile": [1]}))


def test_a_block_that_never_arrived_stops_the_commit(stores, path):
    issue = stores.issue(0)
    with forecast_store(path) as store:
        draft = store.draft(issue, {"node": 2})
        stores.write(draft, issue.isel(node=slice(2)), {"node": 2})
        with pytest.raises(MixcastError, match="3 chunks never arrived"):
            stores.commit(draft, issue)
    assert not path.exists()


def test_a_transposed_block_is_refused(stores, path):
    with forecast_store(path) as store:
        writer = store.draft(stores.issue(0), {"node": 3}).writer
        with pytest.raises(ValueError, match="shape"):
            writer.write(0, {"node": slice(0, 3)}, {"forecast_mean": np.zeros((3, 2))})


def test_the_writer_stays_small_with_a_million_outputs(stores, path):
    small = stores.issue(0)
    coords = xr.Dataset(coords={"node": np.arange(1_000_000)})
    template = forecast_template(
        small.init_time.values, small.lead_time.values, small.valid_time.values, coords, [0.5]
    )
    with forecast_store(path) as store:
        assert len(pickle.dumps(store.draft(template, {"node": 1024}).writer)) < 3000


def test_appending_and_opening_read_no_more_keys_as_issues_pile_up(stores, path, monkeypatch):
    reads = []
    for owner, method in [(Disk, "read"), (zarr.storage.LocalStore, "get")]:
        real = getattr(owner, method)
        monkeypatch.setattr(
            owner, method, lambda *a, real=real, **k: reads.append(a[1]) or real(*a, **k)
        )

    def cost(hour):
        reads.clear()
        stores.publish(path, stores.issue(hour))
        xr.open_zarr(path)
        return len(reads), len((path / "zarr.json").read_bytes())

    stores.publish(path, stores.issue(*range(10)))
    early = cost(10)
    stores.publish(path, stores.issue(*range(11, 60)))
    assert cost(60) == early


def test_filled_values_are_written_once(stores, out):
    times = np.arange(3000).astype("M8[h]").astype("M8[s]")
    coords = xr.Dataset(coords={"node": ["a", "b", "c"]})
    template = filled_template(times, coords, ["node"], {"units": "MW"}, record={"seed": 1})
    values = dict(zip(template, np.random.default_rng(0).random((2, 3000, 3)), strict=True))
    with filled_store(out) as store:
        draft = store.draft(template, {"node": 2})
        for span in (slice(0, 2), slice(2, 3)):
            draft.writer.write(None, {"node": span}, {n: v[:, span] for n, v in values.items()})
        draft.commit()
    xr.testing.assert_identical(stores.seen(out), with_values(template, values))
    with filled_store(out) as store:
        assert store.record == {"seed": 1}
        with pytest.raises(InputError, match="never overwritten"):
            store.draft(template, {"node": 2})
