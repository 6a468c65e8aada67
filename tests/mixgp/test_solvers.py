import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mixgp import (
    EQ,
    GP,
    Constant,
    Cosine,
    Dense,
    Inducing,
    Linear,
    Matern12,
    Matern32,
    Matern52,
    Periodic,
    StateSpace,
    Toeplitz,
    White,
    factorise,
    free,
)
from mixgp.testing import check_gradient, check_process, check_solver

RNG = np.random.default_rng(0)
SCATTERED = RNG.uniform(0, 30, 40)
TARGETS = np.array([-3.0, 0.0, 2.5, 7.0, 7.0, 41.0])
SEASONAL = 0.5 * Matern32(9.0) + Periodic(free(7.0), 0.8) * Matern12(40.0) + 0.05 * White()
MARKOV = [
    Matern12(2.0),
    Matern32(2.0),
    2.0 * Matern52([3.0]),
    Constant(0.5) + Cosine(free(5.0)) * Matern32(8.0),
    Cosine(free(5.0)) * Cosine(free(5.0)) + Matern12(1.0) * Matern52(4.0),
    Matern12(2.0) + Matern12(2.0),
    Cosine(free(5.0)) * Matern32(8.0) * (1.0 + 0.1 * White()),
    SEASONAL,
]


@pytest.mark.parametrize("kernel", [SEASONAL, EQ(3.0), Periodic(6.0)], ids=str)
@pytest.mark.parametrize(
    "x",
    [
        np.arange(2.0),
        np.arange(37.0),
        5 + 0.1 * np.arange(50),
        np.delete(np.arange(60.0), [1, 20, 21, 22, 58]),
        np.delete(np.arange(330.0), np.s_[100:210]),
    ],
    ids=["two", "odd length", "fractional step", "holes", "a long hole"],
)
def test_toeplitz_equals_dense(kernel, x):
    check_solver(Toeplitz, kernel, x, TARGETS, 0.1)
    check_solver(Toeplitz, kernel, x, x[-1] + (x[-1] - x[-2]) * np.arange(1, 4), 0.1)


@pytest.mark.parametrize("kernel", MARKOV, ids=str)
def test_state_space_equals_dense_on_unsorted_times_with_varying_noise(kernel):
    check_solver(StateSpace, kernel, SCATTERED, np.r_[TARGETS, SCATTERED[0]], 0.05 + SCATTERED / 99)


@pytest.mark.parametrize("kernel", [Matern52(3.0), SEASONAL], ids=str)
@pytest.mark.parametrize(
    "x",
    [[0.0], [1.0, 1.0, 1.0, 2.0], [0, 1, 1 + 1e-13, 1 + 1e-9, 2], [0, 1, 1e9, 1e9 + 1, 1e15]],
    ids=["one time", "duplicates", "near duplicates", "very long gaps"],
)
def test_state_space_survives(kernel, x):
    check_solver(StateSpace, kernel, x, [0.5, 1.0, 3.0], 1e-3)


@pytest.mark.parametrize("width", [0.1, 0.5, 2.0, 30.0])
def test_a_periodic_kernel_keeps_enough_harmonics(width):
    check_solver(StateSpace, Periodic(7.0, width), SCATTERED[:10], TARGETS, 0.1, tolerance=1e-11)


def test_state_space_stays_accurate_at_the_noise_floor_on_crowded_times():
    x = np.sort(RNG.uniform(0, 1, 300))
    check_solver(StateSpace, Matern52(5.0), x, [0.5, 2.0], 1e-6, tolerance=1e-5)


@given(st.lists(st.floats(-50, 50), min_size=1, max_size=12), st.floats(0.1, 100))
def test_state_space_equals_dense_on_any_times(times, length):
    check_solver(StateSpace, Matern32(length), times, [0.0, 1.0], 0.1)


@pytest.mark.parametrize("solver", [Dense, Toeplitz, StateSpace])
def test_a_process_conforms_with_each_solver(solver):
    check_process(GP(Matern32(4.0), 0.1, mean=1.0, solver=solver), np.arange(30.0), TARGETS)


def test_the_gradient_in_each_inputs_noise_is_its_own():
    x, y, noise = SCATTERED[:, None], np.sin(SCATTERED), 0.1 + SCATTERED / 50
    expected = Dense(Matern32(), x, noise).score(y).noise
    np.testing.assert_allclose(StateSpace(Matern32(), x, noise).score(y).noise, expected)
    np.testing.assert_allclose(Inducing(x)(Matern32(), x, noise).score(y).noise, expected, 1e-5)


def test_inducing_points_at_the_data_are_exact():
    x = RNG.uniform(0, 5, (25, 2))
    check_solver(Inducing(x), 2.0 * Matern32([1.0, 2.0]), x, x[:5] + 0.3, 0.1 + x[:, 0] / 9, 1e-7)


def test_fewer_inducing_points_give_a_lower_bound_with_the_right_gradient():
    x = RNG.uniform(0, 5, (60, 2))
    y, exact = np.sin(x).sum(1), GP(1.0 * EQ([1.5, 2.0]), 0.1)
    few, more = (GP(exact.kernel, 0.1, solver=Inducing(x[:count])) for count in (8, 30))
    assert few.log_density(x, y) < more.log_density(x, y) < exact.log_density(x, y)
    check_gradient(lambda f: f.log_density(x, y), few, few.gradient(x, y)[1])


@pytest.mark.parametrize(
    ("kernel", "x", "noise", "expected"),
    [
        (SEASONAL, np.arange(1000.0), 0.1, Toeplitz),
        (EQ(), np.delete(np.arange(1000.0), 5), 0.1, Toeplitz),
        (EQ(), np.arange(300.0), np.linspace(1, 2, 300), Dense),
        (EQ(), np.arange(300.0) ** 1.001, 0.1, Dense),
        (Linear(), np.arange(300.0), 0.1, Dense),
        (Matern52(), np.arange(1000.0) ** 1.001, 0.1, StateSpace),
        (Matern52(), np.arange(50_000.0), 0.1, StateSpace),
    ],
)
def test_structure_picks_the_solver(kernel, x, noise, expected):
    assert type(factorise(kernel, x[:, None], noise)) is expected


@pytest.mark.parametrize(
    ("solver", "kernel", "x", "cause"),
    [
        (Toeplitz, EQ(), [0.0, 1.0, 2.5], "regular grid"),
        (StateSpace, EQ(), [0.0, 1.0], "made of Matern"),
        (Dense, EQ(), np.arange(30_000.0), "limit is 20,000"),
    ],
)
def test_a_solver_that_does_not_apply_says_why(solver, kernel, x, cause):
    with pytest.raises(ValueError, match=cause):
        GP(kernel, 0.1, solver=solver).log_density(x, np.zeros(len(x)))


def run(code, **environment):
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | environment)


def test_forecasting_on_a_grid_loads_neither_numba_nor_the_optimiser():
    run(
        "import sys, numpy as np, mixgp\n"
        "kernel = mixgp.Periodic(24.0) * mixgp.Matern12(99.0)\n"
        "values = np.ones((500, 2)); values[7] = values[-1, 0] = np.nan\n"
        "mixgp.Decoupling([kernel], mixgp.White(), 500, 3).run(values, [[0.6], [0.8]])\n"
        "assert not {'numba', 'scipy.optimize', 'matplotlib'} & set(sys.modules)"
    )


def test_recursions_compile_where_numba_has_nowhere_to_cache():
    run(
        "import numpy as np, mixgp\n"
        "assert np.isfinite(mixgp.log_density(mixgp.EQ(), np.ones(300)))\n"
        "from mixgp.solvers.durbin import durbin\n"
        "assert durbin.stats.cache_path is None",
        NUMBA_CACHE_LOCATOR_CLASSES="IPythonCacheLocator",
    )
