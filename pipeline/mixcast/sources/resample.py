"""Values of a covariate at the times of the model's steps, as they were known then."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from mixcast.sources.calendars import DAY, Integers


@dataclass(frozen=True)
class Rule:
    """How values at one step are carried to another."""

    method: Literal["interpolate", "hold", "average"]
    step: int
    """The covariate's own, in seconds: how long its last value lasts."""
    longest_gap: int
    """Two values further apart than this have a hole between them that stays open."""

    def at(
        self, times: Integers, values: np.ndarray, starts: Integers, ends: Integers
    ) -> np.ndarray:
        """(intervals, columns) from (times, columns). The times are sorted."""
        if self.method != "average":
            return self._interpolate(times, values, starts)
        counts = np.maximum((ends - starts) // self.step, 1)
        firsts = np.cumsum(counts) - counts
        # The covariate's own stamps in each interval, so that absent ones count as missing.
        inside = np.repeat(starts + (times[0] - starts) % self.step - firsts * self.step, counts)
        fine = self._interpolate(times, values, inside + np.arange(len(inside)) * self.step)
        seen = np.add.reduceat(~np.isnan(fine), firsts, dtype=int)
        sums = np.add.reduceat(np.nan_to_num(fine), firsts, dtype=float)
        # A covariate that ends exactly on the last lead covers it, unless that is a day or more.
        opens = ~np.isnan(fine[firsts]) & (ends - starts < DAY)[:, None]
        return sums / np.where(opens | (2 * seen > counts[:, None]), seen, np.nan)

    def _interpolate(self, times: Integers, values: np.ndarray, wanted: Integers) -> np.ndarray:
        last = len(times) - 1
        row = np.searchsorted(times, wanted, "right") - 1
        left, right = row.clip(0)[:, None], (row + 1).clip(max=last)[:, None]
        missing = np.isnan(values)
        if missing.any():
            rows = np.arange(len(times), dtype=np.int32)[:, None]
            left = np.maximum.accumulate(np.where(missing, 0, rows))[left[:, 0]]
            right = np.minimum.accumulate(np.where(missing, last, rows)[::-1])[::-1][right[:, 0]]
        elif np.array_equal(times[left[:, 0]], wanted):
            return values[left[:, 0]]
        before, after = np.take_along_axis(values, left, 0), np.take_along_axis(values, right, 0)
        since, gap = wanted[:, None] - times[left], times[right] - times[left]
        lasting = (since >= 0) & (since < self.step)
        bridged = (since > 0) & (since < gap) & (gap <= self.longest_gap) & ~np.isnan(after)
        if self.method == "hold":
            return np.where(lasting | bridged, before, np.nan)
        between = before + (after - before) * (since / np.maximum(gap, 1)).astype(values.dtype)
        return np.where(bridged, between, np.where(lasting, before, np.nan))


@dataclass(frozen=True, eq=False)
class Lookup:
    """The intervals for which one covariate is wanted, and the rows that can give them."""

    rule: Rule
    starts: Integers
    ends: Integers
    batches: list[Integers]
    """The times of the rows to load. Vintages come a few at a time, the newest batch first."""
    leads: list[Integers] | None = None
    """For each batch of vintages, (vintages, leads) in seconds; one row if all are alike."""
    newest: Integers | None = None
    """For each interval, the latest time at which a vintage may have been made."""

    def __call__(self, loaded: Iterator[np.ndarray], width: int, dtype: np.dtype) -> np.ndarray:
        result = np.full((len(self.starts), width), np.nan, dtype)
        if self.leads is None or self.newest is None:
            for times in self.batches:
                result[:] = self.rule.at(times, next(loaded), self.starts, self.ends)
            return result
        pending = np.argsort(self.starts, kind="stable")
        starts, is_open = self.starts[pending], np.ones(len(pending), bool)
        reach = int((self.ends - self.starts).max())
        for made, leads in zip(self.batches, self.leads, strict=True):
            vintages, valid = next(loaded).reshape(len(made), -1, width), made[:, None] + leads
            spans = np.searchsorted(starts, [valid[:, 0] - reach, valid[:, -1] + self.rule.step])
            for index in reversed(range(len(made))):
                rows = pending[slice(*spans[:, index])]
                rows = rows[is_open[rows] & (self.newest[rows] >= made[index])]
                if rows.size:
                    older = self.rule.at(
                        valid[index], vintages[index], self.starts[rows], self.ends[rows]
                    )
                    result[rows] = np.where(np.isnan(result[rows]), older, result[rows])
                    is_open[rows] = np.isnan(result[rows]).any(1)
        return result
