"""What a job may know at an init_time, and no more, as lazy inputs to the stages."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from dask import delayed
from dask.delayed import Delayed
from numpy.typing import NDArray

from mixcast.errors import InputError
from mixcast.settings import Modelling, Reading
from mixcast.sources import Clock, Source, Stamp, open_source
from mixcast.stages.inputs import Known, Observed, Vintages
from mixcast.tasks import Workspace

if TYPE_CHECKING:
    from mixcast.sources.covariates import Covariates

_SAMPLE_TASKS = 8


@dataclass(frozen=True)
class Window:
    """The steps from `known.first_step` to an origin, and what is known of the span after it."""

    source: Source
    cutoff: Stamp
    known: Known
    covariates: Any  # the outputs' own, lazily, or None

    @property
    def steps(self) -> int:
        return len(self.known.weekday) - self.known.span

    def blocks(self) -> list[Delayed]:
        """An `Observed` for each block. Every call reads afresh, so nothing need be held."""
        values = self.source.read(self.known.first_step, self.cutoff)
        own = self.covariates.blocks() if self.covariates else [None] * len(values)
        length = len(self.known.weekday)
        return [delayed(_observed)(*pair, length) for pair in zip(values, own, strict=True)]

    def sample(self, outputs: NDArray) -> Delayed:
        # Side by side, since a few outputs of a block can cost as much to read as all of it.
        groups = np.array_split(outputs, min(len(self.source.outputs.blocks), _SAMPLE_TASKS))
        parts = [
            self.source.sample(some, self.known.first_step, self.cutoff)
            for some in groups
            if len(some)
        ]
        values = delayed(np.hstack)(parts)
        own = self.covariates.sample(outputs) if self.covariates else None
        return delayed(_observed)(values, own, len(self.known.weekday))

    def fingerprint(self, digests: Sequence[bytes]) -> str:
        """Identifies the data in this window, given the `digest` of each block."""
        shared = np.ascontiguousarray(self.known.covariates).tobytes()
        quantity = f"{self.source.name} {self.source.units}".encode()
        return hashlib.sha256(b"".join([*digests, shared, quantity])).hexdigest()[:16]


@dataclass(frozen=True)
class Feed:
    source: Source
    covariates: "Covariates | None"
    holidays: str | None
    delay: int  # in steps

    @classmethod
    def of(cls, source: Source, settings: Modelling) -> "Feed":
        """Join covariates and the calendar to a source whose outputs are in their final order."""
        covariates = None
        if settings.covariates:
            from mixcast.sources.covariates import open_covariates

            covariates = open_covariates(settings.covariates, source, settings.covariate_delay)
        steps = source.clock.parse_steps(settings.delay or 0, "--delay", allow_zero=True)
        return cls(source, covariates, settings.holidays, steps)

    @property
    def clock(self) -> Clock:
        return self.source.clock

    @property
    def covariate_names(self) -> list[str]:
        if not self.covariates:
            return []
        return [*self.covariates.shared_names, *self.covariates.own_names]

    def cutoff(self, init_time: Stamp) -> Stamp:
        """The last time whose observation has arrived by `init_time`."""
        return self.clock.shift(init_time, -self.delay) if self.delay else init_time

    def origin(self, init_time: Stamp) -> int:
        return int(self.clock.step_of(self.cutoff(init_time)))

    def reach(self, init_time: Stamp, horizon: int) -> int:
        """How many steps after its origin an issue's last lead lies."""
        last = self.clock.step_of(init_time) + self.clock.leads(init_time, horizon).offsets.max()
        return max(int(last) - self.origin(init_time), 1)

    def require_recent(self, init_time: Stamp, context: int) -> None:
        newest = self.source.last_observed(self.cutoff(init_time))
        if self.origin(init_time) - self.clock.step_of(newest) >= context:
            raise InputError(
                f"{self.source.description}: the newest observation is at "
                f"{self.clock.format(newest)}, before the {context:,} steps that a forecast at "
                f"{self.clock.format(init_time)} starts from. Give an earlier time, or newer data."
            )

    def window(self, init_time: Stamp, first_step: int, span: int, needed: int = 0) -> Window:
        """Covariates must cover `needed` steps of the span, and are held level after those."""
        origin = self.origin(init_time)
        length = origin + span - first_step + 1
        fields = self.clock.fields(first_step, length)
        shared, own = np.empty((length, 0)), None
        if self.covariates:
            arrived = self.covariates.window(first_step, init_time, origin + needed)
            shared = _held_level(arrived.shared(), length)
            own = arrived if self.covariates.own_names else None
        calendar = fields.day_fraction, fields.weekday, fields.year_fraction
        holiday = _holidays(self.holidays, fields.date, length)
        steps = first_step + np.arange(length)
        known = Known(steps, span, self.clock.periods, *calendar, holiday, shared)
        return Window(self.source, self.cutoff(init_time), known, own)

    def vintages(self, origins: NDArray, span: int, outputs: NDArray) -> Delayed | None:
        """The covariates that issues from these steps had, if they were themselves forecasts."""
        if not self.covariates or not self.covariates.has_vintages or not len(origins):
            return None
        ahead = self.covariates.ahead(self.clock.stamp_of(origins), span, later=self.delay)
        own = ahead.sample(outputs) if self.covariates.own_names else None
        return delayed(Vintages)(ahead.shared(), own)

    def restaged(
        self, first_step: int, last_time: Stamp, span: int, workspace: Workspace
    ) -> "Feed":
        """Copy, once, whatever has chunks that would be decoded again for every block."""
        source, covariates = self.source, self.covariates
        compute = partial(workspace.runner.compute, stage="restage")
        if source.needs_restaging(first_step, last_time):
            source = source.restaged(first_step, last_time, workspace.scratch(), compute)
        if covariates and covariates.own_names:
            last_step = self.clock.step_of(last_time) + span
            covariates = covariates.restaged(first_step, last_step, workspace.scratch(), compute)
        return replace(self, source=source, covariates=covariates)

    @property
    def locations(self) -> list[str]:
        """The paths and URLs that workers must reach."""
        return [*self.source.locations, *(self.covariates.locations if self.covariates else ())]


def open_data(data: Any, settings: Reading) -> Source:
    options = {key: getattr(settings, key) for key in Reading.model_fields}
    return open_source(data, variables=options.pop("variable"), **options)


def digest(block: Observed) -> bytes:
    """Blank outputs at the end do not count: they joined later, and the past is as it was."""
    width = block.values.shape[1]
    if np.isnan(block.values[:, -1]).all():
        width = np.flatnonzero(~np.isnan(block.values).all(axis=0)).max(initial=-1) + 1
    arrays = (it[:, :width] for it in (block.values, block.covariates) if it is not None and width)
    return b"".join(hashlib.sha256(np.ascontiguousarray(array).data).digest() for array in arrays)


def _observed(values: NDArray, own: NDArray | None, length: int) -> Observed:
    return Observed(values, None if own is None else _held_level(own, length))


def _held_level(values: NDArray, length: int) -> NDArray:
    return np.concatenate([values, np.repeat(values[-1:], length - len(values), axis=0)])


def _holidays(code: str | None, dates: NDArray | None, length: int) -> NDArray:
    if code is None:
        return np.zeros(length, bool)
    if dates is None:
        raise InputError("--holidays needs real dates, and this calendar has none. Leave it out.")
    import holidays

    country, _, region = code.upper().partition("-")
    first, last = dates[[0, -1]].astype("M8[Y]").astype(int) + 1970
    try:
        days = holidays.country_holidays(country, region or None, range(first, last + 1))
    except NotImplementedError:
        raise InputError(
            f"--holidays cannot be {code!r}: there is no such country or region. Use an ISO 3166 "
            "code, such as DE or US-TX."
        ) from None
    return np.isin(dates, np.array(list(days), "M8[D]"))
