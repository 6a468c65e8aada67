"""Faults in the real command. After each, a rerun must give the numbers of an undisturbed run."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import xarray as xr

from mixcast.simulate import nodal_prices
from mixcast.store.forecasts import forecast_store
from mixcast.store.models import open_model
from mixcast.store.places import place_at, zarr_store

QUICK = ["--horizon", "6", "--latents", "1", "--context", "48", "--plain", "--cluster", "none"]
FIRST, SECOND = "2025-03-08T00:00Z", "2025-03-08T06:00Z"


class Command:
    def __init__(self, server, log):
        self.server, self.log, self.pid, self.output = server, log, None, ""

    def __call__(self, *arguments, **faults):
        self.log.write_text("")
        request = {"arguments": [*map(str, arguments)], "environment": dict(os.environ)}
        print(json.dumps(request | faults | {"log": str(self.log)}), file=self.server.stdin)
        self.server.stdin.flush()
        self.pid = int(self.server.stdout.readline())
        status, self.output = int(self.server.stdout.readline()), self.log.read_text()
        assert "Traceback" not in self.output, self.output
        return status


@pytest.fixture(scope="module")
def mixcast(tmp_path_factory):
    script, pipe = Path(__file__).with_name("forking.py"), subprocess.PIPE
    with subprocess.Popen([sys.executable, script], stdin=pipe, stdout=pipe, text=True) as server:
        yield Command(server, tmp_path_factory.mktemp("log") / "log")


@pytest.fixture(scope="module")
def job(mixcast, stores, tmp_path_factory):
    """A source, a model, and an undisturbed store after its first issue and after its second."""

    class Job:
        folder = tmp_path_factory.mktemp("job")
        source, model, first = folder / "prices.zarr", folder / "model.zarr", folder / "first.zarr"

        def fit(self, out, at, **faults):
            return mixcast("fit", self.source, *QUICK, "--at", at, "--out", out, **faults)

        def forecast(self, out, at, **faults):
            flags = ["--model", self.model, "--cluster", "none", "--at", at, "--out", out]
            return mixcast("forecast", self.source, *flags, **faults)

    job = Job()
    nodal_prices(4, 10).to_zarr(job.source, zarr_format=2)
    assert job.fit(job.model, FIRST) == job.forecast(job.first, FIRST) == 0
    both = shutil.copytree(job.first, job.folder / "both.zarr")
    assert job.forecast(both, SECOND) == 0
    job.before, job.after = stores.seen(job.first), stores.seen(both)
    return job


def test_sigkill_at_every_step_of_publishing(job, stores, tmp_path):
    issues = set()
    for step in itertools.count():
        out = shutil.copytree(job.first, tmp_path / f"{step}.zarr")
        if (status := job.forecast(out, SECOND, kill_at=step)) == 0:
            break
        assert status == -signal.SIGKILL
        seen = stores.seen(out)
        assert seen.equals(job.before) or seen.equals(job.after), step
        issues.add(seen.sizes["init_time"])
        assert job.forecast(out, SECOND) == 0
        xr.testing.assert_identical(stores.seen(out), job.after)
    assert issues == {1, 2}


def test_sigkill_around_the_commit_of_a_model(job, tmp_path):
    out, fitted = shutil.copytree(job.model, tmp_path / "model.zarr"), []
    for step in itertools.count(0, 4):
        status = job.fit(out, SECOND, kill_at=step)
        model = open_model(out)
        assert model.reader.read({}).keys() == open_model(job.model).reader.read({}).keys()
        fitted.append(model.metadata["about"]["init_time"])
        if status == 0:
            break
    assert fitted[0] == FIRST
    assert fitted[-2:] == [SECOND, SECOND]


@pytest.mark.parametrize("key", ["forecast_std/c/1", "out.zarr/zarr.json", "record/zarr.json"])
def test_sigkill_on_s3_and_a_lock_that_clears(job, mixcast, stores, s3, network, key):
    out = f"{s3}/out.zarr"
    assert job.forecast(out, FIRST) == 0

    def kill(verb, path):
        if verb == "PUT" and key in path:
            network.fault = lambda *_: None
            os.kill(mixcast.pid, signal.SIGKILL)
            return 500

    network.fault = kill
    assert job.forecast(out, SECOND) == -signal.SIGKILL
    committed = key == "record/zarr.json"
    xr.testing.assert_identical(stores.seen(out), job.after if committed else job.before)
    assert job.forecast(out, SECOND) == 75
    stores.expire_lease(out)
    assert job.forecast(out, SECOND) == 0
    xr.testing.assert_identical(stores.seen(out), job.after)


def test_source_model_and_forecast_on_s3_and_no_key_anywhere(job, mixcast, stores, s3):
    source, model, out = (f"{s3}/{name}.zarr" for name in ("prices", "model", "out"))
    nodal_prices(4, 10).to_zarr(zarr_store(source, read_only=False), zarr_format=2)
    assert mixcast("fit", source, *QUICK, "--at", FIRST, "--out", model) == 0
    assert mixcast("forecast", source, "--model", model, "--at", FIRST, "--out", out) == 0
    seen = stores.seen(out)
    xr.testing.assert_identical(seen.drop_vars("record"), job.before.drop_vars("record"))
    everything = f"{mixcast.output} {seen.record.values} {stores.contents(s3)}"
    assert os.environ["AWS_ACCESS_KEY_ID"] not in everything
    assert os.environ["AWS_SECRET_ACCESS_KEY"] not in everything


@pytest.mark.parametrize("largest_file", [1000, 6000], ids=["a chunk", "the commit"])
def test_a_write_that_finds_no_room(job, mixcast, stores, tmp_path, largest_file):
    out = shutil.copytree(job.first, tmp_path / "out.zarr")
    assert job.forecast(out, SECOND, largest_file=largest_file) == 1
    assert "out.zarr: writing failed (File too large)" in mixcast.output
    xr.testing.assert_identical(stores.seen(out), job.before)
    assert job.forecast(out, SECOND) == 0
    xr.testing.assert_identical(stores.seen(out), job.after)


def test_a_second_run_exits_75_and_status_shows_the_lock(job, mixcast, out):
    assert job.forecast(out, FIRST) == 0
    with forecast_store(out):
        assert job.forecast(out, SECOND) == 75
        assert "another run is writing" in mixcast.output
        assert mixcast("status", out) == 0
        assert f"held by process {os.getpid()}" in mixcast.output
    assert ".mixcast" not in place_at(out).names()


def test_a_corrupt_source_chunk_is_named_and_nothing_is_written(job, mixcast, tmp_path):
    source = shutil.copytree(job.source, tmp_path / "prices.zarr")
    (source / "price" / "0.0").write_bytes(b"not a chunk")
    assert mixcast("forecast", source, *QUICK, "--out", tmp_path / "out.zarr") == 2
    assert "prices.zarr" in mixcast.output
    assert "chunk" in mixcast.output
    assert not (tmp_path / "out.zarr").exists()
