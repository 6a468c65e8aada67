"""What local workers inherit from the process that starts them."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import forkserver, resource_tracker

import dask

_ENVIRONMENT = {
    # Dask tells glibc to hand freed memory back at once, after which every temporary array is
    # paged in anew. These let a worker reuse it.
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "OPENBLAS_NUM_THREADS": "1",
}
_IMPORTS = ["distributed", "dask.array", "zarr", "mixcast.verbs.forecast"]


def give_workers_a_head_start() -> None:
    """Import what workers need once, while this process does the same, and fork them from that.

    Only the command does this, since a process has one fork server and a caller may want it.
    """
    if sys.platform == "linux":
        forkserver.set_forkserver_preload(_IMPORTS)
        with worker_environment(), deaf_to_ctrl_c():
            forkserver.ensure_running()
        dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"})


@contextmanager
def worker_environment() -> Iterator[None]:
    """Workers inherit this process's environment, to which Dask adds as well."""
    before = dict(os.environ)
    os.environ.update(_ENVIRONMENT | before)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def deaf_to_ctrl_c() -> Iterator[None]:
    """Ctrl-C reaches a whole process group. Workers inherit this mask, and await their orders."""
    resource_tracker.ensure_running()  # starting it would lift the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
