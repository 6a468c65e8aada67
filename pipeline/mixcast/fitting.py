"""Fitting, laid out as Dask tasks.

What outputs share is learned from a panel of them. One pass over the blocks then learns each
output's own state and projects the history, and each latent's kernel is a task.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from dask import delayed
from dask.delayed import Delayed
from numpy.typing import NDArray

import mixgp
from mixcast.errors import InputError
from mixcast.families import FAMILIES
from mixcast.feed import Feed, Window, digest
from mixcast.model import About, HeldStates, Model, mixing_digest
from mixcast.settings import Modelling
from mixcast.sources import Stamp
from mixcast.stages.coupled import MOST_COUPLED, coupled, fit_unmixing
from mixcast.stages.ensemble import conclude, ensemble_size, train_member
from mixcast.stages.infer import (
    Process,
    fit_kernel,
    fit_separable,
    fit_to_forecasts,
    starting_kernel,
)
from mixcast.stages.inputs import Observed
from mixcast.stages.panel import PANEL_SIZE, explore, learn_block
from mixcast.stages.past import GROUPS, describe_group, gather_lessons, past_origins, review
from mixcast.stages.prepare import Design
from mixcast.stages.project import Movements, Projection, orthonormalise
from mixcast.store.models import ModelStore
from mixcast.tasks import Additive, Collector, Workspace, constant, tree_sum
from mixcast.terms import history_window, identify, model_settings

log = logging.getLogger(__name__)


def fit(
    feed: Feed,
    init_time: Stamp,
    horizon: int,
    settings: Modelling,
    workspace: Workspace,
    store: ModelStore | None = None,
    previous: Model | None = None,
    calibrated: bool = True,
) -> Model:
    """Fit to what was known at `init_time`, and save in the model `store` if there is one."""
    runner, outputs = workspace.runner, feed.source.outputs
    window, context = history_window(feed, init_time, horizon, settings)
    start = _starting_kernel(settings.kernel, window)
    graph = _Graph(feed, window, context, settings, calibrated and not settings.plain)

    (panel,) = runner.persist(graph.prepare(), stage="prepare")
    recipe, shapes = runner.compute(panel.design.recipe, panel.state_shapes(), stage="")

    draft = store.draft(outputs.coords, outputs.chunks, shapes) if store else None
    totals = graph.project(panel, draft.writer if draft else Collector())
    basis = delayed(orthonormalise)(totals.projection, graph.mixing is not None)
    facts = delayed((basis.rotation, totals.negative, totals.digests, totals.written))
    basis, facts = runner.persist(basis, facts, stage="project")
    ((rotation, negative, digests, written),) = runner.compute(facts, stage="")

    last = (
        previous.process
        if previous and previous.about.settings == model_settings(settings)
        else None
    )
    (process,) = runner.compute(
        graph.infer(panel, basis, rotation.shape[1], start, last), stage="infer"
    )

    (calibration,) = runner.compute(graph.calibrate(panel, basis, process), stage="calibrate")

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
    return replace(model, states=HeldStates.of(written, outputs, shapes))


@dataclass(frozen=True)
class _Graph:
    feed: Feed
    window: Window
    context: int
    settings: Modelling
    calibrated: bool  # if so, kernels are fitted to their forecasts, and otherwise by likelihood

    def prepare(self) -> Delayed:
        observed, known = self.window.sample(self.sample), constant(self.window.known)
        given = self._given(self.sample)
        settings, filling = constant(self.settings), not (self.calibrated or self.settings.plain)
        return delayed(explore)(observed, known, given, self.context, settings, filling)

    def project(self, panel: Delayed, writer: Any) -> Delayed:
        outputs, shared = (
            self.feed.source.outputs,
            (panel.design, panel.movements, constant(writer)),
        )
        blocks = zip(outputs.blocks, self.window.blocks(), strict=True)
        return tree_sum(
            [
                delayed(_learn)(
                    observed, self._given(outputs.flat_indices(block)), block.region, *shared
                )
                for block, observed in blocks
            ]
        )

    def infer(
        self, panel: Delayed, basis: Delayed, count: int, start: mixgp.Kernel, last: Process | None
    ) -> Delayed:
        known, context, seed = self.window.known, self.context, self.settings.seed
        family, series = FAMILIES[self.settings.family], panel.series_to_fit(basis)
        latents, private = series[0], series[1]
        if family.one_kernel:
            return delayed(fit_separable)(constant(start), latents, private, context, seed)

        def fitted(
            values: Delayed, cold: mixgp.Kernel, warm: mixgp.Kernel | None = None
        ) -> Delayed:
            if warm and len(warm.parameters()) < len(cold.parameters()):
                warm = None  # the history has grown long enough for a cycle that it lacks
            kernel = constant(warm or cold)
            if self.calibrated:
                return delayed(fit_to_forecasts)(kernel, values, context, known.span, seed)
            return delayed(fit_kernel)(kernel, values, context, seed, warm=bool(warm))

        earlier = dict(enumerate(last.latents if last else ()))
        kernels = tuple(fitted(latents[:, [at]], start, earlier.get(at)) for at in range(count))
        cold = mixgp.parse_kernel(family.private) if family.private else start
        rest = fitted(private, cold, last.private if last else None)
        process = delayed(Process)(kernels, rest)
        if not (family.coupling and count):
            return process
        unmixing, unmixed = delayed(fit_unmixing, nout=2)(
            constant(family.coupling),
            process,
            latents,
            known.first_step + self.window.steps,
            known.periods,
            context,
        )
        kernels = tuple(fitted(unmixed[:, [at]], start) for at in range(min(count, MOST_COUPLED)))
        return delayed(coupled)(process, unmixing, kernels)

    def calibrate(self, panel: Delayed, basis: Delayed, process: Process) -> Delayed:
        known, seed = self.window.known, self.settings.seed
        origins = past_origins(known, seed) if self.calibrated else np.arange(0)
        vintages = self.feed.vintages(known.first_step + origins, known.span, self.sample)
        past, placed = panel.past(basis, origins, vintages), process.starting_at(known.first_step)
        reviewed = delayed(review)(past, constant(placed), self.context, constant(self.settings))
        groups = [delayed(describe_group)(past, reviewed, number) for number in range(GROUPS)]
        lessons = delayed(gather_lessons)(past, reviewed, groups)
        size = ensemble_size(self.feed.source.outputs.size) if self.calibrated else 0
        return delayed(conclude)(
            lessons, [delayed(train_member)(lessons, at, size, seed) for at in range(size)]
        )

    @cached_property
    def sample(self) -> NDArray:
        return self.feed.source.outputs.panel(PANEL_SIZE)

    @cached_property
    def mixing(self) -> Any:
        """As a sparse (latents, outputs) matrix, unless it is to be learned."""
        outputs = self.feed.source.outputs
        if FAMILIES[self.settings.family].identity_basis:
            import scipy.sparse

            return scipy.sparse.eye_array(outputs.size, format="csc")
        if self.settings.mixing is None:
            return None
        from mixcast.sources.aggregates import open_aggregates

        return open_aggregates(self.settings.mixing, outputs).weights.tocsc()

    def _given(self, outputs: NDArray) -> NDArray | None:
        return None if self.mixing is None else self.mixing[:, outputs].T.toarray()


@dataclass(frozen=True)
class _Totals(Additive):
    projection: Projection
    negative: bool
    digests: list[bytes]
    written: list[Any]


def _learn(
    observed: Observed,
    mixing: NDArray | None,
    region: Mapping[str, slice],
    design: Design,
    movements: Movements,
    writer: Any,
) -> _Totals:
    state, projection, negative = learn_block(observed, design, movements, mixing)
    return _Totals(projection, negative, [digest(observed)], [writer.write(None, region, state)])


def _starting_kernel(text: str | None, window: Window) -> mixgp.Kernel:
    if text is None:
        return starting_kernel(window.known.periods, window.steps)
    try:
        return mixgp.parse_kernel(text)
    except ValueError as error:
        raise InputError(f"--kernel cannot be {text!r}: {error}") from None
