"""Kernels that fall with distance. `length` is one number, or one for each dimension."""

from typing import Any

import numpy as np

from mixgp.arrays import Array
from mixgp.covariance.kernel import Evaluation, Stationary
from mixgp.covariance.parameters import Parameter, Value, positive
from mixgp.covariance.terms import Terms


def per_dimension(lag: Array, scale: Parameter) -> Array:
    """`lag / scale`, where the scale is shared by the dimensions or given for each."""
    if scale.value.shape not in ((), lag.shape[-1:]):
        raise ValueError(f"{scale} does not suit inputs of {lag.shape[-1]} dimension(s)")
    return lag / scale.value


def total(terms: Array, parameter: Parameter) -> Array:
    """Sum terms of shape (..., d) to the shape of a parameter."""
    return terms.sum(tuple(range(terms.ndim - parameter.value.ndim)))


class Radial(Stationary):
    """A function of r, the distance in units of `length`."""

    def __init__(self, length: Value = 1.0) -> None:
        self.length = positive(length)

    def profile(self, r: Array) -> tuple[Array, ...]:
        """k and dk/dr, then the derivative in each parameter after `length`."""
        raise NotImplementedError

    def at_lag(self, lag: Array) -> Evaluation:
        scaled = per_dimension(lag, self.length)
        flat = lag.shape[-1] == 1
        r = np.abs(scaled[..., 0]) if flat else np.sqrt(np.einsum("...d,...d", scaled, scaled))
        value, slope, *others = self.profile(r)

        def pullback(weights: Array) -> list[Array]:
            if self.length.value.ndim:
                along = np.divide(weights * slope, r, out=np.zeros_like(r), where=r > 0)
                stretch = total(along[..., None] * scaled**2, self.length)
            else:
                stretch = np.vdot(weights, slope * r)
            in_others: list[Any] = [np.vdot(weights, derivative) for derivative in others]
            return [-stretch / self.length.value, *in_others]

        return value, pullback


class EQ(Radial):
    """The exponentiated quadratic, exp(-r^2 / 2): infinitely smooth."""

    def profile(self, r: Array) -> tuple[Array, ...]:
        value = np.exp(-0.5 * r**2)
        return value, -r * value


class RationalQuadratic(Radial):
    """(1 + r^2 / (2 shape))^-shape: a mixture of EQ kernels of many lengths."""

    def __init__(self, length: Value = 1.0, shape: Value = 1.0) -> None:
        super().__init__(length)
        self.shape = positive(shape)
        if self.shape.value.ndim:
            raise ValueError(f"the shape is one number, not {self.shape}")

    def profile(self, r: Array) -> tuple[Array, ...]:
        excess = r**2 / (2 * self.shape.value)
        logarithm = np.log1p(excess)
        value = np.exp(-self.shape.value * logarithm)
        return value, -r * value / (1 + excess), value * (excess / (1 + excess) - logarithm)


class Matern(Radial):
    """p(u) exp(-u), with u = sqrt(2 nu) r and p a polynomial of degree nu - 1/2."""

    polynomial: tuple[float, ...]

    @property
    def states(self) -> float:
        return len(self.polynomial)

    def terms(self) -> Terms:
        length = self.length.value.item()
        rate = (2 * len(self.polynomial) - 1) ** 0.5 / length
        value = [c * rate**k for k, c in enumerate([*self.polynomial, 0.0])]
        slope = [(rate * value[k - 1] - k * c) / length for k, c in enumerate(value)]
        return {complex(rate): np.array([value, slope])}


class Matern12(Matern):
    """exp(-r): continuous but rough."""

    polynomial = (1.0,)

    def profile(self, r: Array) -> tuple[Array, ...]:
        value = np.exp(-r)
        return value, -value


class Matern32(Matern):
    """(1 + u) exp(-u) with u = sqrt(3) r: once differentiable."""

    polynomial = (1.0, 1.0)

    def profile(self, r: Array) -> tuple[Array, ...]:
        u = 3**0.5 * r
        decay = np.exp(-u)
        return (1 + u) * decay, -3 * r * decay


class Matern52(Matern):
    """(1 + u + u^2 / 3) exp(-u) with u = sqrt(5) r: twice differentiable."""

    polynomial = (1.0, 1.0, 1 / 3)

    def profile(self, r: Array) -> tuple[Array, ...]:
        u = 5**0.5 * r
        decay = np.exp(-u)
        return (1 + u + u**2 / 3) * decay, -5 / 3 * r * (1 + u) * decay
