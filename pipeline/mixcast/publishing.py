"""The second pass of some issues, ending in one commit to a store or in a Dataset."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from dask import delayed
from numpy.typing import NDArray

from mixcast.cluster import Runner, timed
from mixcast.errors import InputError
from mixcast.feed import Feed
from mixcast.job import Conditioned, mix_and_calibrate
from mixcast.product import SHOWN_LATENTS, Product, Sums
from mixcast.records import record_of, skipped_outputs
from mixcast.scores import MEANINGS, Scoreboard, Tally
from mixcast.sources import Stamp
from mixcast.store.forecasts import ForecastStore
from mixcast.store.schema import forecast_template, placeholder, with_values
from mixcast.tasks import Additive, Collector, assemble, constant, tree_sum
from mixcast.truth import outcomes

log = logging.getLogger(__name__)

_FURTHER_NAMES = {
    *("recent", "recent_step", "recent_time", "screened", "loading", "latent_mean", "latent_std"),
    *("member_weight", "weight_column", "observed", "naive", "score"),
    *(f"score_{name}" for name in (*MEANINGS, "by_lead", "overall")),
}


@dataclass(frozen=True)
class _Done(Additive):
    written: list[Any]
    sums: Sums | None = None
    board: Scoreboard | None = None


def check_publishable(
    init_time: Stamp, horizon: int, product: Product, feed: Feed, store: ForecastStore | None
) -> None:
    """Refuse now what would be refused after a fit, which may have replaced a saved model."""
    template = _core_template([init_time], horizon, product, feed)
    if store:
        store.draft(template, feed.source.outputs.chunks)  # never committed


def publish(
    issues: Sequence[Conditioned],
    product: Product,
    feed: Feed,
    runner: Runner,
    store: ForecastStore | None,
    backtest: Mapping[str, Any] | None = None,
) -> xr.Dataset | None:
    """Mix, calibrate and write. Without a store, the issues are returned.

    Those of a `backtest` are scored as well, and record what it says.
    """
    outputs, scored = feed.source.outputs, backtest is not None
    records = [
        record_of(it, product, feed) | ({"backtest": backtest} if scored else {}) for it in issues
    ]
    # One issue of a backtest may fall in an outage.
    alive = (it for it in reversed(issues) if len(skipped_outputs(it, outputs)) < outputs.size)
    _report_skipped(next(alive, issues[-1]), product, feed)
    template = _template(issues, product, feed, scored)
    draft = store.draft(template, outputs.chunks) if store else None
    writer = constant(draft.writer if draft else Collector())
    wanted = [constant(part) for part in product.by_block(outputs)]

    tasks, tallies = [], []
    for slot, conditioned in enumerate(issues):
        issue, blocks = conditioned.issue, mix_and_calibrate(conditioned, wanted)
        truth = (
            outcomes(feed.source, issue.window.cutoff, issue.leads.valid_time)
            if scored
            else [None] * len(blocks)
        )
        writes = [
            delayed(_write, nout=2)(made, seen, product.levels, writer, slot, block.region)
            for block, made, seen in zip(outputs.blocks, blocks, truth, strict=True)
        ]
        tasks.append(delayed(_finish)(tree_sum([write[0] for write in writes]), product.levels))
        tallies.append([write[1] for write in writes] if scored else [])
    scores = [
        delayed(_write_scores)(tree_sum(over_issues), writer, outputs.blocks[index].region)
        for index, over_issues in enumerate(zip(*tallies, strict=True))
    ]
    finished, scoring = runner.compute(
        tasks, tree_sum(scores) if scores else None, stage="mix and calibrate"
    )

    small = [
        issue.latent_forecasts | sums for issue, (_, sums) in zip(issues, finished, strict=True)
    ]
    whole = {name: np.stack([values[name] for values in small]) for name in small[0]}
    written = [part for parts, _ in finished for part in parts]
    if scoring:
        table = scoring.board.table().to_numpy()
        whole |= {"score_by_lead": table[:-1], "score_overall": table[-1]}
        written += scoring.written
    if not draft:
        return with_values(template, whole | assemble(written, template.variables), records)
    with timed("publish"):
        draft.commit(whole, records)
    return None


def _write(
    made: tuple[dict[str, NDArray], Sums | None],
    truth: Any,
    levels: NDArray,
    writer: Any,
    slot: int,
    region: Mapping[str, slice],
) -> tuple[_Done, Tally | None]:
    (arrays, sums), tally = made, None
    if truth is not None:
        observed, naive = (values.astype(np.float32) for values in truth)
        arrays = arrays | {"observed": observed, "naive": naive}
        tally = Tally.of(
            observed, naive, arrays["forecast_mean"], arrays["forecast_quantile"], levels
        )
    return _Done([writer.write(slot, region, arrays)], sums), tally


def _finish(done: _Done, levels: NDArray) -> tuple[list[Any], dict[str, NDArray]]:
    return done.written, done.sums.summaries(levels) if done.sums else {}


def _write_scores(tally: Tally, writer: Any, region: Mapping[str, slice]) -> _Done:
    scores = {f"score_{name}": values for name, values in tally.by_output().items()}
    return _Done([writer.write(None, region, scores)], board=tally.by_lead())


def _report_skipped(conditioned: Conditioned, product: Product, feed: Feed) -> None:
    outputs, window = feed.source.outputs, conditioned.issue.window
    skipped = skipped_outputs(conditioned, outputs)
    if len(skipped) == outputs.size:
        raise InputError(
            f"{feed.source.description}: no output has enough data in the {window.steps:,} steps "
            f"up to {feed.clock.format(window.cutoff)}. Give an earlier init_time, or newer data."
        )
    if conditioned.census.screened:
        log.info("screened out %d values as glitches", conditioned.census.screened)
    if not len(skipped):
        return
    log.info(
        "no forecast for %s: too little recent data",
        _listed(outputs.names(skipped[:5]), len(skipped)),
    )
    if product.aggregates:
        lacking = product.aggregates.weights[:, skipped].tocsr()
        for row in np.flatnonzero(np.diff(lacking.indptr)):
            members = skipped[lacking.indices[lacking.indptr[row] : lacking.indptr[row + 1]]]
            names = _listed(outputs.names(members[:5]), len(members))
            log.warning(
                "aggregate %s is NaN: no forecast for %s", product.aggregate_labels[row], names
            )


def _listed(names: list[str], count: int) -> str:
    return ", ".join(names) + (f" and {count - len(names):,} more" if count > len(names) else "")


def _core_template(
    init_times: Sequence[Stamp], horizon: int, product: Product, feed: Feed
) -> xr.Dataset:
    source, leads = feed.source, [feed.clock.leads(time, horizon) for time in init_times]
    if taken := _FURTHER_NAMES.intersection(source.outputs.coords.variables):
        raise InputError(
            f"{source.description} has a coordinate called {min(taken)!r}, a name that the result "
            "needs for itself. Rename it in the source."
        )
    return forecast_template(
        np.array(init_times),
        leads[0].lead_time,
        np.stack([each.valid_time for each in leads]),
        source.outputs.coords,
        product.levels.tolist(),
        product.samples,
        product.aggregate_labels,
        source.attrs,
        source.name,
        source.outputs.dims,
    )


def _template(
    issues: Sequence[Conditioned], product: Product, feed: Feed, scored: bool
) -> xr.Dataset:
    source, outputs, made = feed.source, feed.source.outputs, [each.issue for each in issues]
    times = [issue.init_time for issue in made]
    template = _core_template(times, len(made[0].lead_rows), product, feed)
    recent = np.stack([issue.recent_times for issue in made])
    template = template.assign_coords(recent_time=(("init_time", "recent_step"), recent))
    each, leads = {"init_time": len(made)}, {"lead_time": len(made[0].lead_rows)}
    every, latents = dict(zip(outputs.dims, outputs.shape, strict=True)), {"latent": SHOWN_LATENTS}
    units = {key: source.attrs[key] for key in source.attrs.keys() & {"units"}}
    extra = {
        "recent": placeholder(
            each | {"recent_step": recent.shape[1]} | every,
            long_name="the latest observations",
            **units,
        ),
        "screened": placeholder(each | every, long_name="values screened out of the context"),
        "loading": placeholder(each | every | latents, long_name="weight on each leading latent"),
        "latent_mean": placeholder(each | leads | latents, long_name="forecast mean of a latent"),
        "latent_std": placeholder(each | leads | latents, long_name="forecast spread of a latent"),
    }
    if product.aggregates:
        extra["member_weight"] = placeholder(
            each | every | {"weight_column": len(product.aggregate_labels)},
            long_name="weight in each aggregate, in the order of the record's members",
        )
    if scored:
        template = template.assign_coords(score=np.array([*MEANINGS], object))
        scores = {"score": len(MEANINGS)}
        extra |= {
            f"score_{name}": placeholder(every, long_name=text) for name, text in MEANINGS.items()
        }
        extra |= {
            "observed": placeholder(each | leads | every, long_name="what came to pass", **units),
            "naive": placeholder(
                each | leads | every, long_name="the last season, repeated", **units
            ),
            "score_by_lead": placeholder(leads | scores, long_name="scores over all outputs"),
            "score_overall": placeholder(scores, long_name="scores over all outputs and leads"),
        }
    return template.assign(extra)
