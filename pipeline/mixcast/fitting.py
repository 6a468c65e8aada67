"""Fitting, laid out as Dask tasks.

What outputs share is learned from a panel of them. One pass over the blocks then learns each
output's own state and projects the history, and each latent's kernel is a task.
"""

import hashlib
import json
import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask import delayed
from dask.delayed import Delayed
from numpy.typing import NDArray

import mixgp
from mixcast.errors import InputError
from mixcast.feed import Feed, Window, digest
from mixcast.model import About, HeldStates, Model, mixing_digest
from mixcast.settings import Modelling, Preparing
from mixcast.sources import Stamp
from mixcast.sources.durations import duration_text
from mixcast.stages import spans
from mixcast.stages.choose import choose_recipe
from mixcast.stages.coupled import MOST_COUPLED, coupled
from mixcast.stages.ensemble import Lessons, conclude, ensemble_size, train_member
from mixcast.stages.families import FAMILIES, check_family
from mixcast.stages.infer import (
    Process,
    fit_kernel,
    fit_to_forecasts,
    private_series,
    starting_kernel,
)
from mixcast.stages.inputs import Known, Observed, State, Vintages
from mixcast.stages.past import Past, past_origins, review
from mixcast.stages.prepare import Design, Prepared, prepare
from mixcast.stages.project import (
    Basis,
    Movements,
    Projection,
    find_movements,
    orthonormalise,
    project,
)
from mixcast.store.schema import placeholder
from mixcast.tasks import Additive, Collector, Workspace, assemble, constant, tree_sum

log = logging.getLogger(__name__)

PANEL_SIZE = 256
_FEWEST_STEPS = 12
_STRIP_VALUES = 2**20  # a block is worked through in strips of this size, which stay in cache


@dataclass(frozen=True)
class Panel:
    observed: Observed
    prepared: Prepared
    rows: NDArray
    completed: NDArray


@dataclass(frozen=True)
class Totals(Additive):
    projection: Projection
    negative: bool
    digests: list[bytes]
    written: list[Any]


def model_settings(settings: Modelling) -> dict[str, Any]:
    """The settings that shape a model, as JSON. Data that they name is identified by its values."""
    keys = {"variable", "timezone", *Modelling.model_fields} - {"covariates", "mixing"}
    values = {key: getattr(settings, key) for key in sorted(keys)}
    durations = (key for key in ("context", "delay", "covariate_delay") if values[key] is not None)
    return json.loads(json.dumps(values | {key: duration_text(values[key]) for key in durations}))


def history_window(
    feed: Feed, init_time: Stamp, horizon: int, settings: Preparing
) -> tuple[Window, int]:
    """What a fit at `init_time` reads, and the length of its context."""
    clock, source = feed.clock, feed.source
    span = clock.max_span(horizon + feed.delay)
    context = spans.context_steps(clock.periods, span)
    if settings.context is not None:
        context = clock.parse_steps(settings.context, "--context")
    spans.check(context, span)
    first, last = map(
        clock.step_of, (source.first_observed(), source.last_observed(feed.cutoff(init_time)))
    )
    if last - first + 1 < (fewest := max(_FEWEST_STEPS, 2 * horizon)):
        raise InputError(
            f"{source.description}: the history is too short. It has {last - first + 1} steps of "
            f"{clock.label} up to {clock.format(init_time)}, and a horizon of {horizon} needs "
            f"{fewest}. Give more history, a later init_time or a shorter --horizon."
        )
    feed.require_recent(init_time, context)
    first = max(first, feed.origin(init_time) + 1 - spans.history_steps(clock.periods, context))
    return feed.window(init_time, int(first), span), context


def identify(window: Window, digests: list[bytes], horizon: int, settings: Modelling) -> str:
    """A model's id: the same for the same history and settings."""
    given = mixing_digest(settings.mixing, window.source.outputs)
    parts = [window.fingerprint(digests), window.known.first_step, horizon, given]
    return hashlib.sha256(json.dumps([*parts, model_settings(settings)]).encode()).hexdigest()[:12]


def fit(
    feed: Feed,
    init_time: Stamp,
    horizon: int,
    settings: Modelling,
    workspace: Workspace,
    store: Any = None,
    previous: Model | None = None,
    calibrated: bool = True,
) -> Model:
    """Fit to what was known at `init_time`, and save in the model `store` if there is one."""
    runner, outputs = workspace.runner, feed.source.outputs
    window, context = history_window(feed, init_time, horizon, settings)
    known, shaping = constant(window.known), constant(settings)
    mixing, sample = _given_mixing(window, settings), outputs.panel(PANEL_SIZE)

    def given(which: NDArray) -> NDArray | None:
        return None if mixing is None else mixing[:, which].T.toarray()

    explored = delayed(_explore, nout=4)(
        window.sample(sample), known, given(sample), context, shaping
    )
    design, movements, panel, outline = runner.persist(*explored, stage="prepare")
    ((recipe, shapes),) = runner.compute(outline, stage="")

    draft = store.draft(outputs.coords, outputs.chunks, shapes) if store else None
    writer = constant(draft.writer if draft else Collector())
    totals = tree_sum(
        [
            delayed(_learn_block)(
                observed,
                design,
                movements,
                given(outputs.flat_indices(block)),
                writer,
                block.region,
            )
            for block, observed in zip(outputs.blocks, window.blocks(), strict=True)
        ]
    )
    basis = delayed(orthonormalise)(totals.projection, mixing is not None)
    facts = delayed((basis.rotation, totals.negative, totals.digests, totals.written))
    basis, facts = runner.persist(basis, facts, stage="project")
    ((rotation, negative, digests, written),) = runner.compute(facts, stage="")

    span = window.known.span if calibrated and not settings.plain else None
    count = rotation.shape[1]
    kernels = _fit_process(basis, panel, count, window, context, span, settings, previous)
    (process,) = runner.compute(kernels, stage="infer")

    origins = past_origins(window.known, settings.seed) if calibrated else np.arange(0)
    vintages = feed.vintages(window.known.first_step + origins, window.known.span, sample)
    lessons = delayed(_review)(
        panel, design, basis, origins, vintages, constant(process), context, shaping
    )
    size = ensemble_size(outputs.size) if span else 0
    members = [delayed(train_member)(lessons, at, size, settings.seed) for at in range(size)]
    (calibration,) = runner.compute(delayed(conclude)(lessons, members), stage="calibrate")

    about = About(
        identify(window, digests, horizon, settings),
        feed.clock.format(init_time),
        window.known.first_step,
        horizon,
        window.known.span,
        context,
        bool(negative),
        feed.source.name,
        feed.source.units,
        feed.covariate_names,
        mixing_digest(settings.mixing, outputs),
        model_settings(settings),
    )
    model = Model(about, feed.clock, recipe, rotation, process, calibration, outputs)
    log.info("fitted %s", model)
    if draft:
        return Model.load(draft.commit(*model.stored()))
    sizes = dict(zip(outputs.dims, outputs.shape, strict=True))
    blanks = {
        name: placeholder(sizes | {f"axis {at}": size for at, size in enumerate(shape)}, dtype)
        for name, (shape, dtype) in shapes.items()
    }
    return replace(model, states=HeldStates(assemble(written, blanks)))


def _given_mixing(window: Window, settings: Modelling) -> Any:
    """The mixing as a sparse (latents, outputs) matrix, unless it is to be learned."""
    source, outputs, known = window.source, window.source.outputs, window.known
    check_family(settings.family, source.description, outputs.size, known.span, known.periods)
    if settings.family == "igp":
        import scipy.sparse

        return scipy.sparse.eye_array(outputs.size, format="csc")
    if settings.mixing is None:
        return None
    from mixcast.sources.aggregates import open_aggregates

    return open_aggregates(settings.mixing, outputs).weights.tocsc()


def _explore(
    observed: Observed, known: Known, given: NDArray | None, context: int, settings: Modelling
) -> tuple[Design, Movements, Panel, Any]:
    recipe = choose_recipe(observed, known, context, settings)
    design = recipe.design(known)
    prepared = prepare(observed, design)
    recent = spans.kernel_steps(context)
    movements = find_movements(prepared.residuals, recipe.latents, known.season, recent)
    rows, completed, _ = project(prepared.residuals, movements, _standardised(given, prepared))
    shapes = {
        name: (array.shape[1:], array.dtype) for name, array in _state(prepared, rows).items()
    }
    return design, movements, Panel(observed, prepared, rows, completed), (recipe, shapes)


def _learn_block(
    observed: Observed,
    design: Design,
    movements: Movements,
    given: NDArray | None,
    writer: Any,
    region: Any,
) -> Totals:
    steps, size = observed.values.shape
    width = max(_STRIP_VALUES // steps, 16)
    states, projection, negative = [], None, False
    for strip in (slice(at, at + width) for at in range(0, size, width)):
        prepared = prepare(observed.columns(strip), design)
        mixing = None if given is None else _standardised(given[strip], prepared)
        rows, _, projected = project(prepared.residuals, movements, mixing)
        projection = projected if projection is None else projection + projected
        negative |= bool((prepared.values < 0).any())
        states.append(_state(prepared, rows))
    assert projection is not None
    state = {name: np.concatenate([part[name] for part in states]) for name in states[0]}
    return Totals(projection, negative, [digest(observed)], [writer.write(None, region, state)])


def _state(prepared: Prepared, rows: NDArray) -> State:
    return prepared.state | {"rows": rows}


def _standardised(mixing: NDArray | None, prepared: Prepared) -> NDArray | None:
    """A mixing in the outputs' own units, as it acts on their residuals."""
    if mixing is None:
        return None
    if mixing.shape[1] and ((mixing != 0).sum(axis=0) <= 1).all():  # no output's scale matters
        return mixing * prepared.fitted[:, None]
    return mixing / np.where(prepared.fitted, prepared.state["scale"], np.inf)[:, None]


def _fit_process(
    basis: Delayed,
    panel: Delayed,
    count: int,
    window: Window,
    context: int,
    span: int | None,
    settings: Modelling,
    previous: Model | None,
) -> Delayed:
    """Kernels are fitted to their forecasts over the `span` or, with none, by likelihood."""
    recent, seed = spans.kernel_steps(context), settings.seed
    start = starting_kernel(window.known.periods)
    if settings.kernel is not None:
        start = _parsed(settings.kernel)
    latents = delayed(_latent_series)(basis, recent)
    private = delayed(_private_series)(basis, panel, recent)
    family = FAMILIES[settings.family]
    if family.fit_jointly:
        return delayed(family.fit_jointly)(constant(start), latents, private, context, seed)

    def task(series: Delayed, cold: mixgp.Kernel, warm: mixgp.Kernel | None) -> Delayed:
        if span:
            return delayed(fit_to_forecasts)(constant(warm or cold), series, context, span, seed)
        return delayed(fit_kernel)(constant(warm or cold), series, context, seed, warm=bool(warm))

    same = previous is not None and previous.about.settings == model_settings(settings)
    warm = dict(enumerate(previous.process.latents)) if previous and same else {}
    kernels = [task(latents[:, at : at + 1], start, warm.get(at)) for at in range(count)]
    last = previous.process.private if previous and same else None
    process = delayed(Process)(tuple(kernels), task(private, family.private or start, last))
    if not (family.coupling and count):
        return process
    unmixing, unmixed = delayed(family.coupling.fit, nout=2)(
        process, latents, window.known.first_step + window.steps, window.known.periods, context
    )
    kernels = [task(unmixed[:, at : at + 1], start, None) for at in range(min(count, MOST_COUPLED))]
    return delayed(coupled)(process, unmixing, tuple(kernels))


def _parsed(text: str) -> mixgp.Kernel:
    try:
        return mixgp.parse_kernel(text)
    except ValueError as error:
        raise InputError(f"--kernel cannot be {text!r}: {error}") from None


def _latent_series(basis: Basis, recent: int) -> NDArray:
    return np.where(basis.observed[:, None], basis.series, np.nan)[-recent:]


def _private_series(basis: Basis, panel: Panel, recent: int) -> NDArray:
    seen = ~np.isnan(panel.prepared.residuals[-recent:])
    rows = panel.rows @ basis.rotation
    return private_series(panel.completed[-recent:], seen, rows, basis.series[-recent:])


def _review(
    panel: Panel,
    design: Design,
    basis: Basis,
    origins: NDArray,
    vintages: Vintages | None,
    process: Process,
    context: int,
    settings: Modelling,
) -> Lessons:
    rows = panel.rows @ basis.rotation
    past = Past(
        design,
        panel.prepared,
        panel.observed.covariates,
        panel.completed,
        rows,
        basis.series,
        origins,
        vintages,
    )
    return review(past, process.starting_at(design.known.first_step), context, settings)
