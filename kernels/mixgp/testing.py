"""A conformance suite for kernels, solvers and processes: yours as well as those here.

Each check raises AssertionError, naming what is wrong. The oracle is the plain algebra of one
multivariate normal, so keep the inputs few: some hundreds at most.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np

from mixgp.arrays import LOG_2PI, Array
from mixgp.covariance.kernel import Kernel
from mixgp.covariance.parameters import Parametrised
from mixgp.multioutput.pairs import Grid, Pairs, join
from mixgp.process import GP
from mixgp.solvers import factorise
from mixgp.solvers.base import Solver
from mixgp.solvers.statespace import MOST_STATES, StateSpace

Model = TypeVar("Model", bound=Parametrised)

DRAWS = 4000


def check_kernel(kernel: Kernel, x: Any) -> None:
    """It is symmetric and positive, its gradients are right, and its fast solvers are exact."""
    x, rng = _flat(kernel, x), np.random.default_rng(0)
    matrix, half = kernel(x), len(x) // 2
    _close("the matrix and its transpose", matrix, matrix.T)
    _close("the diagonal", kernel.diagonal(x), matrix.diagonal())
    _close("a corner of the matrix", kernel(x[:half], x[half:]), matrix[:half, half:])
    _close("a copy, such as fitting makes", kernel.with_values({})(x), matrix)
    if np.linalg.eigvalsh(matrix)[0] < -1e-10 * matrix.trace():
        raise AssertionError("the kernel is not positive semi-definite")
    if kernel.stationary and not isinstance(x, Pairs):
        _close("the stationary kernel after a shift", kernel(x + 1.0), matrix)

    for a, b in [(x[:, None], x[None, half:]), (x, x)]:
        value, pullback = kernel.evaluate(a, b)
        weights = rng.standard_normal(value.shape)
        gradients = pullback(weights)
        if len(gradients) != len(kernel.parameters()):
            raise AssertionError("the pullback must give one gradient for each parameter")
        named = dict(zip(kernel.parameters(), gradients, strict=True))
        check_gradient(partial(_weighted_sum, a, b, weights), kernel, named)

    noise = 0.1 * matrix.diagonal().mean()
    check_solver(factorise, kernel, x, x[::3], noise)
    if kernel.states <= MOST_STATES and not isinstance(x, Pairs) and x.shape[1] == 1:
        check_solver(StateSpace, kernel, x, x[::3], noise)


def check_solver(
    make: Callable[..., Solver],
    kernel: Kernel,
    x: Any,
    targets: Any,
    noise: Array | float,
    tolerance: float = 1e-8,
) -> None:
    """Everything that `make(kernel, x, noise)` offers equals the dense algebra."""
    x, targets, rng = _flat(kernel, x), _flat(kernel, targets), np.random.default_rng(0)
    solver, matrix = make(kernel, x, noise), kernel(x) + noise * np.eye(len(x))
    inverse, cross = np.linalg.inv(matrix), kernel(x, targets)
    covariance = kernel(targets) - cross.T @ inverse @ cross

    def close(what: str, found: Any, expected: Any) -> None:
        _close(what, found, expected, tolerance)

    by_output = partial(np.bincount, x.output if isinstance(x, Pairs) else [0] * len(x))
    columns = np.linalg.cholesky(matrix) @ rng.standard_normal((len(x), 2))
    for y, count in [(columns, 2), (columns[:, 0], 1)]:
        solved = inverse @ y
        density = np.vdot(y, solved) + count * np.linalg.slogdet(matrix)[1] + y.size * LOG_2PI
        weights = 0.5 * (
            solved.reshape(len(x), -1) @ solved.reshape(len(x), -1).T - count * inverse
        )
        close("solve", solver.solve(y), solved)
        close("multiply", solver.multiply(y), matrix @ y)
        close("the posterior mean", solver.mean(y, targets), cross.T @ solved)
        close("the log density", solver.log_density(y), -0.5 * density)
        score = solver.score(y)
        close("the score's log density", score.value, -0.5 * density)
        close("the gradient in the values", score.values, -solved)
        close("the gradient in the noise", by_output(score.noise), by_output(weights.diagonal()))
        expected = kernel.evaluate(x[:, None], x[None])[1](weights)
        for (name, p), a, b in zip(
            kernel.parameters().items(), score.kernel, expected, strict=True
        ):
            if not p.fixed:
                _close(
                    f"the gradient in {name}", np.ravel(a), np.ravel(b), 10 * tolerance, floor=1.0
                )
    close("the precision", solver.precision(np.arange(0, len(x), 2)), inverse[::2, ::2])
    close("the posterior variance", solver.variance(targets), covariance.diagonal())
    close("the weights of the mean", solver.regression(targets)[0], cross.T @ inverse)
    close("the posterior covariance", solver.covariance(targets), covariance)
    _check_draws("prior", solver.draw(DRAWS, rng), np.zeros(len(x)), matrix)
    _check_draws("posterior", solver.sample(y, targets, DRAWS, rng), cross.T @ solved, covariance)


def check_process(process: GP, x: Any, targets: Any, tolerance: float = 1e-8) -> None:
    """A prior with noise above the floor conditions, in one go or two, as a normal should; its
    gradients are right, and fitting does not lower the likelihood.
    """
    x, targets = _flat(process.kernel, x), _flat(process.kernel, targets)
    y, n = process.sample(x, seed=0, noisy=True)[..., 0], len(x)
    noise = (process.variance(x, noisy=True) - process.variance(x)).ravel()
    both = join(x, targets)
    mean, prior = process.mean(both), process.covariance(both)
    _check_draws("prior", process.sample(both, DRAWS, seed=0), mean, prior)
    matrix, residual = prior[:n, :n] + np.diag(noise), y.ravel() - mean[:n]
    weights = np.linalg.solve(matrix, prior[:n, n:]).T
    mean, covariance = mean[n:] + weights @ residual, prior[n:, n:] - weights @ prior[:n, n:]
    fit = residual @ np.linalg.solve(matrix, residual)
    density = -0.5 * (fit + np.linalg.slogdet(matrix)[1] + n * LOG_2PI)

    first, second = (x[: n // 2], y.ravel()[: n // 2]), (x[n // 2 :], y.ravel()[n // 2 :])
    halfway, flat = process.condition(*first), targets[:]
    for posterior in process.condition(x, y), halfway.condition(*second):
        _close("the posterior mean", posterior.mean(targets).ravel(), mean, tolerance)
        _close(
            "the variance", posterior.variance(targets).ravel(), covariance.diagonal(), tolerance
        )
        _close("the posterior covariance", posterior.covariance(flat), covariance, tolerance)
    _check_draws("posterior", posterior.sample(flat, DRAWS, seed=0), mean, covariance)
    _close("the log density", process.log_density(x, y), density, tolerance)
    in_turn = process.log_density(*first) + halfway.log_density(*second)
    _close("the log density by the chain rule", in_turn, density, tolerance)
    check_gradient(lambda f: f.log_density(x, y), process, process.gradient(x, y)[1])
    if process.fit(x, y, iterations=3).log_density(x, y) < density - tolerance * abs(density):
        raise AssertionError("fitting lowered the likelihood")


def check_gradient(
    function: Callable[[Model], Any],
    model: Model,
    gradients: Mapping[str, Array],
    step: float = 1e-6,
) -> None:
    """Each free parameter's gradient matches a central difference, in a random direction."""
    rng = np.random.default_rng(0)
    for name, parameter in model.parameters().items():
        if parameter.fixed:
            continue
        if np.shape(gradients[name]) != parameter.value.shape:
            raise AssertionError(f"the gradient in {name} does not have the parameter's shape")
        way = rng.standard_normal(parameter.value.shape)
        way = way * parameter.value if parameter.logarithmic else way
        up, down = (
            function(model.with_values({name: parameter.value + h * way})) for h in (step, -step)
        )
        slope = np.vdot(gradients[name], way)
        _close(
            f"the gradient in {name}",
            slope,
            (up - down) / (2 * step),
            1e-4,
            floor=1e-2 * (1 + abs(up)),
        )


def _weighted_sum(a: Any, b: Any, weights: Array, kernel: Kernel) -> Any:
    return np.vdot(weights, kernel.evaluate(a, b)[0])


def _flat(kernel: Kernel, x: Any) -> Any:
    bare = kernel.outputs and not isinstance(x, Pairs)
    return kernel.inputs(Grid(x, kernel.outputs) if bare else x)


def _close(
    what: str, found: Any, expected: Any, tolerance: float = 1e-10, floor: float = 1e-6
) -> None:
    if np.shape(found) != np.shape(expected):
        raise AssertionError(f"{what}: shape {np.shape(found)}, not {np.shape(expected)}")
    error = np.max(np.abs(found - expected), initial=0) / np.max(np.abs(expected), initial=floor)
    if not error <= tolerance:
        raise AssertionError(f"{what}: off by a relative {error:.1e}")


def _check_draws(what: str, draws: Array, mean: Array, covariance: Array) -> None:
    spread = np.sqrt(covariance.diagonal() + 1e-4 * covariance.diagonal().max())
    errors, allowed = (draws - mean[:, None]) / spread[:, None], 7 / np.sqrt(DRAWS)
    _close(f"the mean of {what} draws", errors.mean(1), 0 * mean, allowed, floor=1.0)
    found, expected = errors @ errors.T / DRAWS, covariance / np.outer(spread, spread)
    _close(f"the covariance of {what} draws", found, expected, allowed, floor=1.0)
