import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr


def simulate_load(outputs=6, steps=24 * 21, start="2024-01-01", freq="h", seed=0):
    """Positive series with a daily cycle, two shared weather signals and noise of their own."""
    rng = np.random.default_rng(seed)
    time = pd.date_range(start, periods=steps, freq=freq)
    day = 2 * np.pi * (time.hour + time.minute / 60).to_numpy()[:, None] / 24
    memory = 0.95 ** np.arange(100)
    weather = np.column_stack(
        [np.convolve(rng.normal(size=steps + 99), memory, "valid") for _ in range(2)]
    )
    values = (
        100
        + 20 * np.sin(day + rng.uniform(0, 1, outputs))
        + weather @ rng.uniform(0.3, 1, (2, outputs))
        + 0.5 * rng.normal(size=(steps, outputs))
    )
    labels = np.array([f"n{index}" for index in range(outputs)], object)
    return xr.DataArray(values, {"time": time, "node": labels}, name="load", attrs={"units": "MW"})


@pytest.fixture(scope="session")
def make_load():
    return simulate_load


@pytest.fixture
def load():
    return simulate_load()


@pytest.fixture(scope="session")
def quick():
    """Settings for tests of the job rather than of skill."""
    return {"horizon": 6, "latents": 2, "plain": True, "context": 96}


@pytest.fixture
def command(tmp_path):
    def run(*arguments):
        line = [sys.executable, "-m", "mixcast", *map(str, arguments)]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=300)

    return run


@pytest.fixture(scope="session")
def snapshot():
    return lambda folder: {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def small_blocks(monkeypatch):
    """Several blocks from a few outputs."""
    from mixcast.sources import checks

    return lambda size: monkeypatch.setattr(checks, "BLOCK_SIZE", size)
