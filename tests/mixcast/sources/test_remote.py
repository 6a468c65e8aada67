import numpy as np
import pytest
from distributed import Client
from numpy.testing import assert_array_equal

from mixcast.sources import open_source
from mixcast.sources.covariates import open_covariates

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def test_a_worker_process_reads_every_kind_of_source(series, tmp_path):
    data = series(30, 2500)
    data.to_zarr(tmp_path / "a.zarr")
    data.to_netcdf(tmp_path / "a.nc")
    at = data.time.values[-1]
    with Client(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        for given in (tmp_path / "a.zarr", tmp_path / "a.nc", data, data.chunk(time=7).persist()):
            source = open_source(given)
            first = source.clock.step_of(source.first_observed())
            for each in (source, source.restaged(first, at, tmp_path / "scratch")):
                assert_array_equal(
                    np.hstack(client.gather(client.compute(each.read(first, at)))), data
                )
            blocks = (
                open_covariates([given], source)
                .window(first, at - np.timedelta64(1, "h"), first + 29)
                .blocks()
            )
            assert_array_equal(np.hstack(client.gather(client.compute(blocks)))[..., 0], data)
