"""The files in cluster/ and workflows/. Jobs are run; schedules and manifests are validated."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import yaml

import mixcast
from mixcast.cluster.launch import ClusterFile
from mixcast.errors import TryAgainError
from mixcast.simulate import nodal_prices


def tool(name):
    path = shutil.which(name, path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    return path or pytest.skip(f"{name} is not installed")


def passes(*command):
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout + run.stderr


def test_every_cluster_file_is_well_formed(repository):
    files = sorted(repository.glob("cluster/*.toml"))
    assert len([ClusterFile.model_validate(tomllib.loads(it.read_text())) for it in files]) == 4


@pytest.mark.parametrize("name", ["demand", "prices", "field"])
def test_each_job_runs_on_fresh_data_and_refuses_stale(repository, tmp_path, name):
    folder = shutil.copytree(repository / "workflows", tmp_path / "workflows")
    now = pd.Timestamp.now("UTC").tz_localize(None).floor("h")
    data = nodal_prices(4, 12)
    data["time"] = pd.date_range(end=now + pd.Timedelta("72h"), periods=len(data), freq="h")
    data.mean("node").rename("temperature").to_zarr(folder / "data/weather.zarr", zarr_format=2)
    data = data.sel(time=slice(now))
    job, places = folder / f"{name}.toml", {}
    if name == "field":
        coords = {"time": data.time, "lat": [50.0, 51.0], "lon": [0.0, 1.0]}
        data = xr.DataArray(data.values.reshape(-1, 2, 2), coords, list(coords), name="t2m")
        job.write_text(job.read_text().replace("s3://example-bucket", "data"))
        places = {"cluster": "none"}
    source = folder / tomllib.loads(job.read_text())["source"]

    data[:-12].to_zarr(source, zarr_format=2)
    with pytest.raises(TryAgainError, match="--max-age"):
        mixcast.forecast(job, **places)
    data.to_zarr(source, zarr_format=2, mode="w")
    issue = mixcast.forecast(job, latents=1, context=72, **places)
    assert np.isfinite(issue.forecast_quantile).all()
    assert mixcast.status(job)["exit_status"] == 0


def test_systemd_units(repository, tmp_path):
    for unit in repository.glob("workflows/systemd/*"):
        text = unit.read_text().replace("/opt/mixcast/.venv/bin/mixcast", tool("mixcast"))
        (tmp_path / unit.name.replace("@", "@demand")).write_text(text)
    verify = [tool("systemd-analyze"), "verify", "--recursive-errors=no"]
    assert passes(*verify, *tmp_path.iterdir()) == ""


def test_cron_schedules(repository, tmp_path):
    crontab = tool("crontab")
    if "dry run" not in subprocess.run([crontab, "-h"], capture_output=True, text=True).stderr:
        pytest.skip("this crontab cannot check a file without installing it")
    cronjob = yaml.safe_load((repository / "workflows/kubernetes/cronjob.yaml").read_text())
    lines = (repository / "workflows/crontab").read_text() + f"{cronjob['spec']['schedule']} true\n"
    (tmp_path / "crontab").write_text(lines)
    passes(crontab, "-n", tmp_path / "crontab")


def test_kubernetes_manifests(repository, tmp_path):
    """The validator does not know Dask's resource, so its pods and service are taken out."""
    dask_cluster = repository / "cluster/kubernetes/dask-cluster.yaml"
    spec = yaml.safe_load(dask_cluster.read_text())["spec"]
    parts = [("Pod", spec[role]["spec"]) for role in ("scheduler", "worker")]
    documents = [
        {"apiVersion": "v1", "kind": kind, "metadata": {"name": "part"}, "spec": part}
        for kind, part in [*parts, ("Service", spec["scheduler"]["service"])]
    ]
    (tmp_path / "parts.yaml").write_text(yaml.safe_dump_all(documents))
    others = set(repository.glob("*/kubernetes/*.yaml")) - {dask_cluster}
    report = passes(tool("kubernetes-validate"), "--strict", tmp_path / "parts.yaml", *others)
    assert report.count("passed for resource") == 5


def test_the_dockerfile_copies_what_exists(repository):
    copied = re.findall(r"^COPY (.+) \S+$", (repository / "cluster/Dockerfile").read_text(), re.M)
    assert all((repository / name).exists() for name in " ".join(copied).split())
    assert len(copied) == 5
