import http.client
import http.server
import json
import os
import secrets
import shutil
import socket
import subprocess
import threading
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from mixcast.store.forecasts import forecast_store
from mixcast.store.places import LOCK, place_at, zarr_store
from mixcast.store.schema import forecast_template, with_values

START = np.datetime64("2024-01-01T00:00:00")
KEYS = {"AWS_ACCESS_KEY_ID": "test-key-id", "AWS_SECRET_ACCESS_KEY": "test-secret-key"}


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    """The port of a real MinIO server, which has a bucket called `bucket`."""
    if not shutil.which("minio"):
        pytest.skip("MinIO is not installed")
    folder = tmp_path_factory.mktemp("minio")
    (folder / "data" / "bucket").mkdir(parents=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = subprocess.Popen(
        ["minio", "server", "--address", f"127.0.0.1:{port}", "--certs-dir", "certs", "data"],
        cwd=folder,
        env={
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "MINIO_ROOT_USER": KEYS["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": KEYS["AWS_SECRET_ACCESS_KEY"],
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        },
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        deadline = time.monotonic() + 60
        while not is_ready(port):
            assert time.monotonic() < deadline, "MinIO did not start"
            time.sleep(0.1)
        yield port
    finally:
        server.kill()
        server.wait()


def is_ready(port):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    try:
        connection.request("GET", "/minio/health/cluster")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


@pytest.fixture
def s3(minio, monkeypatch, tmp_path):
    """A fresh prefix, with an environment that leads to MinIO and nowhere else."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    environment = KEYS | {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{minio}",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(tmp_path / "aws-config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "aws-credentials"),
        "BOTO_CONFIG": str(tmp_path / "boto"),
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    return f"s3://bucket/{secrets.token_hex(4)}"


class Relay(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.fault(self.command, self.path)
        if isinstance(fault, int):
            status, headers, data = fault, [("Content-Length", "0")], b""
        else:
            upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
            upstream.request(self.command, self.path, body, dict(self.headers))
            answer = upstream.getresponse()
            status, data = 500 if fault == "lose the answer" else answer.status, answer.read()
            headers = [it for it in answer.getheaders() if it[0] != "Transfer-Encoding"]
            headers += [] if "Content-Length" in answer.headers else [("Content-Length", len(data))]
            upstream.close()
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


@pytest.fixture
def network(minio, s3, monkeypatch):
    """Stands before MinIO. `fault(method, path)` gives a status, "lose the answer" or None."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Relay, bind_and_activate=False) as relay:
        relay.upstream, relay.fault, relay.request_queue_size = minio, lambda *_: None, 64
        relay.handle_error = lambda *_: None  # killed clients hang up
        relay.server_bind()
        relay.server_activate()
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{relay.server_port}")
        yield relay
        relay.shutdown()


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    return request.getfixturevalue("s3") if request.param == "s3" else str(tmp_path / "folder")


@pytest.fixture
def out(folder):
    return f"{folder}/out.zarr"


class Stores:
    """Makes, publishes and inspects small issues whose every value can be told from the others."""

    @staticmethod
    def issue(*hours, nodes="abc", leads=2, quantiles=(0.1, 0.9), seed=0, **options):
        times = START + np.array(hours, "m8[h]")
        steps = (np.arange(1, leads + 1) * 3600).astype("m8[s]")
        coords = options.pop("coords", xr.Dataset(coords={"node": list(nodes)}))
        template = forecast_template(
            times, steps, times[:, None] + steps, coords, quantiles, **options
        )
        random = np.random.default_rng([seed, *hours])
        names = [name for name in template.data_vars if name != "record"]
        values = {name: random.random(template[name].shape) for name in names}
        return with_values(template, values, [{"hour": hour} for hour in hours])

    @staticmethod
    def write(draft, issue, chunks):
        grid = {dim: range(0, issue.sizes[dim], size) for dim, size in chunks.items()}
        for cell in np.ndindex(*map(len, grid.values())):
            starts = {dim: grid[dim][index] for dim, index in zip(grid, cell, strict=True)}
            region = {dim: slice(start, start + chunks[dim]) for dim, start in starts.items()}
            for index in range(issue.sizes["init_time"]):
                block = issue.isel(init_time=index, **region)
                values = {n: v.values for n, v in block.items() if n.startswith("forecast_")}
                draft.writer.write(index, region, values)

    @staticmethod
    def commit(draft, issue):
        small = {n: v.values for n, v in issue.items() if not n.startswith("forecast_")}
        records = [json.loads(text) for text in small.pop("record")]
        draft.commit(small, records)

    def publish(self, out, issue, chunks=None):
        chunks = {"node": 2} if chunks is None else chunks
        with forecast_store(out) as store:
            draft = store.draft(issue, chunks)
            self.write(draft, issue, chunks)
            self.commit(draft, issue)

    @staticmethod
    def seen(out, **options):
        """All that a plain reader sees, or None if there is no store yet."""
        if place_at(out).read("zarr.json") is None:
            return None
        with warnings.catch_warnings(action="error"):
            dataset = xr.open_zarr(zarr_store(out), chunks=None, **options).load()
        del dataset.attrs["commit"]
        return dataset

    @staticmethod
    def joined(*issues):
        return xr.concat(issues, "init_time", join="outer")

    @staticmethod
    def contents(location):
        place = place_at(location)
        if "://" not in place.url:
            paths = Path(location).rglob("*")
            return {str(p.relative_to(location)): p.is_file() and p.read_bytes() for p in paths}
        with place.requests() as client:
            prefix = place.url.split("/", 3)[3]
            keys = [item["path"][len(prefix) + 1 :] for item in client.list(prefix).collect()]
        return {key: place.read(key) for key in keys}

    @staticmethod
    def expire_lease(out):
        """Stands for waiting a minute."""
        if "://" in str(out) and (lock := place_at(out).read(LOCK)):
            place_at(out).write(LOCK, json.dumps(json.loads(lock) | {"seconds": -9}).encode())


@pytest.fixture(scope="session")
def stores():
    return Stores()
