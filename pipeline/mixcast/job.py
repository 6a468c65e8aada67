"""Issuing forecasts: prepare -> project -> infer -> mix -> calibrate, laid out as Dask tasks.

Outputs go in blocks. A first pass adds up their projections, the latents are inferred in batches,
and a second pass mixes them back into each block, which its worker calibrates and writes.
"""

import logging
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask import delayed
from dask.delayed import Delayed
from numpy.typing import NDArray

import mixgp
from mixcast.cluster import Runner
from mixcast.feed import Feed, Window, digest
from mixcast.model import Model
from mixcast.product import SHOWN_LATENTS, Product, Sums, Wanted, produce
from mixcast.sources import Leads, Outputs, Stamp
from mixcast.stages import paths
from mixcast.stages.calibrate import Calibration, Outlook, calibrate
from mixcast.stages.infer import Process
from mixcast.stages.inputs import FEWEST_OBSERVATIONS, Observed, State
from mixcast.stages.mix import mix
from mixcast.stages.prepare import Design, Prepared, prepare
from mixcast.stages.project import bridge_before
from mixcast.strips import strips
from mixcast.tasks import Additive, constant, tree_sum

log = logging.getLogger(__name__)

_LATENTS_A_TASK = 16
_HELD_BYTES = 600 * 2**20  # of context, kept between the passes; any more is read twice
_MOST_SHOWN_STEPS = 168


@dataclass(frozen=True)
class Issue:
    """A forecast to be made."""

    init_time: Stamp
    leads: Leads
    model: Model
    window: Window
    lead_rows: NDArray  # where each lead lies in the span after the window
    recent_times: Any  # the observations that are published with it, for plots
    recent_rows: NDArray  # where they lie in the window, if they do
    exact_steps: int | None = None  # the latest, whose gaps are solved for, if not all can be

    @classmethod
    def at(cls, init_time: Stamp, horizon: int, model: Model, feed: Feed) -> "Issue":
        clock, origin = feed.clock, feed.origin(init_time)
        leads = clock.leads(init_time, horizon)
        # With a delay, the clock may have gone back since the origin.
        lead_rows = np.maximum(clock.step_of(init_time) + leads.offsets - origin - 1, 0)
        first = max(origin + 1 - model.about.context, model.about.first_step)
        window = feed.window(init_time, first, model.about.span, int(lead_rows.max()) + 1)
        shown = min(max(horizon, 2 * window.known.season), _MOST_SHOWN_STEPS)
        recent = clock.stamps_between(clock.shift(init_time, 1 - shown), init_time)
        recent_rows = clock.step_of(recent) - first
        return cls(init_time, leads, model, window, lead_rows, recent, recent_rows)


@dataclass(frozen=True)
class Census(Additive):
    """What the first pass saw."""

    digests: list[bytes]
    negative: bool
    screened: int
    skipped: list[NDArray]  # for each block, the outputs that get no forecast
    unfitted: int  # outputs that have data now, and had too little when the model was fitted


@dataclass(frozen=True)
class Conditioned:
    """An issue between the passes."""

    issue: Issue
    census: Census
    latent_forecasts: dict[str, NDArray]
    blocks: list[Delayed]
    inferred: Delayed


@dataclass(frozen=True)
class PreparedBlock:
    prepared: Prepared
    rows: NDArray
    skipped: NDArray


@dataclass(frozen=True)
class _Inferred:
    decoupling: mixgp.Decoupling
    posterior: mixgp.LatentPosterior
    outlook: Outlook
    dependence: paths.Dependence | None


def condition(
    issues: Sequence[Issue], product: Product, feed: Feed, runner: Runner, among: int = 1
) -> list[Conditioned]:
    """The first pass, for issues side by side. They are `among` so many that wait at once."""
    steps, source = max(issue.window.steps for issue in issues), feed.source
    layers = 1 + len(feed.covariates.own_names if feed.covariates else ())
    hold = among * steps * source.outputs.size * layers * source.dtype.itemsize <= _HELD_BYTES
    planned = [_prepare_project_infer(issue, product, hold) for issue in issues]
    graphs = runner.persist(*planned, stage="prepare, project and infer")
    facts = runner.compute(*(graph[0] for graph in graphs), stage="")
    results = []
    for issue, graph, (census, longest, latents) in zip(issues, graphs, facts, strict=True):
        if longest < issue.window.steps:  # more gaps than can be solved for in memory
            exact = longest if issue.exact_steps is None else issue.exact_steps // 4
            log.info("there are many gaps: interpolating those before the last %d steps", exact)
            results += condition([replace(issue, exact_steps=exact)], product, feed, runner, among)
            continue
        _, inferred, design, *held = graph
        observed = held or issue.window.blocks()
        blocks = prepare_blocks(issue.model, source.outputs, observed, design, issue.exact_steps)
        results.append(Conditioned(issue, census, latents, blocks, inferred))
    return results


def _prepare_project_infer(issue: Issue, product: Product, hold: bool) -> list[Delayed]:
    model, steps, span = issue.model, issue.window.steps, issue.model.about.span
    seed = zlib.crc32(f"{product.seed} {model.clock.format(issue.init_time)}".encode())
    from_errors = not model.about.settings["plain"] and paths.has_enough_errors(steps, span)
    draws = 0 if from_errors else product.paths
    process = model.process.starting_at(issue.window.known.first_step)
    decoupling = constant(process.decoupling(steps, span, draws, seed))

    design = delayed(model.recipe.design)(constant(issue.window.known))
    observed, outputs = issue.window.blocks(), issue.window.source.outputs
    blocks = prepare_blocks(model, outputs, observed, design, issue.exact_steps)
    longest, posterior = project_and_infer(decoupling, blocks, len(model.process.latents))
    pooled = constant(process), constant(model.calibration)
    inferred = delayed(_share)(decoupling, posterior, design, *pooled, product.paths - draws, seed)

    census = tree_sum([*map(delayed(_count), observed, blocks)])
    facts = delayed((census, longest, delayed(_latent_forecasts)(posterior, issue.lead_rows)))
    return [facts, inferred, design, *(observed if hold else [])]


def mix_and_calibrate(conditioned: Conditioned, wanted: Sequence[Delayed]) -> list[Delayed]:
    """The second pass: for each block, its variables and its part of the aggregates."""
    issue = conditioned.issue
    bounds = issue.model.bounds(conditioned.census.negative)
    rows = issue.lead_rows, issue.recent_rows
    return [
        delayed(_mix_and_calibrate)(
            block, index, conditioned.inferred, bounds, *rows, wanted[index]
        )
        for index, block in enumerate(conditioned.blocks)
    ]


def prepare_blocks(
    model: Model,
    outputs: Outputs,
    observed: Sequence[Delayed],
    design: Delayed,
    exact_steps: int | None = None,
) -> list[Delayed]:
    states, rotation = model.block_states(outputs), constant(model.rotation)
    pairs = zip(observed, states, strict=True)
    return [delayed(_prepare_block)(*pair, design, rotation, exact_steps) for pair in pairs]


def project_and_infer(
    decoupling: Delayed, blocks: Sequence[Delayed], latents: int
) -> tuple[Delayed, Delayed]:
    """The longest context whose gaps can be solved for, and the posterior if that is all of it."""
    summary = tree_sum(
        [delayed(_project)(decoupling, block, at) for at, block in enumerate(blocks)]
    )
    longest, solved = delayed(_solve_gaps, nout=2)(decoupling, summary)
    batches = (range(latents)[some] for some in strips(latents or 1, _LATENTS_A_TASK))
    return longest, tree_sum([delayed(_infer)(decoupling, solved, batch) for batch in batches])


def _prepare_block(
    observed: Observed, state: State, design: Design, rotation: NDArray, exact_steps: int | None
) -> PreparedBlock:
    prepared = prepare(observed, design, state)
    if exact_steps is not None:
        prepared = replace(prepared, residuals=bridge_before(prepared.residuals, exact_steps))
    skipped = ~prepared.fitted | np.isnan(prepared.values).all(axis=0)
    return PreparedBlock(prepared, state["rows"] @ rotation, skipped)


def _project(decoupling: mixgp.Decoupling, block: PreparedBlock, index: int) -> mixgp.Summary:
    return decoupling.summarise(block.prepared.residuals, block.rows, index)


def _solve_gaps(decoupling: mixgp.Decoupling, summary: mixgp.Summary) -> tuple[int, Any]:
    longest = summary.longest_context
    return longest, decoupling.solve(summary) if longest == len(summary.series) else None


def _infer(decoupling: mixgp.Decoupling, solved: mixgp.Summary | None, latents: range) -> Any:
    return solved and decoupling.infer(solved, latents)


def _share(
    decoupling: mixgp.Decoupling,
    posterior: mixgp.LatentPosterior | None,
    design: Design,
    process: Process,
    calibration: Calibration,
    count: int,
    seed: int,
) -> _Inferred | None:
    if posterior is None:
        return None
    series = posterior.series
    tied = paths.dependence(process, series, design.known.span, count, seed) if count else None
    return _Inferred(decoupling, posterior, calibration.outlook(series, design), tied)


def _mix_and_calibrate(
    block: PreparedBlock,
    index: int,
    inferred: _Inferred,
    bounds: tuple[float, float],
    lead_rows: NDArray,
    recent_rows: NDArray,
    wanted: Wanted,
) -> tuple[dict[str, NDArray], Sums | None]:
    mixed = mix(inferred.decoupling, inferred.posterior, block.prepared, block.rows, index)
    marginals = calibrate(mixed, inferred.outlook, bounds)
    arrays, sums = produce(wanted, mixed, marginals, inferred.dependence, lead_rows, block.skipped)

    values = block.prepared.values
    inside = (recent_rows >= 0) & (recent_rows < len(values))
    arrays["recent"] = np.where(inside[:, None], values.take(recent_rows, 0, mode="clip"), np.nan)
    arrays["screened"], arrays["loading"] = block.prepared.screened, _leading(block.rows)
    return arrays, sums


def _count(observed: Observed, block: PreparedBlock) -> Census:
    prepared = block.prepared
    seen = np.isfinite(prepared.values[:, ~prepared.fitted]).sum(axis=0)
    return Census(
        [digest(observed)],
        bool((prepared.values < 0).any()),
        int(prepared.screened.sum()),
        [np.flatnonzero(block.skipped)],
        int((seen >= FEWEST_OBSERVATIONS).sum()),
    )


def _latent_forecasts(posterior: mixgp.LatentPosterior | None, lead_rows: NDArray) -> Any:
    return posterior and {
        "latent_mean": _leading(posterior.mean[lead_rows]),
        "latent_std": _leading(np.sqrt(posterior.variance[lead_rows])),
    }


def _leading(by_latent: NDArray) -> NDArray:
    """The latents that are published, with NaN for any that the model lacks."""
    leading = np.full((len(by_latent), SHOWN_LATENTS), np.nan)
    leading[:, : by_latent.shape[1]] = by_latent[:, :SHOWN_LATENTS]
    return leading
