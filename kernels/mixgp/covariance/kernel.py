"""What a kernel is, and the sums and products of kernels."""

from collections.abc import Callable
from functools import reduce
from math import inf, prod
from operator import add, mul
from typing import Any

import numpy as np

from mixgp.arrays import Array, as_points
from mixgp.covariance import terms
from mixgp.covariance.parameters import Parametrised, Value, variance_of
from mixgp.covariance.terms import Terms
from mixgp.multioutput.pairs import Inputs, Pairs, check_alike, gather

Pullback = Callable[[Array], list[Array]]
"""Maps weights w to the gradient of sum(w * k) in each parameter, fixed ones too, in order."""
Evaluation = tuple[Array, Pullback]


class Kernel(Parametrised):
    """A covariance function. A new one sets its parameters in `__init__` and defines `formula`."""

    __array_ufunc__ = None  # so that `numpy.float64(2) * kernel` reaches __rmul__

    @property
    def outputs(self) -> int | None:
        """How many outputs a kernel on pairs has. A scalar kernel has None."""
        return None

    @property
    def stationary(self) -> bool:
        """Whether it depends on two inputs only through their difference."""
        return False

    @property
    def one_noise(self) -> bool:
        """Whether its fast path needs the same noise on every output, and so the same floor."""
        return self.outputs is None

    @property
    def states(self) -> float:
        """About how many states its state-space form has: infinity if it has none."""
        return inf

    def terms(self) -> Terms:
        """Its state-space form, for inputs of one dimension."""
        raise NotImplementedError

    def formula(self, a: Any, b: Any) -> Evaluation:
        """k(a, b) element by element, and its pullback.

        `a` and `b` broadcast against each other, so this one method gives matrices, diagonals
        and lags. They are arrays of shape (..., d), or `Pairs` if the kernel has `outputs`.
        """
        raise NotImplementedError

    def evaluate(self, a: Any, b: Any) -> Evaluation:
        """`formula` for callers: a scalar kernel takes pairs too, and sees only their inputs."""
        if not isinstance(a, Pairs):
            return self._by_lag(a, b) or self.formula(a, b)
        if self.outputs is not None:
            return self.formula(a, b)
        if len(a.points) * len(b.points) >= np.broadcast(a.index, b.index).size:
            return self.formula(a.x, b.x)
        table, pullback = self.evaluate(a.points[:, None], b.points[None])
        value, scatter = gather(table, a.index, b.index)
        return value, lambda weights: pullback(scatter(weights))

    def _by_lag(self, a: Array, b: Array) -> Evaluation | None:
        """A large matrix between whole numbers has few distinct lags: evaluate each once."""
        if (
            min(a.size, b.size) < 20
            or a.shape == b.shape
            or a.shape[-1] != 1
            or not self.stationary
        ):
            return None
        longest = max(a.max() - b.min(), b.max() - a.min())
        if longest > np.broadcast(a, b).size / 4 or (a % 1).any() or (b % 1).any():
            return None
        table, pullback = self.formula(np.arange(longest + 1)[:, None], np.zeros((1, 1)))
        value, scatter = gather(table, np.abs(a - b)[..., 0].astype(np.intp))
        return value, lambda weights: pullback(scatter(weights))

    def solver(self, x: Any, noise: Array | float) -> Any:
        """A solver that exploits this kernel's own structure at these inputs, if there is one."""
        return None

    def inputs(self, x: Any) -> Inputs:
        """`x`, checked and in the form that `evaluate` takes."""
        if not isinstance(x, Pairs):
            if self.outputs is not None:
                raise ValueError("a kernel on pairs takes Pairs or a Grid, not bare inputs")
            return as_points(x)
        if self.outputs is not None and len(x) and x.outputs.max() >= self.outputs:
            raise ValueError(f"no output {x.outputs.max()}: the kernel has {self.outputs}")
        return x

    def __call__(self, a: Any, b: Any = None) -> Array:
        """The matrix of covariances between two sets of inputs."""
        a, b = self.inputs(a), self.inputs(a if b is None else b)
        check_alike(a, b)
        return self.evaluate(a[:, None], b[None])[0]

    def diagonal(self, x: Any) -> Array:
        """The variance at each input."""
        x = self.inputs(x)
        return self.evaluate(x, x)[0]

    def __add__(self, other: "Kernel | Value") -> "Kernel":
        return Sum(self, as_kernel(other))

    def __radd__(self, other: Value) -> "Kernel":
        return self if isinstance(other, int) and other == 0 else Sum(as_kernel(other), self)

    def __mul__(self, other: "Kernel | Value") -> "Kernel":
        return Product(self, as_kernel(other))

    def __rmul__(self, other: Value) -> "Kernel":
        return Product(as_kernel(other), self)


class Stationary(Kernel):
    """A scalar kernel that is a function of the lag between two inputs."""

    @property
    def stationary(self) -> bool:
        return True

    def at_lag(self, lag: Array) -> Evaluation:
        """The kernel at lags of shape (..., d), and its pullback."""
        raise NotImplementedError

    def formula(self, a: Array, b: Array) -> Evaluation:
        if a.shape[-1] == 1:
            return self.at_lag(a - b)
        # Each dimension is kept whole in memory, or NumPy's inner loops would be only d long.
        lags = np.empty((a.shape[-1], *np.broadcast(a, b).shape[:-1]))
        for k, lag in enumerate(lags):
            np.subtract(a[..., k], b[..., k], out=lag)
        return self.at_lag(np.moveaxis(lags, 0, -1))


class Constant(Stationary):
    """A random level. In a product it is the variance, and is written as a bare number."""

    states = 1

    def __init__(self, variance: Value = 1.0) -> None:
        self.variance = variance_of(variance)
        if self.variance.value.ndim:
            raise ValueError(f"a kernel's variance is one number, not {self.variance}")

    def at_lag(self, lag: Array) -> Evaluation:
        return np.full(lag.shape[:-1], self.variance.value), lambda weights: [weights.sum()]

    def terms(self) -> Terms:
        return {0j: np.array([[self.variance.value], [1.0]])}


def as_kernel(value: Kernel | Value) -> Kernel:
    return value if isinstance(value, Kernel) else Constant(value)


class Combination(Kernel):
    """What sums and products share. Nested ones of the same kind are flattened."""

    def __init__(self, *parts: Kernel) -> None:
        self.parts: tuple[Kernel, ...] = tuple(
            leaf
            for part in parts
            for leaf in (part.parts if isinstance(part, type(self)) else [part])
        )
        if len({part.outputs for part in parts} - {None}) > 1:
            raise ValueError("kernels with different numbers of outputs cannot be combined")

    @property
    def outputs(self) -> int | None:
        return next(filter(None, (part.outputs for part in self.parts)), None)

    @property
    def stationary(self) -> bool:
        return all(part.stationary for part in self.parts)

    def _evaluate_parts(self, a: Any, b: Any) -> tuple[Any, ...]:
        """Their values, and their pullbacks."""
        both = [p.evaluate(a, b) if isinstance(a, Pairs) else p.formula(a, b) for p in self.parts]
        return tuple(zip(*both, strict=True))


class Sum(Combination):
    @property
    def states(self) -> float:
        return sum(part.states for part in self.parts)

    def terms(self) -> Terms:
        return reduce(terms.add, (part.terms() for part in self.parts))

    def formula(self, a: Any, b: Any) -> Evaluation:
        values, pullbacks = self._evaluate_parts(a, b)
        return reduce(add, values), lambda weights: [g for back in pullbacks for g in back(weights)]

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))


class Product(Combination):
    @property
    def states(self) -> float:
        return prod(part.states for part in self.parts)

    def terms(self) -> Terms:
        return reduce(terms.multiply, (part.terms() for part in self.parts))

    def formula(self, a: Any, b: Any) -> Evaluation:
        values, pullbacks = self._evaluate_parts(a, b)

        def pullback(weights: Array) -> list[Array]:
            return [
                gradient
                for i, back in enumerate(pullbacks)
                for gradient in back(reduce(mul, values[:i] + values[i + 1 :], weights))
            ]

        return reduce(mul, values), pullback

    def __repr__(self) -> str:
        texts = [f"({part})" if isinstance(part, Sum) else repr(part) for part in self.parts]
        if isinstance(self.parts[0], Constant):
            texts[0] = repr(self.parts[0].variance)
        return " * ".join(texts)
