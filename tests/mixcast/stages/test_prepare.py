from dataclasses import replace

import numpy as np
import pytest

from mixcast.stages.inputs import Observed
from mixcast.stages.prepare import Recipe, prepare
from mixcast.stages.regressors import summarise_covariates
from mixcast.stages.transforms import TRANSFORMS

pytestmark = pytest.mark.filterwarnings("error")
STEPS, SPAN = 24 * 70, 48
RECIPE = Recipe(season=24, recent=8736)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def mean_ahead(recipe, known, values, own=None):
    prepared = prepare(Observed(values[:STEPS], own), recipe.design(known))
    return prepared.restore(np.zeros(()), slice(STEPS, None))


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_restoring_undoes_preparing(load, make_known, transform):
    design = replace(RECIPE, transform=transform, bounds=(0, 200)).design(make_known(len(load)))
    prepared = prepare(Observed(load.values), design)
    np.testing.assert_allclose(prepared.restore(prepared.residuals, slice(None)), load, rtol=1e-5)
    again = prepare(Observed(load.values), design, prepared.state)
    np.testing.assert_array_equal(again.residuals, prepared.residuals)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_zero_negative_and_huge_values_later_give_bounded_residuals(load, make_known, transform):
    design = replace(RECIPE, transform=transform, bounds=(0, 200)).design(make_known(len(load)))
    state, later = prepare(Observed(load.values), design).state, load.values.copy()
    later[-30:, :3] = [0, -50, 1e12]
    assert np.abs(prepare(Observed(later), design, state).residuals).max() < 31


def test_an_output_is_prepared_alike_whatever_block_it_is_in(load, make_known):
    design = replace(RECIPE, transform="asinh", jumpiness=2.3).design(make_known(len(load)))
    block = Observed(np.where(noise(*load.shape) > 2, np.nan, load.values))
    alone, together = prepare(block.columns(slice(2, 3)), design), prepare(block, design)
    np.testing.assert_allclose(alone.residuals, together.residuals[:, 2:3], atol=1e-4)


def test_a_state_of_zeros_is_an_output_that_was_never_fitted(load, make_known):
    design = replace(RECIPE, transform="log", jumpiness=2.3).design(make_known(len(load)))
    state = {name: 0 * it for name, it in prepare(Observed(load.values), design).state.items()}
    prepared = prepare(Observed(load.values), design, state)
    assert not prepared.fitted.any()
    assert not prepared.residuals.any()


def test_gaps_do_not_bias_the_daily_profile(make_known):
    known = make_known(STEPS, SPAN)
    truth = 50 + 10 * np.sin(2 * np.pi * known.day_fraction)[:, None]
    values = np.where(noise(len(truth), 1) > 0.5, np.nan, truth)
    assert np.abs(mean_ahead(RECIPE, known, values) - truth[STEPS:]).max() < 2


def test_holidays_are_learned(make_known):
    holiday = np.isin(np.arange(STEPS + SPAN) // 24, [3, 15, 30, 44, 58, 71])
    values = 100 - 20 * holiday[:, None] + noise(STEPS + SPAN, 1)
    known = make_known(STEPS, SPAN, holiday=holiday)
    mean = mean_ahead(replace(RECIPE, holidays=True), known, values)
    assert mean[:24].mean() - mean[24:].mean() == pytest.approx(20, abs=2)


def test_a_shared_covariate_may_act_nonlinearly_beside_a_constant_one(make_known):
    covariates = np.column_stack([15 + 8 * noise(STEPS + SPAN), np.ones(STEPS + SPAN)])
    values = 100 + np.abs(covariates[:, :1] - [15, 20])
    recipe = replace(RECIPE, covariates=summarise_covariates(covariates[:STEPS]))
    mean = mean_ahead(recipe, make_known(STEPS, SPAN, covariates), values)
    assert np.abs(mean - values[STEPS:]).mean() < 0.5


def test_each_output_follows_its_own_covariate_despite_gaps(make_known):
    speed = 8 + 3 * noise(STEPS + SPAN, 3, 1)
    power = 1 / (1 + np.exp(8 - speed[..., 0]))
    gappy = power.copy()
    gappy[100:400, 0] = np.nan
    mean = mean_ahead(RECIPE, make_known(STEPS, SPAN), gappy, speed)
    assert np.abs(mean - power[STEPS:]).mean(axis=0).max() < 0.04
