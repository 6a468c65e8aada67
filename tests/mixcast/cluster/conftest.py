import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import xarray as xr

import mixcast
from mixcast.simulate import nodal_prices

SETTINGS = {"horizon": 6, "latents": 2, "context": 48, "plain": True}


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).parents[3]


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    """A small job, and the numbers that it gives in one process."""
    folder = tmp_path_factory.mktemp("job")
    nodal_prices(6, 10).to_zarr(folder / "prices.zarr", zarr_format=2)
    lines = [f"{key} = {json.dumps(value)}" for key, value in SETTINGS.items()]
    (folder / "job.toml").write_text("\n".join(['source = "prices.zarr"', *lines]))

    class Job:
        file = folder / "job.toml"
        expected = mixcast.forecast(file, cluster="none")

        def start(self, out, *flags, **options):
            command = [sys.executable, "-m", "mixcast", "forecast", self.file, "--out", out, *flags]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            return subprocess.Popen(command, text=True, start_new_session=True, **pipes, **options)

        def check(self, out):
            xr.testing.assert_equal(xr.open_zarr(out).load(), self.expected)

    return Job()


@pytest.fixture(scope="session")
def dask_command():
    @contextmanager
    def running(*arguments):
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *map(str, arguments), *loopback]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                yield process
            finally:
                process.kill()

    return running


@pytest.fixture(scope="session")
def scheduler(dask_command, tmp_path_factory):
    """Runs a real `dask scheduler`, giving its process and its address."""

    @contextmanager
    def running(*flags):
        file = tmp_path_factory.mktemp("scheduler") / "scheduler.json"
        with dask_command("scheduler", "--port", "0", "--scheduler-file", file, *flags) as process:
            deadline = time.monotonic() + 60
            while not (file.exists() and file.read_text().endswith("}")):
                assert time.monotonic() < deadline, "the scheduler did not start"
                time.sleep(0.05)
            yield process, json.loads(file.read_text())["address"]

    return running


@pytest.fixture(scope="session")
def survivors():
    """The processes that are left, after a while, of a command that led a session of its own."""

    def in_session(leader):
        for process in psutil.process_iter():
            with suppress(ProcessLookupError, psutil.Error):
                if os.getsid(process.pid) == leader and process.status() != "zombie":
                    yield process

    return lambda command: [
        process
        for process in psutil.wait_procs(list(in_session(command.pid)), timeout=10)[1]
        if process.status() != "zombie"
    ]
