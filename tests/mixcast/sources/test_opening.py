import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from mixcast.errors import InputError
from mixcast.settings import Input
from mixcast.sources import formats, open_source
from mixcast.sources.formats import describe
from mixcast.sources.tables import files

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
PACKED = {"load": {"dtype": "int16", "scale_factor": 0.5, "add_offset": 3, "_FillValue": -99}}


@pytest.mark.parametrize("form", ["zarr2", "zarr3", "netcdf3", "netcdf4", "lazy", "undecoded"])
def test_packed_values_and_fill_values_in_every_format(series, read, tmp_path, form):
    data, path = series(), tmp_path / "data"
    data[3, 1] = np.nan
    if form.startswith("zarr"):
        data.to_zarr(path, zarr_format=int(form[-1]), encoding=PACKED, consolidated=False)
    else:
        kind = "NETCDF3_64BIT" if form == "netcdf3" else "NETCDF4"
        data.to_netcdf(path, format=kind, encoding=PACKED)
    if form in ("lazy", "undecoded"):
        path = xr.open_dataset(path, decode_cf=form == "lazy")
    source = open_source(path)
    assert_array_equal(read(source), data)
    assert source.outputs.names([2]) == ["n2"]


def test_a_glob_of_overlapping_files_whose_outputs_change(series, read, tmp_path):
    data = series(30, 4)
    data[:20, :3].to_netcdf(tmp_path / "a.nc")
    data[15:, [3, 1, 0]].T.to_netcdf(tmp_path / "b.nc")
    data[:15, 3] = data[20:, 2] = np.nan
    for source in (tmp_path / "*.nc", tmp_path, [tmp_path / "a.nc", tmp_path / "b.nc"]):
        assert_array_equal(read(open_source(source)), data)
        assert open_source(source).locations == (str(tmp_path / "a.nc"), str(tmp_path / "b.nc"))


def test_a_file_for_each_time(series, read, tmp_path):
    data = series(4)
    for row in range(4):
        data[row].to_netcdf(tmp_path / f"{row}.nc")
    assert_array_equal(read(open_source(tmp_path / "*.nc")), data)


def test_a_netcdf_file_can_be_replaced_after_it_was_read(series, read, tmp_path):
    series().to_netcdf(tmp_path / "a.nc")
    source = open_source(tmp_path / "a.nc")
    read(source)
    series(60).to_netcdf(tmp_path / "a.nc")
    assert len(read(open_source(tmp_path / "a.nc"))) == 60


def test_several_variables_stack_along_a_dimension(series, read):
    a, b = series().assign_attrs(units="K"), -series()
    source = open_source(xr.Dataset({"a": a, "b": b.T, "c": a}), variables=["b", "a"])
    assert source.outputs.dims == ("variable", "node")
    assert source.outputs.names([4]) == ["variable=a node=n1"]
    assert source.outputs.coords.variable_units.values.tolist() == ["", "K"]
    assert_array_equal(read(source), np.hstack([b, a]))


def test_a_variable_answers_to_its_long_name(series):
    data = xr.Dataset({"a": series().assign_attrs(long_name="A ($)"), "b": series()})
    assert open_source(data, variables=["A ($)"]).name == "a"


def test_one_series_has_no_output_dimension(series, read):
    data = series()[:, 1].rename(time="when").rename(None)
    source = open_source(data)
    assert (source.outputs.dims, source.outputs.size, source.time_dim) == ((), 1, "when")
    assert_array_equal(read(source).ravel(), data)
    assert source.sample([0], 0, source.last_observed()).compute()[-1, 0] == data[-1].item()


def test_dimensions_without_labels_get_positions(series):
    assert open_source(series().drop_vars("node")).outputs.coords.node.values.tolist() == [0, 1, 2]


def test_a_stacked_dimension_gets_text_labels(series):
    source = open_source(series().expand_dims(side=["x"]).stack(both=["side", "node"]))
    assert source.outputs.names([1]) == ["x/n1"]


def test_a_zone_aware_index_names_the_local_clock(series):
    source = open_source(series(pd.date_range("2024", periods=9, freq="h", tz="Asia/Tokyo")))
    assert source.clock.timezone == "Asia/Tokyo"
    assert source.first_observed() == np.datetime64("2023-12-31T15")


def test_a_tables_own_zone_reads_its_stamps_and_the_jobs_is_the_clock(series, read, tmp_path):
    series().to_pandas().to_csv(tmp_path / "a.csv")
    source = open_source(Input(path=tmp_path / "a.csv", timezone="Asia/Tokyo"), timezone="UTC")
    assert source.clock.timezone == "UTC"
    assert source.first_observed() == np.datetime64("2023-12-31T15")
    assert_array_equal(read(source), series())


@pytest.mark.parametrize(
    "index",
    [
        pd.period_range("2024-01", periods=3, freq="M"),
        pd.date_range("2024", periods=3, freq="MS").date,
    ],
)
def test_nullable_numbers_on_periods_or_dates(read, index):
    source = open_source(pd.DataFrame({"a": pd.array([1, None, 3], "Int64")}, index).to_xarray())
    assert source.clock.label == "1mo"
    assert_array_equal(read(source).ravel(), [1, np.nan, 3])


def test_local_midnights_without_a_zone_are_read_whole_with_a_hint(series, read):
    data = series(pd.date_range("2024", periods=300, tz="Europe/Berlin").tz_convert(None))
    assert_array_equal(read(open_source(data)), data)
    assert "--timezone" in open_source(data).notes[0]


def test_a_data_frame(series, read):
    assert_array_equal(read(open_source(series().to_pandas())), series())


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda d: d.drop_vars("time"), {}, "no time axis"),
        (lambda d: d.assign_coords(node=d.time.values[:3]), {}, "2 time axes"),
        (lambda d: d.assign_coords(time=d.time.where(d.time > d.time[0])), {}, "no time at"),
        (lambda d: d.assign_coords(time=pd.date_range(0, freq="100ms", periods=48)), {}, "second"),
        (lambda d: d[:1], {}, "too short"),
        (lambda d: d[:0], {}, "is empty"),
        (lambda d: d[:, :0], {}, "is empty"),
        (lambda d: d.astype(str), {}, "no variable that holds numbers"),
        (lambda d: d[:, [0, 1, 1]], {}, "n1 is a duplicate along node"),
        (lambda d: xr.Dataset({"a": d, "b": d}), {}, "several variables: a, b.*--variable"),
        (lambda d: d, {"variables": ["Laod"]}, "Did you mean 'load'"),
        (lambda d: xr.Dataset({"a": d, "b": d[:, 0]}), {"variables": ["a", "b"]}, "dimensions"),
        (lambda d: d, {"timezone": "Berlin"}, "not a time zone"),
        (lambda d: d.convert_calendar("noleap"), {"timezone": "UTC"}, "Leave out --timezone"),
        (lambda d: d.values, {}, "Cannot read the ndarray"),
    ],
)
def test_data_that_cannot_be_forecast(series, spoil, options, message):
    with pytest.raises(InputError, match=message):
        open_source(spoil(series()), **options)


def test_bad_paths_are_named(series, tmp_path):
    series().assign_attrs(units="MW").to_netcdf(tmp_path / "a.nc")
    series().assign_attrs(units="kW").to_netcdf(tmp_path / "b.nc")
    (tmp_path / "cut.nc").write_bytes((tmp_path / "a.nc").read_bytes()[:900])
    (tmp_path / "empty.zarr").mkdir()
    for name, message in {
        "none.nc": "none.nc was not found",
        "x*.nc": r"x\*.nc was not found",
        "empty.zarr": "empty.zarr is no zarr store",
        "*.nc": "cut.nc cannot be read as NetCDF",
        "?.nc": "b.nc has load in kW",
    }.items():
        with pytest.raises(InputError, match=message):
            open_source(tmp_path / name)


def test_a_classic_netcdf_file_that_was_cut_short_is_not_read_as_zeros(series, tmp_path):
    series(500).to_netcdf(tmp_path / "a.nc", format="NETCDF3_CLASSIC")
    (tmp_path / "a.nc").write_bytes((tmp_path / "a.nc").read_bytes()[:-1000])
    with pytest.raises(InputError, match=r"a\.nc.*cut short"):
        open_source(tmp_path / "a.nc")


def test_a_damaged_netcdf_chunk_is_named(series, read, tmp_path):
    data = series(4000, 20).copy(data=np.random.default_rng(0).random((4000, 20)))
    data.to_netcdf(tmp_path / "a.nc", encoding={"load": {"zlib": True, "chunksizes": (500, 20)}})
    with (tmp_path / "a.nc").open("r+b") as file:
        file.seek(300_000)
        file.write(bytes(500))
    with pytest.raises(InputError, match=r"a\.nc \(load\): chunk \d/0"):
        read(open_source(tmp_path / "a.nc"))


def test_a_description_has_no_credentials():
    assert describe("s3://key:se/cret@bucket/a.zarr?token=1") == "s3://bucket/a.zarr"


@pytest.mark.parametrize(
    ("file", "variable", "step"),
    [
        ("air_temperature.zarr", "air", "6h"),
        ("ostia_monthly.nc", "surface_temperature", "1mo"),
        ("A1B_north_america.nc", "air_temperature", "1y"),
    ],
)
def test_real_grids(real_data, read, file, variable, step):
    source = open_source(real_data / "grids" / file)
    assert (source.name, source.clock.label, source.notes) == (variable, step, ())
    with xr.open_dataset(real_data / "grids" / file) as data:
        assert_allclose(read(source), data[variable].values.reshape(data.sizes["time"], -1))


def test_one_entry_adds_a_format_of_arrays_or_of_tables(series, read, tmp_path, monkeypatch):
    data = series()
    entry = (lambda path: path.endswith(".new"), lambda path: (data.to_dataset(), None))
    monkeypatch.setitem(formats._FORMATS, "new", entry)
    (tmp_path / "a.new").touch()
    assert_array_equal(read(open_source(tmp_path)), data)

    monkeypatch.setitem(files.FORMATS, ".feather", pd.read_feather)
    data.to_pandas().reset_index().to_feather(tmp_path / "b.feather")
    assert_array_equal(read(open_source(tmp_path / "*.feather")), data)
