"""The time and size of a report and of exports, for one issue of very many outputs.

python benchmarks/report.py [--outputs 100000] [--keep DIR]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import xarray as xr

import mixcast
from mixcast.simulate import nodal_prices


def write_prices(path: Path, outputs: int) -> None:
    """Many nodes as noisy copies of a few, which is quick to make."""
    few = nodal_prices(100, 10).astype("float32")
    rng = np.random.default_rng(0)
    values = few.values[:, rng.integers(100, size=outputs)]
    values += rng.standard_normal(values.shape, np.float32)
    coords = {"time": few.time, "node": np.array([f"N{n:06}" for n in range(outputs)], object)}
    prices = xr.DataArray(values, coords, name="price", attrs=few.attrs)
    prices.chunk(node=1024).to_zarr(path, consolidated=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--outputs", type=int, default=100_000)
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the files")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        prices, store = folder / "prices.zarr", folder / "forecast.zarr"
        if not store.exists():
            write_prices(prices, args.outputs)
            quick = {"latents": 3, "plain": True, "cluster": "none"}
            mixcast.forecast(prices, horizon="48h", at="2025-03-08T23:00Z", out=store, **quick)
        print(f"{args.outputs:,} outputs x 48 leads x 11 quantiles")
        for name, verb, options in [
            ("report.html", mixcast.report, {}),
            ("scored.html", mixcast.report, {"truth": prices}),
            ("export.parquet", mixcast.export, {}),
            ("export.csv", mixcast.export, {}),
            ("export.nc", mixcast.export, {}),
        ]:
            wall, cpu = time.perf_counter(), time.process_time()
            verb(store, out=folder / name, **options)
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            size = (folder / name).stat().st_size / 1e6
            print(f"{name:15} {wall:5.1f} s  {cpu:5.1f} CPU s  {size:6.1f} MB")


if __name__ == "__main__":
    main()
