"""Hourly issues with weekly refits, killed at random moments, beside an undisturbed run.

    python benchmarks/soak.py [--issues 500] [--kill-share 0.3]

Each run is a fork of this process, so that start-up hides no growth in the time an issue takes.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import xarray as xr

import mixcast
from mixcast.simulate import nodal_prices

HISTORY_DAYS = 60
WINDOW = 100


def issue(folder: Path, name: str, at: np.datetime64, **settings: str) -> None:
    mixcast.forecast(
        folder / "prices.zarr",
        horizon="24h",
        at=at,
        out=folder / f"{name}.zarr",
        model=str(folder / f"{name}-model.zarr"),
        refit_after="7d",
        cluster="none",
        workers=1,
        **settings,
    )


def run(folder: Path, at: np.datetime64, kill_after: float | None) -> tuple[bool, float, float]:
    """Whether the run finished, and its wall and CPU seconds."""
    process = multiprocessing.get_context("fork").Process(target=issue, args=(folder, "soak", at))
    start, before = time.perf_counter(), os.times()
    process.start()
    process.join(kill_after)
    process.kill()
    process.join()
    if process.exitcode and (kill_after is None or process.exitcode > 0):
        raise SystemExit(f"the run for {at} failed")
    cpu = sum(os.times()[2:4]) - sum(before[2:4])
    return process.exitcode == 0, time.perf_counter() - start, cpu


def outcome_of_kill(out: Path, reference: xr.Dataset, published: int) -> str:
    """Look as a plain reader would at the issues that the killed run could have touched."""
    seen = xr.open_zarr(out, chunks=None)
    count = seen.sizes["init_time"]
    tail = {"init_time": slice(published - 1, count)}
    if count not in (published, published + 1) or not seen.isel(tail).equals(reference.isel(tail)):
        return "TORN"
    if count > published:
        return "after the commit"
    return "while publishing" if (out / ".mixcast/journal").exists() else "before publishing"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--issues", type=int, default=500)
    parser.add_argument("--kill-share", type=float, default=0.3)
    arguments, random = parser.parse_args(), np.random.default_rng(0)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        prices = nodal_prices(8, HISTORY_DAYS + arguments.issues // 24 + 1)
        prices.to_zarr(folder / "prices.zarr", zarr_format=2)
        times = prices["time"].values[-arguments.issues :]
        issue(folder, "reference", times[0])
        issue(folder, "reference", times[-1], catch_up="1h")
        reference = xr.open_zarr(folder / "reference.zarr", chunks=None)

        kills: Counter[str] = Counter()
        walls, cpus = [], []
        for published, at in enumerate(times):
            if walls and random.random() < arguments.kill_share:
                finished, *_ = run(folder, at, kill_after=random.uniform(0, np.median(walls)))
                if not finished:
                    kills[outcome_of_kill(folder / "soak.zarr", reference, published)] += 1
                run(folder, at, kill_after=None)
            else:
                _, wall, cpu = run(folder, at, kill_after=None)
                walls.append(wall)
                cpus.append((published, cpu))
        is_equal = xr.open_zarr(folder / "soak.zarr", chunks=None).equals(reference)

    print(f"{len(times)} issues, {kills.total()} kills: {dict(kills)}")
    print(f"torn: {kills['TORN']}; equal to the undisturbed run: {is_equal}")
    for start in range(0, len(times), WINDOW):
        # The middle half, which leaves out refits and is finer than the clock's ticks.
        window = sorted(cpu for index, cpu in cpus if start <= index < start + WINDOW)
        typical = np.mean(window[len(window) // 4 : len(window) - len(window) // 4])
        print(f"from issue {start}: {typical:.3f} CPU s an issue")
    raise SystemExit(bool(kills["TORN"]) or not is_equal)


if __name__ == "__main__":
    main()
