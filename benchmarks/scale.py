"""Fit and forecast a large store on a local cluster, beside Dask summing that store once."""

import argparse
import sys
import tempfile
from pathlib import Path

from measure import MIXCAST, run, synthetic_store

CHUNKS = {"output": (10**9, 1000), "both": (730, 5000), "time": (24, 10**9)}
SUM = """
import sys, time, xarray, distributed
if __name__ == "__main__":
    options = dict(host="127.0.0.1", dashboard_address=None, n_workers=2, threads_per_worker=1)
    with distributed.Client(**options):
        start = time.perf_counter()
        xarray.open_zarr(sys.argv[1], consolidated=False)["load"].data.sum().compute()
        print(time.perf_counter() - start)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="where to keep generated stores")
    parser.add_argument("--outputs", type=int, nargs="+", default=[100_000])
    parser.add_argument("--steps", type=int, default=8760)
    parser.add_argument("--chunked-by", choices=CHUNKS, nargs="+", default=["output"])
    parser.add_argument("--missing", type=float, default=0.0)
    parser.add_argument("--workers", type=int, nargs="+", default=[2])
    parser.add_argument("--stages", action="store_true", help="print the time of each stage")
    options = parser.parse_args()

    for outputs in options.outputs:
        for chunking in options.chunked_by:
            store = synthetic_store(
                options.data, outputs, options.steps, CHUNKS[chunking], options.missing
            )
            summing = run(sys.executable, "-c", SUM, store)
            floors = summing.seconds, float(summing.stdout)
            print(f"{store.name}\n  {'Dask sums it':<28}{summing}, {floors[1]:.2f} s once started")
            for workers in options.workers:
                compare(store, workers, floors, options.stages)


def compare(store: Path, workers: int, floors: tuple[float, float], stages: bool) -> None:
    with tempfile.TemporaryDirectory(dir=store.parent) as folder:
        job = [*MIXCAST, "forecast", store, "--horizon", "48h", "--model", f"{folder}/model"]
        job += ["--refit-after", "30d", "--cluster", "local", "--workers", workers]
        for name in ("fit and forecast", "from the model"):
            result = run(*job, "--out", f"{folder}/{name}")
            ratios = " and ".join(f"{result.seconds / floor:.1f}x" for floor in floors)
            print(f"  {f'{name}, {workers} workers':<28}{result}, {ratios}", flush=True)
            if stages:
                print(result.stderr)


if __name__ == "__main__":
    main()
