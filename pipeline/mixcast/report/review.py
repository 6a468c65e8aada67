"""A forecast beside what came to pass, read a block at a time."""

import re
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mixcast.errors import InputError
from mixcast.feed import open_data
from mixcast.report.choose import between, by_label
from mixcast.report.files import open_result, output_dims, shown_in
from mixcast.scores import MEANINGS, Tally
from mixcast.settings import Reading
from mixcast.sources import Block, Outputs, Source
from mixcast.sources.outputs import BLOCK_SIZE, fit_chunks
from mixcast.store.schema import records
from mixcast.truth import outcomes

# A store may hold years of issues of a million outputs. These keep a look at it to seconds.
_MOST_ISSUES = 100
_MOST_VALUES = 10_000_000


@dataclass(frozen=True)
class Assessment:
    table: pd.DataFrame  # a row for each lead and one for "all"
    by_output: pd.DataFrame  # a row for each output, in C order
    below: np.ndarray  # for each quantile level, the share of outcomes below that quantile
    hardest_issue: np.ndarray  # for each output
    issues: int  # how many the scores cover
    sampled: int  # how many `below` covers
    available: int


class Review:
    """What the plots draw on. Scores are worked out once, and only if something asks for them."""

    def __init__(self, store: Any, truth: Any = None, reading: Reading | None = None) -> None:
        self.data = open_result(store)
        self._is_whole = not isinstance(store, xr.Dataset)  # a selection's scores are not its own
        self._planned: dict[int, list[Any]] = {}
        self._summed: dict[int, pd.DataFrame] = {}
        self.record = records(self.data.isel(init_time=-1))[0]
        made_with = self.record["settings"]
        reading = reading or Reading.model_construct()
        self.timezone = reading.timezone or self.record["data"].get("timezone")
        step = self.data.lead_time.values[0]
        self.is_subdaily = bool(step.dtype.kind == "m" and step < np.timedelta64(1, "D"))
        self.clock = shown_in(self.data, self.timezone)
        self.levels = self.data["quantile"].values
        self.units = str(self.data.forecast_mean.attrs.get("units", ""))
        self.outputs = _outputs(self.data)
        defaults = {
            "timezone": self.timezone,
            "variable": reading.variable or made_with.get("variable", ()),
        }
        self.truth = (
            None if truth is None else self._aligned(truth, reading.model_copy(update=defaults))
        )

    @classmethod
    def of(cls, store: Any, truth: Any = None) -> "Review":
        return store if isinstance(store, cls) else cls(store, truth)

    def _aligned(self, truth: Any, reading: Reading) -> Source:
        source, step = open_data(truth, reading), self.record["data"]["step"]
        if step != source.clock.label:
            raise InputError(
                f"{source.description} has steps of {source.clock.label}, but the forecast has "
                f"steps of {step}. Give --truth data with the same step."
            )
        return source.aligned(self.outputs.coords, self.outputs.chunks)

    def issue(self, which: Any) -> int:
        """The position of an issue that is given by its position or by its init_time."""
        if isinstance(which, int | np.integer):
            if not -(count := self.data.sizes["init_time"]) <= which < count:
                raise InputError(f"There is no issue {which}: the forecast has {count}.")
            return int(which % count)
        return between(self.data.indexes["init_time"], which, which, self.clock).start

    def find(self, wishes: list[str]) -> np.ndarray:
        """The flat positions of the outputs with these labels."""
        picks = by_label(self.data, self.outputs.dims, wishes)
        every = np.arange(self.outputs.size).reshape(self.outputs.shape)
        return xr.Variable(self.outputs.dims, every).isel(picks).values.ravel()

    def names(self, outputs: Any) -> list[str]:
        """Labels for show, in which a grid's 66.666664 is 66.667."""
        names = self.outputs.names(outputs)
        if any(labels.dtype.kind == "f" for labels in self.outputs.labels.values()):
            return [
                re.sub(
                    r"\d+\.\d{4,}", lambda n: f"{float(n[0]):.{max(5, n[0].index('.') + 2)}g}", name
                )
                for name in names
            ]
        return names

    def read(self, name: str, issue: int, region: dict[str, Any] | None = None) -> np.ndarray:
        """One issue of a variable, with the outputs' dimensions flattened in their place."""
        variable = self.data.variables[name].isel(init_time=issue, **region or {})
        at = int(variable.dims[:1] in (("lead_time",), ("recent_step",)))
        inner = variable.shape[at + len(self.outputs.dims) :]
        return variable.values.reshape(*variable.shape[:at], -1, *inner)

    def region_of(self, output: int) -> dict[str, slice]:
        at = zip(self.outputs.dims, self.outputs.unravel(output), strict=True)
        return {dim: slice(int(index), int(index) + 1) for dim, index in at}

    def observed(self, issue: int, output: int) -> np.ndarray:
        """One output's history and then its outcomes, NaN where they are unknown."""
        for block in self.outputs.blocks:
            if len(column := np.flatnonzero(self.outputs.flat_indices(block) == output)):
                return self._observed(issue, block)[:, column[0]]
        raise IndexError(output)

    def summed(self, issue: int) -> pd.DataFrame:
        """The same for each aggregate of an issue, NaN wherever a member is unknown."""
        if issue not in self._summed:
            members = pd.Series(records(self.data.isel(init_time=issue))[0]["members"])
            total, known = np.zeros((2, 1, len(members)))
            for block in self.outputs.blocks:
                weights = self.read("member_weight", issue, block.region)[:, : len(members)]
                if (weights := np.nan_to_num(weights)).any():
                    values = self._observed(issue, block)
                    total = total + np.nan_to_num(values) @ weights
                    known = known + np.isfinite(values).astype(float) @ (weights != 0)
            sums = np.where(known == members.to_numpy(), total, np.nan)
            self._summed[issue] = pd.DataFrame(sums, columns=members.index)
        return self._summed[issue]

    def _observed(self, issue: int, block: Block) -> np.ndarray:
        later = np.full((self.data.sizes["lead_time"], block.size), np.nan)
        if self.truth is not None or "observed" in self.data:
            later = self._outcomes(issue, block)[0]
        return np.vstack([self.read("recent", issue, block.region), later])

    @cached_property
    def averages(self) -> np.ndarray:
        """Each output's mean over the latest issue's leads; NaN if it was skipped."""
        means = np.empty(self.outputs.size)
        for block in self.outputs.blocks:
            values = self.read("forecast_mean", -1, block.region)
            means[self.outputs.flat_indices(block)] = values.mean(axis=0)
        return means

    @cached_property
    def latents(self) -> int:
        """How many latents the latest issue shows."""
        return int(np.isfinite(self.data.latent_mean[-1].values).any(axis=0).sum())

    def representative(self, count: int) -> np.ndarray:
        """All outputs if they are few, else some evenly spaced from the largest to the smallest."""
        known = np.flatnonzero(np.isfinite(self.averages))
        if len(known) <= count:
            return known
        ranked = known[np.argsort(-np.abs(self.averages[known]), kind="stable")]
        return ranked[np.linspace(0, len(ranked) - 1, count).round().astype(int)]

    @cached_property
    def assessment(self) -> Assessment | None:
        """None until some outcome is known."""
        available = self._issues_with_outcomes()
        if not available:
            return None
        values = self.outputs.size * self.data.sizes["lead_time"]
        count = min(available, _MOST_ISSUES, max(1, _MOST_VALUES // values))
        # Counted back from the latest issue whose outcomes are all known, if not all fit.
        last = (
            available - 1 if count == available else max(self._issues_with_outcomes(-1), count) - 1
        )
        issues = np.linspace(last, 0, count).round().astype(int)

        boards, by_output = [], np.empty((self.outputs.size, len(MEANINGS)))
        hardest, ranks = np.empty(self.outputs.size, int), np.zeros((3, len(self.levels)))
        for block in self.outputs.blocks:
            flat = self.outputs.flat_indices(block)
            tally, hardest[flat], block_ranks = self._tally(issues, block)
            by_output[flat] = pd.DataFrame(tally.by_output())[list(MEANINGS)]
            boards.append(tally.by_lead())
            ranks += block_ranks
        if not ranks[0].any():
            return None
        # An outcome on a quantile, as at a bound, may count on either side of it.
        below = np.clip(self.levels, *ranks[1:] / ranks[0])
        table, scored = reduce(add, boards).table(), count
        if self.truth is None and count < available and self._is_whole:
            scores = np.vstack([self.data.score_by_lead, self.data.score_overall])
            table, scored = pd.DataFrame(scores, table.index, self.data.score.values), available
            by_output = np.stack([self.data[f"score_{key}"].values.ravel() for key in MEANINGS], 1)
        by_name = pd.DataFrame(by_output, columns=list(MEANINGS))
        return Assessment(table, by_name, below, hardest, scored, count, available)

    def _issues_with_outcomes(self, lead: int = 0) -> int:
        if self.truth is None:
            return self.data.sizes["init_time"] if "observed" in self.data else 0
        first = self.data.valid_time.isel(lead_time=lead).values
        return int((first <= self.truth.last_observed()).sum())

    def _tally(self, issues: np.ndarray, block: Block) -> tuple[Tally, np.ndarray, np.ndarray]:
        total, losses, ranks = None, [], np.zeros((3, len(self.levels)))
        for issue in issues.tolist():
            observed, naive = self._outcomes(issue, block)
            mean, quantiles = (
                self.read(name, issue, block.region)
                for name in ("forecast_mean", "forecast_quantile")
            )
            tally = Tally.of(observed, naive, mean, quantiles, self.levels)
            total = tally if total is None else total + tally
            losses.append(np.nan_to_num(tally.by_output()["crps"]))
            excess = (observed.astype(np.float32)[..., None] - quantiles)[tally.count > 0]
            ranks[0] += len(excess)
            ranks[1:] += [(excess < 0).sum(axis=0), (excess <= 0).sum(axis=0)]
        assert total is not None
        return total, issues[np.argmax(losses, axis=0)], ranks

    def _outcomes(self, issue: int, block: Block) -> list[np.ndarray]:
        """What was observed and what the seasonal naive forecast said, on (lead, output)."""
        if self.truth is None:
            return [self.read(name, issue, block.region) for name in ("observed", "naive")]
        if issue not in self._planned:
            one, clock = self.data.isel(init_time=issue), self.truth.clock
            cutoff = clock.parse_time(records(one)[0]["data"]["last"])
            valid = one.valid_time.values
            valid = valid.astype("M8[s]") if valid.dtype.kind == "M" else valid
            self._planned[issue] = outcomes(self.truth, cutoff, valid)
        # The truth may have further outputs, which lie beyond the forecast's along each dimension.
        own = self._truth_blocks[tuple(span.start for span in block.region.values())]
        pair = self._planned[issue][own.index].compute(scheduler="synchronous")
        ours = (slice(None), *map(slice, block.shape))
        return [each.reshape(-1, *own.shape)[ours].reshape(-1, block.size) for each in pair]

    @cached_property
    def _truth_blocks(self) -> dict[tuple[int, ...], Block]:
        assert self.truth
        blocks = self.truth.outputs.blocks
        return {tuple(span.start for span in block.region.values()): block for block in blocks}


def _outputs(data: xr.Dataset) -> Outputs:
    dims = output_dims(data)
    coords = {
        name: each.variable
        for name, each in data.coords.items()
        if each.dims and {*each.dims} <= {*dims}
    }
    for dim in dims:
        if coords.get(dim) is not None and coords[dim].dtype.kind == "T":
            coords[dim] = coords[dim].astype(object)
    stored = data.forecast_mean.encoding.get("preferred_chunks", data.sizes)
    chunks = fit_chunks([data.sizes[d] for d in dims], [stored[d] for d in dims], 4 * BLOCK_SIZE)
    return Outputs(xr.Dataset(coords=coords), dict(zip(dims, chunks, strict=True)))
