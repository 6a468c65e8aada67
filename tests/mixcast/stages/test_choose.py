import numpy as np
import pytest

from mixcast.errors import InputError
from mixcast.settings import Modelling
from mixcast.stages.choose import choose_recipe
from mixcast.stages.infer import starting_kernel
from mixcast.stages.inputs import Known, Observed

DAYS = np.arange(1500)
SUMMER = np.sin(2 * np.pi * DAYS / 365.25)[:, None]


def choose(values, **settings):
    """For daily data, and a horizon of four weeks."""
    days = np.arange(len(values) + 28)
    calendar = 0.0 * days, days % 7, days / 365.25 % 1, days < 0
    known = Known(days, 28, {"week": 7.0, "year": 365.25}, *calendar, np.empty((len(days), 0)))
    return choose_recipe(Observed(values), known, 200, Modelling(**settings))


def wander(outputs, memory=0.8):
    shocks = np.random.default_rng(0).normal(size=(outputs, len(DAYS) + 99))
    return np.transpose([np.convolve(it, memory ** np.arange(100), "valid") for it in shocks])


def test_a_yearly_mean_is_chosen_only_where_there_is_one():
    assert choose(wander(6) + 10 * SUMMER).annual
    assert not choose(wander(6, memory=0.99)).annual


def test_growth_by_factors_is_modelled_on_the_log_scale_and_signed_data_never_is():
    assert choose(np.exp(0.3 * wander(6) + 2 * SUMMER)).transform == "log"
    assert choose(wander(6)).transform != "log"


@pytest.mark.parametrize("shared", [0, 3])
def test_latents_are_as_many_as_the_signals_that_outputs_share(shared):
    signals = wander(20 + shared, memory=0.3)
    mixing = np.random.default_rng(1).choice([-1, 1], (shared, 20))
    assert choose(signals[:, :20] + signals[:, 20:] @ mixing, transform="none").latents == shared


def test_every_choice_can_be_set_by_hand():
    recipe = choose(
        wander(6) + 10 * SUMMER, transform="asinh", annual=False, latents=5, screen=False
    )
    assert (recipe.transform, recipe.annual, recipe.latents) == ("asinh", False, 5)
    assert recipe.jumpiness is None


def test_bounds_in_other_units_than_the_data_are_refused():
    with pytest.raises(InputError, match="mostly lie outside"):
        choose(50 + wander(4), bounds=(0, 1))


@pytest.mark.parametrize("bounds", [None, (0, np.inf)])
def test_logit_needs_two_finite_bounds(bounds):
    with pytest.raises(InputError, match="--bounds"):
        choose(9 + wander(2), transform="logit", bounds=bounds)


@pytest.mark.parametrize(
    ("periods", "longest"),
    [({"day": 24.0, "week": 168.0}, 168.0), ({"week": 7.0, "year": 365.25}, 365.25)],
)
def test_a_cycle_joins_the_kernel_once_it_has_come_round_again(periods, longest):
    early, later = (starting_kernel(periods, round(cycles * longest)) for cycles in (1.2, 1.4))
    assert f"{longest:g}" not in str(early)
    assert f"{longest:g}" in str(later)
