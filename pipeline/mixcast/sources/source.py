"""A checked (time, output) array that is read lazily, in blocks, on the model's steps."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import dask
import numpy as np
import xarray as xr
from dask.delayed import Delayed

from mixcast.errors import InputError
from mixcast.sources import calendars, restage
from mixcast.sources.assemble import Regrid
from mixcast.sources.calendars import Integers, Stamp
from mixcast.sources.clock import Clock
from mixcast.sources.outputs import Outputs, can_hold, extend_coords, find_labels
from mixcast.sources.stack import Stack

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Source:
    stack: Stack
    clock: Clock
    name: str
    attrs: dict[str, Any]
    description: str
    """Where the data are, without credentials."""
    time_dim: str
    locations: tuple[str, ...]
    """The paths and URLs that workers must reach."""
    unlabelled: tuple[str, ...] = ()
    """The dimensions whose outputs are known only by their position."""
    retired: dict[str, list[Any]] = field(default_factory=dict)
    """After `aligned`, the labels that the data lack."""

    @property
    def outputs(self) -> Outputs:
        return self.stack.outputs

    @property
    def dtype(self) -> np.dtype:
        return self.stack.dtype

    @property
    def units(self) -> str:
        return str(self.attrs.get("units", ""))

    @cached_property
    def _slots(self) -> Integers:
        return self.clock.grid.nearest(self.stack.seconds)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """What was done to the stamps."""
        moves = np.abs(self.clock.grid.seconds(self._slots) - self.stack.seconds)
        if not moves.any():
            return ()
        unzoned = moves.max() == calendars.HOUR and not self.clock.timezone
        hint = " If they follow a local clock, give --timezone." if unzoned else ""
        return (
            f"{np.count_nonzero(moves)} of {moves.size} times are off the grid of "
            f"{self.clock.label}, by up to {moves.max()} s. Each counts at the nearest step, and "
            f"those that share a step are averaged.{hint}",
        )

    def extent(self) -> tuple[Stamp, Stamp]:
        """The first and the last stamp, whether or not they hold values."""
        return self.clock.stamp_of_slot(self._slots[0]), self.clock.stamp_of_slot(self._slots[-1])

    def first_observed(self) -> Stamp:
        return self._observed(False, None)

    def last_observed(self, until: Stamp | None = None) -> Stamp:
        """The last stamp at which some output has a value."""
        return self._observed(True, until)

    def _observed(self, last: bool, until: Stamp | None) -> Stamp:
        if until is None:
            seconds = self.stack.observed(last)
        else:
            seconds = self.stack.observed(last, float(calendars.to_seconds(until)))
        if seconds is None:
            when = "" if until is None else f" up to {self.clock.format(until)}"
            raise InputError(
                f"{self.description}: {self.name} has no values{when}; all are missing. "
                f"Check the data{'' if until is None else ', or give a later time'}."
            )
        slot = self._slots[np.searchsorted(self.stack.seconds, seconds)]
        return self.clock.stamp_of_slot(
            slot if until is None else min(slot, self.clock.slot_of(until))
        )

    def read(self, first_step: int, init_time: Stamp) -> list[Delayed]:
        """For each block, (steps, outputs) up to `init_time`, with no later value in it."""
        return self.stack.read_blocks(*self.window(first_step, init_time))

    def sample(self, flat_indices: Any, first_step: int, init_time: Stamp) -> Delayed:
        """Like `read`, for a panel of outputs."""
        seconds, regrid = self.window(first_step, init_time)
        return self.stack.read_points(seconds, np.asarray(flat_indices), regrid)

    def read_at(self, stamps: Stamp) -> list[Delayed]:
        """For each block, (stamps, outputs) as observed, with no regard to the wall clock."""
        seconds = calendars.to_seconds(stamps).ravel()
        wanted, order = np.unique(seconds, return_inverse=True)
        on_grid = self.clock.grid.seconds(self._slots)
        rows = np.isin(on_grid, wanted)
        regrid = Regrid.plan(np.searchsorted(wanted, on_grid[rows]), len(wanted))
        return self.stack.read_blocks(self.stack.seconds[rows], partial(_reorder, regrid, order))

    def window(self, first_step: int, init_time: Stamp) -> tuple[Integers, Regrid]:
        """The times that a read uses, and how they become its steps."""
        clock = self.clock
        slots = np.arange(first_step - 2 * clock.slack - 1, clock.slot_of(init_time) + 1)
        steps = clock.steps_of_slots(slots)
        if not steps.size or steps[-1] < first_step:
            return slots[:0], Regrid.plan(slots[:0], 0)
        jumps = np.flatnonzero((np.diff(steps) > 1) & (steps[1:] > first_step))
        start = int(steps[jumps].min(initial=first_step))
        rows = slice(*np.searchsorted(self._slots, [slots[0], slots[-1] + 1]))
        seconds, targets = self.stack.seconds[rows], steps[self._slots[rows] - slots[0]]
        used = (seconds <= calendars.to_seconds(init_time)) & (start <= targets)
        used &= targets <= steps[-1]
        bridges = [(int(steps[jump] - start), int(steps[jump + 1] - start)) for jump in jumps]
        count = int(steps[-1]) - start + 1
        return seconds[used], Regrid.plan(targets[used] - start, count, bridges, first_step - start)

    def with_clock(self, clock: Clock) -> "Source":
        """The same data on a saved model's grid."""
        if (clock.step_hours, clock.calendar) != (self.clock.step_hours, self.clock.calendar):
            raise InputError(
                f"{self.description} has steps of {self.clock.label} in the {self.clock.calendar} "
                f"calendar, but the model has {clock.label} in the {clock.calendar} calendar. "
                "Fit a new model."
            )
        return self if clock == self.clock else replace(self, clock=clock).logged()

    def logged(self) -> "Source":
        for note in self.notes:
            log.warning("%s: %s", self.description, note)
        return self

    def aligned(self, coords: xr.Dataset, chunks: Mapping[str, int]) -> "Source":
        """The same data in another layout, by label. Labels that it lacks go at its end."""
        known, own = Outputs(coords, dict(chunks)), self.outputs
        if set(known.dims) != set(own.dims):
            raise InputError(
                f"{self.description} has outputs along ({', '.join(own.dims)}), but the store or "
                f"model has ({', '.join(known.dims)}). Give this source a store of its own."
            )
        retired = dict(self.retired)
        for dim in own.dims:
            old, new = known.labels[dim], own.labels[dim]
            if dim in self.unlabelled and len(old) != len(new):
                raise InputError(
                    f"{self.description} has {len(new)} outputs along {dim} where the store or "
                    f"model has {len(old)}, and no labels to match them by. Give {dim} a "
                    "coordinate, numbered from 0 for the outputs that it had before."
                )
            gone = find_labels(old, new) < 0
            if gone.all():
                raise InputError(
                    f"{self.description} shares no {dim} with the store or model: it has "
                    f"{new[0]} where that has {old[0]}. Give this source a store of its own."
                )
            added = new[find_labels(new, old) < 0]
            if not can_hold(old, added):
                raise InputError(
                    f"{self.description} has new labels along {dim}, such as {added[-1]}, but the "
                    f"store or model keeps them as {old.dtype}. Relabel them, or start a new store."
                )
            if gone.any():
                retired[dim] = [*retired.get(dim, []), *old[gone].tolist()]
        outputs = Outputs(extend_coords(coords, own.coords, own.dims), dict(chunks))
        return replace(self, stack=replace(self.stack, outputs=outputs), retired=retired)

    def needs_restaging(self, first_step: int, init_time: Stamp) -> bool:
        """Whether reading every block would decode much of the data many times over."""
        return restage.is_wasteful(self.stack, self.window(first_step, init_time)[0])

    def restaged(
        self,
        first_step: int,
        init_time: Stamp,
        scratch: Any,
        compute: Callable[..., Any] = dask.compute,
    ) -> "Source":
        """This window alone, copied once to `scratch` in the order that blocks read it."""
        stack, tasks = restage.plan(self.stack, self.window(first_step, init_time)[0], scratch)
        compute(*tasks)
        return replace(self, stack=stack)


def _reorder(regrid: Regrid, order: Integers, values: np.ndarray) -> np.ndarray:
    return regrid(values)[order]
