"""`mixcast fill`: the process's posterior at the gaps, one stretch of the history at a time."""

import json
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from dask import delayed
from dask.delayed import Delayed
from numpy.typing import NDArray

import mixgp
from mixcast.feed import Feed, open_data
from mixcast.fitting import fit
from mixcast.job import PreparedBlock, prepare_blocks, project_and_infer
from mixcast.model import Model
from mixcast.records import contents_of, require_same, versions
from mixcast.settings import FillSettings, FitSettings
from mixcast.sources import Clock, Stamp
from mixcast.stages.inputs import season_of
from mixcast.stages.mix import mix
from mixcast.store.arrays import to_json
from mixcast.store.filled import TIMES_IN_A_CHUNK, filled_store
from mixcast.store.places import redact
from mixcast.store.root import open_dataset
from mixcast.store.schema import RECORD, filled_template, with_values
from mixcast.strips import strips
from mixcast.tasks import Collector, assemble, constant, open_workspace
from mixcast.terms import model_settings
from mixcast.verbs.common import cpu_seconds, optional, passing_model_store

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(5)


def run(data: Any, given: FillSettings) -> xr.Dataset:
    settings = FitSettings.model_validate(dict(given) | {"lags": False})
    source = open_data(data, settings)
    feed, clock, outputs = Feed.of(source, settings), source.clock, source.outputs
    times = clock.stamps_between(*source.extent())
    first, last = int(clock.step_of(times).min()), _safely_after(times[-1], clock)
    horizon = max(min(season_of(clock.periods), len(times) // 8), 1)
    template = filled_template(
        times, outputs.coords, outputs.dims, source.attrs, source.name, time_dim=source.time_dim
    )
    # Observed values pass through unchanged, so they keep their precision.
    blank = template["filled"]
    template["filled"] = blank.copy(data=np.broadcast_to(source.dtype.type(np.nan), blank.shape))

    with (
        optional(filled_store, settings.out) as store,
        open_workspace(
            settings, feed.locations, store, 2 * cpu_seconds(source, fits=1)
        ) as workspace,
    ):
        runner, feed = workspace.runner, feed.restaged(first, last, 0, workspace)
        made_with = model_settings(settings) | {
            "data": contents_of(feed.window(last, first, 0), runner)
        }
        if store and store.record:
            require_same(
                redact(str(settings.out)), store.record["made_with"], made_with, "Give a new --out."
            )
            return open_dataset(str(settings.out), "filled")
        with passing_model_store(store) as models:
            model = fit(
                feed, source.last_observed(), horizon, settings, workspace, models, calibrated=False
            )
        draft = store.draft(template, outputs.chunks) if store else None
        writer = constant(draft.writer if draft else Collector())
        done = _fill_stretches(model, feed, times, writer, runner)
        totals = np.sum([count for _, count in done], axis=0).tolist()
        counts = dict(zip(("gaps", "screened", "left"), totals, strict=True))
        record = {
            "versions": versions(),
            "made_with": made_with,
            "model": model.choices(),
            **counts,
        }
        if draft:
            draft.commit(record)
            return open_dataset(str(settings.out), "filled")
    values = assemble([written for written, _ in done], template.variables)
    return with_values(template, values).assign_attrs({RECORD: to_json(record)})


def describe(filled: xr.Dataset, settings: FillSettings) -> str:
    record = json.loads(filled.attrs[RECORD])
    text = "filled {gaps:,} gaps and {screened:,} glitches"
    if record["left"]:
        text += ", and left {left:,} gaps in outputs with too little data"
    return f"{redact(str(settings.out))}: {text.format(**record)}"


def _safely_after(time: Stamp, clock: Clock) -> Stamp:
    """Past a stamp that came a little late for this time, or a clock that has gone back."""
    return clock.shift(time, clock.slack + 1)


def _fill_stretches(model: Model, feed: Feed, times: Any, writer: Any, runner: Any) -> list[Any]:
    """Each chunk of times is conditioned on half a context either side of it."""
    source, margin, steps = feed.source, model.about.context // 2, feed.clock.step_of(times)
    noise = float(mixgp.predictor(model.process.private, 64, 1).variance[0] ** 0.5)
    stretches = strips(len(times), TIMES_IN_A_CHUNK)
    windows = [
        feed.window(
            _safely_after(times[: stretch.stop + margin][-1], feed.clock),
            int(max(steps[stretch].min() - margin, steps.min())),
            0,
        )
        for stretch in stretches
    ]
    designs = [delayed(model.recipe.design)(constant(window.known)) for window in windows]
    smoothers = [constant(model.process.decoupling(window.steps, None)) for window in windows]

    def inferred(at: int, exact_steps: int | None = None) -> Delayed:
        blocks = prepare_blocks(
            model, source.outputs, windows[at].blocks(), designs[at], exact_steps
        )
        return project_and_infer(smoothers[at], blocks, len(model.process.latents))[1]

    posteriors = list(
        runner.persist(*map(inferred, range(len(windows))), stage="project and infer")
    )
    unsolved = runner.compute(*map(delayed(operator.not_), posteriors), stage="")
    for at in np.flatnonzero(unsolved).tolist():
        # Too many gaps to solve for together, so the latents come from interpolated data.
        (posteriors[at],) = runner.persist(inferred(at, 0), stage="project and infer")

    tasks = []
    for at, stretch in enumerate(stretches):
        rows = steps[stretch] - windows[at].known.first_step
        blocks = prepare_blocks(model, source.outputs, windows[at].blocks(), designs[at])
        observed = source.read_at(times[stretch])
        for block in source.outputs.blocks:
            pair = blocks[block.index], observed[block.index]
            filled = delayed(_fill)(
                smoothers[at], posteriors[at], *pair, rows, model.bounds(), noise
            )
            tasks.append(delayed(_write)(filled, writer, {source.time_dim: stretch} | block.region))
    return list(runner.compute(*tasks, stage="mix"))


def _fill(
    decoupling: mixgp.Decoupling,
    posterior: mixgp.LatentPosterior,
    block: PreparedBlock,
    observed: NDArray,
    rows: NDArray,
    bounds: tuple[float, float],
    noise: float,
) -> tuple[NDArray, NDArray, NDArray]:
    prepared = block.prepared
    absent, unused = np.isnan(observed), np.isnan(prepared.values[rows])
    wanted = (absent | unused) & prepared.fitted
    filled, std = observed.copy(), np.where(absent, np.float32(np.nan), np.float32(0))
    if wanted.any():
        mixed = mix(decoupling, posterior, prepared, block.rows, 0)
        times, outputs = np.nonzero(wanted)
        at = rows[times], outputs
        # One pass of a repeated hour may be missing, though the step that both share is not.
        spread = np.where(unused[wanted], mixed.std[at], noise)
        values = np.clip(prepared.restore(mixed.mean[at] + _NODES[:, None] * spread, *at), *bounds)
        filled[wanted] = mean = np.average(values, 0, _WEIGHTS)
        std[wanted] = np.sqrt(np.average((values - mean) ** 2, 0, _WEIGHTS))
    counts = [wanted & absent, wanted & ~absent, absent & ~wanted]
    return filled, std, np.array([np.count_nonzero(count) for count in counts])


def _write(made: tuple[NDArray, NDArray, NDArray], writer: Any, region: Mapping[str, slice]) -> Any:
    filled, std, counts = made
    shape = [part.stop - part.start for part in region.values()]
    return writer.write(
        None, region, {"filled": filled.reshape(shape), "filled_std": std.reshape(shape)}
    ), counts
