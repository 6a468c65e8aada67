"""What each step hands to the next. None of it grows with the length of the data times p."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mixgp.arrays import Array
from mixgp.decoupled.crowd import Crowd
from mixgp.decoupled.patterns import Gaps


@dataclass(frozen=True)
class Summary:
    """What some blocks of outputs say of the latents. Summaries add."""

    series: Array
    """(n, m): the projection of the data, with each gap filled from its own output."""
    silent: Array
    """Marks the times at which none of these outputs was observed."""
    gaps: Gaps | None
    """None once they have been solved for."""
    normals: Array
    """(h, m, samples): the projection of the random numbers behind the private draws."""
    crowd: Crowd | None = None

    def __add__(self, other: "Summary") -> "Summary":
        if self.gaps is None or other.gaps is None:
            raise ValueError("add the summaries of all the blocks before solving for their gaps")
        return Summary(
            self.series + other.series,
            self.silent & other.silent,
            self.gaps + other.gaps,
            self.normals + other.normals,
        )

    def __radd__(self, zero: int) -> "Summary":
        return self

    @property
    def longest_context(self) -> int:
        """How many of the latest times the joint solve has memory for: all, unless gaps abound."""
        gaps, n = self.gaps, len(self.silent)
        if gaps is None or gaps.fit_in_memory(~self.silent):
            return n
        return n - bisect_left(
            range(n), True, key=lambda cut: gaps.fit_in_memory(~self.silent & (np.arange(n) >= cut))
        )


class Latent(NamedTuple):
    """One latent's posterior."""

    series: Array
    """(n,): its completed past."""
    mean: Array
    variance: Array
    pull: Array
    """(Q_i - Q_e) x_i at the kept times: all that a block needs to redo its own gaps."""
    stiffness: float
    errors: Array
    """(h, samples): its draws, less the private draws that fall along it."""


@dataclass(frozen=True)
class LatentPosterior:
    """The posteriors of some latents. They add, and `mix` needs all of them."""

    latents: dict[int, Latent]
    silent: Array
    height: int
    """The number of targets."""
    crowd: Crowd | None

    def __add__(self, other: "LatentPosterior") -> "LatentPosterior":
        return replace(self, latents=self.latents | other.latents)

    def __radd__(self, zero: int) -> "LatentPosterior":
        return self

    def stacked(self, name: str, *shape: int) -> Array:
        """One field, of the given shape, with the latents in order along a last axis."""
        fields = [getattr(self.latents[i], name) for i in sorted(self.latents)]
        return np.moveaxis(np.reshape(fields, (len(fields), *shape)), 0, -1)

    @property
    def series(self) -> Array:
        """(n, m): the latents over the context, with the gaps filled."""
        return self.stacked("series", len(self.silent))

    @property
    def mean(self) -> Array:
        """(h, m)"""
        return self.stacked("mean", self.height)

    @property
    def variance(self) -> Array:
        """(h, m), given the completed series."""
        return self.stacked("variance", self.height)


class Mixed(NamedTuple):
    """The posterior of one block of b outputs."""

    mean: Array
    """(h, b)"""
    variance: Array
    """(h, b)"""
    completed: Array
    """(n, b): the context, with posterior means in its gaps."""
    paths: Array | None
    """(h, b, samples): draws, joint over the targets and over the outputs of all blocks."""
