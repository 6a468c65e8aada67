"""The little that the job needs of Dask beyond `delayed`."""

import operator
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields
from functools import reduce
from typing import Any, Self
from uuid import uuid4

import numpy as np
from dask import delayed
from dask.delayed import Delayed
from numpy.typing import NDArray

from mixcast.cluster import Runner, connect
from mixcast.settings import Running
from mixcast.strips import strips

_FAN_IN = 8


@dataclass(frozen=True)
class Workspace:
    """Where a run's tasks execute, and a place that they can all reach for temporary files."""

    runner: Runner
    scratch: Callable[[], str]


@contextmanager
def open_workspace(
    settings: Running, locations: Sequence[str], store: Any, cpu_seconds: float
) -> Iterator[Workspace]:
    with ExitStack() as stack:
        scratch = (
            store.scratch if store else lambda: stack.enter_context(tempfile.TemporaryDirectory())
        )
        runner = stack.enter_context(connect(settings.cluster, settings.workers, cpu_seconds))
        runner.check([*locations, *([scratch()] if store else [])])
        yield Workspace(runner, scratch)


def constant(value: Any) -> Delayed:
    """One copy in the graph for many tasks, which Dask need neither hash nor look inside."""
    return delayed(value, name=f"{type(value).__name__}-{uuid4().hex}", traverse=False)


def tree_sum(parts: Sequence[Delayed]) -> Delayed:
    """Add in a fixed order, so that the numbers do not depend on what runs the graph."""
    while len(parts) > 1:
        parts = [delayed(total)(*parts[some]) for some in strips(len(parts), _FAN_IN)]
    return parts[0]


def total(*parts: Any) -> Any:
    """The sum of those that are not None."""
    present = [part for part in parts if part is not None]
    return reduce(operator.add, present) if present else None


class Additive:
    """A dataclass that adds field by field."""

    def __add__(self, other: Self) -> Self:
        names = (field.name for field in fields(self))  # type: ignore[arg-type]
        return type(self)(*(total(getattr(self, name), getattr(other, name)) for name in names))


class Collector:
    """Stands in for a store's writer when a result stays in memory: it hands the blocks back."""

    def write(self, issue: int | None, region: Mapping[str, slice], arrays: Any) -> Any:
        return issue, region, arrays


def assemble(written: Sequence[Any], blanks: Mapping[Any, Any]) -> dict[str, NDArray]:
    """Whole arrays from what a `Collector` handed back, shaped like the xarray `blanks`."""
    wholes: dict[str, NDArray] = {}
    for issue, region, arrays in written:
        where = {**region, **({} if issue is None else {"init_time": issue})}
        for name, values in arrays.items():
            blank = blanks[name]
            if name not in wholes:
                wholes[name] = np.empty(blank.shape, blank.dtype)
            part = wholes[name][(*(where.get(dim, slice(None)) for dim in blank.dims), ...)]
            part[...] = values.reshape(part.shape)
    return wholes
