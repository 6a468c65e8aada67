import logging
import os
import socket
import subprocess
import sys
from pathlib import Path

import dask
import psutil
import pytest
from dask import delayed
from distributed import Client
from threadpoolctl import threadpool_info

from mixcast.cluster import connect, remote
from mixcast.errors import InputError
from mixcast.store.root import open_dataset


@pytest.fixture(scope="module")
def local():
    with connect("local", workers=1) as runner:
        yield runner


@pytest.fixture(params=["one thread", "threads", "local"])
def runner(request):
    if request.param == "local":
        yield request.getfixturevalue("local")
    else:
        with connect("none", workers=1 + (request.param == "threads")) as runner:
            yield runner


def test_results_keep_their_nesting_and_persisted_ones_feed_later_tasks(runner):
    (held,) = runner.persist([delayed(abs)(-n) for n in range(3)])
    assert runner.compute(delayed(sum)(held), {"held": held}, None) == (
        3,
        {"held": [0, 1, 2]},
        None,
    )
    assert runner.compute() == ()


def test_an_input_error_in_a_task_comes_back_as_itself(runner, tmp_path):
    with pytest.raises(InputError, match="there is nothing here"):
        runner.compute(delayed(abs)(1), delayed(open_dataset)(tmp_path / "absent"))


def test_tasks_have_one_blas_thread(runner):
    (pools,) = runner.compute(delayed(threadpool_info)())
    assert {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"} == {1}


def test_each_stage_logs_its_time(runner, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("mixcast"), "propagate", True)
    with caplog.at_level(logging.INFO, "mixcast"):
        runner.compute(delayed(abs)(1), stage="project")
    assert (caplog.records[-1].stage, caplog.records[-1].seconds >= 0) == ("project", True)


def test_a_task_that_fails_once_on_a_cluster_is_retried(local, tmp_path):
    flaky = "import os\nif not os.path.exists(path):\n    os.mkdir(path)\n    raise OSError"
    assert local.compute(delayed(exec)(flaky, {"path": str(tmp_path / "tried")})) == (None,)


def test_a_local_cluster_listens_on_loopback_only(local):
    workers = local.client.run(os.getpid).values()
    sockets = [
        it for pid in (os.getpid(), *workers) for it in psutil.Process(pid).net_connections()
    ]
    assert {it.laddr.ip for it in sockets if it.status == "LISTEN"} == {"127.0.0.1"}


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="needs Linux's /proc")
def test_a_path_that_workers_cannot_see_is_named(local, tmp_path):
    with pytest.raises(InputError, match=r"/proc/self.*the worker tcp://.* cannot reach this"):
        local.check([tmp_path, f"/proc/self/task/{os.getpid()}"])
    local.check([tmp_path, tmp_path / "*.nc"])


def test_a_worker_with_another_mixcast_is_refused(local, monkeypatch):
    other = remote._software() | {"mixcast": "9.9"}
    monkeypatch.setattr(remote, "_software", lambda: other)
    refusal = pytest.raises(InputError, match=r"this process has 9\.9.*same version")
    with refusal, connect(local.client.scheduler.address):
        pass


def test_auto_uses_the_callers_client_and_leaves_it_open(local):
    with Client(local.client.scheduler.address) as client:
        with connect() as runner:
            assert runner.compute(delayed(os.getpid)()) != (os.getpid(),)
        assert client.status == "running"
        with connect("none") as runner:
            assert runner.compute(delayed(os.getpid)()) == (os.getpid(),)


def test_a_worker_that_dask_gives_up_on_is_replaced():
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "10ms"}),
        connect("local", 1) as runner,
    ):
        (nanny,) = runner.client.cluster.workers.values()
        runner.client.sync(nanny.close)
        assert runner.compute(delayed(abs)(-1)) == (1,)


def test_a_script_needs_no_main_guard_and_a_small_job_no_distributed(tmp_path):
    (tmp_path / "script.py").write_text(
        "import os, sys, dask\n"
        "from mixcast.cluster import connect\n"
        "environment = dict(os.environ)\n"
        "def double(n): return 2 * n\n"
        "for spec in ('auto', 'local'):\n"
        "    with connect(spec, 1) as runner:\n"
        "        print(runner.compute(dask.delayed(double)(2)), 'distributed' in sys.modules)\n"
        "assert os.environ == environment\n"
    )
    run = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert (run.stdout, run.stderr) == ("(4,) False\n(4,) True\n", "")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "no such file. Give auto, none, local"),
        ("class = ", "not valid TOML"),
        ("adress = 'tcp://127.0.0.1:PORT'", "adress: Extra inputs"),
        ("workers = 2", "either an address to join or a class"),
        ("class = 'no_such.Cluster'", "cannot import no_such.Cluster"),
        ("class = 'fractions.Fraction'\noptions.cores = 1", "refused its options"),
        ("address = 'tls://127.0.0.1:PORT'", "For TLS, give a cluster file"),
        ("address = 'tls://127.0.0.1:PORT'\ntls = {ca='a', cert='b', key='c'}", "a does not exist"),
        (
            "address = 'tcp://127.0.0.1:PORT'\ntls = {ca='a', cert='b', key='c'}",
            "begin with tls://",
        ),
    ],
)
def test_a_bad_cluster_file_gets_a_message(tmp_path, text, message):
    file = tmp_path / "cluster.toml"
    with socket.create_server(("127.0.0.1", 0)) as own:
        if text:
            file.write_text(text.replace("PORT", str(own.getsockname()[1])))
        with pytest.raises(InputError, match=message), connect(str(file)):
            pass
