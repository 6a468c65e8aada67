"""How a latent reaches an output through time, which is the first dimension of the inputs."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from mixgp.arrays import Array
from mixgp.covariance.kernel import Evaluation, Kernel
from mixgp.covariance.parameters import Parameter, Parametrised, Value, positive, real
from mixgp.covariance.radial import EQ, total
from mixgp.multioutput.pairs import Pairs, gather


class Filter(Parametrised):
    """Turns each latent into one or more taps, which the mixing then weights."""

    size = 1
    """The number of taps."""
    by_output = True
    """Whether each output sees a latent through a filter of its own."""

    def taps(self, x: Pairs) -> list[Pairs]:
        """Where each tap reads the filtered latent."""
        return [x]

    def covariance(self, latent: Kernel, i: int, a: Pairs, b: Pairs) -> Evaluation:
        """That of latent i once filtered. The pullback covers this filter, then the latent."""
        raise NotImplementedError


class Lags(Filter):
    """x(t - lag) for each lag: any discrete filter, on any latent kernel."""

    by_output = False

    def __init__(self, lags: ArrayLike) -> None:
        self.lags = np.array(lags, dtype=float)
        if self.lags.ndim != 1 or not self.lags.size or not np.isfinite(self.lags).all():
            raise ValueError("lags must be a list of finite numbers, such as [0, 1, 2]")

    @property
    def size(self) -> int:  # type: ignore[override]
        return len(self.lags)

    def taps(self, x: Pairs) -> list[Pairs]:
        time = np.eye(x.points.shape[1])[0]
        return [x.moved(x.points - lag * time) for lag in self.lags]

    def covariance(self, latent: Kernel, i: int, a: Pairs, b: Pairs) -> Evaluation:
        return latent.evaluate(a, b)


class Smoothing(Filter):
    """A Gaussian window of unit area, `delay` back in time and `width` wide in every dimension.

    Each is given for every output, (p,), or every link, (p, m). Latents must be `EQ`.
    """

    def __init__(self, delay: Value, width: Value) -> None:
        self.delay, self.width = real(delay), positive(width)

    def covariance(self, latent: Kernel, i: int, a: Pairs, b: Pairs) -> Evaluation:
        length = _length(latent)
        early, late, to_delay = _on_links(self.delay, i, a, b)
        left, right, to_width = _on_links(self.width, i, a, b)
        lag = a.x - b.x
        lag[..., 0] += late - early
        spread = np.broadcast_to(length.value**2 + (left**2 + right**2)[..., None], lag.shape)
        value = (length.value / np.sqrt(spread)).prod(-1) * np.exp(-0.5 * (lag**2 / spread).sum(-1))

        def pullback(weights: Array) -> list[Array]:
            weighted = (weights * value)[..., None]
            shift, widen = weighted * lag / spread, weighted * (lag**2 / spread - 1) / spread
            return [
                to_delay(shift[..., 0], -shift[..., 0]),
                to_width(widen.sum(-1) * left, widen.sum(-1) * right),
                total(weighted / length.value + widen * length.value, length),
            ]

        return value, pullback


class Relaxation(Filter):
    """The first-order latent force: df/dt = rate (x - f), long after any start.

    `rate` is given for every output, (p,), or every link, (p, m). Latents must be `EQ` in time.
    """

    def __init__(self, rate: Value) -> None:
        self.rate = positive(rate)

    def covariance(self, latent: Kernel, i: int, a: Pairs, b: Pairs) -> Evaluation:
        if a.points.shape[1] != 1:
            raise ValueError("a latent force needs inputs of one dimension")
        length, lag = _length(latent).value, (a.x - b.x)[..., 0]
        left, right, to_rate = _on_links(self.rate, i, a, b)
        forward, backward = _response(lag, left, length), _response(-lag, right, length)
        gain = left * right / (left + right)
        value = gain * (forward[0] + backward[0])

        def pullback(weights: Array) -> list[Array]:
            in_left = weights * gain * (forward[1] + value / left**2)
            in_right = weights * gain * (backward[1] + value / right**2)
            in_length = np.vdot(weights, gain * (forward[2] + backward[2]))
            return [to_rate(in_left, in_right), np.reshape(in_length, length.shape)]

        return value, pullback


def _response(lag: Array, rate: Array, length: Array) -> tuple[Array, Array, Array]:
    """The integral over s > 0 of exp(-rate s) EQ(lag - s), and its slopes in rate and length."""
    from scipy.special import erfcx

    latent = np.exp(-0.5 * (lag / length) ** 2)
    z = rate * length - lag / length
    # erfcx overflows for negative z, where erfc(z) = 2 - erfc(-z) takes over.
    tail = latent * erfcx(np.abs(z) / 2**0.5)
    whole = 2 * np.exp(np.minimum(rate * (0.5 * rate * length**2 - lag), 0))
    value = length * (np.pi / 2) ** 0.5 * np.where(z < 0, whole - tail, tail)
    in_length = value * (1 / length + rate**2 * length) - latent * (lag / length + rate * length)
    return value, length * (z * value - length * latent), in_length


def _length(latent: Kernel) -> Parameter:
    if type(latent) is not EQ:
        raise ValueError(
            f"a continuous filter needs plain EQ latents, not {latent}; Lags takes any"
        )
    return latent.length


def _on_links(
    parameter: Parameter, i: int, a: Pairs, b: Pairs
) -> tuple[Array, Array, Callable[[Array, Array], Array]]:
    """A filter's parameter for latent i on either side, and the pullback of the two."""
    column = (np.array(i),) * (parameter.value.ndim - 1)
    left, to_left = gather(parameter.value, a.output, *column)
    right, to_right = gather(parameter.value, b.output, *column)
    return left, right, lambda on_left, on_right: to_left(on_left) + to_right(on_right)
