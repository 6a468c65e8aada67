import numpy as np
import pytest
from scipy.stats import norm

from mixcast.stages.network import DECILES, Network, pinball, train


def test_the_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    x, y, importance = rng.normal(size=(50, 4)), rng.normal(size=50), rng.random(50)
    weights = 0.1 * rng.normal(size=len(Network(4).weights))
    direction = rng.normal(size=len(weights))

    def loss(step):
        return importance @ pinball(Network(4, weights + step * direction).deciles(x), y)

    slope = Network(4, weights).gradient(x, y, importance) @ direction
    assert slope == pytest.approx((loss(1e-7) - loss(-1e-7)) / 2e-7, rel=1e-4)


def test_deciles_are_finite_and_in_order_for_any_weights():
    rng = np.random.default_rng(0)
    weights = rng.standard_normal(len(Network(4).weights), np.float32)
    deciles = Network(4, weights).deciles(rng.standard_normal((500, 4), np.float32))
    assert np.isfinite(deciles).all()
    assert (np.diff(deciles) >= 0).all()


def test_it_learns_a_shift_a_spread_and_a_skew():
    rng = np.random.default_rng(0)
    x = rng.uniform(2, 4, (20_000, 2)).astype("f")
    y = x[:, 0] - 3 + (x[:, 1] - 1.5) * rng.exponential(size=len(x)).astype("f")
    network = train(x, y, np.ones_like(y), np.zeros(2, "f"), np.arange(len(x)), 600, rng)
    truth = x[:, :1] - 3 - (x[:, 1:] - 1.5) * np.log(1 - DECILES)
    assert np.abs(network.deciles(x) - truth).mean() < 0.1


def test_a_few_targets_out_of_reach_do_not_spoil_the_rest():
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((20_000, 3), np.float32), rng.standard_normal(20_000, np.float32)
    x[:600, 0], y[:600] = 5, 1e4
    network = train(x, y, np.ones_like(y), np.zeros(3, "f"), np.arange(len(x)), 600, rng)
    assert np.abs(network.deciles(x[600:]) - norm.ppf(DECILES)).mean() < 0.1
    assert network.deciles(x[:600]).max() < 30
