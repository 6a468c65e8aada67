"""What is published of a block's distributions: summaries, sample paths, sums and scores."""

import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mixcast.errors import InputError
from mixcast.settings import Modelling, Publishing
from mixcast.sources import Outputs
from mixcast.stages.marginals import Marginals
from mixcast.stages.mix import Mixed
from mixcast.stages.paths import Dependence, normal_scores
from mixcast.tasks import Additive

if TYPE_CHECKING:
    from mixcast.sources.aggregates import Aggregates

SHOWN_LATENTS = 6
_AGGREGATE_PATHS = 400
_MOST_PATH_VALUES = 2**27  # in one task: half a gigabyte


@dataclass(frozen=True)
class Product:
    """What a job publishes for every issue."""

    levels: NDArray
    samples: int
    aggregates: "Aggregates | None"
    seed: int

    @classmethod
    def of(cls, settings: Any, outputs: Outputs, horizon: int) -> "Product":
        assert isinstance(settings, Publishing)
        assert isinstance(settings, Modelling)
        aggregates = None
        if settings.aggregates is not None:
            from mixcast.sources.aggregates import open_aggregates

            aggregates = open_aggregates(settings.aggregates, outputs)
        product = cls(np.array(settings.quantiles), settings.samples, aggregates, settings.seed)
        sizes = {
            "--samples": settings.samples * outputs.blocks[0].size,
            "--quantiles": len(settings.quantiles) * outputs.blocks[0].size,
            "--aggregates": len(product.aggregate_labels) * product.paths,
        }
        for flag, size in sizes.items():
            if size * horizon > _MOST_PATH_VALUES:
                raise InputError(
                    f"{flag} over {horizon:,} leads needs {size * horizon:,} values in one task, "
                    f"and the limit is {_MOST_PATH_VALUES:,}. Ask for fewer, or shorten --horizon."
                )
        return product

    @property
    def paths(self) -> int:
        """How many joint paths are drawn. Sums take their spread from them."""
        return max(self.samples, _AGGREGATE_PATHS if self.aggregates else 0)

    @property
    def aggregate_labels(self) -> list[str]:
        return list(self.aggregates.labels) if self.aggregates else []

    @property
    def members(self) -> dict[str, int]:
        """How many outputs each aggregate sums."""
        counts = np.diff(self.aggregates.weights.tocsr().indptr).tolist() if self.aggregates else []
        return dict(zip(self.aggregate_labels, counts, strict=True))

    def described(self) -> dict[str, Any]:
        """As recorded with an issue, and compared when it is asked for again."""
        weights = None
        if self.aggregates:
            matrix = self.aggregates.weights.sorted_indices()
            parts = (matrix.indptr, matrix.indices, matrix.data, np.array(self.aggregate_labels))
            weights = hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()[:16]
        return {"quantiles": self.levels.tolist(), "samples": self.samples, "aggregates": weights}

    def by_block(self, outputs: Outputs) -> list["Wanted"]:
        return [
            Wanted(self.levels, self.samples, self.aggregates and self.aggregates.for_block(block))
            for block in outputs.blocks
        ]


@dataclass(frozen=True)
class Wanted:
    """One block's part of a product."""

    levels: NDArray
    samples: int
    weights: Any  # sparse (aggregates, outputs), or None


@dataclass(frozen=True)
class Sums(Additive):
    """The aggregates' means (aggregate, lead) and paths (aggregate, lead, path), so far."""

    mean: NDArray
    paths: NDArray

    def summaries(self, levels: NDArray) -> dict[str, NDArray]:
        # The paths give the shape, and are moved so that means add up exactly.
        paths = self.paths + (self.mean - self.paths.mean(axis=-1))[..., None]
        return {
            "aggregate_mean": self.mean.T,
            "aggregate_std": paths.std(axis=-1).T,
            "aggregate_quantile": np.quantile(paths, levels, axis=-1).T,
        }


def produce(
    wanted: Wanted,
    mixed: Mixed,
    marginals: Marginals,
    tied: Dependence | None,
    leads: NDArray,
    skipped: NDArray,
) -> tuple[dict[str, NDArray], Sums | None]:
    """A block's variables, by their names in the store, and its part of the aggregates."""

    def published(values: NDArray) -> NDArray:
        values = values[leads].astype(np.float32)
        values[:, skipped] = np.nan
        return values

    arrays = {
        "forecast_mean": published(marginals.mean),
        "forecast_std": published(marginals.std),
        "forecast_quantile": published(marginals.quantiles(wanted.levels)),
    }
    if wanted.weights is not None:
        arrays["member_weight"] = wanted.weights.T.astype(np.float32).toarray()
    is_member = wanted.weights is not None and wanted.weights.nnz > 0
    samples, totals, left = [], [], wanted.samples
    for scores in normal_scores(mixed, tied) if wanted.samples or is_member else ():
        paths = published(marginals.from_normal(scores))
        samples.append(paths[:, :, :left].copy())
        left = max(left - paths.shape[-1], 0)
        if is_member:
            by_output = paths.transpose(1, 0, 2).reshape(paths.shape[1], -1)
            totals.append((wanted.weights @ by_output).reshape(-1, len(leads), paths.shape[-1]))
    if wanted.samples:
        arrays["forecast_sample"] = np.concatenate(samples, axis=-1)
    if not is_member:
        return arrays, None
    return arrays, Sums(wanted.weights @ arrays["forecast_mean"].T, np.concatenate(totals, axis=-1))
