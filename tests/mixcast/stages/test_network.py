import numpy as np
import pytest
from scipy.stats import norm

from mixcast.stages.network import ALL_LEADS, DECILES, ONE_LEAD, Network, Table, pinball, train

builds = pytest.mark.parametrize(("build", "leads"), [(ONE_LEAD, 1), (ALL_LEADS, 3)])


def trained(x, y, build=ONE_LEAD, importance=None):
    y = y.reshape(len(x), -1)
    importance = np.ones_like(y) if importance is None else importance
    table = Table(x, np.zeros(x.shape[1], "f"), y, importance)
    return train(build, table, np.arange(len(x)), 600, np.random.default_rng(0))


@builds
def test_the_gradient_matches_finite_differences(build, leads):
    rng = np.random.default_rng(0)
    x, y, importance = rng.normal(size=(50, 4)), *rng.random((2, 50, leads))
    weights = 0.1 * rng.normal(size=len(Network(build, 4, leads).weights))
    direction = rng.normal(size=len(weights))

    def loss(step):
        deciles = Network(build, 4, leads, weights + step * direction).deciles(x)
        return (importance * pinball(deciles, y)).sum()

    slope = Network(build, 4, leads, weights).gradient(x, y, importance) @ direction
    assert slope == pytest.approx((loss(1e-7) - loss(-1e-7)) / 2e-7, rel=1e-4)


@builds
def test_deciles_are_finite_and_in_order_for_any_weights(build, leads):
    rng = np.random.default_rng(0)
    weights = rng.standard_normal(len(Network(build, 4, leads).weights), np.float32)
    deciles = Network(build, 4, leads, weights).deciles(rng.standard_normal((500, 4), np.float32))
    assert np.isfinite(deciles).all()
    assert (np.diff(deciles) >= 0).all()


def test_it_learns_a_shift_a_spread_and_a_skew():
    rng = np.random.default_rng(0)
    x = rng.uniform(2, 4, (20_000, 2)).astype("f")
    y = x[:, 0] - 3 + (x[:, 1] - 1.5) * rng.exponential(size=len(x)).astype("f")
    truth = x[:, :1] - 3 - (x[:, 1:] - 1.5) * np.log(1 - DECILES)
    assert np.abs(trained(x, y).deciles(x)[:, 0] - truth).mean() < 0.1


def test_each_lead_has_deciles_of_its_own_and_unknown_outcomes_teach_nothing():
    rng = np.random.default_rng(0)
    x, spreads = rng.uniform(-0.5, 0.5, (20_000, 3)).astype("f"), np.array([0.1, 0.2, 0.4])
    known = rng.random(x.shape) < 0.7
    y = np.where(known, x + spreads * rng.normal(size=x.shape), 9).astype("f")
    deciles = trained(x, y, ALL_LEADS, known.astype("f")).deciles(x)
    assert np.abs(deciles - x[..., None] - np.outer(spreads, norm.ppf(DECILES))).mean() < 0.02


def test_a_few_targets_out_of_reach_do_not_spoil_the_rest():
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((20_000, 3), np.float32), rng.standard_normal(20_000, np.float32)
    x[:600, 0], y[:600] = 5, 1e4
    network = trained(x, y)
    assert np.abs(network.deciles(x[600:]) - norm.ppf(DECILES)).mean() < 0.1
    assert network.deciles(x[:600]).max() < 30
