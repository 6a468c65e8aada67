"""What is published of a block's distributions: summaries, sample paths, sums and scores."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mixcast.errors import InputError
from mixcast.settings import BacktestSettings, ForecastSettings
from mixcast.sources import Outputs
from mixcast.stages.marginals import Marginals
from mixcast.stages.mix import Mixed
from mixcast.stages.paths import ROUND, Dependence, sample
from mixcast.strips import strips
from mixcast.tasks import Additive

if TYPE_CHECKING:
    from mixcast.sources.aggregates import Aggregates

SHOWN_LATENTS = 6
_VALUES_AT_ONCE = 2**20
_MOST_PATH_VALUES = 2**27  # in one task: half a gigabyte


@dataclass(frozen=True)
class Product:
    """What a job publishes for every issue."""

    levels: NDArray
    samples: int
    aggregates: "Aggregates | None"
    seed: int

    @classmethod
    def of(
        cls,
        settings: ForecastSettings | BacktestSettings,
        outputs: Outputs,
        horizon: int,
        issues: int = 1,
    ) -> "Product":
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
        # Four bytes a value, held once as blocks and once whole.
        needed = 8 * issues * horizon * outputs.size * (len(product.levels) + product.samples + 4)
        if settings.out is None and needed > os.sysconf("SC_PAGE_SIZE") * os.sysconf(
            "SC_PHYS_PAGES"
        ):
            raise InputError(
                f"The result needs {needed / 2**30:,.0f} GiB, which is more than this machine's "
                'memory. Give out="forecast.zarr", and it is written in blocks and returned lazily.'
            )
        return product

    @property
    def paths(self) -> int:
        """How many joint paths are drawn. Sums take their spread from them."""
        return max(self.samples, 2 * ROUND if self.aggregates else 0)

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
        return {
            "quantiles": self.levels.tolist(),
            "samples": self.samples,
            "seed": self.seed,
            "aggregates": self.aggregates.digest if self.aggregates else None,
        }

    def by_block(self, outputs: Outputs) -> list["Wanted"]:
        return [
            Wanted(
                self.levels,
                self.samples,
                self.paths,
                self.aggregates and self.aggregates.for_block(block),
            )
            for block in outputs.blocks
        ]


@dataclass(frozen=True)
class Wanted:
    """One block's part of a product."""

    levels: NDArray
    samples: int
    paths: int
    weights: Any  # sparse (aggregates, outputs), or None


@dataclass(frozen=True)
class Sums(Additive):
    """The aggregates' means (aggregate, lead) and paths (aggregate, lead, path), so far."""

    mean: NDArray
    paths: NDArray

    def summaries(self, levels: NDArray) -> dict[str, NDArray]:
        return {
            "aggregate_mean": self.mean.T,
            "aggregate_std": self.paths.std(axis=-1).T,
            "aggregate_quantile": np.quantile(self.paths, levels, axis=-1).T,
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

    def published(values: NDArray, outputs: NDArray | slice = slice(None)) -> NDArray:
        values = values[leads].astype(np.float32, copy=False)
        values[:, skipped[outputs]] = np.nan
        return values

    arrays = {
        "forecast_mean": published(marginals.mean),
        "forecast_std": published(marginals.std),
        "forecast_quantile": published(marginals.quantiles(wanted.levels)),
    }
    if wanted.weights is not None:
        arrays["member_weight"] = wanted.weights.T.astype(np.float32).toarray()
    is_member = wanted.weights is not None and wanted.weights.nnz > 0
    drawn = np.arange(len(skipped) if wanted.samples else 0)
    if wanted.samples:
        arrays["forecast_sample"] = np.empty((len(leads), len(drawn), wanted.samples), np.float32)
    elif is_member:
        drawn = np.unique(wanted.weights.indices)
    totals = np.zeros((wanted.weights.shape[0], len(leads), wanted.paths)) if is_member else None
    width = _VALUES_AT_ONCE // (len(leads) * max(wanted.paths, 2 * ROUND))
    for some in (drawn[strip] for strip in strips(len(drawn), width)):
        paths = published(sample(mixed, marginals, tied, some), some)
        if wanted.samples:
            arrays["forecast_sample"][:, some] = paths[:, :, : wanted.samples]
        if totals is not None:
            weights = wanted.weights[:, some]
            touched = np.flatnonzero(np.diff(weights.indptr))
            sums = weights[touched] @ paths.transpose(1, 0, 2).reshape(len(some), -1)
            totals[touched] += sums.reshape(-1, *totals.shape[1:])
    return arrays, None if totals is None else Sums(
        wanted.weights @ arrays["forecast_mean"].T, totals
    )
