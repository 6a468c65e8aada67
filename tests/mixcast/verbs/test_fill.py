import numpy as np
import pytest
import xarray as xr

import mixcast


def test_gaps_are_filled_from_other_outputs_and_observations_pass_through(load):
    gappy = load.copy()
    gappy[100:200, 0] = gappy[:10, 1] = gappy[-10:, 2] = gappy[300:303] = np.nan
    gappy[:, 5] = np.nan
    result = mixcast.fill(gappy.drop_isel(time=301))
    seen = gappy.notnull().values
    assert (result.filled.values[seen] == load.values[seen]).all()
    assert (result.filled_std.values[seen] == 0).all()
    assert result.filled[:, 5].isnull().all()
    gaps = ~seen[:, :5]
    errors, spread = (
        (result.filled - load).values[:, :5][gaps],
        result.filled_std.values[:, :5][gaps],
    )
    assert np.sqrt(np.mean(errors**2)) < 2
    assert 0.5 < np.std(errors / spread) < 2


def test_a_glitch_is_replaced_and_counted(load):
    glitched = load.copy()
    glitched[250, 3] = 1e7
    result = mixcast.fill(glitched)
    assert abs(result.filled[250, 3] - load[250, 3]) < 4
    assert '"screened": 1' in result.attrs["record"]


def test_a_long_history_in_blocks_is_written_once(make_load, tmp_path, small_blocks, snapshot):
    small_blocks(2)
    load = make_load(outputs=4, steps=2300)
    gappy = load.where(np.random.default_rng(0).random(load.shape) > 0.05)
    settings = {"plain": True, "context": 96, "latents": 1, "timezone": "Europe/Berlin"}
    mixcast.fill(gappy, out=tmp_path / "out", **settings)
    stored = xr.open_zarr(tmp_path / "out")
    xr.testing.assert_equal(stored.load(), mixcast.fill(gappy, **settings))
    assert abs(stored.filled - load).where(gappy.isnull()).mean() < 1
    before = snapshot(tmp_path)
    mixcast.fill(gappy, out=tmp_path / "out", **settings)
    with pytest.raises(mixcast.InputError, match="other data"):
        mixcast.fill(load, out=tmp_path / "out", **settings)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("kept", [slice(None, "2024-11-03T07:15"), slice("2024-11-03T06:45", None)])
def test_data_may_end_or_begin_in_the_repeated_hour(make_load, kept):
    load = make_load(3, 96 * 4, "2024-11-01", "15min").sel(time=kept)
    gappy = load.copy()
    gappy[[0, 1, -2, -1], 0] = np.nan
    filled = mixcast.fill(gappy, timezone="America/Chicago", plain=True, latents=1, context=64)
    np.testing.assert_array_equal(filled.filled[:, 1:], load[:, 1:])
    np.testing.assert_allclose(filled.filled[:, 0], load[:, 0], rtol=0.15)


def test_a_last_value_stamped_a_little_late_passes_through(load):
    late = load.time.values.copy()
    late[-1] += np.timedelta64(3, "s")
    filled = mixcast.fill(load.assign_coords(time=late), plain=True, latents=1, context=64)
    np.testing.assert_array_equal(filled.filled, load)
