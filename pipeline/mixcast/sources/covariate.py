"""One covariate variable, matched to the data's outputs and steps."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from dask.delayed import Delayed

from mixcast.errors import InputError
from mixcast.sources import calendars, checks, restage
from mixcast.sources.assemble import Request
from mixcast.sources.calendars import DAY, HOUR, Integers
from mixcast.sources.checks import Opened
from mixcast.sources.clock import Clock
from mixcast.sources.opening import infer_clock
from mixcast.sources.outputs import Box, Outputs, find_labels
from mixcast.sources.resample import Lookup, Rule
from mixcast.sources.source import Source
from mixcast.sources.stack import Stack
from mixcast.strips import strips

log = logging.getLogger(__name__)

LEAD = "lead_time"
MOST_COLUMNS = 500
_TABLE_DIM = "output"
_BATCH_VALUES = 2**22


@dataclass(frozen=True, eq=False)
class Covariate:
    where: str
    locations: tuple[str, ...]
    names: tuple[str, ...]
    """One for each column: each combination of the labels that the outputs do not have."""
    stack: Stack
    """Laid out as (leads if any, matched dimensions with the data's labels, the rest)."""
    matched: tuple[int, ...]
    """The axes of the outputs along which it varies; none if it is shared."""
    rule: Rule
    leads: Integers | None
    """In seconds, (vintages, leads), or one row for all."""
    by_date: bool
    """Whether its stamps are bare dates, which mean local days."""

    def lookup(self, clock: Clock, steps: Integers, newest: Integers, width: int) -> Lookup:
        """`newest` limits the vintages for each step; `width` is the most outputs read at once."""
        starts, ends = _intervals(clock, steps, self.rule.method, self.by_date)
        times, margin = self.stack.seconds, self.rule.longest_gap
        if self.leads is None:
            stamps = _stamps_near(times, starts - margin, ends + margin)
            return Lookup(self.rule, starts, ends, [times[stamps]] if stamps.size else [])
        earliest = starts - self.leads.max() - self.rule.step
        rows = _stamps_near(times, earliest, np.minimum(newest, ends - self.leads.min()))
        size = max(_BATCH_VALUES // (self.leads.shape[1] * width * len(self.names)), 1)
        batches = [rows[span] for span in reversed(strips(len(rows), size))]
        leads = [self.leads[batch] if len(self.leads) > 1 else self.leads for batch in batches]
        return Lookup(self.rule, starts, ends, [times[batch] for batch in batches], leads, newest)

    def restaged(
        self, clock: Clock, steps: Integers, scratch: Any
    ) -> tuple["Covariate", list[Delayed]]:
        """A copy of what these steps can need, if its chunks cut across the blocks."""
        times = self.stack.seconds
        batches = self.lookup(clock, steps, np.full(len(steps), times[-1]), 1).batches
        seconds = np.sort(np.concatenate([times[:0], *batches]))
        if not (self.matched and restage.is_wasteful(self.stack, seconds)):
            return self, []
        stack, tasks = restage.plan(self.stack, seconds, scratch)
        leads = self.leads
        if leads is not None and len(leads) > 1:
            leads = leads[np.searchsorted(times, seconds)]
        return replace(self, stack=stack, leads=leads), tasks

    def requests(self, lookup: Lookup, boxes: Sequence[Box]) -> list[list[Request]]:
        """For each box of the data's outputs, a request for each batch."""
        whole = [np.arange(length) for length in self.stack.outputs.shape]
        first = int(self.leads is not None)
        last = first + len(self.matched)
        own = [[*whole[:first], *(box[a] for a in self.matched), *whole[last:]] for box in boxes]
        batches = [self.stack.requests(seconds, own) for seconds in lookup.batches]
        return [[batch[index] for batch in batches] for index in range(len(boxes))]


def _stamps_near(times: Integers, lows: Integers, highs: Integers) -> Integers:
    """The positions of the times that lie in any of the closed intervals."""
    first, stop = np.searchsorted(times, lows), np.searchsorted(times, highs, "right")
    opened, closed = (np.bincount(e[first < stop], minlength=len(times) + 1) for e in (first, stop))
    return np.flatnonzero(np.cumsum(opened - closed))


def _intervals(
    clock: Clock, steps: Integers, method: str, by_date: bool
) -> tuple[Integers, Integers]:
    if clock.grid.unit == "month" and method == "average":
        months = replace(clock.grid, offset=0)
        return months.seconds(steps), months.seconds(steps + 1)
    starts = clock.local_seconds(steps) if by_date else clock.seconds_of_steps(steps)
    return starts, starts + round(clock.step_hours * HOUR)


def match_covariate(
    files: Sequence[Opened], variable: str, where: str, zone: str | None, data: Source
) -> Covariate:
    stack = checks.stack_up(files, [variable])[0]
    if stack.calendar != data.clock.calendar:
        raise InputError(
            f"{where} is in the {stack.calendar} calendar, and the data in the "
            f"{data.clock.calendar} one. Convert it."
        )
    dims = _matched_dims(stack.outputs, data, where)
    coords = {own: data.outputs.labels[dim].to_numpy() for dim, own in dims.items()}
    # Sorted, so that a saved model finds its columns however the next file orders them.
    others = (dim for dim in stack.outputs.dims if dim != LEAD and dim not in coords)
    rest = {dim: stack.outputs.labels[dim].sort_values() for dim in others}
    columns = Outputs(xr.Dataset(coords=rest), {dim: len(at) for dim, at in rest.items()})
    if columns.size > MOST_COLUMNS:
        raise InputError(
            f"{where} would give {columns.size} covariates along ({', '.join(rest)}), and the "
            f"limit is {MOST_COLUMNS}. Average them, or use the outputs' dimensions and labels."
        )
    names = [f"{variable}[{label}]" for label in columns.names(range(columns.size))]
    leads = None
    if LEAD in stack.outputs.dims:
        coords = {LEAD: np.sort(stack.outputs.labels[LEAD]), **coords}
        leads = _lead_seconds(files, stack, coords[LEAD], where)
        gaps = np.diff(leads[0]) if leads.shape[1] > 1 else [data.clock.step_hours * HOUR]
        step, widest = int(np.min(gaps)), int(np.max(gaps))
    else:
        grid = infer_clock(stack, zone, where).grid
        step = widest = DAY if grid.unit == "business day" else round(grid.mean_seconds)
        if grid.unit == "month":  # Each value lasts until the next, and the last one a month.
            step = grid.size * 31 * DAY
    layout = xr.Dataset(coords=coords | rest)
    chunks = {dim: layout.sizes[dim] for dim in coords | rest}
    chunks |= {own: data.outputs.chunks[dim] for dim, own in dims.items()}
    stack = replace(stack, outputs=Outputs(layout, chunks))
    ratio = data.clock.step_hours * HOUR / step
    method = "average" if ratio > 1.5 else "hold" if step >= DAY - HOUR else "interpolate"
    rule = Rule(method, step, max(widest, step + max(3 * step, 6 * HOUR)))  # type: ignore[arg-type]
    log.info(
        "%s: %s is %s", where, variable, "for each output" if dims else "shared by all outputs"
    )
    return Covariate(
        where,
        checks.locations(files),
        tuple(names) if rest else (variable,),
        stack,
        tuple(data.outputs.dims.index(dim) for dim in dims),
        rule,
        leads,
        by_date=step >= DAY and not np.any(stack.seconds % DAY),
    )


def _matched_dims(own: Outputs, data: Source, where: str) -> dict[str, str]:
    """For each of the data's dimensions along which the covariate varies, its name there."""
    matched: dict[str, str] = {}
    for dim, labels in data.outputs.labels.items():
        labels = labels[~labels.isin(data.retired.get(dim, []))]
        for name, theirs in own.labels.items():
            from_table = _TABLE_DIM in (dim, name)
            if name == LEAD or name in matched.values() or (name != dim and not from_table):
                continue
            absent = labels[find_labels(labels, theirs) < 0]
            if from_table and not _same_things(labels, theirs, len(absent)):
                continue
            if dim == checks.VARIABLE and len(absent):
                continue
            if len(absent):
                raise InputError(
                    f"{where} has a value for each {dim}, but lacks {len(absent)} of the data's: "
                    f"{', '.join(map(str, absent[:5]))}. Add them, or rename its dimension if "
                    "all outputs should share these series."
                )
            matched[dim] = name
            break
    return matched


def _same_things(labels: pd.Index, theirs: pd.Index, absent: int) -> bool:
    """A table does not say what its columns are. Stations 1 to 11 are not zones 1 to 20."""
    if labels.astype(str).str.isdigit().all():
        return not absent and len(labels) == len(theirs)
    return 2 * absent < len(labels)


def with_leads(file: Opened) -> Opened:
    """Gives the lead dimension of a file of vintages its usual name, and timedeltas."""
    data = file.dataset
    for dim in data.dims:
        lead = data[dim]
        named = dim == LEAD or lead.attrs.get("standard_name") == "forecast_period"
        if named and lead.dtype.kind != "m" and "units" in lead.attrs:
            lead = xr.decode_cf(xr.Dataset({"lead": lead.variable}), decode_timedelta=True).lead
        if named or lead.dtype.kind == "m":
            data = data.assign_coords({dim: lead.variable})
            data = (
                data if dim == LEAD else data.drop_vars(LEAD, errors="ignore").rename({dim: LEAD})
            )
            for name, made in data.coords.variables.items():
                if not made.ndim and checks.is_time(made):
                    return replace(file, dataset=data.chunk().expand_dims(name))
            return replace(file, dataset=data)
    return file


def _lead_seconds(files: Sequence[Opened], stack: Stack, leads: np.ndarray, where: str) -> Integers:
    data, made = files[0].dataset, stack.parts[0].dims[0]
    if made == LEAD:
        raise InputError(f"{where} has {LEAD} but no init_time. Add the time of each vintage.")
    # Days and months differ in length, so a store of them says when each lead is valid.
    fixed = leads.dtype.kind == "m"
    uneven = not fixed or leads.min() >= np.timedelta64(1, "D")
    if uneven and len(files) == 1 and "valid_time" in data.variables and data.valid_time.ndim == 2:
        valid = data.valid_time.drop_duplicates(made).sortby([made, LEAD]).transpose(made, LEAD)
        return calendars.to_seconds(valid.values) - stack.seconds[:, None]
    if not fixed:
        raise InputError(f"{where}: {LEAD} has no units. Make it a timedelta, or give it units.")
    return leads.astype("m8[s]").astype(np.int64)[None]
