"""A small neural network from features to nine deciles, trained on the pinball loss.

Its outputs are the median and the logarithms of the gaps between deciles, so they never cross.
"""

import math
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from mixcast.stages.hyperbolic import sinh

DECILES = np.arange(1, 10, dtype=np.float32) / 10
MEDIAN = 4

_RATE = 5e-3
_DECAY = 0.6
_WARM_UP = 50
_NOISE_BATCHES = 16
_FARTHEST = 15.0

# Row i says which deciles output i moves: all for the median, and those beyond it for a gap.
_SUMS = np.triu(np.ones((9, 9), np.float32)) * (np.arange(9) > MEDIAN)[:, None]
_SUMS -= _SUMS[::-1, ::-1].copy()
_SUMS[MEDIAN] = 1


@dataclass(frozen=True)
class Build:
    """A kind of network, and how it is trained."""

    hidden: tuple[int, ...]
    heads: NDArray  # (9, free outputs a lead): how they set the median and the gaps
    direct: bool  # whether a linear path runs beside the layers
    batch: int
    gap: float  # the logarithm of those that it starts from


def _tied_heads() -> NDArray:
    """On each side only the innermost and the outermost gap are free."""
    heads, outer = np.zeros((9, 5), np.float32), np.array([1, 0.4, 0.1, 0])
    heads[:MEDIAN, :2] = np.column_stack([outer, 1 - outer])
    heads += heads[::-1, ::-1]
    heads[MEDIAN, 2] = 1
    return heads


ONE_LEAD = Build((64, 32), np.eye(9, dtype=np.float32), True, 512, -1.0)
"""Corrects the process's forecast, a lead at a time."""
ALL_LEADS = Build((128,), _tied_heads(), False, 128, -2.8)
"""Gives the second opinion."""


class Network:
    """Rectified layers, whose weights all lie in one vector."""

    def __init__(
        self, build: Build, inputs: int, leads: int = 1, weights: NDArray | None = None
    ) -> None:
        self._heads, outputs = build.heads, leads * build.heads.shape[1]
        widths = (inputs, *build.hidden, outputs)
        direct = inputs if build.direct else 0, outputs
        self._shapes = [*pairwise(widths), direct, *((it,) for it in widths[1:])]
        self._ends = list(accumulate(map(math.prod, self._shapes)))
        self.weights = np.zeros(self._ends[-1], np.float32) if weights is None else weights
        self.matrices, self.direct, self.biases = self._views(self.weights)

    def deciles(self, features: NDArray) -> NDArray:
        """(rows, leads, 9)"""
        return (_SUMS.T @ self._forward(features)[1]).reshape(9, -1, len(features)).T

    def gradient(self, features: NDArray, targets: NDArray, importance: NDArray) -> NDArray:
        """Of the pinball loss, summed over deciles and over targets (rows, leads), weighted."""
        layers, parts = self._forward(features)
        pull = (_SUMS.T @ parts > targets.T.ravel()) - DECILES[:, None]
        pull *= importance.T.ravel()
        parts[MEDIAN] = np.sqrt(1 + parts[MEDIAN] ** 2)
        parts *= _SUMS @ pull
        pull = (self._heads.T @ parts).reshape(-1, len(features)).T

        gradient = np.empty_like(self.weights)
        matrices, direct, biases = self._views(gradient)
        np.matmul(features.T[: len(direct)], pull, out=direct)
        for at in reversed(range(len(layers))):
            np.matmul(layers[at].T, pull, out=matrices[at])
            np.matmul(np.ones(len(pull), pull.dtype), pull, out=biases[at])
            if at:
                pull = pull @ self.matrices[at].T
                pull *= layers[at] > 0
        return gradient

    def _forward(self, features: NDArray) -> tuple[list[NDArray], NDArray]:
        """The layers, and the median and gaps as (9, leads * rows), whose long axis is fast."""
        layers = [features]
        for matrix, bias in zip(self.matrices[:-1], self.biases, strict=False):
            layer = layers[-1] @ matrix
            layer += bias
            layers.append(layer.clip(0, np.inf, out=layer))  # faster than np.maximum
        free = self.matrices[-1].T @ layers[-1].T
        free += self.direct.T @ features.T[: len(self.direct)]
        free += self.biases[-1][:, None]
        raw = self._heads @ free.reshape(self._heads.shape[1], -1)
        median = sinh(raw[MEDIAN].clip(-4, 4))
        parts = np.exp(raw.clip(-9, 4, out=raw), out=raw)
        parts[MEDIAN] = median
        return layers, parts

    def _views(self, vector: NDArray) -> tuple[list[NDArray], NDArray, list[NDArray]]:
        spans = pairwise([0, *self._ends])
        views = [vector[a:b].reshape(it) for (a, b), it in zip(spans, self._shapes, strict=True)]
        count = len(views) // 2
        return views[:count], views[count], views[count + 1 :]


@dataclass(frozen=True)
class Table:
    """What a network learns from."""

    features: NDArray  # (rows, features)
    noise: NDArray  # (features,): what each is trained under when the history is long
    targets: NDArray  # (rows, leads)
    importance: NDArray  # the same; zero where there is nothing to learn


def pinball(deciles: NDArray, targets: NDArray) -> NDArray:
    """Each target's loss, summed over the deciles."""
    errors = targets[..., None] - deciles
    return (errors * (DECILES - (errors < 0))).sum(axis=-1)


def train(
    build: Build, table: Table, rows: NDArray, steps: int, rng: np.random.Generator
) -> Network:
    """AdamW on batches of these `rows`, from a network whose median is zero.

    Errors come in spells that all outputs share, so there is far less to learn from than the rows
    suggest. Gaussian noise on each feature keeps the network from recognising a spell.
    """
    features, noise, leads = table.features, table.noise, table.targets.shape[1]
    network = Network(build, len(noise), leads)
    for matrix in network.matrices[:-1]:
        matrix[:] = rng.normal(size=matrix.shape) / np.sqrt(len(matrix))
    network.biases[-1][:] = np.repeat(build.gap * (1 - build.heads[MEDIAN]), leads)
    decayed = network.weights[: -sum(map(len, network.biases))]

    jitter = noise * rng.standard_normal((_NOISE_BATCHES * build.batch, len(noise)), np.float32)
    centre = features[rows[::16]].mean(axis=0)
    jitter -= centre
    batches = rng.choice(rows, (steps, build.batch))
    offsets = rng.integers(len(jitter) - build.batch, size=steps)
    mean, square = np.zeros((2, len(network.weights)), np.float32)
    for step, (batch, offset) in enumerate(zip(batches, offsets, strict=True), 1):
        noisy = features.take(batch, axis=0)
        noisy += jitter[offset : offset + build.batch]
        # A target that the outputs cannot reach would pull the weights without end.
        targets = table.targets.take(batch, axis=0).clip(-_FARTHEST, _FARTHEST)
        gradient = network.gradient(noisy, targets, table.importance.take(batch, axis=0))
        gradient += 1e-6  # keeps a dead unit's averages clear of slow subnormal numbers
        mean *= 0.9
        mean += gradient
        square *= 0.99
        square += np.square(gradient, out=gradient)
        direction = np.divide(mean, np.sqrt(square, out=gradient), out=gradient)
        rate = _RATE * min(step / _WARM_UP, 1) * (1 - step / (steps + 1))
        direction *= rate * math.sqrt(1 - 0.99**step)
        decayed *= 1 - rate * _DECAY
        network.weights -= direction
    network.biases[0] -= centre @ network.matrices[0]
    network.biases[-1] -= centre[: len(network.direct)] @ network.direct
    return network
