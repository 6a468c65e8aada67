"""Where a job's tasks run: in this process, or on a Dask cluster."""

from mixcast.cluster.choose import connect
from mixcast.cluster.progress import timed
from mixcast.cluster.runner import Runner

__all__ = ["Runner", "connect", "timed"]
