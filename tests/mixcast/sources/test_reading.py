import pickle

import dask
import dask.array
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from mixcast.errors import InputError
from mixcast.sources import open_source, restage

BERLIN = "Europe/Berlin"
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def around(day, freq="h"):
    return pd.date_range(pd.Timestamp(day) - pd.Timedelta("6h"), f"{day} 06:00", freq=freq)


def stored(data, folder, chunks):
    data.to_zarr(folder / "in.zarr", mode="w", encoding={data.name: {"chunks": chunks}})
    return open_source(folder / "in.zarr")


def test_absent_stamps_and_steps_outside_the_data_are_gaps(series, read):
    data = series(6)
    values = read(open_source(data.drop_isel(time=2)), "2023-12-31T23Z", "2024-01-01T07Z")
    times = pd.date_range("2023-12-31 23:00", periods=9, freq="h")
    assert_array_equal(values, data.drop_isel(time=2).reindex(time=times))


def test_a_window_wholly_outside_the_data_is_all_gaps(series, read):
    assert_array_equal(read(open_source(series()), "2020", "2020"), np.full((1, 3), np.nan))


@given(st.permutations(range(12)), st.lists(st.integers(0, 11), max_size=4))
def test_shuffled_and_repeated_rows_read_as_sorted(series, read, order, repeats):
    data = series(12)
    assert_array_equal(read(open_source(data.isel(time=order + repeats))), data)


def test_a_blank_duplicate_yields_to_the_value(series, read):
    data = series(5)
    assert_array_equal(read(open_source(xr.concat([data, data * np.nan], "time"))), data)


def test_conflicting_duplicates_are_refused_with_their_time(series):
    data = series(5)
    with pytest.raises(InputError, match=r"2024-01-01T02:00.*conflicting values, 6 and 7"):
        open_source(xr.concat([data, data[[2]] + 1], "time"))


def test_infinities_are_gaps_and_the_callers_array_is_untouched(series, read):
    data = series(4)
    data[1, :2] = [np.inf, -np.inf]
    assert np.isnan(read(open_source(data))).sum() == 2
    assert np.isinf(data).sum() == 2


@pytest.mark.parametrize(
    ("given_as", "read_as"), [("f4", "f4"), ("i2", "f4"), ("i4", "f8"), ("f8", "f8"), ("?", "f4")]
)
def test_float32_is_used_only_where_it_is_exact(series, read, given_as, read_as):
    assert read(open_source(series(dtype=given_as))).dtype == read_as


def test_the_skipped_hour_is_interpolated_wherever_the_window_starts(series, join):
    source = open_source(series(around("2024-03-31"), 1), timezone=BERLIN)
    at = np.datetime64("2024-03-31T01")
    for length in range(1, 5):
        values = join(source.outputs, source.read(source.clock.step_of(at) - length + 1, at))
        assert values.ravel().tolist() == [5, 6, 6.5, 7][-length:]


def test_the_repeated_hour_is_averaged_only_once_both_have_passed(series, read):
    source = open_source(series(around("2024-10-27"), 1), timezone=BERLIN)
    assert read(source, at="2024-10-27T00Z")[-2:, 0].tolist() == [5, 6]
    assert read(source, at="2024-10-27T01Z")[-2:, 0].tolist() == [5, 6.5]


@given(st.sampled_from(["2024-03-31", "2024-10-27"]), st.integers(12, 40), st.sampled_from([0, 50]))
def test_nothing_later_than_the_cut_off_is_read(series, read, day, row, jitter):
    times = around(day, "15min")
    noise = np.random.default_rng(row).integers(-jitter, jitter + 1, len(times))
    data = series(times + pd.to_timedelta(noise, "s"))
    corrupt = data.where(data.time <= times[row], 1e9)
    honest, other = (read(open_source(d, timezone=BERLIN), at=times[row]) for d in (data, corrupt))
    assert_array_equal(honest, other)


def test_irregular_times_count_at_the_nearest_step_and_are_noted(series, read, caplog):
    minutes = [0, 58, 121, 175, 190, 243, 361, 417]
    source = open_source(series(pd.Timestamp("2024") + pd.to_timedelta(minutes, "min"), 1))
    assert_array_equal(read(source).ravel(), [0, 1, 2, 3.5, 5, np.nan, 6, 7])
    assert "7 of 8 times are off the grid of 1h" in source.notes[0]
    assert source.notes[0] in caplog.text


def test_the_truth_keeps_both_passes_of_the_repeated_hour(series, join):
    source = open_source(series(around("2024-10-27"), 1), timezone=BERLIN)
    stamps = np.array(["2024-10-27T01", "2024-10-27T00", "2030", "2024-10-27T01"], "M8[s]")
    assert_array_equal(join(source.outputs, source.read_at(stamps)).ravel(), [7, 6, np.nan, 7])


@pytest.mark.parametrize("chunks", [(7, 3000), (100, 500), (10, 100)])
def test_blank_ends_are_not_observed(series, tmp_path, chunks):
    data = series(100, 3000) * np.nan
    data[[20, 40, 61], 2900] = data[60, 0] = 1
    source = stored(data, tmp_path, chunks)
    assert source.first_observed() == data.time[20]
    assert source.last_observed() == data.time[61]
    assert source.last_observed(data.time.values[59]) == data.time[40]
    with pytest.raises(InputError, match="no values up to 2024-01-01T05:00Z"):
        source.last_observed(data.time.values[5])


@pytest.mark.parametrize(
    ("chunk", "block"), [(1000, 1000), (100, 1000), (4096, 1024), (6000, 1000)]
)
def test_blocks_line_up_with_the_stored_chunks(series, tmp_path, chunk, block):
    assert stored(series(3, 6000), tmp_path, (3, chunk)).outputs.chunks == {"node": block}


def test_a_task_is_small_and_reads_only_its_own_chunks(series, tmp_path):
    data = series(48, 20_000, "f4")
    source = stored(data, tmp_path, (24, 1000))
    for chunk in (tmp_path / "in.zarr/load/c").glob("*/*"):
        if chunk.parts[-2:] != ("1", "3"):
            chunk.write_bytes(b"damaged")
    times = data.time.values
    tasks = source.read(source.clock.step_of(times[30]), times[-1])
    assert len(pickle.dumps(tasks[3])) < 8000
    assert_array_equal(pickle.loads(pickle.dumps(tasks[3])).compute(), data[30:, 3000:4000])
    with pytest.raises(InputError, match=r"in.zarr \(load\): chunk 1/4 "):
        tasks[4].compute()


def test_a_dask_array_is_not_computed_until_it_is_read(series, read):
    data = series(30, 2500)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed eagerly")):
        source = open_source(data.chunk(time=7, node=900).T)
        source.read(0, data.time.values[-1])
    assert_array_equal(read(source), data)


@pytest.fixture(scope="module")
def field():
    values = np.random.default_rng(0).normal(size=(70, 20, 90))
    coords = {"y": np.arange(70.0), "time": pd.date_range("2024", periods=20), "x": np.arange(90)}
    return xr.DataArray(values, coords, name="field")


@pytest.mark.parametrize("chunks", [(70, 3, 90), (16, 20, 64), (9, 6, 11)])
def test_blocks_samples_and_restaging_agree_on_a_grid(field, tmp_path, read, monkeypatch, chunks):
    monkeypatch.setattr(restage, "_TILE_BYTES", 200_000)
    source, flat = stored(field, tmp_path, chunks), field.stack(o=["y", "x"]).values[4:]
    first, at = source.clock.step_of(field.time.values[4]), field.time.values[-1]
    panel = np.random.default_rng(0).permutation(source.outputs.panel(100))
    assert len(set(panel)) == 100
    for each in (source, source.restaged(first, at, tmp_path / "scratch")):
        assert_array_equal(read(each, field.time[4]), flat)
        assert_array_equal(read(each, field.time[7], field.time[9]), flat[3:6])
        assert_array_equal(each.sample(panel, first, at).compute(), flat[:, panel])


def test_only_chunks_that_cut_across_blocks_need_restaging(series, tmp_path, monkeypatch):
    monkeypatch.setattr(restage, "_TOLERABLE_WASTE_BYTES", 0)
    data = series(8, 8000)
    window = (0, data.time.values[-1])
    assert stored(data, tmp_path, (2, 8000)).needs_restaging(*window)
    source = stored(data, tmp_path, (8, 1000))
    assert not source.needs_restaging(*window)
    assert not open_source(data).needs_restaging(*window)
    shuffled = source.outputs.coords.isel(node=np.random.default_rng(0).permutation(8000))
    assert source.aligned(shuffled, {"node": 1000}).needs_restaging(*window)


@given(st.lists(st.integers(0, 11), min_size=1, unique=True), st.integers(1, 5), st.booleans())
def test_alignment_is_reindexing_by_label(series, read, tmp_path_factory, known, chunk, restaged):
    data, folder = series(5, 8), tmp_path_factory.mktemp("aligned")
    known = [f"n{i}" for i in dict.fromkeys([*known, 3])]
    added = [label for label in data.node.values if label not in known]
    source = stored(data, folder, (2, 3)).aligned(
        xr.Dataset(coords={"node": known}), {"node": chunk}
    )
    if restaged:
        source = source.restaged(0, data.time.values[-1], folder)
    assert source.outputs.coords.node.values.tolist() == known + added
    assert source.retired.get("node", []) == [k for k in known if k not in data.node]
    assert_array_equal(read(source), data.reindex(node=known + added))


def test_alignment_follows_the_order_of_dimensions_and_flipped_axes(field, read):
    flipped = field.isel(y=slice(None, None, -1))
    source = open_source(field).aligned(open_source(flipped).outputs.coords, {"x": 40, "y": 30})
    assert_array_equal(read(source), flipped.stack(o=["x", "y"]))


def test_new_outputs_bring_their_other_coordinates(series):
    data = series().assign_coords(zone=("node", ["a", "b", "c"]))
    known = open_source(data[:, [2, 0]].assign_coords(kv=("node", [1, 2]))).outputs
    coords = open_source(data).aligned(known.coords, known.chunks).outputs.coords
    assert coords.zone.values.tolist() == ["c", "a", "b"]
    assert_array_equal(coords.kv, [1, 2, np.nan])


def test_unrelated_layouts_and_clocks_are_refused(series):
    source = open_source(series())
    with pytest.raises(InputError, match="shares no node"):
        source.aligned(xr.Dataset(coords={"node": ["other"]}), {"node": 1})
    with pytest.raises(InputError, match=r"along \(node\).*\(zone\)"):
        source.aligned(xr.Dataset(coords={"zone": ["n0"]}), {"zone": 1})
    with pytest.raises(InputError, match=r"steps of 1h .* model has 2h"):
        source.with_clock(open_source(series()[::2]).clock)
