"""Forecasts in blocks, where the leading projections are not independent but a square mixing."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mixgp.arrays import Array, root
from mixgp.decoupled.results import LatentPosterior, Mixed, Summary
from mixgp.decoupled.scalars import PRIVATE
from mixgp.decoupled.steps import Decoupling
from mixgp.multioutput.unmixing import Unmixing
from mixgp.series import predictor

_COUPLED_DRAWS = 100


@dataclass(frozen=True)
class CoupledPosterior(LatentPosterior):
    between: Array
    """(h, k, k): the covariances of different leading projections, in the rows of those here."""

    def __add__(self, other: Any) -> LatentPosterior:
        return replace(
            self, latents=self.latents | other.latents, between=self.between + other.between
        )


class Coupled(Decoupling):
    """`Decoupling` on whole steps, with its first k projections forecast together by `unmixing`.

    It is exact for complete data, and when the latest steps are missing for every output. Other
    gaps are filled, and add their spread, as if the projections were independent.
    """

    def __init__(self, unmixing: Unmixing, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.unmixing = unmixing
        times = np.r_[self.context, self.context[:0] if self.targets is None else self.targets]
        if self.targets is None or not np.array_equal(times.ravel(), np.arange(len(times))):
            raise ValueError("a coupled model needs counts of steps for its context and targets")

    def infer(self, summary: Summary, latents: Iterable[int] | None = None) -> LatentPosterior:
        summary, k = self.solve(summary), len(self.unmixing.latents)
        apart = super().infer(summary, latents)
        found, between = dict(apart.latents), np.zeros((apart.height, k, k))
        if mine := [i for i in found if i < k]:
            mean, covariance, errors = self._together(summary)
            between[:, mine] = (covariance * (1 - np.eye(k)))[:, mine]
            for i in mine:
                found[i] = found[i]._replace(
                    mean=mean[:, i], variance=covariance[:, i, i], errors=errors[:, i]
                )
        return CoupledPosterior(found, apart.silent, apart.height, apart.crowd, between)

    def mix(
        self, posterior: LatentPosterior, block: ArrayLike, rows: ArrayLike, index: int = 0
    ) -> Mixed:
        assert isinstance(posterior, CoupledPosterior)
        mixed = super().mix(posterior, block, rows, index)
        leading = np.asarray(rows)[:, : len(self.unmixing.latents)]
        crossed = np.einsum("bi,hik,bk->hb", leading, posterior.between, leading, optimize=True)
        return mixed._replace(variance=mixed.variance + crossed)

    def _together(self, summary: Summary) -> tuple[Array, Array, Array]:
        """These projections' means (h, k), covariances (h, k, k) and errors (h, k, samples)."""
        scalars, k, h = self._scalars(summary.silent), len(self.unmixing.latents), self._height
        kept = scalars.kept
        series = np.stack([scalars.across_silence(i, summary.series[kept, i]) for i in range(k)], 1)
        origin = np.array([kept.max(initial=-1)])
        ahead = np.arange(origin[0] + 1, len(series) + h)

        latents, rng = self.unmixing.unmix(series)[kept], self._rng(_COUPLED_DRAWS)
        means, covariance, errors = [], np.zeros((h, k, k)), np.zeros((h, k, self.samples))
        for i, kernel in enumerate(self.unmixing.latents):
            own = predictor(kernel, kept, ahead)
            means.append(own.weights @ latents[:, i])
            doubt = np.eye(k)[i, :, None] * root(own.covariance)[None, :, None]
            spread = self.unmixing.remix(doubt, 0 * series, origin)[0, -h:]
            covariance += spread @ spread.mT
            errors += spread @ rng.standard_normal((len(ahead), self.samples))
            if self.samples:  # the blocks' private draws have a part along this projection
                errors[:, i] -= self._errors(scalars, PRIVATE, summary.normals[:, i])
        mean = self.unmixing.remix(np.stack(means, 1)[None, ..., None], series, origin)
        return mean[0, -h:, :, 0], covariance, errors
