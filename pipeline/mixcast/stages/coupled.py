"""Families whose leading latents are mixed once more, by a matrix, a cycle of them or a filter.

The basis U and the private kernel stay. With H = U A for a square A, only the few projected series
are coupled, so the cost does not depend on the number of outputs.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mixgp
from mixcast.families import Coupling
from mixcast.stages.infer import Process
from mixcast.stages.project import bridge

MOST_COUPLED = 8


def fit_unmixing(
    coupling: Coupling,
    process: Process,
    series: NDArray,
    end: int,
    periods: dict[str, float],
    context: int,
) -> tuple[mixgp.Unmixing | None, NDArray]:
    """A, from projections that stop before step `end`; and the latents that it finds."""
    series = series[:, :MOST_COUPLED]
    filled, reach = bridge(series), min(context, len(series)) // 8
    if not filled[reach:].any(axis=0).all():
        return None, series
    unmixing = mixgp.Unmixing.fit(
        filled,
        process.latents[:MOST_COUPLED],
        [lag for lag in coupling.lags if lag <= reach],
        mixgp.Harmonics(min(periods.values(), default=1.0), coupling.harmonics),
        end - len(series),
        context,
    )
    return unmixing, np.where(np.isnan(series), np.nan, unmixing.unmix(filled))


def coupled(
    process: Process, unmixing: mixgp.Unmixing | None, kernels: tuple[mixgp.Kernel, ...]
) -> Process:
    """The process with its coupling, whose latents have had their kernels fitted afresh."""
    return replace(process, unmixing=unmixing and replace(unmixing, latents=kernels))


def unmixing_to_json(unmixing: mixgp.Unmixing) -> dict[str, Any]:
    return {
        "weights": unmixing.weights.tolist(),
        "latents": [str(kernel) for kernel in unmixing.latents],
        "lags": unmixing.lags,
        "basis": vars(unmixing.basis),
    }


def unmixing_from_json(stored: dict[str, Any]) -> mixgp.Unmixing:
    return mixgp.Unmixing(
        np.array(stored["weights"]),
        tuple(map(mixgp.parse_kernel, stored["latents"])),
        tuple(stored["lags"]),
        mixgp.Harmonics(**stored["basis"]),
    )
