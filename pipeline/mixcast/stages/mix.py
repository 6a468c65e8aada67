"""Stage 4: mix the latents' posteriors back into a block of outputs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import mixgp
from mixcast.stages.prepare import Prepared


@dataclass(frozen=True)
class Mixed:
    """The process's view of a block, in residuals."""

    prepared: Prepared
    rows: NDArray  # (outputs, latents): the block's part of the basis
    completed: NDArray  # (window, outputs)
    mean: NDArray  # (span, outputs)
    std: NDArray
    paths: NDArray | None  # (span, outputs, samples)


def mix(
    decoupling: mixgp.Decoupling,
    posterior: mixgp.LatentPosterior,
    prepared: Prepared,
    rows: NDArray,
    index: int,
) -> Mixed:
    result = decoupling.mix(posterior, prepared.residuals, rows, index)
    std = np.sqrt(np.maximum(result.variance, 0))
    return Mixed(prepared, rows, result.completed, result.mean, std, result.paths)
