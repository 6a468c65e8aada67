"""Every setting, defined once: each field is a job key, a flag and a Python keyword.

Nothing heavy is imported here, so that help and mistakes are answered at once.
"""

import math
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from mixcast.families import FAMILIES

DEFAULT_QUANTILES = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


class Shown:
    """The word that stands for a field's value in help, and whether its flag may repeat."""

    def __init__(self, word: str, *, repeats: bool = False) -> None:
        self.word, self.repeats = word, repeats


def _as_tuple(value: Any) -> Any:
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def _split_commas(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    split = (item.split(",") if isinstance(item, str) else [item] for item in _as_tuple(value))
    return [piece for pieces in split for piece in pieces]


def _check_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError("no such zone; use an IANA name such as Europe/Berlin") from None
    return name


def _check_levels(levels: tuple[float, ...]) -> tuple[float, ...]:
    if not levels or not all(0 < level < 1 for level in levels):
        raise ValueError("levels lie strictly between 0 and 1, as in 0.1,0.5,0.9")
    return tuple(sorted(set(levels)))


def _parse_bounds(value: Any) -> tuple[float, float]:
    try:
        lower, upper = _split_commas(value)
        lower = -math.inf if lower in ("", None) else float(lower)
        upper = math.inf if upper in ("", None) else float(upper)
    except (TypeError, ValueError):
        raise ValueError("give two limits, as in 0,1 or 0,inf") from None
    if not lower < upper:
        raise ValueError("the lower limit must be below the upper")
    return lower, upper


def _path_as_text(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value


# Times and durations get their meaning from the source's clock, which parses them.
Time = Annotated[Any, Shown("TIME")]
Duration = Annotated[Any, Shown("DURATION")]
Data = Annotated[Any, BeforeValidator(_path_as_text), Shown("PATH")]
Place = Annotated[str, BeforeValidator(_path_as_text), Field(min_length=1)]
Names = Annotated[tuple[str, ...], BeforeValidator(_as_tuple), Shown("NAME", repeats=True)]


class Settings(BaseModel):
    """A group of settings, shown together in help under its title."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)
    title: ClassVar[str] = "Options"


class Reading(Settings):
    title = "Reading the source"

    variable: Names = Field(
        (), description="The variable to read. Repeat it to forecast several jointly."
    )
    timezone: Annotated[Annotated[str, AfterValidator(_check_zone)] | None, Shown("ZONE")] = Field(
        None,
        description="The local clock, such as America/Chicago: daily and weekly patterns follow "
        "it, and a table's bare stamps are read in it. Stamps in zarr and NetCDF are UTC.",
    )
    time_column: Names = Field(
        (), description="A table's column of times. Repeat it for a date and an hour."
    )
    output_column: Names = Field((), description="A long table's column of labels.")
    stamps: Literal["start", "end"] | None = Field(
        None, description="Whether a table's stamps mark the start or the end of their interval."
    )
    date_order: Literal["dmy", "mdy", "ymd"] | None = Field(
        None, description="The order of day and month, where a table leaves it open."
    )
    decimal: Literal[".", ","] | None = Field(
        None, description="The decimal mark, where a table leaves it open."
    )
    encoding: Annotated[str | None, Shown("NAME")] = Field(
        None, description="The encoding of a text file that is not UTF-8, such as cp1252."
    )
    sheet: Annotated[str | None, Shown("NAME")] = Field(
        None, description="The sheet of a workbook that has several."
    )


class Input(Reading):
    """Data with reading settings of its own, as a table in a job file gives it."""

    path: Data

    @model_validator(mode="before")
    @classmethod
    def _from_bare_path(cls, value: Any) -> Any:
        return value if isinstance(value, dict | Input) else {"path": value}


class Preparing(Settings):
    title = "The model"

    covariates: Annotated[
        tuple[Input, ...], BeforeValidator(_as_tuple), Shown("PATH", repeats=True)
    ] = Field((), description="Series known in advance, such as weather. May repeat.")
    holidays: Annotated[str | None, Shown("CODE")] = Field(
        None, description="Public holidays of a country or a region, such as DE or US-TX."
    )
    transform: Literal["auto", "none", "log", "asinh", "logit"] = Field(
        "auto", description="The scale to model on. By default, what validates best."
    )
    bounds: Annotated[
        Annotated[tuple[float, float], BeforeValidator(_parse_bounds)] | None, Shown("LOW,HIGH")
    ] = Field(
        None,
        description="Limits that no value passes, such as 0,1 or 0,inf. By default the only "
        "limit is zero, and only if no output was ever negative.",
    )
    annual: bool | None = Field(
        None, description="Give the mean a yearly cycle. By default, if it validates better."
    )
    screen: bool = Field(True, description="Treat meter glitches as missing.")
    latents: Annotated[int | None, Shown("M")] = Field(
        None, ge=0, le=200, description="Latent processes to share. By default, chosen from data."
    )
    kernel: Annotated[str | None, Shown("TEXT")] = Field(
        None, description="The kernel that fitting starts from, with lengths in steps."
    )
    context: Duration = Field(
        None, description="How much recent history a forecast is conditioned on."
    )
    plain: bool = Field(
        False,
        description="The Gaussian process alone: no transform, screening, mean, lags or "
        "calibration.",
    )
    seed: Annotated[int, Shown("N")] = Field(0, ge=0, description="Seeds every random draw.")


class Modelling(Preparing):
    title = "The model"

    family: Literal[*FAMILIES] = Field(  # type: ignore[valid-type]
        "slfm", description="How the outputs are related."
    )
    mixing: Data = Field(
        None, description="A mixing matrix H to use as given: a NetCDF on (outputs, latent)."
    )
    lags: bool | None = Field(
        None, description="Let outputs lead one another. By default, if it validates better."
    )
    delay: Duration = Field(
        None, description="How late observations arrive. Newer ones are hidden from each issue."
    )
    covariate_delay: Duration = Field(
        None, description="How long after its init_time a vintage of covariates arrives."
    )


class Publishing(Settings):
    title = "What to publish"

    quantiles: Annotated[
        tuple[float, ...],
        BeforeValidator(_split_commas),
        AfterValidator(_check_levels),
        Shown("LEVELS", repeats=True),
    ] = Field(
        DEFAULT_QUANTILES,
        description="Levels, such as 0.1,0.5,0.9. By default 0.05, the nine deciles and 0.95.",
    )
    samples: Annotated[int, Shown("N")] = Field(
        0, ge=0, le=10_000, description="Sample paths to draw, joint over time and outputs."
    )
    aggregates: Data = Field(
        None,
        description="Weighted sums to forecast too: a table of aggregate, output and weight, "
        "or a NetCDF of weights.",
    )


class Logging(Settings):
    title = "Running"

    log_format: Literal["text", "json"] = Field(
        "text", description="Log lines on stderr as text, or as one JSON object each."
    )


class Running(Logging):
    title = "Running"

    cluster: Annotated[Place, Shown("WHERE")] = Field(
        "auto",
        description="auto, none (in this process), local, a scheduler's address or a cluster file.",
    )
    workers: Annotated[int | None, Shown("N")] = Field(
        None, ge=1, description="Worker processes to start. By default, one a core."
    )


Horizon = Annotated[
    Duration, Field(description="How far ahead: a duration such as 48h or 7d, or a count of steps.")
]
At = Annotated[
    Time,
    Field(
        description="The init_time: the last time whose observation may be used, such as "
        "2024-03-01T12:00Z, or now. By default, the last time observed."
    ),
]
Out = Annotated[Place | None, Shown("PATH"), Field(description="Where to write the result.")]
Truth = Annotated[Data, Field(description="The observations to score the forecasts against.")]


class IngestSettings(Logging, Reading):
    out: Out = None


class FillSettings(Running, Preparing, Reading):
    out: Out = None


class FitSettings(Running, Modelling, Reading):
    horizon: Horizon = None
    out: Out = None
    at: At = None


class ForecastSettings(Publishing, FitSettings):
    model: Data = Field(
        None,
        description="A model saved by fit, to use in place of fitting. It is fitted and saved "
        "again when a new output appears.",
    )
    refit_after: Duration = Field(
        None,
        description="Fit again once the model is this old. With --model, the saved model is "
        "created or replaced.",
    )
    max_age: Duration = Field(
        None, description="Exit with status 75 if the newest observation is older than this."
    )
    catch_up: Duration = Field(
        None, description="First publish the issues missed since the latest one, this far apart."
    )


class BacktestSettings(Publishing, Running, Modelling, Reading):
    horizon: Horizon = None
    out: Out = None
    start: Time = Field(
        None, description="The first init_time. By default, as late as the issues allow."
    )
    every: Duration = Field(
        None,
        description="Between issues. 1d keeps the local time of day through a clock change, "
        "and 24h does not. By default, the horizon.",
    )
    count: Annotated[int | None, Shown("N")] = Field(
        None,
        ge=1,
        description="Issues to make. By default, all that fit after --start, or else up to 12.",
    )
    refit_after: Duration = Field(
        None,
        description="Fit again once the model is this old. By default, when the history has "
        "grown by a third or a year has passed.",
    )


class ReportSettings(Logging, Reading):
    out: Out = None
    truth: Truth = None
    output: Names = Field(
        (),
        description="An output to chart: a label, a pattern such as 'HUB_*', or lat=40 on a grid. "
        "May repeat. By default, nine from the largest to the smallest.",
    )
    heading: str | None = Field(None, description="The report's title.")


class ExportSettings(Logging):
    out: Out = None
    since: Time = Field(
        None, description="The first init_time to export. By default, only the latest issue."
    )
    until: Time = Field(None, description="The last init_time to export.")
    all_issues: bool = Field(False, description="Export every issue.")
    output: Names = Field(
        (),
        description="An output to export: a label, a pattern such as 'HUB_*', or lat=40 on a "
        "grid. May repeat. By default, all.",
    )
    part: Literal["forecast", "aggregates", "samples"] = Field(
        "forecast", description="What a CSV or Parquet file holds. NetCDF holds everything."
    )
    timezone: Annotated[Annotated[str, AfterValidator(_check_zone)] | None, Shown("ZONE")] = Field(
        None, description="Write times on this clock, with their offsets. By default, UTC."
    )


class StatusSettings(Logging, Reading):
    truth: Truth = None
    max_age: Duration = Field(
        None, description="Exit with status 75 if the latest issue is older than this."
    )


VERBS: dict[str, type[Settings]] = {
    "forecast": ForecastSettings,
    "fit": FitSettings,
    "backtest": BacktestSettings,
    "fill": FillSettings,
    "ingest": IngestSettings,
    "report": ReportSettings,
    "export": ExportSettings,
    "status": StatusSettings,
}
