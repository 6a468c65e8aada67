"""Every verb and family, from the command line and from Python, beside reading and writing alone.

The floor reads what the verb must read and copies what it wrote, with xarray in one process.
"""

import argparse
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from measure import MIXCAST, run, synthetic_store

import mixcast
from mixcast.families import FAMILIES
from mixcast.jobfile import flag

STEPS, CONTEXT = 2880, 1344
SHAPES = {
    "five-minute steps": ({"minutes": 5, "steps": 17_280}, {"horizon": "4h"}),
    "ten years": ({"steps": 87_600}, {}),
    "a 30-day horizon": ({"steps": 8760}, {"horizon": "30d"}),
    "30% missing": ({"missing": 0.3}, {}),
    "1,000 samples": ({}, {"samples": 1000}),
    "500 aggregates": ({}, {"aggregates": "weights.csv"}),
    "chunks of a day": ({"chunks": (24, 10**9)}, {}),
}
Case = tuple[str, str, Path, dict[str, Any]]


def cases(data: Path, folder: Path, outputs: int, most_values: float) -> Iterator[Case]:
    def store(**shape: Any) -> Path:
        return synthetic_store(data, outputs, **{"steps": STEPS, "chunks": (10**9, 1000)} | shape)

    plain, horizon, forecast = store(), {"horizon": "48h"}, folder / "forecast"
    yield "fit", "fit", plain, horizon
    yield "forecast", "forecast", plain, horizon
    yield "forecast --model", "forecast", plain, {"model": folder / "fit"}
    yield "backtest, 4 issues", "backtest", plain, horizon | {"count": 4}
    yield "fill, 1% missing", "fill", store(missing=0.01), {}
    yield "status", "status", forecast, {}
    yield "report.html", "report", forecast, {}
    yield "export.parquet", "export", forecast, {}
    table = xr.open_zarr(plain, consolidated=False)["load"][: 10**7 // outputs].to_dataframe()
    table.to_parquet(folder / "table.parquet")
    yield "ingest", "ingest", folder / "table.parquet", {"output_column": "node"}
    for family in list(FAMILIES)[1:]:
        if outputs <= FAMILIES[family].most_outputs:
            yield f"--family {family}", "forecast", plain, horizon | {"family": family}
    members = np.random.default_rng(0).integers(outputs, size=(500, 20))
    rows = {(f"sum-{row}", node, 1) for row, nodes in enumerate(members) for node in nodes}
    pd.DataFrame(sorted(rows), columns=["aggregate", "output", "weight"]).to_csv(
        folder / "weights.csv", index=False
    )
    for name, (shape, settings) in SHAPES.items():
        if outputs * max(shape.get("steps", STEPS), 48 * settings.get("samples", 0)) <= most_values:
            paths = {"aggregates": folder / "weights.csv"} if "aggregates" in settings else {}
            yield name, "forecast", store(**shape), horizon | settings | paths


def floor(verb: str, source: Path, settings: dict[str, Any], out: Path) -> float:
    start = time.perf_counter()
    if source.suffix == ".parquet":
        pd.read_parquet(source)
    elif verb == "status":
        xr.open_zarr(source)
    else:
        opened = xr.open_zarr(source, consolidated=False)
        opened = opened.isel(time=slice(-CONTEXT, None)) if "model" in settings else opened
        numbers = [array.data.sum() for array in opened.values() if array.dtype.kind == "f"]
        sum(numbers).compute()
    if out.is_file():
        shutil.copy(out, out.with_name("copy"))
    elif out.is_dir() and verb != "fit":
        copy = xr.open_zarr(out).drop_encoding()
        copy.to_zarr(out.with_name("copy.zarr"), mode="w", consolidated=False, safe_chunks=False)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="where to keep generated stores")
    parser.add_argument("--outputs", type=int, nargs="+", default=[10, 1000, 100_000])
    parser.add_argument("--most-values", type=float, default=1e9, help="skip larger shapes")
    parser.add_argument("--only", nargs="+", default=[""], help="cases whose names hold these")
    parser.add_argument("--no-python", action="store_true", help="time the command alone")
    options = parser.parse_args()
    print(f"{'outputs':>8} {'':24}{'command':>9} {'memory':>9} {'Python':>9} {'floor':>9}")
    for outputs in options.outputs:
        with tempfile.TemporaryDirectory(dir=options.data) as folder:
            for name, verb, source, settings in cases(
                options.data, Path(folder), outputs, options.most_values
            ):
                if not any(part in name for part in options.only):
                    continue
                out, again = Path(folder, name), Path(folder, f"python {name}")
                flags = [word for key, value in settings.items() for word in (flag(key), value)]
                command = run(*MIXCAST, verb, source, *flags, *["--out", out] * (verb != "status"))
                start = time.perf_counter()
                if not options.no_python:
                    getattr(mixcast, verb)(source, **settings, out=again if out.exists() else None)
                python = np.nan if options.no_python else time.perf_counter() - start
                least = floor(verb, source, settings, out)
                print(f"{outputs:8} {name:24}{command} {python:7.2f} s {least:7.2f} s", flush=True)


if __name__ == "__main__":
    main()
