"""The report's plots, as `mixcast.plot`. Each draws on `ax`, or on a new figure, and returns it.

`store` is a forecast store's path or URL, or a Dataset. `truth` is any source; a backtest needs
none. `issue` is a position or an init_time.
"""

from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from mixcast.errors import InputError
from mixcast.report import axes
from mixcast.report.axes import BANDS, BLUE, INK, MUTED, ORANGE
from mixcast.report.choose import by_label
from mixcast.report.review import Assessment, Review
from mixcast.scores import MEANINGS, nominal_coverage

__all__ = ["calibration", "coverage", "fan", "field", "latent", "loadings", "skill"]
_BARS = 10


def fan(
    store: Any,
    output: Any = None,
    *,
    aggregate: str | None = None,
    issue: Any = -1,
    truth: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """One output's history, forecast bands and outcomes; by default the largest output's.

    `output` is a label or, on a grid, a dict such as `{"lat": 40, "lon": 255}`.
    """
    review = Review.of(store, truth)
    if aggregate is not None:
        if "aggregate" not in review.data.dims:
            raise InputError("This forecast has no aggregates. Make it with --aggregates.")
        at = by_label(review.data, ["aggregate"], [aggregate])["aggregate"][0]
        ax, name = aggregate_fan(review, at, review.issue(issue), ax), aggregate
    else:
        wishes = (
            [f"{k}={v}" for k, v in output.items()] if isinstance(output, dict) else [str(output)]
        )
        found = review.representative(1) if output is None else review.find(wishes)
        if len(found) != 1:
            raise InputError(f"{output!r} fits {len(found)} outputs, and a fan chart shows one.")
        ax, name = (
            output_fan(review, found[0], review.issue(issue), ax),
            review.names(found)[0],
        )
    ax.set_title(axes.printable(name), loc="left", color=INK, parse_math=False)
    ax.legend(
        loc="upper left",
        bbox_to_anchor=(0, -0.09),
        ncols=6,
        frameon=False,
        fontsize=9,
        columnspacing=1.2,
        handlelength=1.4,
        borderaxespad=0,
    )
    return ax


def skill(store: Any, *, truth: Any = None, ax: Axes | None = None) -> Axes:
    """CRPS by lead, over the seasonal naive forecast's mean absolute error. Lower is better."""
    ax, scores = _by_lead(store, truth, "relative_crps", ax, "relative CRPS")
    _reference(ax, 1, "seasonal naive")
    ax.set_ylim(0, 1.12 * np.nanmax([1, *scores]))
    return ax


def coverage(store: Any, *, truth: Any = None, ax: Axes | None = None) -> Axes:
    """The share of outcomes inside the 80% interval, by lead."""
    review = Review.of(store, truth)
    ax, scores = _by_lead(review, None, "coverage", ax, "outcomes inside")
    target = nominal_coverage(review.levels)
    _reference(ax, target, "target")
    ax.set_ylim(max(0, np.nanmin([target - 0.3, *scores - 0.05])), 1.02)
    ax.yaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 10]))
    ax.yaxis.set_major_formatter(ticker.PercentFormatter(1, 0))
    return ax


def calibration(store: Any, *, truth: Any = None, ax: Axes | None = None) -> Axes:
    """The share of outcomes below each quantile, which should equal its level."""
    review = Review.of(store, truth)
    below, ax = _assessed(review).below, axes.styled(ax, "quantile level", "outcomes below")
    ax.plot([0, 1], [0, 1], color=MUTED, linewidth=1, linestyle=(0, (4, 3)))
    ax.plot(review.levels, below, "o-", color=BLUE, linewidth=1.6, markersize=4)
    ax.set(xlim=(0, 1), ylim=(0, 1))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(ticker.PercentFormatter(1, 0))
    return ax


def latent(store: Any, index: int = 0, *, issue: Any = -1, ax: Axes | None = None) -> Axes:
    """The forecast of one latent process, counted from 0, with its 80% interval."""
    review = _with_latent(store, index)
    one = review.data.isel(init_time=review.issue(issue), latent=index)
    mean, spread = one.latent_mean.values, 1.2816 * one.latent_std.values
    ax = axes.styled(ax)
    x = axes.time_axis(ax, one.valid_time.values, review.clock)
    ax.axhline(0, color=MUTED, linewidth=0.7)
    _band(ax, x, mean - spread, mean + spread, BANDS[1], "80%")
    _line(ax, x, mean, BLUE, "mean")
    return ax


def loadings(store: Any, index: int = 0, *, issue: Any = -1, ax: Axes | None = None) -> Axes:
    """How a latent moves the outputs: a map if they have places, else the strongest as bars."""
    review = _with_latent(store, index)
    at = review.issue(issue)
    weights = review.read("loading", at)[:, index]
    ax = axes.styled(ax)
    if axes.places(review.outputs):
        weights = np.where(np.isfinite(review.averages), weights, np.nan)
        reach = np.nanmax([1e-12, np.nanmax(np.abs(weights))])
        axes.draw_map(ax, review.outputs, weights, "", cmap="RdBu", vmin=-reach, vmax=reach)
        return ax
    ranked = np.argsort(weights)[: np.isfinite(weights).sum()]
    if len(ranked) > _BARS:
        ranked = np.r_[ranked[: _BARS // 2], ranked[-_BARS // 2 :]]
    ax.barh(
        range(len(ranked)), weights[ranked], 0.7, color=np.where(weights[ranked] < 0, ORANGE, BLUE)
    )
    names = [axes.printable(name, 24) for name in review.names(ranked)]
    ax.set_yticks(range(len(ranked)), names, parse_math=False)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(5))
    ax.grid(False)
    ax.axvline(0, color=MUTED, linewidth=0.7)
    return ax


def field(
    store: Any,
    name: str = "mean",
    *,
    lead: int = -1,
    issue: Any = -1,
    truth: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """A map of the forecast's `mean` or `std` at one lead, or of a score such as `coverage`."""
    review = Review.of(store, truth)
    if not axes.places(review.outputs):
        raise InputError("A map needs outputs on a grid, or with coordinates lat and lon.")
    if name in ("mean", "std"):
        values = review.read(f"forecast_{name}", review.issue(issue), {"lead_time": [lead]})[0]
    elif name in MEANINGS:
        values = _assessed(review).by_output[name].to_numpy()
    else:
        raise InputError(f"A map shows one of mean, std, {', '.join(MEANINGS)}, and not {name!r}.")
    unitless = name in ("relative_crps", "coverage")
    low, high = np.nanpercentile(values, [1, 99]) if np.isfinite(values).any() else (0, 1)
    colours = {"cmap": "viridis" if name == "mean" else "Blues", "vmin": low, "vmax": high}
    if name == "relative_crps":
        colours = {"cmap": "RdBu_r", "vmin": 0, "vmax": 2}
    ax = axes.styled(ax)
    axes.draw_map(ax, review.outputs, values, "" if unitless else review.units, **colours)
    return ax


def output_fan(review: Review, output: int, issue: int, ax: Axes | None) -> Axes:
    region = review.region_of(output)
    mean, quantiles = (
        review.read(f"forecast_{key}", issue, region)[:, 0] for key in ("mean", "quantile")
    )
    return _fan(review, issue, mean, quantiles, review.observed(issue, output), ax)


def aggregate_fan(review: Review, aggregate: int, issue: int, ax: Axes | None) -> Axes:
    one = review.data.isel(init_time=issue, aggregate=aggregate)
    observed = review.summed(issue).reindex(columns=[one["aggregate"].item()]).to_numpy()[:, 0]
    return _fan(
        review, issue, one.aggregate_mean.values, one.aggregate_quantile.values, observed, ax
    )


def bands(levels: np.ndarray) -> list[tuple[int, int, str, str]]:
    """Up to three intervals, widest first: their levels' positions, a colour and a name."""
    pairs = [(i, j) for i, j in np.argwhere(np.isclose(levels[:, None] + levels, 1)) if i < j]
    pairs = pairs or [(0, len(levels) - 1)] * (len(levels) > 1)
    nearest = (min(pairs, key=lambda p: abs(levels[p[0]] - low)) for low in (0, 0.1, 0.26) if pairs)
    return [
        (i, j, colour, f"{100 * (levels[j] - levels[i]):.4g}%")
        for (i, j), colour in zip(dict.fromkeys(nearest), BANDS, strict=False)
    ]


def _fan(
    review: Review,
    issue: int,
    mean: np.ndarray,
    quantiles: np.ndarray,
    observed: np.ndarray,
    ax: Axes | None,
) -> Axes:
    one, ax = review.data.isel(init_time=issue), axes.styled(ax, ylabel=review.units)
    past = one.recent_time.values
    recent, outcome = np.split(observed, [len(past)])
    x = axes.time_axis(ax, np.concatenate([past, one.valid_time.values]), review.clock)
    before, after = x[: len(past)], x[len(past) :]
    ax.axvline(before[-1], color=MUTED, linewidth=0.7, linestyle=(0, (2, 2)))
    _line(ax, before, recent, INK, "history")
    is_median = np.isclose(review.levels, 0.5)
    centre = quantiles[:, is_median.argmax()] if is_median.any() else mean
    _line(ax, after, centre, BLUE, "median" if is_median.any() else "mean")
    for lower, upper, colour, name in bands(review.levels):
        _band(ax, after, quantiles[:, lower], quantiles[:, upper], colour, name)
    if np.isfinite(outcome).any():
        _line(ax, after, outcome, ORANGE, "outcome")
    ax.set_xlim(x[0], x[-1] + 0.01 * (x[-1] - x[0]))
    return ax


def _line(ax: Axes, x: np.ndarray, y: np.ndarray, colour: str, label: str) -> None:
    seen = np.pad(np.isfinite(y), 1)
    alone = seen[1:-1] & ~seen[:-2] & ~seen[2:]  # between gaps, where a line shows nothing
    dots: dict[str, Any] = (
        {"marker": "o", "markersize": 3, "markevery": alone} if alone.any() else {}
    )
    ax.plot(x, y, color=colour, linewidth=1.4, label=label, **dots)


def _band(
    ax: Axes, x: np.ndarray, low: np.ndarray, high: np.ndarray, colour: str, label: str
) -> None:
    if len(x) == 1:
        ax.vlines(x, low, high, colour, linewidth=10, label=label, zorder=1)
    else:
        ax.fill_between(x, low, high, color=colour, linewidth=0, label=label)


def _by_lead(
    store: Any, truth: Any, name: str, ax: Axes | None, label: str
) -> tuple[Axes, np.ndarray]:
    review = Review.of(store, truth)
    scores = _assessed(review).table[name].to_numpy()[:-1]
    ax = axes.styled(ax, ylabel=label)
    _line(ax, axes.lead_axis(ax, review.data.lead_time.values), scores, BLUE, label)
    ax.set_xlim(left=0)
    return ax, scores


def _reference(ax: Axes, level: float, name: str) -> None:
    ax.axhline(level, color=MUTED, linewidth=1, linestyle=(0, (4, 3)))
    where = ("axes fraction", "data")
    ax.annotate(name, (0, level), (2, 3), where, "offset points", color=MUTED, fontsize=9)


def _assessed(review: Review) -> Assessment:
    if review.assessment is None:
        raise InputError("No outcome is known for these issues. Pass truth= with later data.")
    return review.assessment


def _with_latent(store: Any, index: int) -> Review:
    review = Review.of(store)
    if not 0 <= index < review.latents:
        raise InputError(f"There is no latent {index}: the forecast shows {review.latents}.")
    return review
