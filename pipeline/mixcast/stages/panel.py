"""A fit's two readings of the history: a panel of outputs as a whole, then every block."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mixcast.settings import Modelling
from mixcast.stages.choose import choose_recipe
from mixcast.stages.infer import private_series
from mixcast.stages.inputs import Known, Observed, State, Vintages
from mixcast.stages.past import Past
from mixcast.stages.prepare import Design, Prepared, prepare
from mixcast.stages.project import Basis, Movements, Projection, find_movements, project
from mixcast.strips import strips

PANEL_SIZE = 256
_STRIP_VALUES = 2**20  # a block is worked through in strips of this size, which stay in cache


@dataclass(frozen=True)
class Panel:
    """The outputs from which whatever all of them share is learned."""

    design: Design
    movements: Movements
    prepared: Prepared
    covariates: NDArray | None
    rows: NDArray
    completed: NDArray

    def state_shapes(self) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
        state = _state(self.prepared, self.rows)
        return {name: (array.shape[1:], array.dtype) for name, array in state.items()}

    def series_to_fit(self, basis: Basis) -> tuple[NDArray, NDArray]:
        """The recent latents, and what they leave of these outputs, NaN in gaps."""
        recent = slice(-self.movements.recent, None)
        latents, seen = basis.series[recent], ~np.isnan(self.prepared.residuals[recent])
        private = private_series(self.completed[recent], seen, self.rows @ basis.rotation, latents)
        return np.where(basis.observed[recent, None], latents, np.nan), private

    def past(self, basis: Basis, origins: NDArray, vintages: Vintages | None) -> Past:
        own = self.prepared, self.covariates, self.completed, self.rows @ basis.rotation
        return Past(self.design, *own, basis.series, origins, vintages)


def explore(
    observed: Observed,
    known: Known,
    mixing: NDArray | None,
    context: int,
    settings: Modelling,
    filling: bool,
) -> Panel:
    """Choose the recipe, and find what the outputs share."""
    recipe = choose_recipe(observed, known, context, settings, filling)
    design = recipe.design(known)
    prepared = prepare(observed, design)
    movements = find_movements(prepared.residuals, recipe.latents, known.season, recipe.recent)
    rows, completed, _ = project(prepared.residuals, movements, _standardised(mixing, prepared))
    return Panel(design, movements, prepared, observed.covariates, rows, completed)


def learn_block(
    observed: Observed, design: Design, movements: Movements, mixing: NDArray | None
) -> tuple[State, Projection, bool]:
    """A block's state, its projection, and whether it was ever negative."""
    steps, size = observed.values.shape
    width = max(_STRIP_VALUES // steps, 16)
    states, total, negative = [], None, False
    for strip in strips(size, width):
        prepared = prepare(observed.columns(strip), design)
        given = None if mixing is None else _standardised(mixing[strip], prepared)
        rows, _, projection = project(prepared.residuals, movements, given)
        total = projection if total is None else total + projection
        negative |= bool((prepared.values < 0).any())
        states.append(_state(prepared, rows))
    assert total is not None
    return (
        {name: np.concatenate([it[name] for it in states]) for name in states[0]},
        total,
        negative,
    )


def _state(prepared: Prepared, rows: NDArray) -> State:
    return prepared.state | {"rows": rows}


def _standardised(mixing: NDArray | None, prepared: Prepared) -> NDArray | None:
    """A mixing in the outputs' own units, as it acts on their residuals."""
    if mixing is None:
        return None
    if mixing.shape[1] and ((mixing != 0).sum(axis=0) <= 1).all():  # no output's scale matters
        return mixing * prepared.fitted[:, None]
    return mixing / np.where(prepared.fitted, prepared.state["scale"], np.inf)[:, None]
