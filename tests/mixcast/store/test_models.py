import pickle

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from mixcast.errors import InputError, TryAgainError
from mixcast.store.models import model_store, open_model

COORDS = xr.Dataset(coords={"y": np.arange(5.0), "x": np.array(list("abc"), object)})
CHUNKS = {"y": 2, "x": 3}
PER_OUTPUT = {
    "mixing": np.arange(60.0).reshape(5, 3, 4) / 7,
    "skipped": np.arange(15).reshape(5, 3) % 2 == 0,
    "lags": np.zeros((5, 3, 0), "int16"),
}
SHARED = {"covariance": np.eye(3) / 3, "noise": np.array(0.1), "empty": np.zeros((0, 2))}


def save(out, **metadata):
    with model_store(out) as store:
        kinds = {name: (values.shape[2:], values.dtype) for name, values in PER_OUTPUT.items()}
        draft = store.draft(COORDS, CHUNKS, kinds)
        for start in range(0, 5, 2):
            rows = slice(start, start + 2)
            block = {name: np.concatenate(values[rows]) for name, values in PER_OUTPUT.items()}
            draft.writer.write(None, {"y": rows, "x": slice(0, 3)}, block)
        return draft.commit(metadata, SHARED)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return save(tmp_path_factory.mktemp("model"))


def test_a_model_comes_back_exactly(out):
    save(out, bounds=[0, np.inf], latents=np.int64(4))
    model = open_model(out)
    assert model.metadata == {"bounds": [0, np.inf], "latents": 4}
    np.testing.assert_equal(model.shared, SHARED)
    xr.testing.assert_identical(model.layout.coords, COORDS)
    assert list(model.layout.chunks.items()) == list(CHUNKS.items())
    for name, values in pickle.loads(pickle.dumps(model.reader)).read({}).items():
        np.testing.assert_array_equal(values, np.concatenate(PER_OUTPUT[name]), strict=True)


def picks(size):
    return st.slices(size) | st.lists(st.integers(0, size - 1), max_size=6).map(np.intp)


@given(picks(5), picks(3))
def test_any_selection_reads_as_numpy_would(saved, y, x):
    read = saved.reader.read({"y": y, "x": x}, ["mixing"])
    np.testing.assert_equal(read, {"mixing": PER_OUTPUT["mixing"][y][:, x].reshape(-1, 4)})


def test_a_model_is_plain_zarr(tmp_path):
    name = save(tmp_path).name
    outputs = xr.open_zarr(tmp_path, group=f"{name}/outputs")
    np.testing.assert_array_equal(outputs["mixing"], PER_OUTPUT["mixing"])


def test_a_reader_survives_one_replacement_and_notices_the_second(out):
    reader = save(out).reader
    save(out)
    assert not np.isnan(reader.read({})["mixing"]).any()
    save(out)
    with pytest.raises(TryAgainError, match="replaced while this run was reading"):
        reader.read({})


@pytest.mark.parametrize("damage", [lambda it: it.unlink(), lambda it: it.write_bytes(b"x" * 40)])
def test_a_damaged_chunk_never_reads_as_nan(tmp_path, damage):
    model = save(tmp_path)
    damage(tmp_path / model.name / "outputs/mixing/c/1/0/0")
    with pytest.raises(InputError, match="mixing is missing or corrupt"):
        model.reader.read({})


def test_an_absent_model_is_named(tmp_path):
    assert open_model(tmp_path / "model.zarr", missing_ok=True) is None
    with pytest.raises(InputError, match=r"model\.zarr: there is nothing here"):
        open_model(tmp_path / "model.zarr")
