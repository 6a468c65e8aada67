"""The real command on real clusters, and on clusters that fail."""

import os
import re
import shutil
import signal
import socket
import subprocess

import pytest
import trustme
from distributed import Client

import mixcast
from mixcast.errors import TryAgainError

KILL_A_WORKER_IN_EACH_STAGE = """
import os, signal
from distributed import SchedulerPlugin

class Killer(SchedulerPlugin):
    armed = False

    def update_graph(self, scheduler, **_):
        self.scheduler, self.armed = scheduler, True

    def transition(self, key, start, finish, *_, worker=None, **__):
        if self.armed and finish == "memory":
            self.armed = False
            os.kill(self.scheduler.workers[worker].pid, signal.SIGKILL)
            print("killed a worker", flush=True)

def dask_setup(scheduler):
    scheduler.add_plugin(Killer())
"""


def wait_for_line(command, text):
    assert any(text in line for line in command.stderr)


def test_a_scheduler_and_a_worker_with_tls(job, scheduler, dask_command, repository, tmp_path):
    authority, folder = trustme.CA(), tmp_path / "tls"
    folder.mkdir()
    ca, cert, key = (folder / name for name in ("ca.pem", "client.pem", "client.key"))
    issued = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(ca)
    issued.cert_chain_pems[0].write_to_path(cert)
    issued.private_key_pem.write_to_path(key)
    tls, file = ["--tls-ca-file", ca, "--tls-cert", cert, "--tls-key", key], tmp_path / "tls.toml"

    with (
        scheduler(*tls) as (_, address),
        dask_command("worker", address, "--no-nanny", "--nthreads", "1", *tls),
    ):
        example = (repository / "cluster/scheduler.toml").read_text()
        file.write_text(re.sub(r"tls://[\w.:]+", address, example))
        mixcast.forecast(job.file, cluster=file, out=tmp_path / "out.zarr")
        job.check(tmp_path / "out.zarr")

        trustme.CA().cert_pem.write_to_path(ca)
        with pytest.raises(mixcast.InputError, match="certificate"):
            mixcast.forecast(job.file, cluster=file)


def test_slurm(job, repository, tmp_path):
    if not shutil.which("scontrol") or "SLURM_CONF" not in os.environ:
        pytest.skip("the Slurm of .ci/services is not running")
    example = (repository / "cluster/slurm.toml").read_text()
    on_loopback = '[options]\nworker_extra_args = ["--host", "127.0.0.1", "--no-dashboard"]\n'
    file = tmp_path / "slurm.toml"
    file.write_text(example.replace("[options]\n", on_loopback) + 'host = "127.0.0.1"\n')
    command = job.start("out.zarr", "--cluster", file, "--workers", "2", cwd=tmp_path)
    _, log = command.communicate()
    assert command.returncode == 0, log
    assert "Warning" not in log
    job.check(tmp_path / "out.zarr")
    assert any("tls://" in it.read_text() for it in (tmp_path / "slurm-logs").iterdir())
    queue = ["squeue", "--noheader", "--states", "pending,running"]
    assert subprocess.check_output(queue) == b""


def test_no_worker_ever_arrives(job, scheduler, tmp_path):
    out, file = tmp_path / "out.zarr", tmp_path / "cluster.toml"
    with scheduler() as (_, address):
        file.write_text(f"address = '{address}'\nwait = 2")
        with pytest.raises(TryAgainError, match=r"For 2 s, .* has had no workers"):
            mixcast.forecast(job.file, cluster=file, out=out)
    assert not out.exists()


def test_no_scheduler_answers(job, tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        file = tmp_path / "cluster.toml"
        file.write_text(f"address = 'tcp://127.0.0.1:{deaf.getsockname()[1]}'\nwait = 0.3")
        with pytest.raises(TryAgainError, match="no answer from the scheduler"):
            mixcast.forecast(job.file, cluster=file)


@pytest.mark.parametrize("victim", ["scheduler", "worker"])
def test_losing_the_scheduler_or_the_last_worker_exits_75(
    job, scheduler, dask_command, tmp_path, victim
):
    out, file = tmp_path / "out.zarr", tmp_path / "cluster.toml"
    with scheduler() as (process, address), dask_command("worker", address, "--no-nanny") as worker:
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(1)
        file.write_text(f"address = '{address}'\nwait = 3")
        command = job.start(out, "--cluster", file)
        wait_for_line(command, "running on")
        {"scheduler": process, "worker": worker}[victim].kill()
        _, log = command.communicate(timeout=90)
    assert command.returncode == 75, log
    assert "Traceback" not in log, log
    assert not out.exists()


def test_a_worker_killed_in_each_stage_changes_no_number(job, tmp_path):
    (tmp_path / "killer.py").write_text(KILL_A_WORKER_IN_EACH_STAGE)
    environment = os.environ | {"DASK_DISTRIBUTED__SCHEDULER__PRELOAD": "['killer.py']"}
    flags = ["--cluster", "local", "--workers", "1"]
    command = job.start("out.zarr", *flags, cwd=tmp_path, env=environment)
    printed, log = command.communicate(timeout=300)
    assert command.returncode == 0, log
    assert printed.count("killed a worker") >= 5
    job.check(tmp_path / "out.zarr")


@pytest.mark.parametrize(
    ("send", "number", "status"),
    [
        (os.killpg, signal.SIGINT, 130),
        (os.kill, signal.SIGTERM, 143),
        (os.kill, signal.SIGKILL, -9),
    ],
    ids=["Ctrl-C", "SIGTERM", "SIGKILL"],
)
def test_a_signal_leaves_no_worker_behind(job, survivors, tmp_path, send, number, status):
    out = tmp_path / "out.zarr"
    command = job.start(out, "--cluster", "local", "--workers", "1")
    wait_for_line(command, "running on")
    send(command.pid, number)
    _, log = command.communicate(timeout=60)
    assert command.returncode == status, log
    assert "Traceback" not in log, log
    assert survivors(command) == []
    assert out.exists() == (number == signal.SIGKILL)
    mixcast.forecast(job.file, out=out)
    job.check(out)
