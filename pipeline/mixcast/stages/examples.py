"""Past forecasts and their outcomes, as tables for the networks to learn from."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from mixcast.stages.features import Features, describe
from mixcast.stages.inputs import Known
from mixcast.stages.network import Table
from mixcast.stages.opinion import Shapes, describe_shapes
from mixcast.stages.tracks import Tracks

_EMPHASIS = 0.5  # the power of an example's size that it is weighted by

Draw = tuple[NDArray, NDArray, NDArray]
"""Cases: for each, which origin, which output, and a few leads."""


@dataclass(frozen=True)
class Record:
    """Some outputs' history, and what the process forecast from some of its steps."""

    values: NDArray  # (history, outputs)
    tracks: Tracks
    origins: NDArray
    paths: NDArray  # from `Tracks.paths`


@dataclass(frozen=True)
class Examples:
    """Past cases, each at a few of its leads."""

    origins: NDArray  # (cases,)
    upright: NDArray  # whether a case is as it happened, and not its mirror image
    errors: Table  # a row for each of those leads, in the unit of its features
    shapes: Table | None = None  # a row for each case, if a second opinion is sought
    links: NDArray | None = None  # (cases, few, 3): the lead, and the shapes' centre and unit

    @classmethod
    def joined(cls, parts: list["Examples"]) -> "Examples":
        def whole(name: str, owners: list[Any]) -> Any:
            pieces = [getattr(owner, name) for owner in owners]
            if isinstance(pieces[0], Table):
                return Table(*(whole(field, pieces) for field in vars(pieces[0])))
            return pieces[0] if name == "noise" or pieces[0] is None else np.concatenate(pieces)

        return cls(*(whole(name, parts) for name in vars(parts[0])))

    def rows(self, cases: NDArray) -> NDArray:
        """Those of `errors` that belong to the marked cases, and can be learned from."""
        usable = self.errors.importance.reshape(len(cases), -1) > 0
        return np.flatnonzero(usable & cases[:, None])


def examples(
    record: Record, draws: list[Draw], known: Known, yearly: bool, opinion: bool
) -> list[Examples]:
    """Random cases at random leads. A third are turned upside down, which stretches the history."""
    values, tracks, parts = record.values, record.tracks, []
    typical = np.nansum(np.abs(tracks.errors), axis=1) / tracks.errors.shape[1] + 1e-30
    moves = np.cumsum(np.abs(np.diff(values, axis=0, prepend=values[:1])) > 0, 0, np.int32)
    windows = sliding_window_view(values, 1 + known.span, axis=0)
    reach = tracks.tracker.cycles * known.season
    for batch, (at, outputs, leads) in enumerate(draws):
        origins = record.origins[at]
        cases = tracks.cases(origins, outputs, record.paths[:, at, outputs])
        latest, outcomes = np.hsplit(windows[origins, outputs], [1])
        if batch % 3 == 2:
            cases, latest, outcomes = cases.mirrored(), -latest, -outcomes
        features = describe(cases, leads, known, yearly)
        # In a gap the process saw values filled in with hindsight, and in a wild stretch, held in.
        faithful = np.abs(cases.values[:, -1, -1:] - latest) <= features.unit[:, :1]
        # An output that stands still is always right, which would narrow the others' intervals.
        moving = moves[origins, outputs] > moves[np.maximum(origins - reach, 0), outputs]
        outcomes = np.where(faithful & moving[:, None], outcomes, np.nan)
        forecast, unit = np.take_along_axis(cases.forecast, leads, 1), features.unit
        errors = (np.take_along_axis(outcomes, leads, 1) - forecast) / unit
        sizes = unit / typical[outputs, None]
        table = _table(features, errors.reshape(-1, 1), sizes.reshape(-1, 1))
        part = Examples(origins, np.full(len(origins), cases.upright), table)
        if opinion:
            shapes = describe_shapes(cases, known)
            sizes = shapes.unit / typical[outputs, None]
            links = np.dstack([leads, (shapes.centre - forecast) / unit, shapes.unit / unit])
            table = _table(shapes, shapes.standardised(outcomes), sizes)
            part = replace(part, shapes=table, links=links.astype(np.float32))
        parts.append(part)
    return parts


def _table(described: Features | Shapes, targets: NDArray, sizes: NDArray) -> Table:
    known, matrix = ~np.isnan(targets), np.ascontiguousarray(described.matrix)
    targets, importance = (np.where(known, it, 0).astype("f") for it in (targets, sizes**_EMPHASIS))
    return Table(matrix, described.noise, targets, importance)
