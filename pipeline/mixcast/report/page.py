"""The report, a function for each section."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mixcast.errors import InputError
from mixcast.report import axes, plots
from mixcast.report.html import Markup, chart, document, table, tag
from mixcast.report.review import Review
from mixcast.scores import nominal_coverage

_FANS, _MOST_FANS, _WORST_FANS, _LATENTS, _ROWS, _NAMED = 9, 36, 3, 3, 10, 6


def render(review: Review, wanted: Sequence[str], title: str | None) -> str:
    name = review.data.attrs.get("source_variable")
    kind = "Backtest" if "observed" in review.data else "Forecast"
    title = title or (kind if name in (None, "", "value", "y") else f"{kind} of {name}")
    sections = {
        "Forecast": [*_forecast(review, wanted)],
        "Accuracy": [*_accuracy(review)],
        "Worst outputs": [*_worst(review)],
        "Shared patterns": [*_latents(review)],
        "Data quality": [*_quality(review)],
        "Provenance": [_provenance(review)],
    }
    anchors = {key: key.lower().replace(" ", "-") for key, parts in sections.items() if parts}
    links = tag("nav", *(tag("a", key, href=f"#{anchor}") for key, anchor in anchors.items()))
    body = (tag("section", tag("h2", key), *sections[key], id=at) for key, at in anchors.items())
    top = tag("header", tag("h1", title), tag("p", _span(review)), _tiles(review), links)
    return document(title, top, tag("main", *body))


def _span(review: Review) -> str:
    inits = review.data.init_time.values
    issued = f"Issued {_time(review, inits[-1])}"
    if len(inits) > 1:
        issued = (
            f"{len(inits):,} issues from {_time(review, inits[0])} to {_time(review, inits[-1])}"
        )
    return f"{issued}." + f" Times are in {review.clock}." * review.is_subdaily


def _tiles(review: Review) -> Markup:
    tiles = [
        (f"{np.isfinite(review.averages).sum():,}", "outputs forecast"),
        (_lead(review, -1), f"ahead, in steps of {review.record['data']['step']}"),
    ]
    if review.assessment:
        scores, target = review.assessment.table.loc["all"], nominal_coverage(review.levels)
        units = f" {review.units}" if review.units not in ("", "1") else ""
        tiles += [
            (_number(scores.relative_crps), "relative CRPS; naive is 1"),
            (_share(scores.coverage), f"of outcomes in the {target:.0%} interval"),
        ]
        if "variable" not in review.outputs.dims:  # whose units differ
            tiles.append(
                (
                    _number(scores.mae) + units,
                    f"mean absolute error; naive {_number(scores.naive_mae)}",
                )
            )
    return tag(
        "div.tiles", *(tag("div.tile", tag("b", big), tag("span", small)) for big, small in tiles)
    )


def _forecast(review: Review, wanted: Sequence[str]) -> Iterator[Markup]:
    shown = review.find(list(wanted)) if wanted else review.representative(_FANS)
    if len(shown) > _MOST_FANS:
        raise InputError(
            f"--output chooses {len(shown):,} outputs, and a report shows at most {_MOST_FANS}. "
            "Choose fewer, or use mixcast export."
        )
    issue, sums = review.issue(-1), list(review.data.indexes.get("aggregate", ()))
    text = f"The latest issue, of {_time(review, review.data.init_time.values[-1])}."
    if not wanted and len(shown) < np.isfinite(review.averages).sum():
        text += f" These {len(shown)} outputs are spread evenly from the largest to the smallest."
    if len(sums) > _FANS:
        text += f" The first {_FANS} of {len(sums):,} aggregates follow."
    yield tag("p", text)
    yield _legend(review)
    charts = [
        chart(name, None, plots.output_fan, review, output, issue)
        for output, name in zip(shown, review.names(shown), strict=True)
    ]
    for at, name in enumerate(sums[:_FANS]):
        charts.append(chart(name, "Aggregate", plots.aggregate_fan, review, at, issue))
    if axes.places(review.outputs):
        maps = [("Mean", "mean", 0), ("Mean", "mean", -1), ("Standard deviation", "std", -1)]
        for what, name, lead in maps:
            title = f"{what}, {_lead(review, lead)} ahead"
            charts.append(chart(title, None, plots.field, review, name, lead=lead))
    yield tag("div.charts", *charts)


def _legend(review: Review) -> Markup:
    centre = "median" if np.isclose(review.levels, 0.5).any() else "mean"
    keys = [("i", axes.INK, "history"), ("i", axes.BLUE, centre)]
    keys += [
        ("i.band", colour, f"{name} interval")
        for *_, colour, name in plots.bands(review.levels)[::-1]
    ]
    keys += [("i", axes.ORANGE, "outcome")] * bool(review.assessment)
    marks = (
        tag("span", tag(kind, style=f"background:{colour}"), name) for kind, colour, name in keys
    )
    return tag("div.legend", *marks)


def _accuracy(review: Review) -> Iterator[Markup]:
    if not (found := review.assessment):
        mend = "Pass later data as --truth to score them."
        yield tag("p", f"No outcomes are known for these forecasts yet. {mend}")
        return
    text = f"Scored on {_count(found.issues, 'issue')}"
    if found.issues < found.available:
        text += f", evenly spread over the {found.available:,} that have outcomes"
    yield tag(
        "p",
        f"{text}. CRPS is an error that judges the whole distribution. Here it is divided, output "
        "by output, by the mean absolute error of repeating the last season: the seasonal "
        "naive forecast.",
    )
    if found.issues < 5:
        yield tag(
            "p.caution", "So few issues are a small sample. A backtest gives steadier figures."
        )
    if review.record["data"]["realised_covariates"] and "observed" in review.data:
        yield tag("p.caution", "The covariates were realised values, which flatters these scores.")
    target = f"{nominal_coverage(review.levels):.0%}"
    sample = f" From {_count(found.sampled, 'issue')}." * (found.sampled < found.issues)
    charts = [
        chart("Skill by lead", "Lower is better.", plots.skill, review),
        chart(
            "Coverage by lead", f"Outcomes inside the {target} interval.", plots.coverage, review
        ),
        chart(
            "Calibration",
            f"Honest quantiles lie on the diagonal.{sample}",
            plots.calibration,
            review,
        ),
    ]
    if axes.places(review.outputs):
        notes = {
            "relative_crps": ("Relative CRPS", "Blue beats seasonal naive."),
            "coverage": ("Coverage", f"The target is {target}."),
            "mae": ("Mean absolute error", "Of the median."),
        }
        charts += [chart(*words, plots.field, review, name) for name, words in notes.items()]
    yield tag("div.charts", *charts)


def _worst(review: Review) -> Iterator[Markup]:
    if not (found := review.assessment) or review.outputs.size < 2:
        return
    relative = found.by_output.relative_crps.dropna()
    worst = found.by_output.loc[relative.nlargest(_ROWS).index]
    if worst.empty:
        return
    names = review.names(worst.index)
    beaten = (found.by_output.mae < found.by_output.naive_mae).sum()
    yield tag(
        "p",
        f"The median beats seasonal naive for {beaten:,} of {len(relative):,} outputs. "
        "These have the highest relative CRPS, and each chart shows that output's hardest issue.",
    )
    units = f" ({review.units})" if review.units not in ("", "1") else ""
    yield table(
        ["Output", "Relative CRPS", "Coverage", f"MAE{units}", f"Naive MAE{units}"],
        (
            [
                name,
                _number(row.relative_crps),
                _share(row.coverage),
                _number(row.mae),
                _number(row.naive_mae),
            ]
            for name, row in zip(names, worst.itertuples(), strict=True)
        ),
    )
    charts = []
    for name, output in zip(names, worst.index[:_WORST_FANS], strict=False):
        issue = int(found.hardest_issue[output])
        note = f"Issued {_time(review, review.data.init_time.values[issue])}"
        charts.append(chart(name, note, plots.output_fan, review, output, issue))
    yield tag("div.charts", *charts)


def _latents(review: Review) -> Iterator[Markup]:
    if not (count := min(review.latents, _LATENTS)):
        return
    total = review.record["model"].get("latents", review.latents)
    yield tag(
        "p",
        f"The outputs share {_count(total, 'latent pattern')}. For the leading {count}: the "
        "forecast departure from the usual profile, and the loadings, which say how strongly "
        "and in which direction each output follows it.",
    )
    is_cut = not axes.places(review.outputs) and review.outputs.size > _ROWS
    note = "The five highest and the five lowest." if is_cut else None
    yield tag(
        "div.charts",
        *(
            chart(f"Pattern {at + 1}", "Mean and 80% interval.", plots.latent, review, at)
            for at in range(count)
        ),
        *(
            chart(f"Loadings of pattern {at + 1}", note, plots.loadings, review, at)
            for at in range(count)
        ),
    )


def _quality(review: Review) -> Iterator[Markup]:
    skipped = np.flatnonzero(np.isnan(review.averages))
    text = "In the latest issue, every output has a forecast."
    if len(skipped):
        more = f" and {len(skipped) - _NAMED:,} more" * (len(skipped) > _NAMED)
        text = (
            f"The latest issue skipped {_count(len(skipped), 'output')} with too little recent "
            f"data: {'; '.join(review.names(skipped[:_NAMED]))}{more}."
        )
    counts = pd.Series(review.read("screened", -1))
    if not (total := int(counts.sum())):
        yield tag("p", f"{text} No value was screened out as a glitch.")
    else:
        most = counts[counts > 0].nlargest(_ROWS).astype(int)
        where = _count(int((counts > 0).sum()), "output")
        yield tag("p", f"{text} Screening treated {_count(total, 'value')} in {where} as missing.")
        yield table(["Output", "Values screened"], zip(review.names(most.index), most, strict=True))
    yield from (tag("p", note) for note in review.record["data"]["notes"])


def _provenance(review: Review) -> Markup:
    """The source goes by its file's name alone, since a report travels."""
    data, model, versions = (review.record[key] for key in ("data", "model", "versions"))
    choices = (
        f"{key} {value}" for key, value in model.items() if key not in ("id", "init_time", "span")
    )
    facts = {
        "Source": re.split(r"[/\\]", data["source"].rstrip("/"))[-1],
        "Context": f"{data['first']} to {data['last']}",
        "Covariates": ", ".join(data["covariates"]),
        "Model": ", ".join(choices).replace("_", " "),
        "Fitted": f"{model['init_time']}, id {model['id']}",
        "Software": ", ".join(f"{name} {version}" for name, version in versions.items()),
    }
    return tag(
        "dl",
        *(
            tag(kind, text)
            for key, value in facts.items()
            if value
            for kind, text in (("dt", key), ("dd", value))
        ),
    )


def _time(review: Review, stamp: Any) -> str:
    if isinstance(stamp, np.datetime64):
        stamp = pd.Timestamp(stamp, tz="UTC").tz_convert(review.clock)
    return stamp.strftime("%d %b %Y" + " %H:%M" * review.is_subdaily).lstrip("0")


def _lead(review: Review, at: int) -> str:
    lead = review.data.lead_time.values[at]
    if lead.dtype.kind != "m":
        names = {"1mo": "month", "1y": "year", "1 business day": "business day"}
        return _count(int(lead), names.get(review.record["data"]["step"], "step"))
    seconds = int(lead / np.timedelta64(1, "s"))
    if seconds % 86400 == 0 and seconds != 2 * 86400:
        return _count(seconds // 86400, "day")
    units = {"hour": 3600, "minute": 60, "second": 1}
    return next(_count(seconds // size, unit) for unit, size in units.items() if not seconds % size)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _number(value: float) -> str:
    """Three significant figures, or more where the whole part has them."""
    if not math.isfinite(value):
        return "n/a"
    if not 1e-4 <= abs(value) < 1e9:
        return f"{value:.3g}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def _share(value: float) -> str:
    return f"{value:.0%}" if math.isfinite(value) else "n/a"
