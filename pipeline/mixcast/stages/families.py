"""The families that a job can choose. All share a basis, and differ in what they fit on it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import mixgp
from mixcast.errors import InputError
from mixcast.stages.coupled import Coupling
from mixcast.stages.infer import Process, fit_kernel
from mixgp import Kernel

MOST_OUTPUTS = 10_000_000
MOST_COUPLED_SPAN = 750  # the joint spread takes the cube of it


@dataclass(frozen=True)
class Family:
    """By default each latent's kernel is fitted in a task of its own."""

    private: Kernel | None = None  # what the private kernel starts from, if not as the latents do
    fit_jointly: Callable[[Kernel, NDArray, NDArray, int, int], Process] | None = None
    most_outputs: int = MOST_OUTPUTS
    alternative: str = "Split them over several jobs."
    coupling: Coupling | None = None


def check_family(
    name: str, source: str, outputs: int, span: int, periods: dict[str, float]
) -> None:
    """Refuse a job that the family cannot do."""
    family = FAMILIES[name]
    if outputs > family.most_outputs:
        raise InputError(
            f"--family {name} handles up to {family.most_outputs:,} outputs, and {source} has "
            f"{outputs:,}. {family.alternative}"
        )
    if family.coupling and span > MOST_COUPLED_SPAN:
        raise InputError(
            f"--family {name} forecasts up to {MOST_COUPLED_SPAN} steps ahead, and --horizon "
            f"reaches {span:,}. Shorten it, or use --family slfm."
        )
    if family.coupling and family.coupling.harmonics and not periods:
        raise InputError(
            f"--family {name} follows the day, week or year, and the steps of {source} are too "
            "long to show any. Use --family ilmm."
        )


def _fit_separable(
    start: Kernel, latents: NDArray, private: NDArray, context: int, seed: int
) -> Process:
    """One kernel in time for every direction, which differ only in their variance."""
    sizes = [_roughness(series) for series in (*latents.T, private)]
    alike = np.hstack([latents / sizes[:-1], private[:, : latents.shape[1] + 1] / sizes[-1]])
    kernel = fit_kernel(start, alike, context, seed)
    *shared, rest = (mixgp.scaled(kernel, size**2) for size in sizes)
    return Process(tuple(shared), rest)


def _roughness(series: NDArray) -> float:
    steps = np.diff(series, axis=0)
    steps = steps[np.isfinite(steps)]
    return max(float(steps.std()) if steps.size else 0.0, 1e-6)


FAMILIES = {
    "slfm": Family(),
    "oilmm": Family(private=0.1 * mixgp.White()),
    "ilmm": Family(coupling=Coupling()),
    "time-varying": Family(coupling=Coupling(harmonics=2)),
    "convolutional": Family(coupling=Coupling(lags=(0, 1, 2, 4, 8, 16, 32))),
    "separable": Family(fit_jointly=_fit_separable),
    "igp": Family(
        most_outputs=200, alternative="--latents 0 keeps any number independent, under one kernel."
    ),
}
