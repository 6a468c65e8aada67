"""L-BFGS over the free parameters of anything that has them."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from mixgp.arrays import Array
from mixgp.covariance.parameters import Parameter, Parametrised

Model = TypeVar("Model", bound=Parametrised)

REACH = 20.0
"""How far the logarithm of a parameter may move in one fit. It keeps every trial finite."""


def maximise(
    objective: Callable[[Model], tuple[float, list[Array]]],
    start: Model,
    *,
    iterations: int = 200,
    scale: float = 1.0,
    tolerance: float = 2.2e-9,
) -> Model:
    """The best model found from `start`, which is never worse than it.

    `objective` returns a value and its gradient in every parameter, fixed ones included.
    `scale` is the number of observations that the value sums over. The search ends when a step
    gains less than `tolerance` for each of them.
    """
    from scipy.optimize import Bounds, minimize

    parameters = list(start.parameters().values())
    if iterations < 1 or all(p.fixed for p in parameters):
        return start
    sizes = [p.value.size for p in parameters]
    moving = np.repeat([not p.fixed for p in parameters], sizes)
    logarithmic, low, high = (
        np.repeat([getattr(p, name) for p in parameters], sizes)[moving]
        for name in ("logarithmic", "low", "high")
    )
    units = np.repeat([_unit(p) for p in parameters], sizes)[moving]

    def encode(values: Array) -> Array:
        return np.where(logarithmic, np.log(values.clip(1e-300)), values) / units

    def build(values: Array) -> Model:
        taken = 0

        def take(parameter: Parameter) -> Parameter:
            nonlocal taken
            if parameter.fixed:
                return parameter
            taken += parameter.value.size
            return parameter.at(values[taken - parameter.value.size : taken])

        return start.map_parameters(take)

    best, least, first_loss = start, np.inf, None

    def loss(point: Array) -> tuple[float, Array]:
        nonlocal best, least, first_loss
        values = np.exp(point * units, out=point * units, where=logarithmic).clip(low, high)
        model = build(values)
        try:
            value, gradients = objective(model)
            slope = np.concatenate([np.ravel(g) for g in gradients])[moving]
            if not np.isfinite(value + slope.sum()):
                raise np.linalg.LinAlgError("the objective is not finite at the starting values")
        except np.linalg.LinAlgError:
            if first_loss is None:
                raise
            return first_loss + 1.0, np.zeros_like(point)  # the line search then steps back
        first_loss = -value / scale if first_loss is None else first_loss
        if -value < least:
            best, least = model, -value
        return -value / scale, -slope * np.where(logarithmic, values, 1.0) * units / scale

    origin = encode(np.concatenate([p.value.ravel() for p in parameters])[moving])
    reach = np.where(logarithmic, REACH / units, np.inf)
    box = Bounds(np.maximum(encode(low), origin - reach), np.minimum(encode(high), origin + reach))
    options = {"maxiter": iterations, "maxfun": 2 * iterations + 20, "maxcor": 40, "gtol": 1e-7}
    options["ftol"] = tolerance
    minimize(loss, origin, jac=True, method="L-BFGS-B", bounds=box, options=options)
    return best


def _unit(parameter: Parameter) -> float:
    """The search's step in a parameter. It is longer where each row sees only a part of the data,
    which evens out the curvature, and follows the size of weights that are far from 1.
    """
    rows, size = len(np.atleast_1d(parameter.value)), np.abs(parameter.value).max()
    if parameter.logarithmic:
        return rows**0.5
    return rows**0.25 * (size if size and not 0.03 < size < 30 else 1.0)
