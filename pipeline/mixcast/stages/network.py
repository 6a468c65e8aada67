"""A small neural network from features to nine deciles, trained on the pinball loss.

Its outputs are the median and the logarithms of the gaps between deciles, so they never cross.
"""

import math
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from mixcast.stages.hyperbolic import sinh

DECILES = np.arange(1, 10, dtype=np.float32) / 10
MEDIAN = 4

_HIDDEN = (64, 32)
_BATCH = 512
_RATE = 5e-3
_DECAY = 0.6
_WARM_UP = 50
_NOISE_BATCHES = 16
_FARTHEST = 15.0

# Row i says which deciles output i moves: all for the median, and those beyond it for a gap.
_SUMS = np.triu(np.ones((9, 9), np.float32)) * (np.arange(9) > MEDIAN)[:, None]
_SUMS -= _SUMS[::-1, ::-1].copy()
_SUMS[MEDIAN] = 1


class Network:
    """Rectified layers, and a linear path beside them. All its weights lie in one vector."""

    def __init__(self, inputs: int, weights: NDArray | None = None) -> None:
        widths = (inputs, *_HIDDEN, len(DECILES))
        self._shapes = [*pairwise(widths), (inputs, len(DECILES)), *((it,) for it in widths[1:])]
        self._ends = list(accumulate(map(math.prod, self._shapes)))
        self.weights = np.zeros(self._ends[-1], np.float32) if weights is None else weights
        self.matrices, self.direct, self.biases = self._views(self.weights)

    def deciles(self, features: NDArray) -> NDArray:
        return self._forward(features)[1] @ _SUMS

    def gradient(self, features: NDArray, targets: NDArray, importance: NDArray) -> NDArray:
        """Of the pinball loss, summed over deciles and over rows weighted by `importance`."""
        layers, parts = self._forward(features)
        slopes = parts.copy()
        slopes[:, MEDIAN] = np.sqrt(1 + parts[:, MEDIAN] ** 2)
        pull = ((parts @ _SUMS > targets[:, None]) - DECILES) * importance[:, None]
        pull = pull @ _SUMS.T * slopes

        gradient = np.empty_like(self.weights)
        matrices, direct, biases = self._views(gradient)
        np.matmul(features.T, pull, out=direct)
        for at in reversed(range(len(layers))):
            np.matmul(layers[at].T, pull, out=matrices[at])
            np.matmul(np.ones(len(pull), pull.dtype), pull, out=biases[at])
            if at:
                pull = pull @ self.matrices[at].T
                pull *= layers[at] > 0
        return gradient

    def _forward(self, features: NDArray) -> tuple[list[NDArray], NDArray]:
        layers = [features]
        for matrix, bias in zip(self.matrices[:-1], self.biases, strict=False):
            layer = layers[-1] @ matrix
            layer += bias
            layers.append(layer.clip(0, np.inf, out=layer))  # faster than np.maximum
        raw = layers[-1] @ self.matrices[-1] + features @ self.direct + self.biases[-1]
        parts = np.exp(raw.clip(-9, 4, out=raw))
        parts[:, MEDIAN] = sinh(np.maximum(raw[:, MEDIAN], -4))
        return layers, parts

    def _views(self, vector: NDArray) -> tuple[list[NDArray], NDArray, list[NDArray]]:
        spans = pairwise([0, *self._ends])
        views = [vector[a:b].reshape(it) for (a, b), it in zip(spans, self._shapes, strict=True)]
        count = len(_HIDDEN) + 1
        return views[:count], views[count], views[count + 1 :]


def pinball(deciles: NDArray, targets: NDArray) -> NDArray:
    """Each row's loss, summed over the deciles."""
    errors = targets[:, None] - deciles
    return (errors * (DECILES - (errors < 0))).sum(axis=1)


def train(
    features: NDArray,
    targets: NDArray,
    importance: NDArray,
    noise: NDArray,
    rows: NDArray,
    steps: int,
    rng: np.random.Generator,
) -> Network:
    """AdamW on batches of these `rows`, from a network that leaves the forecast as it is.

    Errors come in spells that all outputs share, so there is far less to learn from than the rows
    suggest. Gaussian `noise` on each feature keeps the network from recognising a spell.
    """
    network = Network(features.shape[1])
    for matrix in network.matrices[:-1]:
        matrix[:] = rng.normal(size=matrix.shape) / np.sqrt(len(matrix))
    network.biases[-1][:] = np.where(np.arange(9) == MEDIAN, 0, -1.0)
    decay = np.full_like(network.weights, _DECAY)
    decay[-sum(map(len, network.biases)) :] = 0

    # A target that the outputs cannot reach would pull the weights without end.
    targets = targets.clip(-_FARTHEST, _FARTHEST)
    jitter = noise * rng.standard_normal((_NOISE_BATCHES * _BATCH, len(noise)), np.float32)
    centre = features[rows[::16]].mean(axis=0)
    jitter -= centre
    batches = rng.choice(rows, (steps, _BATCH))
    offsets = rng.integers(len(jitter) - _BATCH, size=steps)
    mean, square = np.zeros((2, len(decay)), np.float32)
    for step, (batch, offset) in enumerate(zip(batches, offsets, strict=True), 1):
        noisy = features.take(batch, axis=0)
        noisy += jitter[offset : offset + _BATCH]
        gradient = network.gradient(noisy, targets[batch], importance[batch])
        # The small constants keep a dead unit's averages clear of slow subnormal numbers.
        mean += 0.1 * (gradient + 1e-12 - mean)
        square += 0.01 * (gradient**2 + 1e-12 - square)
        rate = _RATE * min(step / _WARM_UP, 1) * (1 - step / (steps + 1))
        direction = mean / np.sqrt(square / (1 - 0.99**step))
        network.weights -= rate * (direction + decay * network.weights)
    network.biases[0] -= centre @ network.matrices[0]
    network.biases[-1] -= centre @ network.direct
    return network
