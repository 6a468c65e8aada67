"""What small jobs cost, each beside the start-up that it cannot avoid. Medians of several runs."""

import argparse
import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import xarray as xr
from measure import MIXCAST, run

import mixcast

EMPTY_CLUSTER = """
import distributed
if __name__ == "__main__":
    options = dict(host="127.0.0.1", dashboard_address=None, n_workers=2, threads_per_worker=1)
    distributed.Client(**options).close()
"""
IMPORTS = "import xarray, zarr, dask.array, scipy.fft"
REPEATS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as folder:
        names = (f"{folder}/{number}" for number in itertools.count())

        def seconds(*line: object, out: bool = False) -> float:
            runs = (run(*line, *(["--out", next(names)] if out else [])) for _ in range(REPEATS))
            return statistics.median(result.seconds for result in runs)

        def show(name: str, own: float, floor_name: str, floor: float) -> None:
            print(
                f"{name}: {own:.2f} s, {own / floor:.1f}x {floor_name} ({floor:.2f} s)", flush=True
            )

        print(f"mixcast --help: {seconds(*MIXCAST, '--help'):.2f} s")
        print(f"mixcast forecast --help: {seconds(*MIXCAST, 'forecast', '--help'):.2f} s")

        job = ["forecast", data / "us_demand.nc", "--horizon", "48h", "--at", "2023-10-14T11:00Z"]
        own = seconds(*MIXCAST, *job, "--cluster", "local", "--workers", 2, out=True)
        show(
            "fit and forecast demand",
            own,
            "an empty cluster",
            seconds(sys.executable, "-c", EMPTY_CLUSTER),
        )

        prices, model = data / "europe_prices.nc", f"{folder}/prices"
        mixcast.fit(prices, horizon="24h", timezone="Europe/Berlin", out=model)
        own = seconds(*MIXCAST, "forecast", prices, "--model", model, out=True)
        show(
            "forecast --model, 38 outputs",
            own,
            "the imports",
            seconds(sys.executable, "-c", IMPORTS),
        )
        print(
            f"one more demand issue, in process: {one_more_issue(data, f'{folder}/demand'):.3f} s"
        )


def one_more_issue(data: Path, model: str) -> float:
    demand = xr.load_dataarray(data / "us_demand.nc")
    demand = demand.drop_sel({demand.dims[1]: "AEC"})
    first = np.datetime64("2024-01-03T11:00")
    mixcast.fit(demand, horizon="48h", at=first, timezone="America/Chicago", out=model)
    times = []
    for day in range(2 * REPEATS):
        start = time.perf_counter()
        mixcast.forecast(demand, model=model, at=first + np.timedelta64(day, "D"), workers=1)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


if __name__ == "__main__":
    main()
