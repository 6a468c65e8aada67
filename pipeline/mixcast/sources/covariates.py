"""Series known in advance, on the model's steps, as they were known at each origin."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed

from mixcast.errors import InputError
from mixcast.sources import calendars, checks
from mixcast.sources.assemble import as_task
from mixcast.sources.calendars import HOUR, Integers, Stamp
from mixcast.sources.clock import Clock
from mixcast.sources.covariate import Covariate, match_covariate, with_leads
from mixcast.sources.durations import parse_duration
from mixcast.sources.opening import open_input
from mixcast.sources.outputs import Box, Outputs
from mixcast.sources.resample import Lookup
from mixcast.sources.source import Source

_PANEL = 256


def open_covariates(
    sources: Sequence[Any], data: Source, delay: Any = None, **table_options: Any
) -> "Covariates":
    """Every variable of each source, unless its `Input` names some. `data` is already aligned.

    `delay` is how long after it is made a vintage arrives.
    """
    found, table_options = [], table_options | {"every_variable": True}
    for source in sources:
        files, asked, where, zone = open_input(source, (), data.clock.timezone, table_options)
        files = [with_leads(file) for file in files]
        if not asked and "forecast_mean" in files[0].dataset:
            asked = ["forecast_mean"]
        for variable in checks.choose(files, asked, where):
            found.append(match_covariate(files, variable, where, zone, data))
    wait = parse_duration(delay or 0, "--covariate-delay")
    seconds = wait.count * data.clock.step_hours * HOUR if wait.unit == "step" else wait.seconds
    return Covariates(tuple(found), data.clock, data.outputs, round(seconds))


@dataclass(frozen=True, eq=False)
class Covariates:
    members: tuple[Covariate, ...]
    clock: Clock
    outputs: Outputs
    delay: int

    def of_kind(self, own: bool) -> list[Covariate]:
        return [member for member in self.members if bool(member.matched) == own]

    @property
    def shared_names(self) -> tuple[str, ...]:
        return _numbered([name for member in self.of_kind(False) for name in member.names])

    @property
    def own_names(self) -> tuple[str, ...]:
        return _numbered([name for member in self.of_kind(True) for name in member.names])

    @property
    def locations(self) -> tuple[str, ...]:
        """The paths and URLs that workers must reach. Shared covariates are read by the caller."""
        return tuple({path: None for member in self.of_kind(True) for path in member.locations})

    @property
    def realised(self) -> bool:
        """Whether some covariate has no vintages, so that a backtest has perfect foresight."""
        return any(member.leads is None for member in self.members)

    @property
    def has_vintages(self) -> bool:
        return any(member.leads is not None for member in self.members)

    def restaged(
        self,
        first_step: int,
        last_step: int,
        scratch: Any,
        compute: Callable[..., Any] = dask.compute,
    ) -> "Covariates":
        """As `Source.restaged`, for those covariates that need it, which is often none."""
        steps = np.arange(first_step, last_step + 1)
        plans = [member.restaged(self.clock, steps, scratch) for member in self.members]
        if tasks := [task for _, some in plans for task in some]:
            compute(*tasks)
        return replace(self, members=tuple(member for member, _ in plans))

    def window(
        self, first_step: int, init_time: Stamp, last_step: int, needed_step: int | None = None
    ) -> "Values":
        """Steps from first to last, inclusive, as known at `init_time`.

        Those after the origin, up to `needed_step` or else the last, must have values.
        """
        origin = self.clock.step_of(init_time)
        cover = _Cover(self.clock, origin, last_step if needed_step is None else needed_step)
        known = calendars.to_seconds(init_time) - self.delay
        if cover.last > origin:
            steps = np.arange(origin + 1, cover.last + 1)
            soon = Values(self, steps, np.full(len(steps), known))
            for member in self.members:
                panel = self.outputs.panel(_PANEL if member.matched else 1)
                values = soon.task([member], *self.outputs.boxes_around(panel))
                missing = np.isnan(_at_once(values)).all(axis=(1, 2))
                cover.refuse(member.where, member.names[0].partition("[")[0], steps[missing])
        steps = np.arange(first_step, last_step + 1)
        return Values(self, steps, np.full(len(steps), known), cover)

    def ahead(self, origins: Stamp, span: int, later: int = 0) -> "Values":
        """The `span` steps after each origin, as known `later` steps on. The unknown is NaN."""
        steps = self.clock.step_of(origins)[:, None] + np.arange(1, span + 1)
        known = calendars.to_seconds(self.clock.shift(origins, later)) - self.delay
        return Values(self, steps, np.repeat(known, span))


@dataclass(frozen=True)
class _Cover:
    clock: Clock
    origin: int
    last: int

    def refuse(self, where: str, what: str, missing: Integers) -> None:
        if missing.size:
            first, last = (self.clock.format(self.clock.stamp_of(s)) for s in missing[[0, -1]])
            raise InputError(
                f"{where} does not cover the horizon: {what} has no values from {first} to {last}."
                " Extend it, or shorten --horizon. A vintage counts once it has arrived."
            )

    def check(self, part: "_Part", first_step: int, values: np.ndarray) -> None:
        """Each series that was recently alive must last. A masked or retired one need not."""
        begin, end = max(self.origin + 1 - first_step, 0), self.last + 1 - first_step
        missing = np.isnan(values[max(2 * begin - end, 0) : end])
        missing = missing[len(missing) - (end - begin) :] & ~missing.all(0)
        if missing.any():
            _, output, column = np.unravel_index(missing.argmax(), missing.shape)
            what = part.names[column] + (" of some output" if part.matched else "")
            steps = first_step + begin + np.flatnonzero(missing[:, output, column])
            self.refuse(part.where, what, steps)


@dataclass(frozen=True, eq=False)
class _Part:
    """What a task needs to know of one covariate."""

    where: str
    names: tuple[str, ...]
    matched: tuple[int, ...]
    lookup: Lookup

    def load(self, loaded: Iterator[np.ndarray], shape: Sequence[int], dtype: Any) -> np.ndarray:
        """(steps, outputs of a box, columns)."""
        own = [length if axis in self.matched else 1 for axis, length in enumerate(shape)]
        count, columns = len(self.lookup.starts), len(self.names)
        values = self.lookup(loaded, math.prod(own) * columns, dtype).reshape(count, *own, columns)
        return np.broadcast_to(values, (count, *shape, columns)).reshape(count, -1, columns)


@dataclass(frozen=True, eq=False)
class Values:
    """Covariates at `steps`, whose shape leads that of every result."""

    covariates: Covariates
    steps: Integers
    newest: Integers
    cover: _Cover | None = None

    def shared(self) -> np.ndarray:
        """(..., shared names), read at once."""
        task = self.task(self.covariates.of_kind(False), [()])
        return _at_once(task)[..., 0, :].astype(float)

    def blocks(self) -> list[Delayed]:
        """For each block, (..., outputs, own names)."""
        boxes = [block.positions for block in self.covariates.outputs.blocks]
        members = self.covariates.of_kind(True)
        parts, requests = self._plan(members, boxes)
        return [
            as_task("covariates", self._finish(members, parts, [box]), some)
            for box, some in zip(boxes, requests, strict=True)
        ]

    def sample(self, flat_indices: Any) -> Delayed:
        """(..., outputs, own names) for a panel."""
        around = self.covariates.outputs.boxes_around(flat_indices)
        return self.task(self.covariates.of_kind(True), *around)

    def task(self, members: Sequence[Covariate], boxes: Sequence[Box], *picks: Any) -> Delayed:
        parts, requests = self._plan(members, boxes)
        finish = self._finish(members, parts, boxes, *picks)
        return as_task("covariates", finish, [request for some in requests for request in some])

    def _plan(self, members: Sequence[Covariate], boxes: Sequence[Box]) -> tuple[list[_Part], list]:
        parts = []
        requests: list[list] = [[] for _ in boxes]
        for member in members:
            width = max(math.prod(len(box[axis]) for axis in member.matched) for box in boxes)
            lookup = member.lookup(self.covariates.clock, self.steps.ravel(), self.newest, width)
            parts.append(_Part(member.where, member.names, member.matched, lookup))
            for some, more in zip(requests, member.requests(lookup, boxes), strict=True):
                some += more
        return parts, requests

    def _finish(
        self, members: Sequence[Covariate], parts: list[_Part], boxes: Sequence[Box], *picks: Any
    ) -> Any:
        dtype = np.result_type("f4", *(member.stack.dtype for member in members))
        shapes = [tuple(map(len, box)) for box in boxes]
        finish = _Finish(
            parts, shapes, dtype, self.steps.shape, int(self.steps.flat[0]), self.cover
        )
        return partial(finish, *picks) if picks else partial(finish, None, None)


@dataclass(frozen=True, eq=False)
class _Finish:
    parts: list[_Part]
    boxes: list[tuple[int, ...]]
    dtype: np.dtype
    shape: tuple[int, ...]
    first_step: int
    cover: _Cover | None

    def __call__(
        self, picks: list[Integers] | None, order: Integers | None, loaded: Iterator[np.ndarray]
    ) -> np.ndarray:
        results = []
        for index, box in enumerate(self.boxes):
            columns = [np.empty((math.prod(self.shape), math.prod(box), 0), self.dtype)]
            for part in self.parts:
                columns.append(part.load(loaded, box, self.dtype))
                if self.cover and self.cover.last > self.cover.origin:
                    self.cover.check(part, self.first_step, columns[-1])
            values = np.concatenate(columns, axis=2)
            results.append(values if picks is None else values[:, picks[index]])
        values = results[0] if order is None else np.concatenate(results, axis=1).take(order, 1)
        return values.reshape(*self.shape, *values.shape[1:])


def _at_once(task: Delayed) -> np.ndarray:
    """In this process, unless it rests on a Dask array, whose chunks may live on a cluster."""
    return task.compute(scheduler="synchronous" if len(task.dask) == 1 else None)


def _numbered(names: Sequence[str]) -> tuple[str, ...]:
    seen: Counter[str] = Counter()
    result = []
    for name in names:
        seen[name] += 1
        result.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return tuple(result)
