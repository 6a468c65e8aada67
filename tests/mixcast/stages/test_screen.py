import numpy as np
import pytest
import xarray as xr

from mixcast.stages import screen


def glitches_in(values):
    longest = screen.longest_jump(values, screen.jumpiness(values))
    return screen.find_glitches(values, longest, 24)


@pytest.fixture
def values(load):
    return load.values.copy()


@pytest.mark.parametrize("wrong", [0, -1e7, 1e9, 300])
@pytest.mark.parametrize("steps", [[0], [200], [503], range(300, 310), range(100, 150), [502, 503]])
def test_wrong_values_are_found_and_nothing_else(values, steps, wrong):
    values[list(steps), 2] = wrong
    assert np.argwhere(glitches_in(values)).tolist() == [[step, 2] for step in steps]


def test_a_glitch_between_gaps_is_found_and_the_gaps_are_not_counted(values):
    values[198:203, 0] = [np.nan, np.nan, 1e6, np.nan, np.nan]
    assert np.argwhere(glitches_in(values)).tolist() == [[200, 0]]


def test_a_glitch_in_a_heat_wave_is_found_alone(values):
    values[:, 0] += 90 * np.exp(-(((np.arange(len(values)) - 250) / 20) ** 2))
    values[250, 0] = 1e7
    assert np.argwhere(glitches_in(values)).tolist() == [[250, 0]]


@pytest.mark.parametrize("since", [100, 400, 480])
@pytest.mark.parametrize("factor", [0, 5])
def test_a_lasting_change_of_level_is_kept(values, since, factor):
    values[since:, 1] *= factor
    assert not glitches_in(values).any()


def test_spikes_are_kept_where_spikes_are_usual_and_absurd_values_are_not():
    prices = 40 + 5 * np.random.default_rng(0).standard_t(2, (2000, 8))
    prices[700, 0], prices[900, 1] = 1500, 1e9
    assert np.argwhere(glitches_in(prices)).tolist() == [[900, 1]]


def test_constant_empty_and_mostly_zero_outputs_have_no_glitches(values):
    values[:, 0], values[:, 1] = 3, np.nan
    values[:, 2] *= np.random.default_rng(0).random(len(values)) < 0.05
    assert not glitches_in(values).any()


def test_no_real_european_price_is_screened(real_data):
    assert not glitches_in(xr.load_dataarray(real_data / "europe_prices.nc").values).any()
