import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr


@pytest.fixture(scope="session")
def series():
    """Makes a (time, node) array in which every value is different."""

    def make(times=48, nodes=3, dtype="float64", name="load"):
        if isinstance(times, int):
            times = pd.date_range("2024-01-01", periods=times, freq="h")
        values = np.arange(len(times) * nodes).reshape(-1, nodes).astype(dtype)
        coords = {"time": times, "node": np.array([f"n{i}" for i in range(nodes)], object)}
        return xr.DataArray(values, coords, ("time", "node"), name)

    return make


@pytest.fixture(scope="session")
def join():
    """Computes a task for each block, and joins the results along the flat output axis."""

    def joined(outputs, tasks, axis=1):
        blocks = dask.compute(*tasks, scheduler="sync")
        assert all(block.flags.c_contiguous for block in blocks)
        order = np.concatenate([outputs.flat_indices(block) for block in outputs.blocks])
        return np.concatenate(blocks, axis).take(np.argsort(order), axis)

    return joined


@pytest.fixture(scope="session")
def read(join):
    """Reads a whole source, by default from its first observation to its last."""

    def whole(source, first=None, at=None):
        clock = source.clock
        first = source.first_observed() if first is None else clock.parse_time(first)
        at = source.last_observed() if at is None else clock.parse_time(at)
        return join(source.outputs, source.read(clock.step_of(first), at))

    return whole
