"""Reading a zarr store in blocks, beside Dask summing it, for three ways of chunking it.

    python benchmarks/reading.py [--outputs 100000] [--hours 8760] [--chunking time]

Each figure comes from a fresh process with one thread, so that its peak memory is its own.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dask
import numpy as np
import pandas as pd
import xarray as xr
import zarr

from mixcast.sources import open_source


def write(path: Path, shape: tuple[int, int], chunks: tuple[int, int]) -> None:
    times = pd.date_range("2024", periods=shape[0], freq="h")
    xr.Dataset(coords={"time": times, "node": np.arange(shape[1])}).to_zarr(
        path, consolidated=False
    )
    array = zarr.create_array(
        path / "load",
        shape=shape,
        chunks=chunks,
        dtype="f4",
        fill_value=np.nan,
        dimension_names=["time", "node"],
    )
    array.blocks[0, 0] = np.random.default_rng(0).random(array.blocks[0, 0].shape, "f4")
    # Every chunk is a link to the first, which decodes at the same cost and takes no time to make.
    for row, column in list(np.ndindex(array.cdata_shape))[1:]:
        (path / f"load/c/{row}").mkdir(exist_ok=True)
        (path / f"load/c/{row}/{column}").hardlink_to(path / "load/c/0/0")


def dask_sum(path: Path) -> dict[str, float]:
    start = time.process_time()
    xr.open_zarr(path, consolidated=False)["load"].data.sum().compute()
    return {"Dask sum": time.process_time() - start}


def blocks(path: Path) -> dict[str, float]:
    marks = {"": time.process_time()}
    source = open_source(path, timezone="America/Chicago")
    window = source.clock.step_of(source.first_observed()), source.last_observed()
    marks["open"] = time.process_time()
    if source.needs_restaging(*window):
        source = source.restaged(*window, path.parent / "scratch")
        marks["restage"] = time.process_time()
    tasks = source.read(*window)
    marks["graph"] = time.process_time()
    dask.compute(*(dask.delayed(np.sum)(task) for task in tasks))
    marks["read and sum"] = time.process_time()
    return dict(zip(list(marks)[1:], np.diff(list(marks.values())), strict=True))


def report(work: Callable[[Path], dict[str, float]], path: Path) -> None:
    with dask.config.set(scheduler="synchronous"):
        seconds = work(path)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print("  " + ", ".join(f"{k} {v:.2f} s" for k, v in seconds.items()), f"(CPU), {peak:.0f} MiB")


def alone(function: Callable[..., None], *arguments: Any) -> None:
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    process.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--outputs", type=int, default=100_000)
    parser.add_argument("--hours", type=int, default=8760)
    parser.add_argument("--chunking", choices=["time", "output", "both"], action="append")
    options = parser.parse_args()
    layouts = {"time": (24, options.outputs), "output": (options.hours, 1000), "both": (730, 4000)}
    for name in options.chunking or layouts:
        print(f"chunked by {name}, {layouts[name]}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "source.zarr"
            alone(write, path, (options.hours, options.outputs), layouts[name])
            alone(report, dask_sum, path)
            alone(report, blocks, path)


if __name__ == "__main__":
    main()
