"""The way in: anything that holds series, to a checked `Source`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mixcast.errors import InputError
from mixcast.settings import Input
from mixcast.sources import calendars, checks, formats
from mixcast.sources.checks import Opened
from mixcast.sources.clock import Clock
from mixcast.sources.grid import infer_grid
from mixcast.sources.source import Source
from mixcast.sources.stack import Stack
from mixcast.store.root import KIND


def open_source(
    source: Any, *, variables: Sequence[str] = (), timezone: str | None = None, **table_options: Any
) -> Source:
    """Opens paths, globs, URLs, xarray objects or pandas frames, and reads no values yet.

    `timezone` is the local clock. An `Input` brings reading settings of its own, which win.
    """
    if isinstance(source, Source):
        return source
    files, asked, where, zone = open_input(source, variables, timezone, table_options)
    names = checks.choose(files, asked, where)
    if not asked and len(names) > 1:
        raise InputError(
            f"{where} has several variables: {', '.join(names)}. Choose one with --variable, "
            "or repeat that to forecast them jointly."
        )
    stack, attrs = checks.stack_up(files, names)
    if not zone and files[0].dataset.attrs.get(KIND) == "history":
        zone = files[0].dataset.attrs.get("timezone")
    clock = Clock(infer_clock(stack, zone, where).grid, timezone or zone)
    if clock.timezone and stack.calendar != calendars.STANDARD:
        raise InputError(
            f"{where} is in the {stack.calendar} calendar, which has no time zones. "
            "Leave out --timezone."
        )
    time_dim, *dims = stack.parts[0].dims
    unlabelled = tuple(dim for dim in dims if dim not in files[0].dataset.coords)
    name, locations = ", ".join(names), checks.locations(files)
    return Source(stack, clock, name, attrs, where, time_dim, locations, unlabelled).logged()


def open_input(
    source: Any, variables: Sequence[str], timezone: str | None, table_options: dict[str, Any]
) -> tuple[list[Opened], Sequence[str], str, str | None]:
    """The files, the variables asked for, a description, and the zone of the stamps."""
    variables = [variables] if isinstance(variables, str) else variables
    options = {"variable": variables, "timezone": timezone, **table_options}
    if isinstance(source, Input):
        options |= source.model_dump(exclude={"path"}, exclude_defaults=True)
        source = source.path
    zone = options["timezone"]
    if zone:
        calendars.check_timezone(zone)
    files = formats.open_files(source, **options)
    return files, options["variable"], formats.describe(source), zone or _own_zone(source)


def _own_zone(source: Any) -> str | None:
    indexes = [source.index] if isinstance(source, pd.DataFrame | pd.Series) else []
    indexes += getattr(source, "indexes", {}).values()
    zones = (getattr(getattr(index, "tz", None), "key", None) for index in indexes)
    return next(filter(None, zones), None)


def infer_clock(stack: Stack, timezone: str | None, where: str) -> Clock:
    seconds = stack.seconds
    if len(seconds) < 2:
        raise InputError(f"{where} is too short: it has one time, and so no step. Add history.")
    zone = timezone if stack.calendar == calendars.STANDARD else None
    grid = infer_grid(seconds, stack.calendar, zone)
    if np.ptp(grid.floor(seconds[[0, -1]])) == 0:
        raise InputError(f"{where} is too short: it spans less than one step. Add history.")
    return Clock(grid, timezone)
