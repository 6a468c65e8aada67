"""The steps: summarise each block, solve for the gaps, infer each latent, mix each block."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mixgp.arrays import Array, as_values, root
from mixgp.covariance.kernel import Kernel
from mixgp.covariance.parameters import Parametrised
from mixgp.decoupled.crowd import draw_crowd
from mixgp.decoupled.joint import JointGaps
from mixgp.decoupled.patterns import Gaps, batches, pack
from mixgp.decoupled.results import Latent, LatentPosterior, Mixed, Summary
from mixgp.decoupled.scalars import PRIVATE, Scalars
from mixgp.decoupled.spread import Spread
from mixgp.series import steps

_LATENT_DRAWS, _PRIVATE_DRAWS, _GAP_DRAWS, _CROWD_DRAWS, _CROWD_BLEND = range(5)


def _marked(array: Array, marks: Any, axis: int = 1) -> Array:
    """The marked columns, or rows. In a large job that is often all, which needs no copy."""
    return array if marks.all() else array.compress(marks, axis)


class Decoupling(Parametrised):
    """Inference in a zero-mean model whose projections on an orthonormal basis are independent.

    `latents[i]` is the whole kernel of projection i, and `private` that of every direction outside
    the basis, so it may be None if there is none. The basis is not held here: each block of
    outputs comes with its own rows of it. `context` and `targets` are inputs, or counts of unit
    steps. Without targets it smooths: the targets are the context.

    Means are exact, to `tolerance`, for any gaps. Variances and paths are exact if whatever is
    missing is missing for every output; `spread.py` and `crowd.py` say what other gaps add.
    """

    def __init__(
        self,
        latents: Sequence[Kernel],
        private: Kernel | None,
        context: Any,
        targets: Any = None,
        samples: int = 0,
        seed: int = 0,
        tolerance: float = 1e-10,
    ) -> None:
        self.latents = tuple(latents)
        self.context = steps(context)
        self.targets = None if targets is None else steps(targets, after=self.context)
        self.samples, self.seed, self.tolerance = samples, seed, tolerance
        if private is None and not latents:
            raise ValueError("a model needs latents, a private kernel or both")
        if len(np.unique(self.context, axis=0)) != max(len(self.context), 1):
            raise ValueError("the context needs at least one input, and none twice")
        if private is None:  # any kernel gives the same answer, and a typical one converges best
            by_variance = sorted(latents, key=lambda kernel: kernel.diagonal(self.context[:1])[0])
            private = by_variance[len(latents) // 2]
        self.private = private

    def summarise(self, block: ArrayLike, rows: ArrayLike, index: int = 0) -> Summary:
        """What an (n, b) block, with NaN in its gaps, says of the latents.

        `rows` is its (b, m) part of the basis, and `index` its number, which seeds its draws.
        """
        values, rows, missing = self._checked(block, rows)
        silent = np.asarray(missing.all(1))
        coupled = missing.any(0) & rows.any(1)
        gaps = Gaps.of(_marked(missing, coupled), rows[coupled]).within(np.ones_like(silent))
        series = values @ rows
        if coupled.any() and gaps.fit_in_memory(~silent):  # otherwise `solve` will refuse
            scalars = self._scalars(silent)
            partial = coupled & missing[~silent].any(0) & ~missing.all(0)
            own = _marked(missing, partial) & ~silent[:, None]
            slope = scalars.slopes(_marked(_marked(values, partial), ~silent, 0), own[~silent])
            fills = np.zeros(slope.shape)
            for batch in batches(scalars, pack(own)):
                fills[batch.entries] = -batch.apply(slope[batch.entries])
            series = scalars.across_silence(PRIVATE, series[~silent] + fills @ rows[partial])
        if not np.isfinite(series).all():
            raise ValueError("values must be finite, or NaN where they are missing")
        return Summary(series, silent, gaps, rows.T @ self._normals(index, len(rows)))

    def solve(self, summary: Summary) -> Summary:
        """Correct the sum of all the summaries for what the gaps learn from other outputs."""
        if summary.gaps is None:
            return summary
        gaps = summary.gaps.within(~summary.silent)
        if not len(gaps.rows):
            return replace(summary, gaps=None)
        if not gaps.fit_in_memory(~summary.silent):
            raise ValueError(
                "there are too many gaps to solve for together; shorten the context to its last "
                f"{summary.longest_context} steps"
            )
        scalars, series = self._scalars(summary.silent), summary.series.copy()
        joint = JointGaps(scalars, gaps, np.arange(len(scalars.kept)))
        target = -joint.spread(scalars.excess(series[scalars.kept]))
        change = joint.solve(lambda x: scalars.excess(x[..., 0]), target, self.tolerance)
        series[scalars.kept] += joint.project(change)[..., 0]
        del joint
        crowd = draw_crowd(scalars, gaps, self._rng(_CROWD_DRAWS))
        return replace(summary, series=series, gaps=None, crowd=crowd)

    def infer(self, summary: Summary, latents: Iterable[int] | None = None) -> LatentPosterior:
        """The posterior of some latents, by default all. Give it the result of `solve`."""
        summary = self.solve(summary)
        scalars = self._scalars(summary.silent)
        chosen = scalars.latents if latents is None else latents
        found = {int(i): self._infer(scalars, summary, int(i)) for i in chosen}
        return LatentPosterior(found, summary.silent, self._height, summary.crowd)

    def _infer(self, scalars: Scalars, summary: Summary, i: int) -> Latent:
        past, own = summary.series[scalars.kept, i], scalars.predictor(i)
        errors = np.zeros((self._height, self.samples))
        if self.samples:
            normals = self._rng(_LATENT_DRAWS, i).standard_normal(errors.shape)
            errors = self._errors(scalars, i, normals)
            errors -= self._errors(scalars, PRIVATE, summary.normals[:, i])
        series = scalars.across_silence(i, past)
        return Latent(
            series,
            series if scalars.smoothing else own.weights @ past,
            self._at_targets(scalars, own.variance),
            own.solver.solve(past) - scalars.solver(PRIVATE).solve(past),
            scalars.stiffness(i),
            errors,
        )

    def mix(
        self, posterior: LatentPosterior, block: ArrayLike, rows: ArrayLike, index: int = 0
    ) -> Mixed:
        """The posterior of one block, given as it was to `summarise`."""
        if len(posterior.latents) != len(self.latents):
            raise ValueError("add the posteriors of all the latents before mixing")
        values, rows, missing = self._checked(block, rows)
        scalars = self._scalars(posterior.silent)
        private, series = scalars.predictor(PRIVATE), posterior.series
        if len(scalars.silent):
            values, missing[scalars.silent] = values[scalars.kept], False

        stiffness = posterior.stacked("stiffness")
        spread = Spread(scalars, rows, stiffness, self.samples, self._rng(_GAP_DRAWS, index))
        outside = self._at_targets(scalars, private.variance)
        variance = np.c_[posterior.variance, outside] @ spread.shares.T
        if (marks := missing.any(0)).any():
            gappy, own = np.flatnonzero(marks), _marked(missing, marks)
            slope = scalars.slopes(_marked(values, marks), own[scalars.kept])
            slope += posterior.stacked("pull", len(scalars.kept)) @ rows[gappy].T
            for batch in batches(scalars, pack(own)):
                fills = -batch.apply(slope[batch.entries])
                batch = batch._replace(outputs=gappy[batch.outputs])
                values[batch.entries] = fills
                spread.add(batch)
            spread.refine(missing[scalars.kept], variance)
        if posterior.crowd:
            spread.widen(posterior.crowd, missing, rows, self._rng(_CROWD_BLEND))

        # What the latents leave of each output follows the private process.
        past, completed = series[scalars.kept], values
        if len(scalars.silent):
            completed = scalars.across_silence(PRIVATE, values - past @ rows.T) + series @ rows.T
            completed[scalars.kept] = values
        mean = completed
        if not scalars.smoothing:
            mean = private.weights @ values + (posterior.mean - private.weights @ past) @ rows.T
        paths = None
        if self.samples:
            shared = posterior.stacked("errors", self._height, self.samples)
            paths = self._errors(scalars, PRIVATE, self._normals(index, len(rows)))
            paths += rows @ shared.mT + spread.errors + mean[..., None]
        return Mixed(mean, variance + spread.variance, completed, paths)

    def run(self, values: ArrayLike, basis: ArrayLike) -> Mixed:
        """All the steps, with every output in one block."""
        summary, columns = self.summarise(values, basis), np.asarray(basis, float)
        if not np.allclose(columns.T @ columns, np.eye(len(self.latents)), atol=1e-5):
            raise ValueError("the columns of the basis must be orthonormal")
        return self.mix(self.infer(summary), values, basis)

    def _checked(self, block: ArrayLike, rows: ArrayLike) -> tuple[Array, Array, Array]:
        """The block with zeros in its gaps, its rows, and where the gaps are."""
        values, rows = as_values(block), as_values(rows)
        n, m = len(self.context), len(self.latents)
        if values.ndim != 2 or len(values) != n or rows.shape != (values.shape[1], m):
            raise ValueError(
                f"a block must have shape ({n}, b) and its rows (b, {m}), "
                f"not {values.shape} and {rows.shape}"
            )
        missing = np.isnan(values)
        return np.where(missing, 0.0, values) if missing.any() else values, rows, missing

    def _scalars(self, silent: Array) -> Scalars:
        """The scalar problems. The last are kept, since the steps in one process share them."""
        last = vars(self).get("_last")
        if last is None or not np.array_equal(last.silent, np.flatnonzero(silent)):
            kernels = (*self.latents, self.private)
            last = vars(self)["_last"] = Scalars(kernels, self.context, self.targets, silent)
        return last

    @property
    def _height(self) -> int:
        return len(self.context if self.targets is None else self.targets)

    def _at_targets(self, scalars: Scalars, predicted: Array) -> Array:
        """When smoothing, only the silent times are predicted: the rest are known."""
        if not scalars.smoothing:
            return predicted
        whole = np.zeros((self._height, *predicted.shape[1:]))
        whole[scalars.silent] = predicted
        return whole

    def _errors(self, scalars: Scalars, i: int, normals: Array) -> Array:
        normals = normals[scalars.silent] if scalars.smoothing else normals
        factor = root(scalars.predictor(i).covariance)
        return self._at_targets(scalars, np.tensordot(factor, normals, 1))

    def _normals(self, index: int, width: int) -> Array:
        return self._rng(_PRIVATE_DRAWS, index).standard_normal((self._height, width, self.samples))

    def _rng(self, purpose: int, number: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.seed, purpose, number])
