import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from mixcast.errors import InputError
from mixcast.sources import open_source
from mixcast.store.places import zarr_store


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_a_source_and_its_scratch_copy_are_read_from_s3(s3):
    values, times = np.arange(75_000.0).reshape(30, -1), pd.date_range("2024", periods=30, freq="h")
    data = xr.DataArray(values, {"time": times}, ("time", "node"), "load")
    data.to_zarr(zarr_store(f"{s3}/a.zarr", read_only=False))
    source = open_source(f"{s3}/a.zarr")
    window = source.clock.step_of(source.first_observed()), source.last_observed()
    for each in (source, source.restaged(*window, f"{s3}/scratch")):
        assert_array_equal(np.hstack(dask.compute(*each.read(*window))), values)


def test_a_source_that_is_not_on_s3_is_named(s3):
    with pytest.raises(InputError, match=r"none\.zarr"):
        open_source(f"{s3}/none.zarr")
