"""The spread that an output's own gaps add to its targets.

It is W Q_jj^-1 W', with Q_jj the output's block of the precision at its gaps and W the weights of
the targets on them. That takes other outputs' gaps as known; `crowd.py` covers where they matter.
"""

from functools import partial
from typing import Any

import numpy as np

from mixgp.arrays import Array, root
from mixgp.decoupled.crowd import Crowd
from mixgp.decoupled.patterns import Batch
from mixgp.decoupled.scalars import PRIVATE, Scalars

NEGLIGIBLE = 0.02
"""Below this share of a target's variance, the latents' part in Q_jj is only a scale factor."""


class Spread:
    """For one block, the variance that gaps add and draws of the errors that they cause."""

    def __init__(
        self,
        scalars: Scalars,
        rows: Array,
        stiffness: Array,
        samples: int,
        rng: np.random.Generator,
    ) -> None:
        self.scalars, self.samples, self.rng = scalars, samples, rng
        self.leverage = (rows**2).sum(1)
        self.shares = np.c_[rows**2, (1 - self.leverage).clip(0)]
        self.stiffness = self.shares @ np.append(stiffness, 1.0)
        height = len(scalars.context if scalars.smoothing else scalars.targets)
        self.variance = np.zeros((height, len(rows)))
        self.errors = np.zeros((height, len(rows), samples))

    def add(self, batch: Batch) -> None:
        """Treat Q_jj as a multiple of the private precision, which the whole batch shares."""
        weights = self.scalars.predictor(PRIVATE).weights.T[batch.times]
        self._put(batch, weights, 1 / self.stiffness[batch.outputs])

    def refine(self, missing: Array, rest: Array) -> None:
        """Redo, with their exact Q_jj, the outputs whose gaps and latents both matter.

        `missing` marks gaps at the kept times, and `rest` is the variance without any.
        """
        latent_part = np.maximum(self.leverage, np.abs(self.stiffness - 1)).clip(max=1)
        matter = latent_part * self.variance > NEGLIGIBLE * (self.variance + rest)
        outputs = np.flatnonzero(matter.any(0) | self._felt_by_latents(missing))
        gaps = missing[:, outputs].sum(0)
        load = np.cumsum(gaps * (gaps + len(self.scalars.targets))) // 10_000_000
        for number in np.unique(load):
            self._refine(outputs[load == number], missing)

    def _felt_by_latents(self, missing: Array) -> Array:
        """Marks outputs whose gaps weigh on their targets otherwise than the private process has
        it. That process may be white, and give them no weight at all.
        """
        felt = missing.any(0) & (self.leverage > NEGLIGIBLE)
        if not felt.any():
            return felt
        times = np.flatnonzero(missing[:, felt].any(1))
        gaps, private = missing[times][:, felt], self.scalars.predictor(PRIVATE).weights[:, times]
        weight: Any = sum(
            (self.scalars.predictor(i).weights[:, times] - private) @ (gaps * self.shares[felt, i])
            for i in self.scalars.latents
        )
        # A gap's variance, beside a target's, grows as the other outputs say less about it.
        felt[felt] = (weight**2 > NEGLIGIBLE * self.shares[felt, PRIVATE] ** 2).any(0)
        return felt

    def widen(self, crowd: Crowd, missing: Array, rows: Array, common: np.random.Generator) -> None:
        """Allow for a crowd. It and the own block each take some gaps as known, so the larger
        variance is the nearer. `common` gives every block the same blend of the crowd's draws.
        """
        draws = crowd.latent.shape[2]
        blend = common.standard_normal((draws, self.samples)) / draws**0.5
        width = max(1, 3_000_000 // (len(crowd.places) * draws))
        for start in range(0, len(rows), width):
            some = slice(start, start + width)
            variance, shared = crowd.errors(missing[:, some], rows[some])
            own = self.variance[crowd.places, some]
            self.variance[crowd.places, some] = total = np.maximum(own, variance)
            left = (total - (shared**2).mean(2)).clip(0)
            scale = np.sqrt(np.divide(left, own, out=np.zeros_like(own), where=own > 0))
            self.errors[crowd.places, some] *= scale[..., None]
            self.errors[crowd.places, some] += shared @ blend

    def _refine(self, outputs: Array, missing: Array) -> None:
        union = np.flatnonzero(missing[:, outputs].any(1))
        places = [np.flatnonzero(missing[union, j]) for j in outputs]
        blocks = [np.zeros((len(own), len(own))) for own in places]
        weights = [np.zeros((len(own), len(self.scalars.targets))) for own in places]
        for i in [*self.scalars.latents, PRIVATE]:
            users = np.flatnonzero(self.shares[outputs, i])
            if not len(users):
                continue
            precision = self.scalars.solver(i).precision(union)
            on_union = self.scalars.predictor(i).weights.T[union]
            for k in users:
                share, own = self.shares[outputs[k], i], places[k]
                blocks[k] += share * precision.take(own, 0).take(own, 1)
                weights[k] += share * on_union[own]
        for j, own, block, weight in zip(outputs, places, blocks, weights, strict=True):
            batch = Batch(union[own][None], np.array([[j]]), partial(np.linalg.solve, block))
            self._put(batch, weight[None], np.ones((1, 1)))

    def _put(self, batch: Batch, weights: Array, scale: Array) -> None:
        """`weights` is (B, g, h), and `scale`, which multiplies G, is (B, k)."""
        count, g, h = weights.shape
        if self.scalars.smoothing or (self.samples and g < h):
            covariance = batch.apply(np.broadcast_to(np.eye(g), (count, g, g)))
            solved = covariance @ weights
        else:
            solved = batch.apply(weights)
        variance = np.einsum("bgh,bgh->bh", weights, solved)
        places = np.broadcast_to(np.arange(h), (count, h))
        if self.scalars.smoothing:  # the targets are the silent times, then the gaps themselves
            variance = np.c_[variance, np.einsum("bgg->bg", covariance)]
            places = np.c_[self.scalars.silent[places], self.scalars.kept[batch.times]]
        entries = places[:, :, None], batch.outputs[:, None, :]
        self.variance[entries] = variance.clip(0)[:, :, None] * scale[:, None, :]
        if not self.samples:
            return
        if self.scalars.smoothing or g < h:
            own = root(covariance)
            factor = weights.mT @ own
            factor = np.concatenate([factor, own], axis=1) if self.scalars.smoothing else factor
        else:
            factor = root(weights.mT @ solved)
        normal = self.rng.standard_normal((count, factor.shape[2], scale.shape[1] * self.samples))
        errors = (factor @ normal).reshape(count, -1, scale.shape[1], self.samples)
        self.errors[entries] = errors * np.sqrt(scale)[:, None, :, None]
