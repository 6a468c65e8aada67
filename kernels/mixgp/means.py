"""Prior means."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mixgp.arrays import Array, as_columns
from mixgp.covariance.kernel import Evaluation
from mixgp.covariance.parameters import Parametrised, Value, real
from mixgp.multioutput.pairs import Inputs, Pairs, gather


def per_output(values: Array, x: Inputs) -> tuple[Array, Callable[[Array], Array]]:
    """At each input, what is one number or one for each output; and its pullback."""
    if not values.ndim:
        return np.broadcast_to(values, len(x)), np.sum
    if not isinstance(x, Pairs) or x.output.max(initial=0) >= len(values):
        raise ValueError(f"{values} must be one number, or one for each output")
    return gather(values, x.output)


class Mean(Parametrised):
    """Zero. Another mean sets its parameters in `__init__` and overrides `evaluate`."""

    def evaluate(self, x: Inputs) -> Evaluation:
        """The mean at each input, and its pullback."""
        return np.zeros(len(x)), lambda weights: []


class Level(Mean):
    """A constant, or one for each output."""

    def __init__(self, level: Value) -> None:
        self.level = real(level)

    def evaluate(self, x: Inputs) -> Evaluation:
        value, pullback = per_output(self.level.value, x)
        return value, lambda weights: [pullback(weights)]


class LinearMean(Mean):
    """features(x) @ weights. Features are (n, k); weights are (k,), or (p, k) for each output."""

    def __init__(self, features: Callable[[Array], Array], weights: Value) -> None:
        self.features, self.weights = features, real(weights)

    def evaluate(self, x: Inputs) -> Evaluation:
        design = self.features(x.x if isinstance(x, Pairs) else x)
        if not isinstance(x, Pairs) or self.weights.value.ndim == 1:
            return design @ self.weights.value, lambda weights: [weights @ design]
        rows, scatter = gather(self.weights.value, x.output[:, None], np.arange(design.shape[1]))
        return (design * rows).sum(1), lambda weights: [scatter(weights[:, None] * design)]


class Known(Mean):
    """A function of (n, d) inputs, which returns (n,) values, or (n, p) for each output."""

    def __init__(self, function: Callable[[Array], Array]) -> None:
        self.function = function

    def evaluate(self, x: Inputs) -> Evaluation:
        points, index = (x.points, x.index) if isinstance(x, Pairs) else (x, slice(None))
        table = np.asarray(self.function(points), float)
        least = x.output.max(initial=0) + 1 if isinstance(x, Pairs) else np.inf
        if table.shape[:1] != (len(points),) or 1 < as_columns(table).shape[1] < least:
            raise ValueError(
                f"a mean at {len(points)} inputs needs a row for each, and one column or one for "
                f"each output, not the shape {table.shape}"
            )
        table = as_columns(table)
        column = x.output if isinstance(x, Pairs) and table.shape[1] > 1 else 0
        return table[index, column], lambda weights: []


def as_mean(mean: Any) -> Mean:
    """None is zero, numbers are levels to fit, and a function is a known mean."""
    if mean is None or isinstance(mean, Mean):
        return mean or Mean()
    return Known(mean) if callable(mean) else Level(mean)
