"""The look of all plots, set on each axes so that the caller's rcParams stay as they are."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib import dates, ticker
from matplotlib.axes import Axes

from mixcast.sources import Outputs

INK, MUTED, RULE = "#1c2733", "#5d6b7a", "#e3e8ee"
BLUE, ORANGE = "#1f63b5", "#d9600f"
BANDS = ("#dbe8f7", "#b9d2ef", "#8fb6e4")  # from the widest inwards
_EPOCH = "days since 1970-01-01"


def styled(ax: Axes | None, xlabel: str = "", ylabel: str = "") -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(7, 3.6), layout="constrained")[1]
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.spines["bottom"].set_color(RULE)
    ax.tick_params(colors=MUTED, labelsize=9, length=0, pad=4)
    ax.grid(axis="y", color=RULE, linewidth=0.7)
    ax.set_axisbelow(True)
    ax.yaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
    ax.yaxis.set_major_formatter(lambda value, _: f"{value + 0:,.7g}".replace("-", "\u2212"))
    ax.set_xlabel(xlabel, color=MUTED, fontsize=9, parse_math=False)
    ax.set_ylabel(printable(ylabel), color=MUTED, fontsize=9, parse_math=False)
    return ax


def printable(label: str, limit: int = 60) -> str:
    label = "".join(letter if letter.isprintable() else " " for letter in label)
    return label if len(label) <= limit else f"{label[: limit // 2]}…{label[1 - limit // 2 :]}"


def time_axis(ax: Axes, stamps: np.ndarray, timezone: str) -> np.ndarray:
    """Labels the x axis with dates, and gives each stamp's position along it."""
    if stamps.dtype.kind == "M":
        locator = dates.AutoDateLocator(timezone, minticks=3, maxticks=7)
        formats = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%S"]
        at_starts = ["", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M"]
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(
            dates.ConciseDateFormatter(locator, timezone, formats, None, at_starts, False)
        )
        return dates.date2num(stamps)
    import cftime

    days = np.asarray(cftime.date2num(stamps, _EPOCH), float)
    form = "%Y" if np.ptp(days) > 2000 else "%Y-%m" if np.ptp(days) > 200 else "%m-%d %Hh"
    every = slice(len(days) // 10, None, len(days) // 4 + 1)
    ax.set_xticks(days[every], [stamp.strftime(form) for stamp in stamps[every]])
    return days


def lead_axis(ax: Axes, leads: np.ndarray) -> np.ndarray:
    unit, ahead = "steps", leads
    if leads.dtype.kind == "m":
        minutes = leads / np.timedelta64(1, "m")
        unit = "days" if minutes[-1] > 96 * 60 else "hours" if minutes[-1] > 120 else "minutes"
        ahead = minutes / {"days": 1440, "hours": 60, "minutes": 1}[unit]
    ax.set_xlabel(f"{unit} ahead", color=MUTED, fontsize=9)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(7, steps=[1, 2, 5, 10], integer=True))
    if unit == "hours" and ahead[-1] >= 18:
        ax.xaxis.set_major_locator(ticker.MultipleLocator(6 if ahead[-1] <= 36 else 12))
    return ahead


def places(outputs: Outputs) -> tuple[xr.DataArray, xr.DataArray] | None:
    """The x and y of the outputs, if they lie on a grid or have a longitude and a latitude."""
    coords = {str(name).lower(): each for name, each in outputs.coords.coords.items()}
    for names in (("lon", "lat"), ("longitude", "latitude"), ("x", "y"), outputs.dims[:-3:-1]):
        found = [coords[name.lower()] for name in names if name.lower() in coords]
        if len(found) == 2 and all(each.dtype.kind in "fiu" and each.size > 1 for each in found):
            return found[0], found[1]
    return None


def draw_map(ax: Axes, outputs: Outputs, values: np.ndarray, label: str, **colours: Any) -> None:
    """Any further dimension, such as `variable`, is shown at its first label."""
    found = places(outputs)
    assert found
    x, y = found
    field = xr.DataArray(values.reshape(outputs.shape), dims=outputs.dims)
    first = {dim: 0 for dim in outputs.dims if dim not in (*x.dims, *y.dims)}
    label = " ".join([*(str(outputs.labels[dim][0]) for dim in first), label])
    field = field.isel(first)
    if x.ndim == y.ndim == 1 and field.ndim == 2:
        field = field.transpose(*y.dims, *x.dims)[np.argsort(y.values), np.argsort(x.values)]
        drawn: Any = ax.pcolormesh(np.sort(x), np.sort(y), field, rasterized=True, **colours)
    else:
        size = np.clip(6000 / field.size, 1, 45)
        east, north = (each.variable.set_dims(field.sizes).values.ravel() for each in found)
        drawn = ax.scatter(
            east, north, size, field.values.ravel(), lw=0, rasterized=True, **colours
        )
    ax.grid(False)
    ax.set_facecolor("#e9edf1")
    ax.set_xlabel(printable(str(x.name)), parse_math=False)
    ax.set_ylabel(printable(str(y.name)), parse_math=False)
    bar = ax.figure.colorbar(drawn, ax=ax, pad=0.02, aspect=24)
    bar.set_label(printable(label), color=MUTED, fontsize=9, parse_math=False)
    bar.ax.spines[:].set_visible(False)
    bar.ax.tick_params(colors=MUTED, labelsize=9, length=0)
