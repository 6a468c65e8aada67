"""From the `cluster` setting to a runner."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from dask.system import CPU_COUNT

from mixcast.cluster.runner import InProcess, Runner, one_blas_thread

# Starting workers takes a few seconds, and threads already share out the work that frees the GIL.
_SECONDS_WORTH_A_CLUSTER = 20.0
# Below this, handing tasks to threads costs more than it saves.
_SECONDS_WORTH_THREADS = 0.5


@contextmanager
def connect(
    spec: str = "auto", workers: int | None = None, work_estimate: float = 0.0
) -> Iterator[Runner]:
    """Start or join what `spec` names, for a job of about `work_estimate` CPU seconds."""
    client = _callers_client() if spec == "auto" else None
    count = workers or CPU_COUNT
    if spec == "auto" and client is None:
        spec = "local" if count > 1 and work_estimate > _SECONDS_WORTH_A_CLUSTER else "none"
    with one_blas_thread(), ExitStack() as stack:
        if spec == "none":
            yield InProcess(count if workers or work_estimate > _SECONDS_WORTH_THREADS else 1)
            return

        # Importing distributed takes longer than a small job does.
        from mixcast.cluster.launch import launch
        from mixcast.cluster.remote import OnCluster

        if client is None:
            yield stack.enter_context(launch(spec, workers))
        else:
            yield OnCluster(client, "the current Dask client")


def _callers_client() -> Any:
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None
