"""Time a command and watch its memory, and make stores of any size to run it on."""

import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import psutil
import xarray as xr

MIXCAST = [sys.executable, "-m", "mixcast"]


@dataclass(frozen=True)
class Run:
    seconds: float
    gibibytes: float  # of the largest process
    stdout: str
    stderr: str

    def __str__(self) -> str:
        return f"{self.seconds:7.2f} s {self.gibibytes:5.2f} GiB"


def run(*line: object) -> Run:
    peak, start = 0, time.perf_counter()
    process = psutil.Popen(
        [*map(str, line)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    finished = threading.Event()

    def watch() -> None:
        nonlocal peak
        while not finished.wait(0.25):
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, *(member.memory_info().rss for member in family))

    threading.Thread(target=watch, daemon=True).start()
    stdout, stderr = process.communicate()
    seconds = time.perf_counter() - start
    finished.set()
    if process.returncode:
        sys.exit(f"{' '.join(map(str, line))} failed:\n{stderr}")
    return Run(seconds, peak / 2**30, stdout, stderr)


def synthetic_store(
    folder: Path,
    outputs: int,
    steps: int,
    chunks: tuple[int, int],
    missing: float = 0.0,
    minutes: int = 60,
) -> Path:
    """Loads with daily cycles, twenty shared weather signals and noise. Kept for the next run."""
    chunks = min(chunks[0], steps), min(chunks[1], outputs)
    path = folder / f"{outputs}x{steps}-{minutes}min-{chunks[0]}x{chunks[1]}-{missing}.zarr"
    if path.exists():
        return path
    rng, hours = np.random.default_rng(0), np.arange(steps) * minutes / 60
    memory = np.exp(-np.arange(200 * 60 // minutes) * minutes / 60 / 40)
    shocks = rng.normal(size=(20, steps + len(memory) - 1))
    weather = [np.convolve(row, memory / np.linalg.norm(memory), "valid") for row in shocks]
    cycles = [
        3 * wave(2 * np.pi * hours / period)
        for period in (24, 12, 168)
        for wave in (np.sin, np.cos)
    ]
    signals = np.float32([*cycles, *weather]).T
    weights = rng.standard_normal((signals.shape[1], outputs), np.float32)

    def block(some_signals: np.ndarray, some_weights: np.ndarray, block_id: tuple) -> np.ndarray:
        values = 100 + some_signals @ some_weights
        noise = np.random.default_rng(block_id).random(values.shape, np.float32)
        return np.where(noise < missing, np.nan, values + 2 * noise)

    by_time, by_output = (
        da.from_array(signals, (chunks[0], -1)),
        da.from_array(weights, (-1, chunks[1])),
    )
    values = da.map_blocks(
        block, by_time, by_output, chunks=(by_time.chunks[0], by_output.chunks[1]), meta=signals[:0]
    )
    coords = {
        "time": pd.date_range("2024-01-01", periods=steps, freq=f"{minutes}min"),
        "node": np.arange(outputs),
    }
    partial = path.with_suffix(".partial")
    xr.DataArray(values, coords, name="load").to_zarr(partial, mode="w", consolidated=False)
    return partial.rename(path)
