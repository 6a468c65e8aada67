import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mixcast.stages.project import bridge, find_movements, orthonormalise, project

seeds = st.integers(0, 2**16)


def low_rank(seed, steps=200, outputs=12, rank=3, noise=0.05):
    rng = np.random.default_rng(seed)
    shared = rng.normal(size=(steps, rank)).cumsum(axis=0) @ rng.normal(size=(rank, outputs))
    return (shared + noise * rng.normal(size=shared.shape)).astype(np.float32)


def basis_of(values, movements, width):
    parts = [
        project(values[:, at : at + width], movements) for at in range(0, values.shape[1], width)
    ]
    basis = orthonormalise(sum((part[2] for part in parts[1:]), parts[0][2]))
    return np.vstack([part[0] for part in parts]) @ basis.rotation, basis


@given(seeds, st.integers(1, 12))
def test_any_blocks_give_the_principal_components_of_seasonal_differences(seed, width):
    values = low_rank(seed)
    rows, basis = basis_of(values, find_movements(values, 3, 24, 200), width)
    expected = np.linalg.svd(values[24:] - values[:-24])[2][:3]
    np.testing.assert_allclose(rows @ rows.T, expected.T @ expected, atol=1e-3)
    np.testing.assert_allclose(rows.T @ rows, np.eye(3), atol=1e-9)
    np.testing.assert_allclose(basis.series, values @ rows, atol=1e-2)


def test_a_panel_and_gappy_outputs_find_the_shared_directions():
    values = low_rank(0, steps=1000, outputs=60)
    expected = np.linalg.svd(values[24:] - values[:-24])[2][:3]
    values[np.random.default_rng(0).random(values.shape) < 0.2] = values[:700, -1] = np.nan
    rows, _ = basis_of(values, find_movements(values[:, ::4], 3, 24, 1000), 16)
    np.testing.assert_allclose(rows @ rows.T, expected.T @ expected, atol=0.02)


def test_latents_stop_at_the_rank():
    assert find_movements(low_rank(0, noise=0), 8, 24, 200).series.shape == (200, 3)
    assert find_movements(np.zeros((50, 4), np.float32), 2, 24, 50).series.shape == (50, 0)


@given(seeds, st.floats(0, 1))
def test_bridging_is_linear_interpolation(seed, share):
    values = low_rank(seed, steps=9, outputs=5)
    values[np.random.default_rng(seed).random(values.shape) < share] = np.nan
    for column, filled in zip(values.T, bridge(values).T, strict=True):
        seen = np.flatnonzero(np.isfinite(column))
        expected = np.interp(range(9), seen, column[seen]) if len(seen) else 0
        np.testing.assert_allclose(filled, expected, atol=1e-4)
