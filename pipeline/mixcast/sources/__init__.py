"""Files, stores and xarray objects, as one checked and lazily read (time, output) array."""

from mixcast.sources.calendars import Stamp
from mixcast.sources.clock import Clock, Fields, Leads
from mixcast.sources.durations import Duration, parse_duration
from mixcast.sources.opening import open_source
from mixcast.sources.outputs import Block, Outputs
from mixcast.sources.source import Source

__all__ = [
    "Block",
    "Clock",
    "Duration",
    "Fields",
    "Leads",
    "Outputs",
    "Source",
    "Stamp",
    "open_source",
    "parse_duration",
]
