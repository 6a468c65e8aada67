"""How an observation depends on f. A new likelihood defines `log_density`, `mean` and `draw`."""

from collections.abc import Iterator

import numpy as np

from mixgp.arrays import LOG_2PI, Array
from mixgp.covariance.parameters import Parametrised, Value, positive


class Likelihood(Parametrised):
    width = 1
    """How many outputs of the latent process it reads."""

    def log_density(self, y: Array, f: Array) -> Array:
        """log p(y | f), element by element, for values as `encode` gives them."""
        raise NotImplementedError

    def mean(self, f: Array) -> Array:
        """E[y | f], for f of shape (n, width, ...)."""
        return f[:, 0]

    def draw(self, f: Array, rng: np.random.Generator) -> Array:
        """Observations, for f of shape (n, width, ...)."""
        raise NotImplementedError

    def encode(self, y: Array) -> Array:
        """(n, width): what checked observations say to each output, or NaN if nothing."""
        return y[:, None]

    def slopes(self, y: Array, f: Array, weights: Array) -> Iterator[Array]:
        """The gradient of a weighted sum of log densities in each parameter, by differences."""
        for name, parameter in self.parameters().items():
            if parameter.value.ndim:
                raise ValueError(f"a likelihood's {name} is one number: give each output its own")
            step = 1e-5 * (abs(parameter.value) or 1.0)
            up, down = (
                self.map_parameters(lambda p: p.at(p.value + s * (p is parameter)))  # noqa: B023
                for s in (step, -step)
            )
            yield np.sum((up.log_density(y, f) - down.log_density(y, f)) * weights) / (2 * step)


class Gaussian(Likelihood):
    """f plus noise, for the ordinary outputs among others."""

    def __init__(self, noise: Value = 1.0) -> None:
        self.noise = positive(noise)

    def log_density(self, y: Array, f: Array) -> Array:
        return -0.5 * ((y - f) ** 2 / self.noise.value + np.log(self.noise.value) + LOG_2PI)

    def draw(self, f: Array, rng: np.random.Generator) -> Array:
        return rng.normal(f[:, 0], np.sqrt(self.noise.value))


class StudentT(Likelihood):
    """f plus noise with heavy tails, so that outliers count for little."""

    def __init__(self, scale: Value = 1.0, degrees: Value = 4.0) -> None:
        self.scale, self.degrees = positive(scale), positive(degrees, fixed=True)

    def log_density(self, y: Array, f: Array) -> Array:
        from scipy.special import betaln

        degrees, spread = self.degrees.value, self.degrees.value * self.scale.value**2
        constant = betaln(0.5, degrees / 2) + 0.5 * np.log(spread)
        return -0.5 * (degrees + 1) * np.log1p((y - f) ** 2 / spread) - constant

    def draw(self, f: Array, rng: np.random.Generator) -> Array:
        return f[:, 0] + self.scale.value * rng.standard_t(self.degrees.value, f[:, 0].shape)


class Poisson(Likelihood):
    """Counts at the rate exp(f)."""

    def log_density(self, y: Array, f: Array) -> Array:
        from scipy.special import gammaln

        return y * f - np.exp(f.clip(max=300)) - gammaln(y + 1)

    def mean(self, f: Array) -> Array:
        return np.exp(f[:, 0])

    def draw(self, f: Array, rng: np.random.Generator) -> Array:
        return rng.poisson(self.mean(f))

    def encode(self, y: Array) -> Array:
        return _whole(y, np.inf, "a count")[:, None]


class Bernoulli(Likelihood):
    """1 with the probability 1 / (1 + exp(-f)), else 0."""

    def log_density(self, y: Array, f: Array) -> Array:
        return -np.logaddexp(0, (1 - 2 * y) * f)

    def mean(self, f: Array) -> Array:
        """The number of outputs in a row, from the first, that come up 1."""
        return np.exp(self.log_density(np.ones(()), f).cumsum(1)).sum(1)

    def draw(self, f: Array, rng: np.random.Generator) -> Array:
        return (rng.logistic(size=f.shape) < f).cumprod(1).sum(1)

    def encode(self, y: Array) -> Array:
        labels = _whole(y, self.width, f"a label from 0 to {self.width}")[:, None]
        choice = np.arange(self.width)
        return np.where(labels >= choice, labels > choice, np.nan)


class Categorical(Bernoulli):
    """A label from 0 to `classes` - 1, by stick-breaking, which reads `classes` - 1 outputs.

    Output k is the log odds of going past class k, having reached it. Unlike the softmax's, the
    likelihood is then a product over the outputs, so every solver serves.
    """

    def __init__(self, classes: int) -> None:
        if classes < 2:
            raise ValueError("a categorical likelihood needs two classes or more")
        self.classes = classes

    @property
    def width(self) -> int:  # type: ignore[override]
        return self.classes - 1


def _whole(y: Array, largest: float, what: str) -> Array:
    wrong = (y < 0) | (y > largest) | (y % 1 > 0)
    if wrong.any():
        raise ValueError(f"{y[wrong][0]} is not {what}")
    return y
