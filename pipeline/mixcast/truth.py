"""What came to pass after an issue, and what the seasonal naive forecast said of it."""

from typing import Any

import numpy as np
from dask import delayed
from dask.delayed import Delayed

from mixcast.sources import Source, Stamp
from mixcast.stages.inputs import season_of


def outcomes(source: Source, cutoff: Stamp, valid_times: Any) -> list[Delayed]:
    """For each block: what was observed, and the last season before `cutoff`, repeated."""
    clock, season = source.clock, season_of(source.clock.periods)
    if clock.shift(cutoff, 1 - season) < source.extent()[0]:  # not one whole season yet
        season = 1
    stamps = clock.stamps_between(clock.shift(cutoff, 1 - season), valid_times[-1])
    repeated = stamps[np.arange(len(stamps))[-len(valid_times) :] % season]
    blocks = source.read_at(np.concatenate([valid_times, repeated]))
    return [delayed(np.split)(block, 2) for block in blocks]
