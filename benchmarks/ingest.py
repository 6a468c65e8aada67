"""A year of nodal prices: `mixcast.ingest` beside the time that pyarrow needs to read the files.

python benchmarks/ingest.py [--days 365] [--nodes 1113] [--scratch DIR]
"""

import argparse
import multiprocessing
import resource
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv


def write_files(folder: Path, days: int, nodes: int) -> None:
    """A file a day, laid out as the Southwest Power Pool's day-ahead prices are."""
    rng = np.random.default_rng(0)
    names = np.tile([f"AREA{node % 40}_PLANT_{node}" for node in range(nodes)], 24)
    for day in pd.date_range("2022-01-01 07:00", periods=days, tz="UTC"):
        ends = pd.date_range(day, periods=24, freq="h")
        clocks = {"Interval": ends.tz_convert("America/Chicago"), "GMTIntervalEnd": ends}
        columns = {
            name: np.repeat(stamps.strftime("%m/%d/%Y %H:%M:%S").to_numpy(), nodes)
            for name, stamps in clocks.items()
        }
        columns |= {"Settlement Location": names, "Pnode": np.char.add(names, "_RA")}
        for name in ("LMP", "MLC", "MCC", "MEC"):
            columns[name] = rng.normal(30, 20, len(names)).round(4)
        options = csv.WriteOptions(quoting_style="none", quoting_header="none")
        csv.write_csv(pa.table(columns), folder / f"{day:%Y%m%d}.csv", options)


def measure(who: str, folder: Path) -> tuple[float, float, float]:
    """Seconds on the clock, CPU seconds and peak megabytes, in a process of its own."""
    import mixcast.verbs.ingest

    pa.set_cpu_count(multiprocessing.cpu_count())  # even where OMP_NUM_THREADS says one
    files = sorted(folder.glob("*.csv"))
    shutil.rmtree(folder / "history.zarr", ignore_errors=True)
    wall, cpu = time.perf_counter(), time.process_time()
    if who == "pyarrow":
        for file in files:
            csv.read_csv(file)
    else:
        mixcast.ingest(files, out=folder / "history.zarr", variable="LMP", date_order="mdy")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return time.perf_counter() - wall, time.process_time() - cpu, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--nodes", type=int, default=1113)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scratch", help="where to write the files, about 1 GB")
    args = parser.parse_args()
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory(dir=args.scratch) as scratch,
        ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool,
    ):
        folder = Path(scratch)
        pool.submit(write_files, folder, args.days, args.nodes).result()
        print(f"{args.days * 24 * args.nodes:,} rows in {args.days} files; best of {args.repeats}")
        for who in ("pyarrow", "mixcast"):
            runs = [pool.submit(measure, who, folder).result() for _ in range(args.repeats)]
            wall, cpu, peak = min(runs)
            print(f"{who:8} {wall:6.2f} s  {cpu:6.2f} CPU s  {peak:5.0f} MB at the peak")


if __name__ == "__main__":
    main()
